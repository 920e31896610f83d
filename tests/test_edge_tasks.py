"""Edge classification and regression: labels in tables, splits, leaks, scores and predictions."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from graphs import config_for, embeddings_in, losses, metrics_in, train
from link_graphs import named, random_pairs, shown, table, task_of
from sklearn import metrics as oracle
from timed_graphs import rows_of, timed_tables
from workers import train_on_workers

import distgraph
from distgraph import InputError
from distgraph.serving.trained import Trained

RATES = "edges/user__rates__item.parquet"
QUICK = "train.epochs=2", "monitoring.report=false"


def rating_tables(seed=0, **columns):
    """A rating is high where the tastes of user and item agree, so neither end alone tells it."""
    random = np.random.default_rng(seed)
    pairs = random_pairs(random, 1200, 60, 40)
    label = np.where(pairs[:, 0] % 2 == pairs[:, 1] % 2, 5, 1)
    made = {name: make(random, label) for name, make in columns.items()}
    return {
        RATES: table(pairs, label=label) | made,
        "edges/item__in__shop.parquet": {"src": range(40), "dst": np.arange(40) % 4},
    }


def given_split(random, label):
    return random.choice(["train", "valid", "test"], len(label), p=[0.7, 0.15, 0.15])


def predictions_in(config, split):
    found = pq.read_table(f"{config['output']}/predictions/rates").sort_by(
        [("src", "ascending"), ("dst", "ascending")]
    )
    kept = np.array(found["split"].to_pylist()) == split
    return {name: np.array(column)[kept] for name, column in found.to_pydict().items()}


def test_classes_are_learned_scored_and_written_as_given(tmp_path):
    def words(random, label):
        return [None if n % 20 == 0 else {1: "bad", 5: "good"}[v] for n, v in enumerate(label)]

    tables = rating_tables(label=words)
    config = config_for(tmp_path, tables, "r-graphsage", "edge-classification")
    metrics = train(config, "train.epochs=20", "task.test_fraction=0.2")
    test = predictions_in(config, "test")
    truth = {(a, b): label for a, b, label in rows_of(tables[RATES], "src", "dst", "label")}
    assert test["label"].tolist() == [truth[pair] for pair in rows_of(test, "src", "dst")]
    labels = test["label"].tolist()
    good = np.where(test["prediction"] == "good", test["probability"], 1 - test["probability"])
    f1 = oracle.f1_score(labels, test["prediction"], average="macro")
    assert metrics["test"]["macro_f1"] == pytest.approx(f1)
    assert metrics["test"]["auc"] == pytest.approx(oracle.roc_auc_score(labels, good), abs=0.01)
    assert f1 > 0.9 > 0.7 > max(each["macro_f1"] for each in metrics["baselines"].values())
    unlabelled = rows_of(predictions_in(config, "unlabelled"), "src", "dst")
    assert unlabelled == [pair for pair, label in truth.items() if label is None]
    ends = (
        distgraph.load(config["output"]).embeddings(k, test[e])
        for k, e in (("user", "src"), ("item", "dst"))
    )
    again = Trained(config["output"], None).task.label_table(*ends)
    assert again["prediction"].to_pylist() == test["prediction"].tolist()


def test_numbers_are_learned_in_their_units_beside_baselines(tmp_path):
    tables = rating_tables(
        label=lambda r, v: 1000 + 10 * v + r.normal(size=len(v)), split=given_split
    )
    config = config_for(tmp_path, tables, "r-gcn", "edge-regression")
    metrics = train(config, "train.epochs=12")
    test, rows = predictions_in(config, "test"), tables[RATES]
    assert test["label"].tolist() == rows["label"][rows["split"] == "test"].tolist()
    rmse = oracle.root_mean_squared_error(test["label"], test["prediction"])
    assert metrics["test"]["rmse"] == pytest.approx(rmse)
    assert rmse < 10 < min(each["rmse"] for each in metrics["baselines"].values())
    known = rows["split"] == "train"
    mean = rows["label"][known].mean()
    own = (rows["label"][known & (rows["src"] == user)] for user in test["src"])
    guesses = [(labels.sum() + 3 * mean) / (len(labels) + 3) for labels in own]
    expected = oracle.mean_absolute_error(test["label"], guesses)
    assert metrics["baselines"]["src_mean"]["mae"] == pytest.approx(expected)


@pytest.mark.parametrize("split", ["given", "drawn", "time"])
def test_a_label_that_is_also_the_weight_does_not_leak(tmp_path, split):
    """Other labels and weights on the test edges change neither training nor their predictions."""
    columns = {"given": {"split": given_split}, "time": {"time": lambda r, v: r.random(len(v))}}
    tables = rating_tables(**columns.get(split, {}))
    runs = []
    for name in "ab":
        config = config_for(tmp_path / name, tables, "r-graphsage", "edge-regression")
        task = task_of(config, "train.fanout=3")
        edges, examples = task.edges, task.pick(0, 0, 50)
        batch, own = task.train_batch(examples, 0), edges.train[examples]
        visible = shown(task.client.hiding(batch.hidden), "rates")
        secret = np.concatenate([own, edges.valid, edges.test])
        assert visible.isdisjoint(
            named(task.client, task.relation, edges.src[secret], edges.dst[secret])
        )
        assert sorted([*edges.train, *edges.valid, *edges.test]) == list(range(len(edges.src)))
        rows = tables[RATES]
        rows["weight"] = rows["label"].astype(float)
        if name == "b":
            rows["label"][edges.test] = rows["weight"][edges.test] = 100
        config = config_for(tmp_path / name, tables, "r-graphsage", "edge-regression")
        metrics = train(config, *QUICK, "train.fanout=3", "model.inputs=[ids,structural]")
        runs.append((losses(metrics), predictions_in(config, "test")["prediction"].tolist()))
    assert runs[0] == runs[1]


def test_a_row_that_repeats_a_test_edge_is_no_example(tmp_path):
    rows = "src,dst,label,split\n1,2,x,test\n2,1,x,train\n1,2,x,\n2,3,y,train\n3,4,x,\n4,5,,train\n"
    config = config_for(tmp_path, {"edges/n__r__n.csv": rows}, "gcn", "edge-classification")
    edges = task_of(config).edges
    assert (edges.train.tolist(), edges.test.tolist()) == ([3, 4], [0])


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["2", "NA", " 10", "2.0"], [2, 10]),
        (["007", "", "7", "NA", "V1"], ["007", "7", "NA", "V1"]),
    ],
)
def test_csv_labels_are_typed_as_a_whole(tmp_path, cells, classes):
    parts = {
        f"edges/n__r__n/{n}.csv": f"src,dst,split,label\n{n},9,train,{c}\n"
        for n, c in enumerate(cells)
    }
    assert (
        task_of(config_for(tmp_path, parts, "gcn", "edge-classification")).classes.to_pylist()
        == classes
    )


@pytest.mark.parametrize(
    ("kind", "label", "message"),
    [
        ("classification", [1.0, 2.5], "value 2.5.*edge-regression"),
        ("classification", [True, True], "1 different values"),
        ("regression", ["4", "five"], "'five'.*edge-classification"),
        ("regression", [3, 3], "nothing to learn"),
        ("regression", [1.0, np.inf], "row 2.*inf is not a label"),
        ("regression", [[1], [2]], "Store numbers, text or booleans"),
        ("regression", [None, None], "has no labels"),
    ],
)
def test_unfit_labels_are_refused(tmp_path, kind, label, message):
    rows = {"src": [1, 2], "dst": [2, 3], "split": ["train"] * 2, "label": label}
    with pytest.raises(InputError, match=message):
        task_of(config_for(tmp_path, {"edges/n__r__n.parquet": rows}, "gcn", f"edge-{kind}"))


@pytest.mark.parametrize("model", ["mv-hetgnn", "rahmen", "hgt", "magnn", "gatne", "deepwalk"])
def test_any_model_trains_by_time(tmp_path, model):
    tables = rating_tables(time=lambda r, v: r.integers(50, size=len(v)), weight=lambda r, v: v)
    config = config_for(tmp_path, tables, model, "edge-classification")
    metrics = train(config, *QUICK, "train.steps_per_epoch=2", "task.test_from=45")
    rows = tables[RATES]
    assert (
        predictions_in(config, "test")["src"].tolist() == rows["src"][rows["time"] >= 45].tolist()
    )
    best = metrics["history"][metrics["best_epoch"] - 1]["valid"]
    assert metrics["valid"]["auc"] == pytest.approx(best["auc"], abs=0.01)


def test_two_workers_and_shards_learn_the_same(tmp_path):
    """With times and weights, for an edge task, links and a node task."""
    tables = timed_tables()
    tables["edges/user__buys__item.parquet"]["label"] = tables["edges/user__buys__item.parquet"][
        "weight"
    ]
    tables["nodes/item.parquet"] |= {"label": np.arange(45) % 3, "time": np.arange(45)}
    kinds = {"edge-regression": "buys", "link-prediction": "buys", "node-classification": "item"}
    runs = []
    for kind, target in kinds.items():
        config = config_for(tmp_path / kind, tables, "r-graphsage", kind)
        runs.append(
            (config, [*QUICK, "train.fanout=3", "train.batch_size=64", f"task.target={target}"])
        )
    train_on_workers(2, [(c, [*o, "cluster.shards=2", f"output={c['output']}2"]) for c, o in runs])
    for config, overrides in runs:
        alone, shared = train(config, *overrides), metrics_in(config["output"] + "2")
        assert losses(shared) == pytest.approx(losses(alone), rel=1e-3)
        assert shared["test"] == pytest.approx(alone["test"], abs=0.01)
        vectors = (embeddings_in(config["output"] + suffix)[1] for suffix in ("", "2"))
        np.testing.assert_allclose(*vectors, atol=0.01)
