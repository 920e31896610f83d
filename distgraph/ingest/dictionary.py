"""From users' ids to node indices."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.arrays import Nodes
from distgraph.ingest.cells import filled, is_text
from distgraph.ingest.hashing import HashTable, write_hash_table
from distgraph.ingest.ids import integers_among
from distgraph.ingest.sorting import Pile
from distgraph.store.buffers import to_numpy
from distgraph.store.crew import Desk
from distgraph.store.scratch import Block, Scratch

Finder = Callable[[pa.Array], Nodes]
"""The node of each id, or -1."""
SMALL = 1 << 20
"""Arrow hashes the whole dictionary again for each batch. Up to this size that beats compiling."""


@dataclass(frozen=True)
class IdDictionary:
    """Small enough to send to any task. Consecutive integers need neither `ids` nor `table`."""

    count: int
    first: int | str
    ids: pa.Array | None = None
    table: Block | None = None

    def finder(self, scratch: Scratch) -> Finder:
        find: Finder = self._find_by_offset
        if self.ids is not None:
            find = self._find_in_ids
        elif self.table:
            find = HashTable(self.table.mapped(), _resident_bytes(scratch)).find
        return partial(self._find_as_own_type, find)

    def _find_as_own_type(self, find: Finder, ids: pa.Array) -> Nodes:
        if isinstance(self.first, str):
            return find(ids.cast(pa.large_string()))
        if not is_text(ids.type):
            return find(ids)
        integers, positions = integers_among(ids)
        nodes = np.full(len(ids), -1, np.int32)
        nodes[to_numpy(positions)] = find(integers)
        return nodes

    def _find_in_ids(self, ids: pa.Array) -> Nodes:
        return filled(pc.index_in(ids, value_set=self.ids), -1).copy()

    def _find_by_offset(self, column: pa.Array) -> Nodes:
        ids, low = to_numpy(column), int(self.first)
        nodes, high = (ids - low).astype(np.int32), low + self.count - 1
        if len(ids) and (ids.min() < low or ids.max() > high):
            nodes[(ids < low) | (ids > high)] = -1
        return nodes


def make_dictionary(ids: Pile, desk: Desk) -> IdDictionary:
    """`ids` ascend."""
    ends = [(part[0].as_py(), part[-1].as_py()) for part in ids] or [(0, -1)]
    first, last = ends[0][0], ends[-1][1]
    if not is_text(ids.type) and last - first == ids.length - 1:
        return IdDictionary(ids.length, first)
    if 16 * ids.length + ids.text_bytes <= SMALL:
        return IdDictionary(ids.length, first, ids=pa.concat_arrays(list(ids)))
    path, step = desk.private / "hash-table", desk.scratch.batch_values * 4
    parts = (part[start : start + step] for part in ids for start in range(0, len(part), step))
    write_hash_table(path, parts, ids.length, _resident_bytes(desk.scratch))
    return IdDictionary(ids.length, first, table=desk.scratch.adopt(path))


def _resident_bytes(scratch: Scratch) -> int:
    """A task may use two dictionaries."""
    return scratch.memory // 4
