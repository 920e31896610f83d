"""One group of DDP workers under Ray Train, from its start until it finishes, pauses or is lost."""

import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any

import ray
import ray.train
from ray.train.torch import TorchTrainer
from ray.train.v2.api.config import FailureConfig
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from torch.distributed import DistError

from distgraph.distributed.board import Board, Heartbeat
from distgraph.distributed.cluster import environment
from distgraph.distributed.rendezvous import torch_config
from distgraph.distributed.seats import Seats
from distgraph.distributed.shards import RemoteShard, this_node
from distgraph.distributed.worker import run_worker
from distgraph.errors import InputError, LostError, RunError
from distgraph.job import Job, Metrics
from distgraph.reporting.events import Event

POLL_SECONDS = 0.5
START_SECONDS = 300
"""Added to the silence that is allowed, until a worker's first heartbeat."""
TRAIN_SETTINGS = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    # The driver watches for draining nodes itself, which saves starting a process.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "120",
}


class Shift:
    def __init__(self, size: int, board: Any, outcome: Future[Any], silence: float) -> None:
        self.size = size
        self.heartbeats: dict[int, Heartbeat] = {}
        self.over = False
        self._board, self._outcome, self._silence = board, outcome, silence
        self._heard = dict.fromkeys(range(size), time.monotonic() + START_SECONDS)

    @property
    def training(self) -> bool:
        states = [heartbeat.state for heartbeat in self.heartbeats.values()]
        return states.count("training") == self.size

    def poll(self, *, pause: bool) -> list[Event]:
        """Waits a moment."""
        self.over = bool(wait([self._outcome], POLL_SECONDS).done)
        try:
            heartbeats, events = ray.get(self._board.collect.remote(pause), timeout=START_SECONDS)
        except (ray.exceptions.RayActorError, ray.exceptions.GetTimeoutError) as error:
            raise LostError(f"The driver lost touch with the workers: {error}") from None
        self.heartbeats |= heartbeats
        self._heard |= dict.fromkeys(heartbeats, time.monotonic())
        for rank, heard in self._heard.items():
            if time.monotonic() - heard > self._silence and not self.over:
                raise LostError(f"Worker {rank} has been silent for {self._silence:g} s.")
        return events

    def result(self) -> Metrics | None:
        """Once it is over. None if the workers have paused."""
        try:
            return self._outcome.result().return_value
        except (ray.train.TrainingFailedError, ray.exceptions.RayError) as error:
            raise _cause(error, self.size) from None


@contextmanager
def working(job: Job, shards: Sequence[RemoteShard], seats: Seats, size: int) -> Iterator[Shift]:
    here = NodeAffinitySchedulingStrategy(this_node(), soft=False)
    board: Any = (
        ray.remote(Board)
        .options(num_cpus=0, enable_task_events=False, scheduling_strategy=here)
        .remote()
    )
    outcome: Future[Any] = Future()
    shift = Shift(size, board, outcome, job.config.cluster.silence_seconds)

    def fit(storage: str) -> None:
        try:
            trainer = _trainer(lambda: run_worker(job, shards, board), seats, size, storage)
            outcome.set_result(trainer.fit())
        except BaseException as error:
            outcome.set_exception(error)

    # distgraph writes its own checkpoints; Ray Train keeps only bookkeeping here.
    storage = tempfile.TemporaryDirectory(prefix="distgraph-", ignore_cleanup_errors=True)
    with storage, environment(TRAIN_SETTINGS):
        # On the main thread, Ray Train would turn Ctrl-C into exit status 0.
        threading.Thread(target=fit, args=[storage.name], daemon=True).start()
        try:
            yield shift
        finally:
            ray.kill(board)
            if shift.heartbeats and not outcome.done():
                ray.util.remove_placement_group(next(iter(shift.heartbeats.values())).placement)


def _trainer(train: Any, seats: Seats, size: int, storage: str) -> TorchTrainer:
    scaling = ray.train.ScalingConfig(
        num_workers=size,
        use_gpu=seats.on_gpu,
        resources_per_worker=seats.needs,
        # GPUs gain from sharing a machine; workers on CPUs, from being near every shard.
        placement_strategy="PACK" if seats.on_gpu else "SPREAD",
    )
    # Restarts are the driver's, because each must fence the workers before it.
    never = FailureConfig(controller_failure_limit=0, max_preemption_failures=0)
    return TorchTrainer(
        train,
        scaling_config=scaling,
        torch_config=torch_config("nccl" if seats.on_gpu else "gloo", storage),
        run_config=ray.train.RunConfig(storage_path=storage, failure_config=never),
    )


def _cause(error: Exception, size: int) -> Exception:
    """When one worker fails, the others fail too for want of it. Those say least."""
    failures = getattr(error, "worker_failures", {})
    for failure in failures.values():
        if isinstance(failure, InputError | RunError):
            return failure
    for rank, failure in failures.items():
        if death := getattr(failure, "health_check_failure", None):
            return LostError(f"Worker {rank} died: {' '.join(str(death).split())}")
    if failures and all("gloo" in str(e) or isinstance(e, DistError) for e in failures.values()):
        unheard = set(range(size)) - set(failures)
        who = f"Worker {unheard.pop()}" if len(unheard) == 1 else "A worker"
        return LostError(f"{who} or its node was lost: {next(iter(failures.values()))}")
    who = f"Worker {', '.join(map(str, failures))}" if failures else "Ray Train"
    return LostError(f"{who} failed.\n{error}")
