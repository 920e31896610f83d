"""Dense features of shards that this process maps, which need no request and no merging."""

from typing import Any, Protocol

import numpy as np

from distgraph.arrays import Array, Nodes, Offsets
from distgraph.jit import kernel, prefetch
from distgraph.sampling.client import ShardClient
from distgraph.sampling.features import scaling
from distgraph.sampling.ragged import AHEAD, Ragged
from distgraph.sampling.shard import LocalShard
from distgraph.sampling.stored_rows import StoredRows


class Rows(Protocol):
    """Some nodes' features, not yet read."""

    def read(self) -> Any: ...

    def means(self, offsets: Offsets) -> Any:
        """Of the runs that `offsets` bound. Zero for an empty one."""


def rows_at_hand(client: ShardClient, node_type: str, nodes: Nodes) -> Rows | None:
    """None if the shards must be asked."""
    if node_type in client.feature_caches:
        return client.feature_caches[node_type](nodes)
    shards = [shard for shard in client.shards if type(shard) is LocalShard]
    if len(shards) < len(client.shards) or client.view.half:
        return None
    matrices: list[Any] = [shard.features(node_type) for shard in shards]
    if isinstance(matrices[0], Ragged):
        return None
    matrix, width = matrices[0], matrices[0].shape[1]
    if len(shards) == 1:
        starts = nodes.astype(np.int64) * width
    else:
        # Counted from the first shard's matrix, so that a kernel reads all shards as one array.
        bases = np.array([(each.ctypes.data - matrix.ctypes.data) // 4 for each in matrices])
        starts = _starts(nodes, *client.placement(node_type), bases, width)
    return StoredRows(matrices, starts, *scaling(client.store, node_type))


@kernel
def _starts(nodes: Nodes, owner: Array, row: Nodes, bases: Array, width: int) -> Array:
    starts = np.empty(len(nodes), np.int64)
    for i in range(len(nodes)):
        ahead, node = nodes[min(i + AHEAD, len(nodes) - 1)], np.uint64(nodes[i])
        prefetch(owner, ahead)
        prefetch(row, ahead)
        starts[i] = bases[np.uint64(owner[node])] + np.int64(row[node]) * width
    return starts
