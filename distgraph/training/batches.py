"""The order of examples, and each batch with everything sampled for it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from distgraph.arrays import Array, chunks
from distgraph.device.staging import Stager
from distgraph.models.base import Model
from distgraph.nn.handover import CPU
from distgraph.nn.operands import Inputs
from distgraph.sampling.keys import derive_key
from distgraph.sampling.planner import plan_batch
from distgraph.sampling.shard import LocalShard
from distgraph.tasks.base import Batch, Task
from distgraph.training.prefetch import ahead
from distgraph.training.settings import WHOLE_ROWS, Schedule, epoch_steps, fits_whole

SMALLEST_VALID_BATCH = 1024
VALID_IN_BATCHES = 2
"""Without gradients there is room for more examples, which share more of their neighbours."""


class Prepared(NamedTuple):
    batch: Batch
    inputs: Inputs


class Batches:
    def __init__(
        self, model: Model, task: Task, schedule: Schedule, device: torch.device = CPU
    ) -> None:
        self._model, self._task, self._schedule = model, task, schedule
        self.per_epoch = epoch_steps(task.train_size, schedule.batch_size, schedule.steps_per_epoch)
        self._unchanging: dict[str, Prepared] = {}
        self._small = fits_whole(model.training_stages(), task.client.store)
        remote = not all(isinstance(shard, LocalShard) for shard in task.client.shards)
        self._waits = remote or device.type == "cuda"
        self._stage = Stager(device)

    def training(self, epoch: int, first: int) -> Iterator[Prepared]:
        """The epoch's batches, from number `first` on."""
        schedule, task = self._schedule, self._task
        if (
            schedule.batch_size >= task.train_size
            and schedule.fanout == "all"
            and task.batches_repeat
        ):
            if "train" not in self._unchanging:
                self._unchanging["train"] = self.train_batch(0)
            return iter([self._unchanging["train"]][first:])
        steps = range(epoch * self.per_epoch + first, (epoch + 1) * self.per_epoch)
        return ahead(self.train_batch, steps, waits=self._waits)

    def validation(self) -> Iterator[Prepared]:
        """The same samples every time, so that epochs are compared on equal terms."""
        examples = np.arange(self._task.valid_size)
        size = max(VALID_IN_BATCHES * self._schedule.batch_size, SMALLEST_VALID_BATCH)
        if len(examples) > size and not self._small:
            return ahead(self._valid_batch, chunks(examples, size), waits=self._waits)
        if "valid" not in self._unchanging:
            self._unchanging["valid"] = self._valid_batch(examples)
        return iter([self._unchanging["valid"]])

    def forget_training(self) -> None:
        self._unchanging.pop("train", None)

    @property
    def most_embedded(self) -> int:
        return WHOLE_ROWS if self._small else max(self._schedule.batch_size, SMALLEST_VALID_BATCH)

    def train_batch(self, step: int) -> Prepared:
        seed, (epoch, number) = self._schedule.seed, divmod(step, self.per_epoch)
        examples = self._task.pick(
            derive_key(seed, epoch, "order"), number, self._schedule.batch_size
        )
        key = derive_key(seed, step, "batch")
        return self._staged(lambda: self._task.train_batch(examples, key), key, training=True)

    def _valid_batch(self, examples: Array) -> Prepared:
        return self.for_inference(self._task.valid_batch(examples))

    def for_inference(self, batch: Batch) -> Prepared:
        key = derive_key(self._schedule.seed, "validation")
        return self._staged(lambda: batch, key, training=False)

    def _staged(self, batch: Callable[[], Batch], key: int, *, training: bool) -> Prepared:
        """The batch is made on the side stream too, since its walks may be taken on the device."""
        return Prepared(*self._stage(lambda: self._prepare(batch(), key, training=training)))

    def _prepare(self, batch: Batch, key: int, *, training: bool) -> Prepared:
        model, fanout = self._model, self._schedule.most_neighbours
        stages = model.training_stages() if training else model.embeddings.values()
        outputs = {stage: batch.seeds[stage.node_type] for stage in stages} | batch.lookups
        client = self._task.client.hiding(batch.hidden)
        plan = plan_batch(client, outputs, batch.seeds, fanout, key, training=training)
        return Prepared(batch, Inputs(plan, batch.repeats))
