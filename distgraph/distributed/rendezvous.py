"""How workers find each other.

torch's TCP store listens on every interface, without a password, whatever address it is given.
Where the whole cluster is on loopback, the workers meet through a file instead.
"""

import ipaddress
import uuid
from dataclasses import dataclass
from typing import Any

import ray
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig


def torch_config(backend: str, folder: str) -> TorchConfig:
    if ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback:
        return FileConfig(backend=backend, folder=folder)
    return TorchConfig(backend=backend)


@dataclass
class FileConfig(TorchConfig):
    folder: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return FileBackend


class FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        url, size = f"file://{backend_config.folder}/{uuid.uuid4().hex}", len(worker_group)
        joined = [
            worker_group.execute_single_async(rank, _join, backend_config.backend, url, rank, size)
            for rank in range(size)
        ]
        ray.get(joined)


def _join(backend: str, url: str, rank: int, size: int) -> None:
    dist.init_process_group(backend, init_method=url, rank=rank, world_size=size)
