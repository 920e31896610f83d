"""Finds the files of each table from their names."""

import re
from dataclasses import dataclass

from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.schema.graph import Relation

_SUFFIX = re.compile(r"\.(parquet|parq|pq|(csv|tsv)(\.gz)?)$", re.IGNORECASE)
_PROSE = re.compile(r"(readme|licen[cs]e)(\.(txt|rst))?|.*\.md|thumbs\.db|desktop\.ini", re.I)
_LEFTOVER = re.compile(r"\..*|~\$.*|.*\.crc|_(?!.*__)[^.]*|.*_\$folder\$")
_LAYOUT = "nodes/<type> and edges/<src>__<relation>__<dst>, each a Parquet or CSV file or a folder"


@dataclass(frozen=True)
class TableFiles:
    place: Place
    """The file, or the folder of parts."""
    parts: list[Place]


@dataclass(frozen=True)
class Inputs:
    nodes: dict[str, TableFiles]
    edges: dict[Relation, TableFiles]
    notes: list[str]


def is_parquet(file: Place) -> bool:
    return file.name.lower().endswith((".parquet", ".parq", ".pq"))


def discover(tables: Place) -> Inputs:
    if not tables.exists():
        raise InputError(f"There is no folder {tables}. Name the folder that holds {_LAYOUT}.")
    found: dict[str, dict[str, TableFiles]] = {"nodes": {}, "edges": {}}
    notes = []
    for child in _contents(tables):
        if child.name.lower() in found:
            _add_tables(child, found[child.name.lower()])
        elif _SUFFIX.search(child.name) or child.name.lower() in ("node", "edge", "vertices"):
            notes.append(f"{child.name} was not read: tables belong in nodes/ or edges/.")
    if not found["edges"]:
        raise InputError(f"{tables} has no edge tables in edges/. It must hold {_LAYOUT}.")
    edges = {_relation(name, files.place): files for name, files in found["edges"].items()}
    _check_type_names(found["nodes"], edges)
    return Inputs(dict(sorted(found["nodes"].items())), dict(sorted(edges.items())), notes)


def _contents(folder: Place) -> list[Place]:
    children = folder.children()
    if any(child.name == "_delta_log" for child in children):
        raise InputError(
            f"{folder} is a Delta table, whose files may hold deleted rows. Export plain Parquet."
        )
    return [c for c in children if not (_LEFTOVER.fullmatch(c.name) or _PROSE.fullmatch(c.name))]


def _add_tables(folder: Place, tables: dict[str, TableFiles]) -> None:
    for child in _contents(folder):
        name, parts = _SUFFIX.sub("", child.name), _parts(child)
        if name in tables:
            raise InputError(
                f"{tables[name].place} and {child} are both the table {name!r}. "
                f"Remove one, or move both into a folder {name}/ as its parts."
            )
        if not parts:
            raise InputError(f"{child} holds no Parquet or CSV files. Add them or remove it.")
        tables[name] = TableFiles(child, parts)


def _parts(place: Place) -> list[Place]:
    if not place.fs.isdir(place.path):
        if not _SUFFIX.search(place.name):
            raise InputError(
                f"{place} is not named like a table. Give it the ending .parquet, .csv, .tsv, "
                ".csv.gz or .tsv.gz that fits its content, or move it away."
            )
        return [place]
    if key := re.match(r"(id|label|split|src|dst|exists|weight)=", place.name.lower()):
        raise InputError(
            f"{place} keeps the column {key[1]} in a folder's name, where it is not read. "
            "Write the table without partitioning by that column."
        )
    return [part for child in _contents(place) for part in _parts(child)]


def _relation(name: str, place: Place) -> Relation:
    words = name.split("__")
    if len(words) != 3 or not all(words) or "___" in name:
        raise InputError(
            f"{place} does not name a relation. Call it <src>__<relation>__<dst>, "
            "with two underscores between the parts, like user__buys__item."
        )
    return Relation(*words)


def _check_type_names(nodes: dict[str, TableFiles], edges: dict[Relation, TableFiles]) -> None:
    uses = [(name, files.place) for name, files in nodes.items()]
    uses += [(name, files.place) for r, files in edges.items() for name in (r.src, r.dst)]
    seen: dict[str, tuple[str, Place]] = {}
    for name, place in uses:
        other, other_place = seen.setdefault(name.strip().lower(), (name, place))
        if other != name:
            raise InputError(
                f"{other_place} names the node type {other!r}, but {place} names {name!r}. "
                "Spell them alike, or they would be two types."
            )
