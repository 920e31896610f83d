"""Number the distinct nodes of a batch."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from distgraph.arrays import Array, Nodes
from distgraph.jit import count_ones, kernel
from distgraph.threads import in_parts

NODES_PER_THREAD = 50_000
SPARSEST = 4096
"""With more nodes in the type than this for each one given, sorting beats scanning a bitmap."""


def compact(nodes: Nodes, universe: int) -> tuple[Nodes, Nodes]:
    """The distinct nodes, ascending, and where each given node is among them.

    A bitmap of the type's `universe` nodes stays in the processor's cache where a table of slots
    would not, and ascending order makes the next hop read memory forwards.
    """
    if universe >= SPARSEST * len(nodes):
        distinct, inverse = np.unique(nodes, return_inverse=True)
        return distinct, inverse.astype(np.int32)
    bitmaps = in_parts(lambda a, b: _mark(nodes[a:b], universe), len(nodes), NODES_PER_THREAD)
    bitmap = bitmaps.pop()
    for other in bitmaps:
        bitmap |= other
    before = _count(bitmap)
    distinct, slots = np.empty(before[-1], np.int32), np.empty(len(nodes), np.int32)

    def finish(first: int, last: int) -> None:
        _rank(bitmap, before, nodes[first:last], slots[first:last])
        words = (len(bitmap) * bound // len(nodes) for bound in (first, last))
        _list_nodes(bitmap, before, distinct, *words)

    in_parts(finish, len(nodes), NODES_PER_THREAD)
    return distinct, slots


def compact_together(parts: Sequence[Nodes], universe: int) -> tuple[Nodes, list[Nodes]]:
    """The distinct nodes of all the parts, and where each part's are among them."""
    joined = parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.int32), *parts])
    nodes, slots = compact(joined, universe)
    bounds = accumulate(map(len, parts), initial=0)
    return nodes, [slots[start:stop] for start, stop in pairwise(bounds)]


@kernel
def _mark(nodes: Nodes, universe: int) -> Array:
    bitmap = np.zeros(universe // 64 + 1, np.uint64)
    for i in range(len(nodes)):
        node = np.uint64(nodes[i])
        bitmap[node >> np.uint64(6)] |= np.uint64(1) << (node & np.uint64(63))
    return bitmap


@kernel
def _count(bitmap: Array) -> Nodes:
    before = np.empty(len(bitmap) + 1, np.int32)
    before[0] = total = 0
    for word in range(len(bitmap)):
        total += count_ones(bitmap[word])
        before[word + 1] = total
    return before


@kernel
def _rank(bitmap: Array, before: Nodes, nodes: Nodes, slots: Nodes) -> None:
    for i in range(len(nodes)):
        node = np.uint64(nodes[i])
        word = node >> np.uint64(6)
        lower = (np.uint64(1) << (node & np.uint64(63))) - np.uint64(1)
        slots[i] = before[word] + count_ones(bitmap[word] & lower)


@kernel
def _list_nodes(bitmap: Array, before: Nodes, distinct: Nodes, first: int, last: int) -> None:
    for word in range(np.uint64(first), np.uint64(last)):
        bits, out = bitmap[word], np.uint64(before[word])
        while bits:
            lower = bits - np.uint64(1)
            distinct[out] = np.int64(word) * 64 + count_ones(~bits & lower)
            bits &= lower
            out += np.uint64(1)
