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
from distgraph.settings import Count, Positive, Rate
from distgraph.store.buffers import to_arrow
from distgraph.tasks.base import (
    MOST_VALIDATED,
    Batch,
    Embeddings,
    Epoch,
    Losses,
    Predict,
    Scores,
    Task,
    TaskSettings,
)
from distgraph.tasks.classes.labels import LOGITS_AT_ONCE, labelled_type, read_labels
from distgraph.tasks.classes.metrics import f1_scores, scaled_losses
from distgraph.tasks.classes.propagation import Propagation
from distgraph.tasks.classes.self_training import SelfTraining

PROTOCOL_NODES = 5000
"""The most test nodes that the SVM and K-means are given."""


class NodeClassificationSettings(TaskSettings, frozen=True, kw_only=True):
    target: str | None = None
    valid_fraction: Rate = 0.1
    test_fraction: Rate = 0.2
    select: Literal["loss", "calibrated_loss", "macro_f1", "micro_f1"] | None = None
    protocols: bool = True
    label_propagation: bool = True
    self_training: bool = True
    guesses_per_label: Count = 2
    guess_weight: Positive = 1.0


class NodeClassification(Task):
    settings_type = NodeClassificationSettings
    batches_repeat = True

    def __init__(
        self, settings: NodeClassificationSettings, client: ShardClient, group: Group
    ) -> None:
        self.target = labelled_type(client.store, settings.target)
        select = settings.select or ("calibrated_loss" if settings.self_training else "loss")
        resolved = msgspec.structs.replace(settings, target=self.target, select=select)
        super().__init__(resolved, client, group)
        fractions = settings.valid_fraction, settings.test_fraction
        if sum(fractions) >= 1:
            raise InputError(
                "task.valid_fraction and task.test_fraction leave nothing to train on. Lower them."
            )
        self.labels = read_labels(client.store, self.target, settings.split_seed, *fractions)
        self.train_size = len(self.labels.train)
        self._valid = keyed_subset(self.labels.valid, MOST_VALIDATED, "valid")
        ratio = settings.guesses_per_label if settings.self_training else 0
        self.self_training = SelfTraining(self.labels, ratio, group)
        self._propagated: Array | None = None
        self._propagation: dict[str, Any] = {"used": False}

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

    def begin_epoch(self, epoch: Epoch) -> bool:
        def logits(nodes: Nodes) -> torch.Tensor:
            batch = Batch({self.target: nodes}, len(nodes), None)
            return self.head(epoch.embed(batch)[self.target])

        return self.self_training.begin_epoch(epoch, logits)

    def train_batch(self, examples: Array, key: int) -> Batch:
        return self._batch(self.labels.train[examples], self.self_training.draw(len(examples), key))

    def valid_batch(self, examples: Array) -> Batch:
        return self._batch(self._valid[examples], examples[:0])

    def losses(self, embeddings: Embeddings, batch: Batch) -> Losses:
        (truth, places), logits = batch.targets, self.head(embeddings[self.target])
        loss = cross_entropy(logits[: batch.size], truth.to(logits.device), reduction="sum")
        losses = {"task": (loss, batch.size)}
        if len(self.self_training.pool):
            guessed = self.self_training.loss(logits[batch.size :], places)
            losses["self_training"] = self.settings.guess_weight * guessed, len(places)
        return losses

    def validate(self, batches: Iterator[tuple[Embeddings, Batch]]) -> tuple[Scores, float]:
        sums, pairs = [], []
        for embeddings, batch in batches:
            logits, truth = self.head(embeddings[self.target]), batch.targets[0]
            sums.append(scaled_losses(logits, truth.to(logits.device)))
            pairs.append(torch.stack([truth, logits.argmax(1).cpu()], dim=1).numpy())
        scores = f1_scores(*self.group.concatenate(np.concatenate(pairs)).T)
        losses = self.group.sum(np.sum(sums, axis=0)) / self.valid_size
        scores |= {"loss": losses[0].item(), "calibrated_loss": losses.min().item()}
        select = self.settings.select
        return scores, scores[select] if select.endswith("loss") else -scores[select]

    def refine(self, embeddings: Mapping[str, NodeRows]) -> None:
        if self.settings.label_propagation:
            propagation = Propagation(self.client, self.labels, *self.head.parameters())
            self._propagated, self._propagation = propagation.refine(embeddings[self.target])

    def evaluate(self, embeddings: Mapping[str, NodeRows], predict: Predict) -> dict[str, Any]:
        rows, labels, ids = embeddings[self.target], self.labels, self.client.store.ids(self.target)
        predicted = self._predict(rows.local) if self._propagated is None else self._propagated
        for nodes in chunks(rows.nodes, 1 << 18):
            classes = labels.classes.take(to_arrow(predicted[nodes // self.group.size]))
            predict(self.target, pa.table({"id": ids.take(to_arrow(nodes)), "prediction": classes}))
        metrics: dict[str, Any] = {"valid": {}, "test": {}, "baselines": {}}
        first = int(self.self_training.first_epoch)  # as it was in the best epoch
        metrics["self_training"] = {"used": True, "from_epoch": first} if first else {"used": False}
        metrics["label_propagation"] = self._propagation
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

    def _batch(self, labelled: Nodes, places: Array) -> Batch:
        """The seeds are labelled nodes, then those at `places` in the pool of self-training."""
        pool = self.self_training.pool
        labelled = labelled[self.nearby_share(self.target, labelled)]
        places = places[self.nearby_share(self.target, pool[places])]
        truth = torch.from_numpy(self.labels.codes[labelled].astype(np.int64))
        seeds = np.concatenate([labelled, pool[places]])
        return Batch({self.target: seeds}, len(labelled), (truth, places))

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
