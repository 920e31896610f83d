"""Run a job on Ray to its end: restart what is lost, and follow the cluster's size."""

from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray._private.state import state as cluster_state

from distgraph.cluster_settings import ClusterSettings
from distgraph.distributed.cluster import connected
from distgraph.distributed.seats import Seats
from distgraph.distributed.shard_watch import ShardWatch, await_shards
from distgraph.distributed.shards import RemoteShard, start_shards
from distgraph.distributed.shift import Shift, working
from distgraph.errors import LostError, RunError
from distgraph.job import Job, Metrics
from distgraph.reporting.events import Began, Noted, Observer
from distgraph.reporting.exporter import Exporter
from distgraph.sampling.client import ShardClient
from distgraph.stopping import Pause, signals_to
from distgraph.store.reader import Store
from distgraph.training.checkpoints import newest_step


class Launch:
    """One job's processes on a connected cluster."""

    def __init__(
        self, settings: ClusterSettings, observe: Observer, exporter: Exporter, pause: Pause
    ) -> None:
        self._settings, self._observe = settings, observe
        self._exporter, self._pause = exporter, pause
        self._shards: list[RemoteShard] = []
        self._watches: list[ShardWatch] = []

    def serve(self, store: Store) -> ShardClient:
        """Start the shards. The driver reads through them too, so it maps none of their files."""
        self._shards = start_shards(store, self._settings)
        self._watches = [
            ShardWatch(shard, self._settings, self._exporter.driver, self._observe)
            for shard in self._shards
        ]
        await_shards(self._watches)
        return ShardClient(store, self._shards)

    def train(self, job: Job) -> Metrics:
        seats, failures, reached = Seats(self._settings), 0, newest_step(job.output.place)
        while True:
            try:
                if metrics := self._run_shift(job, seats):
                    return metrics
            except LostError as error:
                before, reached = reached, newest_step(job.output.place)
                failures = 1 if reached > before else failures + 1
                if failures > self._settings.max_restarts:
                    raise RunError(
                        f"{error}\nThat is failure {failures} without a new checkpoint, and "
                        f"cluster.max_restarts is {failures - 1}. Run the same command to resume."
                    ) from None
                self._observe(Noted(str(error)))
                self._exporter.driver.add("restarts", 1, "worker")
            self._pause.end_if_signalled()
            self._exporter.workers = {}
            job.output.renew()

    def stop(self) -> None:
        for shard in self._shards:
            ray.kill(shard.actor)

    def _run_shift(self, job: Job, seats: Seats) -> Metrics | None:
        self._observe(Began("Starting workers"))
        size, resizing = seats.wait(), False
        if size < self._settings.workers:
            self._observe(Noted(f"There is room for {size} of {self._settings.workers} workers."))
        try:
            with working(job, self._shards, seats, size) as shift:
                while not shift.over:
                    for event in shift.poll(pause=resizing or self._pause.requested):
                        self._observe(event)
                    self._exporter.workers = dict(shift.heartbeats)
                    self._pause.heeded = shift.training
                    if not shift.training:
                        self._pause.end_if_signalled()
                    elif not resizing and (reason := _reason_to_resize(shift, seats)):
                        self._observe(Noted(reason))
                        resizing = True
                    for watch in self._watches:
                        watch.check()
                return shift.result()
        finally:
            self._pause.heeded = False
            seats.release()


@contextmanager
def launched(
    settings: ClusterSettings, observe: Observer, exporter: Exporter, pause: Pause
) -> Iterator[Launch]:
    # Connecting gives SIGTERM to Ray, so it is taken back.
    with connected(settings), signals_to(pause):
        launch = Launch(settings, observe, exporter, pause)
        try:
            yield launch
        finally:
            launch.stop()


def _reason_to_resize(shift: Shift, seats: Seats) -> str | None:
    draining = cluster_state.get_draining_nodes()
    for rank, heartbeat in shift.heartbeats.items():
        if heartbeat.node in draining:
            return f"The node of worker {rank} is about to leave."
    more = seats.room_to_grow(shift.size)
    return f"There is now room for {shift.size + more} workers." if more else None
