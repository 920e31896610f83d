"""A complete graph that has changed since the run, built as the run's was."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import msgspec
import numpy as np
import pyarrow as pa

from distgraph.arrays import Array, Nodes, chunks, offsets_from, pair_keys
from distgraph.building.build import build_store
from distgraph.building.settings import GraphSettings
from distgraph.errors import InputError
from distgraph.inference.saved_model import MODEL
from distgraph.sampling.client import SCAN_NODES, ShardClient
from distgraph.sampling.ids import locate_ids
from distgraph.sampling.overlay import Lists
from distgraph.sampling.shard import LocalShard
from distgraph.sampling.view_lists import Stored
from distgraph.schema.graph import Step
from distgraph.serving.embedding.changed import Changed, types_with_attributes
from distgraph.serving.trained import Trained
from distgraph.store.buffers import read_only, to_arrow
from distgraph.store.manifest import Manifest
from distgraph.store.reader import Store
from distgraph.store.spill import large_zeros


@dataclass(frozen=True)
class Matched:
    """A numbering by id."""

    node_type: str
    then: pa.Array
    now: pa.Array

    @cached_property
    def nodes(self) -> Nodes:
        return np.flatnonzero(self._stored < 0).astype(np.int32)

    def before(self, nodes: Nodes) -> Nodes:
        return self._stored[nodes]

    def after(self, stored: Nodes) -> Nodes:
        return locate_ids(self.now, self.then.take(to_arrow(stored)), self.node_type)

    def ids(self, nodes: Nodes) -> pa.Array:
        return self.now.take(to_arrow(nodes))

    @cached_property
    def _stored(self) -> Nodes:
        pieces = chunks(self.now, 1 << 20)
        return np.concatenate([locate_ids(self.then, ids, self.node_type) for ids in pieces])


def whole_graph(
    trained: Trained, settings: GraphSettings, progress: Callable[[str], None]
) -> Changed:
    """`settings` name the tables, and a store that can be thrown away."""
    transforms = str(trained.results / MODEL)
    store = build_store(
        msgspec.structs.replace(settings, transforms=transforms, sample=1.0),
        1,
        accept=lambda manifest: _check(manifest, trained),
        progress=progress,
    )
    types = {k: Matched(k, trained.store.ids(k), store.ids(k)) for k in store.schema.node_types}
    base = trained.task.final_client
    view = replace(base.view, drawn=frozenset(), inductive=frozenset())
    client = ShardClient(store, [_Withholding(store, base, types)]).viewing(**vars(view))
    wanted = {kind: np.arange(client.count(kind), dtype=np.int32) for kind in types}
    return Changed(client, types, wanted, None)


def _check(manifest: Manifest, trained: Trained) -> None:
    then, now = (
        {*(f"node type {k!r}" for k in s.node_types), *(f"relation {r}" for r in s.relations)}
        for s in (trained.store.schema, manifest.schema)
    )
    if now - then:
        raise InputError(f"The model knows no {min(now - then)}. Remove its table, or train again.")
    if then - now:
        raise InputError(
            f"The tables lack the {min(then - now)}. With --whole, they are the complete graph."
        )
    for info in manifest.nodes:
        if not info.features and info.name in types_with_attributes(trained.model):
            raise InputError(f"The model reads the features of {info.name}. Add its node table.")
    for edges in manifest.relations:
        weighted = edges.relation in trained.task.final_client.view.weighted
        if weighted and "weight" not in edges.columns:
            raise InputError(f"The model reads the `weight` of {edges.relation}. Add that column.")


class _Withholding(LocalShard):
    """Without the rows that the run drew for validation and test. No new row is held out so."""

    def __init__(self, store: Store, base: ShardClient, types: dict[str, Matched]) -> None:
        super().__init__(store, 0)
        self._shown, self._types = base.viewing(undirected=frozenset()), types
        self._given = self._shown.viewing(drawn=frozenset(), inductive=frozenset())
        self._kept = cache(self._without_held)

    def stored(self, step: Step) -> Stored:
        view = self._shown.view
        drawn = view.drawn & set(view.group_of(step.relation))
        return self._kept(step) if drawn else super().stored(step)

    def _without_held(self, step: Step) -> Stored:
        offsets, *columns = stored = super().stored(step)
        kept = [c if c is None else large_zeros(c.shape, c.dtype) for c in columns]
        bounds = np.zeros_like(offsets)
        for nodes in chunks(np.arange(len(offsets) - 1, dtype=np.int32), SCAN_NODES):
            first, last = nodes[0], nodes[-1] + 1
            own, span = offsets[first : last + 1], slice(offsets[first], offsets[last])
            keep = self._keeps(step, nodes, np.diff(own), stored.neighbours[span])
            bounds[first : last + 1] = bounds[first] + offsets_from(keep)[own - own[0]]
            for target, column in zip(kept, columns, strict=True):
                if target is not None and column is not None:
                    target[bounds[first] : bounds[last]] = column[span][keep]
        neighbours, *rest = (c if c is None else read_only(c[: bounds[-1]]) for c in kept)
        assert neighbours is not None
        return Stored(read_only(bounds), neighbours, *rest)

    def _keeps(self, step: Step, nodes: Nodes, degrees: Array, neighbours: Nodes) -> Array:
        """A pair loses as many rows as the run held out, so one that has happened again stays."""
        stored = self._types[step.start].before(nodes)
        known = np.sort(stored[stored >= 0])
        given, shown = (
            pair_keys(np.repeat(known, np.diff(lists.offsets)), lists.columns[0])
            for lists in (client.ask(Lists(step), known) for client in (self._given, self._shown))
        )
        # With an end of -1, a key is negative and matches nothing.
        keys = pair_keys(np.repeat(stored, degrees), self._types[step.end].before(neighbours))
        held = _occurrences(given, keys) - _occurrences(shown, keys)
        own = pair_keys(np.repeat(nodes, degrees), neighbours)
        return np.arange(len(own)) - np.searchsorted(own, own) >= held


def _occurrences(ascending: Array, keys: Array) -> Array:
    return np.searchsorted(ascending, keys, side="right") - np.searchsorted(ascending, keys)
