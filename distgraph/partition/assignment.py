"""The shard of every node, and how good that choice is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from distgraph.arrays import Array, offsets_from
from distgraph.partition.neighbours import Neighbours
from distgraph.partition.restreaming import restream
from distgraph.store.edges import Edges
from distgraph.store.scratch import Scratch


@dataclass(frozen=True)
class Assignment:
    owner: dict[str, Array]
    """By node type, the shard (uint16) of each node."""
    edge_cut: float
    shard_edges: list[int]
    """An edge counts half at the shard of each end, which is also how it is stored."""


def assign_shards(
    counts: Mapping[str, int], relations: Sequence[Edges], shards: int, scratch: Scratch
) -> Assignment:
    total = sum(edges.spool.length for edges in relations)
    if shards == 1:
        return Assignment({name: np.zeros(counts[name], np.uint16) for name in counts}, 0, [total])
    graph = Neighbours(counts, relations, scratch)
    everyone = restream(graph, shards)
    graph.discard()
    owner = {name: everyone[span] for name, span in graph.span.items()}
    ends = np.bincount(everyone, np.diff(graph.offsets), shards).astype(np.int64)
    # Halving the running sum keeps the total exact.
    shard_edges = np.diff(offsets_from(ends) // 2).tolist()
    return Assignment(owner, sum(_cut(edges, owner) for edges in relations) / total, shard_edges)


def _cut(edges: Edges, owner: Mapping[str, Array]) -> int:
    src, dst = owner[edges.relation.src], owner[edges.relation.dst]
    return sum(
        int(np.count_nonzero(src.take(batch["src"]) != dst.take(batch["dst"])))
        for _, batch in edges.spool.batches("src", "dst")
    )
