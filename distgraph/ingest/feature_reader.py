"""Turns rows of a node table into feature values, before scaling."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.arrays import Floats
from distgraph.errors import InputError
from distgraph.ingest.cells import filled, is_text, read_floats
from distgraph.ingest.feature_columns import read_vectors
from distgraph.ingest.ids import read_ids
from distgraph.ingest.rows import Rows
from distgraph.ingest.symbols import encode_tokens, read_text, read_tokens
from distgraph.ingest.text_model import text_model
from distgraph.store.buffers import text_array
from distgraph.store.feature_rows import Encoded, Entries, join_entries
from distgraph.store.transforms import Column

EMBEDDED_ROWS = 256
"""A text model's vectors are far larger than the text, so a batch is cut to this many rows."""
FILLED = ""
"""In a tally: the numbers filled in. Under a column's name: its values not in its vocabulary."""


@dataclass(frozen=True)
class FeatureReader:
    node_type: str
    columns: list[Column]
    """Symbolic ones come last."""

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def encode(
        self, batches: Iterable[Rows], tally: Counter[str]
    ) -> Iterator[tuple[Rows, Encoded]]:
        for rows in self._sized(batches):
            numbers = self._finite(rows, self.numbers(rows), tally)
            yield rows, Encoded(numbers, self._symbols(rows, numbers.shape[1], tally))

    def numbers(self, rows: Rows) -> Floats:
        """The columns that are not symbolic, side by side, with NaN where a value is missing."""
        parts = [_read_column(rows, column) for column in self.columns if not column.is_symbolic]
        if len(parts) == 1:
            return parts[0]
        return np.concatenate([np.empty((len(rows), 0), np.float32), *parts], axis=1)

    def remarks(self, tally: Counter[str]) -> list[str]:
        remarks = [
            f"{tally[name]:,} values of column {name} are not in its vocabulary, and are left out."
            for name in self.names
            if tally[name]
        ]
        if tally[FILLED]:
            remarks.append(f"filled {tally[FILLED]:,} missing or infinite feature values.")
        return remarks

    def _sized(self, batches: Iterable[Rows]) -> Iterator[Rows]:
        if not any(column.model for column in self.columns):
            yield from batches
            return
        for rows in batches:
            for start in range(0, len(rows), EMBEDDED_ROWS):
                part = slice(start, start + EMBEDDED_ROWS)
                columns = {name: column[part] for name, column in rows.columns.items()}
                yield replace(rows, columns=columns, numbers=rows.numbers[part])

    @cached_property
    def _fill(self) -> Floats:
        fills = [c.fill or [np.nan] * c.width for c in self.columns if not c.is_symbolic]
        return np.concatenate(fills).astype(np.float32)

    @cached_property
    def _vocabularies(self) -> dict[str, pa.Array]:
        return {c.name: text_array(c.vocabulary) for c in self.columns if c.vocabulary}

    def _finite(self, rows: Rows, block: Floats, tally: Counter[str]) -> Floats:
        finite = np.isfinite(block)
        if finite.all():
            return block
        if (refused := ~finite & np.isnan(self._fill)).any():
            raise self._missing_error(rows, block, int(refused.argmax()))
        tally[FILLED] += finite.size - int(np.count_nonzero(finite))
        return np.where(finite, block, self._fill)

    def _symbols(self, rows: Rows, first: int, tally: Counter[str]) -> Entries | None:
        parts = []
        for column in self.columns:
            if column.is_symbolic:
                vocabulary = self._vocabularies.get(column.name)
                entries, unseen = encode_tokens(read_tokens(rows, column), column, vocabulary)
                parts.append(entries._replace(columns=entries.columns + first))
                tally[column.name] += unseen
                first += column.width
        return join_entries(parts) if parts else None

    def _missing_error(self, rows: Rows, block: Floats, cell: int) -> InputError:
        row, position = divmod(cell, block.shape[1])
        names = [column.name for column in self.columns for _ in range(column.width)]
        value = "a missing value (NaN)" if np.isnan(block[row, position]) else "an infinite value"
        node = repr(read_ids(rows, "id")[row].as_py()) if "id" in rows.columns else "here"
        return rows.error(
            row,
            names[position],
            f"{self.node_type} {node} has {value}. Correct it, or "
            "fill such values in with graph.missing_features=zero or mean "
            "(for `distgraph build`, --missing-features zero or mean).",
        )


def _embedded(rows: Rows, name: str, model_name: str, weights: str | None) -> Floats:
    model = text_model(model_name)
    if model.weights != weights:
        raise InputError(
            f"The text model {model_name} no longer has the weights with which column {name} "
            "was first read. Restore them, or train a new model."
        )
    return model.encode(read_text(rows, name))


def _read_column(rows: Rows, column: Column) -> Floats:
    name, width = column.name, column.width
    if column.model:
        return _embedded(rows, column.name, column.model, column.weights)
    if column.kind == "numeric":
        return read_floats(rows, name, rows.columns[name])[:, None]
    vectors = read_vectors(rows, name)
    lengths = filled(pc.list_value_length(vectors), -1)
    ragged = (lengths != width) & (lengths >= 0)
    if ragged.any():
        row = int(ragged.argmax())
        problem = f"this vector has length {lengths[row]}, but the first has length {width}."
        remedy = "Give them all one length, or call the column multi-valued in graph.features."
        raise rows.error(row, name, f"{problem} {remedy}")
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
