import ast
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import asrpipe

PACKAGE = Path(asrpipe.__file__).parent
SOURCES = {path: ast.parse(path.read_text()) for path in sorted(PACKAGE.rglob("*.py"))}
SLOW_LIBRARIES = {"torch", "numba", "matplotlib", "tensorboard"}


def documented_floors():
    """The table in docs/architecture.md, from the bottom up. A package may import only those of lower floors."""
    section = (PACKAGE.parent / "docs/architecture.md").read_text().split("## The packages")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (\d+) \| (.*?) \|", section, re.MULTILINE)
    return {name: int(floor) for floor, names in rows for name in re.findall(r"`(\w+)`", names)}


FLOOR_OF = documented_floors() | {"__main__": 99, "__init__": 99}


def owner_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


@cache
def imports():
    """Each importing package, with the parts of the name that it imports."""
    found = []
    for path, tree in SOURCES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                found.append((owner_of(path), node.module.split(".")))
            elif isinstance(node, ast.Import):
                found += [(owner_of(path), alias.name.split(".")) for alias in node.names]
    return found


def packages_imported_by(package):
    return {parts[1] for owner, parts in imports() if owner == package and parts[0] == "asrpipe" and parts[1:]}


def modules_loaded_by(program, *arguments):
    command = [sys.executable, "-c", f"import sys; {program}; print(*sys.modules)", *map(str, arguments)]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def test_imports_point_down():
    assert set(map(owner_of, SOURCES)) == FLOOR_OF.keys()
    pairs = {(owner, used) for owner in FLOOR_OF for used in packages_imported_by(owner) if used != owner}
    assert [(owner, used) for owner, used in pairs if FLOOR_OF[owner] <= FLOOR_OF[used]] == []


def test_the_workflow_engine_knows_nothing_of_speech():
    assert packages_imported_by("workflow") <= {"workflow", "errors", "files", "nested", "progress", "workers"}


def test_only_the_accumulator_and_the_neural_lm_import_torch_from_recognition_down():
    users = {owner for owner, parts in imports() if parts[0] == "torch"}
    assert {owner for owner in users if FLOOR_OF[owner] <= FLOOR_OF["recognition"]} == {"metrics", "lattices"}
    modules = [f"asrpipe.recognition.{path.stem}" for path in (PACKAGE / "recognition").glob("[!_]*.py")]
    assert "torch" not in modules_loaded_by(f"import asrpipe.lattices.neural_lm, {', '.join(modules)}")


def test_a_sound_file_reaches_its_words_without_the_pipeline_or_training(finished, tones):
    program = "from asrpipe.cli import main; assert main(['transcribe', *sys.argv[1:]]) == 0"
    loaded = modules_loaded_by(program, finished.folder, tones / "test/s0-test00.wav")
    assert "asrpipe.recognition.system" in loaded
    assert not {"asrpipe.pipeline", "asrpipe.training"} & loaded


@pytest.mark.parametrize("module", ["training.error_rates", "data.batching"])
def test_workers_start_without_the_slow_libraries(module):
    assert not SLOW_LIBRARIES & modules_loaded_by(f"import asrpipe.{module}")


def test_a_rerun_with_nothing_to_do_needs_no_slow_library(finished, tmp_path):
    arguments = finished.copy_to(tmp_path / "exp").arguments("train.epochs=8")
    assert not SLOW_LIBRARIES & modules_loaded_by(
        "from asrpipe.cli import main; assert not main(sys.argv[1:])", *arguments
    )


def test_every_subpackage_is_shipped():
    listed = (PACKAGE.parent / "setup.cfg").read_text().split()
    packages = [".".join(path.parent.relative_to(PACKAGE.parent).parts) for path in PACKAGE.rglob("__init__.py")]
    assert [package for package in packages if package not in listed] == []


def classes():
    return [(path, node) for path, tree in SOURCES.items() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]


def test_every_class_says_what_it_is():
    assert [f"{path.name}: {node.name}" for path, node in classes() if not ast.get_docstring(node)] == []


def test_a_public_class_name_has_one_meaning():
    names = [node.name for _, node in classes() if not node.name.startswith("_")]
    assert sorted({name for name in names if names.count(name) > 1}) == []
