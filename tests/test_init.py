"""`distgraph init` writes a config that trains as it is, and counts what a set would count."""

import gzip

import numpy as np
import pytest
import yaml
from table_files import write_tables
from typer.testing import CliRunner

import distgraph
from distgraph.building.settings import GraphSettings
from distgraph.cli import app
from distgraph.errors import InputError
from distgraph.ingest import samples
from distgraph.schema.graph import Relation
from distgraph.starting.init import init
from distgraph.starting.summary import summarise


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def start(files):
        write_tables("data", files)
        init("data", "run.yaml", "node")
        return yaml.safe_load((tmp_path / "run.yaml").read_text())

    return start


def layers():
    random = np.random.default_rng(0)
    pairs = np.unique(np.sort(random.integers(100, 220, (900, 2))), axis=0)
    texts = (
        "".join(f"{a}\t{b}\n" for a, b in pairs[random.random(len(pairs)) < 0.7]) for _ in "ab"
    )
    names = ("blood.edgelist.gz", "smooth muscle.edgelist.gz")
    return {name: gzip.compress(text.encode()) for name, text in zip(names, texts, strict=True)}


def test_edge_lists_train_under_a_strict_protocol(tmp_path, monkeypatch):
    monkeypatch.chdir(write_tables(tmp_path, layers()))
    shown = CliRunner().invoke(app, ["init", ".", "--node-type", "protein"]).output
    assert "smooth muscle" in shown
    metrics = distgraph.train("run.yaml", "train.epochs=1", progress=False)
    assert metrics["protocol"]["strict"]
    assert sorted(metrics["relations"]) == ["blood", "smooth muscle"]
    assert yaml.safe_load((tmp_path / "run.yaml").read_text())["graph"]["undirected"] is True
    assert "protein__blood__protein" in CliRunner().invoke(app, ["build", "run.yaml"]).output


def test_an_existing_config_is_kept(start, tmp_path):
    (tmp_path / "run.yaml").write_text("mine")
    with pytest.raises(InputError, match="already there"):
        start(layers())
    assert (tmp_path / "run.yaml").read_text() == "mine"


def test_counts_equal_those_of_sets(tmp_path):
    random = np.random.default_rng(1)
    lists = {name: [*map(tuple, random.integers(1, 30, (200, 2)).tolist())] for name in "abc"}
    files = {f"{k}.txt": "".join(f"{a} {b}\n" for a, b in rows) for k, rows in lists.items()}
    summary = summarise(GraphSettings(tables=write_tables(tmp_path, files)))
    sets = {name: set(map(frozenset, rows)) for name, rows in lists.items()}
    for name, rows in lists.items():
        relation, own = Relation("node", name, "node"), sets[name]
        found, overlap = summary.pairs[relation], summary.overlaps[relation]
        assert (found.edges, found.nodes) == (200, len(set().union(*rows)))
        assert found.duplicates == 200 - len(set(rows))
        assert found.loops == sum(a == b for a, b in rows)
        assert found.mirrored == np.mean([(b, a) in rows for a, b in set(rows) if a != b])
        others = {other: pairs for other, pairs in sets.items() if other != name}
        assert overlap.shared == len(own & set().union(*others.values())) / len(own)
        likeness = [(len(own & pairs) / len(own | pairs), other) for other, pairs in others.items()]
        assert (overlap.jaccard, overlap.closest.name) == max(likeness)


def test_a_large_file_is_read_in_part(start, monkeypatch, capsys):
    monkeypatch.setattr(samples, "SAMPLE_TEXT_BYTES", 100)
    start({"a.txt": "".join(f"{i} {i + 1}\n" for i in range(1000, 3000)) + "a broken last line"})
    assert "~2,00" in capsys.readouterr().out


ORDERS = {"order_id": [1, 2], "item_id": [7, 8], "user_id": ["a", "b"], "note": ["x", "y"]}
USERS = {"user_id": ["a", "b"], "age": [3, 4]}
LAYOUTS = {
    "warehouse": (
        {
            "dim_users/0.parquet": USERS,
            "items.csv": "id,price\n7,1\n8,2\n",
            "orders.parquet": ORDERS,
        },
        {"item__orders__user": 2},
    ),
    "usual": ({"edges/a__to__b.csv": "src,dst\n1,2\n"}, {"a__to__b": 1}),
    "usual, other names": ({"edges/a__to__b.csv": "Target,Source\n1,2\n"}, {"a__to__b": 1}),
    "relation column": (
        {"all.tsv": "My export\nTissue\tGene A\tGene B\nlung\tTP53\tMDM2\n007\tTP53\tEGFR\n"},
        {"node__007__node": 1, "node__lung__node": 1},
    ),
    "triples": (
        {"kg.txt": "a1 is a2\na2 is a3\na4 has a1\n"},
        {"node__has__node": 1, "node__is__node": 2},
    ),
    "lists with headers": (
        {"a.csv": "bait,prey\n1,2\n", "b: #.csv": "bait,prey\n2,3\n3,4\n"},
        {"node__a__node": 1, "node__b: #__node": 2},
    ),
    "some lists with headers": (
        {"a.csv": "source,target\n1,2\n", "b.txt": "2 3 {}\n3 4 {}\n", "c.pdf": "?"},
        {"node__a__node": 1, "node__b__node": 2},
    ),
    "nodes and edges": (
        {"nodes.csv": "Id,Label\nx,1\ny,0\n", "edges.csv": "Source,Target\nx,y\n"},
        {"node__edges__node": 1},
    ),
    "pairs by split": ({"train.txt": "1 2\n2 3\n", "dev.txt": "1 3 0\n"}, {"node__to__node": 2}),
    "triples by split": (
        {"train.txt": "a1 is a2\na2 is a3\n", "test.txt": "a1 is a3\n"},
        {"node__is__node": 3},
    ),
    "tables by split": (
        {"train.csv": "user_id,item_id\n1,2\n", "test.csv": "user_id,item_id\n1,3\n"},
        {"user__to__item": 2},
    ),
    "spare separators": ({"a.tsv": "1\t2\t\n2\t3\t\n"}, {"node__a__node": 2}),
    "gatne": ({"train.txt": "r 1 2\nr 2 3\n", "test.txt": "r 1 3 1\n"}, {"node__r__node": 3}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_are_recognised(start, layout):
    files, expected = LAYOUTS[layout]
    graph = start(files)["graph"]
    graph.pop("undirected", None)
    assert distgraph.build(graph.pop("tables"), "store", **graph).edges == expected


@pytest.mark.parametrize(
    ("labels", "kind"),
    [(["x", "y"], "node-classification"), ([0.5, 2], "node-regression"), (None, "link-prediction")],
)
def test_the_task_follows_the_labels(start, capsys, labels, kind):
    users = USERS | ({"label": labels} if labels else {})
    assert start({"users.parquet": users, "orders.parquet": ORDERS})["task"]["kind"] == kind
    assert "id: user_id; numeric feature: age" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("files", "words"),
    [({"a.xlsx": ""}, "holds no tables"), ({"a.txt": "1 2\n3\n"}, "line 2"), ({}, "no folder")],
)
def test_bad_folders_leave_no_config(start, tmp_path, files, words):
    with pytest.raises(InputError, match=words):
        start(files)
    assert not (tmp_path / "run.yaml").exists()


def test_a_sample_is_not_published(start):
    start(layers())
    with pytest.raises(InputError, match="publish=null"):
        distgraph.train("run.yaml", "graph.sample={node: 0.9}", "publish.to=out", progress=False)
