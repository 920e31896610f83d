"""What shards can be asked about single nodes."""

from dataclasses import dataclass

import numpy as np

from distgraph.arrays import Array, Floats, Nodes
from distgraph.jit import kernel, prefetch_row
from distgraph.sampling.hiding import without_hidden
from distgraph.sampling.neighbours import ALL, sample_neighbours
from distgraph.sampling.ragged import AHEAD, Ragged, locate_rows
from distgraph.sampling.shard import LocalShard, Part
from distgraph.schema.graph import Step
from distgraph.store import layout
from distgraph.threads import VECTORS_PER_THREAD, in_parts


@dataclass(frozen=True)
class StepQuery:
    step: Step

    @property
    def node_type(self) -> str:
        return self.step.start


@dataclass(frozen=True)
class Neighbours(StepQuery):
    """Hidden edges are dropped after the draw, which leaves a uniform sample of the others."""

    fanout: int = ALL
    key: int = 0

    def answer(self, shard: LocalShard, part: Part) -> Ragged:
        adjacency = shard.adjacency(part.view, self.step)
        drawn = sample_neighbours(adjacency, part.rows, part.nodes, self.fanout, self.key)
        universe = shard.store.node_info(self.step.end).count
        return without_hidden(drawn, part.nodes, part.hidden.get(self.step), universe)


@dataclass(frozen=True)
class Degrees(StepQuery):
    def answer(self, shard: LocalShard, part: Part) -> Array:
        if self.step in part.hidden:
            return np.diff(Neighbours(self.step).answer(shard, part).offsets)
        return locate_rows(shard.adjacency(part.view, self.step).offsets, part.rows, ALL)[1]


@dataclass(frozen=True)
class NeighbourAt(StepQuery):
    """The neighbour at position `extra` of each node's list."""

    def answer(self, shard: LocalShard, part: Part) -> Nodes:
        offsets, (neighbours, *_) = shard.adjacency(part.view, self.step)
        return neighbours[offsets[part.rows] + np.asarray(part.extra)]


@dataclass(frozen=True)
class Features:
    """The nodes' features, scaled as models read them."""

    node_type: str

    def answer(self, shard: LocalShard, part: Part) -> Ragged | Floats:
        stored, rows = shard.features(self.node_type), part.rows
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
def _gather_scaled(stored: Floats, rows: Nodes, shift: Floats, scale: Floats, out: Floats) -> None:
    size, width = out.shape
    for i in range(size):
        prefetch_row(stored, rows[min(i + AHEAD // 4, size - 1)])
        row = np.uint64(rows[i])
        for column in range(width):
            out[i, column] = (stored[row, column] - shift[column]) * scale[column]
