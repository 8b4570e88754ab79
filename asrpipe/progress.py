"""The log and the display of progress: bars on a terminal, and plain lines anywhere else."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

log = logging.getLogger("asrpipe")

SECONDS_BETWEEN_PLAIN_LINES = 15
_SECONDS_BEFORE_BAR = 0.5


class Progress:
    """A counter of finished work, shown as a bar on a terminal and as occasional log lines anywhere else.

    Work that ends quickly shows nothing. `total` is None if it is unknown, and the unit "B" means bytes.

        with Progress("decode", len(utterances), "utterance") as progress:
            for utterance in utterances:
                decode(utterance)
                progress.advance()
    """

    def __init__(self, title: str, total: int | None, unit: str, done: int = 0, shown: bool = True) -> None:
        self.title = title
        self.total = total
        self.unit = unit
        self.done = done
        self._logs_lines = shown and not sys.stderr.isatty()
        self._last_line_time = time.monotonic()
        self._bar = None
        if shown and not self._logs_lines:
            from tqdm import tqdm  # slow to import, and of use only on a terminal

            self._bar = tqdm(
                desc=title,
                total=total,
                initial=done,
                unit=unit,
                unit_scale=unit == "B",
                leave=False,
                delay=_SECONDS_BEFORE_BAR,
            )

    def advance(self, amount: int = 1) -> None:
        self.done += amount
        if self._bar is not None:
            self._bar.update(amount)
        elif self._logs_lines and time.monotonic() - self._last_line_time > SECONDS_BETWEEN_PLAIN_LINES:
            self._log_line()

    def report(self, status: str) -> None:
        """Show a status, such as the current loss: beside the bar, or at once in a log line."""
        if self._bar is not None:
            self._bar.set_postfix_str(status, refresh=False)
        elif self._logs_lines:
            self._log_line(suffix=f", {status}")

    def _log_line(self, suffix: str = "") -> None:
        self._last_line_time = time.monotonic()
        log.info("  %s: %d/%s %s%s", self.title, self.done, self.total or "?", self.unit, suffix)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()


class _ConsoleHandler(logging.Handler):
    """A log handler that prints to stderr, above any bar. It skips the records that are marked `file_only`."""

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "file_only", False):
            return
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        line = prefix + record.getMessage()
        if sys.stderr.isatty():
            from tqdm import tqdm

            tqdm.write(line, file=sys.stderr)
        else:
            print(line, file=sys.stderr)


class _QuietFileHandler(logging.FileHandler):
    """A log file handler that ignores failed writes. A full disk is reported once, by the run's own next write."""

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)


def log_to_console(level: int = logging.INFO) -> None:
    """Print the log to stderr from now on. A second call only changes the level."""
    log.setLevel(level)
    log.propagate = False  # torch-xla gives the root logger a handler, which would repeat every line
    if not any(isinstance(handler, _ConsoleHandler) for handler in log.handlers):
        log.addHandler(_ConsoleHandler())


@contextmanager
def log_to_file(path: Path) -> Iterator[None]:
    """Copy the log to a file inside the block. If the block raises, the error is the file's last line."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = _QuietFileHandler(path, encoding="utf-8")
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
