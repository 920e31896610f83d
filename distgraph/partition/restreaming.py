"""Restreaming in the manner of Fennel (Nishimura and Ugander, KDD 2013).

Pass after pass, each node moves to the shard that holds most of its neighbours, less a penalty
for the shard's load. A node weighs its degree, so that shards are balanced in edges.
"""

import numpy as np

from distgraph.arrays import Array, Offsets
from distgraph.jit import kernel, prefetch
from distgraph.partition.neighbours import Neighbours

PASSES = 10
PENALTY = 3.0
"""Lower values let early shards fill up, and a full shard cannot take the nodes it should."""
HEAVIEST, LIGHTEST = 1.05, 0.92
"""Bounds on a shard's load, as multiples of the mean."""
REPAIR_PASSES = 8


def restream(graph: Neighbours, shards: int) -> Array:
    """The shard (uint16) of each node."""
    degrees = np.diff(graph.offsets)
    owner = np.full(len(degrees), shards, np.uint16)  # `shards` stands for none yet
    loads, votes = np.zeros((2, shards + 1), np.int64)
    mean = float(graph.offsets[-1]) / shards
    penalty, capacity = PENALTY / mean, HEAVIEST * mean
    for number in range(PASSES + REPAIR_PASSES):
        if number >= PASSES:
            if loads[:shards].min() >= LIGHTEST * mean:
                break
            penalty *= 2
        for first, last, neighbours in graph.windows():
            offsets = graph.offsets[first : last + 1]
            _move_nodes(first, offsets, neighbours, owner, loads, votes, penalty, capacity)
    isolated = np.flatnonzero(degrees == 0)
    owner[isolated] = np.arange(len(isolated)) % shards
    return owner


@kernel
def _move_nodes(
    first: int,
    offsets: Offsets,
    neighbours: Array,
    owner: Array,
    loads: Array,
    votes: Array,
    penalty: float,
    capacity: float,
) -> None:
    shards = len(loads) - 1
    for row in range(len(offsets) - 1):
        start, stop = offsets[row] - offsets[0], offsets[row + 1] - offsets[0]
        degree, home = stop - start, owner[first + row]
        if degree == 0:
            continue
        for entry in range(start, stop):
            if entry + 32 < len(neighbours):
                prefetch(owner, neighbours[entry + 32])
            votes[owner[neighbours[entry]]] += 1
        loads[home] -= degree
        best, best_score, lightest = -1, -np.inf, 0
        for shard in range(shards):
            if loads[shard] < loads[lightest]:
                lightest = shard
            score = votes[shard] - penalty * degree * loads[shard]
            votes[shard] = 0
            if score > best_score and loads[shard] + degree <= capacity:
                best, best_score = shard, score
        if best < 0:
            best = lightest
        owner[first + row] = best
        loads[best] += degree
