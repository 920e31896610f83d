"""A node type's features on their way into a store."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distgraph.arrays import Array, Floats, Nodes
from distgraph.store.fingerprint import digest_of, row_digest
from distgraph.store.manifest import FeatureInfo
from distgraph.store.scaling import Moments
from distgraph.store.scratch import Block, BlockWriter, Columns, Scratch
from distgraph.store.transforms import Column, Transform

SPARSE_DENSITY = 0.1
MIXED_DENSITY = 0.25
"""With symbolic columns, whose width the user did not choose, size counts for more than speed."""
SPARSE_WIDTH = 32
"""Narrower rows are dense: they fill two cache lines at most, and offsets would save nothing."""


def is_sparse(rows: int, width: int, non_zeros: float, density: float = SPARSE_DENSITY) -> bool:
    return width >= SPARSE_WIDTH and bool(non_zeros <= density * rows * width)


def describe(columns: Sequence[Column], rows: int, non_zeros: float) -> FeatureInfo:
    width = sum(column.width for column in columns)
    density = MIXED_DENSITY if columns[-1].is_symbolic else SPARSE_DENSITY
    return FeatureInfo(width, is_sparse(rows, width, non_zeros, density), [c.name for c in columns])


class Entries(NamedTuple):
    """Ordered by row, then column."""

    rows: Array
    columns: Array
    values: Floats


def join_entries(parts: Sequence[Entries]) -> Entries:
    """Each part's columns follow those of the one before."""
    if len(parts) == 1:
        return parts[0]
    rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(rows, kind="stable")
    return Entries(rows[order], columns[order], values[order])


class Encoded(NamedTuple):
    """The features of some rows: first a matrix, then entries from the symbolic columns."""

    numbers: Floats
    symbols: Entries | None

    def entries(self, centred: Array | None) -> Entries:
        """The non-zeros, and all values of the features that are `centred`."""
        kept = self.numbers != 0
        if centred is not None:
            kept[:, centred] = True
        rows, columns = np.nonzero(kept)
        numbers = Entries(rows, columns.astype(np.int32), self.numbers[kept] + np.float32(0))
        return join_entries([numbers, self.symbols]) if self.symbols else numbers


@dataclass(frozen=True)
class FeaturePiece:
    """The form of the whole table is not known yet, so each batch is kept in its own best form."""

    blocks: list[Block]
    """Rows (`node` and a vector `value`), or entries (`node`, `column` and `value`)."""
    lengths: list[Block]
    """Each row's `node`, and its non-zeros as `length`."""
    moments: Moments
    digest: int


@dataclass(frozen=True)
class FeatureRows:
    transform: Transform
    pieces: list[FeaturePiece]
    fitted: bool
    """To these rows. Otherwise the transform was given."""

    @property
    def info(self) -> FeatureInfo:
        names = [column.name for column in self.transform.columns]
        return FeatureInfo(len(self.transform.scale), self.transform.sparse, names)

    @property
    def digest(self) -> tuple[object, ...]:
        values = self.info.width, sum(piece.digest for piece in self.pieces) % 2**64
        return values if self.fitted else (*values, digest_of(self.transform))

    def lengths(self, count: int) -> Array:
        """The non-zeros of each node."""
        lengths = np.empty(count, np.int32)
        for rows in (block.read() for piece in self.pieces for block in piece.lengths):
            lengths[rows["node"]] = rows["length"]
        return lengths


def keep_features(
    batches: Iterable[tuple[Nodes, Encoded]], width: int, centred: Array | None, scratch: Scratch
) -> FeaturePiece:
    dense, sparse, lengths = (BlockWriter(scratch) for _ in range(3))
    moments, digest = Moments(width), 0
    for nodes, encoded in batches:
        values, symbols = encoded
        earlier = moments.non_zeros.sum()
        moments.add(values)
        if symbols or centred is not None:
            rows, columns, kept = encoded.entries(centred)
            counts = np.bincount(rows, minlength=len(nodes))
            sparse.append({"node": nodes[rows], "column": columns, "value": kept})
        elif is_sparse(len(nodes), width, moments.non_zeros.sum() - earlier):
            entries, counts = as_entries(nodes, values)
            sparse.append(entries)
        else:
            counts = np.count_nonzero(values, axis=1)
            dense.append({"node": nodes, "value": values})
        lengths.append({"node": nodes, "length": counts.astype(np.int32)})
        if values.size:
            digest += row_digest(nodes, {"value": values})
        if symbols and len(symbols.rows):
            moments.add_entries(symbols.columns, symbols.values)
            keys = nodes[symbols.rows].astype(np.int64) * width + symbols.columns
            digest += row_digest(keys, {"symbol": symbols.values})
    return FeaturePiece(dense.finish() + sparse.finish(), lengths.finish(), moments, digest)


def as_entries(nodes: Nodes, values: Floats) -> tuple[Columns, Array]:
    """The non-zeros, and how many each row has."""
    positions = np.flatnonzero(values != 0)
    bounds = np.arange(len(nodes) + 1) * values.shape[1]
    counts = np.diff(np.searchsorted(positions, bounds))
    columns = (positions - np.repeat(bounds[:-1], counts)).astype(np.int32)
    entries = {"node": nodes.repeat(counts), "column": columns, "value": values.ravel()[positions]}
    return entries, counts
