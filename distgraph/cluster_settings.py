"""The `cluster` section of a config."""

from typing import Annotated, Literal

import msgspec

from distgraph.building.memory import memory_budget
from distgraph.errors import InputError
from distgraph.files import refuse_password
from distgraph.settings import Location, Positive, Processes, Settings


class ClusterSettings(Settings, frozen=True, kw_only=True):
    shards: Processes | None = None
    workers: Processes = 1
    min_workers: Processes | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    on_device: list[Literal["features", "tables", "graph"]] = msgspec.field(default_factory=list)
    device_memory: str | None = None
    address: str | None = None
    local_reads: bool = True
    cache: str | Literal[0] = "256MiB"
    memory: str | None = None
    build_actors: Annotated[int, msgspec.Meta(ge=0, le=65_535)] | None = None
    shard_resource: Location | None = None
    worker_resource: Location | None = None
    wait_seconds: Positive = 120.0
    silence_seconds: Annotated[float, msgspec.Meta(ge=5)] = 120.0
    max_restarts: Annotated[int, msgspec.Meta(ge=0)] = 3

    def __post_init__(self) -> None:
        _ = self.cache_bytes, self.memory_bytes(1), self.device_bytes(0)  # refuses bad sizes now
        refuse_password(self.address or "")
        if self.fewest_workers > self.workers:
            raise InputError(
                f"Config key cluster.min_workers ({self.min_workers}) is above cluster.workers "
                f"({self.workers}), which is the most. Change either."
            )

    @property
    def fewest_workers(self) -> int:
        return self.min_workers or self.workers

    @property
    def cache_bytes(self) -> int:
        return 0 if self.cache in (0, "0") else memory_budget(str(self.cache), key="cluster.cache")

    def device_bytes(self, free: int) -> int:
        """For what stays on a device. By default, half of what is free is left to the batches."""
        given = self.device_memory
        return memory_budget(given, key="cluster.device_memory") if given else free // 2

    def memory_bytes(self, sharing: int) -> int:
        """For a process's arrays that grow with the graph, if `sharing` are on its machine."""
        return memory_budget(self.memory, sharing, "cluster.memory")
