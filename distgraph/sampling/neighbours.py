"""Uniform neighbour sampling without replacement from one adjacency."""

import numpy as np

from distgraph.arrays import Array, Nodes, Offsets
from distgraph.jit import kernel, prefetch
from distgraph.sampling.keys import below, draw
from distgraph.sampling.ragged import Ragged, locate_rows
from distgraph.threads import in_parts

ALL = 2**62
"""The fan-out that takes every neighbour."""
ROWS_PER_THREAD = 3000
TILE = 256
"""Rows whose positions are drawn before any is read, so that their cache misses overlap."""
RUN = 16


def sample_neighbours(
    adjacency: Ragged, rows: Nodes, nodes: Nodes, fanout: int, key: int
) -> Ragged:
    """Up to `fanout` neighbours of each node, whose lists are at `rows` of the adjacency."""
    starts, degrees, offsets = locate_rows(adjacency.offsets, rows, fanout)
    drawn = np.empty(offsets[-1], np.int32)

    def fill(first: int, last: int) -> None:
        _fill(adjacency.columns[0], starts, degrees, nodes, offsets, key, drawn, first, last)

    in_parts(fill, len(rows), ROWS_PER_THREAD)
    return Ragged(offsets, (drawn,))


@kernel
def _fill(
    neighbours: Nodes,
    starts: Array,
    degrees: Array,
    nodes: Nodes,
    offsets: Offsets,
    key: int,
    drawn: Nodes,
    first: int,
    last: int,
) -> None:
    largest_tile = largest_degree = 0
    for tile in range(first, last, TILE):
        largest_tile = max(largest_tile, offsets[min(tile + TILE, last)] - offsets[tile])
    for i in range(np.uint64(first), np.uint64(last)):
        largest_degree = max(largest_degree, degrees[i])
    positions = np.empty(largest_tile + RUN, np.int64)
    taken = np.zeros(largest_degree // 64 + 1, np.uint64)
    crowded = np.empty(TILE, np.int64)
    for tile in range(first, last, TILE):
        base, end, waiting = offsets[tile], min(tile + TILE, last), 0
        # Most lists are short. Writing a fixed run for each, to be overwritten by the next,
        # avoids a loop whose length the processor cannot predict.
        for i in range(np.uint64(tile), np.uint64(end)):
            start, out = starts[i], np.uint64(offsets[i] - base)
            prefetch(neighbours, start)
            for j in range(RUN):
                positions[out + np.uint64(j)] = start + j
            crowded[np.uint64(waiting)] = i
            waiting += degrees[i] > min(RUN, offsets[i + np.uint64(1)] - offsets[i])
        for i in crowded[:waiting]:
            start, degree, out = starts[i], degrees[i], offsets[i] - base
            count = offsets[i + 1] - offsets[i]
            if count == degree:
                for j in range(count):
                    positions[np.uint64(out + j)] = start + j
                continue
            # Floyd's algorithm: one draw a pick, and a collision takes the newest candidate.
            stream = draw(key, nodes[i])
            for j in range(count):
                top = degree - count + j
                pick = below(stream, j, top + 1)
                if taken[np.uint64(pick >> 6)] >> np.uint64(pick & 63) & np.uint64(1):
                    pick = top
                taken[np.uint64(pick >> 6)] |= np.uint64(1) << np.uint64(pick & 63)
                positions[np.uint64(out + j)] = start + pick
                prefetch(neighbours, start + pick)
            for j in range(count):
                taken[np.uint64((positions[np.uint64(out + j)] - start) >> 6)] = 0
        for j in range(np.uint64(offsets[end] - base)):
            drawn[np.uint64(base) + j] = neighbours[np.uint64(positions[j])]
