"""The rows of the nodes with most edges, kept on the device."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from distgraph.arrays import Array, Nodes, Offsets, chunks
from distgraph.nn.handover import put
from distgraph.nn.sparse import SparseMatrix
from distgraph.sampling.client import ShardClient
from distgraph.sampling.compaction import compact
from distgraph.sampling.queries import Degrees

ROWS_AT_ONCE = 1 << 16
Fetch = Callable[[Nodes], Array]


def hottest(client: ShardClient, node_type: str, nodes: Nodes, share: float) -> Nodes:
    """The positions, ascending, of that share of the nodes; at least one, if there is any."""
    degrees = np.zeros(client.count(node_type), np.int64)
    for step in client.schema.steps_from(node_type) if share < 1 else ():
        for run, counts in client.scan(Degrees(step)):
            degrees[run] += counts
    most = max(1, int(share * len(nodes)))
    return np.sort(np.argsort(-degrees[nodes], kind="stable")[:most]).astype(np.int32)


class RowCache:
    """Some of `count` rows, which `fetch` reads from the host."""

    def __init__(self, hot: Nodes, count: int, fetch: Fetch, device: torch.device) -> None:
        self.hot, self._fetch = hot, fetch
        self.slots = np.full(count, -1, np.int32)
        self.slots[hot] = np.arange(len(hot))
        self.values = torch.empty((len(hot), fetch(hot[:0]).shape[1]), device=device)
        for rows, out in zip(
            chunks(hot, ROWS_AT_ONCE), self.values.split(ROWS_AT_ONCE), strict=True
        ):
            out.copy_(torch.tensor(fetch(rows)))

    def gather(self, rows: Nodes) -> torch.Tensor:
        slots, device = self.slots[rows], self.values.device
        found = self.values.index_select(0, put(slots.clip(min=0), device))
        if len(cold := np.flatnonzero(slots < 0)):
            missing = np.require(self._fetch(rows[cold]), requirements="W")
            found.index_copy_(0, put(cold, device), put(missing, device).float())
        return found


@dataclass(frozen=True)
class CachedRows:
    """The planner's `Rows`, for features."""

    cache: RowCache
    nodes: Nodes

    def read(self) -> torch.Tensor:
        return self.cache.gather(self.nodes)

    def means(self, offsets: Offsets) -> torch.Tensor:
        count = len(self.cache.slots)
        if len(self.cache.hot) == count:
            return SparseMatrix(offsets, np.array(self.nodes), count) @ self.cache.values
        distinct, slots = compact(self.nodes, count)
        return SparseMatrix(offsets, slots, len(distinct)) @ self.cache.gather(distinct)
