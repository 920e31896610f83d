"""The stages of a build: nodes, features, edges, partition, then each shard's files.

This only hands out tasks. They exchange their data through scratch blocks, not through here.
"""

from collections.abc import Callable
from functools import partial

from distgraph.building.settings import GraphSettings
from distgraph.building.tables import dividing, open_tables
from distgraph.building.transforms import feature_rules
from distgraph.errors import InputError
from distgraph.ingest.discovery import Inputs
from distgraph.ingest.edges import read_edges
from distgraph.ingest.features import read_features
from distgraph.ingest.nodes import NodeSet, read_nodes
from distgraph.ingest.table import Table
from distgraph.partition.assignment import NodeLoads, assign_shards
from distgraph.store.adjacency import write_relation
from distgraph.store.crew import Crew, Desk
from distgraph.store.edges import EdgePiece, Edges
from distgraph.store.feature_rows import FeatureRows
from distgraph.store.features import write_features
from distgraph.store.fingerprint import digest_of, row_digest
from distgraph.store.manifest import Manifest, NodeInfo, RelationInfo
from distgraph.store.placement import Placement


def write_build(
    crew: Crew,
    inputs: Inputs,
    settings: GraphSettings,
    shards: int,
    source: str,
    progress: Callable[[str], None],
) -> Manifest:
    """Write every file but the manifest, which is returned."""
    progress("reading nodes")
    divide = dividing(crew.part("sifted").map, crew.notes)
    tables = open_tables(inputs, crew.scratch.batch_values, crew.notes, divide, settings.sample)
    rules = feature_rules(settings, tables.nodes)
    nodes = {found.name: found for found in crew.map(partial(read_nodes, rules), tables.nodes)}
    features = [
        read_features(_for_type(crew, kind), members, rules)
        for kind, members in enumerate(nodes.values())
    ]
    progress("reading edges")
    relations = [
        read_edges(crew.part(f"edges-{n}"), relation, table, nodes, settings.unknown_ids == "drop")
        for n, (relation, table) in enumerate(tables.edges.items())
    ]
    if not any(edges.count for edges in relations):
        notes = " ".join(crew.notes)
        raise InputError(f"The graph has no edges. {notes} Add rows to the edge tables.")
    types = list(zip(nodes.values(), features, strict=True))
    fingerprint = _fingerprint(crew, types, relations)
    if shards > 1:
        progress("partitioning")
    loads = [
        NodeLoads(members.name, members.count, rows, members.training) for members, rows in types
    ]
    assignment = assign_shards(crew, loads, relations, shards)
    progress("writing nodes")
    node_infos = [
        _write_type(_for_type(crew, kind), kind, members, rows, assignment.placements[members.name])
        for kind, (members, rows) in enumerate(types)
    ]
    progress("writing edges")
    relation_infos = [
        _write_edges(crew, n, edges, table, assignment.placements)
        for n, (edges, table) in enumerate(zip(relations, tables.edges.values(), strict=True))
    ]
    return Manifest(
        build=crew.draft.name,
        source=source,
        fingerprint=fingerprint,
        shards=shards,
        nodes=node_infos,
        relations=relation_infos,
        edge_cut=assignment.edge_cut,
        shard_edges=assignment.shard_edges,
        notes=list(dict.fromkeys(crew.notes)),  # a table read twice says things twice
        files=dict(sorted(crew.files.items())),
    )


def _for_type(crew: Crew, kind: int) -> Crew:
    return crew.part(f"nodes-{kind}")


def _write_type(
    crew: Crew, kind: int, nodes: NodeSet, features: FeatureRows | None, placement: Placement
) -> NodeInfo:
    if features:
        write_features(crew, kind, features, placement)
        crew.scratch.discard()
    return NodeInfo(
        nodes.name, nodes.count, features.info if features else None, nodes.target_columns
    )


def _write_edges(
    crew: Crew, number: int, edges: Edges, table: Table, placements: dict[str, Placement]
) -> RelationInfo:
    info, echoes = write_relation(crew, number, edges, placements)
    if echoes:
        table.noting(crew.notes).note(
            f"{echoes:,} rows repeat or reverse a valid or test edge, "
            "and are kept out of the training graph."
        )
    return info


def _fingerprint(
    crew: Crew, types: list[tuple[NodeSet, FeatureRows | None]], relations: list[Edges]
) -> str:
    parts: list[object] = []
    for nodes, features in types:
        parts.append((nodes.name, nodes.digest, features and features.digest))
    for edges in relations:
        parts.append((str(edges.relation), sum(crew.map(_digest_edges, edges.pieces)) % 2**64))
    return digest_of(parts)


def _digest_edges(_desk: Desk, piece: EdgePiece) -> int:
    total = sum(row_digest(batch.pop("edge"), batch) for batch in piece.batches())
    for batch in piece.held_out_batches():
        rows = batch.pop("edge")
        total += row_digest(rows, {f"held-out {name}": values for name, values in batch.items()})
    return total
