import ast
import subprocess
import sys
from pathlib import Path

import pytest

import asrpipe

PACKAGE = Path(asrpipe.__file__).parent
FLOORS = [
    "errors",
    "files markdown memory jit",
    "progress workers board",
    "config",
    "kaldi",
    "audio",
    "features lang",
    "corpora datadirs",
    "scoring",
    "decoding report",
    "alignment data metrics",
    "models",
    "devices",
    "training",
    "pipeline",
    "cli",
    "evaluate ctcdecode __main__ __init__",
]
FLOOR_OF = {name: number for number, names in enumerate(FLOORS) for name in names.split()}


def imports():
    for path in PACKAGE.rglob("*.py"):
        owner = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield owner, node.module.split(".")
            elif isinstance(node, ast.Import):
                yield from ((owner, alias.name.split(".")) for alias in node.names)


def test_imports_point_down():
    ours = {(owner, parts[1]) for owner, parts in imports() if parts[0] == "asrpipe" and parts[1:] not in ([], [owner])}
    assert [pair for pair in ours if pair[0] != pair[1] and FLOOR_OF[pair[0]] <= FLOOR_OF[pair[1]]] == []


def test_nothing_from_decoding_down_imports_torch():
    users = {owner for owner, parts in imports() if parts[0] == "torch"}
    assert min(FLOOR_OF[owner] for owner in users) > FLOOR_OF["decoding"]


def test_every_subpackage_is_shipped():
    listed = (Path(__file__).parents[1] / "setup.cfg").read_text().split()
    assert all(f"asrpipe.{path.parent.name}" in listed for path in PACKAGE.glob("*/__init__.py"))


@pytest.mark.parametrize("module", ["pipeline.experiment", "metrics.error_rates", "data.batching"])
def test_reruns_and_workers_start_without_the_slow_libraries(module):
    program = f"import sys, asrpipe.{module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "numba", "matplotlib", "tensorboard"} & set(loaded.split())
