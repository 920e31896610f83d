"""What a process measures. Plain numbers, because they are updated many times in every step."""

import bisect
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

Readings = dict[tuple[str, ...], float]
"""By a metric's name, followed by the values of its labels."""

LATENCY_BOUNDS = (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, float("inf"))
MOST_LABELS = 128
"""Of the labels whose values are the user's names."""


class Monitor:
    def __init__(self) -> None:
        self.state = "starting"
        self.probes: list[Callable[[], Readings]] = []
        """For what is measured only when it is asked for."""
        self._readings: Readings = defaultdict(float)
        self._lock = threading.Lock()

    def set(self, name: str, value: float, *labels: str) -> None:
        self._readings[name, *labels] = value

    def set_each(self, name: str, values: Mapping[str, float]) -> None:
        for label, value in list(values.items())[:MOST_LABELS]:
            self._readings[name, label] = value

    def add(self, name: str, amount: float, *labels: str) -> None:
        """One thread at a time may add to a series."""
        self._readings[name, *labels] += amount

    def stamp(self, event: str) -> None:
        self._readings[(f"{event}_timestamp_seconds",)] = time.time()

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._readings["stage_seconds", stage] += time.perf_counter() - started

    def record_step(self, terms: Mapping[str, float], examples: int) -> None:
        self.set_each("loss", {"total": sum(terms.values()), **terms})
        self.add("steps", 1)
        self.add("examples", examples)
        self.stamp("last_progress")

    def record_request(self, shard: int, nodes: int, seconds: float) -> None:
        label, bucket = str(shard), str(bisect.bisect_left(LATENCY_BOUNDS, seconds))
        with self._lock:
            self._readings["shard_requests", label, bucket] += 1
            self._readings["shard_request_seconds", label] += seconds
            self._readings["shard_requested_nodes", label] += nodes

    def stage_seconds(self) -> dict[str, float]:
        return {key[1]: n for key, n in dict(self._readings).items() if key[0] == "stage_seconds"}

    def readings(self) -> Readings:
        """Safe in any thread."""
        found = dict(self._readings)
        for probe in self.probes:
            found |= probe()
        return found
