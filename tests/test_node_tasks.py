"""Multi-label classification and node regression."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from graphs import config_for, embeddings_in, losses, shop_tables, train
from sklearn import metrics as sklearn
from table_files import build

from distgraph.errors import InputError
from distgraph.nn.group import Group
from distgraph.sampling.client import ShardClient
from distgraph.serving.trained import Trained
from distgraph.tasks import TASKS

MULTI, REGRESSION = "multi-label-classification", "node-regression"
TAGS = ["ant", "bee", "cat", "small"]


def labelled_shop():
    tables, random = shop_tables(), np.random.default_rng(1)
    items = tables["nodes/item.parquet"]
    items["label_tags"] = [[name] + ["small"] * (name != "cat") for name in items["label"].tolist()]
    items["label_price"] = 1e6 + 100 * (np.arange(120) % 3) + random.normal(0, 10, 120)
    return tables


def task_config(folder, kind, model="r-graphsage", tables=None):
    config = config_for(folder, tables or labelled_shop(), model, kind)
    config["task"]["label"] = {MULTI: "label_tags", REGRESSION: "label_price"}.get(kind, "label")
    return config


def with_predictions(config, role):
    found = pq.read_table(f"{config['output']}/predictions/item").to_pylist()
    by_id = {row["id"]: row for row in found}
    items = pa.table(labelled_shop()["nodes/item.parquet"]).to_pylist()
    assert len(found) == len(by_id) == len(items)
    return [item | by_id[item["id"]] for item in items if item["split"] == role]


def task_on(folder, kind, nodes, ending="parquet", **settings):
    tables = {f"nodes/n.{ending}": nodes, "edges/n__to__n.csv": "src,dst\n0,1\n"}
    settings = TASKS[kind].settings_type(kind=kind, **settings)
    return TASKS[kind](settings, ShardClient(build(folder, tables)), Group())


def test_regression_reports_what_it_predicts_and_beats_the_trivial(tmp_path):
    config = task_config(tmp_path, REGRESSION)
    metrics = train(config, "train.epochs=60")
    rows = with_predictions(config, "test")
    truth, predicted = ([row[name] for row in rows] for name in ("label_price", "prediction"))

    def scores(estimates):
        return {
            "rmse": sklearn.root_mean_squared_error(truth, estimates),
            "mae": sklearn.mean_absolute_error(truth, estimates),
            "r2": sklearn.r2_score(truth, estimates),
        }

    mean = np.mean([row["label_price"] for row in with_predictions(config, "train")])
    rivals = metrics["baselines"]
    assert metrics["test"] == pytest.approx(scores(predicted))
    assert rivals["mean"] == pytest.approx(scores([mean] * len(truth)))
    assert metrics["test"]["r2"] > 0.5 > rivals["features"]["r2"] > -0.5
    assert rivals["neighbour_mean"]["r2"] > 0.5
    assert "rmse" in (tmp_path / "out/report.html").read_text()


def test_label_sets_score_as_in_scikit_learn(tmp_path):
    config = task_config(tmp_path, MULTI)
    metrics = train(config, "train.epochs=40", "task.threshold=0")
    rows = with_predictions(config, "test")
    truth = np.array([[tag in row["label_tags"] for tag in TAGS] for row in rows])
    chances = [[r["probability"][r["prediction"].index(tag)] for tag in TAGS] for r in rows]
    assert all(row["probability"] == sorted(row["probability"])[::-1] for row in rows)
    assert metrics["test"]["auc"] == pytest.approx(sklearn.roc_auc_score(truth, chances))
    assert metrics["test"]["ap"] == pytest.approx(sklearn.average_precision_score(truth, chances))

    config["output"] += "-chosen"
    metrics = train(config, "train.epochs=40")
    said = [[tag in row["prediction"] for tag in TAGS] for row in with_predictions(config, "test")]
    for mean in ("macro", "micro"):
        expected = sklearn.f1_score(truth, said, average=mean)
        assert metrics["test"][f"{mean}_f1"] == pytest.approx(expected)
    rivals = metrics["baselines"]
    assert metrics["test"]["macro_f1"] > 0.75 > rivals["features"]["macro_f1"]
    assert (rivals["mean"]["auc"], rivals["neighbour_mean"]["auc"] > 0.9) == (0.5, True)


@pytest.mark.parametrize(
    ("kind", "model"), [(MULTI, "rahmen"), (REGRESSION, "deepwalk"), ("node-classification", "han")]
)
def test_a_saved_head_gives_the_exported_predictions(tmp_path, kind, model):
    config = task_config(tmp_path, kind, model)
    train(config, "train.epochs=3")
    task = Trained(config["output"], None).task
    ids, vectors = embeddings_in(config["output"])
    task = task.head if model == "deepwalk" else task
    table = task.label_table(vectors.astype(np.float32).reshape(len(set(ids)), -1, 16))
    exported = pq.read_table(tmp_path / "out/predictions/item").sort_by("id")
    assert pa.table(table).equals(exported.drop("id"))


@pytest.mark.parametrize("kind", [MULTI, REGRESSION])
def test_test_labels_change_no_prediction(tmp_path, kind):
    tables = labelled_shop()
    items = tables["nodes/item.parquet"]
    for row in np.flatnonzero(items["split"] == "test"):
        items["label_tags"][row], items["label_price"][row] = TAGS, -row
    configs = task_config(tmp_path / "a", kind), task_config(tmp_path / "b", kind, tables=tables)
    one, other = (train(config, "train.epochs=3") for config in configs)
    assert (losses(one), one["valid"]) == (losses(other), other["valid"])
    assert with_predictions(configs[0], "test") == with_predictions(configs[1], "test")


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([["b", "a", "a"], [], ["b"]], ["a", "b"]),
        ([[10, 9], [], [10]], [9, 10]),
        ([[1, 1], [0, 0], [0, 1]], [0, 1]),
        ([[True, True], [False, False], [False, True]], [0, 1]),
        ("a|b\n\nb", ["a", "b"]),
        ("9; 10\n\n10", [9, 10]),
        ("['a', 'b']\n[]\n['b']", ["a", "b"]),
        ("[1, 1]\n[0, 0]\n[0, 1]", [0, 1]),
    ],
)
def test_spellings_of_label_sets(tmp_path, labels, classes):
    if isinstance(labels, str):
        rows = "".join(f'{n},"{cell}",train\n' for n, cell in enumerate(labels.split("\n")))
        task = task_on(tmp_path, MULTI, f"id,label,split\n{rows}", "csv")
    else:
        task = task_on(tmp_path, MULTI, {"id": range(3), "label": labels, "split": ["train"] * 3})
    assert task.classes.to_pylist() == classes
    assert task.truth(task.split.train).tolist() == [[1, 1], [0, 0], [0, 1]]


@pytest.mark.parametrize(
    ("kind", "labels", "settings", "cause"),
    [
        (REGRESSION, ["1", "cheap"], {}, "is 'cheap' for id 1"),
        (REGRESSION, [1, np.inf], {}, "is inf for id 1"),
        (REGRESSION, [[1], [2]], {}, "one number a node"),
        (REGRESSION, [3, 3], {}, "nothing to learn"),
        (REGRESSION, [1, None], {}, "is empty for id 1"),
        (REGRESSION, [1, 2], {"label": "price"}, "begins with label_"),
        (REGRESSION, [1, 2], {"label": "label_x"}, "No node table has a `label_x`"),
        (MULTI, pa.array([[], []], pa.list_(pa.string())), {}, "0 different labels"),
        ("node-classification", [0.5, 1], {}, "node-regression"),
        ("node-classification", [[1], [2]], {}, "multi-label-classification"),
    ],
)
def test_bad_labels_are_refused(tmp_path, kind, labels, settings, cause):
    with pytest.raises(InputError, match=cause):
        task_on(tmp_path, kind, {"id": [0, 1], "label": labels, "split": ["train"] * 2}, **settings)


def test_a_node_may_have_only_some_of_the_labels(tmp_path):
    nodes = {"id": range(3), "label": [1, 2, 3], "label_x": [5, None, 7], "split": ["train"] * 3}
    task = task_on(tmp_path, REGRESSION, nodes, label="label_x")
    assert task.truth(task.split.train).tolist() == [[-1], [1]]
    assert task.client.store.node_info("n").features is None
