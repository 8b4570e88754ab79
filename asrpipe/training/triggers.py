"""When to log, save and stop, decided alike on every rank."""

import signal
import threading
import time
from typing import Any, NamedTuple, Self

from asrpipe.config.train import TrainConfig, seconds
from asrpipe.devices.ranks import Ranks
from asrpipe.workers import STOP_SIGNALS

STEPS_BETWEEN_VOTES = 4


class Due(NamedTuple):
    log: bool
    save: bool
    stop: bool


class _Timer:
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
    """While it is entered, SIGTERM, SIGUSR2 and the first Ctrl-C only ask for a stop."""

    def __init__(self, config: TrainConfig, ranks: Ranks) -> None:
        self.log_timer, self.save_timer = _Timer(config.log_every), _Timer(config.checkpoint_every)
        self._ranks = ranks
        self._signals: set[int] = set()
        self._old_handlers: dict[signal.Signals, Any] = {}

    def after_step(self, step: int) -> Due:
        log_now = save_now = stop = False
        if self._ranks.size == 1 or step % STEPS_BETWEEN_VOTES == 0:  # clocks and signals differ between ranks
            log_now, save_now, stop = self._ranks.any(
                self.log_timer.time_is_up(), self.save_timer.time_is_up(), bool(self._signals)
            )
        return Due(log_now or self.log_timer.step_is_due(step), save_now or self.save_timer.step_is_due(step), stop)

    def stop_requested(self) -> bool:
        return self._ranks.any(bool(self._signals))[0]

    def _on_signal(self, number: int, frame: object) -> None:
        self._signals.add(number)
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                self._old_handlers[number] = signal.signal(number, self._on_signal)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._old_handlers.items():
            signal.signal(number, handler)
        if signal.SIGUSR2 in self._signals and callable(self._old_handlers[signal.SIGUSR2]):
            signal.raise_signal(signal.SIGUSR2)  # now that the state is saved, submitit may requeue the job
