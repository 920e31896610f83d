"""Pairs of nodes in relations, and the held-out ones with their non-edges."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from distgraph.arrays import Array, Nodes, chunks, key_pairs, pair_keys
from distgraph.sampling.client import ShardClient
from distgraph.sampling.first_edges import FirstEdges, first_edges
from distgraph.sampling.hiding import Hidden
from distgraph.sampling.horizons import Horizon
from distgraph.sampling.keys import derive_key, uniforms
from distgraph.sampling.negatives import Negatives
from distgraph.sampling.pair_queries import Linked
from distgraph.sampling.splits import hidden_nodes
from distgraph.schema.graph import Relation, Split, Step
from distgraph.store import layout
from distgraph.store.times import is_timed

Role = Literal["valid", "test"]
ROWS_AT_ONCE = 1 << 22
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


def joined(parts: Sequence[Pairs]) -> Pairs:
    columns = zip(*((part.src, part.dst, part.exists) for part in parts), strict=True)
    return Pairs(parts[0].relation, *map(np.concatenate, columns))


def split_by_size(positions: Array, sizes: Sequence[int]) -> Iterator[Array]:
    """Ascending positions in several lists laid end to end, as positions in each."""
    start = 0
    for size in sizes:
        first, last = np.searchsorted(positions, [start, start + size])
        yield positions[first:last] - start
        start += size


def held_out(
    client: ShardClient, relation: Relation, role: Role, negatives: int, most: int
) -> Pairs:
    """The role's edges, with the table's non-edges or else `negatives` drawn for each.

    If there are more than about `most`, only those of a keyed share of the sources are taken.
    """
    share, key = evaluated_share(client, relation, role, most), derive_key("evaluated")
    pieces = _pieces(client, relation, role)
    pairs = joined([piece[uniforms(key, piece.src) < share] for piece in pieces])
    if pairs.exists.all():
        repeated = pairs[np.repeat(np.arange(len(pairs)), negatives)]
        pairs = joined([pairs, _non_edges(client, repeated, role)])
    return pairs


def evaluated_share(client: ShardClient, relation: Relation, role: Role, most: int) -> float:
    view, count = client.view, client.store.relation_info(relation).count
    if relation not in view.drawn:
        expected = sum(float(piece.exists.sum()) for piece in _pieces(client, relation, role))
    elif view.inductive and role == "test":
        expected = count * view.hidden_fraction
    else:
        low, high = view.valid if role == "valid" else view.test
        expected = count * (high - low)
    return min(1.0, most / max(1.0, expected))


def repeats(client: ShardClient, relation: Relation) -> int:
    """The rows in the test period that only join a pair again."""
    earlier = client.as_stored().hiding(Hidden(horizon=Horizon(client.view.test[0])))
    later = client.store.relation_info(relation).count - earlier.degrees(Step(relation)).sum()
    return int(later) - sum(map(len, _timed(client, relation, "test")))


def known_steps(relation: Relation) -> list[Step]:
    """A pair is a known edge if the relation has it, within one type in either direction."""
    return [Step(relation), Step(relation, reverse=True)][: 1 + (relation.src == relation.dst)]


def is_known(client: ShardClient, relation: Relation, src: Nodes, dst: Nodes) -> Array:
    steps = dict.fromkeys(map(client.schema.canonical, known_steps(relation)))
    return np.any([client.ask(Linked(step), src, dst) for step in steps], axis=0)


def _pieces(client: ShardClient, relation: Relation, role: Role) -> Iterator[Pairs]:
    if client.view.before is not None:
        return _timed(client, relation, role)
    return (_drawn if relation in client.view.drawn else _given)(client, relation, role)


def _timed(client: ShardClient, relation: Relation, role: Role) -> Iterator[Pairs]:
    if not is_timed(client.store, relation):
        yield Pairs(relation, *key_pairs(np.empty(0, np.int64)), np.empty(0, np.bool_))
        return
    for src, dst, _ in first_edges(client, FirstEdges(Step(relation), *getattr(client.view, role))):
        once = (src <= dst) | (relation not in client.view.undirected)
        yield Pairs(relation, src, dst, np.ones(len(src), np.bool_))[once]


def _given(client: ShardClient, relation: Relation, role: Role) -> Iterator[Pairs]:
    file = layout.held_out(client.store.relation[relation])
    columns = (client.store.array(file, name) for name in ("src", "dst", "exists", "split"))
    for src, dst, exists, split in zip(*(chunks(c, ROWS_AT_ONCE) for c in columns), strict=True):
        yield Pairs(relation, src, dst, exists)[split == Split[role.upper()]]


def _drawn(client: ShardClient, relation: Relation, role: Role) -> Iterator[Pairs]:
    for src, dst in client.viewing(edges=role).edges(Step(relation)):
        once = (src <= dst) | (relation not in client.view.undirected)
        keys = np.unique(pair_keys(src[once], dst[once]))
        yield Pairs(relation, *key_pairs(keys), np.ones(len(keys), np.bool_))


def _non_edges(client: ShardClient, edges: Pairs, role: str) -> Pairs:
    """Both ends are uniform, except that an edge's hidden end stays: a new node is judged
    against pairs that have a new node too."""
    relation, everything = edges.relation, client.as_stored()
    if client.view.before is not None:
        # What happens after a period has no say in how that period is judged.
        client = everything = everything.viewing(before=getattr(client.view, role)[1])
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
