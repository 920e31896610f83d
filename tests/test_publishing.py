"""The saved model, published versions, the quality gate and warm starts."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from graphs import cli, config_for, embeddings_in, shop_tables, train
from sklearn.metrics import roc_auc_score
from table_files import snapshot

import distgraph
from distgraph.errors import InputError, WithheldError
from distgraph.files import Place
from distgraph.inference.layerwise import LayerWise
from distgraph.publishing import versions
from distgraph.publishing.gate import objection
from distgraph.publishing.settings import PublishSettings
from distgraph.sampling.neighbours import ALL
from distgraph.serving.trained import Trained

LINKS = ["task.target=buys", "train.epochs=2"]


def manifest_in(folder):
    return json.loads((folder / "manifest.json").read_text())


def current(folder):
    return folder / json.loads((folder / "current.json").read_text())["path"]


@pytest.mark.parametrize("model", ["mv-hetgnn", "rahmen"])
def test_a_moved_run_loads_and_its_saved_model_gives_the_exported_vectors(tmp_path, model):
    config = config_for(tmp_path, model=model, kind="link-prediction")
    metrics = train(config, *LINKS, "model.inputs=[ids, structural]")
    moved = shutil.move(tmp_path / "out", tmp_path / "moved")
    run, table = distgraph.load(moved), pq.read_table(moved / "embeddings/item").to_pydict()
    wanted = ["item 7", "item 110"]
    rows = [
        v for i in wanted for n, v in zip(table["id"], table["embedding"], strict=True) if n == i
    ]
    assert np.array_equal(run.embeddings("item", wanted).reshape(-1, 16), np.float32(rows))
    assert run.metrics["test"] == metrics["test"]
    trained = Trained(moved, None)
    again = LayerWise(trained.task.final_client, trained.runner, ALL, 0).embed(
        trained.model.embeddings
    )
    assert np.array_equal(again["user"].local, trained.embeddings("user").local)
    with pytest.raises(InputError, match="No 'item' node has the id 'ghost'"):
        run.embeddings("item", ["item 7", "ghost"])


def test_the_manifest_says_what_the_results_are_made_from(tmp_path):
    config = config_for(tmp_path, kind="link-prediction")
    train(config, *LINKS, "task.similarity=distmult")
    manifest = manifest_in(tmp_path / "out")
    assert all((tmp_path / "out" / f).stat().st_size == n for f, n in manifest["files"].items())
    assert manifest["config"]["train"]["epochs"] == 2
    assert manifest["libraries"]["numpy"] == np.__version__
    assert manifest["scorer"]["name"] == "distmult+pair-features"
    assert len(manifest["scorer"]["diagonal"]["user__buys__item"]) == 16


def test_a_loaded_run_never_mixes_with_its_replacement_or_another_graph(tmp_path):
    config = config_for(tmp_path)
    with pytest.raises(InputError, match="no finished run"):
        distgraph.load(tmp_path / "out")
    train(config, "train.epochs=1")
    run = distgraph.load(tmp_path / "out")
    train(config, "train.epochs=2")
    with pytest.raises(InputError, match="replaced"):
        run.embeddings("item", ["item 1"])
    config_for(tmp_path, shop_tables(seed=1))
    distgraph.build(tmp_path / "tables", tmp_path / "out/graph")
    with pytest.raises(InputError, match="another graph"):
        distgraph.load(tmp_path / "out")


def test_versions_are_published_whole_pruned_and_rolled_back(tmp_path, monkeypatch):
    config, to = config_for(tmp_path), tmp_path / "published"
    config["publish"] = {"to": str(to), "keep": 2}
    nights = []
    for night in range(3):
        train(config, "train.epochs=1", f"train.seed={night}", f"output={tmp_path}/{night}")
        nights.append(current(to))
        assert np.array_equal(embeddings_in(nights[-1])[1], embeddings_in(tmp_path / str(night))[1])
    assert sorted((to / "versions").iterdir()) == nights[1:]

    def fail_at_the_embeddings(source, target, copy=versions.copy):
        if "embeddings" in source.path:
            raise OSError("the connection broke")
        copy(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(versions, "copy", fail_at_the_embeddings)
        with pytest.raises(distgraph.RunError, match="connection broke"):
            train(config, "train.epochs=1")
    assert current(to) == nights[2]
    assert cli("rollback", to).returncode == 0
    assert distgraph.load(to).version == nights[1].name
    with pytest.raises(InputError, match="no version before"):
        versions.roll_back(Place.at(to), None)


def test_the_gate_withholds_results_that_fall_and_leaves_the_earlier_ones(tmp_path):
    config, to, out = config_for(tmp_path), tmp_path / "published", tmp_path / "out"
    config["publish"] = {"to": str(to), "metric": "valid.macro_f1", "max_drop": 0.02}
    train(config, "train.epochs=20", f"output={tmp_path}/good")
    before, untrained = snapshot(to), ["train.epochs=1", "train.learning_rate=1e-9"]
    with pytest.raises(WithheldError, match=r"valid.macro_f1 went from 0\.\d+ to 0\.\d+"):
        train(config, *untrained)
    assert snapshot(to) == before
    assert not {"manifest.json", "embeddings"} & {path.name for path in out.iterdir()}
    assert (out / "withheld/metrics.json").exists()
    with pytest.raises(WithheldError, match=r"Did you mean 'valid\.macro_f1'"):
        train(config, *untrained, "publish.metric=valid.macrof1")
    train(config, *untrained, "publish.gate=false")  # as the message advises
    assert manifest_in(current(to)) == manifest_in(out)
    assert not (out / "withheld").exists()


@pytest.mark.parametrize(
    ("name", "now", "before", "limits", "passes"),
    [
        ("auc", 0.9, None, {}, True),
        ("auc", 0.89, 0.9, {}, False),
        ("auc", 0.89, 0.9, {"max_drop": 0.02}, True),
        ("auc", 0.85, 0.9, {"worst": 0.8}, True),
        ("auc", 0.79, 0.7, {"worst": 0.8}, False),
        ("auc", float("nan"), None, {}, False),
        ("loss", 0.5, 0.6, {}, True),
        ("loss", 0.7, 0.6, {"max_drop": 0.05}, False),
        ("loss", 0.7, None, {"worst": 0.6}, False),
    ],
)
def test_the_gate_by_hand(name, now, before, limits, passes):
    def metrics(value):
        return value and {"test": {name: value}, "history": [{"valid": {}}], "best_epoch": 1}

    settings = PublishSettings(metric=f"test.{name}", **limits)
    assert (objection(settings, metrics(now), metrics(before)) is None) == passes


def without_items(tables, gone):
    def kept(columns, key):
        rows = [row for row, name in enumerate(columns[key]) if name not in gone]
        return {name: [values[row] for row in rows] for name, values in columns.items()}

    keys = {"nodes/item": "id", "edges/user": "dst", "edges/shop": "dst"}
    return {n: kept(t, keys[n[:10]]) if n[:10] in keys else t for n, t in tables.items()}


def test_a_warm_start_matches_rows_by_id_although_nodes_came_and_went(tmp_path):
    tables, to = shop_tables(), str(tmp_path / "published")
    nightly = [
        f"publish.to={to}",
        f"train.warm_start={to}",
        "task.target=buys",
        "model.inputs={item: [ids, attributes]}",
    ]
    first, second = (
        config_for(tmp_path / night, without_items(tables, gone), kind="link-prediction")
        for night, gone in (("mon", {"item 0", "item 5"}), ("tue", {"item 1"}))
    )
    train(first, *nightly, "train.epochs=3")
    with pytest.raises(InputError, match=r"its model\.width is 16, not 8"):
        train(second, *nightly, "model.width=8")
    with pytest.raises(InputError, match=r"its task\.split_seed is 0, not 1"):
        train(second, *nightly, "task.split_seed=1")
    train(second, *nightly, "train.epochs=1", "train.learning_rate=1e-12")

    def rows(config):
        table = pq.read_table(f"{config['output']}/model/rows/input%2Fitem").to_pydict()
        return dict(zip(table["id"], np.array(table["embedding"]), strict=True))

    then, now = rows(first), rows(second)
    assert now.keys() - then.keys() == {"item 0", "item 5"}
    assert max(abs(now[item] - then[item]).max() for item in now.keys() & then.keys()) < 1e-6
    weights = [Trained(config["output"], None).model.state_dict() for config in (first, second)]
    assert all(weights[0][name].allclose(weights[1][name], atol=1e-6) for name in weights[0])
    saved = [(tmp_path / n / "out/model/transforms.json").read_text() for n in ("mon", "tue")]
    assert saved[0] == saved[1]
    started_from = manifest_in(tmp_path / "tue/out")["warm_start"]
    assert started_from == manifest_in(tmp_path / "mon/out")["version"]


def test_the_saved_model_scores_the_test_pairs_as_training_reported(tmp_path):
    """Training draws four negatives an edge. Evaluation has its own count and seed."""
    config = config_for(tmp_path, kind="link-prediction")
    metrics = train(config, *LINKS, "task.negatives=4")
    pairs = pq.read_table(next((tmp_path / "out/predictions").iterdir()))
    scores = distgraph.load(tmp_path / "out").predict(pairs=pairs.select(["src", "dst"]))["score"]
    assert roc_auc_score(pairs["exists"], scores) == pytest.approx(metrics["test"]["auc"])
    assert np.mean(pairs["exists"]) == 0.5
    assert (metrics["protocol"]["eval_negatives"], metrics["protocol"]["split_seed"]) == (1, 0)
