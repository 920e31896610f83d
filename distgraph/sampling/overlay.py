"""A store with a few more nodes and edges, which are held in memory.

Nodes are numbered as a build of the whole would number them, so keyed samples agree with it. Only
the lists and features that are asked for are read from the store.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from distgraph.arrays import Array, Floats, Nodes, key_pairs, offsets_from, pair_keys
from distgraph.sampling.client import ShardClient
from distgraph.sampling.features import FeatureMeans, Features, means_of
from distgraph.sampling.ids import count_below
from distgraph.sampling.queries import StepQuery
from distgraph.sampling.ragged import Ragged, interleave
from distgraph.sampling.shard import LocalShard, Part, Reply
from distgraph.sampling.view import View
from distgraph.sampling.view_lists import Stored, keep_earliest
from distgraph.sampling.walk_steps import Stride
from distgraph.schema.graph import Relation, Step
from distgraph.store.buffers import read_only, to_arrow
from distgraph.store.reader import Store


@dataclass(frozen=True)
class NewNodes:
    """Of one type."""

    known: pa.Array
    """The store's ids."""
    added: pa.Array
    """Ascending."""
    features: Ragged | Floats | None = None

    @cached_property
    def nodes(self) -> Nodes:
        return (self._places + np.arange(len(self.added))).astype(np.int32)

    def after(self, stored: Nodes) -> Nodes:
        """From the store's indices to the overlay's."""
        return stored + np.searchsorted(self._places, stored, side="right").astype(np.int32)

    def before(self, nodes: Nodes) -> Nodes:
        """The way back, with -1 for a new node."""
        earlier = np.searchsorted(self.nodes, nodes)
        is_new = np.append(self.nodes, -1)[earlier] == nodes
        return np.where(is_new, -1, nodes - earlier).astype(np.int32)

    def ids(self, nodes: Nodes) -> pa.Array:
        stored = self.before(nodes)
        old = self.known.take(to_arrow(stored[stored >= 0]))
        new = self.added.take(to_arrow(np.searchsorted(self.nodes, nodes[stored < 0])))
        places = np.argsort(np.argsort(stored < 0, kind="stable"))
        return pa.concat_arrays([old, new]).take(to_arrow(places))

    @cached_property
    def _places(self) -> Array:
        return count_below(self.known, self.added)


class NewEdges(NamedTuple):
    """Of one relation, by the overlay's indices."""

    src: Nodes
    dst: Nodes
    weights: Floats
    times: Array | None
    """Under a split by time. They all count as later than the store's."""


def overlay(
    base: ShardClient, nodes: Mapping[str, NewNodes], edges: Mapping[Relation, NewEdges]
) -> ShardClient:
    """What `base` shows, and all the new edges. It answers inference's queries, in that view."""
    store, manifest = copy.copy(base.store), base.store.manifest
    counts = [
        msgspec.structs.replace(info, count=info.count + len(nodes[info.name].added))
        for info in manifest.nodes
    ]
    store.manifest = msgspec.structs.replace(manifest, nodes=counts, shards=1)
    return ShardClient(store, [_Overlay(store, base, nodes, edges)]).viewing(**vars(base.view))


@dataclass(frozen=True)
class Lists(StepQuery):
    """Whole lists with their weights, for which the view is applied to no other rows."""

    def answer(self, shard: LocalShard, part: Part) -> Ragged:
        return _Excerpt(shard, part).adjacency(part.view, self.step)


class _Excerpt(LocalShard):
    """The rows of one request, as a shard of their own."""

    def __init__(self, shard: LocalShard, part: Part) -> None:
        super().__init__(shard.store, shard.number)
        self._shard, self._part = shard, part

    def stored(self, step: Step) -> Stored:
        offsets, *columns = self._shard.stored(step)
        present = tuple(column for column in columns if column is not None)
        offsets, taken = Ragged(offsets, present).take(self._part.rows)
        rest = iter(taken[1:])
        return Stored(offsets, taken[0], *(c if c is None else next(rest) for c in columns[1:]))

    def members(self, node_type: str) -> Nodes:
        return self._part.nodes


class _Given(LocalShard):
    def __init__(self, store: Store, lists: Ragged) -> None:
        super().__init__(store, 0)
        self._lists = lists

    def _adjacency(self, view: View, step: Step) -> Ragged:
        return self._lists


class _Overlay(LocalShard):
    def __init__(
        self,
        store: Store,
        base: ShardClient,
        nodes: Mapping[str, NewNodes],
        edges: Mapping[Relation, NewEdges],
    ) -> None:
        super().__init__(store, 0)
        self._base, self._nodes, self._edges = base, nodes, edges
        self._seen: dict[Step, tuple[Nodes, Ragged]] = {}

    def answer(self, parts: Sequence[Part]) -> list[Reply]:
        return list(map(self._answer, parts))

    def _answer(self, part: Part) -> Reply:
        match query := part.query:
            case Features():
                return self._feature_rows(query.node_type, part.nodes)
            case FeatureMeans():
                nodes, slots = np.unique(part.nodes, return_inverse=True)
                rows = np.asarray(self._feature_rows(query.node_type, nodes), np.float32)
                return means_of(rows, part._replace(rows=slots.astype(np.int32)))
            case Stride():
                trail = [part.nodes]
                for position, step in enumerate(query.steps):
                    one = Stride((step,), query.counter + position, query.weighted)
                    trail.append(self._along(step, part._replace(query=one, nodes=trail[-1]))[:, 0])
                return np.stack(trail[1:], axis=1)
        assert isinstance(query, StepQuery)
        return self._along(query.step, part)

    def _along(self, step: Step, part: Part) -> Reply:
        """A node of -1 is a finished walker."""
        nodes, lists = self._with_lists(step, np.unique(part.nodes[part.nodes >= 0]))
        rows = np.where(part.nodes < 0, -1, np.searchsorted(nodes, part.nodes)).astype(np.int32)
        return part.query.answer(_Given(self.store, lists), part._replace(rows=rows))

    def _with_lists(self, step: Step, wanted: Nodes) -> tuple[Nodes, Ragged]:
        """These nodes and those of earlier requests, ascending, and their lists."""
        if step not in self._seen:
            nodes, lists = wanted, self._merged(step, wanted)
        else:
            nodes, lists = self._seen[step]
            if len(missing := np.setdiff1d(wanted, nodes, assume_unique=True)):
                parts, nodes = (nodes, missing), np.sort(np.concatenate([nodes, missing]))
                places = [np.searchsorted(nodes, part) for part in parts]
                lists = interleave([lists, self._merged(step, missing)], places, len(nodes))
        lists = Ragged(read_only(lists.offsets), tuple(map(read_only, lists.columns)))
        self._seen[step] = nodes, lists
        return nodes, lists

    def _merged(self, step: Step, nodes: Nodes) -> Ragged:
        stored = self._nodes[step.start].before(nodes)
        offsets, (others, *weighted) = self._base.ask(Lists(step), stored[stored >= 0])
        rows = np.repeat(np.flatnonzero(stored >= 0), np.diff(offsets))
        keys = pair_keys(rows, self._nodes[step.end].after(others))
        weights = weighted[0] if weighted else np.ones(len(keys), np.float32)
        if edges := self._edges.get(step.relation):
            undirected = step.relation in self._base.view.undirected
            entries = [(keys, weights, np.full(len(keys), 0 if edges.times is None else -np.inf))]
            times = np.zeros(len(edges.src)) if edges.times is None else edges.times
            for reverse in (False, True) if undirected else (step.reverse,):
                own, other = (edges.dst, edges.src) if reverse else (edges.src, edges.dst)
                asked = np.isin(own, nodes)
                added = pair_keys(np.searchsorted(nodes, own[asked]), other[asked])
                entries.append((added, edges.weights[asked], times[asked]))
            keys, weights, times = map(np.concatenate, zip(*entries, strict=True))
            if undirected:
                keys, weights = keep_earliest(keys, weights, times)
            else:
                order = np.argsort(keys, kind="stable")
                keys, weights = keys[order], weights[order]
        owners, others = key_pairs(keys)
        offsets = offsets_from(np.bincount(owners, minlength=len(nodes)))
        return Ragged(offsets, (others, weights) if weighted else (others,))

    def _feature_rows(self, node_type: str, nodes: Nodes) -> Ragged | Array:
        new = self._nodes[node_type]
        stored = new.before(nodes)
        old = self._base.ask(Features(node_type), stored[stored >= 0])
        if new.features is None:
            return old
        places = [np.flatnonzero(stored >= 0), np.flatnonzero(stored < 0)]
        added = np.searchsorted(new.nodes, nodes[places[1]])
        # Both take the type of the store's reply, which rounds under half precision.
        if isinstance(new.features, Ragged):
            return interleave([old, new.features.take(added)], places, len(nodes))
        rows = np.empty((len(nodes), old.shape[1]), old.dtype)
        rows[places[0]], rows[places[1]] = old, new.features[added]
        return rows
