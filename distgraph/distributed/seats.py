"""How many workers the cluster has room for."""

import time
from typing import Any

import ray

from distgraph.cluster_settings import ClusterSettings
from distgraph.errors import RunError

GRACE_SECONDS = 3.0
"""Once there are enough seats, how long to wait for further ones. Ray frees them one by one."""


class Seats:
    """A seat is a placement group for one worker. One that waits asks an autoscaler for a node."""

    def __init__(self, settings: ClusterSettings) -> None:
        self._settings = settings
        self.on_gpu = settings.device == "cuda" or (
            settings.device == "auto" and "GPU" in ray.cluster_resources()
        )
        names = ["CPU", "GPU" if self.on_gpu else None, settings.worker_resource]
        self.needs = {name: 1.0 for name in names if name}
        self._asked: dict[Any, Any] = {}
        self._ready = 0
        self._changed = 0.0

    def wait(self) -> int:
        """The number of workers to start now."""
        settings, started = self._settings, time.monotonic()
        try:
            while self._count(settings.workers) < settings.workers:
                if self._ready >= settings.fewest_workers and self._settled():
                    break
                if time.monotonic() - started > settings.wait_seconds:
                    if self._ready >= settings.fewest_workers:
                        break
                    raise RunError(self._shortage())
                time.sleep(0.05)
            return self._ready
        finally:
            self.release()

    def room_to_grow(self, running: int) -> int:
        """Further workers that would fit. Their seats are held until `release`."""
        missing = self._settings.workers - running
        return self._ready if missing and self._count(missing) and self._settled() else 0

    def release(self) -> None:
        for group in self._asked.values():
            ray.util.remove_placement_group(group)
        self._asked, self._ready = {}, 0

    def _count(self, wanted: int) -> int:
        if not self._asked:
            groups = [ray.util.placement_group([self.needs]) for _ in range(wanted)]
            self._asked = {group.id.hex(): group for group in groups}
        table = ray.util.placement_group_table()
        ready = sum(table.get(key, {}).get("state") == "CREATED" for key in self._asked)
        if ready != self._ready:
            self._ready, self._changed = ready, time.monotonic()
        return ready

    def _settled(self) -> bool:
        return time.monotonic() - self._changed >= GRACE_SECONDS

    def _shortage(self) -> str:
        settings = self._settings
        return (
            f"{settings.fewest_workers} workers need a {' and a '.join(self.needs)} each, but "
            f"after {settings.wait_seconds:g} s the cluster has room for {self._ready}. Set "
            "cluster.min_workers, change cluster.device, add nodes or raise cluster.wait_seconds."
        )
