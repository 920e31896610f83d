"""Where a sweep's trials run: in this process, side by side on Ray Tune, or each on all workers."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

from distgraph.cluster_settings import ClusterSettings
from distgraph.errors import InputError
from distgraph.reporting.events import Began, EpochEnded, Event, Observer, Stepped
from distgraph.sweeps.design import changed
from distgraph.sweeps.trial import Outcome, Trial
from distgraph.threads import thread_count

MOST_BY_DEFAULT = 8
"""Trials at once on one machine. Each holds a model, and further cores go to their threads."""


def is_spread(cluster: ClusterSettings, shards: int, parallel: int | None) -> bool:
    """Whether one trial takes several processes."""
    spread = max(cluster.workers, shards) > 1
    if spread and (parallel or 1) > 1:
        raise InputError(
            f"Config key sweep.parallel is {parallel}, but trials with {cluster.workers} workers "
            f"and {shards} shards run one at a time. Leave the key out, or use one of each."
        )
    return spread


def run_trials(
    trials: Sequence[Trial],
    cluster: ClusterSettings,
    parallel: int | None,
    ended: Callable[[Trial, Outcome], None],
    observe: Observer,
    *,
    spread: bool,
) -> None:
    """Ray is imported late, because it takes seconds that one process does not need."""
    local = (cluster.address or os.environ.get("RAY_ADDRESS", "local")) == "local"
    at_once = min(
        len(trials), parallel or (min(thread_count(), MOST_BY_DEFAULT) if local else len(trials))
    )
    if spread or (local and at_once == 1):
        with ExitStack() as stack:
            if spread:
                from distgraph.distributed.cluster import connected

                observe(Began("Starting Ray"))
                stack.enter_context(connected(cluster))
            for trial in trials:
                observe(Began(f"Training {trial.name}"))
                ended(trial, trial.run(_only_epochs(observe), in_this_process=not spread))
        return
    from distgraph.distributed.tune import run_on_tune

    if local and cluster.memory is None:
        share = {"cluster.memory": f"{cluster.memory_bytes(at_once) >> 20}MiB"}
        trials = [replace(trial, config=changed(trial.config, share)) for trial in trials]
    observe(Began(f"Running {len(trials)} trials on Ray Tune"))
    run_on_tune(
        [trial.run for trial in trials],
        cluster,
        at_once,
        lambda number, outcome: ended(trials[number], outcome),
        lambda cause: Outcome(error=cause),
    )


def _only_epochs(observe: Observer) -> Observer:
    """A trial's stages would drown the sweep's own lines."""

    def pass_on(event: Event) -> None:
        if isinstance(event, Stepped | EpochEnded):
            observe(event)

    return pass_on
