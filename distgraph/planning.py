"""What a run will need, before it is started: disk, memory and traffic."""

import itertools
import math
import tempfile
from collections import Counter
from typing import Any

import msgspec

from distgraph.assembly import assemble, outline_model
from distgraph.building.build import current_store
from distgraph.building.survey import survey
from distgraph.config import Config
from distgraph.files import Place
from distgraph.inference.layerwise import CHUNK_NUMBERS, stage_order
from distgraph.inference.saved_model import together
from distgraph.models.base import Model
from distgraph.nn.group import Group
from distgraph.pipeline import open_store, resolve
from distgraph.reporting.events import Began, Observer
from distgraph.sampling.client import ShardClient
from distgraph.sampling.remote import front_remote_shards
from distgraph.sampling.stages import Derived, Learned, Stage, needed_stages, unchanged
from distgraph.store.reader import Store
from distgraph.tasks.base import Task
from distgraph.tasks.classes.self_training import SelfTraining
from distgraph.traffic import Traffic, array_bytes
from distgraph.training.batches import Batches
from distgraph.training.settings import Schedule
from distgraph.warm_start import warm_started

LARGEST_TRIAL_BUILD = 2 << 30
TRIAL_STEPS, TRIAL_WORKERS = 3, 4
SHARD_PROCESS, WORKER_PROCESS = 250 << 20, 620 << 20
"""Python and its libraries."""
BATCH_COPIES, REPLY_COPIES = 10, 20
"""Of a worker's batch and of its replies: those in flight, gradients, and the slack of glibc and
of Ray's shared memory. All four figures are fitted to one measured run; see docs/sizing.md."""
TABLE_COPIES = 4
"""The weights, two Adam moments and the best weights so far."""


def plan(config: Config, observe: Observer) -> dict[str, Any]:
    """Sizes are in bytes. Nothing is written to the store or the output.

    Traffic depends on the partition, so it needs a store: the current one or, for a small graph,
    one built in a temporary folder.
    """
    config, _ = warm_started(config, observe)
    shards = config.cluster.shards or 1
    store = current_store(config.graph, shards) if config.graph.tables else open_store(config)
    if store:
        return _from_trial(config, store, observe)
    observe(Began("Checking the tables"))
    estimate = survey(config.graph, shards)
    outline = ShardClient(Store(Place.at(str(config.graph.store)), estimate.manifest))
    model = outline_model(config, outline)
    if estimate.store_bytes > LARGEST_TRIAL_BUILD:
        sizes = estimate.store_bytes, estimate.shard_bytes
        return _sizes(config, outline.store, model, None, *sizes) | {"traffic": None}
    with tempfile.TemporaryDirectory(prefix="distgraph-") as folder:
        trial = msgspec.structs.replace(
            config, graph=msgspec.structs.replace(config.graph, store=folder)
        )
        return _from_trial(config, open_store(trial, observe), observe)


def _from_trial(config: Config, store: Store, observe: Observer) -> dict[str, Any]:
    """Sample a few real batches as some of the workers would, with every shard remote."""
    observe(Began("Sampling trial batches"))
    local, workers = ShardClient(store), config.cluster.workers
    config = resolve(config, local)
    schedule = Schedule.of(config.train)
    ranks = range(0, workers, math.ceil(workers / TRIAL_WORKERS))
    totals, batch = Counter[str](), 0
    for rank in ranks:
        traffic, remote = Traffic(), [True] * len(local.shards)
        shards = front_remote_shards(
            store, local.shards, remote, config.cluster.cache_bytes, traffic
        )
        model, task = assemble(config, ShardClient(store, shards), Group(rank, workers))
        for part in task.modules():
            if isinstance(part, SelfTraining):
                part.draw_pool(schedule.seed)  # its steps are the larger ones
        batches = Batches(model, task, schedule)
        batches.train_batch(0)  # fills the caches
        before = traffic.totals()
        for epoch in range(TRIAL_STEPS):
            sampled = batches.train_batch(epoch * batches.per_epoch).inputs.plan
            nodes, given = sampled.nodes, [*sampled.attributes.values(), *sampled.slots.values()]
            computed = sum(len(nodes[stage]) * _width(stage, model) for stage in nodes)
            batch = max(batch, 4 * computed + array_bytes(given))
            for stage, read in _stored_rows(list(nodes)):
                # The index out and the row back; for a table, its gradient out as well.
                size = 4 + 4 * read.width * (2 if isinstance(read, Learned) else 1)
                traffic.add("table_bytes", len(nodes[stage]) * size * (workers - 1) // workers)
        totals += traffic.totals() - before
    scale = workers / len(ranks) / TRIAL_STEPS
    replies = int((totals["structure_bytes"] + totals["feature_bytes"]) * scale / workers)
    by_shard = Counter[str]()
    for name, file in store.manifest.files.items():
        by_shard[name.split("/")[1] if name.startswith("shards/") else ""] += file.size
    store_bytes = by_shard.total()
    del by_shard[""]
    sizes = _sizes(config, store, model, task, store_bytes, max(by_shard.values()))
    sizes["memory"]["shard"] += REPLY_COPIES * replies
    sizes["memory"]["worker"] += REPLY_COPIES * replies + BATCH_COPIES * batch
    names = "requests", "structure_bytes", "feature_bytes", "table_bytes"
    return sizes | {
        "train": {"batch_size": schedule.batch_size, "fanout": schedule.fanout},
        "traffic": {name: round(totals[name] * scale) for name in names},
    }


def _sizes(
    config: Config,
    store: Store,
    model: Model,
    task: Task | None,
    disk: int,
    shard_disk: int,
) -> dict[str, Any]:
    manifest, workers = store.manifest, config.cluster.workers
    stages = needed_stages([*model.training_stages(), *(task.stages if task else ())])
    tables = derived = 0
    for stage, read in _stored_rows(stages):
        size = 4 * read.width * store.node_info(stage.node_type).count
        tables += size * isinstance(read, Learned)
        derived += size * isinstance(read, Derived)
    dense = [info for info in manifest.nodes if info.features and not info.features.sparse]
    cache = min(
        config.cluster.cache_bytes, sum(4 * i.count * i.features.width for i in dense if i.features)
    )
    training = (TABLE_COPIES * tables) // workers
    inference = (tables + _inference_peak(model, store)) // workers + 2 * 4 * CHUNK_NUMBERS
    # A shard never reads the edge ids, which are 8 of the bytes in each direction of an edge.
    unread = 16 * sum(info.count for info in manifest.relations) // manifest.shards
    exported = sum(store.node_info(k).count * _width(s, model) for k, s in model.embeddings.items())
    learners = together(model, task) if task else model
    saved = sum(tensor.nbytes for tensor in learners.state_dict().values())
    weights = saved + sum(tensor.nbytes for tensor in learners.parameters())
    return {
        "nodes": {info.name: info.count for info in manifest.nodes},
        "edges": {str(info.relation): info.count for info in manifest.relations},
        "metapaths": getattr(model.settings, "metapaths", []),
        "disk": {
            "store": disk,
            "shard": shard_disk,
            "checkpoint": TABLE_COPIES * tables + 2 * weights,
            "model": tables + derived + saved,
            "embeddings": 4 * exported,
        },
        "memory": {
            "shard": SHARD_PROCESS + max(0, shard_disk - unread),
            "worker": WORKER_PROCESS + cache + derived // workers + max(training, inference),
        },
    }


def _stored_rows(stages: list[Stage]) -> list[tuple[Stage, Learned | Derived]]:
    return [(s, read) for s in stages for read in s.reads if isinstance(read, Learned | Derived)]


def _width(stage: Stage, model: Model) -> int:
    return stage.width or model.settings.width * (
        1 if stage.compute is unchanged else max(1, len(model.relations))
    )


def _inference_peak(model: Model, store: Store) -> int:
    """The most bytes of stage rows that are alive at once, on all workers."""

    def size(stage: Stage) -> int:
        is_table = stage.compute is unchanged and isinstance(stage.reads[0], Learned)
        return 0 if is_table else 4 * _width(stage, model) * store.node_info(stage.node_type).count

    changes = []
    for stage, finished in stage_order(list(model.embeddings.values())):
        changes += [size(stage), -sum(map(size, finished))]
    return max(itertools.accumulate(changes))
