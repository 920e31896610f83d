"""The task protocol: what a batch is, its loss and its metrics."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa
import torch
from torch import nn

from distgraph.arrays import Array, Nodes
from distgraph.nn.group import Group
from distgraph.nn.rows import NodeRows
from distgraph.sampling.client import ShardClient
from distgraph.settings import Seed, Settings

Embeddings = Mapping[str, torch.Tensor]
"""By node type, a row for each of a batch's seeds."""
Scores = dict[str, float]


class TaskSettings(Settings, frozen=True, kw_only=True):
    kind: str
    split_seed: Seed = 0


@dataclass(frozen=True)
class Batch:
    """One worker's share of a global batch. It may be empty."""

    seeds: dict[str, Nodes]
    size: int
    """The examples in it, over which the loss is summed."""
    targets: Any


class Task(nn.Module):
    """Built as `Task(settings, client, width, group)`. Its weights are trained with the model's."""

    settings_type: ClassVar[type[TaskSettings]] = TaskSettings

    node_types: list[str]
    """The types that the model must embed."""
    train_size: int
    valid_size: int

    def __init__(self, settings: Any, client: ShardClient, width: int, group: Group) -> None:
        super().__init__()
        self.settings = settings
        """A subclass replaces these when it chooses values that the user left open."""
        self.client, self.group = client, group

    def train_batch(self, examples: Array, key: int) -> Batch:
        """This worker's share of `examples`, which index the training set. Not collective."""
        raise NotImplementedError

    def valid_batch(self, examples: Array) -> Batch:
        raise NotImplementedError

    def loss(self, embeddings: Embeddings, batch: Batch) -> torch.Tensor:
        """Summed over the batch."""
        raise NotImplementedError

    def validate(self, batches: Iterator[tuple[Embeddings, Batch]]) -> tuple[Scores, float]:
        """Scores over all workers' batches, and the number that early stopping minimises."""
        raise NotImplementedError

    def evaluate(self, embeddings: Mapping[str, NodeRows]) -> dict[str, Any]:
        """Sections of metrics.json, complete on rank 0. Collective."""
        raise NotImplementedError

    def predictions(self, embeddings: Mapping[str, NodeRows]) -> Iterator[tuple[str, pa.Table]]:
        """This worker's predictions, in pieces, each with the name of its folder. Collective."""
        raise NotImplementedError
