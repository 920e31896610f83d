"""A shard: read-only rows of the graph, and the protocol through which they are asked for."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from distgraph.arrays import Array, Nodes
from distgraph.sampling.hiding import Hidden
from distgraph.sampling.horizons import Chronicle
from distgraph.sampling.ragged import Ragged, running_sums
from distgraph.sampling.view import View
from distgraph.sampling.view_lists import Stored, derive_lists, is_as_stored
from distgraph.schema.graph import Step
from distgraph.store import layout
from distgraph.store.reader import Store
from distgraph.store.times import is_timed

Reply = Any
"""An array or Ragged with a row for each node asked about, unless the query has a `merge`."""


class Part(NamedTuple):
    """What one shard is asked of a query."""

    query: "Query"
    rows: Nodes
    """Where `nodes` are in the shard."""
    nodes: Nodes
    extra: Array | None
    """The query's own value for each node."""
    view: View
    hidden: Hidden


class Query(Protocol):
    """A question about nodes of one type. Its answer depends on nothing but the store."""

    @property
    def node_type(self) -> str: ...

    def answer(self, shard: "LocalShard", part: Part) -> Reply: ...


class Shard(Protocol):
    def submit(self, parts: Sequence[Part]) -> Callable[[], list[Reply]]:
        """Send one request. The result waits for the replies."""


def endless(view: View) -> View:
    """The view in which a horizon is applied. One set of lists serves every cut."""
    return replace(view, before=np.inf, history=np.inf)


class LocalShard:
    """A shard read through its memory maps, by a worker or by the actor that serves it."""

    def __init__(self, store: Store, number: int) -> None:
        self.store, self.number = store, number
        self.adjacency = cache(self._adjacency)
        self.weight_sums = cache(self._weight_sums)
        self.chronicle = cache(self._chronicle)
        self.features = cache(self._features)
        self.resident: dict[tuple[View, Step], Any] = {}
        """The adjacencies that also lie on a device, as `DeviceLists`."""
        self.kept: dict[Hashable, Any] = {}
        """What else has been derived from the lists, for later requests."""

    def submit(self, parts: Sequence[Part]) -> Callable[[], list[Reply]]:
        # Deferred, so that requests to remote shards leave before this one does its work.
        return lambda: self.answer(parts)

    def answer(self, parts: Sequence[Part]) -> list[Reply]:
        return [part.query.answer(self, part) for part in parts]

    def visible(self, part: Part, step: Step) -> tuple[Ragged, Nodes]:
        """Lists that end at the part's horizon, if any, and the rows of its nodes in them."""
        limits = self.limits(part, step)
        if limits is None:
            return self.adjacency(part.view, step), part.rows
        return self.chronicle(endless(part.view), step).before(part.rows, limits)

    def timed(self, view: View, step: Step) -> Ragged:
        """Ascending neighbours and their times, whatever the view's cut."""
        return self.adjacency(replace(endless(view), carries="time"), step)

    def limits(self, part: Part, step: Step) -> Array | None:
        """For each node, the time at which its edges begin to be hidden."""
        if part.hidden.horizon is None or not is_timed(self.store, step.relation):
            return None
        return part.hidden.horizon.limits(self.store, step.start, part.nodes)

    def _adjacency(self, view: View, step: Step) -> Ragged:
        """Rows of ascending neighbours and, where the relation has it, what the view carries."""
        if is_as_stored(self.store, view, step):
            offsets, neighbours, _, weights, times = self.stored(step)
            values = times if view.carries == "time" else weights
            return Ragged(offsets, (neighbours,) if values is None else (neighbours, values))
        if step.reverse and step.relation in view.undirected:
            return self.adjacency(view, step.back())
        return derive_lists(self, view, step, self.members(step.start))

    def _weight_sums(self, view: View, step: Step) -> Array:
        offsets, (_, weights) = self.adjacency(view, step)
        return running_sums(offsets, weights)

    def _chronicle(self, view: View, step: Step) -> Chronicle:
        weights = self.adjacency(view, step).columns[1] if step.relation in view.weighted else None
        return Chronicle.of(self.timed(view, step), weights)

    def _features(self, node_type: str) -> Ragged | Array:
        """A matrix, or rows of (column, value) where the features are sparse."""
        info, array = self.store.node_info(node_type).features, self.store.array
        assert info is not None
        folder = layout.features(self.number, self.store.kind[node_type])
        values = array(f"{folder}/{layout.ENTRIES}", "value")
        if not info.sparse:
            return values.reshape(-1, info.width)
        columns = array(f"{folder}/{layout.ENTRIES}", "column")
        return Ragged(array(f"{folder}/{layout.OFFSETS}", "offset"), (columns, values))

    def stored(self, step: Step) -> Stored:
        folder = layout.adjacency(self.number, self.store.relation[step.relation], step.reverse)
        present, entries = (
            self.store.relation_info(step.relation).columns,
            f"{folder}/{layout.ENTRIES}",
        )
        return Stored(
            self.store.array(f"{folder}/{layout.OFFSETS}", "offset"),
            self.store.array(entries, "neighbour"),
            *(
                self.store.array(entries, column) if column in present else None
                for column in ("split", "weight", "time")
            ),
        )

    def members(self, node_type: str) -> Nodes:
        """The node of each row."""
        if self.store.manifest.shards == 1:
            return np.arange(self.store.node_info(node_type).count, dtype=np.int32)
        owner = self.store.array(layout.placement(self.store.kind[node_type]), "shard")
        return np.flatnonzero(owner == self.number).astype(np.int32)
