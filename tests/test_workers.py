"""Several DDP workers against one process."""

import numpy as np
import pytest
from graphs import MODELS, config_for, embeddings_in, losses, metrics_in, shop_tables, train
from workers import train_on_workers

SMALL = ["train.batch_size=4", "train.fanout=2", "train.epochs=4", "model.layers=2"]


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


def test_four_workers_save_and_two_resume(folder, tmp_path):
    metrics = assert_matches(folder / "resized", config_for(tmp_path, nine_seeds()), *SMALL)
    assert metrics["resumed_from_step"] == 6


def test_a_long_whole_graph_run_does_not_drift(folder, tmp_path):
    alone = train(config_for(tmp_path), "train.epochs=60", "model.width=64")
    assert losses(metrics_in(folder / "whole")) == pytest.approx(losses(alone), abs=1e-3)
