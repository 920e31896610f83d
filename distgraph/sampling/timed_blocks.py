"""Sampled neighbourhoods in which each seed has a time of its own."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distgraph.arrays import Array, Nodes, key_pairs, pair_keys
from distgraph.sampling.blocks import Block, Sample
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import derive_key
from distgraph.sampling.neighbours import sample_neighbours
from distgraph.sampling.queries import Neighbours
from distgraph.sampling.ragged import Ragged
from distgraph.sampling.shard import LocalShard, Part, endless
from distgraph.schema.graph import Metapath
from distgraph.store.times import is_timed


@dataclass(frozen=True)
class TimedBlock(Block):
    """A node is among `neighbours` once for each time at which it was reached."""

    times: Array
    """For each of `nodes`, the time of its seed; dates are seconds since 1970."""


@dataclass(frozen=True)
class NeighboursBefore(Neighbours):
    """Among the edges that are earlier than each node's `extra`."""

    def answer(self, shard: LocalShard, part: Part) -> Ragged:
        if not is_timed(shard.store, self.step.relation):
            return super().answer(shard, part)
        chronicle = shard.chronicle(endless(part.view), self.step)
        lists, rows = chronicle.before(part.rows, np.asarray(part.extra))
        return sample_neighbours(lists, rows, part.nodes, self.fanout, self.key)


def sample_before(
    client: ShardClient,
    nodes: Nodes,
    times: Array,
    path: Metapath,
    fanouts: Sequence[int],
    key: int,
) -> Sample:
    moments = np.unique(times)
    ranks = np.searchsorted(moments, times).astype(np.int32)
    blocks = []
    for hop, (step, fanout) in enumerate(zip(path, fanouts, strict=True)):
        query, limits = NeighboursBefore(step, fanout, derive_key(key, hop, step)), moments[ranks]
        offsets, (drawn,) = client.ask(query, nodes, limits)
        reached = pair_keys(drawn, np.repeat(ranks, np.diff(offsets)))
        distinct, slots = np.unique(reached, return_inverse=True)
        neighbours, ranks = key_pairs(distinct)
        blocks.append(TimedBlock(nodes, offsets, slots.astype(np.int32), neighbours, limits))
        nodes = neighbours
    return Sample(tuple(blocks))
