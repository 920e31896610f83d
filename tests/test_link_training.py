import itertools
import math
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml
from graphs import MODELS, config_for, losses, train
from link_graphs import (
    both_ways,
    link_config,
    market_tables,
    multiplex_tables,
    random_pairs,
    shown,
    table,
    task_of,
)
from sklearn.metrics import roc_auc_score

from distgraph.assembly import assemble
from distgraph.config import load_config
from distgraph.nn.group import Group
from distgraph.pipeline import prepare
from distgraph.reporting.events import ignore
from distgraph.sampling.client import ShardClient
from distgraph.schema.graph import Step

QUICK = ["train.epochs=6", "task.ranked_nodes=20"]


@pytest.mark.parametrize("kind", ["link-prediction", "skip-gram"])
@pytest.mark.parametrize("model", MODELS)
def test_every_model_finds_communities_on_a_graph_of_several_types(tmp_path, model, kind):
    config = link_config(tmp_path, market_tables(), model, kind)
    metrics = train(config, "task.target=buys", "train.epochs=30", "train.batch_size=100")
    assert metrics.get("plain", metrics)["test"]["auc"] > 0.8
    assert metrics["test"]["auc"] > 0.8 > metrics["baselines"]["degree"]["auc"]


@pytest.mark.parametrize(
    "settings",
    [
        ["task.loss=contrastive", "task.negatives=8"],
        ["task.similarity=dot", "model.attention=sources"],
        ["task.similarity=distmult", "model.attention=none"],
        ["model.inputs=[ids, motifs, structural]", "model.structural_width=8"],
        ["task.negative_distribution=log-uniform", "train.fanout=4"],
        ["task.inductive=true", "train.epochs=20"],
    ],
    ids=" ".join,
)
def test_the_plain_scorer_learns_under_each_setting(tmp_path, settings):
    config = link_config(tmp_path, multiplex_tables())
    metrics = train(config, *QUICK, "task.pair_features=false", *settings)
    assert "+" not in metrics["scorer"]
    assert metrics["test"]["auc"] > 0.75


@pytest.mark.parametrize("listed", ["twice", "mirrored"])
@pytest.mark.parametrize(
    ("model", "kind"), [*((model, "link-prediction") for model in MODELS), ("rahmen", "skip-gram")]
)
def test_a_random_graph_listed_both_ways_cannot_be_predicted(tmp_path, model, kind, listed):
    pairs = random_pairs(np.random.default_rng(0), 4000, 600)
    tables = {"edges/n__a__n.parquet": table(np.r_[pairs, pairs[:, ::-1]])}
    if listed == "mirrored":
        tables = {
            "edges/n__a__n.parquet": table(pairs),
            "edges/n__b__n.parquet": table(pairs[:, ::-1]),
        }
        tables = {
            path: {end: nodes * 7 % 600 for end, nodes in t.items()} for path, t in tables.items()
        }
        # Which end is listed first must say nothing either.
        flip = np.random.default_rng(1).random(len(pairs)) < 0.5
        for t in tables.values():
            t["src"], t["dst"] = (
                np.where(flip, t["dst"], t["src"]),
                np.where(flip, t["src"], t["dst"]),
            )
    config = link_config(tmp_path, tables, model, kind)
    metrics = train(config, *QUICK, "task.target=a", "task.test_fraction=0.25")
    for scores in (metrics["test"], *metrics["baselines"].values()):
        assert scores["auc"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("strict", [False, True])
def test_the_default_scorer_beats_every_heuristic(tmp_path, strict):
    config = link_config(tmp_path, multiplex_tables(600))
    metrics = train(config, "graph.undirected=true", f"task.strict={strict}", "task.ranked_nodes=0")
    assert metrics["scorer"] == "cosine+pair-features"
    assert metrics["test"]["auc"] > max(scores["auc"] for scores in metrics["baselines"].values())
    assert (metrics["baselines"]["other_relation"]["auc"] > 0.75) != strict


def test_reported_figures_follow_from_the_exported_files(tmp_path):
    tables = multiplex_tables(60)
    config = link_config(tmp_path, tables)
    settings = [
        "train.epochs=3",
        "task.pair_features=false",
        "task.eval_negatives=3",
        "task.negatives=4",
    ]
    metrics = train(config, *settings, "task.ranked_nodes=all", "task.test_fraction=0.3")
    assert metrics["protocol"]["eval_negatives"] == 3
    best = metrics["history"][metrics["best_epoch"] - 1]["valid"]
    assert metrics["valid"] == pytest.approx(best, abs=1e-4)
    rows = pq.read_table(Path(config["output"], "embeddings/n")).to_pylist()
    z = {(r["id"], r["relation"]): r["embedding"] / np.linalg.norm(r["embedding"]) for r in rows}
    assert len(z) == len(rows) == 2 * 60
    for name, edges in zip("ab", tables.values(), strict=True):
        file = pq.read_table(Path(config["output"], "predictions", name))
        assert file.schema.metadata[b"scorer"] == b"cosine"
        src, dst, exists, score = file.to_pydict().values()
        reported, pairs = metrics["relations"][name]["test"], list(zip(src, dst, strict=True))
        assert exists.count(False) == 3 * exists.count(True)
        assert reported["auc"] == pytest.approx(roc_auc_score(exists, score))
        cosines = [z[u, name] @ z[v, name] for u, v in pairs]
        assert reported["auc"] == pytest.approx(roc_auc_score(exists, cosines), abs=1e-3)
        known, ranks = both_ways(list(zip(edges["src"], edges["dst"], strict=True))), []
        for (u, _), cosine in zip(pairs[: exists.count(True)], cosines, strict=False):
            rivals = (w for w in range(60) if w != u and (u, w) not in known)
            ranks.append(1 + sum(z[u, name] @ z[w, name] > cosine for w in rivals))
        assert reported["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)), abs=1e-3)
    mean = np.mean([relation["test"]["auc"] for relation in metrics["relations"].values()])
    assert metrics["test"]["auc"] == pytest.approx(mean)
    assert (
        train(config, *settings, "task.ranked_nodes=all", "task.test_fraction=0.3")["test"]
        == metrics["test"]
    )


def test_cold_nodes_are_counted_apart_and_a_full_catalogue_has_no_non_edges(tmp_path):
    rows = "src,dst,split\nu,fig,train\nv,pear,train\nu,plum,train\nv,fig,valid\n"
    rows += "u,pear,test\nv,plum,test\nw,fig,test\n"
    metrics = train(
        link_config(tmp_path / "a", {"edges/user__buys__item.csv": rows}), "train.epochs=2"
    )
    counts = metrics["relations"]["buys"]["counts"]
    assert (counts["edges"], counts["cold_edges"]) == (3, 1)
    full = "src,dst,split\nu,fig,train\nu,pear,test\nv,fig,valid\nv,pear,train\n"
    metrics = train(
        link_config(tmp_path / "b", {"edges/user__buys__item.csv": full}), "train.epochs=2"
    )
    assert "auc" not in metrics["test"]


def test_skip_gram_pairs_are_within_the_window_in_the_training_graph(tmp_path):
    config = link_config(tmp_path, market_tables(), "r-graphsage", "skip-gram")
    walk = [
        "task.target=buys",
        "task.metapaths=[user-item-user]",
        "task.walk_steps=4",
        "task.window=1",
    ]
    task = task_of(config, *walk, "cluster.shards=2")
    batch = task.train_batch(np.arange(task.train_size), 0)

    def labels(nodes):
        ids = {kind: task.client.store.ids(kind).to_pylist() for kind in nodes}
        return [(kind, ids[kind][node]) for kind in nodes for node in nodes[kind]]

    centres = labels(batch.seeds)
    contexts = labels({stage.node_type: nodes for stage, nodes in batch.lookups.items()})
    edges = both_ways({(("user", u), ("item", i)) for u, i in shown(task.client, "buys")})
    assert batch.size == 8 * task.train_size
    for walk, targets in zip(*batch.targets[:2], strict=True):
        nodes = [centres[row] for row in walk]
        assert set(itertools.pairwise(nodes)) <= edges
        for node, (own, *drawn) in zip(nodes, targets, strict=True):
            assert contexts[own] == node
            assert {contexts[n][0] for n in drawn} == {node[0]}


@pytest.mark.parametrize("kind", ["link-prediction", "skip-gram"])
def test_a_link_run_resumes_to_the_bit(tmp_path, kind):
    config = link_config(tmp_path, multiplex_tables(), kind=kind)
    straight = train(config, *QUICK, "train.halve_every=2", f"output={tmp_path}/straight")
    train(config, *QUICK, "train.halve_every=2", "train.epochs=3")
    resumed = train(config, *QUICK, "train.halve_every=2")
    assert (losses(resumed), resumed["test"]) == (losses(straight), straight["test"])


def test_a_batch_larger_than_the_graph_still_leaves_edges_to_learn_from(tmp_path):
    config = link_config(tmp_path, multiplex_tables())
    metrics = train(
        config, "train.batch_size=100000", "train.epochs=25", "task.pair_features=false"
    )
    resolved = yaml.safe_load(Path(config["output"], "config.yaml").read_text())
    assert resolved["train"]["batch_size"] == math.ceil(metrics["history"][0]["examples"] / 2)
    assert metrics["test"]["auc"] > 0.8


def test_a_strict_batch_leaves_most_of_many_similar_layers_visible(tmp_path):
    pairs = np.random.default_rng(0).integers(100, size=(2, 600))
    layers = {
        f"edges/n__l{n}__n.parquet": {"src": pairs[0, n:], "dst": pairs[1, n:]} for n in range(30)
    }
    config = config_for(tmp_path, layers, "rahmen", "link-prediction")
    job = prepare(load_config(config, ["task.strict=true"]), ignore)
    _, task = assemble(job.config, ShardClient(job.store), Group())
    batch = task.train_batch(task.pick(0, 0, job.config.train.batch_size), 0)
    step = Step(task.targets[0])
    visible = task.client.hiding(batch.hidden).degrees(step).sum() / task.client.degrees(step).sum()
    assert 0.85 < visible < 0.95
    assert job.config.train.steps_per_epoch in (10, 11)
