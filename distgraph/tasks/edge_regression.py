"""Edge regression, on labels standardised by the training edges."""

from typing import Literal

import numpy as np
import pyarrow as pa
import torch

from distgraph.arrays import Array
from distgraph.errors import InputError
from distgraph.ingest import cells
from distgraph.nn.group import Group
from distgraph.nn.handover import put
from distgraph.sampling.client import ShardClient
from distgraph.store.buffers import to_arrow
from distgraph.tasks.base import Scores
from distgraph.tasks.edges.baselines import means
from distgraph.tasks.edges.examples import EdgeSettings
from distgraph.tasks.edges.task import EdgeTask
from distgraph.tasks.node_regression import LOSSES
from distgraph.tasks.nodes.metrics import regression_scores


class EdgeRegressionSettings(EdgeSettings, frozen=True, kw_only=True):
    loss: Literal["mse", "mae", "huber"] = "mse"


class EdgeRegression(EdgeTask):
    settings_type = EdgeRegressionSettings
    outputs = 1

    def __init__(self, settings: EdgeRegressionSettings, client: ShardClient, group: Group) -> None:
        super().__init__(settings, client, group)
        if (classes := self.edges.classes) is not None:
            numeric = cells.matches(classes.cast(pa.large_string()), cells.NUMBER)
            raise InputError(
                f"{self.edges} holds {classes[numeric.argmin()].as_py()!r}, which is not stored as "
                "a number. Write numbers like 1234.5, or set task.kind=edge-classification."
            )
        known = self.edges.labels[self.edges.train]
        if known.min() == known.max():
            raise InputError(
                f"{self.edges} is {known.min()} for every training edge, so there is nothing to "
                "learn. Check the column and the split."
            )
        self._mean, self._deviation = known.mean(), known.std()

    def loss(self, outputs: torch.Tensor, labels: Array) -> torch.Tensor:
        truth = put((labels - self._mean) / self._deviation, outputs.device).to(outputs)
        return LOSSES[self.settings.loss](outputs[:, 0], truth, reduction="sum")

    def decide(self, outputs: torch.Tensor) -> Array:
        return outputs.double().numpy(force=True) * self._deviation + self._mean

    def scores(self, labels: Array, decided: Array) -> Scores:
        return regression_scores(labels, decided[:, 0])

    def as_written(self, labels: Array) -> pa.Array:
        return cells.without_nan(to_arrow(labels))

    def columns(self, outputs: torch.Tensor) -> dict[str, pa.Array]:
        return {"prediction": to_arrow(self.decide(outputs)[:, 0])}

    def baselines(self) -> dict[str, Array]:
        found = means(self.edges, self.edges.labels[self.edges.train])
        return {name: estimates[:, np.newaxis] for name, estimates in found.items()}
