"""Restreaming in the manner of Fennel (Nishimura and Ugander, KDD 2013).

Pass after pass, each node moves to the shard that holds most of its neighbours, less a penalty
for the shard's load. A node weighs its degree, so that shards are balanced in edges.
"""

import numpy as np

from distgraph.arrays import Array, Offsets
from distgraph.jit import kernel, prefetch
from distgraph.partition.neighbours import Neighbours

PASSES = 10
SLACK = 0.05
"""How far a shard's load may leave the mean."""


def restream(graph: Neighbours, shards: int) -> Array:
    """The shard (uint16) of each node."""
    degrees = np.diff(graph.offsets)
    owner = np.full(len(degrees), shards, np.uint16)  # `shards` stands for none yet
    loads, votes = np.zeros((2, shards + 1), np.int64)
    mean = float(graph.offsets[-1]) / shards
    for number in range(PASSES):
        # The first pass has to fill every shard from nothing.
        floor = (1 - SLACK) * mean if number else 0.0
        for first, last, neighbours in graph.windows():
            offsets = graph.offsets[first : last + 1]
            _move_nodes(first, offsets, neighbours, owner, loads, votes, mean, floor)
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
    mean: float,
    floor: float,
) -> None:
    shards = len(loads) - 1
    for row in range(len(offsets) - 1):
        start, stop = offsets[row] - offsets[0], offsets[row + 1] - offsets[0]
        degree, home = stop - start, owner[first + row]
        if degree == 0 or (home < shards and loads[home] - degree < floor < 0):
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
            score = votes[shard] - degree * loads[shard] / (mean * shards)
            votes[shard] = 0
            if score > best_score and loads[shard] + degree <= (1 + SLACK) * mean:
                best, best_score = shard, score
        if best < 0 or loads[lightest] + degree < floor < 0:
            best = lightest
        owner[first + row] = best
        loads[best] += degree
