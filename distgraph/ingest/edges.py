"""An edge table, checked and turned into node indices on disk."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import DTypeLike

from distgraph.arrays import Nodes
from distgraph.ingest.cells import read_exists, read_floats, read_splits
from distgraph.ingest.ids import read_ids
from distgraph.ingest.nodes import NodeSet
from distgraph.ingest.rows import Rows
from distgraph.ingest.table import Table
from distgraph.schema.graph import Relation, Split
from distgraph.store.edges import HELD_OUT_TYPES, Edges
from distgraph.store.scratch import Columns, Scratch

EDGE_COLUMNS = ("src", "dst", "split", "exists", "weight")
_STORED_TYPES = {"src": np.int32, "dst": np.int32, "split": np.int8, "weight": np.float32}
_UNKNOWN = "dropped {:,} rows with an id that is not in its node table."
_UNUSED = "left out {:,} rows with exists false, because they are neither valid nor test."


def read_edges(
    relation: Relation, table: Table, nodes: Mapping[str, NodeSet], drop: bool, scratch: Scratch
) -> Edges:
    """With `drop`, rows with unknown ids are left out instead of refused."""
    names = [name for name in table.columns if name in EDGE_COLUMNS]
    if unused := [name for name in table.columns if name not in names]:
        table.note(f"left out columns that edges cannot have: {', '.join(unused)}.")
    types: dict[str, DTypeLike] = {n: kind for n, kind in _STORED_TYPES.items() if n in names}
    if drop or "exists" in names:
        types["edge"] = np.int64
    ends = {"src": nodes[relation.src], "dst": nodes[relation.dst]}
    degrees = np.zeros(len(ends["src"]), np.int64), np.zeros(len(ends["dst"]), np.int64)
    held_out = scratch.spool(HELD_OUT_TYPES) if "split" in names else None
    edges = Edges(relation, scratch.spool(types), held_out, degrees)
    first, left_out = 0, Counter[str]()
    for rows in table.batches(names):
        batch = {end: _find_nodes(rows, end, ends[end], drop) for end in ends}
        batch |= _read_attributes(rows)
        if held_out or "edge" in types:
            batch = _set_aside(
                batch | {"edge": np.arange(first, first + len(rows))}, edges, left_out
            )
        edges.spool.append(batch)
        for end, degree in zip(ends, degrees, strict=True):
            np.add.at(degree, batch[end], 1)
        first += len(rows)
    for message, count in sorted(left_out.items()):
        if count:
            table.note(message.format(count))
    if not edges.spool.length:
        table.note(f"the relation {relation} has no edges.")
    return edges


def _find_nodes(rows: Rows, end: str, nodes: NodeSet, drop: bool) -> Nodes:
    found = nodes.dictionary.find(read_ids(rows, end))
    if not drop and nodes.table and found.min() < 0:
        rows.refuse(
            found < 0,
            end,
            f"{{}} is not an id in {nodes.table.place}, "
            f"whose ids look like {nodes.dictionary.ids[0].as_py()!r}. "
            "Add that node, or drop such edges with graph.unknown_ids=drop "
            "(for `distgraph build`, --unknown-ids drop).",
        )
    return found


def _read_attributes(rows: Rows) -> Columns:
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
    return batch


def _set_aside(batch: Columns, edges: Edges, left_out: Counter[str]) -> Columns:
    """Copy valid and test rows to the held-out spool, and return the rows that are edges."""
    known = (batch["src"] >= 0) & (batch["dst"] >= 0)
    exists = batch.setdefault("exists", np.ones(len(known), np.bool_))
    held = np.zeros(len(known), np.bool_)
    if edges.held_out:
        held = known & (batch["split"] >= Split.VALID)
        edges.held_out.append({name: batch[name][held] for name in HELD_OUT_TYPES})
    left_out[_UNKNOWN] += int(np.count_nonzero(~known))
    left_out[_UNUSED] += int(np.count_nonzero(known & ~exists & ~held))
    stored = known & exists
    return batch if stored.all() else {name: values[stored] for name, values in batch.items()}
