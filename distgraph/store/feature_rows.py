"""A node type's features on their way into a store."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from distgraph.arrays import Array, Floats, Nodes
from distgraph.store.fingerprint import row_digest
from distgraph.store.manifest import FeatureInfo
from distgraph.store.scaling import Moments
from distgraph.store.scratch import Block, BlockWriter, Columns, Scratch

SPARSE_DENSITY = 0.1
SPARSE_WIDTH = 32
"""Narrower rows are dense: they fill two cache lines at most, and offsets would save nothing."""


def is_sparse(rows: int, width: int, non_zeros: float) -> bool:
    return width >= SPARSE_WIDTH and bool(non_zeros <= SPARSE_DENSITY * rows * width)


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
    info: FeatureInfo
    pieces: list[FeaturePiece]

    def lengths(self, count: int) -> Array:
        """The non-zeros of each node."""
        lengths = np.empty(count, np.int32)
        for rows in (block.read() for piece in self.pieces for block in piece.lengths):
            lengths[rows["node"]] = rows["length"]
        return lengths


def keep_features(
    batches: Iterable[tuple[Nodes, Floats]], width: int, scratch: Scratch
) -> FeaturePiece:
    dense, sparse, lengths = (BlockWriter(scratch) for _ in range(3))
    moments, digest = Moments(width), 0
    for nodes, values in batches:
        earlier = moments.non_zeros.sum()
        moments.add(values)
        if is_sparse(len(nodes), width, moments.non_zeros.sum() - earlier):
            entries, counts = as_entries(nodes, values)
            sparse.append(entries)
        else:
            counts = np.count_nonzero(values, axis=1)
            dense.append({"node": nodes, "value": values})
        lengths.append({"node": nodes, "length": counts.astype(np.int32)})
        digest += row_digest(nodes, {"value": values})
    return FeaturePiece(dense.finish() + sparse.finish(), lengths.finish(), moments, digest)


def as_entries(nodes: Nodes, values: Floats) -> tuple[Columns, Array]:
    """The non-zeros, and how many each row has."""
    positions = np.flatnonzero(values != 0)
    bounds = np.arange(len(nodes) + 1) * values.shape[1]
    counts = np.diff(np.searchsorted(positions, bounds))
    columns = (positions - np.repeat(bounds[:-1], counts)).astype(np.int32)
    entries = {"node": nodes.repeat(counts), "column": columns, "value": values.ravel()[positions]}
    return entries, counts
