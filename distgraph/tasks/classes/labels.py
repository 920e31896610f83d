"""The classes and splits of a labelled node type."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.arrays import Array, Nodes
from distgraph.errors import InputError
from distgraph.store.buffers import to_numpy
from distgraph.tasks.nodes.splits import LabelColumn

MOST_CLASSES = 100_000


@dataclass(frozen=True)
class Labels:
    node_type: str
    classes: pa.Array
    """The labels as the user wrote them, ascending."""
    codes: Array
    """By node: its position in `classes`, or -1."""
    train: Nodes
    valid: Nodes
    test: Nodes


def read_classes(column: LabelColumn) -> tuple[pa.Array, Array]:
    """As in `Labels`: the classes and the codes."""
    labels = column.values
    if pa.types.is_nested(labels.type):
        raise InputError(
            f"{column} holds lists. Node classification needs one label a node; "
            "for several, set task.kind=multi-label-classification."
        )
    if pa.types.is_floating(labels.type):
        labels = _whole_numbers(column)
    classes = pc.unique(labels).drop_null().sort()
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise InputError(
            f"{column} has {len(classes)} different values. "
            f"Node classification needs from 2 to {MOST_CLASSES} classes."
        )
    found = pc.index_in(labels, classes)
    return classes, np.where(to_numpy(found.is_valid()), to_numpy(found), -1)


def _whole_numbers(column: LabelColumn) -> pa.Array:
    """pandas writes integer labels as floats, with NaN, as soon as one is missing."""
    values = column.values.to_numpy(zero_copy_only=False)
    missing = np.isnan(values)
    column.refuse(
        ~missing & ((values != np.floor(values)) | (np.abs(values) > 2**53)),
        "Classes must be whole numbers or text. For quantities, set task.kind=node-regression.",
    )
    return pa.array(np.where(missing, 0, values).astype(np.int64), mask=missing)
