"""The task protocol: what a batch is, its loss and its metrics."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import torch
from torch import nn

from distgraph.arrays import Array, Nodes
from distgraph.nn.group import Group
from distgraph.nn.rows import NodeRows
from distgraph.sampling.client import ShardClient
from distgraph.sampling.hiding import Hidden, Newcomers
from distgraph.sampling.keys import shuffled
from distgraph.sampling.stages import InputKind, Stage
from distgraph.schema.graph import Relation
from distgraph.settings import Seed, Settings

MOST_VALIDATED = 100_000
"""The examples scored after each epoch are about this many at most, and always the same."""

Embeddings = Mapping[str, torch.Tensor]
"""By node type, a row for each of a batch's seeds; by stage name, the rows of its lookups."""
Scores = dict[str, float]
Losses = dict[str, tuple[torch.Tensor, int]]
"""By name, a sum over this worker's share of the batch, and how many terms it has."""
Predict = Callable[[str, pa.Table], None]
"""Takes a piece of this worker's predictions, and the name of the folder that it goes to."""


def average(each: Iterable[Scores]) -> Scores:
    """Of each metric, over the runs or relations that have it."""
    values: dict[str, list[float]] = {}
    for scores in each:
        for name, value in scores.items():
            values.setdefault(name, []).append(value)
    return {name: float(np.mean(found)) for name, found in values.items()}


class TaskSettings(Settings, frozen=True, kw_only=True):
    kind: str
    split_seed: Seed = 0


@dataclass(frozen=True)
class Batch:
    """One worker's share of a global batch. It may be empty."""

    seeds: dict[str, Nodes]
    size: int
    """The examples in it."""
    targets: Any
    repeats: dict[str, Array] = field(default_factory=dict)
    """How many examples each seed stands for, where not one. Workers may then share a seed."""
    lookups: dict[Stage, Nodes] = field(default_factory=dict)
    """Nodes wanted from the task's own stages."""
    hidden: Hidden = field(default_factory=Hidden)
    """The edges of the global batch, which no message may cross."""
    newcomers: Newcomers | None = None
    """Nodes that go without the inputs that a node absent from training would lack."""


@dataclass(frozen=True)
class Epoch:
    """Where training stands as an epoch begins."""

    number: int
    step: int
    stalled: int
    """The steps since validation last improved."""
    seed: int
    embed: Callable[[Batch], Embeddings]
    """The current model's embeddings, without dropout. Collective."""
    most_embedded: int
    """The size of the largest global batch that `embed` should be given."""


class Task(nn.Module):
    """Built as `Task(settings, client, group)`. Its weights are trained with the model's."""

    settings_type: ClassVar[type[TaskSettings]] = TaskSettings
    featureless: Sequence[InputKind] = ("ids",)
    """What a node type without attributes starts from, unless the user chooses."""
    model_defaults: ClassVar[Mapping[str, Any]] = {}
    """Keys of the model's section that have other defaults under this task."""
    learning_rate: float = 0.005
    table_pace: float = 1.0
    """The default learning rate of tables, as a multiple of that of dense weights."""
    prior: float = 0.5
    """The default weight decay is this over the number of examples: more data needs less."""
    batches_repeat: bool = False
    """Whether the same examples always make the same batch, whatever the key."""

    train_size: int
    embed_from: Callable[[ShardClient], Mapping[str, NodeRows]]
    """For `evaluate`: all nodes' embeddings from another graph than the final one. Collective."""

    def __init__(self, settings: Any, client: ShardClient, group: Group) -> None:
        super().__init__()
        self.settings = settings
        """A subclass replaces these when it chooses values that the user left open."""
        self.client, self.group = client, group
        """The client shows the training graph."""
        self.final_client = client
        """The graph from which the final embeddings are made."""
        self.node_types = self.embedded_types(settings, client)
        self.stages: list[Stage] = []
        self.notes: list[str] = []

    @classmethod
    def defaults_of_model(cls, section: Mapping[str, Any]) -> Mapping[str, Any]:
        """`model_defaults`, for the task's section as the user wrote it."""
        return cls.model_defaults

    @classmethod
    def embedded_types(cls, settings: Any, client: ShardClient) -> list[str]:
        """The types that the model must embed. It may look at the manifest only."""
        raise NotImplementedError

    @property
    def valid_size(self) -> int:
        raise NotImplementedError

    @property
    def epoch_size(self) -> int:
        """The examples that make an epoch by default. Fewer than all, if many repeat each other."""
        return self.train_size

    def attach(self, width: int, relations: Sequence[Relation]) -> None:
        """Make the weights for embeddings that are [n, relations, width], or else [n, width]."""
        raise NotImplementedError

    def batch_size(self, given: int | None, *, whole: bool) -> int:
        """The user's, or the default for a graph that trains whole or sampled."""
        raise NotImplementedError

    def pick(self, key: int, number: int, size: int) -> Array:
        """The examples, ascending, of one batch in the epoch whose order has this key."""
        start, total = number * size, self.train_size
        return np.sort(shuffled(key, start, min(start + size, total), total))

    def train_batch(self, examples: Array, key: int) -> Batch:
        """This worker's share of `examples`, which index the training set. Not collective."""
        raise NotImplementedError

    def valid_batch(self, examples: Array) -> Batch:
        raise NotImplementedError

    def nearby_share(self, node_type: str, nodes: Nodes) -> Array:
        """The positions of this worker's share, on its own machine's shards as far as they go."""
        return self.group.share(self.client.by_shard(node_type, nodes))

    def losses(self, embeddings: Embeddings, batch: Batch) -> Losses:
        raise NotImplementedError

    def begin_epoch(self, epoch: Epoch) -> bool:
        """Whether the training batches change from here on. It is called again, with the same
        values, when a run resumes within the epoch. Collective."""
        return False

    def scoring(self) -> dict[str, Any] | None:
        """For the manifest: how to rank pairs from the exported embeddings alone."""
        return None

    def refine(self, embeddings: Mapping[str, NodeRows]) -> None:
        """Improve the final embeddings in place, before they are exported. Collective."""

    def validate(self, batches: Iterator[tuple[Embeddings, Batch]]) -> tuple[Scores, float]:
        """Scores over all workers' batches, and the number that early stopping minimises."""
        raise NotImplementedError

    def evaluate(self, embeddings: Mapping[str, NodeRows], predict: Predict) -> dict[str, Any]:
        """Sections of metrics.json, complete on rank 0. Collective."""
        raise NotImplementedError
