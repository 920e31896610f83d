"""What shards can be asked."""

from dataclasses import dataclass

import numpy as np

from distgraph.arrays import Array, Floats, Nodes, Offsets
from distgraph.jit import kernel, prefetch, prefetch_row
from distgraph.sampling.keys import below
from distgraph.sampling.neighbours import ALL, sample_neighbours
from distgraph.sampling.ragged import AHEAD, Ragged, locate_rows
from distgraph.sampling.shard import LocalShard, Reply
from distgraph.schema.graph import Step
from distgraph.store import layout
from distgraph.threads import VECTORS_PER_THREAD, in_parts

WALKERS_PER_THREAD = 16_384


@dataclass(frozen=True)
class StepQuery:
    step: Step

    @property
    def node_type(self) -> str:
        return self.step.start


@dataclass(frozen=True)
class Neighbours(StepQuery):
    fanout: int
    key: int

    def answer(self, shard: LocalShard, rows: Nodes, nodes: Nodes, extra: Array | None) -> Reply:
        return sample_neighbours(shard.adjacency(self.step), rows, nodes, self.fanout, self.key)


@dataclass(frozen=True)
class Degrees(StepQuery):
    def answer(self, shard: LocalShard, rows: Nodes, nodes: Nodes, extra: Array | None) -> Reply:
        return locate_rows(shard.adjacency(self.step).offsets, rows, ALL)[1]


@dataclass(frozen=True)
class NextNode(StepQuery):
    """One step of each walker, whose key is its `extra`. A walker at -1 or a dead end gets -1."""

    position: int

    def answer(self, shard: LocalShard, rows: Nodes, nodes: Nodes, extra: Array | None) -> Reply:
        assert extra is not None
        offsets, (neighbours, *_) = shard.adjacency(self.step)
        arrived = np.empty(len(rows), np.int32)

        def advance(first: int, last: int) -> None:
            part = slice(first, last)
            _advance(offsets, neighbours, rows[part], extra[part], self.position, arrived[part])

        in_parts(advance, len(rows), WALKERS_PER_THREAD)
        return arrived


@dataclass(frozen=True)
class Features:
    """The nodes' features, scaled as models read them."""

    node_type: str

    def answer(self, shard: LocalShard, rows: Nodes, nodes: Nodes, extra: Array | None) -> Reply:
        stored = shard.features(self.node_type)
        scaling = layout.feature_scaling(shard.store.kind[self.node_type])
        shift, scale = (shard.store.array(scaling, column) for column in ("shift", "scale"))
        if isinstance(stored, Ragged):
            offsets, (columns, values) = stored.take(rows)
            return Ragged(offsets, (columns, values * scale[columns]))
        scaled = np.empty((len(rows), len(scale)), np.float32)
        in_parts(
            lambda a, b: _gather_scaled(stored, rows[a:b], shift, scale, scaled[a:b]),
            len(rows),
            VECTORS_PER_THREAD,
        )
        return scaled


@kernel
def _advance(
    offsets: Offsets, neighbours: Nodes, rows: Nodes, keys: Array, position: int, arrived: Nodes
) -> None:
    # Two passes, so that no read waits for the one before it.
    size = len(rows)
    chosen = np.empty(size, np.int64)
    for i in range(size):
        prefetch(offsets, rows[min(i + 2 * AHEAD, size - 1)])
        chosen[i] = -1
        if rows[i] >= 0:
            row = np.uint64(rows[i])
            degree = offsets[row + np.uint64(1)] - offsets[row]
            if degree:
                chosen[i] = offsets[row] + below(keys[i], position, degree)
    for i in range(size):
        prefetch(neighbours, chosen[min(i + 3 * AHEAD, size - 1)])
        arrived[i] = neighbours[np.uint64(chosen[i])] if chosen[i] >= 0 else -1


@kernel
def _gather_scaled(stored: Floats, rows: Nodes, shift: Floats, scale: Floats, out: Floats) -> None:
    size, width = out.shape
    for i in range(size):
        prefetch_row(stored, rows[min(i + AHEAD // 4, size - 1)])
        row = np.uint64(rows[i])
        for column in range(width):
            out[i, column] = (stored[row, column] - shift[column]) * scale[column]
