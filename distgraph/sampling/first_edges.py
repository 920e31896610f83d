"""When each pair of nodes was first joined."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from distgraph.arrays import Array, Nodes, offsets_from, pair_keys
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import derive_key, pair_uniforms
from distgraph.sampling.pair_queries import first_times
from distgraph.sampling.queries import StepQuery
from distgraph.sampling.ragged import Ragged
from distgraph.sampling.shard import LocalShard, Part


@dataclass(frozen=True)
class FirstEdges(StepQuery):
    """The neighbours that a node first got within a period, ascending, and when.

    Within one type, an edge is not a first if its reverse is earlier.
    """

    start: float = -np.inf
    end: float = np.inf
    part: int = 0
    parts: int = 1
    """Pairs are divided among this many parts by their hashes."""

    def answer(self, shard: LocalShard, part: Part) -> Ragged:
        step = self.step
        offsets, (others, times) = shard.timed(part.view, step).take(part.rows)
        owners = np.repeat(np.arange(len(part.rows)), np.diff(offsets))
        runs = np.flatnonzero(np.diff(pair_keys(owners, others), prepend=-1))
        owners, others, times = owners[runs], others[runs], np.minimum.reduceat(times, runs)
        kept = (self.start <= times) & (times < self.end)
        if self.parts > 1:
            chances = pair_uniforms(derive_key("parts"), part.nodes[owners], others)
            kept &= np.floor(chances * self.parts) == self.part
        owners, others, times = owners[kept], others[kept], times[kept]
        if step.start == step.end and step.relation not in part.view.undirected:
            offsets, columns = shard.timed(part.view, step.back())
            kept = times <= first_times(offsets, *columns, part.rows[owners], others)
            owners, others, times = owners[kept], others[kept], times[kept]
        return Ragged(offsets_from(np.bincount(owners, minlength=len(part.rows))), (others, times))


def first_edges(client: ShardClient, query: FirstEdges) -> Iterator[tuple[Nodes, Nodes, Array]]:
    """All the nodes, neighbours and times, in pieces."""
    for nodes, (offsets, (others, times)) in client.scan(query):
        yield np.repeat(nodes, np.diff(offsets)), others, times
