"""Finds the files of each table, from the config or from their names."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.ingest.folders import (
    ENDING,
    TableFiles,
    check_ending,
    contents,
    is_folder,
    matches,
    stem,
    table_files,
)
from distgraph.ingest.limits import MAX_NODE_TYPES, check_relation_count
from distgraph.ingest.mapping import TableSettings
from distgraph.schema.graph import Relation

EACH = "*"
"""In the place of a relation's name: one for each file, or for each value of a column."""
Mapped = Mapping[str, str | TableSettings]
LAYOUT = "nodes/<type> and edges/<src>__<relation>__<dst>, each a Parquet or CSV file or a folder"


@dataclass(frozen=True)
class Inputs:
    nodes: dict[str, TableFiles]
    edges: dict[Relation, TableFiles]
    """A relation named `EACH` stands for those that its table's `relation` column names."""
    notes: list[str]
    folder: Place


def discover(
    tables: Place, nodes: Mapped | None = None, edges: Mapped | None = None, *, whole: bool = True
) -> Inputs:
    """`nodes` and `edges` list the tables, in the place of the folders of those names."""
    check_folder(tables)
    notes: list[str] = []
    usual: dict[str, list[Place]] = {"nodes": [], "edges": []}
    for child in contents(tables):
        name = child.name.lower()
        if name in usual:
            usual[name] += contents(child)
        elif edges is None and (ENDING.search(name) or name in ("node", "edge", "vertices")):
            notes.append(f"{child.name} was not read: tables belong in nodes/ or edges/.")
    node_tables = dict(_tables(tables, "nodes", nodes, usual["nodes"], notes))
    edge_tables: dict[Relation, TableFiles] = {}
    for name, files in _tables(tables, "edges", edges, usual["edges"], notes):
        earlier = edge_tables.setdefault(parse_relation(name, files.place), files)
        if earlier is not files:
            raise both_error(earlier.place, files.place, name)
    if whole and not edge_tables:
        raise InputError(f"{tables} has no edge tables in edges/. It must hold {LAYOUT}.")
    _check_type_names(node_tables, edge_tables)
    return Inputs(
        dict(sorted(node_tables.items())), dict(sorted(edge_tables.items())), notes, tables
    )


def check_folder(tables: Place) -> None:
    if not tables.exists():
        raise InputError(f"There is no folder {tables}. Name the folder that holds the tables.")


def _tables(
    folder: Place, kind: str, mapped: Mapped | None, usual: list[Place], notes: list[str]
) -> Iterator[tuple[str, TableFiles]]:
    if mapped is None:
        yield from ((name, table_files(place)) for name, place in _by_name(usual).items())
        return
    read = []
    for name, entry in mapped.items():
        key = f"graph.{kind}.{name}"
        settings = TableSettings(path=entry) if isinstance(entry, str) else entry
        settings.check(key)
        place = _locate(folder, settings.path, [p for p in usual if stem(p) == name], key)
        read.append(place.path)
        if kind == "nodes":
            yield name, table_files(place, settings)
        else:
            yield from _edge_tables(parse_relation(name, f"Config key {key}"), place, settings)
    for place in usual:
        if not any(
            p.startswith(place.path) or place.path.startswith(p.split("*")[0]) for p in read
        ):
            notes.append(f"{kind}/{place.name} was not read, as graph.{kind} does not list it.")


def _locate(folder: Place, path: str | None, usual: list[Place], key: str) -> Place:
    if path is None:
        if not usual:
            raise InputError(f"Config key {key} names no table of {folder}. Give it a `path`.")
        return next(iter(_by_name(usual).values()))
    if "://" in path or path.startswith(("/", "~")):
        return Place.at(path)
    for name in path.split("/"):
        folder = folder if name in ("", ".") else folder.parent if name == ".." else folder / name
    return folder


def _edge_tables(
    relation: Relation, place: Place, settings: TableSettings
) -> Iterator[tuple[str, TableFiles]]:
    by_column = settings.layout == "gatne" or TableFiles(place, [], settings).has_relations
    if relation.name != EACH or by_column:
        yield str(relation), table_files(place, settings)
    elif place.exists() and not is_folder(place):
        raise InputError(
            f"{place} is one file, but {relation} stands for several relations. Name the column "
            "that tells them apart, as in `columns: {relation: type}`, or replace the * by a name."
        )
    elif not (files := _by_name(matches(place))):
        raise InputError(f"{place} holds no Parquet or CSV files. Correct the table's `path`.")
    else:
        for name, file in files.items():
            name = "_".join(filter(None, name.split("_")))  # two would end the name
            yield f"{relation.src}__{name}__{relation.dst}", table_files(file, settings)


def _by_name(places: list[Place]) -> dict[str, Place]:
    if places:
        check_relation_count(len(places), places[0].parent)
    named: dict[str, Place] = {}
    for place in places:
        check_ending(place)
        if named.setdefault(stem(place), place) != place:
            raise both_error(named[stem(place)], place, stem(place))
    return named


def both_error(first: Place, second: Place, name: str) -> InputError:
    return InputError(
        f"{first} and {second} are both the table {name!r}. "
        f"Remove one, or move both into a folder {name}/ as its parts."
    )


def is_relation_name(name: str) -> bool:
    words = name.split("__")
    return len(words) == 3 and all(words) and "___" not in name


def parse_relation(name: str, where: object) -> Relation:
    if not is_relation_name(name):
        raise InputError(
            f"{where} does not name a relation. Call it <src>__<relation>__<dst>, "
            "with two underscores between the parts, like user__buys__item."
        )
    return Relation(*name.split("__"))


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
        if len(seen) > MAX_NODE_TYPES:
            raise InputError(
                f"With {place}, there are more than {MAX_NODE_TYPES} node types, which is the "
                "limit. Merge some, or move the parts of one table into a folder."
            )
