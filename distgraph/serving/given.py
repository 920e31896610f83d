"""The ids or pairs that a question is about, from a file or from Python."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.arrays import Array
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.ingest.dialect import END_NAMES, find_separator
from distgraph.ingest.folders import TableFiles, is_parquet, table_files
from distgraph.ingest.ids import read_ids
from distgraph.ingest.lines import explaining_errors, first_lines, is_comment, split_line
from distgraph.ingest.mapping import TableSettings, plain
from distgraph.ingest.rows import Rows, shorten
from distgraph.ingest.table import Table
from distgraph.sampling.ids import as_ids
from distgraph.store.buffers import text_array, to_arrow

NODES, PAIRS, NAMES = ("id",), ("src", "dst"), ("id", "name")
"""The columns that a file must have. Pairs may have a relation too."""
VALUES_AT_ONCE, MOST_TITLES = 1 << 19, 20
_HEADERS = END_NAMES | {
    "id": re.compile(r"#?((node|gene|protein|user|item|entrez)[ _.-]?)?id"),
    "name": re.compile(r"(gene[ _.-]?)?(name|symbol)|title"),
    "relation": re.compile(r"relation|tissue|layer"),
}
Knows = Callable[[str, str], bool]
"""Whether the graph has what a cell in this column names."""


class Given(NamedTuple):
    columns: dict[str, pa.Array]
    rows: Rows | None = None

    def take(self, positions: Array) -> "Given":
        columns = {name: cells.take(to_arrow(positions)) for name, cells in self.columns.items()}
        if self.rows is None:
            return Given(columns)
        numbers = self.rows.numbers
        own = positions + numbers.start if isinstance(numbers, range) else numbers[positions]
        return Given(columns, replace(self.rows, numbers=own))

    def where(self, position: int) -> str:
        return f"{self.rows.where(position)}: " if self.rows else ""


def read_given(
    source: Any, roles: Sequence[str], knows: Knows, notes: list[str]
) -> Iterator[Given]:
    """Text is a file's name, unless it can be a single id."""
    if isinstance(source, os.PathLike) or (isinstance(source, str) and roles != NODES):
        return read_file(os.fspath(source), roles, knows, notes)
    if isinstance(source, FileName):
        return read_file(source.name, roles, knows, notes)
    columns = {"id": source} if roles == NODES else _pair_columns(source)
    given = {role: _as_array(cells, role) for role, cells in columns.items()}
    if len(set(map(len, given.values()))) > 1:
        raise InputError("The columns of `pairs` differ in length.")
    return iter([Given(given)])


class FileName(NamedTuple):
    """It may be a URL, which a Path would damage."""

    name: str


def read_file(name: str, roles: Sequence[str], knows: Knows, notes: list[str]) -> Iterator[Given]:
    if not (place := Place.at(name)).exists():
        raise InputError(f"There is no file {place}.")
    files = table_files(place)
    if is_parquet(files.parts[0].place):
        header = Table(files, (), VALUES_AT_ONCE).columns
        places = _by_header(header, roles) or dict(zip(roles, range(len(header)), strict=False))
        settings = TableSettings(columns={role: header[at] for role, at in places.items()})
    else:
        settings = _layout(files.parts[0].place, roles, knows, notes)
    table = Table(TableFiles(place, files.parts, settings), roles, VALUES_AT_ONCE)
    wanted, rows = [*roles, *["relation"] * (roles == PAIRS and "relation" in table.columns)], None
    for rows in table.batches(wanted):
        yield Given({role: _cells(rows, role) for role in wanted}, rows)
    if not rows:
        raise InputError(f"{place} has no rows.")


def _layout(file: Place, roles: Sequence[str], knows: Knows, notes: list[str]) -> TableSettings:
    """The graph tells a first row from a header or title: it has the row's ids."""
    # A first cell such as #N/A or #src starts no comment.
    lines = [(n, s) for n, s in first_lines(file) if not is_comment(s) or re.match(r'"?#\w', s)]
    if not lines:
        raise InputError(f"{file} has no rows.")
    single = roles == NODES and any(
        knows("id", line.strip(' "')) for _, line in lines[:MOST_TITLES]
    )
    with explaining_errors(file):
        separator = "\t" if single else find_separator(lines)
        rows = [split_line(line, separator) for _, line in lines[:MOST_TITLES]]
    ends = [role for role in roles if role != "name"]

    def settings(places: Mapping[str, int], skip: int, width: int) -> TableSettings:
        roles_at = {at: role for role, at in places.items()}
        names = [roles_at.get(at, f"column {at + 1}") for at in range(width)]
        return TableSettings(names=names, skip=skip, separator=separator)

    for at, ((number, _), cells) in enumerate(zip(lines, rows, strict=False)):
        places = _by_header(cells, roles)
        if not places and len(cells) >= len(roles):
            own = cells[: len(ends)]
            if any(map(knows, ends, own)) or all(re.fullmatch(r"\S*\d\S*", cell) for cell in own):
                places = {role: n for n, role in enumerate(roles)}
                if roles == PAIRS and len(cells) > 2 and knows("relation", cells[2]):
                    places["relation"] = 2
                number -= 1
        if places:
            notes += [f"{file.name}: skipped {shorten(line)!r}." for _, line in lines[:at]]
            return settings(places, number, len(cells))
    raise InputError(
        f"{file}, line {lines[0][0]}: {shorten(lines[0][1])!r} and the lines after it have no id "
        f"of the graph. Start each line with {' and '.join(roles)}, or give the columns those "
        "names in a header."
    )


def _by_header(cells: Sequence[str], roles: Sequence[str]) -> dict[str, int]:
    """Empty, unless it names all the roles."""
    places, names = {}, list(map(plain, cells))
    for role in (*roles, *["relation"] * (roles == PAIRS)):
        fitting = [at for at, name in enumerate(names) if _HEADERS[role].fullmatch(name)]
        if fitting:
            places[role] = names.index(role) if role in names else fitting[0]
    return places if set(roles) <= set(places) else {}


def _cells(rows: Rows, role: str) -> pa.Array:
    if role != "name":
        return read_ids(rows, role)
    if pa.types.is_nested(rows.columns[role].type):
        raise rows.wrong_type(role, "text")
    return pc.utf8_trim_whitespace(rows.columns[role].cast(pa.large_string()))


def _pair_columns(source: Any) -> dict[str, Any]:
    names = getattr(source, "column_names", source.keys() if hasattr(source, "keys") else None)
    if names is None:
        rows = list(source)
        widths = {len(row) if np.ndim(row) == 1 else 0 for row in rows[:1]} or {2}
        if widths <= {2, 3} and all(isinstance(r, Sized) and len(r) in widths for r in rows):
            roles = (*PAIRS, "relation")[: widths.pop()]
            return {role: [row[at] for row in rows] for at, role in enumerate(roles)}
    elif set(PAIRS) <= set(names):
        return {role: source[role] for role in (*PAIRS, "relation") if role in names}
    raise InputError(
        "`pairs` must be a file, a table with the columns src and dst and perhaps relation, or a "
        "list of such rows."
    )


def _as_array(cells: Any, role: str) -> pa.Array:
    # Arrow's own conversion imports pandas.
    if isinstance(cells, list) and all(isinstance(cell, str) for cell in cells):
        return text_array(cells)
    return as_ids(cells, role)
