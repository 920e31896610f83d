"""The order of examples, and each batch with everything sampled for it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distgraph.arrays import Array, chunks
from distgraph.models.base import Model
from distgraph.nn.runner import Inputs
from distgraph.sampling.keys import derive_key, uniforms
from distgraph.sampling.planner import plan_batch
from distgraph.sampling.shard import LocalShard
from distgraph.tasks.base import Batch, Task
from distgraph.threads import thread_count
from distgraph.training.prefetch import ahead
from distgraph.training.settings import Schedule

SMALLEST_VALID_BATCH = 1024


class Prepared(NamedTuple):
    batch: Batch
    inputs: Inputs


class Batches:
    def __init__(self, model: Model, task: Task, schedule: Schedule) -> None:
        self._model, self._task, self._schedule = model, task, schedule
        self.per_epoch = math.ceil(task.train_size / schedule.batch_size)
        self._unchanging: dict[str, Prepared] = {}
        remote = not all(isinstance(shard, LocalShard) for shard in task.client.shards)
        # Waiting for a remote shard takes no core, so it is worth overlapping even on one.
        self._depth = 3 if remote else int(thread_count() > 1)

    def training(self, epoch: int, first: int) -> Iterator[Prepared]:
        """The epoch's batches, from number `first` on."""
        schedule, task = self._schedule, self._task
        examples = np.arange(task.train_size)
        if self.per_epoch == 1 and schedule.fanout == "all":
            if "train" not in self._unchanging:
                self._unchanging["train"] = self._train_batch((0, examples))
            return iter([self._unchanging["train"]][first:])
        order = np.argsort(uniforms(derive_key(schedule.seed, epoch, "order"), examples))
        steps = enumerate(chunks(order, schedule.batch_size), start=epoch * self.per_epoch)
        return ahead(self._train_batch, list(steps)[first:], self._depth)

    def validation(self) -> Iterator[Prepared]:
        """The same samples every time, so that epochs are compared on equal terms."""
        size = max(self._schedule.batch_size, SMALLEST_VALID_BATCH)
        pieces = chunks(np.arange(self._task.valid_size), size)
        if len(pieces) > 1:
            return ahead(self._valid_batch, pieces, self._depth)
        if "valid" not in self._unchanging:
            self._unchanging["valid"] = self._valid_batch(pieces[0])
        return iter([self._unchanging["valid"]])

    def _train_batch(self, numbered: tuple[int, Array]) -> Prepared:
        step, examples = numbered
        key = derive_key(self._schedule.seed, step, "batch")
        return self._prepare(self._task.train_batch(np.sort(examples), key), key, training=True)

    def _valid_batch(self, examples: Array) -> Prepared:
        key = derive_key(self._schedule.seed, "validation")
        return self._prepare(self._task.valid_batch(examples), key, training=False)

    def _prepare(self, batch: Batch, key: int, *, training: bool) -> Prepared:
        model, fanout = self._model, self._schedule.most_neighbours
        outputs = model.training_stages() if training else list(model.embeddings.values())
        plan = plan_batch(self._task.client, outputs, batch.seeds, fanout, key, training=training)
        return Prepared(batch, Inputs(plan))
