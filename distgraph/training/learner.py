"""Everything on a worker that learns, and one step of it."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from distgraph.arrays import Nodes
from distgraph.models.base import Model
from distgraph.nn.adam import Adam
from distgraph.nn.handover import put
from distgraph.nn.runner import Pass, Runner
from distgraph.nn.table import Pace
from distgraph.reporting.monitor import Monitor
from distgraph.sampling.keys import derive_key
from distgraph.sampling.stages import Stage
from distgraph.tasks.base import Batch, Embeddings, Scores, Task
from distgraph.training.batches import Prepared
from distgraph.training.settings import Schedule

ATTENTION_SECONDS = 10.0
"""Attention is reported this often at most, since a model may have to compute it."""
ATTENTION_NODES = 1024


@dataclass(frozen=True)
class Forward:
    """A pass, of which nothing has been read back from the device."""

    done: Pass
    names: list[str]
    shares: torch.Tensor
    """This worker's part of each loss term. The workers' mean is the term."""
    examples: int
    """In the global batch."""


class Objective(nn.Module):
    """The dense weights and their loss, as the one module that DDP wraps."""

    def __init__(self, model: Model, task: Task, runner: Runner) -> None:
        super().__init__()
        self.model, self.task, self.runner = model, task, runner

    def forward(self, prepared: Prepared, key: int) -> tuple[torch.Tensor, Forward]:
        """This worker's loss, and what else the pass has left."""
        model, group, batch = self.model, self.runner.group, prepared.batch
        done = self.runner.run(prepared.inputs, key, batch.newcomers)
        pairs: dict[str, tuple[torch.Tensor, float]] = {
            **self.task.losses(self.embeddings(done), batch)
        }
        for name, stages in model.seed_losses.items():
            losses = {kind: done.outputs[stage][:, 0] for kind, stage in stages.items()}
            repeats = np.concatenate(
                [prepared.inputs.repeats(k, len(v)) for k, v in losses.items()]
            )
            total = put(repeats, self.runner.device) @ torch.cat(list(losses.values()))
            pairs[name] = total, repeats.sum().item()
        examples, *counts = group.sum(
            np.array([batch.size, *(n for _, n in pairs.values())], float)
        )
        # DDP averages gradients over workers, so each scales its share by their number.
        terms = {
            name: total * (group.size / max(1, count))
            for (name, (total, _)), count in zip(pairs.items(), counts, strict=True)
        }
        terms |= model.regularisers()
        shares = torch.stack(list(terms.values()))
        return shares.sum(), Forward(done, list(terms), shares.detach(), int(examples))

    def embeddings(self, done: Pass) -> Embeddings:
        stages = self.model.embeddings | {stage.name: stage for stage in self.task.stages}
        return {
            name: done.outputs[stage] for name, stage in stages.items() if stage in done.outputs
        }


class Learner:
    def __init__(
        self,
        model: Model,
        task: Task,
        runner: Runner,
        schedule: Schedule,
        monitor: Monitor,
        ramp_steps: int = 1,
    ) -> None:
        """Over `ramp_steps`, the dense weights' learning rate rises to its value."""
        self.task, self.schedule, self.monitor = task, schedule, monitor
        self.group, self.tables = runner.group, runner.tables
        self.objective = Objective(model, task, runner).to(runner.device)
        self.adam = Adam(self.objective.named_parameters())
        self._ramp_steps = ramp_steps
        self._attention_seen = -ATTENTION_SECONDS
        self._replica: nn.Module = self.objective
        if self.group.size > 1:
            self._replica = nn.parallel.DistributedDataParallel(
                self.objective, broadcast_buffers=False, find_unused_parameters=True
            )

    def step(self, prepared: Prepared, epoch: int, step: int) -> tuple[Scores, int]:
        """Train on a batch. Returns the global batch's loss terms and size. Collective."""
        forward = self.learn(prepared, epoch, step)
        with self.monitor.timing("update"):
            sums = self.group.sum(np.array(forward.shares.tolist()))
        terms = dict(zip(forward.names, (sums / self.group.size).tolist(), strict=True))
        self.monitor.record_step(terms, prepared.batch.size)
        if not np.isfinite(sum(terms.values())):
            raise FloatingPointError(f"The loss is not finite at step {step + 1} ({terms}).")
        return terms, forward.examples

    def learn(self, prepared: Prepared, epoch: int, step: int) -> Forward:
        """The part of a step that need not wait for the device."""
        schedule, decay = self.schedule, self.schedule.weight_decay
        slowdown = 0.5 ** ((epoch - 1) // schedule.halve_every) if schedule.halve_every else 1
        with self.monitor.timing("forward"):
            loss, forward = self._replica(prepared, derive_key(schedule.seed, step, "dropout"))
        with self.monitor.timing("backward"):
            loss.backward()
        with self.monitor.timing("update"):
            ramp = min(1, (step + 1) / self._ramp_steps)
            self.adam.step(ramp * slowdown * schedule.learning_rate, decay)
            pace = Pace(step + 1, slowdown * schedule.table_learning_rate, decay)
            for rows, update in forward.done.fetched:
                update(torch.zeros_like(rows) if rows.grad is None else rows.grad, pace)
        return forward

    @torch.no_grad()
    def embed(self, prepared: Prepared) -> Embeddings:
        return self.objective.embeddings(self.objective.runner.run(prepared.inputs, None))

    @torch.no_grad()
    def validate(self, batches: Iterable[Prepared]) -> tuple[Scores, float]:
        runner = self.objective.runner

        def embedded() -> Iterator[tuple[Embeddings, Batch]]:
            for batch, inputs in batches:
                if time.monotonic() - self._attention_seen >= ATTENTION_SECONDS:
                    runner.watcher, self._attention_seen = self._report_attention, time.monotonic()
                done, runner.watcher = runner.run(inputs, None), None
                self.monitor.stamp("last_progress")
                yield self.objective.embeddings(done), batch

        return self.task.validate(embedded())

    def _report_attention(
        self, _stage: Stage, nodes: Nodes, names: Sequence[str], weights: torch.Tensor
    ) -> None:
        """Each source's share of an output, as a mean. A later layer replaces an earlier one."""
        if len(nodes):
            shares = (
                nn.functional.normalize(weights[:: 1 + len(nodes) // ATTENTION_NODES], p=1, dim=-1)
                .flatten(0, -2)
                .mean(0)
            )
            self.monitor.set_each(
                "attention_weight", dict(zip(names, shares.tolist(), strict=True))
            )
