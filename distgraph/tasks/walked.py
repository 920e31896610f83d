"""A task for a model that learns from walks alone, such as DeepWalk.

Each step trains the model by skip-gram and, beside it, the task's own head on the model's
embeddings. No gradient of the head reaches what the walks train.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from distgraph.arrays import Array
from distgraph.errors import InputError
from distgraph.nn.rows import NodeRows
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import derive_key
from distgraph.sampling.routes import Corpus
from distgraph.sampling.stages import Along, Stage, needed_stages
from distgraph.schema.graph import Relation
from distgraph.tasks.base import Batch, Embeddings, Epoch, Losses, Predict, Scores, Task
from distgraph.tasks.links.task import LinkTask
from distgraph.tasks.walk_pairs import SAMPLED_PAIRS, WalkPairs

PAIRS = 131_072
"""About the pairs in a batch of the default size, unless neighbours are sampled for each node."""
HEAD_DEFAULTS: dict[str, dict[str, Any]] = {
    # The embeddings have seen every training edge, so that scorer would trust them too much.
    "link-prediction": {"pair_features": False},
    # The head grows too sure of itself while the embeddings are still improving.
    "node-classification": {"select": "calibrated_loss"},
}


def with_head_defaults(task: Mapping[str, Any]) -> dict[str, Any]:
    """A task's section, as it is read under a walk model."""
    if task.get("kind") == "skip-gram":
        raise InputError("A walk model trains by skip-gram already. Remove that from task.tasks.")
    section = {**HEAD_DEFAULTS.get(str(task.get("kind")), {}), **task}
    if isinstance(parts := task.get("tasks"), Mapping):
        section["tasks"] = {
            name: with_head_defaults(part) if isinstance(part, Mapping) else part
            for name, part in parts.items()
        }
    return section


class Walked(Task):
    learning_rate = 0.01
    table_pace = 3.0
    prior = 0.0

    def __init__(
        self, head: Task, corpus: Corpus, walked: Mapping[str, Stage], *, trains_head: bool
    ) -> None:
        """`walked` has the stages that skip-gram trains, by node type."""
        super().__init__(head.settings, head.client, head.group)
        self.head, self._trains_head = head, trains_head
        self.node_types, self.notes = head.node_types, head.notes
        self.final_client = head.final_client
        self._pairs = WalkPairs(corpus, self)
        self._walked = [walked[kind] for kind in self._pairs.node_types]

    @cached_property
    def train_size(self) -> int:  # type: ignore[override]
        # The head's is asked for too, since it refuses a graph that leaves it no example.
        return self.head.train_size and self._pairs.size

    @classmethod
    def embedded_types(cls, settings: Any, client: ShardClient) -> list[str]:
        """None but the head's."""
        return []

    @property
    def valid_size(self) -> int:
        return self.head.valid_size

    def attach(self, width: int, relations: Sequence[Relation]) -> None:
        self.head.attach(width, relations)
        self.stages = [*self._walked, *self._pairs.contexts, *self.head.stages]

    def batch_size(self, given: int | None, *, whole: bool) -> int:
        reads = (read for stage in needed_stages(self._walked) for read in stage.reads)
        sampled = not whole and any(isinstance(read, Along) for read in reads)
        return given or self._pairs.walks_for(SAMPLED_PAIRS if sampled else PAIRS)

    def train_batch(self, examples: Array, key: int) -> Batch:
        walks = self._pairs.batch(examples, key)
        own = self._head_batch(key) if self._trains_head else Batch({}, 0, None)
        return replace(
            own,
            seeds={kind: nodes[:0] for kind, nodes in walks.seeds.items()} | own.seeds,
            size=walks.size,
            targets=(walks.targets, own),
            lookups={stage: walks.seeds[stage.node_type] for stage in self._walked}
            | walks.lookups
            | own.lookups,
            newcomers=walks.newcomers,
        )

    def valid_batch(self, examples: Array) -> Batch:
        return self.head.valid_batch(examples)

    def losses(self, embeddings: Embeddings, batch: Batch) -> Losses:
        windows, own = batch.targets
        vectors = [embeddings[stage.name] for stage in self._walked]
        terms = {"walks": (self._pairs.loss(vectors, embeddings, windows), batch.size)}
        if not self._trains_head:
            return terms
        if not isinstance(self.head, LinkTask):
            # Not even a model's fusion may learn from labels: its embeddings are judged as free.
            embeddings = {name: rows.detach() for name, rows in embeddings.items()}
        if self.head.prior:
            # The task's weight decay, which would shrink the tables if Adam applied it.
            squares = torch.cat([weight.flatten() for weight in self.head.parameters()]).square()
            terms["decay"] = self.head.prior / self.head.train_size / 2 * squares.sum(), 1
        return terms | self.head.losses(embeddings, own)

    def validate(self, batches: Iterator[tuple[Embeddings, Batch]]) -> tuple[Scores, float]:
        return self.head.validate(batches)

    def begin_epoch(self, epoch: Epoch) -> bool:
        return self.head.begin_epoch(epoch)

    def scoring(self) -> dict[str, Any] | None:
        return self.head.scoring()

    def refine(self, embeddings: Mapping[str, NodeRows]) -> None:
        self.head.refine(embeddings)

    def evaluate(self, embeddings: Mapping[str, NodeRows], predict: Predict) -> dict[str, Any]:
        return self.head.evaluate(embeddings, predict)

    def _head_batch(self, key: int) -> Batch:
        size = self.head.batch_size(None, whole=False)
        return self.head.train_batch(self.head.pick(derive_key(key, "head"), 0, size), key)
