"""What runs in each of Ray Train's workers."""

import os
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray
from ray.train.torch import get_device

from distgraph.distributed.board import Heartbeat
from distgraph.distributed.shards import RemoteShard, ask_each, order_by_workers, this_node
from distgraph.job import Controls, Job, Metrics, work
from distgraph.nn.group import Group
from distgraph.reporting.events import EpochEnded, Event, Stepped, ignore
from distgraph.sampling.client import ShardClient
from distgraph.sampling.remote import front_remote_shards
from distgraph.sampling.shard import LocalShard, Shard
from distgraph.stopping import PausedError
from distgraph.threads import set_threads

HEARTBEAT_SECONDS = 1.0
MOST_THREADS = 16


def run_worker(job: Job, actors: Sequence[RemoteShard], board: Any) -> Metrics | None:
    """None if the driver has paused the run."""
    with _reporting(board, ray.train.get_context().get_world_rank()) as controls:
        settings, here = job.config.cluster, this_node()
        group = Group.join(share_memory=settings.local_reads)
        worker_nodes, shard_nodes = group.gather(here), ask_each(actors, "node")
        [cpus] = (node["Resources"]["CPU"] for node in ray.nodes() if node["NodeID"] == here)
        set_threads(max(1, min(MOST_THREADS, int(cpus) // worker_nodes.count(here))))
        remote = [node != here or not settings.local_reads for node in shard_nodes]
        shards: list[Shard] = [
            actor if far else LocalShard(job.store, actor.number)
            for actor, far in zip(actors, remote, strict=True)
        ]
        shards = front_remote_shards(job.store, shards, remote, settings.cache_bytes, group.traffic)
        client = ShardClient(job.store, shards, order=order_by_workers(shard_nodes, worker_nodes))
        try:
            return work(
                job, client, group, get_device(), controls, lambda: ask_each(actors, "peak_memory")
            )
        except PausedError:
            return None


@contextmanager
def _reporting(board: Any, rank: int) -> Iterator[Controls]:
    events: deque[Event] = deque()
    controls, ended = Controls(ignore if rank else events.append), threading.Event()
    where = this_node(), ray.util.get_current_placement_group()

    def post() -> None:
        news = [events.popleft() for _ in range(len(events))]
        heartbeat = Heartbeat(controls.monitor.state, *where, controls.monitor.readings())
        try:
            controls.pause.requested = ray.get(board.post.remote(rank, heartbeat, _latest(news)))
        except ray.exceptions.RayActorError:
            os._exit(1)  # the driver has gone, or has given these workers up

    def beat() -> None:
        while not ended.wait(HEARTBEAT_SECONDS):
            post()
        post()

    post()
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield controls
    finally:
        ended.set()
        heart.join()


def _latest(events: list[Event]) -> list[Event]:
    """Of steps and of epochs, only the last is worth showing."""
    last: dict[type, Event] = {
        type(event): event for event in events if isinstance(event, Stepped | EpochEnded)
    }
    return [event for event in events if last.get(type(event), event) is event]
