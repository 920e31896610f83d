"""From users' ids to node indices."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.arrays import Array, Nodes, Offsets
from distgraph.ingest.cells import filled, is_text
from distgraph.ingest.ids import integers_among
from distgraph.jit import kernel
from distgraph.store.buffers import text_bytes, to_numpy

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
        nodes = np.empty(len(ids), np.int32)
        _probe(*self._hash_table, *_bytes_of(ids), False, nodes)
        return nodes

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
    def _hash_table(self) -> tuple[Nodes, Offsets, Array]:
        slots = np.full(1 << (2 * len(self.ids)).bit_length(), -1, np.int32)
        keys = _bytes_of(self.ids)
        _probe(slots, *keys, *keys, True, np.empty(len(self.ids), np.int32))
        return slots, *keys


def _bytes_of(ids: pa.Array) -> tuple[Offsets, Array]:
    if is_text(ids.type):
        return text_bytes(ids)
    return np.arange(len(ids) + 1) * 8, to_numpy(ids).view(np.uint8)


@kernel
def _probe(
    slots: Nodes,
    key_offsets: Offsets,
    keys: Array,
    offsets: Offsets,
    data: Array,
    insert: bool,
    found: Nodes,
) -> None:
    """Open addressing over FNV-1a. With `insert`, the ids must be the keys themselves."""
    mask = len(slots) - 1
    for i in range(len(found)):
        start, length = offsets[i], offsets[i + 1] - offsets[i]
        state = np.uint64(0xCBF29CE484222325)
        for byte in range(length):
            state = (state ^ np.uint64(data[start + byte])) * np.uint64(0x100000001B3)
        slot = np.int64(state ^ (state >> np.uint64(29))) & mask
        while slots[slot] >= 0:
            key, same = key_offsets[slots[slot]], 0
            if key_offsets[slots[slot] + 1] - key == length:
                while same < length and keys[key + same] == data[start + same]:
                    same += 1
                if same == length:
                    break
            slot = (slot + 1) & mask
        if insert:
            slots[slot] = i
        found[i] = slots[slot]
