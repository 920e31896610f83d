"""What a sample of the tables shows, and what each column will be used as."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.building.settings import GraphSettings
from distgraph.building.survey import sampled_tables, survey_ends
from distgraph.building.transforms import feature_rules
from distgraph.errors import InputError
from distgraph.ingest.edges import EDGE_COLUMNS
from distgraph.ingest.feature_columns import NODE_COLUMNS, feature_columns
from distgraph.ingest.labels import is_label
from distgraph.ingest.nodes import read_targets
from distgraph.ingest.rows import shorten
from distgraph.ingest.samples import Sample
from distgraph.ingest.table import Table
from distgraph.schema.graph import Relation
from distgraph.starting.pairs import Overlap, Pairs, count_pairs, overlaps
from distgraph.store.buffers import to_numpy

UNUSED = "not used"
_SAMPLES = 8
"""A lone edge table is read this many times as far as by `distgraph plan`."""


@dataclass(frozen=True)
class Summary:
    nodes: dict[str, int]
    tasks: dict[str, str]
    """For each type with labels, the task that fits them."""
    pairs: dict[Relation, Pairs]
    overlaps: dict[Relation, Overlap]
    edge_columns: dict[Relation, list[str]]
    uses: dict[str, dict[str, str]]
    """By table and by the file's name for a column."""
    notes: list[str]


def summarise(settings: GraphSettings) -> Summary:
    notes: list[str] = []
    nodes, tasks, uses = {}, {}, {}
    with sampled_tables(settings, notes, _SAMPLES) as (tables, samples):
        rules = feature_rules(settings, tables.nodes)
        for source in tables.nodes:
            if source.table is None:
                nodes[source.name] = survey_ends(source, samples).info.count
                continue
            sample = samples[source.table]
            nodes[source.name] = sample.rows
            columns = feature_columns(sample.table, source.name, rules)
            features = {c.name: f"{c.kind} feature" for c in columns}
            roles = {c: c for c in sample.table.columns if c in NODE_COLUMNS or is_label(c)}
            uses[source.name] = _uses(sample.table, roles | features)
            if task := _fitting_task(sample):
                tasks[source.name] = task
        pairs = {r: count_pairs(r, samples[table]) for r, table in tables.edges.items()}
        for relation, table in tables.edges.items():
            uses[str(relation)] = _uses(table, {c: c for c in (*EDGE_COLUMNS, "relation")})
    if not any(found.edges for found in pairs.values()):
        raise InputError(f"The tables in {settings.tables} have no edges. Add rows to them.")
    edge_columns = {relation: table.columns for relation, table in tables.edges.items()}
    notes = list(dict.fromkeys(notes))
    return Summary(nodes, tasks, pairs, overlaps(pairs), edge_columns, uses, notes)


def _uses(table: Table, known: dict[str, str]) -> dict[str, str]:
    renamed = table.parts[0].renamed if table.parts else {}
    names = dict.fromkeys([*table.columns, *renamed])
    return {shorten(renamed.get(name, name)): known.get(name, UNUSED) for name in names}


def _fitting_task(sample: Sample) -> str | None:
    labels = read_targets(sample.table).get("label", pa.nulls(0)).drop_null()
    if pa.types.is_nested(labels.type):
        return "multi-label-classification"
    if len(labels) == 0 or (classes := len(pc.unique(labels))) < 2:
        return None
    if not (pa.types.is_floating(labels.type) or pa.types.is_integer(labels.type)):
        return "node-classification"
    values = to_numpy(labels)
    are_classes = (values == np.floor(values)).all() and classes <= max(20, len(labels) // 10)
    return "node-classification" if are_classes else "node-regression"
