"""Between the user's ids or names and nodes, in questions and in answers."""

import difflib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.arrays import Array, Nodes
from distgraph.errors import InputError
from distgraph.ingest.cells import filled
from distgraph.sampling.ids import locate_ids
from distgraph.serving.given import NAMES, NODES, Given, read_given
from distgraph.store.buffers import text_array, to_arrow, to_numpy
from distgraph.store.reader import Store

File = str | os.PathLike[str]
NameFiles = File | Mapping[str, File] | None
MOST_COMPARED = 20_000


class Directory:
    """With names, a node may be asked for by its name, and answers give it beside the id."""

    def __init__(
        self, store: Store, names: NameFiles = None, *, drop_unknown: bool = False
    ) -> None:
        self.store, self._drop_unknown, self._dropped = store, drop_unknown, 0
        self._notes: list[str] = []
        types = store.schema.node_types
        if names is not None and not isinstance(names, Mapping):
            if len(types) > 1:
                raise InputError(
                    "The graph has several node types, whose ids may clash. Say which one the "
                    f"names are of, as in --names {types[0]}={names} (in Python, a dict)."
                )
            names = {types[0]: names}
        for kind in names or ():
            store.schema.check_node_type(kind, "--names")
        self._names: dict[str, pa.Array] = {}
        self._names = {kind: self._read_names(kind, file) for kind, file in (names or {}).items()}

    @property
    def notes(self) -> list[str]:
        dropped = [f"Rows left out for an unknown id: {self._dropped}."] * bool(self._dropped)
        return [*self._notes, *dropped]

    def read(self, source: Any, roles: Sequence[str]) -> Iterator[Given]:
        return read_given(source, roles, self._knows, self._notes)

    def nodes(self, source: Any, node_type: str) -> Nodes:
        found = (self.find(given, {"id": node_type}) for given in self.read(source, NODES))
        return np.concatenate([nodes for _, (nodes,) in found])

    def find(self, given: Given, kinds: Mapping[str, str]) -> tuple[Array, list[Nodes]]:
        """The rows that are kept and, for each column and its node type, their nodes."""
        found = [self._locate(given, column, kind) for column, kind in kinds.items()]
        kept = np.flatnonzero(np.all([nodes >= 0 for nodes in found], axis=0))
        self._dropped += len(found[0]) - len(kept)
        return kept, [nodes[kept] for nodes in found]

    def columns(self, title: str, node_type: str, nodes: Nodes) -> dict[str, pa.Array]:
        columns = {title: self.store.ids(node_type).take(to_arrow(nodes))}
        if self._names:
            name = "name" if title == "id" else f"{title}_name"
            blank = pa.nulls(len(nodes), pa.large_string())
            own = self._names.get(node_type)
            columns[name] = blank if own is None else own.take(to_arrow(nodes))
        return columns

    def labels(self, node_type: str, nodes: Nodes) -> list[str]:
        """Each node's name or else its id, after its type where the graph has several."""
        ids, *names = (c.to_pylist() for c in self.columns("id", node_type, nodes).values())
        prefix = f"{node_type}:" * (len(self.store.schema.node_types) > 1)
        shown = zip(names[0] if names else ids, ids, strict=True)
        return [f"{prefix}{name or own}" for name, own in shown]

    def _knows(self, role: str, text: str) -> bool:
        if role == "relation":
            return any(text in (r.name, str(r)) for r in self.store.schema.relations)
        one = text_array([text])
        return any(
            locate_ids(self.store.ids(kind), one, kind)[0] >= 0 or len(self._named(kind, text))
            for kind in self.store.schema.node_types
        )

    def _locate(self, given: Given, column: str, kind: str) -> Nodes:
        cells = given.columns[column]
        nodes = locate_ids(self.store.ids(kind), cells, kind)
        if kind in self._names and (nodes < 0).any():
            names, rows = self._names[kind], np.flatnonzero(nodes < 0)
            texts = cells.take(to_arrow(rows)).cast(pa.large_string())
            first, last = (filled(pc.index_in(texts, each), -1) for each in (names, names[::-1]))
            if (shared := (first >= 0) & (first + last != len(names) - 1)).any():
                text = texts[shared.argmax()].as_py()
                ids = self.store.ids(kind).take(to_arrow(self._named(kind, text)))
                raise InputError(
                    f"{given.where(rows[shared.argmax()])}Several nodes are named {text!r}. "
                    f"Give one of their ids: {_listed(ids.to_pylist()[:5])}."
                )
            nodes[rows] = first
        if not self._drop_unknown and (nodes < 0).any():
            row, others = int(nodes.argmin()), int((nodes < 0).sum()) - 1
            text = str(cells[row].as_py())
            raise InputError(
                f"{given.where(row)}No {kind!r} node has the id "
                f"{'or name ' * (kind in self._names)}{text!r}. {self._hint(kind, text)}"
                + f" More that are unknown: {others}." * bool(others)
                + " To leave such rows out, use --unknown-ids drop." * (len(cells) > 1)
            )
        return nodes

    def _hint(self, kind: str, text: str) -> str:
        ids = self.store.ids(kind)
        for other in self.store.schema.node_types:
            if (
                other != kind
                and locate_ids(self.store.ids(other), text_array([text]), other)[0] >= 0
            ):
                return f"A {other!r} node has: see --reverse and --type, or the order of the pair."
        spellings = [ids.cast(pa.large_string()), self._names.get(kind, text_array([]))]
        if close := _near_matches(text, pa.concat_arrays(spellings).drop_null()):
            return f"Did you mean {_listed(close)}?"
        symbols = " To ask by symbol, add --names FILE." * (kind not in self._names)
        return f"Ids look like {_listed(ids[:3].to_pylist())}.{symbols}"

    def _named(self, kind: str, text: str) -> Array:
        if kind not in self._names:
            return np.empty(0, np.int64)
        return np.flatnonzero(to_numpy(pc.is_in(self._names[kind], text_array([text]))))

    def _read_names(self, kind: str, file: File) -> pa.Array:
        """By node. Of several names for an id, the first counts."""
        ids = self.store.ids(kind)
        pieces = [given.columns for given in read_given(file, NAMES, self._knows, [])]
        nodes = np.concatenate([locate_ids(ids, piece["id"], kind) for piece in pieces])
        if not (nodes >= 0).any():
            raise InputError(
                f"No id in {file} is that of a {kind!r} node, such as {ids[0].as_py()!r}. "
                "Put ids in the first column and names in the second."
            )
        names = pa.concat_arrays([piece["name"] for piece in pieces])
        rows = np.flatnonzero((nodes >= 0) & to_numpy(names.is_valid()))[::-1]
        places = np.full(len(ids), len(names))
        places[nodes[rows]] = rows
        return pa.concat_arrays([names, pa.nulls(1, names.type)]).take(to_arrow(places))


def _near_matches(text: str, known: pa.Array) -> list[str]:
    """Whatever the letter case. In a long list, only those that start or end alike are compared."""
    wanted, plain = text.strip().lower(), pc.utf8_lower(known)
    size = 1
    while len(plain) > MOST_COMPARED and size <= len(wanted):
        alike = pc.or_(pc.starts_with(plain, wanted[:size]), pc.ends_with(plain, wanted[-size:]))
        known, plain, size = known.filter(alike), plain.filter(alike), size + 1
    pool = dict(zip(*(each[:MOST_COMPARED].to_pylist() for each in (plain, known)), strict=True))
    return [pool[close] for close in difflib.get_close_matches(wanted, pool, n=3)]


def _listed(values: Iterable[object]) -> str:
    return ", ".join(map(repr, values))
