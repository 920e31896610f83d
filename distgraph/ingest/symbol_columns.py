"""What a column of text holds, judged by its first cells, and its vocabulary, from all."""

from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from distgraph.ingest import cells
from distgraph.ingest.feature_settings import ColumnSettings
from distgraph.ingest.symbols import (
    UNSPACED,
    guess_separator,
    is_list,
    listed_values,
    read_text,
    read_tokens,
)
from distgraph.ingest.table import Table
from distgraph.store.buffers import to_numpy
from distgraph.store.transforms import Column

JUDGED_CELLS, JUDGED_LENGTH = 20_000, 256
MOST_VALUES, MOST_CHARACTERS = 10_000, 1 << 20
"""Of a vocabulary. A column with more is hashed."""
PROSE_WORDS = 4
"""Names seldom have this many words on average."""
_DATE = r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([T ].*)?|\d\d?:\d\d(:.*)?"


def first_cells(table: Table, names: Sequence[str]) -> dict[str, pa.Array]:
    """The first filled cells of each column, shortened."""
    found: dict[str, list[pa.Array]] = {name: [] for name in names}
    room = dict.fromkeys(names, JUDGED_CELLS)
    for rows in table.batches(names) if names else ():
        for name in names:
            part = read_text(rows, name, lists=True).drop_null()[: room[name]]
            if is_list(part.type):
                part = pc.list_slice(part, 0, JUDGED_LENGTH // 8)
            else:
                part = pc.replace_substring_regex(
                    part, rf"(?s)^(.{{{JUDGED_LENGTH}}}).+(.)$", r"\1\2"
                )
            if len(part) and all(part.type == earlier.type for earlier in found[name][:1]):
                found[name].append(part)
                room[name] -= len(part)
        if not any(room.values()):
            break
    return {
        name: pa.concat_arrays(parts or [pa.nulls(0, pa.large_string())])
        for name, parts in found.items()
    }


def judge_cells(sample: pa.Array) -> ColumnSettings | str:
    """How to read the column, or else what it holds."""
    if not len(sample):
        return "no values"
    listing = is_list(sample.type)
    if not listing and cells.matches(sample, _DATE).mean() > 0.5:
        return "dates or times"
    if listing or _lists_values(sample):
        separator = guess_separator(sample)
        if _recur(listed_values(sample, separator).text):
            return ColumnSettings(kind="multi-valued", separator=separator)
    if not listing:
        recur = _recur(sample)
        if _mean_words(sample) >= PROSE_WORDS and (not recur or len(pc.unique(sample)) > 100):
            return ColumnSettings(kind="text")
        if recur:
            return ColumnSettings(kind="categorical")
    return "values that seldom repeat, as names and ids do"


def count_values(table: Table, columns: Sequence[Column]) -> tuple[dict[str, Counter[str]], int]:
    """For each column whose values fit in a vocabulary, how often they occur; and the rows."""
    counts = {column.name: Counter[str]() for column in columns}
    seen = 0
    for rows in table.batches(list(counts)) if counts else ():
        seen += len(rows)
        for column in columns:
            if (count := counts.get(column.name)) is not None:
                found = pc.value_counts(read_tokens(rows, column).text)[: MOST_VALUES + 1]
                values, times = (part.to_pylist() for part in found.flatten())
                count.update(dict(zip(values, times, strict=True)))
                if len(count) > MOST_VALUES or sum(map(len, count)) > MOST_CHARACTERS:
                    del counts[column.name]
        if not counts:
            break
    return counts, seen


def _lists_values(text: pa.Array) -> bool:
    if cells.matches(text, r"(?s)\[.*\]").all():
        return True
    separator = guess_separator(text)
    marks = to_numpy(pc.count_substring(text, separator))
    # "Smith, John" and "Paris, France" are one value each, and always have one comma.
    if (marks > 0).mean() < 0.05 or (separator == "," and (marks == 1).mean() > 0.9):
        return False
    return _mean_words(listed_values(text, separator).text) < PROSE_WORDS


def _recur(values: pa.Array) -> bool:
    """Whether at least half the cells share their value with another."""
    counts = to_numpy(pc.value_counts(values).field("counts"))
    return len(values) > 0 and bool((counts == 1).sum() <= len(values) / 2)


def _mean_words(text: pa.Array) -> float:
    spaced, unspaced = (pc.count_substring_regex(text, p) for p in (r"\S+", UNSPACED))
    return float(to_numpy(spaced).sum() + to_numpy(unspaced).sum() / 2) / max(len(text), 1)
