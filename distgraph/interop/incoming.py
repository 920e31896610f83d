"""Another library's tensors as the tables that `distgraph.build` takes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from distgraph.arrays import Array
from distgraph.errors import InputError

NODE, RELATION = "node", "to"
"""The names in a graph that has no types."""
_SPLITS = {"train_mask": "train", "val_mask": "valid", "valid_mask": "valid", "test_mask": "test"}


def node_table(count: int, values: Mapping[str, Any], features: str, label: str) -> dict[str, Any]:
    table: dict[str, Any] = {"id": np.arange(count), **_split(values, count)}
    if features in values:
        table["features"] = (
            _array(values[features]).reshape(count, -1).astype(np.float32, copy=False)
        )
    if label in values:
        labels = _array(values[label]).reshape(count, -1)
        unknown = labels[:, 0] < 0 if labels.dtype.kind == "i" else None
        table["label"] = pa.array(labels[:, 0], mask=unknown) if labels.shape[1] == 1 else labels
    return table


def edge_table(ends: Any, values: Mapping[str, Any], weight: str) -> dict[str, Any]:
    src, dst = ends
    table = {"src": _array(src), "dst": _array(dst), **_split(values, len(src))}
    return table | ({"weight": _array(values[weight]).ravel()} if weight in values else {})


def _split(values: Mapping[str, Any], count: int) -> dict[str, pa.Array]:
    masks = {name: _array(values[name]).astype(bool) for name in _SPLITS if name in values}
    if not masks:
        return {}
    if any(mask.shape != (count,) for mask in masks.values()) or np.any(sum(masks.values()) > 1):
        raise InputError(
            f"The masks {', '.join(masks)} must each have one value a row, and must not overlap. "
            "If they hold several splits, choose one, as in train_mask[:, 0]."
        )
    return {"split": pa.array(np.select([*masks.values()], [_SPLITS[m] for m in masks], ""))}


def _array(tensor: Any) -> Array:
    return tensor.detach().cpu().to_dense().numpy()
