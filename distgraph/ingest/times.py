"""The `time` column of edges and of nodes."""

import bisect

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.arrays import Array
from distgraph.ingest import cells
from distgraph.ingest.rows import Rows
from distgraph.store.buffers import to_arrow, to_numpy
from distgraph.store.times import Span, seconds

_HOW = "Write the year first, as in 2024-03-31 or 2024-03-31T09:30:00+02:00, or use numbers."
_NAIVE, _ZONED = pa.timestamp("us"), pa.timestamp("us", "UTC")
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_FIRST_DATE, _LAST_DATE = -62_135_596_800, 253_402_300_799
"""Of the years 1 to 9999."""
_REWRITES = {
    r"^(\d{4})[/.](\d\d)[/.](\d\d)": r"\1-\2-\3",
    r"^(\d{4}-\d\d)$": r"\1-01",
    r"(\.\d{6})\d+": r"\1",
    r" ?(UTC|GMT)$": "Z",
    r" ([+-]\d\d:?\d\d)$": r"\1",
    r"^(\d{4}-\d\d-\d\d)$": r"\1T00",
    r"^(.{11}[\d:.]+)$": r"\1Z",
}
"""From the usual spellings to ISO 8601 with a zone, in this order."""


def read_times(rows: Rows, spans: list[Span], needed: Array | bool = True) -> Array:
    """Their span is added to `spans`. Only the `needed` rows must have a time."""
    column = rows.columns["time"]
    if column.null_count < len(column) and not _can_be_times(column.type):
        raise rows.wrong_type("time", "timestamps, dates or numbers")
    times, dated, bad = _parse(column)
    if bad is not None:
        problem = f"{{}} is not a time, or not of the same kind as those before it. {_HOW}"
        rows.refuse(np.arange(len(rows)) == bad, "time", problem)
    known = np.isfinite(times)
    rows.refuse(~known & needed, "time", "{} is not a time. Fill it in, or remove the row.")
    if dated:
        far = (times < _FIRST_DATE) | (times > _LAST_DATE)
        if far.any():
            raise rows.error(int(far.argmax()), "time", "its year is not from 1 to 9999. Fix it.")
    if len(found := times[known]):
        spans.append(Span(float(found.min()), float(found.max()), dated))
    return times


def _can_be_times(kind: pa.DataType) -> bool:
    numeric = cells.is_number(kind) and not pa.types.is_boolean(kind)
    return numeric or cells.is_text(kind) or pa.types.is_timestamp(kind) or pa.types.is_date(kind)


def _parse(column: pa.Array) -> tuple[Array, bool, int | None]:
    """Times with NaN for missing ones; whether they are dates; the first cell that is neither."""
    if column.null_count == len(column):
        return np.full(len(column), np.nan), False, None
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(column.type):
        return _seconds(column), True, None
    if (numbers := cells.try_cast(column, pa.float64())) is not None:
        return cells.filled(numbers, np.nan), False, None
    if (dates := cells.try_cast(column, _NAIVE) or cells.try_cast(column, _ZONED)) is not None:
        return _seconds(dates), True, None
    text = pc.utf8_trim_whitespace(column)
    missing = cells.find_words(text, [*cells.MISSING, "nat"]) >= 0
    text, kind = cells.null_where(text, to_arrow(missing)), pa.float64()
    if not cells.matches(text, cells.NUMBER)[missing.argmin()]:
        for pattern, replacement in _REWRITES.items():
            text, kind = pc.replace_substring_regex(text, pattern, replacement), _ZONED
    if (parsed := cells.try_cast(text, kind)) is not None:
        return _parse(parsed)
    bad = bisect.bisect(
        range(len(text)), False, key=lambda last: cells.try_cast(text[: last + 1], kind) is None
    )
    return np.empty(0), False, bad


def _seconds(stamps: pa.Array) -> Array:
    found = seconds(to_numpy(stamps.view(pa.int64())), _PER_SECOND[stamps.type.unit])
    return np.where(to_numpy(stamps.is_null()), np.nan, found)
