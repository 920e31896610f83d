"""Find new tables in a folder that is laid out as the run's was, or as nodes/ and edges/."""

from collections.abc import Iterator
from typing import Any, ClassVar

import msgspec

from distgraph.building.inputs import find_inputs
from distgraph.building.settings import GraphSettings
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.ingest.discovery import EACH, LAYOUT, Inputs, _locate, check_folder, discover
from distgraph.ingest.folders import ENDING, contents, find_splits, is_folder, matches, stem
from distgraph.ingest.mapping import TableSettings

KINDS = "nodes", "edges"


class _Lenient(TableSettings, frozen=True, kw_only=True):
    lenient: ClassVar[bool] = True


def find_new_inputs(settings: GraphSettings, folder: Place) -> Inputs:
    """Any of the run's tables may be absent."""
    if not _usual(folder) and settings.nodes is None and settings.edges is None:
        return find_inputs(settings, folder)
    nodes, edges = (_present(settings, kind, folder) for kind in KINDS)
    inputs = discover(folder, nodes, edges, whole=False)
    if not inputs.nodes and not inputs.edges:
        raise InputError(
            f"{folder} holds none of the run's tables. Name the files as in its graph.nodes and "
            f"graph.edges, or arrange them as {LAYOUT}."
        )
    tables = *inputs.nodes.values(), *inputs.edges.values()
    read = {part.place for files in tables for part in files.parts}
    unread = [c.name for c in contents(folder) if ENDING.search(c.name) and c not in read]
    notes = [f"{name} was not read, as the run has no table of that name." for name in unread]
    return Inputs(inputs.nodes, inputs.edges, notes, folder)


def whole_settings(settings: GraphSettings, folder: Place, notes: list[str]) -> GraphSettings:
    """For a build of the folder. A table that lay outside the run's folder may still do so."""
    changes: dict[str, Any] = {"tables": str(folder)}
    for kind in (kind for kind in KINDS if getattr(settings, kind) is not None):
        tables = changes[kind] = _present(settings, kind, folder)
        for name, table, outside in _mapped(settings, kind, folder):
            if outside and name not in tables and not (EACH in name and _usual(folder).get(kind)):
                tables[name] = msgspec.structs.replace(table, path=str(outside))
                notes.append(f"{name} is not in {folder}, so it is read from {outside} again.")
    return msgspec.structs.replace(settings, **changes)


def _usual(folder: Place) -> dict[str, list[Place]]:
    check_folder(folder)
    if not is_folder(folder):
        raise InputError(f"{folder} is a file. Name the folder that holds the new tables.")
    return {c.name.lower(): contents(c) for c in contents(folder) if c.name.lower() in KINDS}


def _mapped(
    settings: GraphSettings, kind: str, folder: Place
) -> Iterator[tuple[str, TableSettings, Place | None]]:
    """With paths that cannot lead back to the tables of training.

    One outside the run's folder keeps only its last part, and its old place is given beside it.
    """
    before = Place.at(settings.tables) if settings.tables else folder
    for name, entry in (getattr(settings, kind) or {}).items():
        table, outside = TableSettings(path=entry) if isinstance(entry, str) else entry, None
        if table.path:
            place = _locate(before, table.path, [], name)
            if f"{place}/".startswith(f"{before}/"):
                path = place.path.removeprefix(before.path).lstrip("/") or "."
            else:
                path, outside = place.name, place
            table = msgspec.structs.replace(table, path=path)
        yield name, _Lenient(**msgspec.structs.asdict(table)), outside


def _present(settings: GraphSettings, kind: str, folder: Place) -> dict[str, TableSettings]:
    usual = _usual(folder).get(kind, [])
    mapped = {name: table for name, table, _ in _mapped(settings, kind, folder)}
    found = {name: _files(folder, table) for name, table in mapped.items() if table.path}
    tables = {name: mapped[name] for name in found if found[name]}
    claimed = [f"{file.path}/" for files in found.values() for file in files]
    for place in usual:
        if any(path.startswith(f"{place.path}/") for path in claimed):
            continue
        name = stem(place)
        if name in tables:
            raise InputError(f"{folder} holds the table {name!r} twice. Remove {place}.")
        ends = name.split("__")[::2]
        table = mapped.get(name) or mapped.get(f"__{EACH}__".join(ends)) or _Lenient()
        if table.path:  # of its dialect, only the names of columns carry over
            columns = {role: own for role, own in table.columns.items() if role != "relation"}
            table = _Lenient(columns=columns, ignore=table.ignore)
        tables[name] = table
    return tables


def _files(folder: Place, table: TableSettings) -> list[Place]:
    place = _locate(folder, table.path, [], "")
    if table.layout:
        return list(find_splits(place).values())
    try:
        return [file for file in matches(place) if file.name.lower() not in KINDS]
    except InputError:
        return []
