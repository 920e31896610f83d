"""A table whose hottest rows learn on the device, and whose rows travel between devices."""

from functools import partial

import numpy as np
import torch
import torch.distributed as dist

from distgraph.arrays import Nodes
from distgraph.device.cache import RowCache
from distgraph.nn.adam import adam_update
from distgraph.nn.handover import put
from distgraph.nn.rows import Exchange, take_rows
from distgraph.nn.table import Pace, Table


class CachedTable(Table):
    def __init__(self, table: Table, hot: Nodes, device: torch.device) -> None:
        """It shares the table's arrays, which `flush` brings up to date."""
        vars(self).update(vars(table))
        self._cache = RowCache(hot, len(self.nodes), partial(take_rows, self.weights), device)
        self._moments = torch.tensor(self.moments[hot], device=device)

    def fetch(self, exchange: Exchange, device: torch.device) -> torch.Tensor:
        served = self._cache.gather(exchange.rows)
        if exchange.group.size == 1:
            return served
        received = _swap(exchange, served, exchange.served, exchange.asked)
        return torch.empty_like(received).index_copy_(
            0, put(exchange.order, device).long(), received
        )

    def update(self, exchange: Exchange, gradient: torch.Tensor, pace: Pace) -> None:
        rows, sums, device = exchange.rows, gradient, gradient.device
        if exchange.group.size > 1:
            ordered = gradient.index_select(0, put(exchange.order, device))
            received = _swap(exchange, ordered, exchange.asked, exchange.served)
            rows, places = exchange.distinct()
            sums = received.new_zeros((len(rows), received.shape[1]))
            sums.index_add_(0, put(places, device), received)
        slots, share = self._cache.slots[rows], 1 / exchange.group.size
        hot, cold = np.flatnonzero(slots >= 0), np.flatnonzero(slots < 0)
        at = put(slots[hot], device).long()
        weights = self._cache.values[at]
        means, squares = (part.contiguous() for part in self._moments[at].chunk(2, dim=1))
        own, steps = sums[put(hot, device)] * share, weights.new_full((), pace.step - 1)
        adam_update([weights], [own], [means], [squares], [steps], pace.rate, pace.decay)
        self._cache.values.index_copy_(0, at, weights)
        self._moments.index_copy_(0, at, torch.cat([means, squares], dim=1))
        if len(cold):
            self.apply(rows[cold], sums[put(cold, device)].numpy(force=True), share, pace)

    def flush(self) -> None:
        self.weights[self._cache.hot] = self._cache.values.numpy(force=True)
        self.moments[self._cache.hot] = self._moments.numpy(force=True)


def _swap(
    exchange: Exchange, rows: torch.Tensor, send: list[int], receive: list[int]
) -> torch.Tensor:
    """On the default process group, which is NCCL on GPUs. DDP has ended its reductions by now."""
    received = rows.new_empty((sum(receive), rows.shape[1]))
    exchange.group.count_received(receive, 4 * rows.shape[1])
    dist.all_to_all_single(received, rows, receive, send)
    return received
