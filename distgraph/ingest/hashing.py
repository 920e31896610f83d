"""A hash table from ids to nodes that lives in a file, and keeps within a budget however large.

A slot holds 96 bits of an id's hash instead of the id, so a look-up is one cache miss and long ids
cost nothing more. Integers are told apart exactly, since their hash can be inverted.
"""

import mmap
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from distgraph.arrays import Array, Nodes, Offsets
from distgraph.errors import RunError
from distgraph.ingest.cells import is_text
from distgraph.jit import kernel, prefetch
from distgraph.store.buffers import read_only, text_bytes, to_numpy

_SLOT_BYTES = 16
_SLOTS_FOR_EACH_ID = 1.5


def write_hash_table(path: Path, parts: Iterable[pa.Array], count: int, resident: int) -> None:
    """The ids are distinct, and each one's node is its position."""
    with path.open("w+b") as file:
        # Zeros are written, as a hole would turn a full disk into a bus error.
        for left in range((int(count * _SLOTS_FOR_EACH_ID) + 1) * _SLOT_BYTES, 0, -(1 << 20)):
            file.write(bytes(min(left, 1 << 20)))
        file.flush()
        table, first = HashTable(mmap.mmap(file.fileno(), 0), resident), 0
    for ids in parts:
        nodes = np.arange(first, first + len(ids), dtype=np.int32)
        clashes = np.flatnonzero(table.find(ids, nodes) != nodes)
        if len(clashes):
            raise RunError(f"The id {ids[clashes[0]]} has the hash of another id. Rename it.")
        first += len(ids)


class HashTable:
    def __init__(self, mapping: mmap.mmap, resident: int) -> None:
        """About `resident` bytes of the file are in this process's memory at a time."""
        self._mapping = mapping
        self._slots = np.frombuffer(mapping, np.uint64).reshape(-1, 2)
        self._regions = -(-len(mapping) // max(resident, mmap.PAGESIZE))

    def find(self, ids: pa.Array, new_nodes: Nodes | None = None) -> Nodes:
        """-1 for unknown ids. With `new_nodes`, the ids are first added as those nodes."""
        hashes = np.empty((len(ids), 3), np.uint64)
        _hash(*_bytes_of(ids), len(self._slots), hashes)
        found = np.empty(len(ids), np.int32)
        if self._regions == 1:
            self._visit(hashes, np.arange(len(ids)), new_nodes, found)
            return found
        regions = hashes[:, 0] // np.uint64(-(-len(self._slots) // self._regions))
        order = np.argsort(regions.astype(np.min_scalar_type(self._regions)), kind="stable")
        for chosen in np.split(order, np.flatnonzero(np.diff(regions[order])) + 1):
            self._visit(hashes, chosen, new_nodes, found)
            self._mapping.madvise(mmap.MADV_DONTNEED)  # the page cache keeps what it has room for
        return found

    def _visit(self, hashes: Array, chosen: Array, new_nodes: Nodes | None, found: Nodes) -> None:
        if new_nodes is not None:
            _insert(self._slots, hashes, chosen, new_nodes)
        _look_up(read_only(self._slots), hashes, chosen, found)


def _bytes_of(ids: pa.Array) -> tuple[Offsets, Array]:
    if is_text(ids.type):
        return text_bytes(ids)
    return np.arange(len(ids) + 1) * 8, to_numpy(ids).view(np.uint8)


@kernel
def _hash(offsets: Offsets, data: Array, slots: int, hashes: Array) -> None:
    """For each id its first slot, 64 bits, and 32 more in a word's upper half."""
    half = np.uint64(32)
    for i in range(len(hashes)):
        key = check = np.uint64(offsets[i + 1] - offsets[i]) * np.uint64(0x9E3779B97F4A7C15)
        for start in range(offsets[i], offsets[i + 1], 8):
            word = np.uint64(0)
            for byte in range(start, min(start + 8, offsets[i + 1])):
                word = word << np.uint64(8) | np.uint64(data[np.uint64(byte)])
            key, check = key ^ word, check + word
            for _ in range(3):
                key = (key ^ key >> half) * np.uint64(0xD6E8FEB86659FD93)
                check = (check ^ check >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
        hashes[i, 0] = (key >> half) * np.uint64(slots) >> half
        hashes[i, 1], hashes[i, 2] = key, check >> half << half


# A slot is the 64 bits, then the 32 bits plus the node counted from 1. Collisions move right.


@kernel
def _look_up(slots: Array, hashes: Array, chosen: Array, found: Nodes) -> None:
    for position in range(len(chosen)):
        if position + 16 < len(chosen):
            prefetch(slots, 2 * np.int64(hashes[chosen[position + 16], 0]))
        i = chosen[position]
        slot, found[i] = np.int64(hashes[i, 0]), -1
        while slots[slot, 1]:
            node = slots[slot, 1] ^ hashes[i, 2]
            if slots[slot, 0] == hashes[i, 1] and node < np.uint64(1 << 32):
                found[i] = np.int64(node) - 1
                break
            slot = (slot + 1) * (slot + 1 < len(slots))


@kernel
def _insert(slots: Array, hashes: Array, chosen: Array, nodes: Nodes) -> None:
    for position in range(len(chosen)):
        i = chosen[position]
        slot = np.int64(hashes[i, 0])
        while slots[slot, 1]:
            slot = (slot + 1) * (slot + 1 < len(slots))
        slots[slot, 0], slots[slot, 1] = hashes[i, 1], hashes[i, 2] | np.uint64(nodes[i] + 1)
