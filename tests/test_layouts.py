"""Every layout gives the graph that the same rows give as ordinary tables."""

import gzip
import hashlib
import tempfile
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from table_files import (
    assert_same_store,
    build,
    notes,
    stored_edges,
    stored_features,
    upload,
    write_tables,
)

import distgraph
from distgraph.building.build import build_store
from distgraph.building.settings import GraphSettings
from distgraph.building.survey import survey
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.ingest import stamps
from distgraph.ingest.folders import table_files
from distgraph.ingest.mapping import TableSettings as T
from distgraph.ingest.table import Table
from distgraph.settings import parse_section
from distgraph.store.crew import InProcess

LIST = {"n__to__n": T(path="a.txt", names=["src", "dst", "weight"])}
EVENTS = {"u__*__i": T(path="events.csv", columns={"relation": "kind"})}


def same_graph(store, tmp_path, tables):
    return store.manifest.fingerprint == build(tmp_path / "clean", tables).manifest.fingerprint


def pairs(store):
    return {
        relation.name: [edge[:2] for edge in stored_edges(store, number)]
        for number, relation in enumerate(store.schema.relations)
    }


def test_a_warehouse_is_mapped_by_the_config(tmp_path):
    users = {"id": [9, 8], "User_Id": ["a", "b"], "churned": [1, 0], "age": [5, 6], "pin": [1, 2]}
    files = {
        "dim/users/part-0.snappy.parquet": users,
        "dim/users/_SUCCESS": "",
        "orders/fold=test/day=1/000000_0": {"who": ["a"], "sku": [7], "n": [2], "split": [3]},
        "orders/fold=train/day=1/000000_0": {"who": ["b"], "sku": [8], "n": [1], "split": [4]},
        "unrelated.xlsx": "",
    }
    url = upload(write_tables(tmp_path / "files", files), f"memory://{tmp_path.name}")
    columns = {"src": "who", "dst": "SKU", "weight": "n", "split": "fold"}
    section = {
        "tables": f"{url}/dim",
        "store": str(tmp_path / "store"),
        "nodes": {
            "user": {
                "path": "users",
                "columns": {"id": "user_id", "label": "churned"},
                "ignore": ["pin"],
            }
        },
        "edges": {"user__buys__item": {"path": f"{url}/orders", "columns": columns}},
    }
    store = build_store(parse_section(section, GraphSettings, "graph"), 1)
    clean = {
        "nodes/user.csv": "id,label,age\na,1,5\nb,0,6\n",
        "edges/user__buys__item.csv": "src,dst,weight,split\na,7,2,test\nb,8,1,train\n",
    }
    assert same_graph(store, tmp_path, clean)


def test_one_column_may_have_two_roles_and_a_new_mapping_rebuilds(tmp_path):
    files = {"edges/n__to__n.parquet": {"a": [1], "b": [2]}, "edges/n__other__n.csv": ""}
    store = build(tmp_path, files, edges={"n__to__n": T(columns={"src": "a", "dst": "b"})})
    assert stored_edges(store) == [(1, 2, 0)]
    assert "n__other__n.csv was not read" in notes(store)
    columns = {"src": "b", "dst": "a", "weight": "b"}
    assert stored_edges(build(tmp_path, edges={"n__to__n": T(columns=columns)})) == [(2, 1, 0, 2)]


@pytest.mark.parametrize(
    "text",
    [
        "007\t7\t0.5\n7\t8\t2",
        "\ufeff007,7,0.5\r\n7,8,2\r\n",
        "007;7;0.5;\r\r7;8;2;\r",
        "  007   7\t0.5 \n \n7 8 2\n",
        '"007" "7" 0.5\n"7" "8" 2\n',
        "007, 7, 0.5\n,,\n7, 8, 2,\n",
        "007 | 7 | 0.5\n7 | 8 | 2\n",
        "# Nodes: 3\n#FromNodeId\tToNodeId\tw\n007\t7\t0.5\n% more\n7\t8\t2\n# end",
        "Interactions in blood\n\n007\t7\t0.5\n7\t8\t2\n",
        "Source Target Weight\n007 7 0.5\n7 8 2\n",
        "gene_a,gene_b,score\n007,7,0.5\n7,8,2\n",
    ],
)
def test_ordinary_edge_lists_give_the_clean_edges(tmp_path, text):
    store = build(tmp_path, {"a.txt": text}, edges=LIST)
    assert stored_edges(store) == [("007", "7", 0, 0.5), ("7", "8", 1, 2)]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("sp|P1|X sp|P2|Y\nsp|P2|Y sp|P3|Z\n", ("sp|P1|X", "sp|P2|Y")),
        ("Apollo 13\t5\nToy Story\t6\n", ("Apollo 13", 5)),
        ("Ann Lee,Bo Ek\nBo Ek,Cy Fu\n", ("Ann Lee", "Bo Ek")),
        ("gene1 gene2\ngene3 gene4\n", ("gene1", "gene2")),
        ("from to\nto where\n", ("from", "to")),
        ("0 1\n1 2\n", (0, 1)),
    ],
)
def test_a_first_edge_is_not_a_header(tmp_path, text, first):
    edges = stored_edges(build(tmp_path, {"a.txt": text}, edges=LIST))
    assert len(edges) == 2
    assert [*map(str, edges[0][:2])] == [*map(str, first)]


def test_doubt_about_the_first_line_is_told_and_can_be_settled(tmp_path):
    assert "read 'bait prey' as a row" in notes(build(tmp_path, {"a.txt": "bait prey\ncat dog\n"}))
    for skip, expected in ((0, [("#a", "b"), ("1", "2")]), (1, [(1, 2)])):
        edges = {"n__to__n": replace(LIST["n__to__n"], skip=skip, comments=False)}
        assert pairs(build(tmp_path, {"a.txt": "#a b\n1 2\n"}, edges=edges)) == {"to": expected}


WORDS = st.text("07aZé_.#", min_size=1, max_size=4)


@given(
    st.lists(st.tuples(WORDS, WORDS), min_size=1),
    st.sampled_from(["\t", " ", "  ", ",", ", ", ";"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_edge_lists_are_read_as_written(rows, separator, ending):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a.txt")
        path.write_bytes(ending.join(map(separator.join, rows)).encode())
        settings = T(names=["src", "dst"], skip=0, comments=False)
        table = Table(table_files(Place.at(path), settings), ("src", "dst"), 100)
        (batch,) = table.batches(["src", "dst"])
    cells = [[cell.strip() for cell in column.to_pylist()] for column in batch.columns.values()]
    assert list(zip(*cells, strict=True)) == rows


def test_titles_and_lines_of_spaces_lose_no_row(tmp_path):
    text = "My edges,\nsrc,dst\n" + LONG.replace(" ", ",") + "  \n5,1\n"
    store = build(tmp_path, {"edges/n__to__n.csv": text})
    assert store.manifest.relations[0].count == 120_000
    assert "skipped 'My edges,' as a title" in notes(store)


def test_a_folder_of_edge_lists_needs_no_mapping(tmp_path):
    files = {"blood.edgelist.gz": gzip.compress(b"1\t2\n2\t3\n"), "lung.txt": "3 1 4\n"}
    clean = {
        "edges/node__blood__node.csv": "src,dst\n1,2\n2,3\n",
        "edges/node__lung__node.csv": "src,dst,weight\n3,1,4\n",
    }
    assert same_graph(build(tmp_path, files | {"README.md": "Hello"}), tmp_path, clean)


def test_gatne_layout(tmp_path):
    files = {
        "train.txt": "1 10 20\nb 20 30\n",
        "valid.txt.gz": gzip.compress(b"1 10 30 0\n"),
        "test.txt": "1 30 20 1\n",
        "feature.txt": "3 2\n10 0.5 1\n20 2 3\n30 4 5\n",
    }
    header = "src,dst,split,exists\n"
    clean = {
        "nodes/node.csv": "id,x,y\n10,0.5,1\n20,2,3\n30,4,5\n",
        "edges/node__1__node.csv": f"{header}10,20,train,1\n10,30,valid,0\n30,20,test,1\n",
        "edges/node__b__node.csv": f"{header}20,30,train,1\n",
    }
    store = build(tmp_path, files)
    assert stored_features(store, "node")[10] == [0.5, 1]
    assert same_graph(store, tmp_path, clean)


@pytest.mark.parametrize("memory", ["1MiB", None])
def test_a_relation_column_divides_a_table(tmp_path, memory):
    random = np.random.default_rng(0)
    src, dst, kind = random.integers(0, [[50], [70], [5]], (3, 20_000))
    files = {
        f"events/{n}.parquet": {"src": src[rows], "dst": dst[rows], "kind": kind[rows]}
        for n, rows in enumerate(np.split(np.arange(len(src)), 2))
    }
    table = T(path="events", columns={"relation": "kind"})
    edges = {"u__*__i": table, "s__4__i": table}
    clean = {
        f"edges/{'uuuus'[k]}__{k}__i.parquet": {"src": src[kind == k], "dst": dst[kind == k]}
        for k in range(5)
    }
    store = build(tmp_path, files, edges=edges, memory=memory)
    assert same_graph(store, tmp_path, clean)
    estimate = survey(GraphSettings(tables=str(tmp_path / "tables"), edges=edges), 1).manifest
    assert [r.count for r in estimate.relations] == [r.count for r in store.manifest.relations]


def test_divided_tables_can_be_sent_to_other_processes(tmp_path):
    class Copying(InProcess):
        in_process = False

        def map(self, task, items):
            return [copied(copied(task)(copied(item))) for item in items]

    def copied(value):
        return cloudpickle.loads(cloudpickle.dumps(value))

    text = "src,dst,kind\n" + "".join(f"{i},{i % 9},r{i % 3}\n" for i in range(99))
    here = build(tmp_path, {"events.csv": text}, edges=EVENTS, sample=0.8)
    settings = GraphSettings(
        tables=str(tmp_path / "tables"), store=str(tmp_path / "sent"), edges=EVENTS, sample=0.8
    )
    assert_same_store(build_store(settings, 1, executor=Copying()), here)


def test_a_sample_is_the_graph_among_some_nodes(tmp_path):
    src, dst = np.random.default_rng(0).integers(0, [[2000], [30]], (2, 5000)).tolist()
    files = {
        "nodes/u.parquet": {"id": [str(i) for i in range(2000)], "x": np.arange(2000) / 2},
        "edges/u__to__i.parquet": {"src": src, "dst": dst},
    }
    small, large = (build(tmp_path / str(s), files, sample={"u": s}) for s in (0.1, 0.3))
    kept = set(small.ids("u").to_pylist())
    assert 150 < len(kept) < 250
    assert kept < set(large.ids("u").to_pylist())
    assert stored_features(small, "u") == {node: [int(node) / 2] for node in kept}
    among = sorted((str(a), b) for a, b in zip(src, dst, strict=True) if str(a) in kept)
    assert pairs(small) == {"to": among}
    assert "keeps only 10% of u" in notes(small)


def test_a_sample_never_replaces_the_whole_graph(tmp_path):
    build(tmp_path, {"a.txt": "1 2\n"})
    with pytest.raises(InputError, match="another store"):
        build(tmp_path, sample=0.99)


@pytest.mark.parametrize("hashed_bytes", [0, stamps.HASHED_BYTES])
def test_the_manifest_lists_checksums(tmp_path, monkeypatch, hashed_bytes):
    monkeypatch.setattr(stamps, "HASHED_BYTES", hashed_bytes)
    files = {"nodes/n.csv": b"id\n1\n2\n", "edges/n__to__n/0.csv": b"src,dst\n1,2\n"}
    assert [(f.name, f.size, f.checksum) for f in build(tmp_path, files).manifest.inputs] == [
        (name, len(content), f"sha256:{hashlib.sha256(content).hexdigest()}")
        for name, content in files.items()
    ]


LONG = "".join(f"{i} {i + 1}\n" for i in range(1, 120_000))
MANY = "src,dst,kind\n" + "".join(f"1,2,r{i}\n" for i in range(3000))
TABLE = {"e.csv": "a,b\n1,\n"}


def mapped(**settings):
    return {"edges": {"n__to__n": T(**{"path": "e.csv"} | settings)}}


CASES = {
    "unknown header": ({"a.txt": "bait prey\n1 2\n3 4\n"}, {}, "line 1|unlike|skip: 1"),
    "header over names": ({"a.txt": "a b w\nx y 1\ny z 2\n"}, {}, "line 1|skip: 1"),
    "reversed header": ({"a.txt": "target source\n1 2\n"}, {}, "unlike"),
    "title like an edge": ({"a.txt": "My edges\n\ncat dog\ndog elk\n"}, {}, "line 1|unlike"),
    "after a line of spaces": (
        {"e.csv": "src,dst\n" + LONG.replace(" ", ",") + "  \n,5\n"},
        mapped(),
        "row 120001 (line 120002)|missing",
    ),
    "size line": ({"a.txt": "3 3 2\n1 2\n2 4\n"}, {}, "unlike"),
    "hashtag first": ({"a.txt": "#py #js\njs py\n"}, {}, "line 1|comments: false"),
    "hashtag later": ({"a.txt": LONG + "#py 3\n"}, {}, "line 120000|comments: false"),
    "short row": ({"a.txt": "# x\n" + LONG + "5\n"}, {}, "line 120001|2 cells"),
    "footer": ({"a.txt": "1 2\n2 3\n3 4\nTotal 3\n"}, {}, "line 4|footer"),
    "joined files": ({"a.txt": "src dst\n1 2\nsrc dst\n2 3\n"}, {}, "line 3|header"),
    "decimal comma": ({"a.txt": "\n1 2 0,5\n2 3 1,5\n"}, {}, "line 2|'0,5'"),
    "one column": ({"a.txt": "1\n2\n"}, {}, "too few cells"),
    "long id": ({"a.txt": f"1 2\n2 {'3' * 5000}\n"}, {}, "line 2|4,096 bytes"),
    "long line": ({"a.txt": "1 " * 2**20}, {}, "megabyte"),
    "no rows": ({"a.txt": "# nothing\n"}, {}, "no edges"),
    "no relation": ({"events.csv": "src,dst,kind\n1,2,a\n1,2,\n"}, {"edges": EVENTS}, "row 2|kind"),
    "relation's case": ({"events.csv": "src,dst,kind\n1,2,a\n1,2,A\n"}, {"edges": EVENTS}, "'A'"),
    "many relations": ({"events.csv": MANY}, {"edges": EVENTS}, "2,048 relations"),
    "row of a relation": (
        {"events.csv": "src,dst,kind\n1,2,a\n1,2,b\n,2,a\n"},
        {"edges": EVENTS},
        "events.csv, row 3 (line 4)|missing",
    ),
    "absent relation": (
        {"events.csv": "src,dst,kind\n1,2,buy\n"},
        {"edges": {"u__buys__i": EVENTS["u__*__i"]}},
        "'buys'|Did you mean 'buy'",
    ),
    "star on a file": (TABLE, {"edges": {"n__*__n": "e.csv"}}, "relation: type"),
    "mapped column": (TABLE, mapped(columns={"src": "a", "dst": "b"}), "column b (dst)|missing"),
    "backwards": (TABLE, mapped(columns={"a": "src", "b": "dst"}), "role comes first"),
    "misspelt role": (TABLE, mapped(columns={"wieght": "a"}), "'weight'"),
    "no path": (TABLE, mapped(path="f.csv"), "no|f.csv|graph.tables"),
    "needs a mapping": (TABLE | {"f.csv": "id\n1\n"}, {"edges": None}, "distgraph init"),
    "many columns": ({"e.csv": "src,dst" + ",x" * 20_000}, mapped(), "20,000"),
    "sampled type": ({"a.txt": "1 2\n"}, {"sample": {"m": 0.5}}, "no node type 'm'"),
}


@pytest.mark.parametrize("case", CASES)
def test_unclear_input_is_refused(tmp_path, case):
    files, settings, expected = CASES[case]
    with pytest.raises(InputError) as refusal:
        build(tmp_path, files, **{"edges": LIST} | settings)
    for words in expected.split("|"):
        assert words in str(refusal.value)


def test_a_list_with_two_separators_is_refused_but_names_may_hold_spaces(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.txt").write_text("1 2,x\n2 3,x\n3 4,y\n")
    with pytest.raises(InputError, match="both spaces and ','"):
        distgraph.build(tmp_path / "in", tmp_path / "store")
    (tmp_path / "in/a.txt").write_text("gene 1,gene 2\ngene 2,gene 3\ngene 3,gene 4\n")
    assert distgraph.build(tmp_path / "in", tmp_path / "store").nodes == {"node": 4}
