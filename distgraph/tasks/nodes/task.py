"""The base of tasks that predict a node's label from its embedding, with a linear head."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import pyarrow as pa
import torch
from torch import nn

from distgraph.arrays import Array, Floats, Nodes, chunks
from distgraph.nn.group import Group
from distgraph.nn.rows import NodeRows
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import keyed_subset
from distgraph.schema.graph import Relation
from distgraph.store.buffers import to_arrow
from distgraph.tasks.base import MOST_VALIDATED, Batch, Predict, Task
from distgraph.tasks.nodes.splits import LabelColumn, NodeSettings, NodeSplit

OUTPUTS_AT_ONCE = 1 << 22
ROWS_AT_ONCE = 1 << 18


class NodeTask(Task):
    batches_repeat = True

    split: NodeSplit
    outputs: int
    """How many numbers the head gives for a node."""

    def __init__(self, settings: NodeSettings, client: ShardClient, group: Group) -> None:
        """A subclass reads `column`, and then calls `use_labels`."""
        self.column = LabelColumn.of(settings, client.store)
        self.target = self.column.node_type
        super().__init__(msgspec.structs.replace(settings, target=self.target), client, group)

    def use_labels(self, labelled: Array, outputs: int, validated: int = MOST_VALIDATED) -> None:
        self.split, self.outputs = self.column.split(labelled, self.settings), outputs
        self.train_size = len(self.split.train)
        self._valid = keyed_subset(self.split.valid, validated, "valid")

    def label_table(self, vectors: Floats) -> dict[str, pa.Array]:
        """The prediction columns of the nodes that have these embeddings."""
        raise NotImplementedError

    def truth(self, nodes: Nodes) -> torch.Tensor:
        """What the loss compares the head's outputs with."""
        raise NotImplementedError

    @classmethod
    def embedded_types(cls, settings: Any, client: ShardClient) -> list[str]:
        return [LabelColumn.of(settings, client.store).node_type]

    @property
    def valid_size(self) -> int:
        return len(self._valid)

    def attach(self, width: int, relations: Sequence[Relation]) -> None:
        linear = nn.Linear(width * max(1, len(relations)), self.outputs)
        self.head = nn.Sequential(nn.Flatten(), linear)

    def batch_size(self, given: int | None, *, whole: bool) -> int:
        return given or (self.train_size if whole else 1024)

    def train_batch(self, examples: Array, key: int) -> Batch:
        return self._labelled_batch(self.split.train[examples])

    def valid_batch(self, examples: Array) -> Batch:
        return self._labelled_batch(self._valid[examples])

    def head_outputs(self, vectors: Floats) -> Iterator[torch.Tensor]:
        """Piece by piece."""
        device = next(self.parameters()).device
        for part in chunks(vectors, max(1, OUTPUTS_AT_ONCE // self.outputs)):
            yield self.head(torch.tensor(part, device=device)).detach()

    def write_predictions(self, rows: NodeRows, predict: Predict, *hints: Array) -> None:
        """`hints` have an item for each of this worker's nodes, and go on to `label_table`."""
        ids = self.client.store.ids(self.target)
        pieces = (chunks(each, ROWS_AT_ONCE) for each in (rows.nodes, rows.local, *hints))
        for nodes, *given in zip(*pieces, strict=True):
            columns = {"id": ids.take(to_arrow(nodes)), **self.label_table(*given)}
            predict(self.target, pa.table(columns))

    def own(self, nodes: Nodes) -> Nodes:
        """Those whose final embeddings this worker holds."""
        return nodes[nodes % self.group.size == self.group.rank]

    def _labelled_batch(self, nodes: Nodes) -> Batch:
        nodes = nodes[self.nearby_share(self.target, nodes)]
        return Batch({self.target: nodes}, len(nodes), self.truth(nodes))
