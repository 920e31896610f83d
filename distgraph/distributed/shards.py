"""Shard actors, and the client side of their protocol."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from distgraph.allocator import keep_freed_memory, peak_memory
from distgraph.errors import InputError, RunError
from distgraph.sampling.shard import LocalShard, Part, Reply
from distgraph.store.reader import Store
from distgraph.store.spill import set_budget

REPLY_SECONDS = 600


class ShardActor:
    """It keeps nothing that it cannot read again, so Ray may restart it and repeat a request."""

    def __init__(self, store: Store, number: int, memory: int) -> None:
        keep_freed_memory()
        set_budget(memory)
        self._shard = LocalShard(store, number)

    def answer(self, parts: Sequence[Part]) -> list[Reply] | InputError | RunError:
        """An error is returned, so that it reaches the user without Ray's wrapping."""
        try:
            return self._shard.answer(parts)
        except (InputError, RunError) as error:
            return error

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
            raise RunError(f"Shard {self.number} is lost: {error}") from None
        if isinstance(result, Exception):
            raise result
        return result


def this_node() -> str:
    return ray.get_runtime_context().get_node_id()


def start_shards(store: Store, workers: int, memory: int) -> list[RemoteShard]:
    """Dealt out in turn over the nodes that have CPUs, which a Kubernetes head has not."""
    alive = [node for node in ray.nodes() if node["Alive"]]
    hosts = sorted(
        node["NodeID"] for node in [n for n in alive if "CPU" in n["Resources"]] or alive
    )

    def start(number: int) -> Any:
        # Soft, so that the shard starts elsewhere if its node is lost.
        place = NodeAffinitySchedulingStrategy(hosts[number % len(hosts)], soft=True)
        return (
            ray.remote(ShardActor)
            .options(
                num_cpus=0,
                memory=1 << 20,  # Ray places an actor that asks for nothing at random
                max_restarts=-1,
                max_task_retries=-1,
                max_concurrency=workers,  # the kernels release the GIL
                scheduling_strategy=place,
            )
            .remote(store, number, memory)
        )

    return [RemoteShard(number, start(number)) for number in range(store.manifest.shards)]


def ask_each(shards: Sequence[RemoteShard], method: str) -> list[Any]:
    replies = [getattr(shard.actor, method).remote() for shard in shards]
    return [shard.wait(reply) for shard, reply in zip(shards, replies, strict=True)]


def order_by_workers(shard_nodes: Sequence[str], worker_nodes: Sequence[str]) -> list[int]:
    """For each shard, its position when shards are ordered like the workers on their machines."""
    first_rank = {node: rank for rank, node in reversed(list(enumerate(worker_nodes)))}
    ranks = [first_rank.get(node, len(worker_nodes)) for node in shard_nodes]
    return np.argsort(np.argsort(ranks, kind="stable")).tolist()
