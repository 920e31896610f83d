"""A node table's features as a stream of finite float32 blocks."""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from distgraph.arrays import Floats
from distgraph.errors import InputError
from distgraph.ingest.cells import filled, is_text, read_floats
from distgraph.ingest.feature_columns import FeatureColumn, feature_columns, read_vectors
from distgraph.ingest.ids import read_ids
from distgraph.ingest.rows import Rows
from distgraph.ingest.table import Table


class Features:
    def __init__(self, node_type: str, table: Table, missing: str) -> None:
        """`missing` is refuse, zero or mean."""
        self.columns = feature_columns(table)
        self.width = sum(column.width for column in self.columns)
        self._node_type = node_type
        self._table = table
        self._missing = missing
        self._fill: Floats | None = None

    def blocks(self) -> Iterator[Floats]:
        """[rows, width] arrays in table order."""
        count = 0
        for rows, block in self._raw_blocks():
            finite = np.isfinite(block)
            if not finite.all():
                if self._missing == "refuse":
                    raise self._missing_error(rows, block)
                if self._fill is None:
                    zero = self._missing == "zero"
                    self._fill = np.zeros(self.width, np.float32) if zero else self._means()
                count += finite.size - int(np.count_nonzero(finite))
                block = np.where(finite, block, self._fill)
            yield block
        if count:
            fill = "zero" if self._missing == "zero" else "their column's mean"
            self._table.note(f"filled {count:,} missing or infinite feature values with {fill}.")

    def _raw_blocks(self) -> Iterator[tuple[Rows, Floats]]:
        for rows in self._table.batches(["id", *(column.name for column in self.columns)]):
            parts = [_read_column(rows, column) for column in self.columns]
            yield rows, parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def _means(self) -> Floats:
        sums, counts = np.zeros((2, self.width))
        for _, block in self._raw_blocks():
            finite = np.isfinite(block)
            counts += finite.sum(axis=0)
            # A running sum adds row after row, so batch boundaries cannot change its rounding.
            sums = np.vstack([sums, np.where(finite, block, 0)]).cumsum(axis=0)[-1]
        return (sums / np.maximum(counts, 1)).astype(np.float32)

    def _missing_error(self, rows: Rows, block: Floats) -> InputError:
        row, position = divmod(int(np.isfinite(block).argmin()), self.width)
        names = [column.name for column in self.columns for _ in range(column.width)]
        value = "a missing value (NaN)" if np.isnan(block[row, position]) else "an infinite value"
        return rows.error(
            row,
            names[position],
            f"{self._node_type} {read_ids(rows, 'id')[row].as_py()!r} has {value}. Correct it, or "
            "fill such values in with graph.missing_features=zero or mean "
            "(for `distgraph build`, --missing-features zero or mean).",
        )


def _read_column(rows: Rows, column: FeatureColumn) -> Floats:
    name, width = column.name, column.width
    if not column.is_vector:
        return read_floats(rows, name, rows.columns[name])[:, None]
    vectors = read_vectors(rows, name)
    lengths = filled(pc.list_value_length(vectors), -1)
    ragged = (lengths != width) & (lengths >= 0)
    if ragged.any():
        row = int(ragged.argmax())
        problem = f"this vector has length {lengths[row]}, but the first has length {width}."
        raise rows.error(row, name, f"{problem} Give all vectors of a column one length.")
    present = np.flatnonzero(lengths >= 0)
    elements = vectors.flatten()
    if is_text(elements.type):
        elements = pc.ascii_trim_whitespace(elements)
    values = read_floats(rows, name, elements, present).reshape(-1, width)
    if len(present) == len(rows):
        return values
    block = np.full((len(rows), width), np.nan, np.float32)
    block[present] = values
    return block
