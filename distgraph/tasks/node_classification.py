"""Node classification with a linear head and cross-entropy."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa
import torch
from torch.nn.functional import cross_entropy

from distgraph.arrays import Array, Floats, Nodes
from distgraph.nn.group import Group
from distgraph.nn.handover import put
from distgraph.nn.rows import NodeRows
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import keyed_subset
from distgraph.settings import Count, Positive
from distgraph.store.buffers import to_arrow
from distgraph.tasks.base import (
    Batch,
    Embeddings,
    Epoch,
    Losses,
    Predict,
    Scores,
)
from distgraph.tasks.classes.labels import Labels, read_classes
from distgraph.tasks.classes.metrics import f1_scores, scaled_losses
from distgraph.tasks.classes.propagation import Propagation
from distgraph.tasks.classes.self_training import SelfTraining
from distgraph.tasks.nodes.splits import LabelColumn, NodeSettings
from distgraph.tasks.nodes.task import NodeTask
from distgraph.tasks.nodes.times import nodes_by_time

PROTOCOL_NODES = 5000
"""The most test nodes that the SVM and K-means are given."""


class NodeClassificationSettings(NodeSettings, frozen=True, kw_only=True):
    select: Literal["loss", "calibrated_loss", "macro_f1", "micro_f1"] | None = None
    protocols: bool = True
    label_propagation: bool = True
    self_training: bool = True
    guesses_per_label: Count = 2
    guess_weight: Positive = 1.0


class NodeClassification(NodeTask):
    settings_type = NodeClassificationSettings

    def __init__(
        self, settings: NodeClassificationSettings, client: ShardClient, group: Group
    ) -> None:
        if nodes_by_time(settings, client, LabelColumn.of(settings, client.store).node_type):
            # Both would let the time of validation and test reach back.
            settings = msgspec.structs.replace(
                settings, self_training=False, label_propagation=False
            )
        select = settings.select or ("calibrated_loss" if settings.self_training else "loss")
        super().__init__(msgspec.structs.replace(settings, select=select), client, group)
        if self.settings.by_time:
            self.notes.append("Under a split by time, self-training and label propagation are off.")
        classes, codes = read_classes(self.column)
        self.use_labels(codes >= 0, len(classes))
        self.labels = Labels(self.target, classes, codes, *self.split)
        ratio = settings.guesses_per_label if settings.self_training else 0
        self.self_training = SelfTraining(self.labels, ratio, group)
        self._propagated: Array | None = None
        self._propagation: dict[str, Any] = {"used": False}

    def truth(self, nodes: Nodes) -> torch.Tensor:
        return torch.from_numpy(self.labels.codes[nodes].astype(np.int64))

    def label_table(self, vectors: Floats, codes: Array | None = None) -> dict[str, pa.Array]:
        """`codes` are classes that were already chosen, by label propagation."""
        codes, chances, start = self._predict(vectors) if codes is None else codes, [], 0
        for logits in self.head_outputs(vectors):
            chosen = codes[start : (start := start + len(logits))]
            chances.append(logits.softmax(1).numpy(force=True)[np.arange(len(chosen)), chosen])
        return {
            "prediction": self.labels.classes.take(to_arrow(codes)),
            "probability": to_arrow(np.concatenate(chances)),
        }

    def begin_epoch(self, epoch: Epoch) -> bool:
        def logits(nodes: Nodes) -> torch.Tensor:
            batch = Batch({self.target: nodes}, len(nodes), None)
            return self.head(epoch.embed(batch)[self.target])

        return self.self_training.begin_epoch(epoch, logits)

    def train_batch(self, examples: Array, key: int) -> Batch:
        """The seeds are labelled nodes, then those at `places` in the pool of self-training."""
        batch, pool = super().train_batch(examples, key), self.self_training.pool
        places = self.self_training.draw(len(examples), key)
        places = places[self.nearby_share(self.target, pool[places])]
        seeds = np.concatenate([batch.seeds[self.target], pool[places]])
        return replace(batch, seeds={self.target: seeds}, targets=(batch.targets, places))

    def losses(self, embeddings: Embeddings, batch: Batch) -> Losses:
        (truth, places), logits = batch.targets, self.head(embeddings[self.target])
        loss = cross_entropy(logits[: batch.size], put(truth, logits.device), reduction="sum")
        losses = {"task": (loss, batch.size)}
        if len(self.self_training.pool):
            guessed = self.self_training.loss(logits[batch.size :], places)
            losses["self_training"] = self.settings.guess_weight * guessed, len(places)
        return losses

    def validate(self, batches: Iterator[tuple[Embeddings, Batch]]) -> tuple[Scores, float]:
        sums, pairs = [], []
        for embeddings, batch in batches:
            logits, truth = self.head(embeddings[self.target]), batch.targets
            sums.append(scaled_losses(logits, put(truth, logits.device)))
            pairs.append(torch.stack([truth, logits.argmax(1).cpu()], dim=1).numpy())
        scores = f1_scores(*self.group.concatenate(np.concatenate(pairs)).T)
        losses = self.group.sum(np.sum(sums, axis=0)) / self.valid_size
        scores |= {"loss": losses[0].item(), "calibrated_loss": losses.min().item()}
        select = self.settings.select
        figure = scores[select] if select.endswith("loss") else -scores[select]
        return scores, self.self_training.vetted(figure, scores["macro_f1"])

    def refine(self, embeddings: Mapping[str, NodeRows]) -> None:
        if self.settings.label_propagation:
            propagation = Propagation(self.client, self.labels, *self.head.parameters())
            self._propagated, self._propagation = propagation.refine(embeddings[self.target])

    def evaluate(self, embeddings: Mapping[str, NodeRows], predict: Predict) -> dict[str, Any]:
        rows, labels = self.judged_rows(embeddings), self.labels
        predicted = self._predict(rows.local) if self._propagated is None else self._propagated
        self.write_predictions(rows, predict, predicted)
        metrics: dict[str, Any] = {"valid": {}, "test": {}, "baselines": {}}
        first = int(self.self_training.first_epoch)  # as it was in the best epoch
        metrics["self_training"] = {"used": True, "from_epoch": first} if first else {"used": False}
        metrics["protocol"] = self.protocol()
        metrics["label_propagation"] = self._propagation
        for name, nodes in (("valid", labels.valid), ("test", labels.test)):
            if len(nodes):
                own = self.own(nodes)
                pairs = np.stack([labels.codes[own], predicted[own // self.group.size]], axis=1)
                metrics[name] = f1_scores(*self.group.concatenate(pairs).T)
        judged = keyed_subset(labels.test, PROTOCOL_NODES, "protocols")
        vectors = rows.fetch(judged if self.group.rank == 0 else judged[:0])
        if len(vectors):
            self._compare(metrics, vectors.reshape(len(vectors), -1), labels.codes[judged])
        return metrics

    def _predict(self, vectors: Floats) -> Array:
        return torch.cat([part.argmax(1) for part in self.head_outputs(vectors)]).numpy(force=True)

    def _compare(self, metrics: dict[str, Any], vectors: Floats, truth: Array) -> None:
        """Add the baselines and the papers' protocols."""
        # Imported late: only one worker needs scikit-learn, and it takes most of a second.
        from distgraph.tasks.classes.baselines import baseline_predictions
        from distgraph.tasks.classes.protocols import agreement, kmeans_scores, svm_scores

        everyone = self.labels.codes[self.labels.test]
        for name, predicted in baseline_predictions(self.graph_for("test"), self.labels).items():
            scores = f1_scores(everyone, predicted)
            clustering = agreement(everyone, predicted) if self.settings.protocols else {}
            metrics["baselines"][name] = scores | clustering
        if self.settings.protocols:
            metrics["test"] |= kmeans_scores(vectors, truth)
            metrics["svm"] = svm_scores(vectors, truth)
