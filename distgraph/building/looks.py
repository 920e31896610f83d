"""A look at one table's header and first rows, and which of its columns hold ids."""

import re
import statistics
from dataclasses import dataclass

from distgraph.building.naming import (
    NOT_KEYS,
    PREFIXED_KEY,
    RELATION,
    entity_of,
    is_key,
    named_ends,
    singular,
    table_name,
)
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.ingest import dialect
from distgraph.ingest.discovery import is_relation_name
from distgraph.ingest.folders import (
    is_parquet,
    stem,
    table_files,
)
from distgraph.ingest.lines import explaining_errors, first_lines, is_comment, split_line
from distgraph.ingest.mapping import TableSettings, plain
from distgraph.ingest.parquet import ParquetPart
from distgraph.ingest.rows import shorten


@dataclass(frozen=True)
class Look:
    place: Place
    header: list[str] | None
    rows: list[list[str]]
    doubt: str | None = None

    @property
    def width(self) -> int:
        return _usual_width(self.rows) if self.rows else len(self.header or ())


def look_at(place: Place, tolerant: bool = False) -> Look | None:
    try:
        files = table_files(place)
    except InputError:
        if tolerant:
            return None
        raise
    part = files.parts[0]
    keys = re.findall(r"/([^/=]+)=[^/]*(?=/)", part.place.path.removeprefix(place.path))
    if is_parquet(part.place):
        return Look(place, [*ParquetPart(part, TableSettings()).header, *keys], [])
    lines = first_lines(part.place)
    remarks = [line for line in lines if is_comment(line[1])]
    if not (lines := [line for line in lines if not is_comment(line[1])]):
        return None
    with explaining_errors(part.place):
        separator = dialect.find_separator(lines)
        rows = [split_line(line, separator) for _, line in lines]
        titles = dialect.count_titles(lines, separator, max(_usual_width(rows), 2))
        # An index column has no name, which leaves its header short too.
        titles = next((at for at in range(titles) if _has_known_names(rows[at:])), titles)
        lines, rows = lines[titles:], rows[titles:]
        above = [split_line(line, separator) for number, line in remarks if number < lines[0][0]]
    if above and len(above[-1]) == len(rows[0]) > 2 and named_ends(above[-1]):
        return Look(place, [*above[-1], *keys], rows)  # such as #node1, node2, score
    ends = range(min(len(rows[0]), 2))
    verdict = dialect.judge_first(rows, ends, dialect.stands_apart(lines))
    if verdict == "header" or _has_known_names(rows):
        return Look(place, [*rows[0], *keys], rows[1:])
    if verdict != "odd":
        return Look(place, None, rows)
    doubt = (
        f"Took {shorten(lines[0][1])!r} in {place.name} for a header, as it is unlike the rows. "
        "If it is a row, replace `columns` in the config by `names: [src, dst], skip: 0`."
    )
    return Look(place, [*rows[0], *keys], rows[1:], doubt)


def _usual_width(rows: list[list[str]]) -> int:
    return statistics.mode(map(dialect.filled_width, reversed(rows)))


def _has_known_names(rows: list[list[str]]) -> bool:
    first, below = rows[0], {cell for row in rows[1:] for cell in row}
    keys = [cell for cell in first if plain(cell) == "id" or PREFIXED_KEY.fullmatch(cell)]
    named = {"src", "dst"} <= set(map(plain, first)) or (len(first) > 2 and named_ends(first))
    return bool(keys or named) and not below & {*keys, *(named_ends(first) or ())}


def node_key(look: Look) -> tuple[str, str] | None:
    """The type, and the column of ids."""
    header, own = look.header or [], singular(table_name(look.place))
    folder = look.place.parent.name.lower()
    if not header or folder == "edges" or named_ends(header) or is_relation_name(stem(look.place)):
        return None
    keys = {entity_of(cell): cell for cell in header if is_key(cell)}
    if folder == "nodes":
        return stem(look.place), keys.get("") or keys.get(own) or next(filter(None, header))
    foreign = [entity for entity in keys if entity and not own.endswith(entity)]
    if len(foreign) > 1:
        return None
    entity = next((e for e in keys if e and own.endswith(e)), "" if "" in keys else None)
    if entity is not None:
        return entity or own, keys[entity]
    return (foreign[0], keys[foreign[0]]) if foreign else None


def edge_ends(look: Look, types: list[str]) -> list[str] | None:
    header = [cell for cell in look.header or () if cell and plain(cell) not in NOT_KEYS]
    keys = [cell for cell in header if (is_key(cell) and entity_of(cell)) or plain(cell) in types]
    if len(keys) > 2:  # one may be the table's own, as order_id is
        keys = [
            key for key in keys if not singular(table_name(look.place)).endswith(entity_of(key))
        ]
        keys.sort(key=lambda key: entity_of(key) not in types)
    others = [cell for cell in header if not RELATION.fullmatch(plain(cell))]
    short = others[:2] if 2 <= len(others) <= 3 and not any(map(is_key, others)) else None
    return named_ends(header) or (keys[:2] if len(keys) > 1 else short)
