"""Checkpoints, signals, deadlines and divergence, in one process."""

import os
import signal
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml
from graphs import cli, command, config_for, embeddings_in, losses, train
from paced_model import NAME
from processes import eventually, running

from distgraph.config import load_config
from distgraph.deadline import deadline_of
from distgraph.errors import InputError, RunError
from distgraph.files import Place
from distgraph.output import Output
from distgraph.pipeline import run
from distgraph.reporting.events import EpochEnded, Noted, Stepped
from distgraph.training.checkpoints import newest_step

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))
import kills

STEPS = 4
"""In an epoch."""


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("PACE_FOLDER", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    config = config_for(tmp_path, model=NAME)
    config["train"] = {"fanout": 3, "batch_size": 10, "steps_per_epoch": STEPS}
    config["train"] |= {"epochs": 30, "patience": 99}
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(config))
    return config


def saved_step(config):
    return newest_step(Place.at(config["output"]))


def train_and(config, actions, *overrides):
    """Calls actions[n] after step n. Returns the metrics, or the error, and the messages."""
    notes = []

    def observe(event):
        if isinstance(event, Noted):
            notes.append(event.text)
        elif isinstance(event, Stepped):
            actions.get((event.epoch - 1) * STEPS + event.step, lambda: None)()

    try:
        return run(load_config(config, overrides), observe), "\n".join(notes)
    except (RunError, KeyboardInterrupt, SystemExit) as error:
        return error, "\n".join(notes)


def assert_as_if_undisturbed(config, metrics):
    straight = train(config, f"output={config['output']}-straight")
    assert losses(metrics) == losses(straight)
    vectors = (embeddings_in(config["output"] + suffix)[1] for suffix in ("", "-straight"))
    assert np.array_equal(*vectors)


def test_every_epoch_that_takes_a_while_gets_a_checkpoint_and_two_are_kept(config, monkeypatch):
    monkeypatch.setattr("distgraph.training.checkpointer.GAP_IN_COSTS", 0)
    monkeypatch.setattr("distgraph.training.checkpointer.SHORTEST_GAP", 0)

    def saved(step):
        return lambda: eventually(lambda: saved_step(config) == step, 20) and time.sleep(0.3)

    train_and(config, {STEPS * n + 1: saved(STEPS * n) for n in (1, 2, 3)}, "train.epochs=4")
    kept = sorted(path.name for path in Path(config["output"], "checkpoints").iterdir())
    assert [int(name[7:]) for name in kept] == [3 * STEPS, 4 * STEPS]


def test_training_goes_on_while_a_checkpoint_of_an_earlier_step_is_written(config, monkeypatch):
    write, storage = Place.write, threading.Event()

    def slow_write(place, content):
        assert "checkpoints" not in place.path or storage.wait(60)
        write(place, content)

    def finish_writing_and_crash():
        assert saved_step(config) == 0
        storage.set()
        eventually(lambda: saved_step(config))
        raise RunError("crash")

    monkeypatch.setattr(Place, "write", slow_write)
    train_and(config, {50: finish_writing_and_crash})
    resumed = train(config)
    assert resumed["resumed_from_step"] == STEPS
    assert_as_if_undisturbed(config, resumed)


@pytest.mark.parametrize(
    ("number", "ending"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_loses_no_step_and_its_handler_is_given_back(config, number, ending):
    before = signal.signal(number, signal.default_int_handler)
    try:
        error, notes = train_and(config, {7: lambda: signal.raise_signal(number)})
    finally:
        assert signal.signal(number, before) is signal.default_int_handler
    assert isinstance(error, ending)
    assert "step 7 is kept" in notes
    assert not Path(config["output"], "manifest.json").exists()
    resumed = train(config)
    assert resumed["resumed_from_step"] == 7
    assert_as_if_undisturbed(config, resumed)


def test_a_supervised_driver_is_restarted_when_killed_but_not_when_asked_to_stop(config, tmp_path):
    (tmp_path / "slow").touch()
    arguments = command("train", tmp_path / "run.yaml", "--retries=2", "monitoring.enabled=true")
    with running(arguments, stderr=subprocess.PIPE) as supervisor:
        first = eventually(lambda: saved_step(config))
        [driver] = psutil.Process(supervisor.pid).children()
        driver.kill()
        eventually(lambda: list(tmp_path.glob("out/checkpoints/000002-*/manifest.json")))
        supervisor.terminate()
        log = supervisor.communicate(timeout=120)[1]
    assert supervisor.returncode == 128 + signal.SIGTERM
    assert log.count("Starting it again") == 1
    assert "ended by SIGKILL" in log
    assert "Traceback" not in log
    assert f"Resuming from step {first}" in log
    assert f"step {saved_step(config)} is kept" in log
    last = (tmp_path / "out/metrics.prom").read_text()
    assert 'distgraph_restarts_total{component="driver",run="out"} 1.0' in last


def test_sigkill_at_seeded_moments_changes_no_bit(tmp_path):
    assert len(list(kills.trials(tmp_path, len(kills.STAGES), seed=1))) == len(kills.STAGES)


def test_a_deadline_exports_the_best_model_so_far_and_training_can_go_on(config, monkeypatch):
    late = time.time() + 7200
    ring = {10: lambda: monkeypatch.setattr(time, "time", lambda: late)}
    metrics, notes = train_and(config, ring, "train.deadline=1h")
    monkeypatch.undo()
    monkeypatch.setenv("PACE_FOLDER", config["output"])
    assert (metrics["stopped"], saved_step(config)) == ("deadline", 10)
    assert "deadline ends training at step 10" in notes
    assert [epoch["examples"] for epoch in metrics["history"]] == [40, 40, 20]
    best = min(metrics["history"], key=lambda epoch: epoch["valid"]["loss"])
    assert metrics["best_epoch"] == best["epoch"]
    exported = embeddings_in(config["output"])[1]

    passed = "train.deadline=2020-01-01T00:00:00Z"
    assert train(config, passed)["stopped"] == "deadline"
    assert np.array_equal(embeddings_in(config["output"])[1], exported)
    with pytest.raises(RunError, match="before the first step"):
        train(config, passed, f"output={config['output']}-late")
    assert_as_if_undisturbed(config, train(config))


def test_deadlines_are_durations_or_times_with_a_zone():
    assert deadline_of("1h 30m") - time.time() == pytest.approx(5400, abs=60)
    moment = datetime.now(UTC) + timedelta(days=1)
    assert deadline_of(yaml.safe_load(moment.isoformat())) == moment.timestamp()
    for unclear in (300, "5:00", "2030-01-01T05:00:00", "soon"):
        with pytest.raises(InputError, match=r"train\.deadline"):
            deadline_of(unclear)


def test_a_loss_that_is_not_finite_stops_at_the_last_good_state(config, tmp_path):
    every_step = "train.checkpoint_seconds=0"
    actions = {n: lambda: time.sleep(0.05) for n in range(10)} | {10: (tmp_path / "nan").touch}
    error, _ = train_and(config, actions, every_step, "monitoring.enabled=true")
    # The state after step 10 is the one that gave that loss.
    assert STEPS <= saved_step(config) < 10
    assert "not finite at step 11" in str(error)
    assert f"step {saved_step(config)} is kept" in str(error)
    assert not (tmp_path / "out/manifest.json").exists()
    last = (tmp_path / "out/metrics.prom").read_text()
    assert 'distgraph_loss{run="out",term="total",worker="0"} NaN' in last
    assert 'distgraph_run_state{run="out",state="failed"} 1.0' in last
    train(config, str(error).split()[-1].rstrip("."))  # as the message advises
    assert np.isfinite(embeddings_in(config["output"])[1]).all()


def test_a_restart_fences_the_earlier_run_before_its_next_checkpoint(config, tmp_path):
    epochs = []

    def observe(event):
        if isinstance(event, EpochEnded):
            epochs.append(event)
        elif isinstance(event, Stepped) and event.step == 1:
            Output.claim(Place.at(config["output"]))
            time.sleep(3)

    with pytest.raises(RunError, match="taken over"):
        run(load_config(config), observe)
    assert (epochs, saved_step(config)) == ([], 0)


def test_a_fenced_run_cannot_take_the_output_back_by_restarting_its_workers(tmp_path):
    earlier = Output.claim(Place.at(tmp_path))
    earlier.renew()
    later = Output.claim(Place.at(tmp_path))
    with pytest.raises(RunError, match="taken over"):
        earlier.renew()
    later.check_ownership()
    assert later.earlier_runs() == 1


def test_with_every_checkpoint_damaged_the_run_says_so_and_starts_again(config):
    train(config, "train.epochs=3")
    for part in Path(config["output"]).glob("checkpoints/*/rows-*"):
        part.write_bytes(part.read_bytes()[:-1] + b"?")
    metrics, notes = train_and(config, {})
    assert notes.count("Skipping checkpoint") == 2
    assert metrics["resumed_from_step"] == 0
    assert_as_if_undisturbed(config, metrics)


@pytest.mark.parametrize(
    "override",
    [
        "graph.tables=s3://AKIA:hunter2/x@bucket/tables",
        "graph.store=sftp://me:hunter2@127.0.0.1/store",
        "output=http://127.0.0.1/out?X-Amz-Signature=hunter2",
        "cluster.address=ray://me:hunter2@127.0.0.1:10001",
    ],
)
def test_a_secret_in_an_address_is_refused_without_being_repeated(config, override):
    with pytest.raises(InputError, match="password or token") as refusal:
        load_config(config, [override])
    assert "hunter2" not in str(refusal.value)
    load_config(config, ["graph.tables=http://127.0.0.1:81/me@home/tables"])


def test_a_bug_in_a_model_reaches_the_user_with_its_place(config, tmp_path):
    (tmp_path / "broken").touch()
    done = cli("train", tmp_path / "run.yaml")
    assert done.returncode == 1
    assert "paced_model.py" in done.stderr
    assert "a bug in the model" in done.stderr
