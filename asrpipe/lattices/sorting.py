"""Making a lattice of arcs in any order, as a file has them."""

import numpy as np

from asrpipe.jit import kernel
from asrpipe.lattices.lattice import ARC, Lattice, backward_costs

FINAL = -1  # the target of an arc that stands for a final weight


def sorted_lattice(arcs: np.ndarray, labels: np.ndarray, start: int) -> Lattice:
    """Keep the arcs that lie on a whole path. Without any, the lattice has one empty path.

    Raises ValueError for a cycle, or for numbers that no lattice has.
    """
    arcs = arcs[(arcs["graph"] != np.inf) & (arcs["acoustic"] != np.inf)]
    if len(arcs) and min(arcs["word"].min(), arcs["source"].min(), labels.min(initial=1) - 1) < 0:
        raise ValueError("a label is out of range")
    if not np.isfinite(arcs["graph"] + arcs["acoustic"]).all():
        raise ValueError("a cost is NaN or -inf")
    # As an unsigned number, FINAL comes last.
    states = np.concatenate([arcs["source"], arcs["target"], np.array([start, FINAL], np.int32)]).view(np.uint32)
    _, nodes = np.unique(states, return_inverse=True)
    arcs["source"], arcs["target"], [start, end] = np.split(nodes, [len(arcs), 2 * len(arcs)])
    arcs = arcs[np.argsort(arcs["source"], kind="stable")]

    numbers = _topological_numbers(arcs, Lattice(arcs, labels, end + 1).first_arcs(), start)
    if numbers[start] < 0:
        raise ValueError("it has a cycle")
    if numbers[end] <= 0:
        return Lattice(np.array([(0, 1, 0, 0, 0, 0, 0)], ARC), labels[:0], 2)
    arcs = arcs[numbers[arcs["source"]] >= 0]
    num_nodes = int(numbers.max()) + 2
    numbers[end] = num_nodes - 1
    arcs["source"], arcs["target"] = numbers[arcs["source"]], numbers[arcs["target"]]
    arcs = arcs[np.argsort(arcs["source"], kind="stable")]
    leads_to_end = np.isfinite(backward_costs(arcs, np.zeros(len(arcs)), num_nodes, False))
    arcs = arcs[leads_to_end[arcs["target"]]]
    numbers = np.cumsum(leads_to_end) - 1
    arcs["source"], arcs["target"] = numbers[arcs["source"]], numbers[arcs["target"]]
    return Lattice(arcs, labels, int(numbers[-1]) + 1)


@kernel
def _topological_numbers(arcs: np.ndarray, first_arcs: np.ndarray, start: int) -> np.ndarray:
    """A new number for each node, or -1 if the start does not lead to it. With a cycle, they are all -1.

    The order is breadth first, so that nodes of about one time lie together.
    """
    in_degree = np.zeros(len(first_arcs) - 1, np.int32)
    reached = [start]
    for node in reached:
        for arc in arcs[first_arcs[node] : first_arcs[node + 1]]:
            in_degree[arc.target] += 1
            if in_degree[arc.target] == 1 and arc.target != start:
                reached.append(arc.target)
    numbers = np.full(len(in_degree), -1)
    order = [start] if in_degree[start] == 0 else [start][:0]
    for number, node in enumerate(order):
        numbers[node] = number
        for arc in arcs[first_arcs[node] : first_arcs[node + 1]]:
            in_degree[arc.target] -= 1
            if in_degree[arc.target] == 0:
                order.append(arc.target)
    return numbers if len(order) == len(reached) else np.full(len(numbers), -1)
