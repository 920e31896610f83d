"""Sweeps of a user's own model on a real, private Ray cluster."""

import re
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from graphs import config_for, metrics_in, shop_tables
from own_models import write_models

import distgraph
from distgraph.cluster_settings import ClusterSettings
from distgraph.distributed.cluster import connected


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tune")
    write_models(folder, "tuned")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", list(sys.path))
        with connected(ClusterSettings(workers=2)):
            yield folder


def sweep(folder, output, model, *overrides):
    config = config_for(folder, shop_tables(1100), model) | {
        "train": {"epochs": 3},
        "output": output,
    }
    return distgraph.sweep(config | {"sweep": {}}, *overrides, progress=False)


def scores(summary, system):
    trials = (t for setting in summary["systems"][system]["settings"] for t in setting["trials"])
    return [(trial["scores"]["valid.loss"], trial["scores"]["test.macro_f1"]) for trial in trials]


def test_tune_reuses_actors_outlives_failures_and_agrees_with_one_process(folder, capfd):
    search = "{search: {trials: 3, space: {model.temperature: {log: [0.1, 10]}}}}"
    given = ["tuned_faulty:Signs", "sweep.seeds=2", f"sweep.systems.good={search}"]
    bad = [f"sweep.systems.{name}.model.name=tuned_faulty:{name}" for name in ("Raises", "Dies")]
    with pytest.warns(RuntimeWarning) as warned:
        tuned = sweep(folder, "tuned", *given, *bad, "sweep.parallel=2", "cluster.max_restarts=0")
    assert not re.search("Traceback|Scheduler", "".join(capfd.readouterr()))
    assert len(list(folder.glob("pid-*"))) == 2
    assert [str(w.message) for w in warned if "System" in str(w.message)] == tuned["failures"]
    causes = [failure.split(": ")[1].split(".")[0] for failure in tuned["failures"]]
    assert causes == ["ZeroDivisionError"] * 2 + ["Its process was lost"]
    assert "died" in tuned["failures"][-1]
    assert not list(folder.rglob("*.pkl"))
    alone = sweep(folder, "alone", *given, "sweep.parallel=1")
    assert scores(tuned, "good") == scores(alone, "good")
    assert len(set(scores(alone, "good"))) == 6


def test_a_trial_on_several_workers_gives_the_same_scores_attention_and_sample(folder):
    name, layout = "tuned:OneHop", ["cluster.workers=2", "cluster.shards=2"]
    spread = sweep(folder, "spread", name, "sweep.seeds=1", *layout)
    [trial] = spread["systems"][name]["settings"][0]["trials"]
    assert metrics_in(folder / "spread" / trial["folder"])["cluster"] == {"shards": 2, "workers": 2}
    assert "cpu_seconds" not in trial
    [alone] = scores(sweep(folder, "single", name, "sweep.seeds=1"), name)
    assert scores(spread, name) == [pytest.approx(alone, abs=1e-4)]
    files = {"attention/means": "weight", "attention/sample": "weights", "sample": "embedding"}
    for file, column in files.items():
        one, two = (
            pq.read_table(folder / output / trial["folder"] / f"{file}.parquet")
            for output in ("single", "spread")
        )
        assert one.drop_columns(column) == two.drop_columns(column)
        assert np.allclose(one[column].to_pylist(), two[column].to_pylist(), atol=1e-3)
