"""Pairs of nodes in relations, and the held-out ones with their non-edges."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from distgraph.arrays import Array, Nodes
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import derive_key, uniforms
from distgraph.sampling.negatives import Negatives
from distgraph.sampling.pair_queries import Linked
from distgraph.sampling.splits import hidden_nodes
from distgraph.sampling.view import key_pairs, pair_keys
from distgraph.schema.graph import Relation, Split, Step
from distgraph.store import layout

ATTEMPTS = 100
"""To draw a non-edge. In a nearly complete graph some are not found, and are left out."""


@dataclass(frozen=True)
class Pairs:
    relation: Relation
    src: Nodes
    dst: Nodes
    exists: Array

    def __len__(self) -> int:
        return len(self.src)

    def __getitem__(self, index: Array | slice) -> "Pairs":
        return Pairs(self.relation, self.src[index], self.dst[index], self.exists[index])

    def __add__(self, other: "Pairs") -> "Pairs":
        columns = zip(
            (self.src, self.dst, self.exists), (other.src, other.dst, other.exists), strict=True
        )
        return Pairs(self.relation, *map(np.concatenate, columns))


def split_by_size(positions: Array, sizes: Sequence[int]) -> Iterator[Array]:
    """Ascending positions in several lists laid end to end, as positions in each."""
    start = 0
    for size in sizes:
        first, last = np.searchsorted(positions, [start, start + size])
        yield positions[first:last] - start
        start += size


def held_out(
    client: ShardClient, relation: Relation, role: Literal["valid", "test"], negatives: int
) -> Pairs:
    """The role's edges, with the table's non-edges or else `negatives` drawn for each."""
    pairs = (_drawn if relation in client.view.drawn else _given)(client, relation, role)
    if pairs.exists.all():
        pairs += _non_edges(client, pairs[np.repeat(np.arange(len(pairs)), negatives)], role)
    return pairs


def known_steps(relation: Relation) -> list[Step]:
    """A pair is a known edge if the relation has it, within one type in either direction."""
    return [Step(relation), Step(relation, reverse=True)][: 1 + (relation.src == relation.dst)]


def is_known(client: ShardClient, relation: Relation, src: Nodes, dst: Nodes) -> Array:
    steps = dict.fromkeys(map(client.schema.canonical, known_steps(relation)))
    return np.any([client.ask(Linked(step), src, dst) for step in steps], axis=0)


def _given(client: ShardClient, relation: Relation, role: str) -> Pairs:
    store, file = client.store, layout.held_out(client.store.relation[relation])
    src, dst, exists = (store.array(file, column) for column in ("src", "dst", "exists"))
    return Pairs(relation, src, dst, exists)[store.array(file, "split") == Split[role.upper()]]


def _drawn(client: ShardClient, relation: Relation, role: str) -> Pairs:
    keys = []
    for src, dst in client.viewing(edges=role).edges(Step(relation)):
        once = (src <= dst) | (relation not in client.view.undirected)
        keys.append(np.unique(pair_keys(src[once], dst[once])))
    src, dst = key_pairs(np.concatenate(keys))
    return Pairs(relation, src, dst, np.ones(len(src), np.bool_))


def _non_edges(client: ShardClient, edges: Pairs, role: str) -> Pairs:
    """Both ends are uniform, except that an edge's hidden end stays: a new node is judged
    against pairs that have a new node too."""
    relation, everything = edges.relation, client.viewing(edges="all", undirected=frozenset())
    ends, nodes = [edges.src.copy(), edges.dst.copy()], Negatives(client)
    kinds = relation.src, relation.dst
    stays = [
        hidden_nodes(client.store, client.view, kind)[end]
        for kind, end in zip(kinds, ends, strict=True)
    ]
    coin = uniforms(derive_key(client.view.seed, role, relation), np.arange(len(edges))) < 0.5
    stays = [stays[0] & ~(stays[1] & coin), stays[1] & ~(stays[0] & ~coin)]
    waiting = np.arange(len(edges))
    for attempt in range(ATTEMPTS):
        if not len(waiting):
            break
        for side, kind in enumerate(kinds):
            moving = waiting[~stays[side][waiting]]
            key = derive_key(client.view.seed, "non-edges", role, relation, side, attempt)
            ends[side][moving] = nodes.draw(kind, key, moving)
        src, dst = ends[0][waiting], ends[1][waiting]
        loops = (src == dst) & (relation.src == relation.dst)
        waiting = waiting[loops | is_known(everything, relation, src, dst)]
    found = np.delete(np.arange(len(edges)), waiting)
    return Pairs(relation, ends[0], ends[1], np.zeros(len(edges), np.bool_))[found]
