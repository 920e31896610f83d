"""Run a sweep's trials side by side on Ray Tune."""

import tempfile
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec
import ray
from ray import tune

from distgraph.cluster_settings import ClusterSettings
from distgraph.distributed.cluster import _environment, connected
from distgraph.errors import InputError
from distgraph.threads import set_threads

Result = TypeVar("Result")
MOST_THREADS = 16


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
            ended(trial.config["number"], lost(_DIED))

    switches = {
        "RAY_AIR_NEW_OUTPUT": "0",  # the new one prints even when told to be silent
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would turn Ctrl-C into exit status 0
        "TUNE_MAX_PENDING_TRIALS_PG": str(at_once),
    }
    # Trials resume from their own outputs. Tune's records are pickles, and are never read.
    with (
        connected(msgspec.structs.replace(settings, workers=at_once)),
        tempfile.TemporaryDirectory(prefix="distgraph-") as storage,
        _environment(switches),
    ):
        needs = _share_of_cluster(settings, at_once)
        tune.run(
            tune.with_parameters(_Runner, trials=trials, threads=int(needs["CPU"])),
            name="sweep",
            config={"number": tune.grid_search(range(len(trials)))},
            resources_per_trial=tune.PlacementGroupFactory([needs]),
            max_concurrent_trials=at_once,
            reuse_actors=True,
            callbacks=[Relay()],
            raise_on_failed_trial=False,
            storage_path=storage,
            verbose=0,
        )


_DIED = "Its process died, most often for lack of memory. Lower sweep.parallel and run again."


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


def _share_of_cluster(settings: ClusterSettings, at_once: int) -> dict[str, float]:
    """One trial's resources. They must fit a single machine."""
    machines = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cores = [int(machine["CPU"]) for machine in machines if machine.get("CPU")] or [1]
    needs = {"CPU": float(max(1, min(MOST_THREADS, *cores, sum(cores) // at_once)))}
    gpus = ray.cluster_resources().get("GPU", 0)
    if settings.device == "cuda" or (settings.device == "auto" and gpus):
        needs["GPU"] = 1.0
    group = ray.util.placement_group([needs])
    ready = group.wait(settings.wait_seconds)
    ray.util.remove_placement_group(group)
    if not ready:
        wanted = " and ".join(f"{count:g} {name}" for name, count in needs.items())
        raise InputError(
            f"A trial needs {wanted}, but after "
            f"{settings.wait_seconds:g} s no machine of the cluster has that free. "
            "Change cluster.device, add nodes or raise cluster.wait_seconds."
        )
    return needs
