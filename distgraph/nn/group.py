"""The workers of a run, and what they exchange through host memory. One worker needs no backend."""

import math
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist

from distgraph.arrays import Array
from distgraph.traffic import Traffic

Value = TypeVar("Value")


@dataclass(frozen=True)
class Group:
    """Every method is collective: all workers must call it, in the same order."""

    rank: int = 0
    size: int = 1
    host: Any = None
    traffic: Traffic = field(default_factory=Traffic)

    @classmethod
    def join(cls) -> "Group":
        """The workers of torch's default process group."""
        # A group of its own, on gloo: NCCL cannot move host memory, and DDP's reductions
        # overlap the backward pass, so they must not queue among these.
        return cls(dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo"))

    def sibling(self) -> "Group":
        """The same workers, for another thread."""
        return Group.join() if self.size > 1 else Group()

    def share(self, items: Array) -> Array:
        """This worker's contiguous part of `items`. It may be empty. Not collective."""
        return items[
            len(items) * self.rank // self.size : len(items) * (self.rank + 1) // self.size
        ]

    def sum(self, values: Array) -> Array:
        if self.size == 1:
            return values
        total = torch.tensor(values)
        dist.all_reduce(total, group=self.host)
        return total.numpy()

    def gather(self, value: Value) -> list[Value]:
        """Every worker's value, by rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, group=self.host)
        return values

    def concatenate(self, values: Array) -> Array:
        return np.concatenate(self.gather(values))

    def all_to_all(self, values: Array, send: list[int], receive: list[int]) -> Array:
        """Send the next send[r] rows to each worker r, and get receive[r] rows from it."""
        row_bytes = values.itemsize * math.prod(values.shape[1:])
        self.traffic.add("table_bytes", (sum(receive) - receive[self.rank]) * row_bytes)
        received = np.empty((sum(receive), *values.shape[1:]), values.dtype)
        dist.all_to_all_single(
            torch.from_numpy(received), torch.from_numpy(values), receive, send, group=self.host
        )
        return received


class _SumOverWorkers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: torch.Tensor, group: Group) -> torch.Tensor:
        ctx.group = group
        return torch.tensor(group.sum(values.numpy(force=True)), device=values.device)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        total = ctx.group.sum(gradient.numpy(force=True))
        return torch.tensor(total, device=gradient.device), None


def mean_over_workers(rows: torch.Tensor, weights: torch.Tensor, group: Group) -> torch.Tensor:
    """The weighted mean of all workers' rows. Each gets the gradient of every worker's loss."""
    totals = _SumOverWorkers.apply(torch.cat([weights @ rows, weights.sum()[None]]), group)
    return totals[:-1] / totals[-1].clamp(min=1)
