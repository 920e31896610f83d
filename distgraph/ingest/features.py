"""A node table's features, checked and kept as finite float32 values."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow.compute as pc

from distgraph.arrays import Array, Floats, Nodes
from distgraph.errors import InputError
from distgraph.ingest.cells import filled, is_text, read_floats
from distgraph.ingest.dictionary import IdDictionary
from distgraph.ingest.feature_columns import FeatureColumn, read_vectors
from distgraph.ingest.ids import read_ids
from distgraph.ingest.nodes import NodeSet
from distgraph.ingest.rows import Rows
from distgraph.ingest.table import Table
from distgraph.store.crew import Crew, Desk
from distgraph.store.feature_rows import FeaturePiece, FeatureRows, is_sparse, keep_features
from distgraph.store.manifest import FeatureInfo


def read_features(crew: Crew, nodes: NodeSet, missing: str) -> FeatureRows | None:
    """`missing` is refuse, zero or mean."""
    if nodes.table is None or not nodes.feature_columns:
        return None
    reader, tables = FeatureReader(nodes.name, nodes.feature_columns), nodes.table.pieces()
    fill = None if missing == "refuse" else np.zeros(reader.width, np.float32)
    if missing == "mean":
        sums, counts = np.sum(crew.map(reader.finite_sums, tables), axis=0)
        fill = (sums / np.maximum(counts, 1)).astype(np.float32)
    results = crew.map(partial(reader.keep, nodes.dictionary, fill), tables)
    pieces = [piece for piece, _ in results]
    if filled_in := sum(count for _, count in results):
        value = "zero" if missing == "zero" else "their column's mean"
        nodes.table.noting(crew.notes).note(
            f"filled {filled_in:,} missing or infinite feature values with {value}."
        )
    non_zeros = sum(piece.moments.non_zeros.sum() for piece in pieces)
    return FeatureRows(reader.info(nodes.count, non_zeros), pieces)


@dataclass(frozen=True)
class FeatureReader:
    node_type: str
    columns: list[FeatureColumn]

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    def info(self, rows: int, non_zeros: float) -> FeatureInfo:
        names = [column.name for column in self.columns]
        return FeatureInfo(self.width, is_sparse(rows, self.width, non_zeros), names)

    def keep(
        self, dictionary: IdDictionary, fill: Floats | None, desk: Desk, table: Table
    ) -> tuple[FeaturePiece, int]:
        """Also returns how many values were filled in."""
        find, count = dictionary.finder(desk.scratch), 0

        def finite_blocks() -> Iterator[tuple[Nodes, Floats]]:
            nonlocal count
            for rows, block in self.blocks(table.noting(desk.notes)):
                block, filled_in = self.finite(rows, block, fill)
                count += filled_in
                nodes = find(read_ids(rows, "id"))
                rows.refuse(nodes < 0, "id", "the table changed while it was read. Build again.")
                yield nodes, block

        return keep_features(finite_blocks(), self.width, desk.scratch), count

    def blocks(self, table: Table) -> Iterator[tuple[Rows, Floats]]:
        """[rows, width] arrays in table order, with NaN where a value is missing."""
        for rows in table.batches(["id", *(column.name for column in self.columns)]):
            parts = [_read_column(rows, column) for column in self.columns]
            yield rows, parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def finite(self, rows: Rows, block: Floats, fill: Floats | None) -> tuple[Floats, int]:
        """Without `fill`, a missing or infinite value is refused."""
        finite = np.isfinite(block)
        if finite.all():
            return block, 0
        if fill is None:
            raise self._missing_error(rows, block)
        return np.where(finite, block, fill), finite.size - int(np.count_nonzero(finite))

    def finite_sums(self, _desk: Desk, table: Table) -> Array:
        """Each column's sum of finite values, then their count."""
        sums, counts = np.zeros((2, self.width))
        for _, block in self.blocks(table):
            finite = np.isfinite(block)
            counts += finite.sum(axis=0)
            # A running sum adds row after row, so batch boundaries cannot change its rounding.
            sums = np.vstack([sums, np.where(finite, block, 0)]).cumsum(axis=0)[-1]
        return np.stack([sums, counts])

    def _missing_error(self, rows: Rows, block: Floats) -> InputError:
        row, position = divmod(int(np.isfinite(block).argmin()), self.width)
        names = [column.name for column in self.columns for _ in range(column.width)]
        value = "a missing value (NaN)" if np.isnan(block[row, position]) else "an infinite value"
        return rows.error(
            row,
            names[position],
            f"{self.node_type} {read_ids(rows, 'id')[row].as_py()!r} has {value}. Correct it, or "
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
