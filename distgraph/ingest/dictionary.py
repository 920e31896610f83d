"""From users' ids to node indices."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.arrays import Array, Nodes, Offsets
from distgraph.ingest.cells import filled, is_text
from distgraph.ingest.ids import integers_among
from distgraph.jit import kernel, prefetch
from distgraph.store.buffers import text_bytes, to_numpy

HashTable = tuple[Nodes, Offsets, Array]
"""Slots that hold a node or -1, then the offsets and bytes of the nodes' ids."""
SMALL = 1 << 16
"""Arrow hashes the whole dictionary again for each batch. Up to this size that beats compiling."""


class IdDictionary:
    def __init__(self, ids: pa.Array) -> None:
        """`ids` ascend, and are int64 or large_string."""
        self.ids = ids
        self._span = None
        if len(ids) and not is_text(ids.type):
            self._span = ids[0].as_py(), ids[-1].as_py()

    def find(self, ids: pa.Array) -> Nodes:
        """-1 for unknown ids."""
        if is_text(ids.type) and not is_text(self.ids.type):
            integers, positions = integers_among(ids)
            nodes = np.full(len(ids), -1, np.int32)
            nodes[to_numpy(positions)] = self.find(integers)
            return nodes
        ids = ids.cast(self.ids.type)
        if self._span and self._span[1] - self._span[0] < 4 * len(self.ids):
            return self._find_in_span(to_numpy(ids), *self._span)
        if len(self.ids) <= SMALL:
            return filled(pc.index_in(ids, value_set=self.ids), -1).copy()
        return _look_up(self._hash_table, ids, insert=False)

    def _find_in_span(self, ids: Array, low: int, high: int) -> Nodes:
        nodes: Array = (ids - low).astype(np.int32 if high - low < 2**31 else np.int64)
        if high - low >= len(self.ids):
            nodes = self._node_by_id.take(nodes, mode="clip")
        if len(ids) and (ids.min() < low or ids.max() > high):
            nodes[(ids < low) | (ids > high)] = -1
        return nodes

    @cached_property
    def _node_by_id(self) -> Nodes:
        ids = to_numpy(self.ids)
        nodes = np.full(ids[-1] - ids[0] + 1, -1, np.int32)
        nodes[ids - ids[0]] = np.arange(len(ids), dtype=np.int32)
        return nodes

    @cached_property
    def _hash_table(self) -> HashTable:
        slots = np.full(1 << (2 * len(self.ids)).bit_length(), -1, np.int32)
        table = slots, *_bytes_of(self.ids)
        _look_up(table, self.ids, insert=True)
        return table


def _look_up(table: HashTable, ids: pa.Array, insert: bool) -> Nodes:
    offsets, data = _bytes_of(ids)
    homes, found = np.empty(len(ids), np.int64), np.empty(len(ids), np.int32)
    _hash(offsets, data, len(table[0]) - 1, homes)
    _probe(*table, offsets, data, homes, insert, found)
    return found


def _bytes_of(ids: pa.Array) -> tuple[Offsets, Array]:
    if is_text(ids.type):
        return text_bytes(ids)
    return np.arange(len(ids) + 1) * 8, to_numpy(ids).view(np.uint8)


@kernel
def _hash(offsets: Offsets, data: Array, mask: int, homes: Offsets) -> None:
    """FNV-1a, with a last round to spread ids that differ only at their end."""
    for i in range(len(homes)):
        state = np.uint64(0xCBF29CE484222325)
        for byte in range(offsets[i], offsets[i + 1]):
            state = (state ^ np.uint64(data[byte])) * np.uint64(0x100000001B3)
        state = (state ^ (state >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        homes[i] = np.int64(state >> np.uint64(30)) & mask


@kernel
def _probe(
    slots: Nodes,
    key_offsets: Offsets,
    keys: Array,
    offsets: Offsets,
    data: Array,
    homes: Offsets,
    insert: bool,
    found: Nodes,
) -> None:
    """Open addressing. With `insert`, the ids must be the keys themselves."""
    for i in range(len(found)):
        if i + 24 < len(found):
            # A look-up is three dependent cache misses, so each is started a few ids ahead.
            prefetch(slots, homes[i + 24])
            prefetch(key_offsets, slots[homes[i + 16]])
            prefetch(keys, key_offsets[max(slots[homes[i + 8]], 0)])
        start, length, slot = offsets[i], offsets[i + 1] - offsets[i], homes[i]
        while slots[slot] >= 0:
            key, same = key_offsets[slots[slot]], 0
            if key_offsets[slots[slot] + 1] - key == length:
                while same < length and keys[key + same] == data[start + same]:
                    same += 1
                if same == length:
                    break
            slot = (slot + 1) & (len(slots) - 1)
        if insert:
            slots[slot] = i
        found[i] = slots[slot]
