import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from builders import finish

from asrpipe.errors import RunError
from asrpipe.workers import WorkerPool, map_in_processes, map_in_threads

UNGUARDED_POOL = """
print("the script runs", flush=True)
from asrpipe.workers import map_in_processes
print(list(map_in_processes(abs, [-1, -2, -3], 2, "test")))
"""

UNGUARDED_TRAINING_IN_A_THREAD = """
print("the script runs", flush=True)
import sys
from concurrent.futures import ThreadPoolExecutor
from asrpipe.cli import main
sys.exit(ThreadPoolExecutor().submit(main, sys.argv[1:]).result())
"""


def square(number):
    if number == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if number == "truncated":
        raise EOFError("no data left")
    return number**2


def run_python(*arguments, folder, stdin="", status=0):
    """Returns the output, once Python and all the processes that it started have ended."""
    (folder / "stdin").write_text(stdin)
    with open(folder / "stdin") as file:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            stdin=file,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            cwd=folder,
            start_new_session=True,
        )
    return finish(process, status)


def test_results_keep_their_order_and_items_are_taken_only_as_needed():
    with WorkerPool(square, 2, "test") as pool:
        for mapper in (pool.map, lambda items: map_in_threads(square, items, 2)):
            items = iter(range(1000))
            assert next(mapper(items)) == 0 and next(items) < 10
            assert list(mapper(range(50))) == [n**2 for n in range(50)]


@pytest.mark.parametrize(
    ("item", "error", "message"),
    [("die", RunError, "SIGKILL"), ("x", TypeError, "unsupported"), ("truncated", EOFError, "no data left")],
)
def test_a_failure_arrives_instead_of_a_wait(item, error, message):
    with WorkerPool(square, 2, "test") as pool, pytest.raises(error, match=message):
        list(pool.map([1, item, *range(1000)]))


@pytest.mark.parametrize(
    "arguments", [["script.py"], ["-m", "script"], ["-"], ["-c", UNGUARDED_POOL]], ids=["file", "module", "-", "-c"]
)
def test_an_unguarded_script_runs_once(tmp_path, arguments):
    (tmp_path / "script.py").write_text(UNGUARDED_POOL)
    assert run_python(*arguments, folder=tmp_path, stdin=UNGUARDED_POOL) == "the script runs\n[1, 2, 3]\n"


def test_an_unguarded_script_starts_ranks_and_their_workers_from_a_thread(experiment, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(UNGUARDED_TRAINING_IN_A_THREAD)
    process = experiment.start("--stop-stage=4", "train.processes=2", "train.workers=1", launcher=[script])
    assert finish(process).count("the script runs") == 1
    assert experiment.checkpoint("final")


def test_a_pool_outlives_the_thread_that_started_it():
    with ThreadPoolExecutor() as threads:
        pool = threads.submit(WorkerPool, square, 2, "test").result()
    with pool:
        assert list(pool.map([1, 2, 3])) == [1, 4, 9]


def test_workers_have_the_present_path_and_working_directory(tmp_path, monkeypatch):
    (tmp_path / "library").mkdir()
    (tmp_path / "library/on_the_path.py").touch()
    (tmp_path / "in_the_folder.py").touch()
    monkeypatch.syspath_prepend(tmp_path / "library")
    monkeypatch.syspath_prepend("")  # as in a notebook
    monkeypatch.chdir(tmp_path)
    expressions = ["__import__('on_the_path').__name__", "__import__('in_the_folder').__name__"]
    assert list(map_in_processes(eval, expressions, 2, "test")) == ["on_the_path", "in_the_folder"]
    assert list(map_in_processes(os.path.abspath, [".", "."], 2, "test")) == [str(tmp_path), str(tmp_path)]


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("os.kill(os.getpid(), 9)", -signal.SIGKILL)])
def test_busy_workers_end_with_a_parent_that_never_stopped_them(tmp_path, ending, status):
    program = f"""
import os, time
from asrpipe.workers import WorkerPool
pool = WorkerPool(time.sleep, 1, "test")
next(pool.map([0, 1000]))
{ending}
"""
    assert run_python("-c", program, folder=tmp_path, status=status) == ""
