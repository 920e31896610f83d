"""What the cells of a column mean: splits, truth values and numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.arrays import Array, Floats
from distgraph.ingest.rows import Rows
from distgraph.schema.graph import Split
from distgraph.store.buffers import text_array, to_numpy

NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]?(?i:inf|infinity)"
MISSING = dict.fromkeys(("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", r"\n"), np.nan)
TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_SPLITS = {"": Split.NONE, "train": Split.TRAIN, "test": Split.TEST}
_SPLITS |= dict.fromkeys(("valid", "val", "validation", "dev"), Split.VALID)
_EXISTS = {"": -1, **TRUTH, "t": 1, "f": 0, "1": 1, "0": 0, "1.0": 1, "0.0": 0}


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_large_string(kind)


def is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def is_true(flags: pa.Array) -> Array:
    """False at nulls."""
    return to_numpy(pc.and_kleene(flags, flags.is_valid()))


def matches(text: pa.Array, pattern: str) -> Array:
    return is_true(pc.match_substring_regex(text, f"^({pattern})$"))


def find_words(text: pa.Array, words: list[str]) -> Array:
    """Each cell's position in `words`, or -1, whatever its case and spaces. Null counts as ""."""
    found = pc.index_in(text, value_set=text_array(words))
    if found.null_count > text.null_count:
        plain = pc.ascii_lower(pc.utf8_trim_whitespace(text))
        found = pc.index_in(plain, value_set=text_array(words))
    positions = filled(found, -1)
    if text.null_count and "" in words:
        positions = np.where(to_numpy(text.is_null()), words.index(""), positions)
    return positions


def filled(values: pa.Array, fill: float) -> Array:
    plain = to_numpy(values)
    return np.where(to_numpy(values.is_null()), fill, plain) if values.null_count else plain


def read_splits(rows: Rows) -> Array:
    problem = "{} is not a split. Write train, valid or test, or leave the cell empty."
    return _read_words(rows, "split", list(_SPLITS), list(_SPLITS.values()), problem)


def read_exists(rows: Rows) -> Array:
    """1, 0, or -1 for an empty cell."""
    problem = "{} is neither true nor false. Write true or false, or 1 or 0."
    return _read_words(rows, "exists", list(_EXISTS), list(map(int, _EXISTS.values())), problem)


def _read_words(rows: Rows, name: str, words: list[str], codes: list[int], problem: str) -> Array:
    column = without_nan(rows.columns[name])
    if not is_text(column.type) and not is_number(column.type):
        raise rows.wrong_type(name, "text")
    found = find_words(column.cast(pa.large_string()), words)
    rows.refuse(found < 0, name, problem)
    return np.array(codes, np.int8)[found]


def without_nan(column: pa.Array) -> pa.Array:
    """pandas writes NaN for an empty cell."""
    if not pa.types.is_floating(column.type):
        return column
    return null_where(column, pc.is_nan(column.cast(pa.float64())))


def null_where(column: pa.Array, condition: pa.Array) -> pa.Array:
    return pc.if_else(condition, pa.nulls(len(column), column.type), column)


def try_cast(values: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """None if some text does not parse."""
    try:
        # Arrow composes a message for every bad cell, so a column of words should fail early.
        values[:64].cast(kind, safe=False)
        return values.cast(kind, safe=False)
    except pa.ArrowInvalid:
        return None


def parse_numbers(values: pa.Array) -> tuple[Array, Array | None]:
    """Numbers with NaN for missing ones, and which cells, if any, are not numbers."""
    if values.type == pa.float32():
        return filled(values, np.nan), None
    if (floats := try_cast(values, pa.float64())) is not None:
        return filled(floats, np.nan), None
    text = pc.utf8_trim_whitespace(values)
    meanings = MISSING | TRUTH
    word, numeric = find_words(text, list(meanings)), matches(text, NUMBER)
    numbers = np.array(list(meanings.values()))[word]
    parsed = text.filter(pc.match_substring_regex(text, f"^({NUMBER})$")).cast(pa.float64())
    numbers[numeric] = to_numpy(parsed)
    stray = ~numeric & (word < 0)
    return numbers, stray if stray.any() else None


def read_floats(rows: Rows, name: str, values: pa.Array, owners: Array | None = None) -> Floats:
    """`values` is the column, or the elements of its vectors, which fill rows `owners` evenly."""
    if not is_text(values.type) and not is_number(values.type):
        raise rows.wrong_type(name, "numbers")

    def refuse(bad: Array | None, problem: str) -> None:
        if bad is not None and bad.any():
            at = int(np.argmax(bad))
            row = at if owners is None else int(owners[at // (len(values) // len(owners))])
            raise rows.error(row, name, f"{values[at].as_py()!r} {problem}")

    numbers, stray = parse_numbers(values)
    refuse(
        stray,
        "is not a number. Write numbers like 1234.5, with a decimal point and no units or "
        "thousands separators, and vectors like [0.5, 1]; or remove the column.",
    )
    if numbers.dtype == np.float32:
        return numbers
    with np.errstate(over="ignore"):
        floats = numbers.astype(np.float32)
    refuse(np.isinf(floats) & np.isfinite(numbers), "is too large for float32. Scale it down.")
    return floats
