"""Label propagation and self-training: that they help, never leak, and keep the invariants."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from graphs import config_for, embeddings_in, losses, metrics_in, shop_tables, train
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from stage_runs import assembled, neighbour_lists
from torch.nn.functional import cross_entropy
from workers import train_on_workers

from distgraph.config import load_config
from distgraph.nn.group import Group
from distgraph.pipeline import run
from distgraph.reporting.events import Stepped
from distgraph.tasks.base import Epoch
from distgraph.tasks.classes.labels import Labels
from distgraph.tasks.classes.propagation import _fit
from distgraph.tasks.classes.self_training import ROUND_STEPS, SelfTraining
from distgraph.tasks.classes.votes import Votes

OFF = ["task.label_propagation=false", "task.self_training=false"]
ON = ["task.label_propagation=true", "task.self_training=true"]


def shy_tables(items=450):
    """Nothing but the labels of a user's other items says much about an item's class."""
    tables = shop_tables(items)
    del tables["edges/shop__sells__item.parquet"]
    return tables


def near_sighted(folder, tables):
    """One layer reaches only the users, whose features are noise."""
    config = config_for(folder, tables, "r-graphsage")
    config["model"]["layers"] = 1
    return config


def self_trained_epochs(metrics):
    return [e["epoch"] for e in metrics["history"] if "self_training" in e["terms"]]


def test_votes_are_the_chances_of_walks_to_reach_other_training_nodes(tmp_path):
    tables = shop_tables(24)
    built = assembled(config_for(tmp_path, tables))
    labels, near = built.task.labels, neighbour_lists(tables, built.store)
    votes, nodes = Votes(built.client, labels, 20_000), np.arange(24, dtype=np.int32)
    for path in votes.paths:
        reach = np.eye(24)
        for step in path:
            moves = np.zeros((len(near[step]), built.client.count(step.end)))
            for node, others in enumerate(near[step]):
                np.add.at(moves[node], others, 1 / max(1, len(others)))
            reach = reach @ moves
        assert reach.diagonal().mean() > 0.1
        np.fill_diagonal(reach, 0)
        expected = reach[:, labels.train] @ np.eye(3)[labels.codes[labels.train]]
        found = np.zeros((24, 3))
        np.add.at(found, votes.along(path, nodes), 1 / 20_000)
        np.testing.assert_allclose(found, expected, atol=0.015)
        assert not found[expected == 0].any()
        votes.write_shares(path, nodes, shares := np.zeros((24, 3), np.float32))
        np.testing.assert_allclose(shares, found / (found.sum(1)[:, None] + 1 / 20_000), atol=1e-6)


@given(st.integers(0, 1000), st.sampled_from([0.1, 1, 30]))
def test_the_weights_of_the_votes_minimise_the_loss(seed, scale):
    random = np.random.default_rng(seed)
    truth, terms = random.integers(3, size=40), random.normal(size=(40, 3, 3))
    terms[range(40), truth] += random.normal(size=3)
    terms, truth = torch.tensor(terms * [scale, 1, 1]), torch.tensor(truth)

    def loss(weights):
        weights = torch.as_tensor(weights)
        return float(
            cross_entropy(terms @ weights, truth, reduction="sum") + weights @ weights / 20
        )

    assert loss(_fit(terms, truth)) <= minimize(loss, np.zeros(3)).fun + 1e-6


def test_propagation_lifts_the_predictions_and_embeddings_of_a_model_that_needs_it(tmp_path):
    config = near_sighted(tmp_path, shy_tables())
    settings = ["train.epochs=20", "task.protocols=true"]
    plain = train(config, *settings, *OFF, f"output={tmp_path}/plain")
    lifted = train(config, *settings, *OFF, "task.label_propagation=true")
    assert plain["label_propagation"] == {"used": False}
    assert lifted["label_propagation"]["used"]
    assert lifted["label_propagation"]["weights"]["item-user-item"] > 1
    assert lifted["test"]["macro_f1"] > plain["test"]["macro_f1"] + 0.2
    assert lifted["svm"]["0.8"]["macro_f1"] > plain["svm"]["0.8"]["macro_f1"] + 0.2


def test_self_training_learns_words_that_no_training_node_has(tmp_path):
    random, items = np.random.default_rng(0), np.arange(600)
    kinds = np.where(
        random.random((600, 6)) < 0.85, items[:, None], random.integers(3, size=(600, 6))
    )
    words = np.eye(180)[kinds % 3 + 3 * random.integers(60, size=(600, 6))].sum(1)
    split = ["train"] * 18 + ["valid"] * 120 + ["test"] * 462
    nodes = {"id": items, "label": items % 3, "split": split, "words": list(words)}
    edges = {"src": items, "dst": items}
    config = config_for(
        tmp_path, {"nodes/item.parquet": nodes, "edges/shop__sells__item.parquet": edges}
    )
    settings = ["task.guesses_per_label=30", "train.learning_rate=0.03", "train.epochs=80"]
    plain, taught = (
        train(config, *settings, *OFF, f"output={tmp_path}/plain"),
        train(config, *settings),
    )
    assert taught["self_training"] == {"used": True, "from_epoch": self_trained_epochs(taught)[0]}
    assert plain["test"]["macro_f1"] < 0.9 < 0.95 < taught["test"]["macro_f1"]


def test_random_labels_stay_at_chance_and_their_votes_are_refused(tmp_path):
    tables = shy_tables(1500)
    items = tables["nodes/item.parquet"]
    items["label"] = np.random.default_rng(1).permutation(items["label"])
    # A node's own label would come straight back from a shop that sells nothing else.
    tables["edges/shop__sells__item.parquet"] = {"src": np.arange(1500), "dst": items["id"]}
    metrics = train(near_sighted(tmp_path, tables), *ON, "train.patience=15")
    assert self_trained_epochs(metrics)
    assert not metrics["label_propagation"]["used"]
    assert metrics["label_propagation"]["weights"]["item-shop-item"] == 0
    assert max(metrics[split]["micro_f1"] for split in ("valid", "test")) < 0.42


@pytest.fixture(scope="module")
def boosted(tmp_path_factory):
    """A sampled run that trained itself and used the votes, as (folder, config, metrics)."""
    folder = tmp_path_factory.mktemp("boosted")
    config = near_sighted(folder, shy_tables())
    config["task"] |= {"label_propagation": True, "self_training": True}
    config["train"] = {"fanout": 3, "batch_size": 64, "epochs": 14, "patience": 14}
    config["train"] |= {"learning_rate": 0.05}
    metrics = train(config)
    assert metrics["label_propagation"]["used"]
    assert self_trained_epochs(metrics)[0] < 10
    return folder, config, metrics


def test_other_labels_of_test_and_unsplit_nodes_change_nothing(boosted, tmp_path):
    folder, config, metrics = boosted
    tables = shy_tables()
    items = tables["nodes/item.parquet"]
    items["label"] = np.where(items["split"] == "test", "ant", items["label"])
    items["split"] = np.where(
        (items["split"] == "test") & (np.arange(450) < 200), "", items["split"]
    )
    other = near_sighted(tmp_path, tables)
    assert losses(train(other | {key: config[key] for key in ("task", "train")})) == losses(metrics)
    assert np.array_equal(embeddings_in(tmp_path / "out")[1], embeddings_in(folder / "out")[1])


@pytest.mark.parametrize("step", [1, 2], ids=["at a round's start", "within a round"])
def test_a_run_resumes_to_the_bit_while_it_trains_itself(boosted, tmp_path, step):
    folder, config, metrics = boosted
    config, epoch = config | {"output": str(tmp_path)}, self_trained_epochs(metrics)[0] + step - 1

    def interrupt(event):
        if isinstance(event, Stepped) and (event.epoch, event.step) == (epoch, 3):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(load_config(config, ["train.checkpoint_seconds=0"]), interrupt)
    resumed = train(config)
    assert resumed["resumed_from_step"]
    assert losses(resumed) == losses(metrics)
    assert np.array_equal(embeddings_in(tmp_path)[1], embeddings_in(folder / "out")[1])


def test_workers_and_shards_give_the_same_answer(boosted, tmp_path):
    folder, config, alone = boosted
    train_on_workers(2, [(config, ["cluster.shards=3", f"output={tmp_path}"])])
    shared = metrics_in(tmp_path)
    assert losses(shared) == pytest.approx(losses(alone), abs=1e-3)
    assert (shared["test"], shared["self_training"]) == (alone["test"], alone["self_training"])
    np.testing.assert_allclose(
        embeddings_in(tmp_path)[1], embeddings_in(folder / "out")[1], atol=5e-3
    )


def test_self_training_waits_for_a_stall_and_counts_only_if_it_sets_the_best_epoch(tmp_path):
    config = config_for(tmp_path, shop_tables(300))
    metrics = train(config, *ON, "train.learning_rate=0.05", "train.epochs=80")
    valid, first = (
        [e["valid"]["calibrated_loss"] for e in metrics["history"]],
        self_trained_epochs(metrics)[0],
    )
    stalled = [n - 1 - np.argmin(valid[:n]) for n in range(1, len(valid))]
    assert first == stalled.index(ROUND_STEPS) + 2
    f1 = np.array([e["valid"]["macro_f1"] for e in metrics["history"]])
    worse = (np.arange(len(f1)) >= first - 1) & (f1 < f1[np.argmin(valid[: first - 1])])
    assert metrics["best_epoch"] == np.argmin(np.where(worse, np.inf, valid)) + 1
    assert metrics["self_training"]["used"] == (metrics["best_epoch"] >= first)
    plain = train(
        config,
        *OFF,
        "train.learning_rate=0.05",
        f"train.epochs={first}",
        f"output={tmp_path}/plain",
    )
    assert losses(plain)[:-1] == losses(metrics)[: first - 1]
    assert {e["examples"] for e in metrics["history"]} == {plain["history"][0]["examples"]}


def test_without_validation_nodes_neither_is_used(tmp_path):
    tables = shy_tables(120)
    split = tables["nodes/item.parquet"]["split"]
    split[split == "valid"] = "test"
    metrics = train(near_sighted(tmp_path, tables), *ON, "train.epochs=25")
    assert metrics["label_propagation"] == metrics["self_training"] == {"used": False}
    assert not self_trained_epochs(metrics)


@given(st.integers(0, 1000), st.integers(1, 30), st.integers(1, 5))
def test_guesses_are_for_other_nodes_and_have_the_training_sets_balance(seed, trained, ratio):
    random = np.random.default_rng(seed)
    codes, train_nodes = np.arange(200) % 3, np.sort(random.permutation(200)[:trained])
    codes[train_nodes] = random.permutation(np.arange(trained) % 3)
    labels = Labels("n", list("abc"), codes, train_nodes, None, None)
    teacher, logits = (
        SelfTraining(labels, ratio, Group()),
        torch.tensor(random.normal(size=(200, 3))),
    )
    logits = (0.3 * logits + torch.tensor([0.5, 0, 0])).float()
    assert teacher.begin_epoch(
        Epoch(9, 80, ROUND_STEPS, seed, None, 7), lambda n: logits[n.tolist()]
    )
    assert len(set(teacher.pool) - set(train_nodes)) == len(teacher.pool) == ratio * trained
    guesses = torch.zeros(len(teacher.pool), 3).scatter(1, teacher.classes, teacher.chances)
    shares = np.bincount(codes[train_nodes], minlength=3) / trained
    np.testing.assert_allclose(guesses.mean(0), shares, atol=0.03)
    # Sharpened, and otherwise changed alike for every node.
    change = (guesses.log() - 2 * logits[teacher.pool.tolist()]).diff()
    torch.testing.assert_close(change, change[:1].expand_as(change), atol=1e-3, rtol=0)
    places = np.arange(len(teacher.pool))
    student = torch.randn(len(places), 3)
    torch.testing.assert_close(
        teacher.loss(student, places), cross_entropy(student, guesses, reduction="sum")
    )


def test_a_self_trained_epoch_that_classifies_worse_cannot_win():
    nodes = np.arange(4, dtype=np.int32)
    labels = Labels("n", pa.array(["a", "b"]), nodes % 2, nodes[:2], nodes[2:3], nodes[3:])
    judge = SelfTraining(labels, 1, Group())
    assert [judge.vetted(*epoch) for epoch in ((0.9, 0.5), (0.8, 0.6), (0.85, 0.7))] == [
        0.9,
        0.8,
        0.85,
    ]
    judge.first_epoch.fill_(4)
    assert [judge.vetted(*epoch) for epoch in ((0.7, 0.59), (0.7, 0.6))] == [0.8, 0.7]
