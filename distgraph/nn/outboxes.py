"""How the workers of one machine reach each other: rows through memory, numbers through pipes.

A socket copies every byte twice more, and gloo wakes several threads for each message. The files
are anonymous, so they are not limited by the size of /dev/shm, and go with the processes however
those end.
"""

import mmap
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch.distributed import DistError

from distgraph.arrays import Array

LARGEST_MESSAGE = 4096
"""A pipe takes this many bytes in one piece."""


class Outboxes:
    """Each worker has two, and fills them in turn. So one meeting for each delivery is enough:
    when a box is filled again, all have come to the meeting after the one at which they read it."""

    def __init__(
        self, rank: int, files: Sequence[Sequence[int]], ears: Sequence[int], mouths: Sequence[int]
    ) -> None:
        """By worker: its two boxes, the pipe from it, and the pipe to it."""
        self._rank, self._files, self._ears, self._mouths = rank, files, ears, mouths
        self._turn = 0
        self._mapped: dict[int, Array] = {}
        for file in (*ears, *mouths, *(file for pair in files for file in pair)):
            weakref.finalize(self, os.close, file)

    @classmethod
    def open(cls, rank: int, gather: Callable[[Any], list[Any]]) -> "Outboxes | None":
        """None unless every worker can open the files of all the others. Collective."""
        workers = gather((_machine(), f"/proc/{os.getpid()}/fd"))
        together = all(machine and machine == workers[0][0] for machine, _ in workers)
        if not together or not all(gather(all(os.access(fds, os.R_OK) for _, fds in workers))):
            return None
        ears, ends = zip(*(os.pipe() for _ in workers), strict=True)
        own = [*ends, *(os.memfd_create("distgraph-outbox") for _ in range(2))]
        paths = gather([f"{workers[rank][1]}/{file}" for file in own])
        files = [[os.open(path, os.O_RDWR) for path in theirs[-2:]] for theirs in paths]
        mouths = [os.open(theirs[rank], os.O_WRONLY) for theirs in paths]
        gather(None)
        for file in own:
            os.close(file)  # so that a pipe ends with its one writer
        return cls(rank, files, ears, mouths)

    def meet(self, values: Array) -> list[Array]:
        """Every worker's small array, by rank. Collective."""
        try:
            for mouth in self._mouths:
                os.write(mouth, values.tobytes())
            heard = (os.read(ear, values.nbytes) for ear in self._ears)
            return [np.frombuffer(each, values.dtype).reshape(values.shape) for each in heard]
        except (BrokenPipeError, ValueError):
            raise DistError("Another worker has ended.") from None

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


def _machine() -> list[str]:
    """Two containers on one kernel are two machines. Empty where there is no way to share."""
    if sys.platform != "linux":
        return []
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return [boot, *(str(Path(f"/proc/self/ns/{kind}").readlink()) for kind in ("pid", "net"))]
