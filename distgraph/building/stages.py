"""The stages of a build: nodes, edges, partition, features, adjacency."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from distgraph.building.settings import GraphSettings
from distgraph.errors import InputError
from distgraph.ingest.discovery import Inputs
from distgraph.ingest.echoes import mark_echoes
from distgraph.ingest.edges import read_edges
from distgraph.ingest.features import Features
from distgraph.ingest.ids import float_spelling
from distgraph.ingest.nodes import NodeSet, nodes_from_edges, read_nodes
from distgraph.ingest.table import Table
from distgraph.partition.assignment import assign_shards
from distgraph.schema.graph import Relation
from distgraph.store import layout
from distgraph.store.adjacency import write_adjacency, write_held_out
from distgraph.store.edges import Edges
from distgraph.store.features import FeatureWriter
from distgraph.store.fingerprint import Fingerprint
from distgraph.store.manifest import FeatureInfo, Manifest, NodeInfo, RelationInfo
from distgraph.store.placement import Placement
from distgraph.store.scratch import Scratch
from distgraph.store.versions import Draft
from distgraph.store.writer import write_file


def write_build(
    draft: Draft,
    inputs: Inputs,
    settings: GraphSettings,
    shards: int,
    memory: int,
    source: str,
    progress: Callable[[str], None],
) -> Manifest:
    """Write every file but the manifest, which is returned."""
    scratch, notes = Scratch(draft.scratch, memory), list(inputs.notes)
    progress("reading nodes")
    tables = {
        relation: Table(files, ("src", "dst"), scratch.batch_values, notes)
        for relation, files in inputs.edges.items()
    }
    nodes = _read_node_types(inputs, tables, scratch, notes)
    progress("reading edges")
    drop = settings.unknown_ids == "drop"
    relations = [read_edges(r, table, nodes, drop, scratch) for r, table in tables.items()]
    if not any(edges.spool.length for edges in relations):
        raise InputError(f"The graph has no edges. {' '.join(notes)} Add rows to the edge tables.")
    if shards > 1:
        progress("partitioning")
    assignment = assign_shards({n: len(nodes[n]) for n in nodes}, relations, shards, scratch)
    placements = {name: Placement(owner, shards) for name, owner in assignment.owner.items()}
    writer = _GraphWriter(draft.folder, shards, placements, scratch, Fingerprint())
    progress("writing nodes")
    node_infos = [
        writer.write_nodes(kind, members, settings.missing_features)
        for kind, members in enumerate(nodes.values())
    ]
    progress("writing edges")
    relation_infos = [
        writer.write_relation(number, edges, tables[edges.relation])
        for number, edges in enumerate(relations)
    ]
    return Manifest(
        build=draft.name,
        source=source,
        fingerprint=writer.fingerprint.hexdigest(),
        shards=shards,
        nodes=node_infos,
        relations=relation_infos,
        edge_cut=float(assignment.edge_cut),
        shard_edges=assignment.shard_edges,
        notes=list(dict.fromkeys(notes)),  # a table read twice says things twice
        files=draft.finish_files(),
    )


def _read_node_types(
    inputs: Inputs, edge_tables: dict[Relation, Table], scratch: Scratch, notes: list[str]
) -> dict[str, NodeSet]:
    linked = {name for relation in edge_tables for name in (relation.src, relation.dst)}
    nodes = {}
    for name in sorted(linked | set(inputs.nodes)):
        if name in inputs.nodes:
            table = Table(inputs.nodes[name], ("id",), scratch.batch_values, notes)
            nodes[name] = read_nodes(name, table)
            if name not in linked:
                table.note(
                    f"no relation has the type {name}; they have {', '.join(sorted(linked))}."
                )
        else:
            nodes[name] = nodes_from_edges(name, edge_tables)
        if odd := float_spelling(nodes[name].dictionary.ids):
            notes.append(
                f"{name} has ids such as {odd!r}. Ids are kept as written, so 1.0 and 1 are two "
                "nodes. If they are integers, write them in full and without a point."
            )
    return nodes


@dataclass(frozen=True)
class _GraphWriter:
    folder: Path
    shards: int
    placements: dict[str, Placement]
    scratch: Scratch
    fingerprint: Fingerprint

    def write_nodes(self, kind: int, nodes: NodeSet, missing: str) -> NodeInfo:
        fingerprint = self.fingerprint.part(f"nodes/{nodes.name}")
        for name, column in {"id": nodes.dictionary.ids, **nodes.targets}.items():
            fingerprint.add_column(name, column)
        write_file(self.folder / layout.ids(kind), {"id": nodes.dictionary.ids})
        if nodes.targets:
            write_file(self.folder / layout.targets(kind), nodes.targets)
        if self.shards > 1:
            self.placements[nodes.name].write(self.folder / layout.placement(kind))
        features = self._write_features(kind, nodes, missing, fingerprint)
        return NodeInfo(nodes.name, len(nodes), features, list(nodes.targets))

    def _write_features(
        self, kind: int, nodes: NodeSet, missing: str, fingerprint: Fingerprint
    ) -> FeatureInfo | None:
        features = nodes.table and Features(nodes.name, nodes.table, missing)
        if not features or not features.width:
            return None
        sparse = FeatureWriter(
            [self.folder / layout.features(shard, kind) for shard in range(self.shards)],
            self.folder / layout.feature_scaling(kind),
            features.width,
            nodes.row_nodes,
            self.placements[nodes.name],
            self.scratch,
            fingerprint.part(f"features/{features.width}"),
        ).write(features.blocks)
        return FeatureInfo(features.width, sparse, [column.name for column in features.columns])

    def write_relation(self, number: int, edges: Edges, table: Table) -> RelationInfo:
        relation = edges.relation
        held, echoes = mark_echoes(edges, self.scratch)
        if echoes:
            table.note(
                f"{echoes:,} rows repeat or reverse a valid or test edge, "
                "and are kept out of the training graph."
            )
        self._add_to_fingerprint(edges)
        if edges.held_out:
            write_held_out(self.folder / layout.held_out(number), edges.held_out)
        for reverse, node_type in ((False, relation.src), (True, relation.dst)):
            folders = [
                self.folder / layout.adjacency(shard, number, reverse)
                for shard in range(self.shards)
            ]
            write_adjacency(folders, edges, reverse, self.placements[node_type], self.scratch)
        edges.spool.discard()
        forward, backward = (int(degrees.max(initial=0)) for degrees in edges.degrees)
        count = edges.spool.length
        return RelationInfo(
            relation, count, (forward, backward), edges.optional_columns, held + echoes
        )

    def _add_to_fingerprint(self, edges: Edges) -> None:
        fingerprint = self.fingerprint.part(f"edges/{edges.relation}")
        for batch in edges.batches():
            for name, values in batch.items():
                fingerprint.add(name, values)
        for _, batch in edges.held_out.batches() if edges.held_out else ():
            for name, values in batch.items():
                fingerprint.add(f"held-out {name}", values)
