"""An edge table, checked and turned into node indices on disk."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from distgraph.arrays import Nodes
from distgraph.ingest.cells import read_exists, read_floats, read_splits
from distgraph.ingest.dictionary import Finder
from distgraph.ingest.edge_labels import LabelCoder, find_coder
from distgraph.ingest.ids import read_ids
from distgraph.ingest.nodes import NodeIndex, NodeSet
from distgraph.ingest.rows import Rows
from distgraph.ingest.table import Table
from distgraph.ingest.times import read_times
from distgraph.schema.graph import Relation, Split
from distgraph.store.crew import Crew, Desk
from distgraph.store.edges import HELD_OUT_TYPES, OPTIONAL_TYPES, EdgePiece, Edges
from distgraph.store.scratch import Block, BlockWriter, Columns
from distgraph.store.times import Span, join_spans

EDGE_COLUMNS = ("src", "dst", "split", "exists", "weight", "time", "label")
_UNKNOWN = "dropped {:,} rows with an id that is not in its node table."
_UNUSED = "left out {:,} rows with exists false, because they are neither valid nor test."


def read_edges(
    crew: Crew, relation: Relation, table: Table, nodes: Mapping[str, NodeSet], drop: bool
) -> Edges:
    """With `drop`, rows with unknown ids are left out instead of refused."""
    table = table.noting(crew.notes)
    names = edge_columns(table)
    ends = {"src": nodes[relation.src].index, "dst": nodes[relation.dst].index}
    coder = find_coder(crew, table) if "label" in names else LabelCoder(None)
    results = crew.map(partial(_read_piece, names, ends, coder, drop), table.pieces())
    span = join_spans((span for *_, spans in results for span in spans), table.place)
    pieces, first_row, left_out = [], 0, Counter[str]()
    for piece, rows, dropped, _ in results:
        pieces.append(replace(piece, first_row=first_row))
        first_row += rows
        left_out += dropped
    for message, count in sorted(left_out.items()):
        table.note(message.format(count))
    counts = [(end, index.dictionary.count) for end, index in ends.items()]
    degrees = dict(zip(ends, crew.map(partial(_count_degrees, pieces), counts), strict=True))
    optional = [name for name in OPTIONAL_TYPES if name in names]
    edges = Edges(relation, optional, pieces, degrees, crew.scratch, span, coder.classes)
    if not edges.count:
        table.note(f"the relation {relation} has no edges.")
    return edges


def edge_columns(table: Table) -> list[str]:
    if unused := [name for name in table.columns if name not in EDGE_COLUMNS]:
        table.note(f"left out columns that edges cannot have: {', '.join(unused)}.")
    return [name for name in table.columns if name in EDGE_COLUMNS]


def _read_piece(
    names: list[str],
    ends: dict[str, NodeIndex],
    coder: LabelCoder,
    drop: bool,
    desk: Desk,
    table: Table,
) -> tuple[EdgePiece, int, Counter[str], list[Span]]:
    """Also returns the number of rows, of those left out by cause, and the spans of the times."""
    stored = ["src", "dst", *(name for name in OPTIONAL_TYPES if name in names)]
    stored += ["edge"] if drop or "exists" in names else []
    finders = {end: index.dictionary.finder(desk.scratch) for end, index in ends.items()}
    edges, held_out = BlockWriter(desk.scratch), BlockWriter(desk.scratch)
    first, left_out, spans = 0, Counter[str](), list[Span]()
    for rows in table.noting(desk.notes).batches(names):
        batch: Columns = {
            end: _find_nodes(rows, end, ends[end], finders[end], drop) for end in ends
        }
        batch |= read_attributes(rows, spans)
        if "label" in names:
            batch["label"] = coder.read(rows)
        if "split" in stored or "edge" in stored:
            batch["edge"] = np.arange(first, first + len(rows))
            batch = _set_aside(batch, held_out, left_out)
        edges.append({name: batch[name] for name in stored})
        first += len(rows)
    return EdgePiece(edges.finish(), held_out.finish()), first, left_out, spans


def _count_degrees(pieces: list[EdgePiece], desk: Desk, nodes: tuple[str, int]) -> Block:
    end, count = nodes
    degrees = np.zeros(count, np.int64)
    for block in (block for piece in pieces for block in piece.blocks):
        np.add.at(degrees, block.read(end)[end], 1)
    narrow = degrees.max(initial=0) < 2**31
    return desk.scratch.put({"degree": degrees.astype(np.int32) if narrow else degrees})


def _find_nodes(rows: Rows, end: str, nodes: NodeIndex, find: Finder, drop: bool) -> Nodes:
    found = find(read_ids(rows, end))
    if not drop and found.min() < 0:
        rows.refuse(
            found < 0,
            end,
            f"{{}} is not an id in {nodes.source}, "
            f"whose ids look like {nodes.dictionary.first!r}. "
            "Add that node, or drop such edges with graph.unknown_ids=drop "
            "(for `distgraph build`, --unknown-ids drop).",
        )
    return found


def read_attributes(rows: Rows, spans: list[Span] | None = None) -> Columns:
    """All but the labels. `spans` gets that of the times."""
    batch: Columns = {}
    if "split" in rows.columns:
        batch["split"] = read_splits(rows)
    if "exists" in rows.columns:
        exists = read_exists(rows)
        if "split" in batch:
            problem = "a valid or test row must say whether the edge exists. Write true or false."
            rows.refuse((exists < 0) & (batch["split"] >= Split.VALID), "exists", problem)
        batch["exists"] = exists != 0
    if "weight" in rows.columns:
        weight = batch["weight"] = read_floats(rows, "weight", rows.columns["weight"])
        bad = ~(np.isfinite(weight) & (weight >= 0)) & batch.get("exists", True)
        rows.refuse(bad, "weight", "{} is not a weight. Write a finite number, 0 or more.")
    if "time" in rows.columns:
        batch["time"] = read_times(rows, [] if spans is None else spans, batch.get("exists", True))
    return batch


def _set_aside(batch: Columns, held_out: BlockWriter, left_out: Counter[str]) -> Columns:
    """Copy valid and test rows to the held-out blocks, and return the rows that are edges."""
    known = (batch["src"] >= 0) & (batch["dst"] >= 0)
    exists = batch.setdefault("exists", np.ones(len(known), np.bool_))
    held = np.zeros(len(known), np.bool_)
    if "split" in batch:
        held = known & (batch["split"] >= Split.VALID)
        held_out.append({name: batch[name][held] for name in HELD_OUT_TYPES})
    left_out[_UNKNOWN] += int(np.count_nonzero(~known))
    left_out[_UNUSED] += int(np.count_nonzero(known & ~exists & ~held))
    stored = known & exists
    return batch if stored.all() else {name: values[stored] for name, values in batch.items()}
