"""The classes and splits of a labelled node type."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.arrays import Array, Nodes
from distgraph.errors import InputError
from distgraph.sampling.keys import hash_ids
from distgraph.sampling.splits import draw_node_split
from distgraph.schema.graph import Split
from distgraph.store import layout
from distgraph.store.buffers import to_numpy
from distgraph.store.reader import Store

MOST_CLASSES = 100_000
LOGITS_AT_ONCE = 1 << 22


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


def labelled_type(store: Store, target: str | None) -> str:
    labelled = [info.name for info in store.manifest.nodes if "label" in info.columns]
    if target is not None:
        store.schema.check_node_type(target, "Config key task.target")
        if target not in labelled:
            raise InputError(
                f"Config key task.target is {target!r}, but nodes/{target} has no `label` column. "
                f"Add one, or choose a type that has: {', '.join(labelled) or 'none does'}."
            )
        return target
    if not labelled:
        raise InputError("No node table has a `label` column. Add one to classify its nodes.")
    if len(labelled) > 1:
        raise InputError(f"Several node types have labels. Set task.target: {', '.join(labelled)}.")
    return labelled[0]


def read_labels(store: Store, node_type: str, seed: int, valid: float, test: float) -> Labels:
    """`seed` and the fractions draw the split, where the table gives none."""
    columns, ids = store.columns(layout.targets(store.kind[node_type])), store.ids(node_type)
    where, labels = f"Column `label` of nodes/{node_type}", columns["label"]
    if pa.types.is_nested(labels.type):
        raise InputError(f"{where} holds lists. Node classification needs one label a node.")
    if pa.types.is_floating(labels.type):
        labels = _whole_numbers(labels, ids, where)
    classes = pc.unique(labels).drop_null().sort()
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise InputError(
            f"{where} has {len(classes)} different values. "
            f"Node classification needs from 2 to {MOST_CLASSES} classes."
        )
    found = pc.index_in(labels, classes)
    codes = np.where(to_numpy(found.is_valid()), to_numpy(found), -1)
    if "split" in columns.schema.names:
        split = to_numpy(columns["split"])
        unlabelled = np.flatnonzero((split != Split.NONE) & (codes < 0))
        if len(unlabelled):
            raise InputError(
                f"{where} is empty for id {ids[unlabelled[0]].as_py()!r} and "
                f"{len(unlabelled) - 1} more, which have a `split`. Give them a label, or leave "
                "their `split` empty: they will still get predictions."
            )
    else:
        split = np.where(codes < 0, Split.NONE, draw_node_split(hash_ids(ids), seed, valid, test))
    roles = (Split.TRAIN, Split.VALID, Split.TEST)
    train, *others = (np.flatnonzero(split == role).astype(np.int32) for role in roles)
    if not len(train):
        raise InputError(f"No node of nodes/{node_type} has `split` train. Mark some as train.")
    return Labels(node_type, classes, codes, train, *others)


def _whole_numbers(labels: pa.Array, ids: pa.Array, where: str) -> pa.Array:
    """pandas writes integer labels as floats, with NaN, as soon as one is missing."""
    values = labels.to_numpy(zero_copy_only=False)
    missing = np.isnan(values)
    odd = np.flatnonzero(~missing & ((values != np.floor(values)) | (np.abs(values) > 2**53)))
    if len(odd):
        raise InputError(
            f"{where} is {values[odd[0]]} for id {ids[odd[0]].as_py()!r}. "
            "Classes must be whole numbers or text."
        )
    return pa.array(np.where(missing, 0, values).astype(np.int64), mask=missing)
