"""The driver's watch over the shard actors. Ray restarts one that dies; this sees to the rest."""

import time
from collections.abc import Sequence
from typing import Any

import ray

from distgraph.cluster_settings import ClusterSettings
from distgraph.distributed.shards import RemoteShard
from distgraph.errors import RunError
from distgraph.reporting.events import Noted, Observer
from distgraph.reporting.monitor import Monitor

ASK_SECONDS, DOWN_SECONDS = 2.0, 5.0


class ShardWatch:
    def __init__(
        self, shard: RemoteShard, settings: ClusterSettings, monitor: Monitor, observe: Observer
    ) -> None:
        self._shard, self._settings = shard, settings
        self._monitor, self._observe = monitor, observe
        self._reply: Any = None
        self._asked = -ASK_SECONDS
        self._killed = False
        self.life: str | None = None
        """Names the process that answered last."""

    def check(self) -> None:
        """Does not wait."""
        if self._reply is None and time.monotonic() - self._asked >= ASK_SECONDS:
            self._reply, self._asked = self._shard.actor.pulse.remote(), time.monotonic()
        if self._reply is None:
            return
        if ray.wait([self._reply], timeout=0)[0]:
            self._hear(*self._shard.wait(self._reply))
        else:
            self._miss(time.monotonic() - self._asked)

    def _hear(self, life: str, memory: int) -> None:
        number = str(self._shard.number)
        if self.life not in (None, life):
            self._monitor.add("restarts", 1, "shard")
            self._observe(Noted(f"Shard {number} was lost, and has been restarted."))
        self.life, self._reply, self._killed = life, None, False
        self._monitor.set("shard_up", 1, number)
        self._monitor.set("shard_resident_memory_bytes", memory, number)

    def _miss(self, seconds: float) -> None:
        number, settings = self._shard.number, self._settings
        if seconds > DOWN_SECONDS:
            self._monitor.set("shard_up", 0, str(number))
        if self.life and seconds > settings.silence_seconds and not self._killed:
            ray.kill(self._shard.actor, no_restart=False)
            self._killed = True
        if seconds > settings.wait_seconds + settings.silence_seconds:
            raise RunError(
                f"Shard {number} has not answered for {seconds:.0f} s. Check that a node with room "
                "for it is up, or raise cluster.wait_seconds."
            )


def await_shards(watches: Sequence[ShardWatch]) -> None:
    while not all(watch.life for watch in watches):
        for watch in watches:
            watch.check()
        time.sleep(0.02)
