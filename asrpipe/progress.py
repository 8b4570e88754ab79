"""What the user sees while work goes on: bars on a terminal, plain lines anywhere else."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

log = logging.getLogger("asrpipe")

SECONDS_BETWEEN_PLAIN_LINES = 15


class Progress:
    """Counts work towards a total. Short work shows nothing."""

    def __init__(self, title: str, total: int | None, unit: str, done: int = 0, shown: bool = True) -> None:
        self.title, self.total, self.unit, self.done = title, total, unit, done
        self._plain = shown and not sys.stderr.isatty()
        self._last_line = time.monotonic()
        self._bar = None
        if shown and not self._plain:
            from tqdm import tqdm  # slow to import, and of use only on a terminal

            self._bar = tqdm(
                desc=title, total=total, initial=done, unit=unit, unit_scale=unit == "B", leave=False, delay=0.5
            )

    def advance(self, amount: int = 1) -> None:
        self.done += amount
        if self._bar is not None:
            self._bar.update(amount)
        elif self._plain and time.monotonic() - self._last_line > SECONDS_BETWEEN_PLAIN_LINES:
            self._line("")

    def report(self, status: str) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(status, refresh=False)
        elif self._plain:
            self._line(f", {status}")

    def _line(self, status: str) -> None:
        self._last_line = time.monotonic()
        log.info("  %s: %d/%s %s%s", self.title, self.done, self.total or "?", self.unit, status)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "file_only", False):
            prefix = "warning: " if record.levelno == logging.WARNING else ""
            if sys.stderr.isatty():
                from tqdm import tqdm

                tqdm.write(prefix + record.getMessage(), file=sys.stderr)  # above the bar
            else:
                print(prefix + record.getMessage(), file=sys.stderr)


class _File(logging.FileHandler):
    """On a full disk, the next write of the run itself tells of it, once."""

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)


def log_to_console(level: int = logging.INFO) -> None:
    log.setLevel(level)
    log.propagate = False  # torch-xla gives the root logger a handler, which would repeat every line
    if not any(isinstance(handler, _Console) for handler in log.handlers):
        log.addHandler(_Console())


@contextmanager
def log_to_file(path: Path) -> Iterator[None]:
    """Copy the log to a file, and end it with the cause if the block fails."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = _File(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)
    try:
        yield
    except BaseException as error:
        log.error("%s: %s", type(error).__name__, error, extra={"file_only": True})
        raise
    finally:
        log.removeHandler(handler)
        with suppress(OSError):
            handler.close()
