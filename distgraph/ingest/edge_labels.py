"""An edge table's `label` column, as numbers or as positions among its classes.

Unlike a type's nodes, a relation's edges are never all in memory, so the classes are found first.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.arrays import Array
from distgraph.ingest import cells
from distgraph.ingest.rows import Rows
from distgraph.ingest.table import Table
from distgraph.store.buffers import text_array, to_arrow
from distgraph.store.crew import Crew, Desk
from distgraph.store.edges import MOST_CLASSES


@dataclass(frozen=True)
class LabelCoder:
    classes: pa.Array | None
    """Ascending text, or false and true. None if the labels are numbers."""

    def read(self, rows: Rows) -> Array:
        """NaN where there is no label."""
        if self.classes is not None:
            codes = pc.index_in(_text(rows), value_set=self.classes.cast(pa.large_string()))
            return cells.filled(codes.cast(pa.float64()), np.nan)
        if rows.columns["label"].null_count == len(rows):
            return np.full(len(rows), np.nan)
        numbers = cells.parse_numbers(rows.columns["label"])[0].astype(np.float64)
        rows.refuse(np.isinf(numbers), "label", "{} is not a label. Leave the cell empty.")
        return numbers


def find_coder(crew: Crew, table: Table) -> LabelCoder:
    kinds = set().union(*crew.map(_kinds, table.pieces()))
    if kinds == {"truth"}:
        return LabelCoder(to_arrow(np.array([False, True])))
    if kinds <= {"numbers"}:
        return LabelCoder(None)
    words = set().union(*crew.map(_words, table.pieces()))
    if len(words) > MOST_CLASSES:
        table.note(f"left out its labels, which are more than {MOST_CLASSES:,} different texts.")
        words = set()
    return LabelCoder(text_array(sorted(words)))


def _kinds(_desk: Desk, table: Table) -> set[str]:
    kinds = set()
    for rows in table.noting([]).batches(["label"]):
        column = rows.columns["label"]
        if column.null_count == len(column):
            continue
        if pa.types.is_boolean(column.type):
            kinds.add("truth")
        elif cells.is_number(column.type):
            kinds.add("numbers")
        elif not cells.is_text(column.type):
            raise rows.wrong_type("label", "numbers, text or booleans")
        else:
            # Only in a text file may text stand for a number.
            typeless = rows.header_line is not None
            kinds.add("numbers" if typeless and _all_numbers(column) else "text")
    return kinds


def _all_numbers(column: pa.Array) -> bool:
    if cells.try_cast(column, pa.float64()) is not None:
        return True
    text = pc.utf8_trim_whitespace(column)
    missing = cells.find_words(text, list(cells.MISSING)) >= 0
    return bool((missing | cells.matches(text, cells.NUMBER)).all())


def _words(_desk: Desk, table: Table) -> set[str]:
    words: set[str] = set()
    for rows in table.noting([]).batches(["label"]):
        words |= set(pc.unique(_text(rows)).drop_null().to_pylist()) - {""}
        if len(words) > MOST_CLASSES:
            break
    return words


def _text(rows: Rows) -> pa.Array:
    text = cells.without_nan(rows.columns["label"]).cast(pa.large_string())
    return text if rows.header_line is None else pc.utf8_trim_whitespace(text)
