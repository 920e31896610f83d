"""Sampled neighbourhoods along a metapath, one compacted block a hop."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distgraph.arrays import Nodes, Offsets
from distgraph.sampling.client import ShardClient
from distgraph.sampling.compaction import compact
from distgraph.sampling.keys import derive_key
from distgraph.sampling.queries import Neighbours
from distgraph.schema.graph import Metapath


@dataclass(frozen=True)
class Block:
    """One hop. Node `nodes[i]` drew `neighbours[slots[offsets[i] : offsets[i + 1]]]`."""

    nodes: Nodes
    offsets: Offsets
    slots: Nodes
    neighbours: Nodes
    """Distinct and ascending; they are the `nodes` of the next hop."""

    @property
    def num_edges(self) -> int:
        return len(self.slots)

    def edges(self) -> tuple[Nodes, Nodes]:
        return np.repeat(self.nodes, np.diff(self.offsets)), self.neighbours[self.slots]


@dataclass(frozen=True)
class Sample:
    blocks: tuple[Block, ...]

    @property
    def num_edges(self) -> int:
        return sum(block.num_edges for block in self.blocks)

    def edges(self, hop: int) -> tuple[Nodes, Nodes]:
        """The expanded nodes and their drawn neighbours, edge by edge. Hop 0 leaves the seeds."""
        return self.blocks[hop].edges()


def sample_blocks(
    client: ShardClient, nodes: Nodes, path: Metapath, fanouts: Sequence[int], key: int
) -> Sample:
    blocks = []
    for hop, (step, fanout) in enumerate(zip(path, fanouts, strict=True)):
        offsets, (drawn,) = client.ask(Neighbours(step, fanout, derive_key(key, hop, step)), nodes)
        neighbours, slots = compact(drawn, client.count(step.end))
        blocks.append(Block(nodes, offsets, slots, neighbours))
        nodes = neighbours
    return Sample(tuple(blocks))
