"""Runs in one process. test_submitted_job.py has Prometheus watch one on Ray."""

import socket
import time

import pytest
from graphs import config_for, metrics_in, train
from processes import eventually
from prometheus_server import prometheus_server

from distgraph.errors import InputError


def test_a_short_run_is_found_and_its_last_values_are_read(tmp_path, program, monkeypatch):
    monkeypatch.setenv("DISTGRAPH_CACHE", str(tmp_path / "cache"))
    name = 'a "short" run\\'
    config = config_for(tmp_path) | {"output": str(tmp_path / name)}
    config["monitoring"] = {"linger_seconds": 120}
    with prometheus_server(tmp_path, tmp_path / "cache", program) as prometheus:
        start = time.time()
        train(config, "train.epochs=2")

        def last(query, label):
            found = prometheus(query, start, time.time() + 1)
            return {labels[label]: values[-1] for labels, values in found}

        finished = eventually(lambda: last('distgraph_run_state{state="finished"} == 1', "run"), 30)
        [instance] = last("up", "instance")
        terms, scores = last("distgraph_loss", "term"), last("distgraph_validation_score", "metric")
        stages = last("distgraph_stage_seconds_total > 0", "stage")

    assert finished == {name: 1}
    assert instance.startswith("127.0.0.1:")
    assert terms.keys() == {"task", "reconstruction", "orthogonality", "total"}
    assert terms.pop("total") == pytest.approx(sum(terms.values()))
    assert scores == pytest.approx(metrics_in(config["output"])["history"][-1]["valid"])
    assert stages.keys() >= {"sample", "forward", "backward", "update", "validate", "export"}
    assert list((tmp_path / "cache/prometheus").iterdir()) == []


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"127.0.0.1:{port}"):
            train(config_for(tmp_path), "monitoring.enabled=true", f"monitoring.port={port}")
