"""The nodes of one type: ids, labels and splits. Features are read later, as a stream."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.arrays import Nodes
from distgraph.errors import InputError
from distgraph.ingest.cells import is_text, read_splits
from distgraph.ingest.dictionary import IdDictionary
from distgraph.ingest.ids import distinct_ids, join_ids, read_ids
from distgraph.ingest.labels import join_labels
from distgraph.ingest.table import Table
from distgraph.schema.graph import Relation
from distgraph.store.buffers import to_arrow, to_numpy

MAX_NODES = 2**31 - 1
NODE_COLUMNS = ("id", "label", "split")


@dataclass(frozen=True)
class NodeSet:
    name: str
    dictionary: IdDictionary
    targets: dict[str, pa.Array] = field(default_factory=dict)
    """`label` and `split` by node index, where the table has them."""
    table: Table | None = None
    row_nodes: Nodes = field(default_factory=lambda: np.empty(0, np.int32))
    """The node index of each table row."""

    def __len__(self) -> int:
        return len(self.dictionary.ids)


def read_nodes(name: str, table: Table) -> NodeSet:
    id_parts, labels, splits, count = [], [], [], 0
    for rows in table.batches([column for column in NODE_COLUMNS if column in table.columns]):
        count += len(rows)
        _check_count(name, count)
        id_parts.append(read_ids(rows, "id"))
        if "label" in rows.columns:
            labels.append(rows.columns["label"])
        if "split" in rows.columns:
            splits.append(read_splits(rows))
    if not count:
        raise InputError(
            f"{table.place} has no rows. Fill it, or remove it to take the nodes from the edges."
        )
    ids = join_ids(id_parts)
    order = pc.sort_indices(ids) if is_text(ids.type) else to_arrow(np.argsort(to_numpy(ids)))
    ordered = ids.take(order)
    repeats = np.flatnonzero(to_numpy(pc.equal(ordered[1:], ordered[:-1])))
    if len(repeats):
        raise _duplicate_error(table, ordered.slice(repeats[0], 1), len(repeats))
    row_nodes = np.empty(count, np.int32)
    row_nodes[to_numpy(order)] = np.arange(count, dtype=np.int32)
    targets = {}
    if labels:
        targets["label"] = join_labels(table, labels).take(order)
    if splits:
        targets["split"] = to_arrow(np.concatenate(splits)).take(order)
    return NodeSet(name, IdDictionary(ordered), targets, table, row_nodes)


def nodes_from_edges(name: str, tables: dict[Relation, Table]) -> NodeSet:
    ends = [
        (table, end)
        for relation, table in tables.items()
        for end, node_type in (("src", relation.src), ("dst", relation.dst))
        if node_type == name
    ]
    ids = distinct_ids(read_ids(rows, end) for table, end in ends for rows in table.batches([end]))
    _check_count(name, len(ids))
    return NodeSet(name, IdDictionary(ids))


def _check_count(name: str, count: int) -> None:
    if count > MAX_NODES:
        raise InputError(
            f"The node type {name} has more than {MAX_NODES:,} nodes. Divide it into several types."
        )


def _duplicate_error(table: Table, repeated: pa.Array, count: int) -> InputError:
    dictionary, places = IdDictionary(repeated), []
    for rows in table.batches(["id"]):
        found = np.flatnonzero(dictionary.find(read_ids(rows, "id")) == 0)
        places += [rows.where(position) for position in found[:2]]
        if len(places) > 1:
            break
    return InputError(
        f"{places[1]}, column id: {repeated[0].as_py()!r} is a duplicate of {places[0]}. "
        f"Keep one row for each node (rows that repeat an id: {count:,})."
    )
