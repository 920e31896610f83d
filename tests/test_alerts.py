"""Each alert fires when it should, and no other with it, under `promtool test rules`."""

import subprocess
from pathlib import Path

import pytest
import yaml

RULES = Path(__file__).parents[1] / "cluster/alerts.yml"

# One value a minute for an hour, in promtool's notation.
PROGRESS = "last_progress_timestamp_seconds worker=0"
CHECKPOINT = "checkpoint_timestamp_seconds worker=0"
LOSS = "loss worker=0 term=total"
WAITING = "stage_seconds_total worker=1 stage=sample"
SHARD = "shard_up shard=1"
TRAINING, FINISHING = "run_state state=training", "run_state state=finishing"
FINISHED, FAILED = "run_state state=finished", "run_state state=failed"
STARTING = "run_state state=starting"
HEALTHY = {
    **dict.fromkeys([STARTING, FINISHING, FINISHED, FAILED], "0+0x60"),
    TRAINING: "1+0x60",
    PROGRESS: "0+60x60",
    CHECKPOINT: "0+60x60",
    LOSS: "3-0.1x60",  # through zero
    "stage_seconds_total worker=0 stage=sample": "0+1x60",
    "stage_seconds_total worker=0 stage=forward": "0+59x60",
    WAITING: "0+1x60",
    "stage_seconds_total worker=1 stage=forward": "0+10x60",
    "stage_seconds_total worker=1 stage=validate": "0+30x60",
    "shard_up shard=0": "1+0x60",
    SHARD: "1+0x60",
}
STILL = "0+60x5 300+0x55"
EXPORTING = {TRAINING: "1+0x5 0+0x55", FINISHING: "0+0x5 1+0x55"}


def ended(**last):
    """A driver that is scraped for the last time in minute 5."""
    series = {name: values.replace("x60", "x5 stale") for name, values in HEALTHY.items()}
    return series | {f"run_state state={state}": values for state, values in last.items()}


def outcome(state):
    return ended(training="1+0x4 0 stale", **{state: "0+0x4 1 stale"})


RESUMED = {f"{TRAINING} instance=second": "_x12 1+0x48"}
RESUMED_TO_THE_END = {f"{FINISHED} instance=second": "_x12 0 0 1 stale"}

# What differs from a healthy run, and the alert that fires, or None, at some minutes.
CASES = {
    "healthy": ({}, {1: None, 30: None, 60: None}),
    "stalled": ({PROGRESS: STILL}, {15: None, 17: "Stalled"}),
    "a long export": (EXPORTING | {PROGRESS: STILL, CHECKPOINT: STILL}, {60: None}),
    "NaN": ({LOSS: "1 1 1 NaN stale"}, {2: None, 3: "NonFiniteLoss", 30: "NonFiniteLoss"}),
    "infinity": ({LOSS: "1 Inf -Inf 1"}, {1: "NonFiniteLoss", 2: "NonFiniteLoss", 3: None}),
    "one worker starved": ({WAITING: "0+12x60"}, {14: None, 20: "WorkersStarved"}),
    "a worker that waits a little": ({WAITING: "0+9x60"}, {60: None}),
    "old checkpoint": ({CHECKPOINT: STILL}, {35: None, 37: "CheckpointOld"}),
    "shard down": ({SHARD: "1+0x4 0+0x55"}, {6: None, 7: "ShardDown"}),
    "shard down in the export": (EXPORTING | {SHARD: "1+0x9 0+0x50"}, {12: "ShardDown"}),
    "shard restarted": ({SHARD: "1 1 0 1+0x57"}, {2: None, 5: None}),
    "shard loading": ({SHARD: "0+0x60", TRAINING: "0+0x60", STARTING: "1+0x60"}, {30: None}),
    "finished": (outcome("finished"), {30: None, 125: None, 130: None}),
    "failed": (outcome("failed"), {19: None, 21: "RunDown"}),
    "driver lost": (ended(), {20: None, 22: "RunDown", 130: None}),
    "driver replaced": (ended() | RESUMED, {22: None, 60: None}),
    "driver replaced, and finished": (ended() | RESUMED_TO_THE_END, {40: None}),
}


def input_series(run, series):
    for key, values in series.items():
        name, *pairs = key.split()
        labels = ",".join('{}="{}"'.format(*pair.split("=")) for pair in [f"run={run}", *pairs])
        yield {"series": f"distgraph_{name}{{{labels}}}", "values": values}


@pytest.mark.parametrize("case", CASES)
def test_alerts(case, tmp_path, program):
    changes, firing = CASES[case]
    checks = [
        {
            "expr": 'sum by (alertname, run) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": f'{{alertname="Distgraph{alert}",run="a"}}', "value": 1}]
            if alert
            else [],
        }
        for minute, alert in firing.items()
    ]
    # A healthy run beside it must neither hide an alert nor share it.
    beside = {name: values.replace("x60", "x140") for name, values in HEALTHY.items()}
    series = [*input_series("a", HEALTHY | changes), *input_series("b", beside)]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
    (tmp_path / "test.yml").write_text(
        yaml.safe_dump({"rule_files": [str(RULES)], "tests": [test]})
    )
    subprocess.run([program("promtool"), "test", "rules", tmp_path / "test.yml"], check=True)


def test_every_alert_has_a_case_that_fires_it():
    [group] = yaml.safe_load(RULES.read_text())["groups"]
    fired = {f"Distgraph{alert}" for _, at in CASES.values() for alert in at.values() if alert}
    assert fired == {rule["alert"] for rule in group["rules"]}
