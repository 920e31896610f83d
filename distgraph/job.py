"""What each worker does, in one process or in many: train, infer, evaluate, export."""

import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from distgraph.allocator import keep_freed_memory, peak_memory, resident_memory
from distgraph.assembly import assemble
from distgraph.config import Config
from distgraph.device.residence import free_memory, resident
from distgraph.inference.attention import AttentionWatcher
from distgraph.inference.derived import derive, derived_reads
from distgraph.inference.evidence import keep_evidence
from distgraph.inference.export import embedding_tables, part_files
from distgraph.inference.layerwise import LayerWise
from distgraph.inference.saved_model import MODEL, save_rows, save_weights
from distgraph.models.base import Model
from distgraph.nn.group import Group
from distgraph.nn.rows import NodeRows
from distgraph.nn.runner import Runner
from distgraph.output import Output
from distgraph.reporting.events import Began, Noted, Observer
from distgraph.reporting.monitor import Monitor, Readings
from distgraph.results import publish
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import derive_key
from distgraph.stopping import Pause
from distgraph.store.reader import Store
from distgraph.store.spill import set_budget
from distgraph.store.transforms import save_transforms
from distgraph.tasks.base import Task
from distgraph.threads import limit_libraries
from distgraph.training import checkpoints
from distgraph.training.batches import Batches
from distgraph.training.checkpointer import Checkpointer
from distgraph.training.learner import Learner
from distgraph.training.loop import Limits, Loop
from distgraph.training.settings import Schedule
from distgraph.training.state import State
from distgraph.warm_start import RAMP_STEPS, WarmStart

Metrics = dict[str, Any]


@dataclass(frozen=True)
class Job:
    config: Config
    """With nothing left open."""
    store: Store
    output: Output
    identity: checkpoints.Identity
    warm_start: WarmStart | None = None
    deadline: float | None = None


@dataclass(frozen=True)
class Controls:
    """How the driver follows a worker, and stops it."""

    observe: Observer
    pause: Pause = field(default_factory=Pause)
    monitor: Monitor = field(default_factory=Monitor)


def work(
    job: Job,
    client: ShardClient,
    group: Group,
    device: torch.device,
    controls: Controls,
    shard_memory: Callable[[], list[int]] = list,
) -> Metrics:
    """Collective. The metrics are complete on rank 0."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    limit_libraries()
    keep_freed_memory()
    job.output.check_visible()
    hosts = group.gather(socket.gethostname())
    set_budget(job.config.cluster.memory_bytes(hosts.count(hosts[group.rank])))
    observe, monitor = controls.observe, controls.monitor
    monitor.probes.append(lambda: _resources(group, device))
    client.on_reply = monitor.record_request
    schedule = Schedule.of(job.config.train)
    model, task = assemble(job.config, client, group)
    stages, bf16 = [*model.training_stages(), *task.stages], schedule.precision == "bf16"
    runner = Runner(stages, job.store, group, device, schedule.seed, bf16=bf16)
    for note in task.notes:
        observe(Noted(note))
    for read in derived_reads(model.training_stages()):
        observe(Began(f"Computing {read.kind} inputs"))
        with monitor.timing("derive"):
            runner.derived[read] = derive(read, task.client, runner, schedule.seed)
    ramp_steps = RAMP_STEPS if job.warm_start else 1
    progress = _train(job, Learner(model, task, runner, schedule, monitor, ramp_steps), controls)
    return _finish(job, model, task, runner, progress, controls, shard_memory)


def _finish(
    job: Job,
    model: Model,
    task: Task,
    runner: Runner,
    progress: Metrics,
    controls: Controls,
    shard_memory: Callable[[], list[int]],
) -> Metrics:
    """From the trained model to published results."""
    observe, monitor, group = controls.observe, controls.monitor, runner.group
    schedule = Schedule.of(job.config.train)
    observe(Began("Embedding all nodes"))
    with monitor.timing("infer"):
        runner.watcher = watcher = AttentionWatcher(job.store)
        embed = partial(_embed, model, task, runner, schedule)
        embeddings, runner.watcher = embed(task.final_client), None
        for part in task.modules():
            if isinstance(part, Task):
                part.embed_from = embed
    with job.output.staging_results():
        with monitor.timing("export"):
            save_rows(runner, job.store, job.output.staging)  # before refining: they may be these
        with monitor.timing("infer"):
            task.refine(embeddings)
        with monitor.timing("export"):
            _export(job, model, embeddings, group)
            keep_evidence(watcher, embeddings, task, job.output.staging)
        observe(Began("Evaluating"))
        predictions = part_files(job.output.staging / "predictions", group.rank)
        with monitor.timing("evaluate"), torch.no_grad(), predictions as predict:
            metrics = task.evaluate(embeddings, predict) | progress
        metrics["cluster"] = {"shards": len(task.client.shards), "workers": group.size}
        metrics["seconds"] = monitor.stage_seconds()
        peaks = group.gather(peak_memory())  # also tells that every worker's files are staged
        if group.rank == 0:
            metrics["peak_memory"] = {"workers": peaks, "shards": shard_memory()}
            save_weights(model, task, job.output.staging)
            save_transforms(job.store, job.output.staging / MODEL)
            origin = job.warm_start.manifest.version if job.warm_start else None
            publish(job.output, job.config, job.store, metrics, task, origin, observe)
    return metrics


def _resources(group: Group, device: torch.device) -> Readings:
    traffic = group.traffic.totals()
    kinds = ("feature", "structure", "table", "cache_fill")
    return {
        ("resident_memory_bytes",): resident_memory(),
        ("gpu_memory_bytes",): torch.cuda.memory_reserved(device) if device.type == "cuda" else 0,
        ("cache_rows", "hit"): traffic["cache_hits"],
        ("cache_rows", "miss"): traffic["cache_misses"],
        **{("transferred_bytes", kind): traffic[f"{kind}_bytes"] for kind in kinds},
    }


def _train(job: Job, learner: Learner, controls: Controls) -> Metrics:
    state, observe, monitor = State(learner), controls.observe, controls.monitor
    model, task, runner = learner.objective.model, learner.task, learner.objective.runner
    checkpoints.resume(state, job.output, observe)
    resumed = state.position.step
    if resumed:
        observe(Noted(f"Resuming from step {resumed}."))
    elif job.warm_start:
        observe(Noted(job.warm_start.apply(model, task, runner, job.store)))
    if not task.valid_size:
        observe(Noted("There is no validation data, so the last epoch's model is kept."))
    observe(Began("Training"))
    batches = Batches(model, task, learner.schedule, runner.device)
    checkpointer = Checkpointer(state, job.output, job.identity, monitor, observe)
    monitor.state = "training"
    cluster = job.config.cluster
    room = cluster.device_bytes(free_memory(runner.device))
    kept = resident(cluster.on_device, room, task.client, runner, model.training_stages())
    with kept, job.output.watched() as check_ownership:
        limits = Limits(controls.pause, job.deadline, check_ownership)
        stopped = Loop(learner, batches, state, checkpointer, limits, observe).run()
    monitor.state = "finishing"
    state.return_to_best()
    history = state.position.history
    best = state.position.best_epoch or len(history)
    return {
        "best_epoch": best,
        "stopped": stopped,
        "resumed_from_step": resumed,
        "history": history,
    }


def _embed(
    model: Model, task: Task, runner: Runner, schedule: Schedule, client: ShardClient
) -> dict[str, NodeRows]:
    for read in runner.derived:
        # Structural inputs stay as trained: another graph would give them other axes.
        if read.kind == "motifs" and client.view.edges != task.client.view.edges:
            runner.derived[read] = derive(read, client, runner, schedule.seed)
    key = derive_key(schedule.seed, "inference")
    return LayerWise(client, runner, schedule.most_neighbours, key).embed(model.embeddings)


def _export(job: Job, model: Model, embeddings: dict[str, NodeRows], group: Group) -> None:
    relations = [job.store.schema.short_name(relation) for relation in model.relations]
    with part_files(job.output.staging / "embeddings", group.rank) as append:
        for node_type, rows in embeddings.items():
            for table in embedding_tables(rows, job.store.ids(node_type), relations):
                append(node_type, table)
