"""Where the nodes of one type are stored."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from distgraph.arrays import Array, Nodes, Offsets, offsets_from
from distgraph.store import layout
from distgraph.store.buffers import to_arrow
from distgraph.store.scratch import Block, Scratch
from distgraph.store.writer import write_file


@dataclass(frozen=True)
class Placement:
    """Numbers nodes shard after shard. A node's number in that order is its slot."""

    bounds: Offsets
    """Shard s has slots [bounds[s], bounds[s + 1])."""
    slots: Block | None = None
    """By node. Absent where each node's slot is its index."""

    @classmethod
    def whole(cls, count: int) -> Self:
        return cls(np.array([0, count]))

    @classmethod
    def write(cls, path: Path, owner: Array, shards: int, scratch: Scratch) -> Self:
        bounds = offsets_from(np.bincount(owner, minlength=shards))
        slots = np.empty(len(owner), np.int32)
        slots[np.argsort(owner, kind="stable")] = np.arange(len(owner), dtype=np.int32)
        rows = slots - bounds.astype(np.int32)[owner]
        write_file(path, {"shard": to_arrow(owner), "row": to_arrow(rows)})
        return cls(bounds, scratch.put({"slot": slots}) if len(slots) else None)

    def slots_of(self, nodes: Nodes) -> Nodes:
        return np.frombuffer(self.slots.mapped(), np.int32).take(nodes) if self.slots else nodes

    def write_offsets(self, folder: Callable[[int], Path], lengths: Array) -> Offsets:
        """Write each shard's offsets for rows of these lengths by node. Returns them by slot."""
        by_slot = lengths
        if self.slots:
            by_slot = np.empty_like(lengths)
            by_slot[self.slots.read()["slot"]] = lengths
        offsets = offsets_from(by_slot)
        for shard in range(len(self.bounds) - 1):
            own = offsets[self.bounds[shard] : self.bounds[shard + 1] + 1]
            write_file(folder(shard) / layout.OFFSETS, {"offset": to_arrow(own - own[0])})
        return offsets
