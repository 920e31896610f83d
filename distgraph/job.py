"""What each worker does, in one process or in many: train, infer, evaluate, export."""

from dataclasses import dataclass
from typing import Any

import msgspec
import torch

from distgraph.allocator import keep_freed_memory
from distgraph.config import Config, dump_config
from distgraph.inference.export import embedding_tables, write_parts
from distgraph.inference.layerwise import LayerWise
from distgraph.models import MODELS
from distgraph.models.base import Model
from distgraph.nn.group import Group
from distgraph.nn.rows import NodeRows
from distgraph.nn.runner import Runner
from distgraph.output import Output
from distgraph.reporting.events import Began, Noted, Observer
from distgraph.reporting.prometheus import Monitor
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import derive_key
from distgraph.store.reader import Store
from distgraph.tasks import TASKS
from distgraph.tasks.base import Task
from distgraph.threads import limit_libraries
from distgraph.training import checkpoints
from distgraph.training.batches import Batches
from distgraph.training.learner import Learner
from distgraph.training.loop import Loop
from distgraph.training.settings import Schedule
from distgraph.training.state import State

EXPORT_FORMAT = 1
Metrics = dict[str, Any]


@dataclass(frozen=True)
class Job:
    config: Config
    """With nothing left open."""
    store: Store
    output: Output
    identity: checkpoints.Identity


def assemble(config: Config, client: ShardClient, group: Group) -> tuple[Model, Task]:
    """The same weights on every worker, without disturbing the caller's generator."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.train.seed)
        task = TASKS[config.task.kind](config.task, client, config.model.width, group)
        return MODELS[config.model.name](config.model, client.store, task.node_types), task


def work(
    job: Job, client: ShardClient, group: Group, device: torch.device, observe: Observer
) -> Metrics:
    """Collective. The metrics are complete on rank 0."""
    limit_libraries()
    keep_freed_memory()
    schedule = msgspec.convert(job.config.train, Schedule, from_attributes=True)
    model, task = assemble(job.config, client, group)
    runner = Runner(model.training_stages(), job.store, group, device, schedule.seed)
    monitor = Monitor()
    with monitor.serving(job.config.monitoring, group.rank, job.output.place) as url:
        if url:
            observe(Noted(f"Metrics are at {url}"))
        progress = _train(job, Learner(model, task, runner, schedule, monitor), observe)
        observe(Began("Embedding all nodes"))
        with monitor.timing("infer"):
            key = derive_key(schedule.seed, "inference")
            layerwise = LayerWise(client, runner, schedule.most_neighbours, key)
            embeddings = layerwise.embed(model.embeddings)
        with monitor.timing("export"):
            _export(job, task, embeddings)
        observe(Began("Evaluating"))
        with monitor.timing("evaluate"), torch.no_grad():
            metrics = task.evaluate(embeddings) | progress
    metrics["cluster"] = {"shards": len(client.shards), "workers": group.size}
    group.gather(None)  # every worker's files are staged
    if group.rank == 0:
        _publish(job, metrics)
    return metrics


def _train(job: Job, learner: Learner, observe: Observer) -> Metrics:
    state = State(learner)
    checkpoints.resume(state, job.output, observe)
    resumed = state.position.step
    if resumed:
        observe(Noted(f"Resuming from step {resumed}."))
    if not learner.task.valid_size:
        observe(Noted("There is no validation data, so the last epoch's model is kept."))
    observe(Began("Training"))
    batches = Batches(learner.objective.model, learner.task, learner.schedule)
    Loop(
        learner, batches, state, lambda: checkpoints.save(state, job.output, job.identity), observe
    ).run()
    state.return_to_best()
    history = state.position.history
    best = state.position.best_epoch or len(history)
    return {"best_epoch": best, "resumed_from_step": resumed, "history": history}


@torch.no_grad()
def _export(job: Job, task: Task, embeddings: dict[str, NodeRows]) -> None:
    staging, rank = job.output.staging, task.group.rank
    write_parts(embedding_tables(embeddings, job.store), staging / "embeddings", rank)
    write_parts(task.predictions(embeddings), staging / "predictions", rank)


def _publish(job: Job, metrics: Metrics) -> None:
    staging = job.output.staging
    (staging / "config.yaml").write(dump_config(job.config).encode())
    (staging / "metrics.json").write(_json(metrics))
    sizes = staging.fs.find(staging.path, detail=True)
    manifest = {
        "format": EXPORT_FORMAT,
        "graph": job.store.manifest.fingerprint,
        "files": {path.removeprefix(f"{staging.path}/"): i["size"] for path, i in sizes.items()},
    }
    job.output.publish(_json(manifest))


def _json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"
