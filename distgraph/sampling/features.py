"""What shards can be asked about features, which they scale as models read them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distgraph.arrays import Array, Floats, Nodes, Offsets
from distgraph.jit import kernel
from distgraph.sampling.ragged import Ragged
from distgraph.sampling.shard import LocalShard, Part
from distgraph.sampling.stored_rows import StoredRows
from distgraph.store import layout
from distgraph.store.reader import Store


class Means(NamedTuple):
    """One shard's part in some means."""

    groups: Nodes
    sizes: Nodes
    means: Array


@dataclass(frozen=True)
class FeatureQuery:
    node_type: str


@dataclass(frozen=True)
class Features(FeatureQuery):
    """A matrix or, where the features are sparse, rows of (column, value)."""

    def answer(self, shard: LocalShard, part: Part) -> Ragged | Array:
        rows = scaled_rows(
            shard.features(self.node_type), part.rows, *scaling(shard.store, self.node_type)
        )
        if isinstance(rows, Ragged):
            return Ragged(rows.offsets, (rows.columns[0], _sent(rows.columns[1], part)))
        return _sent(rows, part)


@dataclass(frozen=True)
class FeatureMeans(FeatureQuery):
    """The mean of the dense features in each group. A node's group is its ascending `extra`.

    Each shard averages its own nodes, so that one row travels for all of them.
    """

    groups: int

    def answer(self, shard: LocalShard, part: Part) -> Means:
        if part.view.half:
            rows = np.asarray(Features(self.node_type).answer(shard, part), np.float32)
            return means_of(rows, part._replace(rows=np.arange(len(rows), dtype=np.int32)))
        stored = shard.features(self.node_type)
        assert not isinstance(stored, Ragged)
        return means_of(stored, part, *scaling(shard.store, self.node_type))

    def merge(self, replies: Sequence[Means]) -> Floats:
        sizes = np.zeros(self.groups, np.int32)
        for reply in replies:
            sizes[reply.groups] += reply.sizes
        merged = np.empty((self.groups, replies[0].means.shape[1]), np.float32)
        merged[sizes == 0], seen = 0, np.zeros(self.groups, np.bool_)
        for groups, counts, means in replies:
            _add_shares(merged, sizes, seen, groups, counts, means.astype(np.float32, copy=False))
        return merged


@dataclass(frozen=True)
class HottestRows(FeatureQuery):
    """The rows, in the shard, of its nodes with most edges; ascending. It takes no nodes."""

    most: int

    def answer(self, shard: LocalShard, part: Part) -> Nodes:
        degrees = np.zeros(len(shard.features(self.node_type)), np.int64)
        for step in shard.store.schema.steps_from(self.node_type):
            degrees += np.diff(shard.stored(step).offsets)
        return np.sort(np.argsort(-degrees, kind="stable")[: self.most]).astype(np.int32)


def scaling(store: Store, node_type: str) -> tuple[Floats, Floats]:
    file = layout.feature_scaling(store.kind[node_type])
    return store.array(file, "shift"), store.array(file, "scale")


def scaled_rows(
    stored: Ragged | Array, rows: Nodes, shift: Floats, scale: Floats
) -> Ragged | Floats:
    if not isinstance(stored, Ragged):
        return StoredRows.of(stored, rows, shift, scale).read()
    offsets, (columns, values) = stored.take(rows)
    if shift.any():
        values = values - shift[columns]
    return Ragged(offsets, (columns, values * scale[columns]))


def means_of(
    matrix: Floats, part: Part, shift: Floats | None = None, scale: Floats | None = None
) -> Means:
    """Of the matrix's `part.rows`, by their groups. Scaled rows give the same bits as stored."""
    groups, width = np.asarray(part.extra), matrix.shape[1]
    offsets = _runs(groups)
    if shift is None or scale is None:
        shift, scale = np.zeros(width, np.float32), np.ones(width, np.float32)
    means = _sent(StoredRows.of(matrix, part.rows, shift, scale).means(offsets), part)
    return Means(groups[offsets[:-1]], np.diff(offsets).astype(np.int32), means)


def _sent(values: Floats, part: Part) -> Array:
    return values.astype(np.float16) if part.view.half else values


@kernel
def _runs(groups: Nodes) -> Offsets:
    """Where each run of one group starts, and the end."""
    offsets, count = np.zeros(len(groups) + 1, np.int64), 0
    for i in range(1, len(groups) + 1):
        offsets[count + 1] = i
        count += i == len(groups) or groups[i] != groups[i - 1]
    return offsets[: count + 1]


@kernel
def _add_shares(
    merged: Floats, sizes: Nodes, seen: Array, groups: Nodes, counts: Nodes, means: Floats
) -> None:
    """A group's first share replaces what its row held."""
    for i in range(len(groups)):
        group = np.uint64(groups[i])
        share, again, seen[group] = np.float32(counts[i] / sizes[group]), seen[group], True
        for column in range(merged.shape[1]):
            earlier = merged[group, column] if again else np.float32(0)
            merged[group, column] = earlier + share * means[i, column]
