"""What runs in each of Ray Train's workers."""

import time
from collections.abc import Sequence

from ray.train.torch import get_device
from ray.util.queue import Queue

from distgraph.distributed.shards import RemoteShard, ask_each, order_by_workers, this_node
from distgraph.job import Job, Metrics, work
from distgraph.nn.group import Group
from distgraph.reporting.events import EpochEnded, Event, Observer, Stepped, ignore
from distgraph.sampling.client import ShardClient
from distgraph.sampling.remote import front_remote_shards
from distgraph.sampling.shard import LocalShard, Shard
from distgraph.threads import set_threads

SECONDS_BETWEEN_EVENTS = 0.5


def run_worker(job: Job, actors: Sequence[RemoteShard], events: Queue, threads: int) -> Metrics:
    set_threads(threads)
    group, settings = Group.join(), job.config.cluster
    shard_nodes, here = ask_each(actors, "node"), this_node()
    remote = [node != here or not settings.local_reads for node in shard_nodes]
    shards: list[Shard] = [
        actor if far else LocalShard(job.store, actor.number)
        for actor, far in zip(actors, remote, strict=True)
    ]
    shards = front_remote_shards(job.store, shards, remote, settings.cache_bytes, group.traffic)
    client = ShardClient(job.store, shards, order=order_by_workers(shard_nodes, group.gather(here)))
    observe = ignore if group.rank else _sender(events)
    return work(job, client, group, get_device(), observe, lambda: ask_each(actors, "peak_memory"))


def _sender(events: Queue) -> Observer:
    last_sent = {Stepped: 0.0, EpochEnded: 0.0}

    def send(event: Event) -> None:
        if isinstance(event, Stepped | EpochEnded):
            if time.monotonic() - last_sent[type(event)] < SECONDS_BETWEEN_EVENTS:
                return
            last_sent[type(event)] = time.monotonic()
        events.put_nowait(event)

    return send
