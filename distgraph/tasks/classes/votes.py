"""The training labels that walks from a node meet at the far end of a metapath."""

from distgraph.arrays import Array, Nodes
from distgraph.sampling.client import ShardClient
from distgraph.schema.graph import Metapath
from distgraph.tasks.classes.labels import Labels
from distgraph.tasks.nodes.neighbours import TrainingNeighbours


class Votes(TrainingNeighbours):
    def __init__(self, client: ShardClient, labels: Labels, walks: int) -> None:
        super().__init__(client, labels.node_type, labels.train, walks)
        self._codes = labels.codes

    def along(self, path: Metapath, nodes: Nodes) -> tuple[Array, Array]:
        """For each vote, the position in `nodes` that it is for, and its class."""
        voters, met = super().along(path, nodes)
        return voters, self._codes[met]
