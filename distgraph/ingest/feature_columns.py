"""Which columns of a node table are features, and of what kind."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from distgraph.errors import InputError
from distgraph.ingest import cells
from distgraph.ingest.feature_settings import ColumnSettings, FeatureRules
from distgraph.ingest.label_copies import label_copies
from distgraph.ingest.labels import is_label
from distgraph.ingest.rows import Rows, shorten
from distgraph.ingest.symbol_columns import count_values, first_cells, judge_cells
from distgraph.ingest.symbols import guess_separator, is_list
from distgraph.ingest.table import Table
from distgraph.ingest.text_model import text_model
from distgraph.store.buffers import to_arrow
from distgraph.store.transforms import Column, Transform

NODE_COLUMNS = ("id", "label", "split", "time")
HASHED_WIDTH = 8192
_CODE = re.compile(r"(.*[-_ .])?(id|uuid|guid|isbn|sku|zip|zipcode|postcode)|id[-_ .].*|index")
"""The names of columns whose numbers are not quantities."""
# Wider than what parses: 1,5 and $12 mark a numeric column, to be refused instead of left out.
_NUMBER_LIKE = rf"{cells.NUMBER}|[-+(\x{{2212}}]?\p{{Sc}}?\s*[-+]?\.?\d([\d,.';\pZ\s]|[eE ,;][-+])*"
_NUMBER_LIKE += r"[%\p{Sc}]?\)?-?"
_VECTOR = r"(?s)\[\s*([-+.\d]|(?i:nan|inf|null|none|true|false)\b).*\]"


def feature_columns(table: Table, node_type: str, rules: FeatureRules) -> list[Column]:
    """With their vocabularies, but without fill values."""
    names = [name for name in table.columns if name not in NODE_COLUMNS and not is_label(name)]
    named = rules.chosen(node_type, names)
    if node_type in rules.saved:
        return _saved_columns(table, names, named, rules.saved[node_type])
    guessed = _guess(table, [name for name in names if name not in named])
    chosen = {name: choice for name in names if (choice := named.get(name) or guessed.get(name))}
    columns = _with_vocabularies(table, _columns(table, chosen), chosen, guessed)
    if found := [_describe(c) for c in columns if c.name in guessed and c.is_symbolic]:
        table.note(f"read {'; '.join(found)}. Choose otherwise in graph.features.")
    return sorted(columns, key=lambda column: column.is_symbolic)


def _saved_columns(
    table: Table, names: list[str], named: Mapping[str, ColumnSettings], saved: Transform | None
) -> list[Column]:
    columns = saved.columns if saved else []
    used = {column.name for column in columns}
    if absent := used - set(names):
        raise InputError(
            f"{table.place} has no column {min(absent)}, which the saved model reads. "
            "Add it, or train a new model."
        )
    for column in columns:
        choice = named.get(column.name)
        if choice and (choice.kind, bool(choice.model)) != (column.kind, bool(column.model)):
            raise InputError(
                f"graph.features reads column {column.name} of {table.place} in another way than "
                f"the saved model, for which it is {column.model or column.kind}. "
                "Change it back, or train a new model."
            )
    if unused := [name for name in names if name not in used]:
        table.note(f"the saved model does not read the columns {shorten(', '.join(unused))}.")
    return columns


def _guess(table: Table, names: list[str]) -> dict[str, ColumnSettings]:
    """Columns that should not be features are left out, with a note."""
    kinds = {name: _kind_by_type(table, name) for name in names}
    kinds |= _kinds_by_content(table, [name for name in names if kinds[name] == "text"])
    kinds |= {name: "text" for name in names if kinds[name] == "number" and _CODE.fullmatch(name)}
    samples = first_cells(table, [name for name in names if kinds[name] in ("text", "list")])
    verdicts: dict[str, ColumnSettings | str] = {
        "number": ColumnSettings(kind="numeric"),
        "vector": ColumnSettings(kind="vector"),
        "empty": "no values",
        "other": "neither numbers, text nor lists of them",
    }
    guessed = {}
    for name, kind in kinds.items():
        verdict = judge_cells(samples[name]) if name in samples else verdicts[kind]
        if isinstance(verdict, str):
            _leave_out(table, name, f"holds {verdict}")
        else:
            guessed[name] = verdict
    for name in label_copies(table, [n for n, c in guessed.items() if c.kind != "vector"]):
        _leave_out(table, name, "gives the label away. To use it, name it in graph.features")
        del guessed[name]
    return guessed


def _leave_out(table: Table, name: str, reason: str) -> None:
    table.note(f"column {name} is not a feature, because it {reason}.")


def _columns(table: Table, chosen: Mapping[str, ColumnSettings]) -> list[Column]:
    unsplit = [n for n, c in chosen.items() if c.kind == "multi-valued" and not c.separator]
    separators = {n: guess_separator(text) for n, text in first_cells(table, unsplit).items()}
    columns = []
    for name, choice in chosen.items():
        if choice.kind == "ignore":
            continue
        if choice.model:
            model = text_model(choice.model)
            column = Column(name, "text", model.width, model=choice.model, weights=model.weights)
        elif choice.kind in ("numeric", "vector"):
            width = 1 if choice.kind == "numeric" else _vector_width(table, name)
            column = Column(name, choice.kind, width)
        else:
            separator = choice.separator or separators.get(name)
            column = Column(name, choice.kind, choice.width or HASHED_WIDTH, separator=separator)
        if column.width:
            columns.append(column)
        else:
            _leave_out(table, name, "holds no values")
    return columns


def _with_vocabularies(
    table: Table,
    columns: list[Column],
    chosen: Mapping[str, ColumnSettings],
    guessed: Mapping[str, ColumnSettings],
) -> list[Column]:
    listed = [c for c in columns if c.kind in ("categorical", "multi-valued")]
    counts, rows = count_values(table, [c for c in listed if not chosen[c.name].width])
    fitted = []
    for column in columns:
        if (count := counts.get(column.name)) is None:
            fitted.append(column)
            continue
        # A value that one node has, or that all have, tells nothing about any other node.
        useful = range(2, rows) if column.name in guessed else range(2**63)
        if values := sorted(value for value, times in count.items() if times in useful):
            fitted.append(replace(column, width=len(values), vocabulary=values))
        else:
            _leave_out(table, column.name, "holds no values that tell nodes apart")
    return fitted


def _describe(column: Column) -> str:
    size = f"{column.width:,} values" if column.vocabulary else f"hashed to {column.width:,}"
    return f"{column.name} as {column.kind} ({size})"


def read_vectors(rows: Rows, name: str) -> pa.Array:
    """The column as lists, whose elements may still be text."""
    column = rows.columns[name]
    if _is_vector(column.type):
        return column
    if not cells.is_text(column.type):
        raise rows.wrong_type(name, "lists of numbers")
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
    return is_list(kind) and cells.is_number(kind.value_type)


def _lists_text(kind: pa.DataType) -> bool:
    return is_list(kind) and kind.value_type in (pa.string(), pa.large_string())


def _kind_by_type(table: Table, name: str) -> str:
    types = [part.types[name] for part in table.parts]
    for kind, test in (
        ("vector", _is_vector),
        ("list", _lists_text),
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
