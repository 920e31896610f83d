"""Embedding nodes and edges that training never saw."""

import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from graphs import config_for, shop_tables, train
from link_graphs import multiplex_tables, random_pairs, table
from table_files import snapshot, write_tables
from typer.testing import CliRunner

import distgraph
from distgraph.cli import app
from distgraph.config import load_config
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.job import Controls, work
from distgraph.models import MODELS
from distgraph.nn.group import Group
from distgraph.pipeline import prepare
from distgraph.reporting.events import ignore
from distgraph.sampling import shard
from distgraph.sampling.client import ShardClient
from distgraph.serving.embedding.saved_rows import read_some

ROWS_ONLY = ["deepwalk", "metapath2vec", "mne", "node2vec"]
LINKS = ["task.kind=link-prediction", "task.target=buys", "task.ranked_nodes=0"]
BUYS, SELLS = "edges/user__buys__item.parquet", "edges/shop__sells__item.parquet"


def shop(items=60):
    """With a relation within one type, which has repeats, loops and weights."""
    tables = shop_tables(items)
    src, dst = np.random.default_rng(1).integers(items, size=(2, 2 * items))
    tables["edges/item__like__item.parquet"] = {
        "src": [f"item {n}" for n in src],
        "dst": [f"item {n}" for n in dst],
        "weight": np.arange(2 * items) % 5 + 0.5,
    }
    return {name: pa.table(columns) for name, columns in tables.items()}


def news():
    """Ids that sort between the old ones; edges among new nodes, and among old ones."""
    random = np.random.default_rng(2)
    return {
        "nodes/item.parquet": {
            "id": ["item 3b", "a first", "zebra", "item 3a"],
            "features": list(random.normal(size=(4, 5))),
        },
        "nodes/user.parquet": {"id": [15, -1], "words": list(np.eye(40)[[3, 8]])},
        BUYS: {
            "src": [15, 15, -1, 7, 14, 21, 21],
            "dst": ["item 3b", "item 9", "item 20", "item 3b", "a first", "item 3a", "item 1"],
        },
        SELLS: {"src": [1, 100, 100], "dst": ["item 3b", "item 3a", "item 4"]},
        "edges/item__like__item.parquet": {
            "src": ["item 3a", "item 3b", "item 3a", "item 8"],
            "dst": ["item 3b", "item 3a", "item 3a", "a first"],
            "weight": [2.0, 7.0, 1.0, 3.0],
        },
    }


def joined(old, new):
    return {
        name: pa.concat_tables([pa.table(rows), pa.table(new[name])], promote_options="permissive")
        if name in new
        else rows
        for name, rows in old.items()
    }


def trained_on(folder, tables, model, *overrides, shards=1):
    """In this process, whatever the number of shards."""
    config = config_for(folder, tables, model)
    config["task"] = {"kind": "node-classification"}
    quick = [] if any("task.kind" in o for o in overrides) else ["task.protocols=false"]
    quick += ["train.epochs=1", f"cluster.shards={shards}", *overrides]
    job = prepare(load_config(config, quick), ignore)
    work(job, ShardClient(job.store), Group(), torch.device("cpu"), Controls(ignore))
    return distgraph.load(folder / "out")


def assert_as_in_whole(run, folder, old, new, tolerance=1e-5):
    some = run.embed(write_tables(folder / "new", new))
    whole = run.embed(write_tables(folder / "all", joined(old, new)), whole=True)
    assert some.embeddings
    for kind, rows in some.embeddings.items():
        ids = rows["id"].unique()
        expected = whole.vectors(kind, ids)
        assert np.abs(expected).max() > 0
        assert np.allclose(some.vectors(kind, ids), expected, atol=tolerance)
        assert some.counts[kind]["new"] == whole.counts[kind]["new"]
    for name, rows in some.predictions.items():
        labels = {row["id"]: row["prediction"] for row in whole.predictions[name].to_pylist()}
        expected = [labels[own] for own in rows["id"].to_pylist()]
        assert rows["prediction"].to_pylist() == pytest.approx(expected, abs=1e-4)
    return some


def assert_whole_repeats_export(run, folder):
    again = run.embed(folder / "tables", whole=True)
    for kind, rows in again.embeddings.items():
        ids = rows["id"].unique()
        assert np.allclose(again.vectors(kind, ids), run.embeddings(kind, ids), atol=1e-5)


@pytest.mark.parametrize("task", [[], LINKS], ids=["nodes", "links"])
@pytest.mark.parametrize("model", sorted(MODELS.keys() - {"herec"}))
def test_new_nodes_get_the_vectors_of_a_full_export(tmp_path, model, task):
    # With a fan-out, HAN and MAGNN draw keyed samples in inference too.
    run = trained_on(tmp_path, shop(), model, "train.fanout=2", "graph.undirected=true", *task)
    some = assert_as_in_whole(run, tmp_path, shop(), news())
    items = {row["id"]: row["new"] for row in some.embeddings["item"].to_pylist()}
    assert items == dict.fromkeys(["item 3a", "item 3b", "a first", "zebra"], True) | dict.fromkeys(
        ["item 1", "item 4", "item 8", "item 9", "item 20"], False
    )
    assert ("item" in some.predictions) == (not task)
    assert any("neither features nor edges" in note for note in some.notes) == (model in ROWS_ONLY)


@pytest.mark.parametrize(
    ("model", "overrides", "shards"),
    [
        ("rahmen", [*LINKS, "model.inputs=[ids, structural, motifs]", "task.strict=true"], 3),
        ("rahmen", [*LINKS, "model.inputs=[ids, structural, motifs]", "task.inductive=true"], 1),
        ("r-graphsage", ["graph.precision=half", "graph.weighted=false"], 1),
        ("gcn", ["model.metapaths=[item-user-item]", "train.fanout=2"], 2),
        ("mv-hetgnn", [*LINKS, "task.target=like", "graph.undirected=true"], 2),
    ],
)
def test_views_inputs_and_shards_change_nothing_of_that(tmp_path, model, overrides, shards):
    run = trained_on(tmp_path, shop(), model, *overrides, shards=shards)
    assert_as_in_whole(run, tmp_path, shop(), news())
    assert_whole_repeats_export(run, tmp_path)


def test_motifs_are_counted_again_as_far_as_a_new_edge_changes_them(tmp_path):
    ring = np.arange(60)
    old = {
        "edges/n__a__n.parquet": {
            "src": np.r_[ring, ring[::3]],
            "dst": np.r_[ring + 1, ring[::3] + 2],
        }
    }
    links = ["task.kind=link-prediction", "model.inputs=motifs", "graph.undirected=true"]
    run = trained_on(tmp_path, old, "rahmen", *links, "model.layers=4")
    new = {"edges/n__a__n.parquet": {"src": [99, 99, 5], "dst": [30, 31, 7]}}
    assert_as_in_whole(run, tmp_path, old, new)


def test_weights_and_times_of_new_edges(tmp_path):
    random = np.random.default_rng(0)
    pairs = random_pairs(random, 300, 50)
    columns = {"weight": random.random(len(pairs)), "time": random.permutation(len(pairs))}
    old = {"edges/n__a__n.parquet": table(pairs, **columns)}
    links = ["task.kind=link-prediction", "model.inputs=[ids, motifs]", "graph.undirected=true"]
    run = trained_on(tmp_path, old, "r-graphsage", *links)
    # The first row of an undirected pair gives its weight.
    later = np.array([[70, 3], [3, 70], [70, 9], pairs[0][::-1]])
    new = table(later, weight=[9.0, 0.2, 1.0, 50.0], time=[902, 901, 900, 903])
    assert_as_in_whole(run, tmp_path, old, {"edges/n__a__n.parquet": new})
    with pytest.raises(InputError, match="no column weight"):
        run.embed({"edges": {"n__a__n": table(later)}})


def test_an_edge_task_and_a_node_task_split_by_time(tmp_path):
    random, old = np.random.default_rng(0), shop()
    rated = old | {BUYS: old[BUYS].append_column("label", [random.random(len(old[BUYS]))])}
    run = trained_on(tmp_path / "edges", rated, "gat", "task.kind=edge-regression")
    assert_as_in_whole(run, tmp_path / "edges", rated, news())
    assert_whole_repeats_export(run, tmp_path / "edges")
    items, new = old["nodes/item.parquet"].drop_columns("split"), news()
    old["nodes/item.parquet"] = items.append_column("time", [np.arange(60)])
    new["nodes/item.parquet"]["time"] = [70] * 4
    run = trained_on(tmp_path / "time", old, "mv-hetgnn", "model.inputs=[ids, structural]")
    assert run.metrics["protocol"]["by_time"]
    assert_as_in_whole(run, tmp_path / "time", old, new)
    assert_whole_repeats_export(run, tmp_path / "time")


def without(tables, item):
    """The tables of a graph that lacks the item, and those that bring it back."""
    rest, own = {}, {}
    for name, rows in tables.items():
        cells = [rows[c].to_pylist() for c in ("id", "src", "dst") if c in rows.column_names]
        touched = np.array([item in row for row in zip(*cells, strict=True)])
        rest[name] = rows.filter(~touched)
        own |= {name: rows.filter(touched)} if touched.any() else {}
    return rest, own


def handed_back(folder, tables, item):
    """Embed the item as new, with the run's saved model over a graph that was built without it."""
    rest, own = without(tables, item)
    transforms = str(folder / "out/model")
    distgraph.build(write_tables(folder / "rest", rest), folder / "less", 2, transforms=transforms)
    copy = shutil.copytree(folder / "out", folder / "copy")
    manifest = json.loads((copy / "manifest.json").read_text())
    manifest["graph"] = json.loads((folder / "less/manifest.json").read_text())["fingerprint"]
    (copy / "manifest.json").write_text(json.dumps(manifest))
    found = distgraph.load(copy, folder / "less").embed(write_tables(folder / "own", own))
    assert found.counts["item"]["new"] == 1
    for kind, rows in found.embeddings.items():
        ids = rows["id"].unique()
        exported = distgraph.load(folder / "out").embeddings(kind, ids)
        assert np.allclose(found.vectors(kind, ids), exported, atol=1e-5)
    return found


@pytest.mark.parametrize("model", ["mv-hetgnn", "han", "magnn", "gcn"])
def test_a_node_handed_back_as_new_gets_its_exported_vector_and_label(tmp_path, model):
    tables = {name: rows for name, rows in shop(120).items() if name != SELLS}
    splits = np.where(np.arange(120) % 2, "valid", "train").tolist()
    tables["nodes/item.parquet"] = tables["nodes/item.parquet"].set_column(2, "split", [splits])
    run = trained_on(tmp_path, tables, model, "train.fanout=2", "task.self_training=false")
    # The votes of label propagation are part of the exported vectors.
    assert run.metrics["label_propagation"]["used"]
    labels = handed_back(tmp_path, tables, "item 7").predictions["item"].to_pylist()
    exported = pq.read_table(tmp_path / "out/predictions/item").to_pylist()
    assert {(row["id"], row["prediction"]) for row in labels} < {
        (row["id"], row["prediction"]) for row in exported
    }


@pytest.mark.parametrize("model", ["rahmen", "hgt", "gatne"])
def test_so_does_one_with_held_out_edges(tmp_path, model):
    tables = {name: rows for name, rows in shop().items() if name != SELLS}
    splits = np.resize(["train", "train", "test", "train", "valid"], len(tables[BUYS]))
    tables[BUYS] = tables[BUYS].append_column("split", [splits])
    trained_on(tmp_path, tables, model, *LINKS)
    found = handed_back(tmp_path, tables, tables[BUYS]["dst"][2].as_py())
    assert any("whose split is valid or test" in note for note in found.notes)


def test_each_of_several_tasks_labels_new_nodes(tmp_path):
    tables = shop()
    tables["nodes/user.parquet"] = tables["nodes/user.parquet"].append_column(
        "label", [np.linspace(0, 5, 30)]
    )
    tasks = (
        "{kind: {kind: node-classification, target: item, protocols: false},"
        " age: {kind: node-regression, target: user}}"
    )
    run = trained_on(tmp_path, tables, "r-gcn", "task.kind=multi-task", f"task.tasks={tasks}")
    some = assert_as_in_whole(run, tmp_path, tables, news())
    assert some.predictions.keys() == {"kind.item", "age.user"}
    assert some.predictions.keys() == {p.name for p in (tmp_path / "out/predictions").iterdir()}


def test_a_model_of_rows_folds_new_nodes_in_or_refuses(tmp_path):
    run = trained_on(tmp_path / "a", multiplex_tables(), "deepwalk", "task.kind=skip-gram")
    new = {
        "n__a__n": {"src": [500, 500, 501], "dst": [3, 501, 502]},
        "n__b__n": {"src": [9], "dst": [500]},
    }
    found = run.embed({"edges": new})
    assert np.allclose(found.vectors("n", [500])[0], run.embeddings("n", [3, 9]).mean(0))
    assert np.array_equal(found.vectors("n", [3]), run.embeddings("n", [3]))
    with pytest.raises(InputError, match="herec learns rows for each node and metapath"):
        trained_on(tmp_path / "b", shop(), "herec").embed(write_tables(tmp_path / "new", news()))


@pytest.mark.parametrize("kind", ["link-prediction", "skip-gram"])
def test_only_the_neighbourhood_is_read(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("distgraph.inference.saved_model.GROUP_NUMBERS", 16 * 10)
    chain = {"edges/n__a__n.parquet": {"src": np.arange(300), "dst": np.arange(1, 301)}}
    links = [f"task.kind={kind}", "task.ranked_nodes=0", "graph.undirected=true"]
    trained_on(tmp_path, chain, "rahmen", *links, "model.inputs=ids", "train.steps_per_epoch=1")
    rows, groups, derive, read = [], [], shard.derive_lists, pq.ParquetFile.read_row_group
    monkeypatch.setattr(shard, "derive_lists", lambda *a: rows.extend(a[-1]) or derive(*a))
    monkeypatch.setattr(
        pq.ParquetFile, "read_row_group", lambda *a, **k: groups.append(a[1]) or read(*a, **k)
    )
    distgraph.load(tmp_path / "out").embed({"edges": {"n__a__n": {"src": [900], "dst": [205]}}})
    assert {205} <= set(rows) <= {204, 205, 206}
    assert set(groups) == {20}


def test_saved_rows_are_found_in_the_parts_of_several_workers(tmp_path):
    values = np.random.default_rng(0).random((23, 2), np.float32)
    for rank in range(3):
        part = pa.table({"embedding": list(values[rank::3])})
        pq.write_table(part, tmp_path / f"part-{rank}.parquet", row_group_size=3)
    nodes, found = np.array([22, -1, 4, 0, 4, 20], np.int32), np.zeros((6, 2), np.float32)
    read_some(Place.at(tmp_path), 23, nodes, found)
    assert np.array_equal(found, values[nodes] * (nodes >= 0)[:, None])
    (tmp_path / "part-2.parquet").unlink()
    with pytest.raises(FileNotFoundError):
        read_some(Place.at(tmp_path), 23, nodes, found)


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    """A run on files and columns with names of their own, one of them by its full path."""
    folder = tmp_path_factory.mktemp("mapped")
    items, buys = (shop()[name].to_pandas() for name in ("nodes/item.parquet", BUYS))
    items = items.assign(price=np.arange(60.0), hue=["red", "blue"] * 30).drop(columns="features")
    files = {
        "products.csv": items.rename(columns={"id": "sku", "label": "genre"}).to_csv(index=False),
        "orders.csv": buys.rename(columns={"src": "who", "dst": "sku"}).to_csv(index=False),
    }
    config = config_for(folder, files, "r-graphsage")
    config["graph"] |= {
        "nodes": {"item": {"path": "products.csv", "columns": {"id": "sku", "label": "genre"}}},
        "edges": {
            "user__buys__item": {
                "path": str(folder / "tables/orders.csv"),
                "columns": {"src": "who", "dst": "sku"},
            }
        },
    }
    train(config, "train.epochs=1")
    return folder / "out"


PRODUCTS, ORDERS = "sku,price,hue\nfresh,3,red\n", "who,sku\n7,fresh\n1,fresh\n"
NEW_FILES = {"products.csv": PRODUCTS, "orders.csv": ORDERS}


def test_the_command_reads_the_runs_layout_and_python_takes_frames(tmp_path, mapped):
    new = write_tables(tmp_path / "new", NEW_FILES)
    arguments = ["embed", str(mapped), new, "--out", str(tmp_path / "vectors")]
    for _ in range(2):
        assert "item: 1 new and 0 known" in CliRunner().invoke(app, arguments).output
    [row] = pq.read_table(tmp_path / "vectors/embeddings/item").to_pylist()
    [label] = pq.read_table(tmp_path / "vectors/predictions/item").to_pylist()
    record = json.loads((tmp_path / "vectors/embedded.json").read_text())
    run = distgraph.load(mapped)
    assert (row["id"], row["new"], label["id"], record["version"]) == (
        "fresh",
        True,
        "fresh",
        run.version,
    )
    items = pd.DataFrame({"sku": ["fresh"], "price": [3], "hue": ["red"]})
    edges = {"user__buys__item": pa.table({"src": [7, 1], "dst": ["fresh"] * 2})}
    given = run.embed({"nodes": {"item": items}, "edges": edges})
    assert given.embeddings["item"].to_pylist() == [row]
    alone = run.embed({"nodes": {"item": items}})
    assert not np.allclose(alone.vectors("item", ["fresh"]), row["embedding"])
    assert CliRunner().invoke(app, [*arguments[:-1], str(tmp_path / "one.parquet")]).exit_code == 0
    assert pq.read_table(tmp_path / "one.parquet").to_pylist() == [{"type": "item"} | row | label]
    before = snapshot(mapped)
    with pytest.raises(InputError, match="did not write"):
        given.write(str(mapped))
    assert snapshot(mapped) == before


def test_a_whole_graph_is_read_by_the_runs_mapping_but_never_from_its_files(tmp_path, mapped):
    old = {name: (mapped.parent / "tables" / name).read_text() for name in NEW_FILES}
    products = pd.read_csv(mapped.parent / "tables/products.csv")[["sku", "price", "hue"]]
    old["products.csv"] = products.to_csv(index=False)
    files = {name: old[name] + rows.partition("\n")[2] for name, rows in NEW_FILES.items()}
    run = distgraph.load(mapped)
    whole = run.embed(write_tables(tmp_path / "all", files), whole=True)
    some = run.embed(write_tables(tmp_path / "new", NEW_FILES))
    assert whole.counts == {"item": {"new": 1, "known": 60}}
    assert np.allclose(whole.vectors("item", ["fresh"]), some.vectors("item", ["fresh"]), atol=1e-5)


def test_edges_that_touch_no_embedded_type_say_so(tmp_path):
    tables = shop() | {"edges/user__knows__user.parquet": {"src": [0], "dst": [7]}}
    found = trained_on(tmp_path, tables, "han").embed(
        {"edges": {"user__knows__user": {"src": [7], "dst": [14]}}}
    )
    assert (found.embeddings, found.predictions) == ({}, {})
    assert found.notes == ["The model embeds item. None is new or has a new edge."]


@pytest.mark.parametrize(
    "mapping", [[], ["graph.edges={node__*__node: {path: '*.txt', names: [src, dst]}}"]]
)
def test_a_run_on_edge_lists_takes_more_of_them(tmp_path, mapping):
    lines = "".join(f"P{n} P{(n * 7 + 1) % 40}\n" for n in range(40))
    links = ["task.kind=link-prediction", "task.ranked_nodes=0", *mapping]
    run = trained_on(tmp_path, {"lung.txt": lines, "gut.txt": lines[6:]}, "rahmen", *links)
    found = run.embed(write_tables(tmp_path / "new", {"lung.txt": "Q1 P3\nP5 Q1\n"}))
    usual = run.embed({"edges": {"node__lung__node": {"src": ["Q1", "P5"], "dst": ["P3", "Q1"]}}})
    assert found.counts == {"node": {"new": 1, "known": 2}}
    assert found.embeddings == usual.embeddings
    assert any("taken from the edges: 1, such as 'Q1'" in note for note in found.notes)


def test_rows_that_are_no_training_edges_are_left_out(tmp_path, mapped):
    orders = "who,sku,split,exists\n7,fresh,train,1\n21,fresh,test,0\n"
    orders += "14,fresh,test,1\n14,fresh,train,1\n"
    found, plain = (
        distgraph.load(mapped).embed(
            write_tables(tmp_path / name, {"products.csv": PRODUCTS, "orders.csv": rows})
        )
        for name, rows in (("a", orders), ("b", "who,sku\n7,fresh\n"))
    )
    assert found.embeddings["item"] == plain.embeddings["item"]
    assert sum("left out 1 rows" in note for note in found.notes) == 3


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"nodes/itme.csv": "id\n1\n"}, "no node type 'itme'. Did you mean 'item'"),
        ({"edges/user__bys__item.csv": "src,dst\n7,x\n"}, "no relation .*'user__buys__item'"),
        ({"products.csv": "sku,price\nfresh,3\n"}, "no column hue, which the model reads"),
        ({"products.csv": "sku,price,hue\nfresh,,red\n"}, "row 1.*price"),
        ({"products.csv": PRODUCTS + "item 5,3,red\n"}, "row 2.*already has the node 'item 5'"),
        ({"products.csv": PRODUCTS + "fresh,4,red\n"}, "row 2.*'fresh' is listed twice"),
        ({"orders.csv": "who,sku\n7,item 1\n7,ghost\n"}, "row 2.*'ghost' is neither"),
        ({"orders.csv": "who,sku\nann,item 1\n"}, "'ann' is not an integer"),
        ({"orders.csv": "who,sku\n007,item 1\n"}, "'007' is not an integer"),
        ({"oders.csv": ORDERS}, "holds none of the run's tables"),
    ],
)
def test_bad_tables_are_refused(tmp_path, mapped, files, message):
    with pytest.raises(InputError, match=message):
        distgraph.load(mapped).embed(write_tables(tmp_path, files))


def test_a_whole_graph_may_lose_nodes_but_no_table(tmp_path):
    run, tables = trained_on(tmp_path, shop(), "gcn", "model.inputs=ids"), shop()
    tables[SELLS] = pa.concat_tables([tables[SELLS], pa.table({"src": [0], "dst": ["item 2"]})])
    rest, _ = without(tables, "item 0")
    found = run.embed(write_tables(tmp_path / "rest", rest), whole=True)
    assert found.counts["item"] == {"new": 0, "known": 59}
    del rest[SELLS]
    with pytest.raises(InputError, match="lack the node type 'shop'"):
        run.embed(write_tables(tmp_path / "less", rest), whole=True)
