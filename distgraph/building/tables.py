"""Opens every table, which checks its files' names and columns."""

from dataclasses import dataclass

from distgraph.ingest.discovery import Inputs
from distgraph.ingest.nodes import NodeSource, node_sources
from distgraph.ingest.table import Table
from distgraph.schema.graph import Relation


@dataclass(frozen=True)
class Tables:
    nodes: list[NodeSource]
    edges: dict[Relation, Table]


def open_tables(inputs: Inputs, batch_values: int, notes: list[str]) -> Tables:
    edges = {r: Table(files, ("src", "dst"), batch_values) for r, files in inputs.edges.items()}
    nodes = {name: Table(files, ("id",), batch_values) for name, files in inputs.nodes.items()}
    return Tables(node_sources(nodes, edges, notes), edges)
