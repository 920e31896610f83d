"""Arrays that grow with the graph. Past a budget they lie in files, which the system can page."""

import contextlib
import math
import mmap
import os
import tempfile
import weakref

import numpy as np
from numpy.typing import DTypeLike

from distgraph.arrays import Array
from distgraph.errors import RunError
from distgraph.store.cache import cache_root

SMALL = 1 << 22

_budget = math.inf
_held: dict[int, int] = {}


def set_budget(size: float) -> None:
    """The bytes of such arrays that this process may keep in memory."""
    global _budget
    _budget = size


def large_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < SMALL:
        return np.zeros(shape, dtype)
    fits = sum(list(_held.values())) + size <= _budget
    pages = _in_memory(size) if fits else _in_file(size)
    return np.frombuffer(pages, dtype).reshape(shape)


def _in_memory(size: int) -> mmap.mmap:
    # Not from malloc, which training tells to keep what is freed.
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):  # not every system has huge pages
        pages.madvise(mmap.MADV_HUGEPAGE)
    _held[id(pages)] = size
    weakref.finalize(pages, _held.pop, id(pages))
    return pages


def _in_file(size: int) -> mmap.mmap:
    # The file has no name, so it goes with the process however that ends.
    with tempfile.TemporaryFile(dir=cache_root()) as file:
        try:
            # Reserved now: a full disk under a mapping would be a bus error later.
            getattr(os, "posix_fallocate", lambda *_: file.truncate(size))(file.fileno(), 0, size)
        except OSError as error:
            raise RunError(
                f"{size / 2**30:.1f} GiB fit neither in cluster.memory nor in {cache_root()} "
                f"({error}). Add workers, or set DISTGRAPH_CACHE to a folder on a larger disk."
            ) from None
        return mmap.mmap(file.fileno(), size)
