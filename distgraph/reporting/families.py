"""The metrics that Prometheus sees: their names, kinds and labels."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

from distgraph.reporting.monitor import LATENCY_BOUNDS, Readings

Definition = tuple[type[GaugeMetricFamily | CounterMetricFamily], str, *tuple[str, ...]]
GAUGE, COUNTER = GaugeMetricFamily, CounterMetricFamily

OF_THE_RUN: dict[str, Definition] = {
    "run_state": (GAUGE, "1 for the state that the run is in.", "state"),
    "workers": (GAUGE, "Workers that are running."),
    "restarts": (COUNTER, "Restarts after a loss.", "component"),
    "shard_up": (GAUGE, "Whether the shard's actor answers.", "shard"),
    "shard_resident_memory_bytes": (GAUGE, "Of the shard's actor, with mapped files.", "shard"),
    "shard_requested_nodes": (COUNTER, "Nodes that workers asked the shard about.", "shard"),
}
OF_A_WORKER: dict[str, Definition] = {
    "loss": (GAUGE, "Loss of the last global batch, by term.", "term"),
    "validation_score": (GAUGE, "Scores of the last validation.", "metric"),
    "epoch": (GAUGE, "Epochs finished."),
    "steps": (COUNTER, "Training steps taken."),
    "examples": (COUNTER, "Examples that this worker has trained on."),
    "stage_seconds": (COUNTER, "Wall time spent, by stage.", "stage"),
    "last_progress_timestamp_seconds": (GAUGE, "When the last batch was finished."),
    "checkpoint_timestamp_seconds": (GAUGE, "When the last checkpoint was committed."),
    "checkpoint_failures": (COUNTER, "Checkpoints that could not be written."),
    "transferred_bytes": (COUNTER, "Exchanged with shard actors and other workers.", "kind"),
    "cache_rows": (COUNTER, "Remote feature rows that were looked up in the cache.", "result"),
    "resident_memory_bytes": (GAUGE, "Host memory, with mapped files."),
    "gpu_memory_bytes": (GAUGE, "GPU memory that torch has reserved."),
    "attention_weight": (GAUGE, "Mean share of a relation or view, in validation.", "relation"),
}


def families(run: str, driver: Readings, workers: Mapping[int, Readings]) -> Iterator[Metric]:
    """What workers measure of shards is summed, or series would number workers times shards."""
    shared: Readings = defaultdict(float, driver)
    own: Readings = {}
    for rank, readings in workers.items():
        for key, value in readings.items():
            if key[0] in OF_A_WORKER:
                own[*key, str(rank)] = value
            else:
                shared[key] += value
    yield from _plain(run, OF_THE_RUN, shared)
    yield from _plain(run, OF_A_WORKER, own, "worker")
    yield _latency(run, shared)


def _plain(
    run: str, definitions: Mapping[str, Definition], readings: Readings, *more: str
) -> Iterator[Metric]:
    made = {
        name: kind(f"distgraph_{name}", text, labels=["run", *labels, *more])
        for name, (kind, text, *labels) in definitions.items()
    }
    for (name, *labels), value in sorted(readings.items()):
        if name in made:
            made[name].add_metric([run, *labels], value)
    return (family for family in made.values() if family.samples)


def _latency(run: str, readings: Readings) -> Metric:
    text = "Time that a worker spent on one request to the shard."
    family = HistogramMetricFamily(
        "distgraph_shard_request_duration_seconds", text, labels=["run", "shard"]
    )
    bounds = [floatToGoString(bound) for bound in LATENCY_BOUNDS]
    for (name, *shard), seconds in sorted(readings.items()):
        if name == "shard_request_seconds":
            each = (readings.get(("shard_requests", *shard, str(n)), 0) for n in range(len(bounds)))
            buckets = list(zip(bounds, itertools.accumulate(each), strict=True))
            family.add_metric([run, *shard], buckets, seconds)
    return family
