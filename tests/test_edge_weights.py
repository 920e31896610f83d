"""Weights in means: exact when whole, unbiased when sampled, and never ignored without a word."""

import numpy as np
import pytest
from graphs import config_for, embeddings_in, losses, shop_tables, train
from link_graphs import task_of
from table_files import build
from timed_graphs import rows_of, timed_tables

from distgraph.sampling.client import ShardClient
from distgraph.sampling.hiding import Hidden, hide
from distgraph.sampling.horizons import Horizon
from distgraph.sampling.neighbours import ALL
from distgraph.sampling.weighing import WeightedNeighbours
from distgraph.schema.graph import Relation, Step

BUYS, FILE = Relation("user", "buys", "item"), "edges/user__buys__item.parquet"


@pytest.mark.parametrize("sight", ["all", "hiding", "horizon"])
def test_shares_are_the_weights_on_average(tmp_path, sight):
    tables = timed_tables()
    table = tables[FILE]
    table["weight"] = (table["weight"] - 1.0) ** 3 * (table["src"] != 7)
    targets = table["src"][:25].astype(np.int32), table["dst"][:25].astype(np.int32)
    expected = np.zeros((60, 45))
    for a, b, time, weight in rows_of(table, "src", "dst", "time", "weight"):
        expected[a, b] += weight * (sight != "horizon" or time < 60)
    expected[targets] *= sight != "hiding"
    expected /= expected.sum(1, keepdims=True).clip(min=1e-9)
    users, found = np.arange(60, dtype=np.int32), []

    def shares(fanout, key):
        offsets, (items, values) = client.ask(WeightedNeighbours(Step(BUYS), fanout, key), users)
        assert np.diff(offsets).max() <= fanout
        matrix = np.zeros_like(expected)
        np.add.at(matrix, (np.repeat(users, np.diff(offsets)), items), values)
        return matrix

    for shards in (3, 1):
        client = ShardClient(build(tmp_path, tables, shards)).viewing(weighted=frozenset([BUYS]))
        hidden = {
            "hiding": hide(client.view, {BUYS: targets}),
            "horizon": Hidden(horizon=Horizon(60)),
        }
        client = client.hiding(hidden.get(sight, Hidden()))
        np.testing.assert_allclose(shares(ALL, 0), expected, atol=1e-6)
        found.append(shares(2, 1))
    assert np.array_equal(*found)
    mean = np.mean([shares(2, key) for key in range(300)], axis=0)
    np.testing.assert_allclose(mean, expected, atol=0.06)
    assert not mean[expected == 0].any()


def weighted_shop():
    tables = shop_tables()
    tables[FILE]["weight"] = np.random.default_rng(0).integers(1, 4, size=len(tables[FILE]["src"]))
    return tables


@pytest.mark.parametrize("model", ["r-graphsage", "r-gcn", "mv-hetgnn", "rahmen"])
def test_a_weight_counts_as_that_many_parallel_edges(tmp_path, model):
    """In training and in the layer-wise export."""
    weighted, repeated = weighted_shop(), weighted_shop()
    counts = repeated[FILE].pop("weight")
    repeated[FILE] = {name: np.repeat(column, counts) for name, column in repeated[FILE].items()}
    runs = []
    for name, tables, on in (("a", weighted, True), ("b", repeated, True), ("c", weighted, False)):
        config = config_for(tmp_path / name, tables, model)
        metrics = train(config, "train.epochs=2", "monitoring.report=false", f"graph.weighted={on}")
        runs.append(np.r_[losses(metrics), embeddings_in(config["output"])[1].ravel()])
    np.testing.assert_allclose(runs[0], runs[1], atol=2e-3)
    assert not np.allclose(runs[0], runs[2], atol=2e-3)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["model.name=gcn"], ["weighs the messages of user__buys__item"]),
        (["graph.weighted=false"], ["Messages ignore"]),
        (["model.name=gat"], ["Messages ignore"]),
        (["model.name=gcn", "model.metapaths=[item-user-item]"], ["Messages ignore"]),
        (["model.name=deepwalk"], ["Walks ignore"]),
        (["model.name=deepwalk", "model.weighted=true"], []),
    ],
)
def test_the_user_is_told_what_weights_do(tmp_path, overrides, words):
    notes = task_of(config_for(tmp_path, weighted_shop()), *overrides).notes
    assert len(notes) == len(words)
    assert all(word in note for word, note in zip(words, notes, strict=True))
