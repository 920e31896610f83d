"""Whole runs of the message-passing baselines: every task, kind of graph and layout."""

import numpy as np
import pytest
import torch
from graphs import config_for, embeddings_in, losses, metrics_in, shop_tables, train
from link_graphs import link_config, market_tables, multiplex_tables, random_pairs, table
from stage_runs import BASELINES, assembled, awkward_tables
from workers import train_on_workers

from distgraph import InputError
from distgraph.sampling.hiding import hide

SAMPLED = ["train.fanout=2", "train.epochs=2", "model.layers=2"]
LAYOUT_RUNS = {
    **{model: (model, "node-classification", ["train.batch_size=5"]) for model in BASELINES},
    "gcn on a metapath": ("gcn", "node-classification", ["model.metapaths=[item-user-item]"]),
    "magnn links": ("magnn", "link-prediction", ["task.target=buys", "train.batch_size=300"]),
    "gcn links": ("gcn", "link-prediction", ["task.target=buys", "train.batch_size=300"]),
}


def layout_run(folder, name):
    model, kind, overrides = LAYOUT_RUNS[name]
    tables = market_tables() if kind == "link-prediction" else shop_tables(24)
    tables["edges/x__apart__y.csv"] = "src,dst\n1,2\n"
    return config_for(folder, tables, model, kind), [*SAMPLED, *overrides]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("baselines")
    runs = (layout_run(folder / name, name) for name in LAYOUT_RUNS)
    train_on_workers(2, [(config, [*more, "cluster.shards=3"]) for config, more in runs])
    return folder


@pytest.mark.parametrize("name", LAYOUT_RUNS)
def test_two_workers_on_three_shards_equal_one_process_that_resumes(shared, tmp_path, name):
    config, overrides = layout_run(tmp_path, name)
    straight = train(config, *overrides, f"output={tmp_path}/straight")
    train(config, *overrides, "train.epochs=1")
    assert losses(train(config, *overrides)) == losses(straight)
    assert losses(metrics_in(shared / name / "out")) == pytest.approx(losses(straight), abs=1e-3)
    alone, resumed, together = (
        embeddings_in(output)[1]
        for output in (tmp_path / "straight", tmp_path / "out", shared / name / "out")
    )
    assert np.array_equal(resumed, alone)
    np.testing.assert_allclose(together, alone, atol=5e-3)


@pytest.mark.parametrize(("features", "fanout"), [(True, "all"), (False, 8)])
@pytest.mark.parametrize("model", BASELINES)
def test_defaults_classify_nodes(tmp_path, model, features, fanout):
    config = config_for(tmp_path, shop_tables(300, features), model)
    assert train(config, f"train.fanout={fanout}", "train.epochs=80")["test"]["macro_f1"] > 0.75


@pytest.mark.parametrize("kind", ["link-prediction", "skip-gram"])
@pytest.mark.parametrize("graph", ["market", "multiplex"])
@pytest.mark.parametrize("model", BASELINES)
def test_embeddings_find_communities(tmp_path, model, graph, kind):
    tables, target = (market_tables(), "buys") if graph == "market" else (multiplex_tables(), "a")
    fanout = "all" if (graph == "market") == (kind == "skip-gram") else 5
    settings = f"task.target={target}", "train.batch_size=100", f"train.fanout={fanout}"
    metrics = train(link_config(tmp_path, tables, model, kind), *settings, "train.epochs=8")
    assert metrics.get("plain", metrics)["test"]["auc"] > 0.75


def test_gcns_degrees_leave_out_the_batchs_hidden_edges(tmp_path):
    pairs = random_pairs(np.random.default_rng(0), 60, 12, 9)
    whole = ["task.test_fraction=0", "task.valid_fraction=0", "model.dropout=0"]
    nodes = {"nodes/a.parquet": {"id": range(12)}, "nodes/b.parquet": {"id": range(9)}}
    hiding, without = (
        assembled(
            link_config(tmp_path / name, nodes | {"edges/a__r__b.parquet": rows}, "gcn"), *whole
        )
        for name, rows in (("all", table(pairs)), ("fewer", table(pairs[10:])))
    )
    hidden = hide(hiding.client.view, {hiding.task.targets[0]: np.int32(pairs[:10]).T})
    hiding.task.client = hiding.client.hiding(hidden)
    found, expected = (
        next(iter(built.run([built.model.embeddings["a"]], range(12)).outputs.values()))
        for built in (hiding, without)
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    ("model", "names"),
    [
        ("han", ["item-shop-item", "item-user-item"]),
        ("magnn", ["item-shop-item", "item-user-item"]),
        ("hgt", ["item-shop", "item-user"]),
    ],
)
def test_a_watcher_gets_named_weights_that_sum_to_one(tmp_path, model, names):
    built, seen = assembled(config_for(tmp_path, awkward_tables(), model), "model.layers=1"), []
    built.runner.watcher = lambda _stage, _nodes, *given: seen.append(given)
    built.run([built.model.embeddings["item"]], [0, 1, 2])
    [(found, weights)] = seen
    assert (list(found), weights.shape) == (names, (3, 2))
    torch.testing.assert_close(weights.sum(1), torch.ones(3))


@pytest.mark.parametrize(
    ("model", "setting", "message"),
    [
        ("gat", "model.heads=3", "multiple of model.heads"),
        ("hgt", "model.heads=5", "multiple of model.heads"),
        ("gcn", "model.metapaths=[item-user-item, shop-item]", "starts at 'shop'"),
        ("magnn", "model.instances=0", "model.instances"),
    ],
)
def test_bad_settings_are_refused(tmp_path, model, setting, message):
    with pytest.raises(InputError, match=message):
        train(config_for(tmp_path, awkward_tables(), model), setting)
