"""The nodes at the far end of a metapath, found without listing its instances."""

import numpy as np

from distgraph.arrays import Nodes, Offsets, offsets_from
from distgraph.jit import kernel
from distgraph.sampling.blocks import sample_blocks
from distgraph.sampling.client import ShardClient
from distgraph.sampling.neighbours import ALL
from distgraph.sampling.ragged import Ragged
from distgraph.sampling.walks import random_walks
from distgraph.schema.graph import Metapath


def reach(client: ShardClient, nodes: Nodes, path: Metapath, fanout: int, key: int) -> Ragged:
    """Each node's distinct far ends: all of them, or those of `fanout` walks."""
    if fanout != ALL:
        ends = random_walks(client, np.repeat(nodes, fanout), path, len(path), key)[:, -1]
        ends = np.sort(ends.reshape(len(nodes), fanout), axis=1)
        new = (np.diff(ends, axis=1, prepend=-1) > 0) & (ends >= 0)
        return Ragged(offsets_from(new.sum(axis=1)), (ends[new],))
    first, *rest = sample_blocks(client, nodes, path, [ALL] * len(path), key).blocks
    offsets, slots, last = first.offsets, first.slots, first
    for last in rest:
        offsets, slots = _compose(offsets, slots, last.offsets, last.slots, len(last.neighbours))
    return Ragged(offsets, (last.neighbours[slots],))


def with_loops(lists: Ragged, nodes: Nodes) -> Ragged:
    """Each node's list, with the node added where it is missing."""
    offsets, (ends,) = lists
    loops = np.flatnonzero(ends == np.repeat(nodes, np.diff(offsets)))
    missing = np.diff(np.searchsorted(loops, offsets)) == 0
    ends = np.insert(ends, offsets[1:][missing], nodes[missing])
    return Ragged(offsets + offsets_from(missing), (ends,))


@kernel
def _compose(
    offsets: Offsets, slots: Nodes, next_offsets: Offsets, next_slots: Nodes, targets: int
) -> tuple[Offsets, Nodes]:
    """The product of two sparse boolean matrices."""
    bounds = np.zeros(len(offsets), np.int64)
    found, size = np.empty(2 * targets + 1, np.int32), 0
    seen_by = np.zeros(targets, np.int32)
    for row in range(1, len(offsets)):
        if size + targets >= len(found):
            found = np.concatenate((found, found))
        for middle in slots[offsets[row - 1] : offsets[row]]:
            for target in next_slots[next_offsets[middle] : next_offsets[middle + 1]]:
                found[np.uint64(size)] = target
                size += seen_by[np.uint64(target)] != row
                seen_by[np.uint64(target)] = row
        bounds[row] = size
    return bounds, found[:size]
