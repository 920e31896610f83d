"""Arrays that grow with the graph. Past a budget they lie in files, which the system can page."""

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

_budget = math.inf
_held: dict[int, int] = {}


def set_budget(size: float) -> None:
    """The bytes of such arrays that this process may keep in memory."""
    global _budget
    _budget = size


def large_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not size or sum(list(_held.values())) + size <= _budget:
        array = np.zeros(shape, dtype)
        _held[id(array)] = size
        weakref.finalize(array, _held.pop, id(array))
        return array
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
        return np.frombuffer(mmap.mmap(file.fileno(), size), dtype).reshape(shape)
