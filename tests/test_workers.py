"""Several DDP workers against one process."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from graphs import MODELS, config_for, embeddings_in, losses, metrics_in, shop_tables, train
from link_graphs import market_tables
from test_multi_task import MIXED, several
from workers import train_on_workers

SMALL = ["train.batch_size=4", "train.fanout=2", "train.epochs=4", "model.layers=2"]
ROUTES = {
    "sockets": ["cluster.local_reads=false"],
    "devices": ["cluster.on_device=[features, tables, graph]", "cluster.shards=2"],
}
LINK_RUNS = {
    "walks": ("rahmen", "skip-gram", {}, {"inputs": ["ids", "structural", "motifs"]}),
    "biased walks": (
        "mv-hetgnn",
        "skip-gram",
        {"q": 2, "negative_distribution": "log-uniform"},
        {},
    ),
    "links": ("rahmen", "link-prediction", {"strict": True}, {}),
    "new nodes": ("mv-hetgnn", "link-prediction", {"inductive": True}, {}),
    "batch means": ("han", "link-prediction", {"loss": "contrastive"}, {}),
}


def link_run(folder, name):
    model, kind, task_settings, model_settings = LINK_RUNS[name]
    config = config_for(folder, market_tables(), model, kind)
    config["task"] |= {"target": ["buys", "knows"], **task_settings}
    config["model"] |= model_settings
    return config | {"train": {"epochs": 2, "batch_size": 101, "fanout": 4}}


def mixed_run(folder):
    return several(folder, MIXED, "han") | {"train": {"epochs": 2, "batch_size": 201}}


def nine_seeds():
    """Nine to train, five to test; one relation has a single edge and one touches no item."""
    tables = shop_tables(30)
    tables["nodes/item.parquet"]["split"] = ["train"] * 9 + ["test"] * 5 + ["valid"] + [""] * 15
    tables["edges/item__rare__tag.csv"] = "src,dst\nitem 0,t\n"
    tables["edges/x__apart__y.csv"] = "src,dst\n1,2\n"
    return tables


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    configs = {model: config_for(folder / model, nine_seeds(), model) for model in MODELS}
    resized = [*SMALL, f"output={folder}/resized"]
    whole = ["train.epochs=60", "model.width=64", f"output={folder}/whole"]
    train_on_workers(4, [(configs["mv-hetgnn"], [*resized, "train.epochs=2", "cluster.shards=3"])])
    runs = [(config, [*SMALL, "cluster.shards=2"]) for config in configs.values()]
    runs += [(link_run(folder / name, name), ["cluster.shards=2"]) for name in LINK_RUNS]
    runs.append((mixed_run(folder / "mixed"), ["cluster.shards=3"]))
    for name, keys in ROUTES.items():
        runs.append((configs["r-graphsage"], [*SMALL, *keys, f"output={folder}/{name}"]))
    train_on_workers(2, [*runs, (configs["mv-hetgnn"], resized), (config_for(folder / "w"), whole)])
    return folder


def assert_matches(output, config, *overrides):
    alone, shared = train(config, *overrides), metrics_in(output)
    assert losses(shared) == pytest.approx(losses(alone), abs=1e-3)
    assert shared["test"] == alone["test"]
    (ids, vectors), (expected_ids, expected) = (
        embeddings_in(output),
        embeddings_in(config["output"]),
    )
    assert ids == expected_ids
    np.testing.assert_allclose(vectors, expected, atol=5e-3)
    return shared


@pytest.mark.parametrize("model", MODELS)
def test_uneven_and_empty_shares_lose_no_seed(folder, tmp_path, model):
    config = config_for(tmp_path, nine_seeds(), model)
    metrics = assert_matches(folder / model / "out", config, *SMALL)
    assert [epoch["examples"] for epoch in metrics["history"]] == [9] * 4
    assert metrics["cluster"] == {"shards": 2, "workers": 2}


@pytest.mark.parametrize("name", ROUTES)
def test_rows_also_travel_through_sockets_and_between_devices(folder, tmp_path, name):
    metrics = assert_matches(
        folder / name, config_for(tmp_path, nine_seeds(), "r-graphsage"), *SMALL
    )
    shared = metrics_in(folder / "r-graphsage/out")
    assert metrics["history"][0]["traffic"]["table_bytes"] > 0
    assert losses(metrics) == pytest.approx(losses(shared), abs=1e-5)


def test_four_workers_save_and_two_resume(folder, tmp_path):
    metrics = assert_matches(folder / "resized", config_for(tmp_path, nine_seeds()), *SMALL)
    assert metrics["resumed_from_step"] == 6


def test_several_tasks_give_the_one_process_losses_and_figures(folder, tmp_path):
    alone, shared = train(mixed_run(tmp_path)), metrics_in(folder / "mixed/out")
    assert losses(shared) == pytest.approx(losses(alone), abs=1e-3)
    assert shared["test"] == pytest.approx(alone["test"], abs=2e-3)


def test_a_long_whole_graph_run_does_not_drift(folder, tmp_path):
    alone = train(config_for(tmp_path), "train.epochs=60", "model.width=64")
    assert losses(metrics_in(folder / "whole")) == pytest.approx(losses(alone), abs=1e-3)


@pytest.mark.parametrize("name", LINK_RUNS)
def test_link_tasks_give_the_one_process_losses_and_figures(folder, tmp_path, name):
    alone, shared = train(link_run(tmp_path, name)), metrics_in(folder / name / "out")
    assert losses(shared) == pytest.approx(losses(alone), abs=1e-3)
    assert shared["test"] == pytest.approx(alone["test"], abs=5e-3)
    for baseline, scores in alone["baselines"].items():
        assert shared["baselines"][baseline] == pytest.approx(scores)
    written = (pq.read_table(f / "out/predictions/buys") for f in (folder / name, tmp_path))
    assert next(written).drop_columns("score") == next(written).drop_columns("score")
