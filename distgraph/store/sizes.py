"""The bytes that a store takes, from its counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from distgraph.arrays import Array
from distgraph.store.edges import HELD_OUT_TYPES, entry_types, labelled_types
from distgraph.store.manifest import NodeInfo, RelationInfo
from distgraph.store.scratch import row_bytes

Count = TypeVar("Count", int, Array)
_FILE_BYTES = 500
"""Arrow's header and footer."""
_OFFSET_BYTES = np.dtype(np.int64).itemsize
_PLACEMENT_BYTES = 6


def feature_bytes(width: int, sparse: bool, rows: int, non_zeros: Count) -> Count | int:
    return _OFFSET_BYTES * rows + 8 * non_zeros if sparse else 4 * width * rows


@dataclass(frozen=True)
class NodeSizes:
    info: NodeInfo
    node_bytes: float
    """Of one node's id, label and split."""
    non_zeros: int
    training_nodes: int

    @property
    def feature_bytes(self) -> int:
        form = self.info.features
        return (
            feature_bytes(form.width, form.sparse, self.info.count, self.non_zeros) if form else 0
        )


@dataclass(frozen=True)
class RelationSizes:
    info: RelationInfo
    held_out_rows: int


def store_bytes(
    nodes: Sequence[NodeSizes], relations: Sequence[RelationSizes], shards: int
) -> tuple[int, int]:
    """Of the average shard, and of the files that belong to none."""
    counts = {sizes.info.name: sizes.info.count for sizes in nodes}
    sharded = common = 0.0
    for kind in nodes:
        common += kind.info.count * (kind.node_bytes + _PLACEMENT_BYTES * (shards > 1))
        common += _FILE_BYTES * (1 + bool(kind.info.columns) + (shards > 1))
        if form := kind.info.features:
            common += 8 * form.width + 2 * _FILE_BYTES
            sharded += kind.feature_bytes + _FILE_BYTES * shards * (1 + form.sparse)
    for edges in relations:
        rows = counts[edges.info.relation.src] + counts[edges.info.relation.dst]
        sharded += 2 * edges.info.count * row_bytes(entry_types(edges.info.columns))
        sharded += _OFFSET_BYTES * rows + 4 * _FILE_BYTES * shards
        if "label" in edges.info.columns:
            common += edges.info.count * row_bytes(labelled_types(edges.info.columns)) + _FILE_BYTES
        if "split" in edges.info.columns:
            common += edges.held_out_rows * row_bytes(HELD_OUT_TYPES) + 2 * _FILE_BYTES
    return round(sharded / shards), round(common)
