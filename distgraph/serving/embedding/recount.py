"""Motif counts of the nodes near a relation's new edges."""

from collections.abc import Iterator

import numpy as np

from distgraph.arrays import Array, Nodes
from distgraph.sampling.client import ShardClient
from distgraph.sampling.motifs import count_motifs
from distgraph.sampling.queries import Neighbours
from distgraph.schema.graph import Relation, Step

CHANGED_HOPS = 2
"""A motif has four nodes, so none is further than this from the nearer end of one of its edges."""


def recount_motifs(
    client: ShardClient, relation: Relation, src: Nodes, dst: Nodes
) -> Iterator[tuple[str, Nodes, Array]]:
    """For each of its types, the nodes whose counts the edges can change, and those counts."""
    shift = 0 if relation.src == relation.dst else client.count(relation.src)
    spans = {relation.src: 0, relation.dst: shift}
    sizes = {kind: start + client.count(kind) for kind, start in spans.items()}

    def of_type(kind: str, members: Array) -> Array:
        return (members >= spans[kind]) & (members < sizes[kind])

    # Nodes of both types are numbered together, as one graph.
    frontier = reached = changed = np.union1d(src, dst.astype(np.int64) + shift)
    pairs = []
    for hop in range(2 * CHANGED_HOPS + 1):
        for step in (Step(relation), Step(relation, reverse=True)):
            own = frontier[of_type(step.start, frontier)]
            nodes = (own - spans[step.start]).astype(np.int32)
            offsets, (others,) = client.ask(Neighbours(client.schema.canonical(step)), nodes)
            far = others.astype(np.int64) + spans[step.end]
            pairs.append(np.stack([np.repeat(own, np.diff(offsets)), far]))
        frontier = np.setdiff1d(np.concatenate([pairs[-2][1], pairs[-1][1]]), reached)
        reached = np.union1d(reached, frontier)
        changed = reached if hop < CHANGED_HOPS else changed
    src, dst = np.searchsorted(reached, np.concatenate(pairs, axis=1))
    counts = count_motifs(src, dst, len(reached))[np.searchsorted(reached, changed)]
    for kind, start in spans.items():
        own = of_type(kind, changed)
        yield kind, (changed[own] - start).astype(np.int32), counts[own]
