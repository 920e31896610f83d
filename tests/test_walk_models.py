"""The walk models, trained as a user would: every task, layouts, resuming and refusals."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from graphs import config_for, embeddings_in, losses, metrics_in, shop_tables, train
from link_graphs import market_tables, random_pairs, table
from workers import train_on_workers

from distgraph.config import load_config
from distgraph.errors import InputError
from distgraph.planning import plan
from distgraph.reporting.events import ignore

MODELS = ["deepwalk", "node2vec", "metapath2vec", "herec", "mne", "gatne"]
SHORT = ["model.walk_steps=8", "task.ranked_nodes=0"]


@pytest.mark.parametrize("model", MODELS)
def test_classes_are_found_without_features(tmp_path, model):
    config = config_for(tmp_path, shop_tables(features=False), model)
    metrics = train(config, "train.epochs=30", "model.walk_steps=10")
    assert metrics["test"]["macro_f1"] > 0.8


@pytest.mark.parametrize("kind", ["link-prediction", "skip-gram"])
@pytest.mark.parametrize("model", MODELS)
def test_links_between_two_types_are_found_by_cosine(tmp_path, model, kind):
    config = config_for(tmp_path, market_tables(), model, kind)
    metrics = train(config, *SHORT, "task.target=buys", "train.epochs=30")
    assert metrics["scorer"] == "cosine"
    assert metrics["test"]["auc"] > 0.8


@pytest.mark.parametrize("model", ["herec", "gatne"])
def test_labels_never_reach_the_embeddings(tmp_path, model):
    found = []
    for shift in (0, 1):
        tables = shop_tables()
        nodes = tables["nodes/item.parquet"]
        nodes["split"] = np.where(nodes["split"] == "valid", "test", nodes["split"])
        nodes["label"] = np.sort(nodes["label"]) if shift else nodes["label"]
        config = config_for(tmp_path / str(shift), tables, model)
        train(config, "train.epochs=3")
        found.append(embeddings_in(config["output"])[1])
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("model", ["deepwalk", "gatne"])
def test_a_random_graph_listed_both_ways_cannot_be_predicted(tmp_path, model):
    pairs = random_pairs(np.random.default_rng(0), 4000, 600)
    tables = {"edges/n__a__n.parquet": table(np.r_[pairs, pairs[:, ::-1]])}
    config = config_for(tmp_path, tables, model, "link-prediction")
    metrics = train(config, *SHORT, "train.epochs=20", "task.test_fraction=0.25")
    assert metrics["test"]["auc"] == pytest.approx(0.5, abs=0.05)


def test_gatne_embeds_nodes_that_training_never_saw(tmp_path):
    config = config_for(tmp_path, market_tables(), "gatne", "skip-gram")
    metrics = train(config, *SHORT, "task.target=buys", "task.inductive=true", "train.epochs=30")
    assert metrics["test"]["auc"] > 0.75
    assert load_config(Path(config["output"], "config.yaml")).model.variant == "inductive"


RUNS = {
    "deepwalk": ("skip-gram", {"negative_distribution": "degree", "dropout": 0.2}, {}),
    "node2vec": ("link-prediction", {}, {"similarity": "dot"}),
    "metapath2vec": ("node-classification", {}, {}),
    "herec": ("skip-gram", {}, {}),
    "mne": ("link-prediction", {}, {"pair_features": True}),
    "gatne": ("node-classification", {"layers": 2}, {}),
}


def varied(folder, model):
    kind, own, task = RUNS[model]
    config = config_for(folder, shop_tables(60), model, kind)
    config["model"] |= {"walk_steps": 5, **own}
    config["task"] |= task | ({} if kind == "node-classification" else {"target": "buys"})
    # A batch of one walk leaves a worker with nothing.
    size = 1 if model in ("deepwalk", "gatne") else 43
    return config | {"train": {"epochs": 4, "batch_size": size, "steps_per_epoch": 3, "fanout": 3}}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("walks")
    train_on_workers(2, [(varied(folder / model, model), ["cluster.shards=3"]) for model in RUNS])
    return folder


@pytest.mark.parametrize("model", MODELS)
def test_layout_and_resuming_change_nothing(tmp_path, shared, model):
    config = varied(tmp_path, model)
    straight = train(config, f"output={tmp_path}/straight")
    vectors = embeddings_in(tmp_path / "straight")[1]
    assert losses(metrics_in(shared / model / "out")) == pytest.approx(losses(straight), abs=1e-3)
    theirs = embeddings_in(shared / model / "out")[1]
    np.testing.assert_allclose(np.sort(theirs, 0), np.sort(vectors, 0), atol=5e-3)
    train(config, "train.epochs=2")
    resumed = train(Path(config["output"], "config.yaml"), "train.epochs=4")
    assert resumed["resumed_from_step"] > 0
    assert losses(resumed) == losses(straight)
    np.testing.assert_array_equal(embeddings_in(config["output"])[1], vectors)


def test_metapaths_choose_the_default_target_and_may_be_written_in_the_task(tmp_path):
    config = config_for(tmp_path, market_tables(), "metapath2vec", "skip-gram")
    settings = ["task.metapaths=[item-shop-item]", "task.window=1", "train.epochs=1"]
    assert plan(load_config(config, settings), ignore)["metapaths"] == ["item-shop-item"]
    assert list(train(config, *settings)["relations"]) == ["in"]
    resolved = yaml.safe_load(Path(config["output"], "config.yaml").read_text())
    assert resolved["model"]["window"] == 1


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("deepwalk", ["model.layers=2"], "model.layers cannot be 2: deepwalk has no layers"),
        ("mne", ["model.inputs=motifs"], "model.inputs cannot be 'motifs'"),
        ("deepwalk", ["model.p=2"], "Unknown config key model.p"),
        ("deepwalk", ["task.q=2"], "task.q is not used by deepwalk"),
        ("node2vec", ["model.q=100"], "p and q must lie between"),
        ("herec", ["task.window=2", "model.window=3"], "task.window and model.window"),
        ("herec", ["model.metapaths=[user-item]"], "Make it a round trip"),
        ("mne", ["task.inductive=true"], "mne has no vector for those"),
        ("mne", ["model.weighted=true"], "need a `weight` column"),
        ("gatne", ["model.variant=transductive", "model.inputs=motifs"], "its inductive variant"),
        (
            "metapath2vec",
            ["model.metapaths=[item-shop-item]", "task.target=buys"],
            "No walk of metapath2vec reaches node type 'user'",
        ),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(tmp_path, model, settings, message):
    with pytest.raises(InputError, match=message):
        train(config_for(tmp_path, market_tables(), model, "skip-gram"), *settings)
