"""Shard actors, and the client side of their protocol."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ray

from distgraph.errors import RunError
from distgraph.sampling.client import ShardClient
from distgraph.sampling.shard import LocalShard, Part, Reply, Shard
from distgraph.store.reader import Store

REPLY_SECONDS = 600


class ShardActor(LocalShard):
    """It keeps nothing but memory maps, so Ray may restart it and ask again."""

    def node(self) -> str:
        return ray.get_runtime_context().get_node_id()


@dataclass(frozen=True)
class RemoteShard:
    number: int
    actor: Any

    def submit(self, parts: Sequence[Part]) -> Callable[[], list[Reply]]:
        reply = self.actor.answer.remote(parts)
        return lambda: self.wait(reply)

    def wait(self, reply: Any) -> Any:
        try:
            return ray.get(reply, timeout=REPLY_SECONDS)
        except (ray.exceptions.RayActorError, ray.exceptions.GetTimeoutError) as error:
            raise RunError(f"Shard {self.number} is lost: {error}") from None


def start_shards(store: Store, workers: int) -> list[RemoteShard]:
    actor = ray.remote(ShardActor).options(
        num_cpus=0,
        max_restarts=-1,
        max_task_retries=-1,
        max_concurrency=workers,  # the kernels release the GIL
        scheduling_strategy="SPREAD",
    )
    return [RemoteShard(n, actor.remote(store, n)) for n in range(store.manifest.shards)]


def connect_client(
    store: Store, remote: Sequence[RemoteShard], *, local_reads: bool
) -> ShardClient:
    """With `local_reads`, a shard on this machine is read through its memory maps."""
    here = ray.get_runtime_context().get_node_id()
    asked = [shard.actor.node.remote() for shard in remote]
    shards: list[Shard] = [
        LocalShard(store, shard.number) if local_reads and shard.wait(node) == here else shard
        for shard, node in zip(remote, asked, strict=True)
    ]
    return ShardClient(store, shards)
