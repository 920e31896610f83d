"""Shard actors, and the client side of their protocol."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from distgraph.allocator import keep_freed_memory, peak_memory, resident_memory
from distgraph.cluster_settings import ClusterSettings
from distgraph.errors import InputError, LostError, RunError
from distgraph.sampling.shard import LocalShard, Part, Reply
from distgraph.store.reader import Store
from distgraph.store.spill import set_budget

REPLY_SECONDS = 600


class ShardActor:
    """It keeps nothing that it cannot read again, so Ray may restart it and repeat a request."""

    def __init__(self, store: Store, number: int, settings: ClusterSettings, sharing: int) -> None:
        keep_freed_memory()
        set_budget(settings.memory_bytes(sharing))
        self._shard, self._life = LocalShard(store, number), uuid.uuid4().hex

    def answer(self, parts: Sequence[Part]) -> list[Reply] | InputError | RunError:
        """An error is returned, so that it reaches the user without Ray's wrapping."""
        try:
            return self._shard.answer(parts)
        except (InputError, RunError) as error:
            return error

    @ray.method(concurrency_group="pulse")
    def pulse(self) -> tuple[str, int]:
        """Answered even while every other thread is busy."""
        return self._life, resident_memory()

    def node(self) -> str:
        return this_node()

    def peak_memory(self) -> int:
        return peak_memory()


@dataclass(frozen=True)
class RemoteShard:
    number: int
    actor: Any

    def submit(self, parts: Sequence[Part]) -> Callable[[], list[Reply]]:
        reply = self.actor.answer.remote(parts)
        return lambda: self.wait(reply)

    def wait(self, reply: Any) -> Any:
        try:
            result = ray.get(reply, timeout=REPLY_SECONDS)
        except (ray.exceptions.RayActorError, ray.exceptions.GetTimeoutError) as error:
            raise LostError(f"Shard {self.number} is lost: {error}") from None
        if isinstance(result, Exception):
            raise result
        return result


def this_node() -> str:
    return ray.get_runtime_context().get_node_id()


def nodes_with(resource: str) -> list[str]:
    return sorted(n["NodeID"] for n in ray.nodes() if n["Alive"] and resource in n["Resources"])


def token_of(resource: str | None) -> dict[str, float] | None:
    """Enough to tie an actor to the nodes that have the resource, however little."""
    return {resource: 0.0001} if resource else None


def start_shards(store: Store, settings: ClusterSettings) -> list[RemoteShard]:
    """Dealt out in turn over the nodes that have the shards' resource, or else CPUs."""
    count, resource = store.manifest.shards, settings.shard_resource
    hosts = nodes_with(resource or "CPU")
    sharing = -(-count // max(1, len(hosts))) + 1
    actor = ray.remote(concurrency_groups={"pulse": 1})(ShardActor)  # type: ignore[call-overload]

    def start(number: int) -> Any:
        place: Any = "SPREAD"  # over nodes that are yet to come
        if hosts:
            # Soft, so that the shard starts elsewhere if its node is lost.
            place = NodeAffinitySchedulingStrategy(hosts[number % len(hosts)], soft=True)
        return actor.options(
            num_cpus=0,
            memory=1 << 20,  # Ray places an actor that asks for nothing at random
            resources=token_of(resource),
            max_restarts=-1,
            enable_task_events=False,  # the head would keep a record of every request
            max_task_retries=-1,
            max_concurrency=settings.workers,  # the kernels release the GIL
            scheduling_strategy=place,
        ).remote(store, number, settings, sharing)

    return [RemoteShard(number, start(number)) for number in range(count)]


def ask_each(shards: Sequence[RemoteShard], method: str) -> list[Any]:
    replies = [getattr(shard.actor, method).remote() for shard in shards]
    return [shard.wait(reply) for shard, reply in zip(shards, replies, strict=True)]


def order_by_workers(shard_nodes: Sequence[str], worker_nodes: Sequence[str]) -> list[int]:
    """For each shard, its position when shards are ordered like the workers on their machines."""
    first_rank = {node: rank for rank, node in reversed(list(enumerate(worker_nodes)))}
    ranks = [first_rank.get(node, len(worker_nodes)) for node in shard_nodes]
    return np.argsort(np.argsort(ranks, kind="stable")).tolist()
