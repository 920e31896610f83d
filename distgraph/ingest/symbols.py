"""Categories, lists of values and words, as entries of sparse rows."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.arrays import Array
from distgraph.ingest import cells
from distgraph.ingest.rows import Rows
from distgraph.store.buffers import text_array, text_bytes, to_arrow, to_numpy
from distgraph.store.feature_rows import Entries
from distgraph.store.transforms import Column

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}]"
"""Scripts that do not mark where words end, in which each character counts as one."""
_WORD_BYTES = np.array([b if b > 127 or chr(b).isalnum() else 32 for b in range(256)], np.uint8)


class Tokens(NamedTuple):
    rows: Array
    """Ascending."""
    text: pa.Array


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def as_text(values: pa.Array) -> pa.Array:
    """Trimmed, and null where nothing is left. Raises ArrowException for what has no spelling."""
    text = pc.utf8_trim_whitespace(cells.without_nan(values).cast(pa.large_string()))
    return cells.null_where(text, to_arrow(to_numpy(pc.binary_length(text)) == 0))


def read_text(rows: Rows, name: str, *, lists: bool = False) -> pa.Array:
    """With `lists`, a column of lists becomes lists of text."""
    column = rows.columns[name]
    try:
        if lists and is_list(column.type):
            return column.cast(pa.large_list(pa.large_string()))
        return as_text(column)
    except pa.ArrowException:
        raise rows.wrong_type(name, "lists or text" if lists else "text or numbers") from None


def guess_separator(text: pa.Array) -> str:
    """Of cells that list values."""
    if cells.is_text(text.type) and not cells.matches(text.drop_null(), r"(?s)\[.*\]").all():
        for separator in "|;":
            if pc.any(pc.match_substring(text, separator)).as_py():
                return separator
    return ","


def listed_values(column: pa.Array, separator: str) -> Tokens:
    """Of lists, or of cells like a|b and ["a", "b"]."""
    if is_list(column.type):
        return _tokens(column, as_text(column.flatten()))
    if pc.any(pc.starts_with(column, "[")).as_py():
        column = pc.replace_substring_regex(column, r"(?s)^\[(.*)\]$", r"\1")
    lists = pc.split_pattern(column, separator)
    return _tokens(lists, as_text(pc.ascii_trim(lists.flatten(), "\"' \t")))


def words(text: pa.Array) -> Tokens:
    """Runs of letters and digits, in lower case."""
    if (text_bytes(text)[1] > 127).any():
        text = pc.utf8_normalize(text, "NFKC")
        text = pc.replace_substring_regex(text, r"[^\x00-\x7f\pL\pN\pM]", " ")
        text = pc.replace_substring_regex(text, UNSPACED, r" \0 ")
    offsets, content = text_bytes(pc.utf8_lower(text).fill_null(text_array([""])[0]))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(_WORD_BYTES[content])]
    lists = pc.ascii_split_whitespace(pa.Array.from_buffers(text.type, len(text), buffers))
    return _tokens(lists, as_text(lists.flatten()))


def read_tokens(rows: Rows, column: Column) -> Tokens:
    text = read_text(rows, column.name, lists=column.kind == "multi-valued")
    if column.kind == "categorical":
        return Tokens(np.flatnonzero(to_numpy(text.is_valid())), text.drop_null())
    return words(text) if column.kind == "text" else listed_values(text, column.separator or ",")


def encode_tokens(
    tokens: Tokens, column: Column, vocabulary: pa.Array | None
) -> tuple[Entries, int]:
    """Rows of length 1, and how many tokens were left out for not being in the vocabulary."""
    if vocabulary is None:
        codes = _hashed(tokens.text, column.width)
    else:
        codes = cells.filled(pc.index_in(tokens.text, value_set=vocabulary), -1)
    known = codes >= 0
    keys, repeats = np.unique(tokens.rows[known] * column.width + codes[known], return_counts=True)
    rows, positions = np.divmod(keys, column.width)
    values = 1 + np.log(repeats) if column.kind == "text" else np.ones(len(keys))
    values /= np.sqrt(np.bincount(rows, values**2))[rows]
    entries = Entries(rows, positions.astype(np.int32), values.astype(np.float32))
    return entries, len(codes) - int(known.sum())


def _hashed(text: pa.Array, width: int) -> Array:
    encoded = text.dictionary_encode()
    distinct: Sequence[bytes] = encoded.dictionary.cast(pa.large_binary()).to_pylist()
    hashes = np.fromiter(map(zlib.crc32, distinct), np.int64, len(distinct))
    return (hashes % width)[to_numpy(encoded.indices)]


def _tokens(lists: pa.Array, elements: pa.Array) -> Tokens:
    rows = np.arange(len(lists)).repeat(cells.filled(pc.list_value_length(lists), 0))
    return Tokens(rows[to_numpy(elements.is_valid())], elements.drop_null())
