"""Users' ids, exactly as written: int64 where that loses nothing, and text otherwise."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.ingest.cells import is_text, is_true, matches, try_cast
from distgraph.ingest.limits import MAX_ID_BYTES
from distgraph.ingest.rows import Rows
from distgraph.store.buffers import text_bytes, to_arrow, to_numpy

_MISSING = "the id is missing. Fill it in or remove the row."


def read_ids(rows: Rows, name: str) -> pa.Array:
    """int64 or large_string, without nulls."""
    column = rows.columns[name]
    if column.null_count:
        rows.refuse(to_numpy(column.is_null()), name, _MISSING)
    if is_text(column.type):
        return _text_ids(rows, name)
    if pa.types.is_floating(column.type):
        return _whole_numbers(rows, name)
    if pa.types.is_integer(column.type) or pa.types.is_decimal(column.type):
        try:
            return column.cast(pa.int64())
        except pa.ArrowInvalid:
            return column.cast(pa.large_string())
    raise rows.wrong_type(name, "integers or text")


def _text_ids(rows: Rows, name: str) -> pa.Array:
    text = rows.columns[name]
    if rows.header_line:
        text = pc.ascii_trim(text, " \t")  # as in "1, 2"
        if (integers := _as_integers(text)) is not None:
            return integers
        if (text_bytes(text)[1] == ord("\n")).any():
            broken = is_true(pc.match_substring(text, "\n"))
            rows.refuse(broken, name, "the id {} spans lines. Close its quote.")
    lengths = to_numpy(pc.binary_length(text))
    rows.refuse(lengths == 0, name, _MISSING)
    too_long = f"an id has at most {MAX_ID_BYTES:,} bytes, and {{}} has more. Use a shorter key."
    rows.refuse(lengths > MAX_ID_BYTES, name, too_long)
    return text


def _whole_numbers(rows: Rows, name: str) -> pa.Array:
    values = to_numpy(rows.columns[name])
    rows.refuse(np.isnan(values), name, "the id is missing (NaN). Fill it in or remove the row.")
    exact = np.abs(values) < 2.0 ** (np.finfo(values.dtype).nmant + 1)
    rows.refuse(~exact, name, "a float as large as {} has lost digits. Store integers or text.")
    rows.refuse(values != np.floor(values), name, "{} is not an id. Store integers or text.")
    return to_arrow(values.astype(np.int64))


def _as_integers(text: pa.Array) -> pa.Array | None:
    """Only if they print as the same text: 007 and +7 are not 7."""
    integers = try_cast(text, pa.int64())
    return integers if integers is not None and integers.cast(text.type).equals(text) else None


def integers_among(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The ids that are int64 in their plain spelling, and their positions."""
    positions = to_arrow(np.flatnonzero(matches(text, r"0|-?[1-9]\d{0,18}")))
    wide = text.take(positions).cast(pa.decimal128(19, 0))
    integers = wide.cast(pa.int64(), safe=False)
    fits = pc.equal(integers.cast(pa.large_string()), text.take(positions))
    return integers.filter(fits), positions.filter(fits)


def float_spelling(ids: pa.Array) -> str | None:
    """An id that looks like an integer which pandas or a spreadsheet printed as a float."""
    if not is_text(ids.type):
        return None
    found = np.flatnonzero(matches(ids, r"-?\d+\.0+|-?\d\.\d+[eE]\+\d+"))
    return ids[int(found[0])].as_py() if len(found) else None
