"""Run a sweep's trials side by side on Ray Tune."""

import logging
import tempfile
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import ray
from ray import tune

from distgraph.cluster_settings import ClusterSettings
from distgraph.distributed.cluster import connected, environment
from distgraph.distributed.seats import Seats
from distgraph.distributed.worker import MOST_THREADS
from distgraph.threads import set_threads

Result = TypeVar("Result")
MOST_WAITING = 16
"""Trials that ask for room at one time. An autoscaler adds machines for them."""


def run_on_tune(
    trials: Sequence[Callable[[], Result]],
    settings: ClusterSettings,
    at_once: int,
    ended: Callable[[int, Result], None],
    lost: Callable[[str], Result],
) -> None:
    """Calls `ended` in this process, with each trial's position and result.

    `lost` makes the result of a trial whose process died, from the cause.
    """

    class Relay(tune.Callback):
        def on_trial_result(
            self, iteration: int, trials: Any, trial: Any, result: Any, **_: Any
        ) -> None:
            ended(trial.config["number"], result["outcome"])

        def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
            said = Path(trial.error_file).read_text().strip().rpartition("\n")[2]
            cause = "Its process was lost. If memory ran out, lower sweep.parallel. Ray says: "
            ended(trial.config["number"], lost(cause + textwrap.shorten(said, 250)))

    switches = {
        "RAY_AIR_NEW_OUTPUT": "0",  # the new one prints even when told to be silent
        "RAY_CHDIR_TO_TRIAL_DIR": "0",
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would turn Ctrl-C into exit status 0
        "TUNE_MAX_PENDING_TRIALS_PG": str(min(at_once, MOST_WAITING)),
    }
    # Trials resume from their own outputs. Tune's records are pickles, and are never read.
    with (
        connected(msgspec.structs.replace(settings, workers=at_once)),
        tempfile.TemporaryDirectory(prefix="distgraph-") as storage,
        environment(switches),
        _silenced(),
    ):
        seats = Seats(settings)
        seats.wait()  # Tune would wait for ever on a cluster that has no room for a trial
        tune.run(
            tune.with_parameters(_Runner, trials=trials, threads=_threads(at_once)),
            name="sweep",
            config={"number": tune.grid_search(range(len(trials)))},
            resources_per_trial=tune.PlacementGroupFactory([seats.needs]),
            max_concurrent_trials=at_once,
            reuse_actors=True,
            max_failures=settings.max_restarts,
            callbacks=[Relay()],
            raise_on_failed_trial=False,
            storage_path=storage,
            verbose=0,
        )


@contextmanager
def _silenced() -> Iterator[None]:
    """Tune would log a traceback for each lost trial, which the sweep reports itself."""
    logger = logging.getLogger("ray.tune")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


class _Runner(tune.Trainable):
    """One actor serves many trials, so that only its first pays for the imports."""

    def setup(
        self, config: dict[str, Any], trials: Sequence[Callable[[], Any]] = (), threads: int = 1
    ) -> None:
        self._trials = trials
        set_threads(threads)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        return {"outcome": self._trials[self.config["number"]](), "done": True}


def _threads(at_once: int) -> int:
    """A trial's share of the cluster's cores, which must fit its smallest machine."""
    cores = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    return max(1, min(MOST_THREADS, sum(cores) // at_once, *filter(None, cores)))
