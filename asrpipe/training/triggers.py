"""When to log, save and stop, decided alike on every rank."""

import signal
import threading
import time
from typing import Any, NamedTuple, Self

from asrpipe.config.train import TrainConfig, seconds
from asrpipe.devices.ranks import Ranks
from asrpipe.processes import STOP_SIGNALS, TIME_LIMIT_SIGNALS

# Clocks and signals differ between ranks, so the ranks must agree on them. They do so once in this many steps.
STEPS_BETWEEN_VOTES = 4


class Due(NamedTuple):
    """The actions that are due after a step."""

    log: bool
    save: bool
    stop: bool


class _Timer:
    """A timer for a repeated action. Its interval is a number of steps, or a time such as `5m`."""

    def __init__(self, interval: int | str) -> None:
        self._interval = interval
        self.restart()

    def restart(self) -> None:
        self._started = time.monotonic()

    def step_is_due(self, step: int) -> bool:
        return isinstance(self._interval, int) and step % self._interval == 0

    def time_is_up(self) -> bool:
        return isinstance(self._interval, str) and time.monotonic() - self._started >= seconds(self._interval)


class Triggers:
    """The timers and signals that tell the training loop when to log, save and stop.

    It is a context manager. Inside it, SIGTERM, SIGUSR2 and the first Ctrl-C only ask for a stop.
    """

    def __init__(self, config: TrainConfig, ranks: Ranks) -> None:
        self.log_timer = _Timer(config.log_every)
        self.save_timer = _Timer(config.checkpoint_every)
        self._ranks = ranks
        self._received_signals: set[int] = set()
        self._old_handlers: dict[signal.Signals, Any] = {}

    def after_step(self, step: int) -> Due:
        """Return what is due now. Every rank must call this after every step, and all get the same answer."""
        time_to_log = time_to_save = stop = False
        if self._ranks.size == 1 or step % STEPS_BETWEEN_VOTES == 0:
            time_to_log, time_to_save, stop = self._ranks.any(
                self.log_timer.time_is_up(), self.save_timer.time_is_up(), bool(self._received_signals)
            )
        return Due(
            log=time_to_log or self.log_timer.step_is_due(step),
            save=time_to_save or self.save_timer.step_is_due(step),
            stop=stop,
        )

    def stop_requested(self) -> bool:
        """Tell whether any rank has received a signal to stop. Every rank must call this together."""
        [stop] = self._ranks.any(bool(self._received_signals))
        return stop

    def _on_signal(self, number: int, frame: object) -> None:
        self._received_signals.add(number)
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.default_int_handler)  # so that a second Ctrl-C interrupts at once

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                self._old_handlers[number] = signal.signal(number, self._on_signal)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._old_handlers.items():
            signal.signal(number, handler)
        for number in TIME_LIMIT_SIGNALS:
            if number in self._received_signals and callable(self._old_handlers[number]):
                signal.raise_signal(number)  # now that the state is saved, submitit may requeue the job
