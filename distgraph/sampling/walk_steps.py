"""Steps of many walkers, taken on the shards that own their nodes."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from distgraph.arrays import Array, Nodes, Offsets
from distgraph.jit import Kernel, kernel, prefetch
from distgraph.sampling.keys import uniform
from distgraph.sampling.shard import LocalShard, Part
from distgraph.schema.graph import Metapath, Step
from distgraph.threads import in_parts

STEPS_PER_THREAD, FEWEST_WALKERS = 16_384, 2048
LEAD = 80


@dataclass(frozen=True)
class Stride:
    """[walkers, steps]: where each walker, whose key is its `extra`, goes along the steps.

    From -1, at a dead end or over a hidden edge, it gets -1. Only a shard that is the whole graph
    can take more than one step.
    """

    steps: Metapath
    counter: int
    """Keys the first step; each later one counts on from it."""
    weighted: bool = False

    @property
    def node_type(self) -> str:
        return self.steps[0].start

    def answer(self, shard: LocalShard, part: Part) -> Nodes:
        arrived = np.empty((len(self.steps), len(part.rows)), np.int32)
        timeless = () if part.hidden.horizon else dict.fromkeys(self.steps)
        movers = {step: self._mover(shard, part, step) for step in timeless}

        def walk(first: int, last: int) -> None:
            rows, nodes, keys = (
                np.asarray(a)[first:last] for a in (part.rows, part.nodes, part.extra)
            )
            for position, step in enumerate(self.steps):
                there = arrived[position, first:last]
                if movers:
                    movers[step](rows, keys, self.counter + position, there)
                else:
                    assert not self.weighted
                    lists, places = shard.visible(part._replace(rows=rows, nodes=nodes), step)
                    offsets, (neighbours, *_) = lists
                    _advance(offsets, neighbours, places, keys, self.counter + position, there)
                if part.hidden.affects(step):
                    there[part.hidden.covers(step, nodes, there)] = -1
                rows = nodes = there

        in_parts(walk, len(part.rows), max(FEWEST_WALKERS, STEPS_PER_THREAD // len(self.steps)))
        return arrived.T

    def _mover(self, shard: LocalShard, part: Part, step: Step) -> Kernel:
        offsets, (neighbours, *weights) = shard.adjacency(part.view, step)
        if self.weighted and weights:
            return partial(
                _advance_by_weight, offsets, neighbours, shard.weight_sums(part.view, step)
            )
        resident = shard.resident.get((part.view, step))
        return resident.advance if resident else partial(_advance, offsets, neighbours)


@kernel
def _advance(
    offsets: Offsets, neighbours: Nodes, rows: Nodes, keys: Array, counter: int, arrived: Nodes
) -> None:
    # A step is two reads that miss the cache. Each has a pass of its own, which asks far ahead.
    size = len(rows)
    chances, chosen = np.empty(size), np.empty(size, np.int64)
    for i in range(size):
        chances[i] = uniform(keys[i], counter)
    for i in range(size):
        prefetch(offsets, rows[np.uint64(min(i + LEAD, size - 1))])
        chosen[i] = -1
        if rows[i] >= 0:
            start = offsets[np.uint64(rows[i])]
            degree = offsets[np.uint64(rows[i] + 1)] - start
            if degree:
                chosen[i] = start + np.int64(chances[i] * degree)
    for i in range(size):
        prefetch(neighbours, chosen[np.uint64(min(i + 2 * LEAD, size - 1))])
        arrived[i] = neighbours[np.uint64(chosen[i])] if chosen[i] >= 0 else -1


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
