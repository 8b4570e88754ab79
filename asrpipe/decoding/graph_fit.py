"""Checking by content that a graph was built for a model's units, or for its HMMs and tree."""

import random
from collections.abc import Iterator
from pathlib import Path

from asrpipe.decoding.graph import Graph, load_graph, load_hmm_graph
from asrpipe.errors import InputError, check_version
from asrpipe.files import read_json, write_json
from asrpipe.kaldi.graph_dir import TREE_STAMP
from asrpipe.kaldi.tables import read_symbols
from asrpipe.lang.classes import Classes, tree_fingerprint
from asrpipe.lang.hmms import Hmms
from asrpipe.lang.units import Units

TREE_STAMP_VERSION = 1
RANDOM_PATHS = 100
RANDOM_PATHS_WITH_STAMP = 10  # they need only show that the FST beside the stamp was not replaced
ARCS_PER_PATH = 60
_FIRST_UNIT_LABEL = 2  # in tokens.txt, after epsilon and the blank


def load_graph_for(folder: Path, classes: Classes) -> Graph:
    """Load a graph, and refuse it unless it was built for these classes."""
    if isinstance(classes, Units):
        graph = load_graph(folder)
        check_graph_units(folder, graph.width, classes)
        return graph
    is_stamped = (folder / TREE_STAMP).exists()
    if is_stamped and _stamped_tree(folder) != tree_fingerprint(classes.hmms):
        raise _other_tree(folder)
    graph = load_hmm_graph(folder, classes.hmms.model, classes.columns)
    if not _follows_tree(graph, classes.hmms, RANDOM_PATHS_WITH_STAMP if is_stamped else RANDOM_PATHS):
        raise _other_tree(folder)
    return graph


def check_graph_units(folder: Path, width: int, units: Units) -> None:
    """Refuse a graph that reads `width` columns of scores unless they are these units."""
    if (folder / TREE_STAMP).exists():
        raise InputError(f"{folder}: this HCLG is for a hybrid, but the model is CTC. Give a folder with TLG.fst.")
    fits = width <= len(units.symbols)
    if fits and (folder / "tokens.txt").exists():
        tokens = read_symbols(folder / "tokens.txt")
        fits = all(tokens.get(label) == symbol for label, symbol in enumerate(units.symbols[1:], _FIRST_UNIT_LABEL))
    if not fits:
        raise InputError(
            f"{folder}: this graph reads {width} classes that are not the model's {len(units.symbols)} units. "
            "Use a graph that was built for this model, or have one built with lang.lm=FILE.arpa."
        )


def stamp_tree(folder: Path, hmms: Hmms) -> None:
    """Record which tree a new HCLG was built for."""
    write_json(folder / TREE_STAMP, {"version": TREE_STAMP_VERSION, "tree": tree_fingerprint(hmms)})


def _stamped_tree(folder: Path) -> str:
    stamp = read_json(folder / TREE_STAMP)
    check_version(stamp["version"], TREE_STAMP_VERSION, folder / TREE_STAMP)
    return stamp["tree"]


def _other_tree(folder: Path) -> InputError:
    return InputError(
        f"{folder}: this graph was built for another tree than the model has. Use a graph that was built for this "
        "model, or have one built with lang.lm=FILE.arpa. If an experiment's own graph was rebuilt for changed data, "
        "undo that change and run it again."
    )


def _follows_tree(graph: Graph, hmms: Hmms, num_paths: int) -> bool:
    """Whether, along random paths, each phone has the HMM that the tree gives it in its context.

    Unlike a stamp, this could miss a difference in a rare context. But it works on any graph, Kaldi's too.
    """
    tree = hmms.tree
    if tree is None:
        return True
    allowed_ids: dict[tuple[int, ...], set[int]] = {}
    generator = random.Random(0)
    for _ in range(num_paths):
        visits = list(_phone_visits(_random_path(graph, hmms, generator), hmms))
        phones = [0] * tree.centre + [phone for phone, _ in visits]  # 0 is the context before the first phone
        for position in range(len(phones) - tree.width + 1):
            window = tuple(phones[position : position + tree.width])
            if window not in allowed_ids:
                try:
                    allowed_ids[window] = {move.id for move in hmms.moves(window)}
                except (InputError, KeyError, ValueError):  # the tree has no such context
                    return False
            _, transition_ids = visits[position]
            if not allowed_ids[window].issuperset(transition_ids):
                return False
    return True


def _random_path(graph: Graph, hmms: Hmms, generator: random.Random) -> Iterator[int]:
    """The transition-ids along a path from the start, without self-loops."""
    state = graph.fst.start
    for _ in range(ARCS_PER_PATH):
        first_arc = graph.fst.states["first_arc"][state]
        arcs = graph.fst.arcs[first_arc : first_arc + graph.fst.states["arcs"][state]]
        arcs = arcs[~hmms.model.is_self_loop[arcs["input"]]]
        if not len(arcs):
            return
        arc = arcs[generator.randrange(len(arcs))]
        state = arc["target"]
        if arc["input"]:
            yield int(arc["input"])


def _phone_visits(transition_ids: Iterator[int], hmms: Hmms) -> Iterator[tuple[int, list[int]]]:
    """Each whole phone of a path, with its transition-ids."""
    visit = []
    for transition_id in transition_ids:
        visit.append(transition_id)
        if hmms.model.ends_phone[transition_id]:
            yield int(hmms.model.phones[transition_id]), visit
            visit = []
