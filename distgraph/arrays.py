"""Array types shared by all layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Nodes = NDArray[np.int32]
"""Node indices: each is the rank of a user's id among the ids of its node type."""
Offsets = NDArray[np.int64]
"""[rows + 1] positions from 0: row i owns entries [offsets[i], offsets[i + 1])."""
Floats = NDArray[np.float32]


def offsets_from(counts: Array) -> Offsets:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def chunks(items: Array, size: int) -> list[Array]:
    """Consecutive pieces of at most `size` items. No items give one empty piece."""
    return [items[start : start + size] for start in range(0, max(len(items), 1), size)]


def pair_keys(first: Array, second: Array, either_way: bool = False) -> Array:
    """One int64 for each pair of nodes, which sorts by the first and then the second."""
    if either_way:
        first, second = np.minimum(first, second), np.maximum(first, second)
    return first.astype(np.int64) << 32 | second


def sole_holders(lists: Sequence[Array], holders: Sequence[int]) -> tuple[Array, Array]:
    """The distinct keys in the holders' lists, and each one's holder, or -1 for several."""
    keys, slots = np.unique(np.concatenate(lists), return_inverse=True)
    own, found = np.repeat(holders, list(map(len, lists))), np.empty(len(keys), np.int32)
    found[slots] = own
    found[slots[found[slots] != own]] = -1
    return keys, found


def key_pairs(keys: Array) -> tuple[Nodes, Nodes]:
    return (keys >> 32).astype(np.int32), (keys & 0xFFFFFFFF).astype(np.int32)
