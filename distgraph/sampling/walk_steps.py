"""One step of many walkers, taken on the shards that own their nodes."""

from dataclasses import dataclass

import numpy as np

from distgraph.arrays import Array, Nodes, Offsets
from distgraph.jit import kernel, prefetch
from distgraph.sampling.keys import below, uniform
from distgraph.sampling.queries import StepQuery
from distgraph.sampling.shard import LocalShard, Part
from distgraph.threads import in_parts

WALKERS_PER_THREAD = 16_384
LEAD = 64


@dataclass(frozen=True)
class NextNode(StepQuery):
    """A walker's key is its `extra`. At -1, a dead end or a hidden edge, it gets -1."""

    counter: int
    weighted: bool = False

    def answer(self, shard: LocalShard, part: Part) -> Nodes:
        offsets, (neighbours, *weights) = shard.adjacency(part.view, self.step)
        rows, keys, arrived = part.rows, np.asarray(part.extra), np.empty(len(part.rows), np.int32)

        def advance(first: int, last: int) -> None:
            walkers = rows[first:last], keys[first:last], self.counter, arrived[first:last]
            if self.weighted and weights:
                sums = shard.weight_sums(part.view, self.step)
                _advance_by_weight(offsets, neighbours, sums, *walkers)
            else:
                _advance(offsets, neighbours, *walkers)

        in_parts(advance, len(rows), WALKERS_PER_THREAD)
        if part.hidden.affects(self.step):
            arrived[part.hidden.covers(self.step, part.nodes, arrived)] = -1
        return arrived


@kernel
def _advance(
    offsets: Offsets, neighbours: Nodes, rows: Nodes, keys: Array, counter: int, arrived: Nodes
) -> None:
    # A step is two reads that miss the cache. Each is asked for LEAD walkers before its use.
    size = len(rows)
    chosen = np.empty(LEAD, np.int64)
    for i in range(size + LEAD):
        waiting = np.uint64(i & (LEAD - 1))
        if i >= LEAD:
            entry = chosen[waiting]
            arrived[np.uint64(i - LEAD)] = neighbours[np.uint64(entry)] if entry >= 0 else -1
        if i < size:
            prefetch(offsets, rows[np.uint64(min(i + LEAD, size - 1))])
            row, entry = rows[np.uint64(i)], -1
            if row >= 0:
                start = offsets[np.uint64(row)]
                degree = offsets[np.uint64(row + 1)] - start
                if degree:
                    entry = start + below(keys[np.uint64(i)], counter, degree)
            prefetch(neighbours, entry)
            chosen[waiting] = entry


@kernel
def _advance_by_weight(
    offsets: Offsets,
    neighbours: Nodes,
    sums: Array,
    rows: Nodes,
    keys: Array,
    counter: int,
    arrived: Nodes,
) -> None:
    for i in range(len(rows)):
        arrived[i] = -1
        if rows[i] < 0:
            continue
        low, high = offsets[rows[i]], offsets[rows[i] + 1] - 1
        if high < low or sums[high] == 0:
            continue
        point = uniform(keys[i], counter) * sums[high]
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if sums[middle] <= point else (low, middle)
        arrived[i] = neighbours[low]
