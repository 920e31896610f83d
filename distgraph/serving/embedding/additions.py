"""Read tables of new nodes and edges into an overlay of the run's graph."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.arrays import Array, Nodes, pair_keys
from distgraph.building.sifting import in_this_process
from distgraph.building.tables import dividing, open_tables
from distgraph.building.transforms import NodeTransform
from distgraph.errors import InputError, suggestion
from distgraph.ingest.discovery import Inputs
from distgraph.ingest.edges import edge_columns, read_attributes
from distgraph.ingest.ids import integers_among, read_ids
from distgraph.ingest.rows import Rows
from distgraph.ingest.table import Table
from distgraph.sampling.ids import locate_ids
from distgraph.sampling.overlay import NewEdges, NewNodes, overlay
from distgraph.sampling.ragged import Ragged
from distgraph.schema.graph import Relation, Split
from distgraph.serving.embedding.changed import Changed, types_with_attributes
from distgraph.serving.trained import Trained
from distgraph.store.buffers import to_arrow, to_numpy
from distgraph.store.transforms import stored_transform

BATCH_VALUES = 1 << 22


def grown_graph(trained: Trained, inputs: Inputs, notes: list[str]) -> Changed:
    reader, schema = _Reader(trained, notes), trained.store.schema
    notes += inputs.notes
    for kind, files in inputs.nodes.items():
        schema.check_node_type(kind, str(files.place))
    listed = {kind: Table(files, ("id",), BATCH_VALUES) for kind, files in inputs.nodes.items()}
    with in_this_process(notes) as share:
        opened = open_tables(replace(inputs, nodes={}), BATCH_VALUES, notes, dividing(share, notes))
        batches = {r: reader.edge_rows(r, table) for r, table in opened.edges.items()}
    types = {
        kind: reader.listed(kind, listed[kind])
        if kind in listed and listed[kind].parts
        else reader.from_edges(kind, batches)
        for kind in schema.node_types
    }
    edges = {r: reader.edges(r, rows, types) for r, rows in batches.items() if rows}
    edges = {relation: new for relation, new in edges.items() if len(new.src)}
    wanted = {kind: new.nodes for kind, new in types.items()}
    for relation, new in edges.items():
        for kind, ends in ((relation.src, new.src), (relation.dst, new.dst)):
            wanted[kind] = np.union1d(wanted[kind], ends)
    client = overlay(trained.task.final_client, types, edges)
    return Changed(client, types, wanted, {r: (new.src, new.dst) for r, new in edges.items()})


class _Reader:
    def __init__(self, trained: Trained, notes: list[str]) -> None:
        self._store, self._view = trained.store, trained.task.final_client.view
        self._described = types_with_attributes(trained.model)
        self._drop, self._notes = trained.config.graph.unknown_ids == "drop", notes

    def listed(self, kind: str, table: Table) -> NewNodes:
        table, known = table.noting(self._notes), self._store.ids(kind)
        batches = list(table.batches(["id"]))
        pieces = [self._ids(rows, "id", kind) for rows in batches]
        ids = self._joined(pieces, kind)
        order = to_numpy(pc.sort_indices(ids)).astype(np.int64)
        ascending, repeats = ids.take(to_arrow(order)), np.zeros(len(ids), np.bool_)
        repeats[order[1:]] = to_numpy(pc.equal(ascending[1:], ascending[:-1]))
        for rows, own in zip(batches, pieces, strict=True):
            rows.refuse(
                locate_ids(known, own, kind) >= 0,
                "id",
                "the run already has the node {}. List only new nodes; their edges may lead to "
                "old ones. To change a node's features, embed the complete graph with --whole.",
            )
            rows.refuse(repeats[: len(rows)], "id", "{} is listed twice. Keep one row for it.")
            repeats = repeats[len(rows) :]
        if kind not in self._described or not (transform := stored_transform(self._store, kind)):
            return NewNodes(known, ascending)
        values = NodeTransform(kind, transform).rows(table, self._notes)
        ordered = values.take(order) if isinstance(values, Ragged) else values[order]
        return NewNodes(known, ascending, ordered)

    def from_edges(self, kind: str, batches: dict[Relation, list[Rows]]) -> NewNodes:
        """As in training, for a type that has nothing but ids."""
        known, info = self._store.ids(kind), self._store.node_info(kind)
        ends = [
            self._ids(rows, end, kind)
            for relation, pieces in batches.items()
            for end in ("src", "dst")
            if getattr(relation, end) == kind and not (info.features or info.columns)
            for rows in pieces
        ]
        ids = pc.unique(self._joined(ends, kind))
        ids = ids.filter(to_arrow(locate_ids(known, ids, kind) < 0)).sort()
        if len(ids):
            self._notes.append(
                f"There is no table of new {kind} nodes, so they are taken from the edges: "
                f"{len(ids):,}, such as {ids[0].as_py()!r}."
            )
        return NewNodes(known, ids)

    def edge_rows(self, relation: Relation, table: Table) -> list[Rows]:
        if relation not in self._store.relation:
            hint = suggestion(str(relation), map(str, self._store.relation))
            raise InputError(f"{table.place}: the model knows no relation {relation}. {hint}")
        table = table.noting(self._notes)
        if table.parts and relation in self._view.weighted and "weight" not in table.columns:
            raise InputError(f"{table.place} has no column weight, which the model reads. Add it.")
        return [rows for rows in table.batches(edge_columns(table)) if len(rows)]

    def edges(
        self, relation: Relation, batches: list[Rows], types: dict[str, NewNodes]
    ) -> NewEdges:
        src, dst = (
            np.concatenate([self._find(rows, end, kind, types[kind]) for rows in batches])
            for end, kind in (("src", relation.src), ("dst", relation.dst))
        )
        given = [read_attributes(rows) for rows in batches]
        columns = {name: np.concatenate([each[name] for each in given]) for name in given[0]}
        kept = np.ones(len(src), np.bool_)

        def leave_out(rows: Array, reason: str) -> None:
            if count := np.count_nonzero(kept & rows):
                self._notes.append(f"edges/{relation}: left out {count:,} rows {reason}.")
            kept[rows] = False

        leave_out((src < 0) | (dst < 0), "with an unknown id")
        leave_out(~columns.get("exists", kept), "with exists false")
        if "split" in columns and self._view.edges != "all":
            held = kept & (columns["split"] >= Split.VALID)
            keys = pair_keys(src, dst, relation.src == relation.dst)
            leave_out(held, "whose split is valid or test")
            leave_out(np.isin(keys, keys[held]) & ~np.bool_(self._view.keep_echoes), "like those")
        weights = columns.get("weight", np.ones(len(src), np.float32))
        times = None if self._view.before is None else columns.get("time")
        return NewEdges(src[kept], dst[kept], weights[kept], None if times is None else times[kept])

    def _find(self, rows: Rows, end: str, kind: str, new: NewNodes) -> Nodes:
        ids = read_ids(rows, end)
        stored, added = locate_ids(new.known, ids, kind), locate_ids(new.added, ids, kind)
        nodes = np.where(stored >= 0, new.after(stored), np.append(new.nodes, -1)[added])
        if not self._drop:
            problem = (
                f"{{}} is neither a {kind} node of the run, whose ids look like "
                f"{new.known[0].as_py()!r}, nor a new one. Correct it, or add it to nodes/{kind}."
            )
            rows.refuse(nodes < 0, end, problem)
        return nodes.astype(np.int32)

    def _ids(self, rows: Rows, column: str, kind: str) -> pa.Array:
        ids, known = read_ids(rows, column), self._store.ids(kind)
        if known.type == pa.int64() and ids.type != known.type:
            bad = np.ones(len(ids), np.bool_)
            bad[to_numpy(integers_among(ids)[1])] = False
            problem = (
                f"{{}} is not an integer, and the run's {kind} ids are. Give it an integer id."
            )
            rows.refuse(bad, column, problem)
        return ids.cast(known.type)

    def _joined(self, pieces: Iterable[pa.Array], kind: str) -> pa.Array:
        return pa.concat_arrays([self._store.ids(kind)[:0], *pieces])
