"""The nodes of one type: ids, labels and splits. Features are read later, piece by piece."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from distgraph.arrays import Array
from distgraph.errors import InputError
from distgraph.ingest.cells import is_text, read_splits
from distgraph.ingest.dictionary import Finder, IdDictionary, make_dictionary
from distgraph.ingest.feature_columns import NODE_COLUMNS, feature_columns
from distgraph.ingest.feature_settings import FeatureRules
from distgraph.ingest.ids import float_spelling, read_ids
from distgraph.ingest.labels import is_label, join_labels
from distgraph.ingest.sorting import Pile, sorted_ids
from distgraph.ingest.table import Table
from distgraph.ingest.times import read_times
from distgraph.schema.graph import Relation, Split
from distgraph.store import layout
from distgraph.store.buffers import to_arrow, to_numpy
from distgraph.store.crew import Desk
from distgraph.store.fingerprint import ColumnDigest
from distgraph.store.scratch import Block
from distgraph.store.times import Span, join_spans, write_span
from distgraph.store.transforms import Column
from distgraph.store.writer import write_batches, write_file, write_text

MAX_NODES = 2**31 - 1


@dataclass(frozen=True)
class NodeSource:
    """Where a type's nodes are listed."""

    kind: int
    name: str
    table: Table | None
    id_columns: list[tuple[Table, str]]
    """Its table's ids or, without a table, the ends of its edges."""


@dataclass(frozen=True)
class NodeIndex:
    """What reading edges needs of a type."""

    dictionary: IdDictionary
    source: str


@dataclass(frozen=True)
class NodeSet:
    name: str
    dictionary: IdDictionary
    digest: str
    table: Table | None
    target_columns: list[str]
    feature_columns: list[Column]
    training: Block | None
    """`trains`, for each node of a labelled type."""

    @property
    def count(self) -> int:
        return self.dictionary.count

    @property
    def index(self) -> NodeIndex:
        return NodeIndex(self.dictionary, str(self.table.place) if self.table else "the edges")


def node_sources(
    tables: Mapping[str, Table], edge_tables: Mapping[Relation, Table], notes: list[str]
) -> list[NodeSource]:
    """Sorted by name."""
    ends: dict[str, list[tuple[Table, str]]] = {}
    for relation, table in edge_tables.items():
        ends.setdefault(relation.src, []).append((table, "src"))
        ends.setdefault(relation.dst, []).append((table, "dst"))
    for name, table in tables.items():
        if not table.parts:
            raise InputError(
                f"{table.place} has no rows. "
                "Fill it, or remove it to take the nodes from the edges."
            )
        if name not in ends:
            linked = ", ".join(sorted(ends))
            table.noting(notes).note(f"no relation has the type {name}; they have {linked}.")
    columns = ends | {name: [(table, "id")] for name, table in tables.items()}
    return [
        NodeSource(kind, name, tables.get(name), columns[name])
        for kind, name in enumerate(sorted(columns))
    ]


def read_nodes(rules: FeatureRules, desk: Desk, source: NodeSource) -> NodeSet:
    """Writes the type's ids and targets."""
    rows_read, digest = 0, ColumnDigest()

    def id_batches() -> Iterator[pa.Array]:
        nonlocal rows_read
        for table, column in source.id_columns:
            for rows in table.noting(desk.notes).batches([column]):
                rows_read += len(rows)
                yield read_ids(rows, column)

    ids = sorted_ids(id_batches(), desk.private, desk.scratch.bulk_bytes)
    check_count(source.name, ids.length)
    _write_ids(desk.output / layout.ids(source.kind), ids)
    _inspect_ids(source.name, ids, digest, desk.notes)
    dictionary = make_dictionary(ids, desk)
    if source.table is None:
        return NodeSet(source.name, dictionary, digest.hexdigest(), None, [], [], None)
    table, find = source.table.noting(desk.notes), dictionary.finder(desk.scratch)
    if rows_read > ids.length:
        raise _duplicate_error(table, find, ids.length, rows_read - ids.length)
    spans: list[Span] = []
    targets = _targets_by_node(table, find, ids.length, spans)
    if span := join_spans(spans, table.place):
        write_span(desk.output / layout.time_span("nodes", source.kind), span)
    for name, column in targets.items():
        digest.add(name, column)
    if targets:
        write_file(desk.output / layout.targets(source.kind), targets)
    training = desk.scratch.put({"trains": trains(targets)}) if "label" in targets else None
    features = feature_columns(table, source.name, rules)
    return NodeSet(
        source.name, dictionary, digest.hexdigest(), source.table, list(targets), features, training
    )


def read_targets(table: Table, spans: list[Span] | None = None) -> dict[str, pa.Array]:
    """Any labels, `split` and `time`, in table order. `spans` gets those of the times."""
    names = sorted(name for name in table.columns if name in NODE_COLUMNS[1:] or is_label(name))
    labels: dict[str, list[pa.Array]] = {name: [] for name in names if is_label(name)}
    splits, times = [], []
    for rows in table.batches(names) if names else ():
        for name, parts in labels.items():
            parts.append(rows.columns[name])
        if "split" in names:
            splits.append(read_splits(rows))
        if "time" in names:
            times.append(read_times(rows, [] if spans is None else spans))
    targets = {name: join_labels(table, name, parts) for name, parts in labels.items() if parts}
    others = {"split": splits, "time": times}
    return targets | {name: to_arrow(np.concatenate(p)) for name, p in others.items() if p}


def trains(targets: Mapping[str, pa.Array]) -> Array:
    """Which nodes are labelled and, if there is a split, in its training part."""
    labelled = to_numpy(targets["label"].is_valid())
    return labelled & (to_numpy(targets["split"]) == Split.TRAIN if "split" in targets else True)


def check_count(name: str, count: int) -> None:
    if count > MAX_NODES:
        raise InputError(
            f"The node type {name} has more than {MAX_NODES:,} nodes. Divide it into several types."
        )


def _write_ids(path: Path, ids: Pile) -> None:
    if is_text(ids.type):
        write_text(path, "id", ids.length, ids.text_bytes, ids)
    else:
        write_batches(path, {"id": np.int64}, ids.length, ({"id": to_numpy(part)} for part in ids))


def _inspect_ids(name: str, ids: Pile, digest: ColumnDigest, notes: list[str]) -> None:
    odd = None
    for part in ids:
        digest.add("id", part)
        odd = odd or float_spelling(part)
    if odd:
        notes.append(
            f"{name} has ids such as {odd!r}. Ids are kept as written, so 1.0 and 1 are two "
            "nodes. If they are integers, write them in full and without a point."
        )


def _targets_by_node(
    table: Table, find: Finder, count: int, spans: list[Span]
) -> dict[str, pa.Array]:
    if not (targets := read_targets(table, spans)):
        return {}
    row_of_node, first = np.empty(count, np.int32), 0
    for rows in table.batches(["id"]):
        row_of_node[find(read_ids(rows, "id"))] = np.arange(first, first + len(rows))
        first += len(rows)
    return {name: column.take(to_arrow(row_of_node)) for name, column in targets.items()}


def _duplicate_error(table: Table, find: Finder, count: int, repeats: int) -> InputError:
    uses = np.zeros(count, np.int32)
    for rows in table.batches(["id"]):
        np.add.at(uses, find(read_ids(rows, "id")), 1)
    node, places = np.argmax(uses > 1), []
    for rows in table.batches(["id"]):
        ids = read_ids(rows, "id")
        found = np.flatnonzero(find(ids) == node)[:2]
        places += [(rows.where(position), ids[position].as_py()) for position in found]
        if len(places) > 1:
            break
    (first, _), (second, repeated) = places[:2]
    return InputError(
        f"{second}, column id: {repeated!r} is a duplicate of {first}. "
        f"Keep one row for each node (rows that repeat an id: {repeats:,})."
    )
