"""The workers of a run, and what they exchange through host memory. One worker needs no backend."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import DTypeLike

from distgraph.arrays import Array
from distgraph.nn.outboxes import LARGEST_MESSAGE, Outboxes
from distgraph.traffic import Traffic

Value = TypeVar("Value")


@dataclass(frozen=True)
class Group:
    """Every method is collective: all workers must call it, in the same order."""

    rank: int = 0
    size: int = 1
    host: Any = None
    traffic: Traffic = field(default_factory=Traffic)
    outboxes: Outboxes | None = None

    @classmethod
    def join(cls, *, share_memory: bool) -> "Group":
        """The workers of torch's default process group."""
        # A group of its own, on gloo: NCCL cannot move host memory, and DDP's reductions
        # overlap the backward pass, so they must not queue among these.
        group = cls(dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo"))
        if share_memory and group.size > 1:
            return replace(group, outboxes=Outboxes.open(group.rank, group.gather))
        return group

    def sibling(self) -> "Group":
        """The same workers, for another thread."""
        return Group.join(share_memory=False) if self.size > 1 else Group()

    def share(self, items: Array) -> Array:
        """This worker's contiguous part of `items`. It may be empty. Not collective."""
        return items[
            len(items) * self.rank // self.size : len(items) * (self.rank + 1) // self.size
        ]

    def sum(self, values: Array) -> Array:
        if self.size == 1:
            return values
        if self.outboxes and 0 < np.asarray(values).nbytes <= LARGEST_MESSAGE:
            return np.sum(self.outboxes.meet(np.asarray(values)), axis=0)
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

    def parcel(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """Room for the rows of the next `deliver`."""
        if self.outboxes is None:
            return np.empty(shape, dtype)
        size = math.prod(shape) * np.dtype(dtype).itemsize
        return self.outboxes.next(size).view(dtype).reshape(shape)

    def deliver(
        self, parcel: Array, send: list[int], receive: list[int] | None = None
    ) -> list[Array]:
        """Send the next send[r] rows to each worker r, and get each one's rows for this one.

        They last until the next delivery. Knowing how many there are can save a round.
        """
        shape, row_bytes = parcel.shape[1:], parcel.itemsize * math.prod(parcel.shape[1:])
        if self.outboxes or receive is None:
            counts = np.zeros((self.size, self.size + 1), np.int64)
            counts[self.rank, 1:] = send
            bounds = self.sum(counts).cumsum(1)[:, self.rank : self.rank + 2].tolist()
            receive = [stop - start for start, stop in bounds]
        self.count_received(receive, row_bytes)
        if self.outboxes:
            boxes = (self.outboxes.of(r, stop * row_bytes) for r, (_, stop) in enumerate(bounds))
            return [
                box.view(parcel.dtype).reshape(stop, *shape)[start:]
                for box, (start, stop) in zip(boxes, bounds, strict=True)
            ]
        received = np.empty((sum(receive), *shape), parcel.dtype)
        dist.all_to_all_single(
            torch.from_numpy(received), torch.from_numpy(parcel), receive, send, group=self.host
        )
        return np.split(received, np.cumsum(receive[:-1]))

    def count_received(self, rows: list[int], row_bytes: int) -> None:
        """Not collective."""
        self.traffic.add("table_bytes", (sum(rows) - rows[self.rank]) * row_bytes)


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
    totals = torch.cat([weights @ rows, weights.sum()[None]])
    totals = _SumOverWorkers.apply(totals, group) if group.size > 1 else totals
    return totals[:-1] / totals[-1].clamp(min=1)
