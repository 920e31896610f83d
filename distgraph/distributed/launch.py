"""Run a job on Ray: shard actors, and DDP workers under Ray Train."""

import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import ray
import ray.train
from ray.train.torch import TorchTrainer
from ray.util.queue import Empty, Queue

from distgraph.cluster_settings import ClusterSettings
from distgraph.distributed.cluster import connected
from distgraph.distributed.rendezvous import torch_config
from distgraph.distributed.shards import RemoteShard, start_shards
from distgraph.distributed.worker import run_worker
from distgraph.errors import InputError, RunError
from distgraph.job import Job, Metrics
from distgraph.reporting.events import Began, Observer
from distgraph.sampling.client import ShardClient
from distgraph.store.reader import Store

MOST_THREADS = 16


class Launch:
    """One job's processes on a connected cluster."""

    def __init__(self, settings: ClusterSettings) -> None:
        self._settings = settings
        self._scaling, self._threads = _plan_workers(settings)
        self._shards: list[RemoteShard] = []

    def serve(self, store: Store) -> ShardClient:
        """Start the shards. The driver reads through them too, so it maps none of their files."""
        sharing = -(-store.manifest.shards // len(ray.nodes())) + 1
        memory = self._settings.memory_bytes(sharing)
        self._shards = start_shards(store, self._settings.workers, memory)
        return ShardClient(store, self._shards)

    def train(self, job: Job, observe: Observer) -> Metrics:
        observe(Began("Starting workers"))
        shards, threads, events = self._shards, self._threads, Queue(actor_options={"num_cpus": 0})

        def train() -> Any:
            return run_worker(job, shards, events, threads)

        # distgraph writes its own checkpoints; Ray Train keeps only bookkeeping here.
        with tempfile.TemporaryDirectory(prefix="distgraph-") as storage:
            trainer = TorchTrainer(
                train,
                scaling_config=self._scaling,
                torch_config=torch_config("nccl" if self._scaling.use_gpu else "gloo", storage),
                run_config=ray.train.RunConfig(storage_path=storage),
            )
            try:
                return _fit(trainer, events, observe)
            finally:
                events.shutdown(force=True)

    def stop(self) -> None:
        for shard in self._shards:
            ray.kill(shard.actor)


@contextmanager
def launched(settings: ClusterSettings) -> Iterator[Launch]:
    with connected(settings):
        launch = Launch(settings)
        try:
            yield launch
        finally:
            launch.stop()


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
        num_workers=settings.workers,
        use_gpu=on_gpu,
        resources_per_worker=needs,
        # GPUs gain from sharing a machine; workers on CPUs, from being near every shard.
        placement_strategy="PACK" if on_gpu else "SPREAD",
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
