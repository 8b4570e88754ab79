"""What the user sees while work goes on: bars on a terminal, plain lines anywhere else."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from tqdm import tqdm

log = logging.getLogger("asrpipe")

SECONDS_BETWEEN_PLAIN_LINES = 15


class Progress:
    """Counts work towards a total. Short work shows nothing."""

    def __init__(self, title: str, total: int | None, unit: str, done: int = 0, shown: bool = True) -> None:
        self.title, self.total, self.unit, self.done = title, total, unit, done
        self.on_terminal = shown and sys.stderr.isatty()
        self._plain = shown and not self.on_terminal
        self._last_line = time.monotonic()
        self._bar = tqdm(
            desc=title,
            total=total,
            initial=done,
            unit=unit,
            unit_scale=unit == "B",
            leave=False,
            delay=0.5,
            dynamic_ncols=True,
            disable=not self.on_terminal,
        )

    def advance(self, amount: int = 1) -> None:
        self.done += amount
        self._bar.update(amount)
        if self._plain and time.monotonic() - self._last_line > SECONDS_BETWEEN_PLAIN_LINES:
            self._line("")

    def report(self, status: str) -> None:
        self._bar.set_postfix_str(status, refresh=False)
        if self._plain:
            self._line(f", {status}")

    def _line(self, status: str) -> None:
        self._last_line = time.monotonic()
        log.info("  %s: %d/%s %s%s", self.title, self.done, self.total or "?", self.unit, status)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.close()


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "file_only", False):
            prefix = "warning: " if record.levelno == logging.WARNING else ""
            tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def log_to_console(level: int = logging.INFO) -> None:
    log.setLevel(level)
    log.propagate = False  # torch-xla gives the root logger a handler, which would repeat every line
    if not any(isinstance(handler, _Console) for handler in log.handlers):
        log.addHandler(_Console())


@contextmanager
def log_to_file(path: Path) -> Iterator[None]:
    """Copy the log to a file, and end it with the cause if the block fails."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)
    try:
        yield
    except BaseException as error:
        log.error("%s: %s", type(error).__name__, error, extra={"file_only": True})
        raise
    finally:
        log.removeHandler(handler)
        handler.close()
