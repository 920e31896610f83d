"""Arrow columns from the arrays that publishers ship."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from distgraph.arrays import Array
from distgraph.schema.graph import Split
from distgraph.store.buffers import text_array, to_arrow

Tables = Iterator[tuple[str, pa.Table]]
"""Each table's path without its ending, and its rows."""


def table(**columns: Array) -> pa.Table:
    """A matrix becomes a column of float32 vectors, and `split` is given as Split codes."""
    arrays = {
        name: _vectors(values) if values.ndim == 2 else to_arrow(values)
        for name, values in columns.items()
    }
    if "split" in arrays:
        names = text_array([split.name.lower() if split else "" for split in Split])
        arrays["split"] = names.take(arrays["split"]).cast(pa.string())
    return pa.table(arrays)


def edge_table(pairs: Array, **columns: Array) -> pa.Table:
    return table(src=pairs[:, 0].astype(np.int64), dst=pairs[:, 1].astype(np.int64), **columns)


def split_codes(count: int, members: Mapping[Split, Array]) -> Array:
    codes = np.zeros(count, np.int8)
    for split, rows in members.items():
        codes[rows] = split
    return codes


def _vectors(matrix: Array) -> pa.Array:
    offsets = to_arrow(np.arange(len(matrix) + 1) * matrix.shape[1]).cast(pa.int32())
    return pa.ListArray.from_arrays(offsets, to_arrow(np.asarray(matrix, np.float32).ravel()))
