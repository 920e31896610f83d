"""Keep a batch's target edges out of what shards answer."""

import numpy as np

from distgraph.arrays import Array, Nodes, Offsets
from distgraph.jit import kernel
from distgraph.sampling.ragged import Ragged
from distgraph.sampling.view import pair_keys


def without_hidden(lists: Ragged, nodes: Nodes, hidden: Array | None, universe: int) -> Ragged:
    """`lists` has a row for each of `nodes`, and is changed in place."""
    if hidden is None:
        return lists
    offsets, (neighbours,) = lists
    starts = np.searchsorted(hidden, nodes.astype(np.int64) << 32)
    _drop(offsets, neighbours, nodes, hidden, starts, np.zeros(universe, np.bool_))
    return Ragged(offsets, (neighbours[: offsets[-1]],))


def is_hidden(nodes: Nodes, others: Nodes, hidden: Array) -> Array:
    keys = pair_keys(nodes, others)
    return np.append(hidden, -1)[np.searchsorted(hidden, keys)] == keys


@kernel
def _drop(
    offsets: Offsets, neighbours: Nodes, nodes: Nodes, hidden: Array, starts: Array, marked: Array
) -> None:
    out = start = 0
    for row in range(len(nodes)):
        last = starts[row]
        while last < len(hidden) and hidden[last] >> 32 == nodes[row]:
            marked[hidden[last] & 0xFFFFFFFF] = True
            last += 1
        for entry in range(np.uint64(start), np.uint64(offsets[row + 1])):
            neighbour = neighbours[entry]
            neighbours[np.uint64(out)] = neighbour
            out += not marked[np.uint64(neighbour)]
        for position in range(starts[row], last):
            marked[hidden[position] & 0xFFFFFFFF] = False
        start, offsets[row + 1] = offsets[row + 1], out
