"""Working space for a build: a memory budget, and files for whatever exceeds it."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from distgraph.arrays import Array

Columns = dict[str, Array]
"""Arrays of equal length, by name."""
Types = Mapping[str, DTypeLike]


class Scratch:
    def __init__(self, folder: Path, memory: int) -> None:
        self.folder = folder
        # Larger batches are no faster: they leave the cache, and each costs fresh pages.
        self.batch_values = min(max(memory // 512, 2), 1 << 19)
        self.window_bytes = memory // 4
        """The most that one step holds at once, beside batches and per-node arrays."""
        self._names = itertools.count()

    def spool(self, types: Types) -> "Spool":
        return Spool(self.folder / str(next(self._names)), types, self.batch_values)


class Spool:
    """Columns on disk, appended in batches and read back by position."""

    def __init__(self, folder: Path, types: Types, batch_rows: int) -> None:
        self.types = {name: np.dtype(kind) for name, kind in types.items()}
        self.length = 0
        self._folder = folder
        self._batch_rows = batch_rows
        folder.mkdir(parents=True)
        for name in types:
            (folder / name).touch()

    def append(self, columns: Columns) -> None:
        for name in self.types:
            self.overwrite(name, self.length, columns[name])
        self.length += len(next(iter(columns.values())))

    def overwrite(self, name: str, start: int, values: Array) -> None:
        with (self._folder / name).open("r+b") as file:
            file.seek(start * self.types[name].itemsize)
            file.write(np.ascontiguousarray(values, self.types[name]).data)

    def read(self, name: str, start: int, stop: int) -> Array:
        kind = self.types[name]
        return np.fromfile(self._folder / name, kind, stop - start, offset=start * kind.itemsize)

    def batches(self, *names: str) -> Iterator[tuple[int, Columns]]:
        """Each batch's first position, and the named columns or all of them."""
        for start in range(0, self.length, self._batch_rows):
            stop = min(start + self._batch_rows, self.length)
            yield start, {name: self.read(name, start, stop) for name in names or self.types}

    def discard(self) -> None:
        for name in self.types:
            (self._folder / name).unlink()
