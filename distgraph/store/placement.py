"""Where the nodes of one type are stored."""

from pathlib import Path

import numpy as np

from distgraph.arrays import Array, Offsets, offsets_from
from distgraph.store import layout
from distgraph.store.buffers import to_arrow
from distgraph.store.writer import write_file


class Placement:
    """Numbers nodes shard after shard. A node's number in that order is its slot."""

    def __init__(self, owner: Array, shards: int) -> None:
        self.owner = owner
        self.shards = shards
        self.bounds = offsets_from(np.bincount(owner, minlength=shards))
        self.slot = np.empty(len(owner), np.int32)
        self.slot[np.argsort(owner, kind="stable")] = np.arange(len(owner), dtype=np.int32)

    def write(self, path: Path) -> None:
        row = (self.slot - self.bounds[self.owner]).astype(np.int32)
        write_file(path, {"shard": to_arrow(self.owner), "row": to_arrow(row)})

    def write_offsets(self, folders: list[Path], lengths: Array) -> Offsets:
        """Write each shard's offsets for rows of these lengths by node. Returns them by slot."""
        by_slot = np.empty_like(lengths)
        by_slot[self.slot] = lengths
        offsets = offsets_from(by_slot)
        for shard, folder in enumerate(folders):
            own = offsets[self.bounds[shard] : self.bounds[shard + 1] + 1]
            write_file(folder / layout.OFFSETS, {"offset": to_arrow(own - own[0])})
        return offsets
