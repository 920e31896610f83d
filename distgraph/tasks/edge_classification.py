"""Edge classification, by cross-entropy."""

import numpy as np
import pyarrow as pa
import torch
from torch.nn.functional import cross_entropy

from distgraph.arrays import Array
from distgraph.errors import InputError
from distgraph.nn.group import Group
from distgraph.nn.handover import put
from distgraph.sampling.client import ShardClient
from distgraph.store.buffers import to_arrow
from distgraph.store.edges import MOST_CLASSES
from distgraph.tasks.base import Scores
from distgraph.tasks.classes.metrics import f1_scores
from distgraph.tasks.edges.baselines import majorities, means
from distgraph.tasks.edges.examples import EdgeSettings
from distgraph.tasks.edges.task import EdgeTask
from distgraph.tasks.links.metrics import pair_metrics


class EdgeClassification(EdgeTask):
    def __init__(self, settings: EdgeSettings, client: ShardClient, group: Group) -> None:
        super().__init__(settings, client, group)
        labels, classes = self.edges.labels, self.edges.classes
        self._stored = np.unique(labels[~np.isnan(labels)])
        """Each class's label in the store."""
        self.outputs, whole = len(self._stored), self._stored.clip(-(2**53), 2**53).astype(np.int64)
        if len(odd := self._stored[self._stored != whole]):
            raise InputError(
                f"{self.edges} has the value {odd[0]}. Classes must be whole numbers or text. "
                "For quantities, set task.kind=edge-regression."
            )
        if not 2 <= self.outputs <= MOST_CLASSES:
            raise InputError(
                f"{self.edges} has {self.outputs} different values. "
                f"Edge classification needs from 2 to {MOST_CLASSES} classes."
            )
        self.classes = to_arrow(whole) if classes is None else classes.take(to_arrow(whole))

    def loss(self, outputs: torch.Tensor, labels: Array) -> torch.Tensor:
        truth = put(self._codes(labels), outputs.device)
        return cross_entropy(outputs, truth, reduction="sum")

    def decide(self, outputs: torch.Tensor) -> Array:
        """The class and, to rank by if there are two, the log-odds of the later one."""
        margin = outputs[:, -1] - outputs[:, 0]
        return np.stack([outputs.argmax(1).numpy(force=True), margin.numpy(force=True)], axis=1)

    def scores(self, labels: Array, decided: Array) -> Scores:
        codes = self._codes(labels)
        scores = f1_scores(codes, decided[:, 0].astype(np.int64))
        ranked = pair_metrics(codes == 1, decided[:, 1]) if self.outputs == 2 else {}
        return scores | {name: ranked[name] for name in ("auc", "ap") if name in ranked}

    def as_written(self, labels: Array) -> pa.Array:
        return self.classes.take(pa.array(self._codes(labels), mask=np.isnan(labels)))

    def columns(self, outputs: torch.Tensor) -> dict[str, pa.Array]:
        chances, codes = (each.numpy(force=True) for each in outputs.softmax(1).max(1))
        return {"prediction": self.classes.take(to_arrow(codes)), "probability": to_arrow(chances)}

    def baselines(self) -> dict[str, Array]:
        codes = self._codes(self.edges.labels[self.edges.train])
        shares = means(self.edges, codes)  # of the later class, by which two are ranked
        ranks = {"majority": "mean", "src_majority": "src_mean", "dst_majority": "dst_mean"}
        return {
            name: np.stack([chosen, shares[ranks[name]]], axis=1)
            for name, chosen in majorities(self.edges, codes).items()
        }

    def _codes(self, labels: Array) -> Array:
        return np.searchsorted(self._stored, labels)
