"""What shards can be asked about features, which they scale as models read them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distgraph.arrays import Array, Floats, Nodes, Offsets
from distgraph.jit import kernel, prefetch_row
from distgraph.sampling.ragged import Ragged
from distgraph.sampling.shard import LocalShard, Part
from distgraph.store import layout
from distgraph.threads import VECTORS_PER_THREAD, in_parts

ROWS_AHEAD = 6


class Means(NamedTuple):
    """One shard's part in some means."""

    groups: Nodes
    sizes: Nodes
    means: Array


@dataclass(frozen=True)
class FeatureQuery:
    node_type: str

    def _scaling(self, shard: LocalShard) -> tuple[Floats, Floats]:
        file = layout.feature_scaling(shard.store.kind[self.node_type])
        return shard.store.array(file, "shift"), shard.store.array(file, "scale")


@dataclass(frozen=True)
class Features(FeatureQuery):
    """A matrix or, where the features are sparse, rows of (column, value)."""

    def answer(self, shard: LocalShard, part: Part) -> Ragged | Array:
        rows = scaled_rows(shard.features(self.node_type), part.rows, *self._scaling(shard))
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
        return means_of(stored, part, *self._scaling(shard))

    def merge(self, replies: Sequence[Means]) -> Floats:
        sizes = np.zeros(self.groups, np.int32)
        for reply in replies:
            sizes[reply.groups] += reply.sizes
        merged = np.zeros((self.groups, replies[0].means.shape[1]), np.float32)
        for groups, counts, means in replies:
            shares = (counts / sizes[groups]).astype(np.float32)
            _add_shares(merged, groups, shares, means.astype(np.float32, copy=False))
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


def scaled_rows(
    stored: Ragged | Array, rows: Nodes, shift: Floats, scale: Floats
) -> Ragged | Floats:
    if not isinstance(stored, Ragged):
        return _means(stored, rows, np.arange(len(rows) + 1), shift, scale)
    offsets, (columns, values) = stored.take(rows)
    if shift.any():
        values = values - shift[columns]
    return Ragged(offsets, (columns, values * scale[columns]))


def means_of(
    matrix: Floats, part: Part, shift: Floats | None = None, scale: Floats | None = None
) -> Means:
    """Of the matrix's `part.rows`, by their groups. Scaled rows give the same bits as stored."""
    groups, width = np.asarray(part.extra), matrix.shape[1]
    offsets = np.append(np.flatnonzero(np.diff(groups, prepend=-1)), len(groups))
    if shift is None or scale is None:
        shift, scale = np.zeros(width, np.float32), np.ones(width, np.float32)
    means = _sent(_means(matrix, part.rows, offsets, shift, scale), part)
    return Means(groups[offsets[:-1]], np.diff(offsets).astype(np.int32), means)


def _sent(values: Floats, part: Part) -> Array:
    return values.astype(np.float16) if part.view.half else values


def _means(matrix: Floats, rows: Nodes, offsets: Offsets, shift: Floats, scale: Floats) -> Floats:
    means = np.empty((len(offsets) - 1, len(scale)), np.float32)
    in_parts(
        lambda a, b: _average(matrix, rows, offsets[a : b + 1], shift, scale, means[a:b]),
        len(means),
        VECTORS_PER_THREAD // 4,
    )
    return means


@kernel
def _average(
    matrix: Floats, rows: Nodes, offsets: Offsets, shift: Floats, scale: Floats, means: Floats
) -> None:
    width = len(scale)
    for group in range(len(means)):
        for column in range(width):
            means[group, column] = 0
        for entry in range(offsets[group], offsets[group + 1]):
            prefetch_row(matrix, rows[min(entry + ROWS_AHEAD, len(rows) - 1)])
            row = np.uint64(rows[entry])
            for column in range(width):
                means[group, column] += (matrix[row, column] - shift[column]) * scale[column]
        share = np.float32(1 / (offsets[group + 1] - offsets[group]))
        for column in range(width):
            means[group, column] *= share


@kernel
def _add_shares(merged: Floats, groups: Nodes, shares: Floats, means: Floats) -> None:
    for i in range(len(groups)):
        group = np.uint64(groups[i])
        for column in range(merged.shape[1]):
            merged[group, column] += shares[i] * means[i, column]
