"""Reads a node table's features, and fits their transform unless it is given."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from distgraph.arrays import Array, Nodes
from distgraph.errors import InputError
from distgraph.ingest.dictionary import IdDictionary
from distgraph.ingest.feature_columns import feature_columns
from distgraph.ingest.feature_reader import FeatureReader
from distgraph.ingest.feature_settings import FeatureRules, Missing
from distgraph.ingest.ids import read_ids
from distgraph.ingest.nodes import NodeSet
from distgraph.ingest.table import Table
from distgraph.store.crew import Crew, Desk
from distgraph.store.feature_rows import (
    Encoded,
    FeaturePiece,
    FeatureRows,
    describe,
    keep_features,
)
from distgraph.store.manifest import FeatureInfo
from distgraph.store.scaling import fit_scaling
from distgraph.store.transforms import Column, Transform


def read_features(crew: Crew, nodes: NodeSet, rules: FeatureRules) -> FeatureRows | None:
    saved, table = rules.saved.get(nodes.name), nodes.table
    if saved and table is None:
        raise InputError(
            f"The saved model reads features of {nodes.name}, which has no node table. "
            "Add it, or train a new model."
        )
    if table is None or not nodes.feature_columns:
        return None
    reader = FeatureReader(nodes.name, _with_fills(crew, nodes, table, rules))

    def keep(centred: Array | None) -> list[FeaturePiece]:
        results = crew.map(partial(_keep, reader, nodes.dictionary, centred), table.pieces())
        for remark in reader.remarks(sum((tally for _, tally in results), Counter[str]())):
            table.noting(crew.notes).note(remark)
        return [piece for piece, _ in results]

    if saved:
        transform = replace(saved, columns=reader.columns)
        return FeatureRows(transform, keep(centred_features(saved)), fitted=False)
    pieces = keep(None)
    non_zeros = np.sum([piece.moments.non_zeros for piece in pieces], axis=0)
    sparse = describe(reader.columns, nodes.count, non_zeros.sum()).sparse
    shift, scale = fit_scaling([piece.moments for piece in pieces], reader.columns, sparse)
    transform = Transform(reader.columns, sparse, shift.tolist(), scale.tolist())
    centred = centred_features(transform)
    if centred is not None and (non_zeros[centred] < nodes.count).any():
        pieces = keep(centred)
    return FeatureRows(transform, pieces, fitted=True)


def centred_features(transform: Transform) -> Array | None:
    """Those whose zeros are entries too, as they do not stay zero."""
    centred = np.flatnonzero(transform.shift)
    return centred if transform.sparse and len(centred) else None


def survey_features(
    node_type: str, table: Table, rules: FeatureRules
) -> tuple[FeatureInfo | None, float]:
    """Checks a table as a build would, but embeds no text. Also gives a row's mean non-zeros."""
    if not (columns := feature_columns(table, node_type, rules)):
        return None, 0
    fills = {
        name: missing == "mean"
        for name, missing in _policies(node_type, table, columns, rules).items()
    }
    read = [replace(c, fill=[fills[c.name]] * c.width) if c.name in fills else c for c in columns]
    reader = FeatureReader(node_type, [column for column in read if not column.model])
    seen = non_zeros = 0
    for rows, (numbers, symbols) in reader.encode(table.batches(["id", *reader.names]), Counter()):
        non_zeros += int(np.count_nonzero(numbers)) + (len(symbols.rows) if symbols else 0)
        seen += len(rows)
    non_zeros += seen * sum(column.width for column in columns if column.model)
    return describe(columns, seen, non_zeros), non_zeros / seen


def _policies(
    node_type: str, table: Table, columns: list[Column], rules: FeatureRules
) -> dict[str, Missing]:
    """For the columns that are to be filled in, and have nothing to fill with yet."""
    chosen = rules.chosen(node_type, table.columns)
    policies = {
        c.name: (chosen[c.name].missing if c.name in chosen else None) or rules.missing
        for c in columns
        if c.is_numeric and not c.fill
    }
    return {name: missing for name, missing in policies.items() if missing != "refuse"}


def _with_fills(crew: Crew, nodes: NodeSet, table: Table, rules: FeatureRules) -> list[Column]:
    columns = nodes.feature_columns
    policies = _policies(nodes.name, table, columns, rules)
    fills = {c.name: [0.0] * c.width for c in columns if c.name in policies}
    if averaged := [column for column in columns if policies.get(column.name) == "mean"]:
        task = partial(_finite_sums, FeatureReader(nodes.name, averaged))
        sums, counts = np.sum(crew.map(task, table.pieces()), axis=0)
        means = (sums / np.maximum(counts, 1)).astype(np.float32)
        parts = np.split(means, np.cumsum([column.width for column in averaged[:-1]], dtype=int))
        fills |= {c.name: part.tolist() for c, part in zip(averaged, parts, strict=True)}
    return [replace(c, fill=fills[c.name]) if c.name in fills else c for c in columns]


def _finite_sums(reader: FeatureReader, _desk: Desk, table: Table) -> Array:
    """Each column's sum of finite values, then their count."""
    sums, counts = np.zeros((2, sum(column.width for column in reader.columns)))
    for block in map(reader.numbers, table.batches(reader.names)):
        finite = np.isfinite(block)
        counts += finite.sum(axis=0)
        # A running sum adds row after row, so batch boundaries cannot change its rounding.
        sums = np.vstack([sums, np.where(finite, block, 0)]).cumsum(axis=0)[-1]
    return np.stack([sums, counts])


def _keep(
    reader: FeatureReader, dictionary: IdDictionary, centred: Array | None, desk: Desk, table: Table
) -> tuple[FeaturePiece, Counter[str]]:
    find, tally = dictionary.finder(desk.scratch), Counter[str]()

    def batches() -> Iterator[tuple[Nodes, Encoded]]:
        read = table.noting(desk.notes).batches(["id", *reader.names])
        for rows, encoded in reader.encode(read, tally):
            nodes = find(read_ids(rows, "id"))
            rows.refuse(nodes < 0, "id", "the table changed while it was read. Build again.")
            yield nodes, encoded

    width = sum(column.width for column in reader.columns)
    return keep_features(batches(), width, centred, desk.scratch), tally
