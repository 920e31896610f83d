"""The graph to embed, and how its nodes stand to those that the run knows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from distgraph.arrays import Nodes
from distgraph.models.base import Model
from distgraph.sampling.client import ShardClient
from distgraph.sampling.stages import AttributeMean, Attributes, needed_stages
from distgraph.schema.graph import Relation


class Numbering(Protocol):
    """Of one node type. -1 stands for a node that the other graph lacks."""

    @property
    def nodes(self) -> Nodes:
        """The new ones, ascending."""

    def before(self, nodes: Nodes) -> Nodes: ...

    def after(self, stored: Nodes) -> Nodes: ...

    def ids(self, nodes: Nodes) -> pa.Array: ...


@dataclass(frozen=True)
class Changed:
    client: ShardClient
    types: Mapping[str, Numbering]
    wanted: Mapping[str, Nodes]
    """The nodes to embed, ascending."""
    added: Mapping[Relation, tuple[Nodes, Nodes]] | None
    """The ends of the new edges, unless anything may have changed."""


def types_with_attributes(model: Model) -> set[str]:
    """Those whose features the model reads."""
    return {
        read.path[0].end if isinstance(read, AttributeMean) else stage.node_type
        for stage in needed_stages(model.embeddings.values(), training=False)
        for read in stage.reads
        if isinstance(read, Attributes | AttributeMean)
    }
