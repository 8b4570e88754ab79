"""The task engine, on tasks that only join texts."""

from dataclasses import dataclass

import pytest

from asrpipe.errors import InputError
from asrpipe.workflow.executor import Executor
from asrpipe.workflow.graph import TaskGraph
from asrpipe.workflow.record import hash_of, inputs_of
from asrpipe.workflow.runner import Runner
from asrpipe.workflow.task import Context, Storage, Task

STAGES = ("align", "train", "decode")


@dataclass
class Join(Task):
    storage = Storage.LINKED

    label: str
    word: str
    sources: list

    def __post_init__(self):
        self.stage = self.label

    def reads(self):
        return [source / "text" for source in self.sources]

    def inputs(self):
        return {"word": self.word, "sources": hash_of([inputs_of(source) for source in self.sources])}

    def check_inputs(self):
        if self.word == "wrong":
            raise InputError("a wrong word")

    def build(self, folder, context):
        (folder / "text").write_text(" ".join([*(path.read_text() for path in self.reads()), self.word]))


def run(root, tasks, **selection):
    """Returns the names of the tasks that ran, in their order."""
    graph, ran = TaskGraph(STAGES), []
    for task in tasks:
        graph.add(task)
    runner = Runner(graph, Context(root, root / "cache", Executor(1)), **selection)
    runner.check()
    runner.run(before_task=lambda task: ran.append(task.path.name))
    return ran


def self_training(root):
    return [
        Join(root / "last", "decode", "d2", [root / "student"]),
        Join(root / "student", "train", "t2", [root / "labels"]),
        Join(root / "labels", "decode", "d1", [root / "teacher"]),
        Join(root / "teacher", "train", "t1", []),
    ]


def test_the_order_follows_from_what_tasks_read(tmp_path):
    assert run(tmp_path, self_training(tmp_path)) == ["teacher", "labels", "student", "last"]
    assert (tmp_path / "last/text").read_text() == "t1 d1 t2 d2"
    assert run(tmp_path, self_training(tmp_path)) == []


def test_a_last_stage_takes_along_all_that_its_tasks_read(tmp_path):
    assert run(tmp_path, self_training(tmp_path), last_stage=1) == ["teacher", "labels", "student"]


def test_a_raised_version_remakes_the_output_and_all_that_follows(tmp_path):
    run(tmp_path, tasks := self_training(tmp_path))
    mended = type("Join", (Join,), {"version": 2, "build": lambda self, folder, _: (folder / "text").write_text("new")})
    tasks[2] = mended(tmp_path / "labels", "decode", "d1", [tmp_path / "teacher"])
    assert run(tmp_path, tasks) == ["labels", "student", "last"]
    assert (tmp_path / "last/text").read_text() == "new t2 d2"


def test_a_task_is_refused_before_unrelated_earlier_work(tmp_path):
    with pytest.raises(InputError, match="a wrong word"):
        run(tmp_path, [Join(tmp_path / "first", "align", "a", []), Join(tmp_path / "second", "decode", "wrong", [])])
    assert not list(tmp_path.iterdir())


def test_a_cycle_is_named(tmp_path):
    tasks = [Join(tmp_path / "a", "train", "a", [tmp_path / "b"]), Join(tmp_path / "b", "train", "b", [tmp_path / "a"])]
    with pytest.raises(ValueError, match="read each other's outputs"):
        run(tmp_path, tasks)
