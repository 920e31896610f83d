"""The base of tasks that predict a node's label from its embedding, with a linear head."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
import pyarrow as pa
import torch
from torch import nn

from distgraph.arrays import Array, Floats, Nodes, chunks
from distgraph.nn.group import Group
from distgraph.nn.rows import NodeRows
from distgraph.sampling.client import ShardClient
from distgraph.sampling.hiding import Hidden
from distgraph.sampling.keys import keyed_subset
from distgraph.schema.graph import Relation
from distgraph.store.buffers import to_arrow
from distgraph.tasks.base import MOST_VALIDATED, Batch, Predict, Task
from distgraph.tasks.link_prediction import edges_in_batch
from distgraph.tasks.nodes.splits import LabelColumn, NodeSettings, NodeSplit
from distgraph.tasks.nodes.times import NodeTimeSplit, nodes_by_time
from distgraph.tasks.time_split import unused_times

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
        by_time = nodes_by_time(settings, client, self.target)
        resolved = msgspec.structs.replace(settings, target=self.target, by_time=by_time)
        super().__init__(resolved, client, group)
        self.time_split: NodeTimeSplit | None = None

    def use_labels(self, labelled: Array, outputs: int, validated: int = MOST_VALIDATED) -> None:
        if self.settings.by_time:
            self.time_split = timed = NodeTimeSplit(
                self.settings, self.client, self.target, labelled
            )
            self.client, self.final_client, self.split = (
                timed.training,
                timed.everything,
                timed.split,
            )
            self.notes += timed.notes
        else:
            self.split = self.column.split(labelled, self.settings)
            self.notes += unused_times(self.client)
        self.train_size, self.outputs = len(self.split.train), outputs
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
        if self.time_split:
            return edges_in_batch(self.train_size, given, whole=whole)
        return given or (self.train_size if whole else 1024)

    def pick(self, key: int, number: int, size: int) -> Array:
        pick = self.time_split.pick if self.time_split else super().pick
        return pick(key, number, size)

    def train_batch(self, examples: Array, key: int) -> Batch:
        if self.time_split:
            return self._labelled_batch(*self.time_split.batch(examples))
        return self._labelled_batch(self.split.train[examples], Hidden())

    def valid_batch(self, examples: Array) -> Batch:
        return self._labelled_batch(self._valid[examples], self.graph_for("valid").hidden)

    def graph_for(self, role: str) -> ShardClient:
        """What valid or test nodes are judged on."""
        return self.time_split.graph_for(role) if self.time_split else self.client

    def judged_rows(self, embeddings: Mapping[str, NodeRows]) -> NodeRows:
        """The vectors behind scores and predictions. Collective."""
        rows = embeddings[self.target]
        return self.time_split.as_judged(rows, self.embed_from) if self.time_split else rows

    def protocol(self) -> dict[str, Any]:
        return self.time_split.protocol() if self.time_split else {"by_time": False}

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

    def _labelled_batch(self, nodes: Nodes, hidden: Hidden) -> Batch:
        nodes = nodes[self.nearby_share(self.target, nodes)]
        return Batch({self.target: nodes}, len(nodes), self.truth(nodes), hidden=hidden)
