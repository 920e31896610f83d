"""Memory through which the workers of one machine hand rows to each other.

A socket copies every byte twice more. The files are anonymous, so they are not limited by the size
of /dev/shm, and go with the processes however those end.
"""

import mmap
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from distgraph.arrays import Array


class Outboxes:
    """Each worker has two, and fills them in turn. So one meeting for each delivery is enough:
    when a box is filled again, all have come to the meeting after the one at which they read it."""

    def __init__(self, files: Sequence[Sequence[int]], rank: int) -> None:
        self._files, self._rank, self._turn = files, rank, 0
        self._mapped: dict[int, Array] = {}
        for file in (file for pair in files for file in pair):
            weakref.finalize(self, os.close, file)

    @classmethod
    def open(cls, rank: int, gather: Callable[[Any], list[Any]]) -> "Outboxes | None":
        """None unless every worker can open those of all the others. Collective."""
        if sys.platform != "linux":
            return None
        own = [os.memfd_create("distgraph-outbox") for _ in range(2)]
        workers = gather((_machine(), [f"/proc/{os.getpid()}/fd/{file}" for file in own]))
        paths = [paths for machine, paths in workers if machine == workers[rank][0]]
        boxes, readable = None, all(os.access(path, os.W_OK) for pair in paths for path in pair)
        if len(paths) == len(workers) and readable:
            boxes = cls([[os.open(path, os.O_RDWR) for path in pair] for pair in paths], rank)
        everyone = all(gather(boxes is not None))
        for file in own:
            os.close(file)
        return boxes if everyone else None

    def next(self, size: int) -> Array:
        """This worker's box for the next delivery."""
        self._turn ^= 1
        file = self._files[self._rank][self._turn]
        if os.fstat(file).st_size < size:
            os.ftruncate(file, 2 * size)  # only what is written takes memory
        return self.of(self._rank, size)

    def of(self, rank: int, size: int) -> Array:
        """The first bytes of a worker's present box."""
        file = self._files[rank][self._turn]
        if size > len(self._mapped.setdefault(file, np.empty(0, np.uint8))):
            self._mapped[file] = np.frombuffer(mmap.mmap(file, 0), np.uint8)
        return self._mapped[file][:size]


def _machine() -> tuple[str, ...]:
    """Two containers on one kernel are two machines."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return boot, *(str(Path(f"/proc/self/ns/{kind}").readlink()) for kind in ("pid", "net"))
