"""The graph with its types forgotten: one kind of node, and one step along every relation.

Its client and shards stand in for the typed ones, so that walks need no second implementation.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from distgraph.arrays import Array, Nodes, offsets_from, pair_keys
from distgraph.errors import InputError
from distgraph.sampling.client import Request, ShardClient
from distgraph.sampling.ragged import Ragged, concatenate
from distgraph.sampling.shard import LocalShard, Part, Query, Reply
from distgraph.sampling.view import View
from distgraph.schema.graph import Relation, Step
from distgraph.store.reader import Store

ANY_STEP = Step(Relation("", "", ""))


class Numbering:
    """The nodes of all types, laid end to end in the schema's order."""

    def __init__(self, store: Store) -> None:
        self.types = store.schema.node_types
        self.bounds = offsets_from(np.array([store.node_info(kind).count for kind in self.types]))
        self.first = dict(zip(self.types, self.bounds.tolist(), strict=False))
        self.total = int(self.bounds[-1])
        if self.total >= 2**31:
            raise InputError(
                f"Skip-gram takes up to {2**31 - 1:,} nodes of all types together, and the graph "
                f"has {self.total:,}. Leave some tables out."
            )

    def type_numbers(self, nodes: Nodes) -> Array:
        """-1, which is a finished walker, counts as the first type."""
        return np.searchsorted(self.bounds[1:], nodes, side="right")


class UntypedClient(ShardClient):
    """Answers queries about ANY_STEP, in the nodes of `Numbering`. It hides no edge."""

    def __init__(self, typed: ShardClient) -> None:
        vars(self).update(vars(typed))
        self._numbering = Numbering(typed.store)

    def ask(self, query: Query, nodes: Nodes, extra: Array | None = None) -> Any:
        types, first = self._numbering.types, self._numbering.first
        if len(self.shards) == 1 or len(types) == 1:
            return super().ask(_Untyped(query, types[0]), nodes, extra)
        numbers = self._numbering.type_numbers(nodes)
        places = {kind: np.flatnonzero(numbers == n) for n, kind in enumerate(types)}
        requests = [
            Request(_Untyped(query, kind), nodes[at] - first[kind], np.asarray(extra)[at])
            for kind, at in places.items()
        ]
        replies = np.concatenate(self.ask_all(requests))
        return replies[np.argsort(np.concatenate(list(places.values())))]


@dataclass(frozen=True)
class _Untyped:
    query: Query
    node_type: str

    def answer(self, shard: LocalShard, part: Part) -> Reply:
        if _UntypedShard not in shard.kept:
            shard.kept[_UntypedShard] = _UntypedShard(shard.store, shard.number)
        twin = shard.kept[_UntypedShard]
        return self.query.answer(twin, part._replace(rows=part.rows + twin.first[self.node_type]))


class _UntypedShard(LocalShard):
    """A shard's rows of all types, each with its lists of all steps merged into one."""

    @cached_property
    def first(self) -> dict[str, int]:
        types = self.store.schema.node_types
        bounds = offsets_from(np.array([len(self.members(kind)) for kind in types]))
        return dict(zip(types, bounds.tolist(), strict=False))

    def _adjacency(self, view: View, step: Step) -> Ragged:
        return concatenate([self._merged(view, kind) for kind in self.store.schema.node_types])

    def _merged(self, view: View, node_type: str) -> Ragged:
        schema = replace(self.store.schema, undirected=view.undirected)
        weighted = any("weight" in info.columns for info in self.store.manifest.relations)
        rows, first = np.arange(len(self.members(node_type))), Numbering(self.store).first
        keys, weights = [np.empty(0, np.int64)], [np.empty(0, np.float32)]
        for step in schema.steps_from(node_type):
            offsets, (neighbours, *given) = super()._adjacency(view, step)
            keys.append(pair_keys(np.repeat(rows, np.diff(offsets)), neighbours + first[step.end]))
            weights.append(given[0] if given else np.ones(len(neighbours) * weighted, np.float32))
        joined = np.concatenate(keys)
        order = np.argsort(joined, kind="stable")
        offsets = offsets_from(np.bincount(joined >> 32, minlength=len(rows)))
        columns = joined.astype(np.int32), np.concatenate(weights)
        return Ragged(offsets, tuple(column[order] for column in columns[: 1 + weighted]))
