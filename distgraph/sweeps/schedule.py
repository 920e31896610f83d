"""Where a sweep's work runs: in this process, side by side on Ray Tune, or on all the workers.

Ray is imported late, because it takes seconds that one process does not need.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from distgraph.cluster_settings import ClusterSettings
from distgraph.config import Config
from distgraph.errors import InputError
from distgraph.pipeline import open_store
from distgraph.reporting.events import Began, EpochEnded, Event, Observer, Stepped
from distgraph.store.reader import Store
from distgraph.sweeps.trial import Outcome, Trial
from distgraph.threads import thread_count

MOST_BY_DEFAULT = 8
"""Trials at once on one machine. Each holds a model, and further cores go to their threads."""
Ended = Callable[[Trial, Outcome], None]


def built_graph(config: Config, observe: Observer) -> Store:
    cluster = config.cluster
    if not config.graph.tables or (_is_local(cluster) and not cluster.build_actors):
        return open_store(config, observe)
    from distgraph.distributed.build import shared_build
    from distgraph.distributed.cluster import connected

    placing = cluster.build_actors, cluster.wait_seconds, cluster.shard_resource
    with connected(cluster), shared_build(config.graph, *placing) as executor:
        return open_store(config, observe, executor=executor)


def is_spread(cluster: ClusterSettings, shards: int, parallel: int | None) -> bool:
    """Whether one trial takes several processes."""
    spread = max(cluster.workers, shards) > 1 or cluster.shard_resource is not None
    if spread and (parallel or 1) > 1:
        raise InputError(
            f"Config key sweep.parallel is {parallel}, but trials that have several workers or "
            "shard actors run one at a time. Leave the key out, or use one worker and one shard."
        )
    return spread


def run_spread(
    trials: Sequence[Trial], cluster: ClusterSettings, ended: Ended, observe: Observer
) -> None:
    from distgraph.distributed.cluster import connected

    observe(Began("Starting Ray"))
    with connected(cluster):
        for trial in trials:
            ended(trial, _run_here(trial, observe))


def run_single(
    trials: Sequence[Trial],
    cluster: ClusterSettings,
    parallel: int | None,
    ended: Ended,
    observe: Observer,
) -> None:
    """Trials that take one process each."""
    local = _is_local(cluster)
    usual = min(thread_count(), MOST_BY_DEFAULT) if local else len(trials)
    at_once = min(len(trials), parallel or usual)
    share = f"{cluster.memory_bytes(at_once) >> 20}MiB" if local and at_once > 1 else None
    alone = {"cluster": {"device": cluster.device, "memory": cluster.memory or share}}
    trials = [replace(trial, config=trial.config | alone) for trial in trials]
    if local and at_once == 1 and not cluster.worker_resource:
        for trial in trials:
            ended(trial, _run_here(trial, observe))
        return
    from distgraph.distributed.tune import run_on_tune

    observe(Began("Training on Ray Tune"))
    run_on_tune(
        [trial.run for trial in trials],
        cluster,
        at_once,
        lambda number, outcome: ended(trials[number], outcome),
        lambda cause: Outcome(error=cause),
    )


def _is_local(cluster: ClusterSettings) -> bool:
    return (cluster.address or os.environ.get("RAY_ADDRESS", "local")) == "local"


def _run_here(trial: Trial, observe: Observer) -> Outcome:
    def pass_on(event: Event) -> None:
        # A trial's stages would drown the sweep's own lines.
        if isinstance(event, Stepped | EpochEnded):
            observe(event)

    observe(Began(f"Training {trial.name}"))
    return trial.run(pass_on)
