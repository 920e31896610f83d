"""Everything on a worker that learns, and one step of it."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import nn

from distgraph.errors import RunError
from distgraph.models.base import Model
from distgraph.nn.adam import Adam
from distgraph.nn.runner import Pass, Runner
from distgraph.reporting.prometheus import Monitor
from distgraph.sampling.keys import derive_key
from distgraph.tasks.base import Batch, Embeddings, Scores, Task
from distgraph.training.batches import Prepared
from distgraph.training.settings import Schedule


class Objective(nn.Module):
    """The dense weights and their loss, as the one module that DDP wraps."""

    def __init__(self, model: Model, task: Task, runner: Runner) -> None:
        super().__init__()
        self.model, self.task, self.runner = model, task, runner

    def forward(self, prepared: Prepared, key: int) -> tuple[torch.Tensor, Pass, Scores, int]:
        """This worker's loss and pass, and the global batch's loss terms and size."""
        model, group, batch = self.model, self.runner.group, prepared.batch
        done = self.runner.run(prepared.inputs, key)
        seeds = sum(map(len, batch.seeds.values()))
        pairs = {"task": (self.task.loss(self.embeddings(done), batch), batch.size)}
        for name, stages in model.seed_losses.items():
            pairs[name] = torch.cat([done.outputs[stage] for stage in stages.values()]).sum(), seeds
        sums, counts = group.sum(np.array([(s.item(), n) for s, n in pairs.values()])).T
        # DDP averages gradients over workers, so each scales its share by their number.
        scales = group.size / counts.clip(min=1)
        terms = [total * scale for (total, _), scale in zip(pairs.values(), scales, strict=True)]
        regularisers = model.regularisers()
        report = dict(zip(pairs, (sums / counts.clip(min=1)).tolist(), strict=True))
        report |= {name: value.item() for name, value in regularisers.items()}
        return torch.stack([*terms, *regularisers.values()]).sum(), done, report, int(counts[0])

    def embeddings(self, done: Pass) -> Embeddings:
        return {kind: done.outputs[stage] for kind, stage in self.model.embeddings.items()}


class Learner:
    def __init__(
        self, model: Model, task: Task, runner: Runner, schedule: Schedule, monitor: Monitor
    ) -> None:
        self.task, self.schedule, self.monitor = task, schedule, monitor
        self.group, self.tables = runner.group, runner.tables
        self.objective = Objective(model, task, runner).to(runner.device)
        self.adam = Adam(self.objective.named_parameters())
        self._replica: nn.Module = self.objective
        if self.group.size > 1:
            self._replica = nn.parallel.DistributedDataParallel(
                self.objective, broadcast_buffers=False, find_unused_parameters=True
            )

    def step(self, prepared: Prepared, step: int) -> tuple[Scores, int]:
        """Train on a batch. Returns the global batch's loss terms and size. Collective."""
        rate, decay = self.schedule.learning_rate, self.schedule.weight_decay
        with self.monitor.timing("forward"):
            key = derive_key(self.schedule.seed, step, "dropout")
            loss, done, terms, examples = self._replica(prepared, key)
        if not np.isfinite(sum(terms.values())):
            raise RunError(
                f"The loss is not finite at step {step + 1} ({terms}). "
                "Lower train.learning_rate and train into a new output."
            )
        with self.monitor.timing("backward"):
            loss.backward()
        with self.monitor.timing("update"):
            self.adam.step(rate, decay)
            for table, exchange, rows in done.fetched:
                gradient = torch.zeros_like(rows) if rows.grad is None else rows.grad
                table.update(exchange, gradient.numpy(force=True), step + 1, rate, decay)
        return terms, examples

    @torch.no_grad()
    def validate(self, batches: Iterable[Prepared]) -> tuple[Scores, float]:
        def embedded() -> Iterator[tuple[Embeddings, Batch]]:
            for batch, inputs in batches:
                yield self.objective.embeddings(self.objective.runner.run(inputs, None)), batch

        return self.task.validate(embedded())
