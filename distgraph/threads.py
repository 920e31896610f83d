"""The one bound on threads, and the pool on which kernels run in parallel."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import TypeVar

from distgraph.errors import InputError

VECTORS_PER_THREAD = 8192
"""Fewer rows of features or embeddings than this are not worth waking a thread for."""

Result = TypeVar("Result")

_chosen: int | None = None


def set_threads(count: int) -> None:
    """Bound the threads of sampling, building and training in this process."""
    global _chosen
    if count < 1:
        raise InputError(f"set_threads needs at least 1 thread, not {count}.")
    _chosen = count
    limit_libraries()


def spin_briefly() -> None:
    """Before torch is imported. After each operator its idle threads spin for milliseconds, on the
    cores that kernels and prefetching need."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "5000")


def thread_count() -> int:
    """The bound: from `set_threads`, else `OMP_NUM_THREADS`, else the usable cores."""
    return _chosen or _default_count()


def limit_libraries() -> None:
    """Apply the bound to the libraries imported so far; each keeps a pool of its own."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(thread_count())
    if pyarrow := sys.modules.get("pyarrow"):
        pyarrow.set_cpu_count(thread_count())


def in_parts(work: Callable[[int, int], Result], size: int, grain: int) -> list[Result]:
    """Call work(start, stop) on parts of range(size) in parallel, none smaller than `grain`."""
    parts = min(thread_count(), size // grain)
    if parts <= 1:
        return [work(0, size)]
    bounds = [size * part // parts for part in range(parts + 1)]
    pool = kernel_pool()
    spans = list(pairwise(bounds))
    others = [pool.submit(work, *span) for span in spans[1:]]
    results = {0: work(*spans[0])}
    # The pool may be busy with the next batch. What it has not begun is done here.
    for part in reversed(range(1, parts)):
        if others[part - 1].cancel():
            results[part] = work(*spans[part])
    return [
        results[part] if part in results else others[part - 1].result() for part in range(parts)
    ]


def kernel_pool() -> ThreadPoolExecutor:
    """All threads but the caller's."""
    return _pool(thread_count() - 1, os.getpid())


@cache
def _default_count() -> int:
    setting = os.environ.get("OMP_NUM_THREADS", "")
    if setting.isdigit() and int(setting):
        return int(setting)
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@cache
def _pool(size: int, _pid: int) -> ThreadPoolExecutor:
    # Keyed by pid, because a forked child inherits the pool but none of its threads.
    return ThreadPoolExecutor(size, thread_name_prefix="distgraph-kernel")
