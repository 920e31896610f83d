"""Prepare batches ahead of the model."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def ahead(prepare: Callable[[Item], Result], items: Iterable[Item], depth: int) -> Iterator[Result]:
    """map(prepare, items), with `depth` results on their way. An error reaches the consumer."""
    if not depth:
        yield from map(prepare, items)
        return
    pool = ThreadPoolExecutor(depth, thread_name_prefix="distgraph-prefetch")
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(prepare, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
