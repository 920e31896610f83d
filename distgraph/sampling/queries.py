"""What shards can be asked about single nodes."""

from dataclasses import dataclass

import numpy as np

from distgraph.arrays import Array, Nodes
from distgraph.sampling.neighbours import ALL, sample_neighbours
from distgraph.sampling.ragged import Ragged, locate_rows
from distgraph.sampling.shard import LocalShard, Part
from distgraph.schema.graph import Step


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
        lists, rows = shard.visible(part, self.step)
        resident = None if part.hidden.horizon else shard.resident.get((part.view, self.step))
        if resident and self.fanout <= resident.largest_fanout:
            drawn = resident.sample(rows, part.nodes, self.fanout, self.key)
        else:
            drawn = sample_neighbours(lists, rows, part.nodes, self.fanout, self.key)
        universe = shard.store.node_info(self.step.end).count
        return part.hidden.drop_from(drawn, self.step, part.nodes, universe)


@dataclass(frozen=True)
class Degrees(StepQuery):
    def answer(self, shard: LocalShard, part: Part) -> Array:
        if part.hidden.affects(self.step):
            return np.diff(Neighbours(self.step).answer(shard, part).offsets)
        lists, rows = shard.visible(part, self.step)
        return locate_rows(lists.offsets, rows, ALL)[1]


@dataclass(frozen=True)
class NeighbourAt(StepQuery):
    """The neighbour at position `extra` of each node's list."""

    def answer(self, shard: LocalShard, part: Part) -> Nodes:
        (offsets, (neighbours, *_)), rows = shard.visible(part, self.step)
        return neighbours[offsets[rows] + np.asarray(part.extra)]
