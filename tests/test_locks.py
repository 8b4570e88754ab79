import subprocess
import sys
from contextlib import contextmanager

import pytest

from asrpipe.files import locked


class Busy(Exception):
    pass


def refuse():
    raise Busy


@contextmanager
def held_by_another_process(path, mode):
    """It uses plain lockf, as other releases of asrpipe that share a cache do."""
    program = f"import fcntl; file = open({str(path)!r}, 'a+'); fcntl.lockf(file, fcntl.{mode}); print(); input()"
    with subprocess.Popen(
        [sys.executable, "-u", "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        try:
            yield other
        finally:
            other.kill()


@pytest.mark.parametrize(("mode", "shared"), [("LOCK_EX", False), ("LOCK_EX", True), ("LOCK_SH", False)])
def test_an_exclusive_lock_conflicts_with_any_other(tmp_path, mode, shared):
    path = tmp_path / "lock"
    with held_by_another_process(path, mode), pytest.raises(Busy), locked(path, refuse, shared):
        pass


def test_shared_locks_are_held_together(tmp_path):
    path = tmp_path / "lock"
    with held_by_another_process(path, "LOCK_SH"), locked(path, refuse, shared=True):
        pass


def test_the_wait_ends_when_the_holder_is_killed(tmp_path):
    path = tmp_path / "lock"
    with held_by_another_process(path, "LOCK_EX") as other, locked(path, when_busy=other.kill):
        assert other.wait(timeout=60) < 0
