"""Node regression with a linear head, on labels standardised by the training nodes."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
import torch
from torch.nn import functional

from distgraph.arrays import Array, Floats, Nodes
from distgraph.errors import InputError
from distgraph.ingest import cells
from distgraph.nn.group import Group
from distgraph.sampling.client import ShardClient
from distgraph.store.buffers import to_arrow
from distgraph.tasks.base import Scores
from distgraph.tasks.nodes.metrics import regression_scores
from distgraph.tasks.nodes.splits import LabelColumn, NodeSettings
from distgraph.tasks.nodes.valued import ValuedTask

LOSSES: dict[str, Callable[..., torch.Tensor]] = {
    "mse": functional.mse_loss,
    "mae": functional.l1_loss,
    "huber": functional.huber_loss,
}


class NodeRegressionSettings(NodeSettings, frozen=True, kw_only=True):
    loss: Literal["mse", "mae", "huber"] = "mse"
    select: Literal["loss", "rmse", "mae"] = "loss"


class NodeRegression(ValuedTask):
    settings_type = NodeRegressionSettings
    # A value learned under heavy dropout is at another scale without it.
    model_defaults: ClassVar[Mapping[str, Any]] = {"dropout": 0.1}

    scaling: torch.Tensor
    """The training labels' mean and deviation."""

    def __init__(self, settings: NodeRegressionSettings, client: ShardClient, group: Group) -> None:
        super().__init__(settings, client, group)
        self.values = _read_numbers(self.column)[:, None]
        self.use_labels(~np.isnan(self.values[:, 0]), 1)
        known = self.values[self.split.train]
        if known.min() == known.max():
            raise InputError(
                f"{self.column} is {known.min()} for every training node, so there is nothing to "
                "learn. Check the column and the split."
            )
        self._scaling = known.mean(), known.std()
        self.register_buffer("scaling", torch.tensor(self._scaling, dtype=torch.float64))

    def truth(self, nodes: Nodes) -> torch.Tensor:
        mean, deviation = self._scaling
        return torch.from_numpy((self.values[nodes] - mean) / deviation).float()

    def loss(self, outputs: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
        return LOSSES[self.settings.loss](outputs, truth, reduction="sum")

    def estimate(self, outputs: torch.Tensor) -> Array:
        return (outputs.double() * self.scaling[1] + self.scaling[0]).numpy(force=True)

    def epoch_scores(self, nodes: Nodes, estimates: Array) -> Scores:
        return regression_scores(self.values[nodes], estimates)

    def label_table(self, vectors: Floats) -> dict[str, pa.Array]:
        return {"prediction": to_arrow(np.concatenate(list(self.estimates(vectors)))[:, 0])}


def _read_numbers(column: LabelColumn) -> Array:
    """NaN where there is no label."""
    labels = column.values
    if not cells.is_number(labels.type) and not cells.is_text(labels.type):
        raise InputError(f"{column} holds {labels.type}. Node regression needs one number a node.")
    numbers, stray = cells.parse_numbers(labels)
    bad = np.isinf(numbers) if stray is None else stray
    column.refuse(bad, "Node regression needs finite numbers, written like 1234.5.")
    return numbers.astype(np.float64)
