"""Run a job on Ray: shard actors, and DDP workers under Ray Train."""

import tempfile
import threading
import time
from concurrent.futures import Future
from typing import Any

import ray
import ray.train
from ray.train.torch import TorchTrainer, get_device
from ray.util.queue import Empty, Queue

from distgraph.config import ClusterSettings
from distgraph.distributed.cluster import connected
from distgraph.distributed.rendezvous import torch_config
from distgraph.distributed.shards import RemoteShard, connect_client, start_shards
from distgraph.errors import InputError, RunError
from distgraph.job import Job, Metrics, work
from distgraph.nn.group import Group
from distgraph.reporting.events import Began, EpochEnded, Event, Observer, Stepped, ignore
from distgraph.threads import set_threads

SECONDS_BETWEEN_EVENTS = 0.5
MOST_THREADS = 16


def run_on_ray(job: Job, observe: Observer) -> Metrics:
    settings = job.config.cluster
    observe(Began("Starting shards and workers"))
    with connected(settings), tempfile.TemporaryDirectory(prefix="distgraph-") as storage:
        scaling, threads = _plan_workers(settings)
        shards = start_shards(job.store, settings.workers)
        events = Queue(actor_options={"num_cpus": 0})

        def train() -> Any:
            return _work(job, shards, events, threads)

        trainer = TorchTrainer(
            train,
            scaling_config=scaling,
            torch_config=torch_config("nccl" if scaling.use_gpu else "gloo", storage),
            # distgraph writes its own checkpoints; Ray Train keeps only bookkeeping here.
            run_config=ray.train.RunConfig(storage_path=storage),
        )
        try:
            return _fit(trainer, events, observe)
        finally:
            events.shutdown(force=True)
            for shard in shards:
                ray.kill(shard.actor)


def _plan_workers(settings: ClusterSettings) -> tuple[ray.train.ScalingConfig, int]:
    """Returns the threads of a worker too. An autoscaler gets some time to add what is missing."""
    resources = ray.cluster_resources()
    on_gpu = settings.device == "cuda" or (settings.device == "auto" and "GPU" in resources)
    needs = {"CPU": 1.0, "GPU": 1.0} if on_gpu else {"CPU": 1.0}
    threads = max(1, min(MOST_THREADS, int(resources.get("CPU", 1)) // settings.workers))
    group = ray.util.placement_group([needs] * settings.workers)
    ready = group.wait(settings.wait_seconds)
    ray.util.remove_placement_group(group)
    if not ready:
        free = ray.available_resources()
        raise InputError(
            f"{settings.workers} workers need a {' and a '.join(needs)} each, but after "
            f"{settings.wait_seconds:g} s the cluster has only "
            f"{' and '.join(f'{free.get(name, 0):g} {name}' for name in needs)} free. "
            "Lower cluster.workers, change cluster.device, add nodes or raise cluster.wait_seconds."
        )
    scaling = ray.train.ScalingConfig(
        num_workers=settings.workers, use_gpu=on_gpu, resources_per_worker=needs
    )
    return scaling, threads


def _fit(trainer: TorchTrainer, events: Queue, observe: Observer) -> Metrics:
    outcome: Future[Any] = Future()

    def fit() -> None:
        try:
            outcome.set_result(trainer.fit())
        except BaseException as error:
            outcome.set_exception(error)

    # On the main thread, Ray Train would turn Ctrl-C into exit status 0.
    threading.Thread(target=fit, daemon=True).start()
    while not (outcome.done() and events.empty()):
        try:
            observe(events.get(timeout=0.2))
        except Empty:
            continue
    try:
        return outcome.result().return_value
    except ray.train.TrainingFailedError as error:
        raise _cause(error) from None


def _cause(error: Exception) -> Exception:
    failures = getattr(error, "worker_failures", {})
    for failure in failures.values():
        if isinstance(failure, InputError | RunError):
            return failure
    who = f"Worker {', '.join(map(str, failures))}" if failures else "Ray Train"
    return RunError(f"{who} failed. Run the same command to resume.\n{error}")


def _work(job: Job, shards: list[RemoteShard], events: Queue, threads: int) -> Metrics:
    set_threads(threads)
    group, last_sent = Group.join(), {Stepped: 0.0, EpochEnded: 0.0}

    def send(event: Event) -> None:
        if isinstance(event, Stepped | EpochEnded):
            if time.monotonic() - last_sent[type(event)] < SECONDS_BETWEEN_EVENTS:
                return
            last_sent[type(event)] = time.monotonic()
        events.put_nowait(event)

    client = connect_client(job.store, shards, local_reads=job.config.cluster.local_reads)
    return work(job, client, group, get_device(), ignore if group.rank else send)
