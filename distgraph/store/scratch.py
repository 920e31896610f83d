"""Working space for a build: a memory budget, and blocks of columns that tasks pass on.

A block is written once and then only read, so object storage serves as well as a disk.
"""

import mmap
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import DTypeLike

from distgraph.arrays import Array
from distgraph.files import Place
from distgraph.store.cache import unnamed_copy
from distgraph.store.transfer import deliver

Columns = dict[str, Array]
"""Arrays of equal length, by name."""
Types = Mapping[str, DTypeLike]


def row_bytes(types: Types) -> int:
    return sum(np.dtype(kind).itemsize for kind in types.values())


@dataclass(frozen=True)
class Block:
    """A file that holds its columns one after another. This handle is small and can be sent."""

    place: Place
    types: dict[str, np.dtype]
    """A column of vectors has a type with a shape."""
    length: int

    def read(self, *names: str, start: int = 0, stop: int | None = None) -> Columns:
        """The named columns, or all."""
        count = (self.length if stop is None else stop) - start
        columns: Columns = {name: np.empty(count, self.types[name]) for name in names or self.types}
        position = 0
        for name, kind in self.types.items():
            if name in columns and count:
                self._fill(columns[name].data.cast("B"), position + int(start) * kind.itemsize)
            position += self.length * kind.itemsize
        return columns

    def mapped(self) -> mmap.mmap:
        """For random access. A remote block is fetched once for many tasks."""
        if not self.place.is_local:
            return mmap.mmap(_fetched(self.place).fileno(), 0, prot=mmap.PROT_READ)
        with Path(self.place.path).open("rb") as file:
            return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)

    def _fill(self, target: memoryview, position: int) -> None:
        if not self.place.is_local:
            end = position + len(target)
            target[:] = self.place.fs.cat_file(self.place.path, start=position, end=end)
            return
        with Path(self.place.path).open("rb") as file:
            file.seek(position)
            if file.readinto(target) != len(target):
                raise OSError(f"{self.place} is shorter than it was written")


@lru_cache(maxsize=4)
def _fetched(place: Place) -> BinaryIO:
    return unnamed_copy(place)


@dataclass(frozen=True)
class Scratch:
    place: Place
    memory: int
    """The budget of one process."""

    @property
    def batch_values(self) -> int:
        """How much is parsed at a time. Larger batches leave the cache, and are no faster."""
        return min(max(self.memory // 512, 2), 1 << 19)

    @property
    def bulk_bytes(self) -> int:
        """How much is sorted at a time. Sorting holds a few copies of it."""
        return max(self.memory // 10, 1)

    def part(self, name: str) -> "Scratch":
        """A folder that can be discarded on its own."""
        return replace(self, place=self.place / name)

    def discard(self) -> None:
        self.place.remove()

    def put(self, columns: Columns) -> Block:
        place = self._new_place()
        with place.open_for_writing() as file:
            for values in columns.values():
                file.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
        types = {name: np.dtype((v.dtype, v.shape[1:])) for name, v in columns.items()}
        return Block(place, types, len(next(iter(columns.values()))))

    def adopt(self, path: Path) -> Block:
        """Take over a local file, as a block of bytes."""
        place, size = self._new_place(), path.stat().st_size
        deliver(path, place)
        return Block(place, {"byte": np.dtype(np.uint8)}, size)

    def _new_place(self) -> Place:
        # Never used twice, so that a task that is run again cannot disturb a reader.
        return self.place / uuid.uuid4().hex


class BlockWriter:
    """Joins batches into blocks. A batch is never divided."""

    LARGEST = 1 << 25

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._blocks: list[Block] = []
        self._batches: list[Columns] = []
        self._bytes = 0

    def append(self, batch: Columns) -> None:
        if size := sum(values.nbytes for values in batch.values()):
            self._batches.append(batch)
            self._bytes += size
        if self._bytes >= min(self._scratch.bulk_bytes // 2, self.LARGEST):
            self._flush()

    def finish(self) -> list[Block]:
        self._flush()
        return self._blocks

    def _flush(self) -> None:
        if batches := self._batches:
            joined = {name: np.concatenate([b[name] for b in batches]) for name in batches[0]}
            self._blocks.append(self._scratch.put(joined))
        self._batches, self._bytes = [], 0
