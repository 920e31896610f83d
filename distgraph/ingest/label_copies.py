"""Finds columns that give the label away."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.arrays import Array
from distgraph.ingest import cells
from distgraph.ingest.labels import is_label
from distgraph.ingest.rows import Rows
from distgraph.ingest.symbols import as_text, is_list, read_text
from distgraph.ingest.table import Table
from distgraph.store.buffers import text_array, to_arrow, to_numpy

JUDGED_ROWS, JUDGED_CELLS = 1000, 1 << 18
EVIDENCE = 10
"""It takes this many agreeing rows to tell a copy from chance."""


def label_copies(table: Table, names: Sequence[str]) -> list[str]:
    """The columns whose values determine a label, or rise and fall exactly as it does."""
    copies = set()
    for label in filter(is_label, table.columns) if names else ():
        sample = _labelled_rows(table, label, names)
        copies |= {name for name in names if _gives_away(sample[name], sample[label])}
    return sorted(copies)


def _labelled_rows(table: Table, label: str, names: Sequence[str]) -> dict[str, pa.Array]:
    """The first rows with the first label and the first with any other, as tables may be sorted."""
    parts = {name: [pa.nulls(0, pa.large_string())] for name in (label, *names)}
    room, first = [min(JUDGED_ROWS, max(JUDGED_CELLS // len(names), 100))] * 2, None
    for rows in table.batches(list(parts)):
        labels = _spelt(rows, label)
        if labels.null_count == len(labels):
            continue
        first = labels.drop_null()[0] if first is None else first
        groups = [
            np.flatnonzero(cells.is_true(compare(labels, first)))[:left]
            for compare, left in zip((pc.equal, pc.not_equal), room, strict=True)
        ]
        room = [left - len(group) for left, group in zip(room, groups, strict=True)]
        if len(kept := np.sort(np.concatenate(groups))):
            for name, found in parts.items():
                found.append(_spelt(rows, name, kept))
        if not room[1]:
            break
    sample = {name: pa.concat_arrays(found) for name, found in parts.items()}
    if room[1] or first is None:
        return sample
    # What the last batch held beyond the last row needed depends on its size.
    end = np.flatnonzero(cells.is_true(pc.not_equal(sample[label], first)))[-1] + 1
    return {name: column[:end] for name, column in sample.items()}


def _spelt(rows: Rows, name: str, positions: Array | None = None) -> pa.Array:
    if positions is not None:
        rows = Rows(rows.file, {name: rows.columns[name].take(to_arrow(positions))}, positions)
    text = read_text(rows, name, lists=True)
    return as_text(pc.binary_join(text, text_array(["|"])[0])) if is_list(text.type) else text


def _gives_away(column: pa.Array, labels: pa.Array) -> bool:
    column, labels = column.drop_null(), labels.filter(column.is_valid())
    values, classes = (to_numpy(part.dictionary_encode().indices) for part in (column, labels))
    if len(values) < 2 * EVIDENCE or not classes.any():
        return False
    if np.array_equal(values, classes) and column.equals(labels):
        return True
    class_of_value = np.empty(values.max() + 1, classes.dtype)
    class_of_value[values] = classes
    if (class_of_value[values] == classes).all():
        repeats = np.bincount(classes) - np.bincount(class_of_value)
        if repeats.sum() >= len(values) / 2 and repeats.sum() - repeats.max() >= EVIDENCE:
            return True
    return classes.max() >= 2 * EVIDENCE and _in_step(column, labels)


def _in_step(*columns: pa.Array) -> bool:
    """Whether the ranks of two columns of numbers all but coincide, as after a change of unit."""
    numbers = np.stack([cells.parse_numbers(column)[0] for column in columns])
    numbers = numbers[:, np.isfinite(numbers).all(axis=0)]
    ranks = np.stack([np.sort(row).searchsorted(row) for row in numbers])
    varied = all(len(np.unique(row)) >= 2 * EVIDENCE for row in ranks)
    return varied and bool(np.abs(np.corrcoef(ranks)).min() > 0.9999)
