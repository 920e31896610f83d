"""From a config to results: build, check, then hand the job to its workers."""

import atexit
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import msgspec
import torch

from distgraph.assembly import assemble
from distgraph.building.build import build_store
from distgraph.config import Config
from distgraph.driver import Driver, driving
from distgraph.errors import InputError
from distgraph.files import CHECKPOINTS, Place
from distgraph.inference.derived import check_derivable, derived_reads
from distgraph.job import Job, Metrics, work
from distgraph.nn.group import Group
from distgraph.output import Output
from distgraph.publishing.versions import current_version
from distgraph.reporting.events import Began, Noted, Observer, ignore, stages_to
from distgraph.sampling.client import ShardClient
from distgraph.store.crew import Executor
from distgraph.store.manifest import Manifest
from distgraph.store.reader import Store
from distgraph.training import checkpoints
from distgraph.training.settings import MAY_CHANGE_ON_RESUME, TrainSettings, make_schedule
from distgraph.warm_start import WarmStart, warm_started


def run(config: Config, observe: Observer) -> Metrics:
    with driving(config, observe) as driver:
        if "TORCHELASTIC_RUN_ID" in os.environ:
            return _run_under_torchrun(config, driver)
        if _needs_ray(config):
            return _run_on_ray(config, driver)
        device = _device(config, 0)
        job = driver.adopt(prepare(config, observe))
        return work(job, ShardClient(job.store), Group(), device, driver.controls(0))


def _needs_ray(config: Config) -> bool:
    settings = config.cluster
    shards = settings.shards or (1 if config.graph.tables else open_store(config).manifest.shards)
    placed = settings.build_actors or settings.shard_resource or settings.worker_resource
    return shards > 1 or settings.workers > 1 or bool(placed)


def _run_on_ray(config: Config, driver: Driver) -> Metrics:
    # Imported late, because Ray takes seconds.
    from distgraph.distributed.build import shared_build
    from distgraph.distributed.launch import launched

    settings, observe = config.cluster, driver.observe
    observe(Began("Starting Ray"))
    with launched(settings, observe, driver.exporter, driver.pause) as launch:
        builders = shared_build(
            config.graph, settings.build_actors, settings.wait_seconds, settings.shard_resource
        )
        return launch.train(driver.adopt(prepare(config, observe, builders, launch.serve)))


def prepare(
    config: Config,
    observe: Observer,
    builders: AbstractContextManager[Executor | None] | None = None,
    serve: Callable[[Store], ShardClient] = ShardClient,
) -> Job:
    """Make every check that can be made before training, and only then take over the output."""
    place = Place.at(config.output)
    Output.check(place)
    earlier = next((found.identity for _, found in checkpoints.committed(place)), None)

    def check_graph(manifest: Manifest) -> None:
        if earlier and earlier["graph"] != manifest.fingerprint:
            raise _cannot_resume(place, "its graph differs from this one")

    config, warm_start = warm_started(config, observe)
    if config.publish.to:
        current_version(Place.at(config.publish.to))  # a wrong address fails now
    with builders or nullcontext() as executor:
        store = open_store(config, observe, check_graph, executor)
    check_graph(store.manifest)
    if store.manifest.sampled and config.publish.to:
        raise InputError("A run on graph.sample would be published. Add publish=null.")
    for note in store.manifest.notes:
        observe(Noted(note))
    config = resolve(config, serve(store), warm_start)
    identity = _identity(config, store)
    for key, value in (earlier or {}).items():
        if identity.get(key) != value:
            raise _cannot_resume(place, f"its {key} is {value!r}, not {identity.get(key)!r}")
    return Job(config, store, Output.claim(place), identity, warm_start)


def open_store(
    config: Config,
    observe: Observer = ignore,
    accept: Callable[[Manifest], None] | None = None,
    executor: Executor | None = None,
) -> Store:
    shards = config.cluster.shards
    if config.graph.tables:
        return build_store(
            config.graph,
            shards or 1,
            accept=accept,
            executor=executor,
            progress=stages_to(observe),
        )
    store = Store(Place.at(str(config.graph.store)))
    if shards not in (None, store.manifest.shards):
        raise InputError(
            f"Config key cluster.shards is {shards}, but {store.place} has "
            f"{store.manifest.shards}. Leave the key out, or set graph.tables to build it again."
        )
    return store


def resolve(config: Config, client: ShardClient, warm_start: WarmStart | None = None) -> Config:
    """The config with every choice that it leaves to graph, model and task filled in."""
    model, task = assemble(config, client, Group())
    check_derivable(derived_reads(model.training_stages()), task.client)
    schedule = make_schedule(config.train, model, task)
    config = msgspec.structs.replace(
        config,
        model=model.settings,
        task=task.settings,
        train=TrainSettings(**msgspec.structs.asdict(schedule)),
        cluster=msgspec.structs.replace(config.cluster, shards=len(client.shards)),
    )
    if warm_start:
        warm_start.check(config, model, task)
    return config


def _identity(config: Config, store: Store) -> checkpoints.Identity:
    identity: checkpoints.Identity = {"graph": store.manifest.fingerprint}
    identity["graph.undirected"] = sorted(
        map(str, store.schema.find_undirected(config.graph.undirected))
    )
    identity["graph.precision"] = config.graph.precision
    identity["graph.weighted"] = config.graph.weighted
    for section in ("model", "task", "train"):
        values = msgspec.json.decode(msgspec.json.encode(getattr(config, section)))
        identity |= {
            f"{section}.{k}": v for k, v in values.items() if k not in MAY_CHANGE_ON_RESUME
        }
    return identity


def _cannot_resume(place: Place, difference: str) -> InputError:
    return InputError(
        f"{place} holds a run that cannot be resumed: {difference}. "
        f"Name another output, or remove {place / CHECKPOINTS} to train from the start."
    )


def _device(config: Config, local_rank: int) -> torch.device:
    choice = config.cluster.device
    if choice == "cuda" and not torch.cuda.is_available():
        raise InputError("Config key cluster.device is cuda, but torch sees no GPU. Set it to cpu.")
    on_gpu = choice != "cpu" and torch.cuda.is_available()
    return torch.device("cuda", local_rank) if on_gpu else torch.device("cpu")


def _run_under_torchrun(config: Config, driver: Driver) -> Metrics:
    """torchrun has started the workers. Each reads all shards itself."""
    device = _device(config, int(os.environ["LOCAL_RANK"]))
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(torch.distributed.destroy_process_group)
    group = Group.join(share_memory=config.cluster.local_reads)
    own = driver.adopt(prepare(config, driver.observe)) if group.rank == 0 else None
    job = group.gather(own)[0]
    assert job is not None
    metrics = work(job, ShardClient(job.store), group, device, driver.controls(group.rank))
    return group.gather(metrics)[0]
