"""Counts of what one worker exchanges with other processes."""

import threading
from collections import Counter

import numpy as np


class Traffic:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def add(self, name: str, amount: int) -> None:
        with self._lock:
            self._counts[name] += amount

    def totals(self) -> Counter[str]:
        with self._lock:
            return self._counts.copy()


def array_bytes(value: object) -> int:
    """Of the arrays in nested tuples and lists."""
    if isinstance(value, tuple | list):
        return sum(map(array_bytes, value))
    return value.nbytes if isinstance(value, np.ndarray) else 0
