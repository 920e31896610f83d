"""Bytes of features that R-GraphSAGE's workers receive in a step, with and without the savings.

    python benchmarks/traffic.py STORE [--machines 4]

Real batches are sampled in this process, as one worker on each machine would sample them.
"""

import argparse

import numpy as np

from distgraph.assembly import assemble
from distgraph.config import load_config
from distgraph.nn.group import Group
from distgraph.pipeline import open_store, resolve
from distgraph.sampling.client import ShardClient
from distgraph.sampling.features import FeatureQuery
from distgraph.sampling.remote import front_remote_shards
from distgraph.traffic import Traffic
from distgraph.training.batches import Batches
from distgraph.training.settings import Schedule

STEPS = 10


class Recording:
    """Notes the rows asked for. Without the savings, each distinct one would travel once."""

    def __init__(self, shard):
        self.shard, self.rows = shard, []

    def submit(self, parts):
        self.rows += [part.rows for part in parts if isinstance(part.query, FeatureQuery)]
        return self.shard.submit(parts)


def measure(config, store, machines, cache):
    """Bytes a step over all workers: of distinct rows, and as sent."""
    local, plain, sent = ShardClient(store).shards, 0, 0
    schedule = Schedule.of(config.train)
    row_bytes = 4 * store.node_info("paper").features.width + 4
    for rank in range(machines):
        remote = [n * machines // len(local) != rank or machines == 1 for n in range(len(local))]
        traffic = Traffic()
        shards = [Recording(s) for s in front_remote_shards(store, local, remote, cache, traffic)]
        batches = Batches(
            *assemble(config, ShardClient(store, shards), Group(rank, machines)), schedule
        )
        for step in range(STEPS):
            batches.train_batch(step)
            for shard, far in zip(shards, remote, strict=True):
                plain += far * row_bytes * len(np.unique(np.concatenate(shard.rows)))
                shard.rows.clear()
        sent += traffic.totals()["feature_bytes"]
    return plain / STEPS, sent / STEPS


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store")
    parser.add_argument("--machines", type=int, default=4, help="1 makes every shard remote")
    options = parser.parse_args()
    raw = {"graph": {"store": options.store}, "model": {"name": "r-graphsage"}, "output": "unused"}
    config = load_config(raw | {"task": {"kind": "node-classification"}})
    store = open_store(config)
    config, papers = resolve(config, ShardClient(store)), store.node_info("paper")
    features = 4 * papers.count * papers.features.width
    caches = {"no cache": 0, "a tenth of the features": features // 10}
    for name, cache in (caches | {"the default cache": config.cluster.cache_bytes}).items():
        plain, sent = measure(config, store, options.machines, cache)
        print(f"{name}: {plain / 1e6:.1f} MB as rows, {sent / 1e6:.1f} MB sent")


if __name__ == "__main__":
    main()
