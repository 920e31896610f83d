"""Decide what fits on the device, and keep it there while training lasts."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import psutil
import torch

from distgraph.device.cache import CachedRows, RowCache, hottest
from distgraph.device.lists import DeviceLists
from distgraph.device.table import CachedTable
from distgraph.nn.runner import Runner
from distgraph.sampling.client import ShardClient
from distgraph.sampling.features import Features
from distgraph.sampling.shard import LocalShard
from distgraph.sampling.stages import AttributeMean, Attributes, Stage, needed_stages


@contextmanager
def resident(
    parts: Collection[str],
    budget: int,
    client: ShardClient,
    runner: Runner,
    stages: Sequence[Stage],
) -> Iterator[None]:
    """The graph goes first, if it fits whole. Features and tables keep equal shares of rows."""
    device, on_host = runner.device, dict(runner.tables)
    shards = [shard for shard in client.shards if isinstance(shard, LocalShard)]
    if "graph" in parts:
        budget -= _keep_graph(client, shards, budget, device)
    widths = _dense_features(stages) if "features" in parts else {}
    tables = on_host if "tables" in parts else {}
    size = sum(4 * width * client.count(kind) for kind, width in widths.items())
    size += sum(table.weights.nbytes + table.moments.nbytes for table in tables.values())
    share = min(1, budget / max(1, size))
    for kind in widths:
        count, fetch = client.count(kind), partial(client.ask, Features(kind))
        hot = hottest(client, kind, np.arange(count, dtype=np.int32), share)
        client.feature_caches[kind] = partial(CachedRows, RowCache(hot, count, fetch, device))
    for name, table in tables.items():
        hot = hottest(client, table.node_type, table.nodes, share)
        runner.tables[name] = CachedTable(table, hot, device)
    if device.type == "cuda":
        torch.cuda.synchronize(device)  # batches read all this on another stream
    try:
        yield
        for table in runner.tables.values():
            table.flush()
    finally:
        runner.tables.update(on_host)
        client.feature_caches.clear()
        for shard in shards:
            shard.resident.clear()


def free_memory(device: torch.device) -> int:
    on_gpu = device.type == "cuda"
    return torch.cuda.mem_get_info(device)[0] if on_gpu else psutil.virtual_memory().available


def _keep_graph(
    client: ShardClient, shards: Sequence[LocalShard], budget: int, device: torch.device
) -> int:
    """The lists of the shards on this machine. Returns the bytes that they take."""
    steps = [step for kind in client.schema.node_types for step in client.schema.steps_from(kind)]
    lists = {
        (shard, step): shard.adjacency(client.view, step) for shard in shards for step in steps
    }
    size = sum(each.offsets.nbytes + each.columns[0].nbytes for each in lists.values())
    if size > budget:
        return 0
    for (shard, step), each in lists.items():
        shard.resident[client.view, step] = DeviceLists(each, device)
    return size


def _dense_features(stages: Sequence[Stage]) -> dict[str, int]:
    """The width of those that the stages read, by node type."""
    widths = {}
    for stage in needed_stages(stages):
        for read in stage.reads:
            if isinstance(read, AttributeMean):
                widths[read.path[0].end] = read.width
            elif isinstance(read, Attributes) and not read.sparse:
                widths[stage.node_type] = read.width
    return widths
