"""Which columns of a node table are features, and how wide."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.ingest import cells
from distgraph.ingest.rows import Rows
from distgraph.ingest.table import Table
from distgraph.store.buffers import to_arrow

NODE_COLUMNS = ("id", "label", "split")
# Wider than what parses: 1,5 and $12 mark a numeric column, to be refused instead of left out.
_NUMBER_LIKE = rf"{cells.NUMBER}|[-+(\x{{2212}}]?\p{{Sc}}?\s*[-+]?\.?\d([\d,.';\pZ\s]|[eE ,;][-+])*"
_NUMBER_LIKE += r"[%\p{Sc}]?\)?-?"
_VECTOR = r"(?s)\[\s*([-+.\d]|(?i:nan|inf|null|none|true|false)\b).*\]"


@dataclass(frozen=True)
class FeatureColumn:
    name: str
    width: int
    is_vector: bool


def feature_columns(table: Table) -> list[FeatureColumn]:
    names = [name for name in table.columns if name not in NODE_COLUMNS]
    kinds = {name: _kind_by_type(table, name) for name in names}
    kinds |= _kinds_by_content(table, [name for name in names if kinds[name] == "text"])
    columns = []
    for name, kind in kinds.items():
        width = _vector_width(table, name) if kind == "vector" else int(kind == "number")
        if width:
            columns.append(FeatureColumn(name, width, kind == "vector"))
        else:
            reason = {"text": "text", "other": "neither numbers nor vectors"}.get(kind, "no values")
            table.note(f"column {name} is not a feature, because it holds {reason}.")
    return columns


def read_vectors(rows: Rows, name: str) -> pa.Array:
    """The column as lists, whose elements may still be text."""
    column = rows.columns[name]
    if _is_vector(column.type):
        return column
    if not cells.is_text(column.type):
        raise rows.wrong_type(name, "lists of numbers, as the other parts do,")
    text = pc.utf8_trim_whitespace(column)
    missing = cells.find_words(text, list(cells.MISSING)) >= 0
    bracketed = cells.is_true(pc.and_(pc.starts_with(text, "["), pc.ends_with(text, "]")))
    rows.refuse(~bracketed & ~missing, name, "{} is not a vector. Write it like [0.5, 1].")
    inner = pc.ascii_trim(cells.null_where(text, to_arrow(missing)), "[] \t\r\n")
    # NumPy prints vectors without commas. Each cell is judged alone, so batches do not matter.
    spaced = pc.invert(pc.match_substring(inner, ","))
    if pc.any(spaced).as_py():
        inner = pc.if_else(spaced, pc.replace_substring_regex(inner, r"\s+", ","), inner)
    return pc.split_pattern(inner, ",")


def _is_vector(kind: pa.DataType) -> bool:
    is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_list and cells.is_number(kind.value_type)


def _kind_by_type(table: Table, name: str) -> str:
    types = [part.types[name] for part in table.parts]
    for kind, test in (
        ("vector", _is_vector),
        ("number", cells.is_number),
        ("text", cells.is_text),
    ):
        if any(map(test, types)):
            return kind
    return "other"


def _kinds_by_content(table: Table, names: list[str]) -> dict[str, str]:
    """By majority over the whole table: one bad cell must not turn a feature into text."""
    votes = {name: Counter(number=0, vector=0, text=0) for name in names}
    for rows in table.batches(names) if names else ():
        for name in names:
            if cells.is_text(rows.columns[name].type):
                votes[name].update(_count_kinds(rows.columns[name]))
    return {
        name: count.most_common(1)[0][0] if count.total() else "empty"
        for name, count in votes.items()
    }


def _count_kinds(text: pa.Array) -> dict[str, int]:
    numbers, stray = cells.parse_numbers(text)
    if stray is None:
        return {"number": int(np.count_nonzero(~np.isnan(numbers)))}
    others = pc.utf8_trim_whitespace(text.filter(to_arrow(stray)))
    alike = int(cells.matches(others, _NUMBER_LIKE).sum())
    vectors = int(cells.matches(others, _VECTOR).sum())
    return {
        "number": int(np.count_nonzero(~np.isnan(numbers) & ~stray)) + alike,
        "vector": vectors,
        "text": len(others) - alike - vectors,
    }


def _vector_width(table: Table, name: str) -> int:
    for rows in table.batches([name]):
        lengths = cells.filled(pc.list_value_length(read_vectors(rows, name)), 0)
        if lengths.any():
            return int(lengths[np.argmax(lengths > 0)])
    return 0
