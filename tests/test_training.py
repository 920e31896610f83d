from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml
from graphs import MODELS, config_for, embeddings_in, losses, metrics_in, shop_tables, train
from sklearn.cluster import KMeans
from sklearn.metrics import f1_score, normalized_mutual_info_score
from sklearn.model_selection import train_test_split
from sklearn.svm import LinearSVC

from distgraph.errors import InputError, RunError
from distgraph.sampling.queries import Neighbours


def resolved(config):
    return yaml.safe_load(Path(config["output"], "config.yaml").read_text())


def predictions_in(output):
    table = pq.read_table(Path(output, "predictions", "item")).to_pydict()
    return dict(zip(table["id"], table["prediction"], strict=True))


@pytest.mark.parametrize("fanout", ["all", 8])
@pytest.mark.parametrize("features", [True, False])
@pytest.mark.parametrize("model", MODELS)
def test_every_model_learns_with_and_without_features(tmp_path, model, features, fanout):
    config = config_for(tmp_path, shop_tables(300, features), model)
    metrics = train(config, f"train.fanout={fanout}", "task.self_training=false")
    assert metrics["test"]["macro_f1"] > 0.8
    assert metrics["baselines"]["majority"]["macro_f1"] < 0.25


def test_exports_give_the_reported_scores_under_the_users_ids(tmp_path):
    tables = shop_tables(200)
    config, items = config_for(tmp_path, tables), tables["nodes/item.parquet"]
    metrics = train(config, "train.epochs=8", "task.protocols=true")
    assert metrics == metrics_in(config["output"])
    ids, vectors = embeddings_in(config["output"])
    assert ids == sorted(items["id"])
    label, split = (dict(zip(items["id"], items[c], strict=True)) for c in ("label", "split"))
    predicted = predictions_in(config["output"])
    for name in ("valid", "test"):
        pairs = [(label[i], predicted[i]) for i in ids if split[i] == name]
        expected = f1_score(*zip(*pairs, strict=True), average="macro")
        assert metrics[name]["macro_f1"] == pytest.approx(expected)

    tested = [n for n, i in enumerate(ids) if split[i] == "test"]
    x, y = vectors[tested].astype(np.float32), np.array([label[ids[n]] for n in tested])
    svm, nmi = [], []
    for state in range(182318, 182328):
        x_fit, x_rest, y_fit, y_rest = train_test_split(x, y, test_size=0.8, random_state=state)
        guess = LinearSVC(dual=False).fit(x_fit, y_fit).predict(x_rest)
        svm.append(f1_score(y_rest, guess, average="macro"))
        clusters = KMeans(3, n_init=10, random_state=state).fit_predict(x)
        nmi.append(normalized_mutual_info_score(y, clusters))
    assert metrics["svm"]["0.2"]["macro_f1"] == pytest.approx(np.mean(svm))
    assert metrics["test"]["nmi"] == pytest.approx(np.mean(nmi))


def test_early_stopping_exports_the_best_epoch(tmp_path):
    config = config_for(tmp_path, model="r-graphsage")
    metrics = train(config, "train.patience=4", "train.learning_rate=0.1")
    valid = [epoch["valid"]["calibrated_loss"] for epoch in metrics["history"]]
    best = int(np.argmin(valid)) + 1
    assert (metrics["best_epoch"], len(valid)) == (best, best + 4)
    train(config, f"train.epochs={best}", "train.learning_rate=0.1", f"output={tmp_path}/short")
    assert np.array_equal(embeddings_in(tmp_path / "short")[1], embeddings_in(tmp_path / "out")[1])


def test_test_labels_change_nothing_that_is_learned(tmp_path):
    tables = shop_tables()
    train(config_for(tmp_path / "a", tables), "train.epochs=5")
    items = tables["nodes/item.parquet"]
    items["label"] = np.where(items["split"] == "test", "ant", items["label"])
    train(config_for(tmp_path / "b", tables), "train.epochs=5")
    assert np.array_equal(*(embeddings_in(tmp_path / run / "out")[1] for run in "ab"))


def test_a_drawn_split_follows_ids_not_rows_or_the_training_seed(tmp_path):
    from table_files import build

    from distgraph.tasks.nodes.splits import LabelColumn, NodeSettings

    def held_out(folder, ids, seed=0):
        nodes = {"id": ids, "label": [len(str(i)) % 2 for i in ids]}
        edges = {"src": ids[:1], "dst": ids[:1]}
        store = build(folder, {"nodes/n.parquet": nodes, "edges/n__to__n.parquet": edges})
        settings = NodeSettings(kind="", split_seed=seed)
        split = LabelColumn.of(settings, store).split(np.ones(len(ids), bool), settings)
        return {str(store.ids("n")[i]) for i in split.test}

    few = held_out(tmp_path / "a", list(range(1000)))
    many = held_out(tmp_path / "b", [str(i) for i in reversed(range(2000))])
    assert few == {i for i in many if int(i) < 1000}
    assert 150 < len(few) < 250
    assert few != held_out(tmp_path / "a", list(range(1000)), seed=1)


def test_unlabelled_and_unreached_nodes_are_exported_once(tmp_path):
    tables = {
        "nodes/item.csv": "id,label,split\npear,1,train\nfig,0,train\nplum,,\n007,1,\n",
        "edges/shop__sells__item.csv": "src,dst\ns,pear\nt,fig\n",
        "edges/item__never__ghost.csv": "src,dst\n",
    }
    for model in MODELS:
        config = config_for(tmp_path / model, tables, model)
        metrics = train(config, "train.epochs=3", "task.protocols=true")
        ids, vectors = embeddings_in(config["output"])
        assert (
            sorted(set(ids))
            == ["007", "fig", "pear", "plum"]
            == sorted(predictions_in(config["output"]))
        )
        assert np.isfinite(vectors).all()
        assert len(ids) == (8 if model == "rahmen" else 4)
        assert [epoch["examples"] for epoch in metrics["history"]] == [2, 2, 2]


def test_graph_and_config_choose_between_whole_and_sampled(tmp_path):
    config = config_for(tmp_path / "small")
    train(config, "train.epochs=1")
    assert resolved(config)["train"]["fanout"] == "all"
    # item-shop-item joins ten billion pairs here, which HAN must not list.
    items = np.arange(100_000)
    split = np.array(["train", "valid", "test"] + [""] * 997)[items % 1000]
    hub = {
        "nodes/item.parquet": {"id": items, "label": items // 1000 % 2, "split": split},
        "edges/shop__sells__item.parquet": {"src": items * 0, "dst": items},
    }
    config = config_for(tmp_path / "hub", hub, "han")
    train(config, "train.epochs=1")
    assert resolved(config)["train"]["fanout"] == 10
    assert pq.read_table(tmp_path / "hub/out/embeddings/item").num_rows == 100_000


def test_the_resolved_config_repeats_the_run_and_threads_only_round(tmp_path, threads):
    config = config_for(tmp_path)
    first = train(
        config, "train.epochs=3", "train.fanout=2", "train.batch_size=16", "model.layers=2"
    )
    again = train(tmp_path / "out/config.yaml", f"output={tmp_path}/again")
    assert losses(again) == losses(first)
    threads(4)
    threaded = train(tmp_path / "out/config.yaml", f"output={tmp_path}/threaded")
    assert losses(threaded) == pytest.approx(losses(first), abs=1e-4)
    other = train(tmp_path / "out/config.yaml", f"output={tmp_path}/other", "train.seed=1")
    assert losses(other) != pytest.approx(losses(first), abs=1e-4)


def test_an_error_in_the_sampler_ends_the_run(tmp_path, threads, monkeypatch):
    threads(2)
    monkeypatch.setattr(Neighbours, "answer", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(config_for(tmp_path), "train.fanout=2", "train.batch_size=8")
    assert not (tmp_path / "out/metrics.json").exists()


def test_a_loss_that_overflows_ends_the_run_without_results(tmp_path):
    with pytest.raises(RunError, match="not finite"):
        train(config_for(tmp_path), "train.learning_rate=1e30")
    assert not (tmp_path / "out/embeddings").exists()


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("id\na\nb\n", "No node table has a `label`"),
        ("id,label\na,1\nb,1\n", "has 1 different values"),
        ("id,label\na,1\nb,2.5\n", "2.5 for id 'b'"),
        ("id,label,split\na,1,train\nb,2,train\nc,,test\n", "empty for id 'c'"),
        ("id,label,split\na,1,test\nb,2,valid\n", "No labelled node .* train"),
    ],
)
def test_unusable_labels_are_refused(tmp_path, nodes, message):
    config = config_for(tmp_path, {"nodes/n.csv": nodes, "edges/n__to__n.csv": "src,dst\na,b\n"})
    with pytest.raises(InputError, match=message):
        train(config)
