"""The vectors and labels that `embed` gives, in memory and as files."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from distgraph.arrays import Array, Floats
from distgraph.errors import InputError, suggestion
from distgraph.files import MANIFEST, Place, json_file
from distgraph.inference.export import embedding_tables, part_files
from distgraph.nn.group import Group
from distgraph.nn.rows import NodeRows
from distgraph.output import ATTEMPTS
from distgraph.publishing.versions import CURRENT
from distgraph.sampling.ids import locate_ids
from distgraph.store.buffers import text_array, to_arrow

RECORD, DRAFT = "embedded.json", ".embedding"
FOLDERS = "embeddings", "predictions"


class Vectors(NamedTuple):
    ids: pa.Array
    """Ascending."""
    new: Array
    values: Floats


@dataclass(frozen=True)
class Embedded:
    version: str
    """Of the run whose model made them."""
    _vectors: dict[str, Vectors] = field(repr=False)
    _relations: list[str] = field(repr=False)
    _labels: dict[tuple[str, str], pa.Table] = field(repr=False)
    """By the task's name, if it has one, and node type."""
    notes: list[str]

    @cached_property
    def embeddings(self) -> dict[str, pa.Table]:
        """By node type: `id`, `relation` for multi-embeddings, `embedding` and `new`."""
        return {kind: pa.concat_tables(self._tables(kind)) for kind in self._vectors}

    @property
    def predictions(self) -> dict[str, pa.Table]:
        """By the names of the run's own folders."""
        return {_joined(*key): table for key, table in self._labels.items()}

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        return {
            kind: {"new": int(own.new.sum()), "known": int((~own.new).sum())}
            for kind, own in self._vectors.items()
        }

    def vectors(self, node_type: str, ids: Any) -> Floats:
        """[ids, width], or [ids, relations, width]."""
        if node_type not in self._vectors:
            hint = suggestion(node_type, self._vectors)
            raise InputError(f"No {node_type!r} node was embedded. {hint}")
        own = self._vectors[node_type]
        rows = locate_ids(own.ids, ids, node_type)
        if (rows < 0).any():
            raise InputError(
                f"The {node_type!r} node {np.ravel(ids)[rows.argmin()].item()!r} is not among "
                "those embedded. For one without new edges, use the run's `embeddings`."
            )
        return own.values[rows]

    def rows(self) -> Iterator[pa.Table]:
        """Everything as pieces of one table, with a `type`. Ids are text if any type's are."""
        as_text = len({own.ids.type for own in self._vectors.values()}) > 1
        blanks = {
            _joined(task, name): table[name].type
            for (task, _), table in self._labels.items()
            for name in table.column_names[1:]
        }
        for kind in self._vectors:
            first, copies = 0, max(1, len(self._relations))
            for table in self._tables(kind):
                places = to_arrow(np.arange(first, first := first + len(table)) // copies)
                columns = {"type": pa.repeat(text_array([kind])[0], len(table))}
                columns |= dict(zip(table.column_names, table.columns, strict=True))
                columns["id"] = table["id"].cast(pa.large_string()) if as_text else table["id"]
                columns |= {name: pa.nulls(len(table), of) for name, of in blanks.items()}
                for (task, target), labels in self._labels.items():
                    for name in labels.column_names[1:] if target == kind else ():
                        columns[_joined(task, name)] = labels[name].take(places)
                yield pa.table(columns)

    def write(self, out: str | os.PathLike[str]) -> None:
        """As in a run's output. The folder is complete when it has embedded.json."""
        place = check_folder(out)
        draft = place / DRAFT
        (draft / RECORD).write(b"")  # by which the next attempt knows the folder for its own
        for name in FOLDERS:
            (draft / name).remove()
        with part_files(draft / "embeddings", 0) as append:
            for kind in self._vectors:
                for table in self._tables(kind):
                    append(kind, table)
        with part_files(draft / "predictions", 0) as append:
            for name, table in self.predictions.items():
                append(name, table)
        (place / RECORD).remove()
        for name in FOLDERS:
            (place / name).remove()
            if (draft / name).exists():
                (draft / name).move_to(place / name)
        record = {"version": self.version, "nodes": self.counts, "notes": self.notes}
        (place / RECORD).write(json_file(record))
        draft.remove()

    def _tables(self, kind: str) -> Iterator[pa.Table]:
        ids, new, values = self._vectors[kind]
        copies, first = max(1, len(self._relations)), 0
        for table in embedding_tables(NodeRows(len(ids), values, Group()), ids, self._relations):
            own = new[first : (first := first + len(table) // copies)]
            yield table.append_column("new", to_arrow(np.repeat(own, copies)))


def _joined(task: str, name: str) -> str:
    return f"{task}.{name}" if task else name


def check_folder(out: str | os.PathLike[str]) -> Place:
    """Refuse a place in which `write` would replace what it did not write."""
    place = Place.at(out)
    if place.fs.isfile(place.path):
        raise InputError(f"--out is {out}, which is a file. Name a folder, or a .parquet or .csv.")
    names = {child.name for child in place.children()}
    foreign = {MANIFEST, ATTEMPTS, CURRENT, *(() if names & {RECORD, DRAFT} else FOLDERS)}
    if clashes := names & foreign:
        raise InputError(
            f"--out is {place}, which holds a {min(clashes)} that `distgraph embed` did not write. "
            "Name another folder."
        )
    return place
