"""What keeps memory and traffic down must not change any result."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml
from graphs import cli, config_for, embeddings_in, losses, shop_tables, train
from link_graphs import link_config, multiplex_tables
from s3_server import bucket, s3  # noqa: F401
from table_files import build

from distgraph.config import load_config
from distgraph.distributed.shards import order_by_workers
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.output import Output
from distgraph.planning import plan
from distgraph.reporting.events import ignore
from distgraph.sampling.client import ShardClient
from distgraph.sampling.features import FeatureMeans, Features
from distgraph.sampling.remote import front_remote_shards
from distgraph.store import spill
from distgraph.traffic import Traffic

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.mark.parametrize("half", [False, True])
def test_shards_average_features_and_the_cache_changes_no_bit(tmp_path, half):
    tables, random = shop_tables(300), np.random.default_rng(0)
    store = build(tmp_path, tables, shards=3)
    items = tables["nodes/item.parquet"]
    raw = np.array(items["features"])[np.argsort(items["id"])]
    scaled = (raw - raw.mean(0)) / raw.std(0)
    nodes = random.integers(300, size=400).astype(np.int32)
    groups = np.sort(random.integers(150, size=400)).astype(np.int32)
    means = [scaled[nodes[groups == g]].sum(0) / max(1, sum(groups == g)) for g in range(150)]
    answers, sent = [], []
    for cache in (0, 3000, 10**6):
        traffic = Traffic()
        shards = front_remote_shards(store, ShardClient(store).shards, [True] * 3, cache, traffic)
        client = ShardClient(store, shards).viewing(half=half)
        rows = client.ask(Features("item"), nodes)
        answers.append(np.r_[rows, client.ask(FeatureMeans("item", 150), nodes, groups)])
        sent.append(traffic.totals()["feature_bytes"])
    assert rows.itemsize == (2 if half else 4)
    np.testing.assert_allclose(answers[0], np.r_[scaled[nodes], means], atol=3e-3 if half else 1e-5)
    assert all(np.array_equal(answer, answers[0]) for answer in answers)
    assert sent[0] > sent[1] > sent[2] == 0


def test_averaging_at_the_shards_equals_averaging_in_a_stage(tmp_path, monkeypatch):
    config, settings = (
        config_for(tmp_path, model="r-graphsage"),
        ["train.epochs=3", "train.fanout=3"],
    )
    at_shards = train(config, *settings)
    # Without the class to recognise, the model passes attributes through a stage.
    monkeypatch.setattr("distgraph.models.r_graphsage.JoinedInputs", type(None))
    assert losses(train(config, *settings, f"output={tmp_path}/b")) == pytest.approx(
        losses(at_shards)
    )
    np.testing.assert_allclose(
        *(embeddings_in(tmp_path / run)[1] for run in ("out", "b")), atol=1e-4
    )


def test_half_precision_trains_to_nearly_the_same_losses(tmp_path):
    config = config_for(tmp_path, model="r-graphsage")
    single = losses(train(config, "train.epochs=3"))
    half = losses(train(config, "train.epochs=3", "graph.precision=half", f"output={tmp_path}/b"))
    assert half != single
    assert half == pytest.approx(single, abs=5e-3)


def test_tables_and_layers_past_the_budget_lie_in_files_and_give_the_same_bits(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("DISTGRAPH_CACHE", str(tmp_path / "cache"))
    config = link_config(tmp_path, multiplex_tables(3000))
    settings = [
        "train.epochs=1",
        "train.steps_per_epoch=2",
        "model.width=64",
        "task.ranked_nodes=2",
    ]
    train(config, *settings)
    mapped, in_file = [], spill._in_file
    monkeypatch.setattr(spill, "SMALL", 1 << 16)
    monkeypatch.setattr(spill, "_in_file", lambda size: mapped.append(size) or in_file(size))
    train(config, *settings, "cluster.memory=1MiB", f"output={tmp_path}/b")
    assert sum(mapped) > 4 << 20
    assert np.array_equal(*(embeddings_in(tmp_path / run, "n")[1] for run in ("out", "b")))


def test_very_many_test_edges_are_judged_on_a_stated_share_of_their_sources(tmp_path):
    config, settings = (
        link_config(tmp_path, multiplex_tables(1200)),
        ["train.epochs=1", "task.ranked_nodes=0"],
    )

    def edges():
        rows = pq.read_table(tmp_path / "out/predictions/a").to_pylist()
        return {(row["src"], row["dst"]) for row in rows if row["exists"]}

    assert train(config, *settings)["relations"]["a"]["counts"]["share"] == 1
    every = edges()
    counts = train(config, *settings, "task.evaluated_edges=150")["relations"]["a"]["counts"]
    assert counts["edges"] == pytest.approx(150, rel=0.3)
    assert counts["share"] == pytest.approx(150 / len(every), rel=0.2)
    assert edges() == {(src, dst) for src, dst in every if src in {s for s, _ in edges()}}


def test_workers_get_the_seeds_of_their_own_machines_shards(tmp_path):
    order = order_by_workers(["b", "a", "b", "far"], ["a", "a", "b"])
    assert order == [1, 0, 2, 3]
    store = build(tmp_path, shop_tables(), shards=4)
    owners = store.array("nodes/0/placement.arrow", "shard")
    ordered = owners[ShardClient(store, order=order).by_shard("item", np.arange(120))]
    assert list(dict.fromkeys(ordered.tolist())) == [1, 0, 2, 3]


def test_a_worker_that_cannot_see_the_output_says_so(tmp_path):
    with pytest.raises(InputError, match="cannot see the output"):
        Output(Place.at(tmp_path), 1).check_visible()


def test_a_run_on_s3_resumes_and_exports_what_a_local_one_does(tmp_path, s3):  # noqa: F811
    config, remote = config_for(tmp_path), Place.at(s3)
    local = train(config, "train.epochs=4")
    remote.fs.put(config["graph"]["tables"], f"{s3}/tables", recursive=True)
    places = [f"graph.tables={s3}/tables", f"output={s3}/out"]
    train(config, *places, "train.epochs=2")
    resumed = train(config, *places, "train.epochs=4")
    assert (resumed["resumed_from_step"], losses(resumed)) == (2, losses(local))
    remote.fs.get(f"{s3}/out", str(tmp_path / "copy"), recursive=True)
    assert np.array_equal(*(embeddings_in(tmp_path / run)[1] for run in ("out", "copy")))
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in (tmp_path / "copy/config.yaml").read_text()


def test_plan_writes_nothing_and_predicts_the_files_of_a_run(tmp_path):
    config = config_for(tmp_path, shop_tables(6000))
    config["model"]["width"] = 64
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(config))
    estimates = json.loads(cli("plan", tmp_path / "run.yaml", "--json").stdout)
    assert not (tmp_path / "out").exists()
    train(config, "train.epochs=1")
    for name, folder in (
        ("store", "graph"),
        ("checkpoint", "checkpoints"),
        ("model", "model"),
        ("embeddings", "embeddings"),
    ):
        files = (path for path in (tmp_path / "out" / folder).rglob("*") if path.is_file())
        measured = sum(path.stat().st_size for path in files)
        assert estimates["disk"][name] == pytest.approx(measured, rel=0.25)


def test_plan_counts_the_seeds_that_self_training_adds(tmp_path):
    config = config_for(tmp_path) | {"train": {"batch_size": 8, "fanout": 2}}
    plain, guessing = (
        plan(load_config(config, [f"task.self_training={used}"]), ignore)["traffic"]
        for used in ("false", "true")
    )
    assert guessing["structure_bytes"] > 1.5 * plain["structure_bytes"]


def test_plan_checks_the_metapaths_of_a_large_graph_without_building_it(tmp_path, monkeypatch):
    monkeypatch.setattr("distgraph.planning.LARGEST_TRIAL_BUILD", 0)
    config = config_for(tmp_path)
    estimates = plan(load_config(config), ignore)
    assert (estimates["traffic"], estimates["nodes"]["item"]) == (None, 120)
    with pytest.raises(InputError, match="not in the graph"):
        plan(load_config(config, ["model.metapaths=[item-shop-user]"]), ignore)


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid(), reason="makes network namespaces")
def test_two_nodes_with_only_s3_in_common_fetch_their_own_shards(tmp_path, program):
    program("weed"), program("tc")
    generate = [sys.executable, BENCHMARKS / "peers/make_graph.py", tmp_path / "t", "--scale=0.01"]
    subprocess.run(generate, check=True)
    run = [
        sys.executable,
        BENCHMARKS / "two_nodes.py",
        tmp_path / "t",
        "--models=rahmen",
        "--steps=2",
    ]
    lines = subprocess.check_output(run, text=True, timeout=500).splitlines()
    assert "losses within" in lines[-4]
    assert {line.split(" ", 1)[1] for line in lines[-3:-1]} == {
        "fetched shards ['0', '2']",
        "fetched shards ['1', '3']",
    }
    assert lines[-1] == "driver fetched shards []"
