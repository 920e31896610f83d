"""Route queries to the shards that own their nodes, and put the replies back in order."""

import copy
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from distgraph.arrays import Array, Nodes, Offsets, chunks
from distgraph.jit import kernel, prefetch
from distgraph.sampling.hiding import Hidden
from distgraph.sampling.queries import Degrees, Neighbours
from distgraph.sampling.ragged import AHEAD, Ragged, interleave
from distgraph.sampling.shard import LocalShard, Part, Query, Reply, Shard
from distgraph.sampling.view import View
from distgraph.schema.graph import Step
from distgraph.store import layout
from distgraph.store.reader import Store

SCAN_NODES = 1 << 16


class Request(NamedTuple):
    query: Query
    nodes: Nodes
    extra: Array | None = None


class ShardClient:
    """A view of the whole graph, through its shards. Safe to use from several threads."""

    def __init__(
        self, store: Store, shards: Sequence[Shard] = (), order: Sequence[int] = ()
    ) -> None:
        """`order` has each shard's position in `by_shard`."""
        self.store, self.schema, self.view = store, store.schema, View()
        self.hidden = Hidden()
        self.shards = shards or [LocalShard(store, n) for n in range(store.manifest.shards)]
        self.on_reply: Callable[[int, int, float], None] | None = None
        """Takes a shard's number, the nodes that it was asked about, and the seconds waited."""
        self.feature_caches: dict[str, Callable[[Nodes], Any]] = {}
        """By node type, what gives `Rows` in place of the shards. All views share it."""
        self._order = np.array(order or range(len(self.shards)), np.uint16)

    def viewing(self, **changes: Any) -> "ShardClient":
        """The same shards, with other values for fields of the view."""
        other = self.hiding(Hidden())
        other.view = replace(self.view, **changes)
        other.schema = replace(self.schema, undirected=other.view.undirected)
        return other

    def as_stored(self) -> "ShardClient":
        """Every row of the tables, held out or not, in its own direction."""
        return self.viewing(edges="all", undirected=frozenset(), before=None)

    def hiding(self, hidden: Hidden) -> "ShardClient":
        other = copy.copy(self)
        other.hidden = hidden
        return other

    def scan(self, query: Query) -> Iterator[tuple[Nodes, Any]]:
        """The query's reply for all nodes of its type, a run of nodes at a time."""
        for nodes in chunks(np.arange(self.count(query.node_type), dtype=np.int32), SCAN_NODES):
            yield nodes, self.ask(query, nodes)

    def degrees(self, step: Step) -> Array:
        return np.concatenate([degrees for _, degrees in self.scan(Degrees(step))])

    def edges(self, step: Step) -> Iterator[tuple[Nodes, Nodes]]:
        """All (node, neighbour) pairs, ascending, in pieces."""
        for nodes, (offsets, (neighbours,)) in self.scan(Neighbours(step)):
            yield np.repeat(nodes, np.diff(offsets)), neighbours

    def count(self, node_type: str) -> int:
        return self.store.node_info(node_type).count

    def by_shard(self, node_type: str, nodes: Nodes) -> Array:
        """The positions of the nodes, ordered by their shards."""
        if len(self.shards) == 1:
            return np.arange(len(nodes))
        return np.argsort(self._order[self.placement(node_type)[0][nodes]], kind="stable")

    def ask(self, query: Query, nodes: Nodes, extra: Array | None = None) -> Any:
        return self.ask_all([Request(query, nodes, extra)])[0]

    def ask_all(self, requests: Sequence[Request]) -> list[Any]:
        """Answer several queries with one request to each shard."""
        if not requests:
            return []
        sight = self.view, self.hidden
        if len(self.shards) == 1:
            whole = [Part(query, nodes, nodes, extra, *sight) for query, nodes, extra in requests]
            answers = self._receive(0, whole, self.shards[0].submit(whole))
            return [_merge(p.query, [reply], []) for p, reply in zip(whole, answers, strict=True)]
        parts: list[list[Part]] = [[] for _ in self.shards]
        places: list[dict[int, Array]] = []
        for query, nodes, extra in requests:
            owner, row = self.placement(query.node_type)
            order, bounds, rows = _group_by_shard(nodes, owner, row, len(self.shards))
            places.append({})
            # An empty request still goes to one shard, which knows the shape of the reply.
            for shard in np.flatnonzero(np.diff(bounds)).tolist() or [0]:
                span = slice(bounds[shard], bounds[shard + 1])
                place = places[-1][shard] = order[span]
                values = None if extra is None else extra[place]
                parts[shard].append(Part(query, rows[span], nodes[place], values, *sight))
        pending = {n: self.shards[n].submit(asked) for n, asked in enumerate(parts) if asked}
        replies = {n: iter(self._receive(n, parts[n], wait)) for n, wait in pending.items()}
        return [
            _merge(request.query, [next(replies[shard]) for shard in place], list(place.values()))
            for request, place in zip(requests, places, strict=True)
        ]

    def _receive(self, shard: int, parts: list[Part], wait: Callable[[], Any]) -> list[Reply]:
        started = time.perf_counter()
        replies = wait()
        if self.on_reply:
            nodes = sum(len(part.rows) for part in parts)
            self.on_reply(shard, nodes, time.perf_counter() - started)
        return replies

    def placement(self, node_type: str) -> tuple[Array, Nodes]:
        """Each node's shard, and its row there."""
        file = layout.placement(self.store.kind[node_type])
        return self.store.array(file, "shard"), self.store.array(file, "row")


def _merge(query: Query, replies: list[Reply], places: list[Array]) -> Reply:
    if hasattr(query, "merge"):
        return query.merge(replies)
    if len(replies) == 1:
        return replies[0]
    size = sum(map(len, places))
    if isinstance(replies[0], Ragged):
        return interleave(replies, places, size)
    merged = np.empty((size, *replies[0].shape[1:]), replies[0].dtype)
    for reply, place in zip(replies, places, strict=True):
        merged[place] = reply
    return merged


@kernel
def _group_by_shard(
    nodes: Nodes, owner: Array, row: Nodes, shards: int
) -> tuple[Array, Offsets, Nodes]:
    """A stable order by shard, each shard's bounds in it, and the rows in that order.

    A node of -1, which is a finished walker, goes to shard 0 as row -1.
    """
    owners, rows = np.zeros(len(nodes), np.int32), np.empty(len(nodes), np.int32)
    for i in range(len(nodes)):
        rows[i], ahead = -1, nodes[min(i + AHEAD, len(nodes) - 1)]
        prefetch(owner, ahead)
        prefetch(row, ahead)
        if nodes[i] >= 0:
            owners[i], rows[i] = owner[nodes[i]], row[nodes[i]]
    bounds = np.zeros(shards + 2, np.int64)
    for i in range(len(nodes)):
        bounds[owners[i] + 2] += 1
    for shard in range(shards):
        bounds[shard + 2] += bounds[shard + 1]
    order, ordered_rows = np.empty(len(nodes), np.int64), np.empty(len(nodes), np.int32)
    for i in range(len(nodes)):
        out = bounds[owners[i] + 1]
        bounds[owners[i] + 1] += 1
        order[out], ordered_rows[out] = i, rows[i]
    return order, bounds[:-1], ordered_rows
