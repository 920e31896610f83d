"""The base of tasks that predict an edge's label from the embeddings of its ends."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import msgspec
import numpy as np
import pyarrow as pa
import torch
from torch import nn

from distgraph.arrays import Array, Floats, chunks
from distgraph.nn.group import Group
from distgraph.nn.handover import put
from distgraph.nn.rows import NodeRows
from distgraph.sampling.client import ShardClient
from distgraph.sampling.compaction import compact
from distgraph.sampling.hiding import Hidden
from distgraph.sampling.keys import keyed_subset
from distgraph.schema.graph import Relation
from distgraph.store.buffers import to_arrow
from distgraph.tasks.base import MOST_VALIDATED, Batch, Embeddings, Losses, Predict, Scores, Task
from distgraph.tasks.edges.examples import EdgeSettings, LabelledEdges, labelled_relation
from distgraph.tasks.link_prediction import edges_in_batch
from distgraph.tasks.links.seeds import gather_seeds
from distgraph.tasks.time_split import unused_times

NUMBERS_AT_ONCE = 1 << 22


class PairHead(nn.Module):
    """A linear map and a small network, over both ends' vectors and their product."""

    def __init__(self, width: int, outputs: int, *, symmetric: bool) -> None:
        super().__init__()
        self.symmetric, inputs = symmetric, width * (2 if symmetric else 3)
        self.direct = nn.Linear(inputs, outputs)
        self.network = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, outputs))

    def forward(self, src: torch.Tensor, dst: torch.Tensor) -> torch.Tensor:
        inputs = torch.cat([*([src + dst] if self.symmetric else [src, dst]), src * dst], dim=1)
        return self.direct(inputs) + self.network(inputs)


class EdgeTask(Task):
    """An edge is never in the graph from which it is predicted, and no label is ever an input."""

    settings_type = EdgeSettings
    model_defaults: ClassVar[Mapping[str, Any]] = {"dropout": 0.1}
    # Decay holds learned ids near zero, where their product has no gradient.
    prior = 0.0
    learning_rate = 0.01
    outputs: int

    def __init__(self, settings: EdgeSettings, client: ShardClient, group: Group) -> None:
        edges = LabelledEdges(settings, client)
        split, target = edges.time_split, str(edges.relation)
        resolved = msgspec.structs.replace(settings, target=target, by_time=split is not None)
        super().__init__(resolved, edges.client, group)
        self.edges, self.relation, self.train_size = edges, edges.relation, len(edges.train)
        self.notes += split.notes if split else unused_times(client)
        if split:
            self.final_client = split.everything
        self._valid = keyed_subset(edges.valid, MOST_VALIDATED, "valid")

    def loss(self, outputs: torch.Tensor, labels: Array) -> torch.Tensor:
        """The sum over edges. `labels` are as stored."""
        raise NotImplementedError

    def decide(self, outputs: torch.Tensor) -> Array:
        """For each edge, a row of the few numbers that `scores` needs."""
        raise NotImplementedError

    def scores(self, labels: Array, decided: Array) -> Scores:
        raise NotImplementedError

    def as_written(self, labels: Array) -> pa.Array:
        raise NotImplementedError

    def baselines(self) -> dict[str, Array]:
        """Trivial predictions for the test edges, in the form that `decide` gives."""
        raise NotImplementedError

    def columns(self, outputs: torch.Tensor) -> dict[str, pa.Array]:
        raise NotImplementedError

    def pair_outputs(self, *ends: torch.Tensor) -> torch.Tensor:
        """Logits, or standardised estimates, from the embeddings of `src` and of `dst`."""
        if ends[0].dim() == 3:
            ends = tuple(end.mean(1) if self._own is None else end[:, self._own] for end in ends)
        return self.head(*(end.to(self.head.direct.weight.device) for end in ends))

    @torch.no_grad()
    def label_table(self, src: Floats, dst: Floats) -> dict[str, pa.Array]:
        """The prediction columns for pairs, from the exported embeddings of their two ends."""
        return self.columns(self.pair_outputs(torch.tensor(src), torch.tensor(dst)))

    @classmethod
    def embedded_types(cls, settings: EdgeSettings, client: ShardClient) -> list[str]:
        relation = labelled_relation(client, settings.target)
        return sorted({relation.src, relation.dst})

    @property
    def valid_size(self) -> int:
        return len(self._valid)

    def attach(self, width: int, relations: Sequence[Relation]) -> None:
        symmetric = self.relation in self.client.view.undirected
        self.head = PairHead(width, self.outputs, symmetric=symmetric)
        # Of multi-embeddings, the relation's own; all of them, if the model gives it none.
        self._own = relations.index(self.relation) if self.relation in relations else None

    def batch_size(self, given: int | None, *, whole: bool) -> int:
        return edges_in_batch(self.train_size, given, whole=whole)

    def pick(self, key: int, number: int, size: int) -> Array:
        pick = self.edges.time_split.pick if self.edges.time_split else super().pick
        return pick(key, number, size)

    def train_batch(self, examples: Array, key: int) -> Batch:
        edges = self.edges.train[examples]
        return self._batch(edges, self.edges.hidden(edges))

    def valid_batch(self, examples: Array) -> Batch:
        return self._batch(self._valid[examples], Hidden())

    def losses(self, embeddings: Embeddings, batch: Batch) -> Losses:
        loss = self.loss(self._of_batch(embeddings, batch), batch.targets[0])
        return {"task": (loss, batch.size)}

    def validate(self, batches: Iterator[tuple[Embeddings, Batch]]) -> tuple[Scores, float]:
        total, pairs = np.zeros(1), []
        for embeddings, batch in batches:
            outputs, labels = self._of_batch(embeddings, batch), batch.targets[0]
            total += self.loss(outputs, labels).item()
            pairs.append(np.column_stack([labels, self.decide(outputs)]))
        loss = self.group.sum(total).item() / self.valid_size
        return self._joint_scores(pairs) | {"loss": loss}, loss

    def evaluate(self, embeddings: Mapping[str, NodeRows], predict: Predict) -> dict[str, Any]:
        edges, split = self.edges, self.edges.time_split
        metrics: dict[str, Any] = {"valid": {}, "test": {}, "baselines": {}}
        for role, rows in (("valid", edges.valid), ("test", edges.test)):
            if len(rows):
                seen = self.embed_from(split.graph_for(role)) if split else embeddings
                metrics[role] = self._joint_scores(list(self._predict(seen, rows, role, predict)))
                del seen
        if len(unlabelled := np.flatnonzero(np.isnan(edges.labels))):
            deque(self._predict(embeddings, unlabelled, "unlabelled", predict), maxlen=0)
        if len(edges.test) and self.group.rank == 0:
            for name, decided in self.baselines().items():
                metrics["baselines"][name] = self.scores(edges.labels[edges.test], decided)
        protocol = {key: getattr(self.settings, key) for key in ("by_time", "strict", "split_seed")}
        return metrics | {"protocol": protocol | (split.protocol() if split else {})}

    def _joint_scores(self, pieces: list[Array]) -> Scores:
        rows = self.group.concatenate(np.concatenate(pieces))
        return self.scores(rows[:, 0], rows[:, 1:])

    def _batch(self, edges: Array, hidden: Hidden) -> Batch:
        relation, src, dst = self.relation, self.edges.src, self.edges.dst
        mine = edges[self.nearby_share(relation.src, src[edges])]
        ends = [(relation.src, src[mine]), (relation.dst, dst[mine])]
        seeds = gather_seeds(self.client, self.node_types, ends)
        targets = self.edges.labels[mine], seeds.slots
        return Batch(seeds.nodes, len(mine), targets, seeds.repeats, hidden=hidden)

    def _of_batch(self, embeddings: Embeddings, batch: Batch) -> torch.Tensor:
        rows = torch.cat([embeddings[kind] for kind in self.node_types])
        slots = (put(each, rows.device) for each in batch.targets[1])
        return self.pair_outputs(*(rows.index_select(0, each) for each in slots))

    def _predict(
        self, embeddings: Mapping[str, NodeRows], rows: Array, role: str, predict: Predict
    ) -> Iterator[Array]:
        """Write this worker's share, and yield its labels beside the decided ones. Collective."""
        relation, store, edges = self.relation, self.client.store, self.edges
        width = max(self.outputs, int(np.prod(embeddings[relation.src].local.shape[1:])))
        for piece in chunks(rows, max(1, NUMBERS_AT_ONCE // width) * self.group.size):
            mine, vectors, columns = self.group.share(piece), [], {}
            for end, kind, nodes in (
                ("src", relation.src, edges.src),
                ("dst", relation.dst, edges.dst),
            ):
                distinct, slots = compact(nodes[mine], self.client.count(kind))
                vectors.append(torch.from_numpy(embeddings[kind].fetch(distinct)[slots]))
                columns[end] = store.ids(kind).take(to_arrow(nodes[mine]))
            outputs, labels = self.pair_outputs(*vectors), edges.labels[mine]
            columns["split"] = pa.repeat(pa.scalar(role, pa.large_string()), len(mine))
            columns["label"] = self.as_written(labels)
            predict(store.schema.short_name(relation), pa.table(columns | self.columns(outputs)))
            yield np.column_stack([labels, self.decide(outputs)])
