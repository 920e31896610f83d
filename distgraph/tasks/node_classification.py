"""Node classification with a linear head and cross-entropy."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from distgraph.arrays import Array, Floats, Nodes, chunks
from distgraph.errors import InputError
from distgraph.nn.group import Group
from distgraph.nn.rows import NodeRows
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import keyed_subset
from distgraph.schema.graph import Relation
from distgraph.settings import Rate
from distgraph.store.buffers import to_arrow
from distgraph.tasks.base import (
    MOST_VALIDATED,
    Batch,
    Embeddings,
    Losses,
    Predict,
    Scores,
    Task,
    TaskSettings,
)
from distgraph.tasks.classes.labels import labelled_type, read_labels
from distgraph.tasks.classes.metrics import f1_scores

PROTOCOL_NODES = 5000
"""The most test nodes that the SVM and K-means are given."""
LOGITS_AT_ONCE = 1 << 22


class NodeClassificationSettings(TaskSettings, frozen=True, kw_only=True):
    target: str | None = None
    valid_fraction: Rate = 0.1
    test_fraction: Rate = 0.2
    select: Literal["loss", "macro_f1", "micro_f1"] = "loss"
    protocols: bool = True


class NodeClassification(Task):
    settings_type = NodeClassificationSettings
    batches_repeat = True

    def __init__(
        self, settings: NodeClassificationSettings, client: ShardClient, group: Group
    ) -> None:
        self.target = labelled_type(client.store, settings.target)
        super().__init__(msgspec.structs.replace(settings, target=self.target), client, group)
        fractions = settings.valid_fraction, settings.test_fraction
        if sum(fractions) >= 1:
            raise InputError(
                "task.valid_fraction and task.test_fraction leave nothing to train on. Lower them."
            )
        self.labels = read_labels(client.store, self.target, settings.split_seed, *fractions)
        self.train_size = len(self.labels.train)
        self._valid = keyed_subset(self.labels.valid, MOST_VALIDATED, "valid")

    @classmethod
    def embedded_types(cls, settings: NodeClassificationSettings, client: ShardClient) -> list[str]:
        return [labelled_type(client.store, settings.target)]

    @property
    def valid_size(self) -> int:
        return len(self._valid)

    def attach(self, width: int, relations: Sequence[Relation]) -> None:
        classes = nn.Linear(width * max(1, len(relations)), len(self.labels.classes))
        self.head = nn.Sequential(nn.Flatten(), classes)

    def batch_size(self, given: int | None, *, whole: bool) -> int:
        return given or (self.train_size if whole else 1024)

    def train_batch(self, examples: Array, key: int) -> Batch:
        return self._batch(self.labels.train[examples])

    def valid_batch(self, examples: Array) -> Batch:
        return self._batch(self._valid[examples])

    def losses(self, embeddings: Embeddings, batch: Batch) -> Losses:
        logits = self.head(embeddings[self.target])
        loss = cross_entropy(logits, batch.targets.to(logits.device), reduction="sum")
        return {"task": (loss, batch.size)}

    def validate(self, batches: Iterator[tuple[Embeddings, Batch]]) -> tuple[Scores, float]:
        loss, pairs = 0.0, []
        for embeddings, batch in batches:
            loss += self.losses(embeddings, batch)["task"][0].item()
            predicted = self.head(embeddings[self.target]).argmax(1)
            pairs.append(torch.stack([batch.targets, predicted.cpu()], dim=1).numpy())
        scores = f1_scores(*self.group.concatenate(np.concatenate(pairs)).T)
        scores["loss"] = self.group.sum(np.array([loss])).item() / self.valid_size
        select = self.settings.select
        return scores, scores[select] if select == "loss" else -scores[select]

    def evaluate(self, embeddings: Mapping[str, NodeRows], predict: Predict) -> dict[str, Any]:
        rows, labels, ids = embeddings[self.target], self.labels, self.client.store.ids(self.target)
        predicted = self._predict(rows.local)
        for nodes in chunks(rows.nodes, 1 << 18):
            classes = labels.classes.take(to_arrow(predicted[nodes // self.group.size]))
            predict(self.target, pa.table({"id": ids.take(to_arrow(nodes)), "prediction": classes}))
        metrics: dict[str, Any] = {"valid": {}, "test": {}, "baselines": {}}
        for name, nodes in (("valid", labels.valid), ("test", labels.test)):
            if len(nodes):
                own = nodes[nodes % self.group.size == self.group.rank]
                pairs = np.stack([labels.codes[own], predicted[own // self.group.size]], axis=1)
                metrics[name] = f1_scores(*self.group.concatenate(pairs).T)
        judged = keyed_subset(labels.test, PROTOCOL_NODES, "protocols")
        vectors = rows.fetch(judged if self.group.rank == 0 else judged[:0])
        if len(vectors):
            self._compare(metrics, vectors.reshape(len(vectors), -1), labels.codes[judged])
        return metrics

    def _batch(self, nodes: Nodes) -> Batch:
        seeds = nodes[self.nearby_share(self.target, nodes)]
        targets = torch.from_numpy(self.labels.codes[seeds].astype(np.int64))
        return Batch({self.target: seeds}, len(seeds), targets)

    def _predict(self, vectors: Floats) -> Array:
        device, size = next(self.parameters()).device, LOGITS_AT_ONCE // len(self.labels.classes)
        parts = (torch.from_numpy(part).to(device) for part in chunks(vectors, size))
        return np.concatenate([self.head(part).argmax(1).numpy(force=True) for part in parts])

    def _compare(self, metrics: dict[str, Any], vectors: Floats, truth: Array) -> None:
        """Add the baselines and the papers' protocols."""
        # Imported late: only one worker needs scikit-learn, and it takes most of a second.
        from distgraph.tasks.classes.baselines import baseline_predictions
        from distgraph.tasks.classes.protocols import agreement, kmeans_scores, svm_scores

        everyone = self.labels.codes[self.labels.test]
        for name, predicted in baseline_predictions(self.client, self.labels).items():
            scores = f1_scores(everyone, predicted)
            clustering = agreement(everyone, predicted) if self.settings.protocols else {}
            metrics["baselines"][name] = scores | clustering
        if self.settings.protocols:
            metrics["test"] |= kmeans_scores(vectors, truth)
            metrics["svm"] = svm_scores(vectors, truth)
