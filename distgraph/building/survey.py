"""Checks a sample of the tables and estimates their store, without building it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.building.build import check_shards
from distgraph.building.inputs import find_inputs
from distgraph.building.memory import memory_budget
from distgraph.building.settings import GraphSettings
from distgraph.building.sifting import Sieve, in_this_process, sift
from distgraph.building.tables import Tables, open_tables
from distgraph.building.transforms import feature_rules
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.ingest.edges import edge_columns, read_attributes
from distgraph.ingest.feature_settings import FeatureRules
from distgraph.ingest.features import survey_features
from distgraph.ingest.ids import read_ids
from distgraph.ingest.nodes import NodeSource, check_count, read_targets, trains
from distgraph.ingest.samples import Sample, estimate_distinct, joined_ids, sample_table
from distgraph.ingest.table import Table
from distgraph.schema.graph import Relation, Split
from distgraph.store.edges import OPTIONAL_TYPES
from distgraph.store.manifest import Manifest, NodeInfo, RelationInfo
from distgraph.store.sizes import NodeSizes, RelationSizes, store_bytes

_BATCH_VALUES = 1 << 18
_ALL_EDGE_SAMPLES = 8
"""Many edge tables share so many samples, which bounds time and memory."""


@dataclass(frozen=True)
class Survey:
    manifest: Manifest
    """With estimated counts and no files. Its `edge_cut` is that of a random partition, which is
    the worst case, and its `max_degree` is the mean degree, which is the least it can be."""
    training_nodes: dict[str, int]
    """For each type with labels: its labelled nodes, in the train split if there is one."""
    feature_bytes: dict[str, int]
    """For each type with features, as stored."""
    shard_bytes: int
    """The edges and features of one shard, on average."""
    common_bytes: int
    """The files that belong to no shard: ids, labels, placement and held-out edges."""

    @property
    def store_bytes(self) -> int:
        return self.shard_bytes * self.manifest.shards + self.common_bytes


def survey(settings: GraphSettings, shards: int) -> Survey:
    """Raises InputError as a build would, for all but unknown ids, repeats and unsampled rows."""
    if settings.tables is None:
        raise InputError("Surveying a graph needs graph.tables. Set it.")
    check_shards(shards)
    memory_budget(settings.memory)
    notes: list[str] = []
    with sampled_tables(settings, notes) as (tables, samples):
        rules = feature_rules(settings, tables.nodes)
        nodes = [
            _survey_table(source.name, samples[source.table], rules)
            if source.table
            else survey_ends(source, samples)
            for source in tables.nodes
        ]
        counts = {sizes.info.name: sizes.info.count for sizes in nodes}
        for name, count in counts.items():
            check_count(name, count)
        relations = [_survey_relation(r, samples[t], counts) for r, t in tables.edges.items()]
    manifest = _manifest(nodes, relations, shards, notes)
    return Survey(
        manifest,
        {n.info.name: n.training_nodes for n in nodes if "label" in n.info.columns},
        {n.info.name: n.feature_bytes for n in nodes if n.info.features},
        *store_bytes(nodes, relations, shards),
    )


@contextmanager
def sampled_tables(
    settings: GraphSettings, notes: list[str], most: float = 1
) -> Iterator[tuple[Tables, dict[Table, Sample]]]:
    """The tables as a build would open them, and a sample of each, of up to `most` usual ones."""
    inputs, samples = find_inputs(settings, Place.at(str(settings.tables))), {}
    notes += inputs.notes
    edge_scale = min(most, _ALL_EDGE_SAMPLES / len(inputs.edges))

    def divide(table: Table, sieve: Sieve) -> dict[str, Table]:
        sample = sample_table(table.noting(notes), edge_scale if table.is_of_edges else 1)
        if sieve.passes_all:
            samples[table] = sample
            return {sieve.name: table}
        sifted = sift(share, notes, sample.table, sieve)
        if sieve.by_relation and sifted.rows_read < sample.rows:
            sample.table.note("a relation that is in none of the sampled rows is not shown.")
        for name, rows in sifted.tables.items():
            samples[rows] = Sample(rows, sifted.kept[name] * sample.rows // (sifted.rows_read or 1))
        return sifted.tables

    with in_this_process(notes) as share:
        yield open_tables(inputs, _BATCH_VALUES, notes, divide, settings.sample), samples


def _manifest(
    nodes: list[NodeSizes], relations: list[RelationSizes], shards: int, notes: list[str]
) -> Manifest:
    edges = sum(sizes.info.count for sizes in relations)
    if not edges:
        raise InputError("The graph has no edges. Add rows to the edge tables.")
    return Manifest(
        build="",
        source="",
        fingerprint="",
        shards=shards,
        nodes=[sizes.info for sizes in nodes],
        relations=[sizes.info for sizes in relations],
        edge_cut=1 - 1 / shards,
        shard_edges=[(edges + shard) // shards for shard in range(shards)],
        notes=list(dict.fromkeys(notes)),
        files={},
    )


def _survey_table(name: str, sample: Sample, rules: FeatureRules) -> NodeSizes:
    targets = read_targets(sample.table)
    features, non_zeros = survey_features(name, sample.table, rules)
    node_bytes = sum(map(_mean_bytes, [_ids(sample, "id"), *targets.values()]))
    training = round(trains(targets).mean() * sample.rows) if "label" in targets else 0
    info = NodeInfo(name, sample.rows, features, list(targets))
    return NodeSizes(info, node_bytes, round(non_zeros * sample.rows), training)


def survey_ends(source: NodeSource, samples: dict[Table, Sample]) -> NodeSizes:
    """A type without a table has at least the nodes of its largest column of edge ends."""
    count, seen = 0, []
    for table, end in source.id_columns:
        ids = _ids(samples[table], end)
        count = max(count, estimate_distinct(ids, samples[table].rows))
        seen.append(pc.unique(ids))
    distinct = pc.unique(joined_ids(seen))
    info = NodeInfo(source.name, max(count, len(distinct)), None, [])
    return NodeSizes(info, _mean_bytes(distinct), 0, 0)


def _survey_relation(relation: Relation, sample: Sample, counts: dict[str, int]) -> RelationSizes:
    names = edge_columns(sample.table)
    seen, totals = 0, np.zeros(3)
    for rows in sample.table.batches(names):
        for end in ("src", "dst"):
            read_ids(rows, end)
        batch = read_attributes(rows)
        exists = batch.get("exists", np.ones(len(rows), np.bool_))
        held = batch.get("split", np.zeros(len(rows), np.int8)) >= Split.VALID
        totals += exists.sum(), (exists & held).sum(), held.sum()
        seen += len(rows)
    count, hidden, held_rows = (round(total * sample.rows / (seen or 1)) for total in totals)
    forward, reverse = (-(-count // (counts[name] or 1)) for name in (relation.src, relation.dst))
    optional = [name for name in OPTIONAL_TYPES if name in names]
    return RelationSizes(
        RelationInfo(relation, count, (forward, reverse), optional, hidden), held_rows
    )


def _ids(sample: Sample, column: str) -> pa.Array:
    return joined_ids([read_ids(rows, column) for rows in sample.table.batches([column])])


def _mean_bytes(column: pa.Array) -> float:
    return column.nbytes / (len(column) or 1)
