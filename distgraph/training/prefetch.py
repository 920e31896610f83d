"""Prepare batches ahead of the model."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from distgraph.threads import kernel_pool, thread_count

WAITING_DEPTH = 3

Item = TypeVar("Item")
Result = TypeVar("Result")


def ahead(
    prepare: Callable[[Item], Result], items: Iterable[Item], *, waits: bool
) -> Iterator[Result]:
    """map(prepare, items), with later results on their way. An error reaches the consumer.

    Work that `waits`, for a remote shard or a GPU, takes no core and gets threads of its own. Other
    work takes one of the kernels' threads: one more would be put off its core in mid-kernel.
    """
    if not waits and thread_count() == 1:
        yield from map(prepare, items)
        return
    depth = WAITING_DEPTH if waits else 1
    pool = ThreadPoolExecutor(depth, "distgraph-prefetch") if waits else kernel_pool()
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(prepare, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
        if waits:
            pool.shutdown(wait=False)
