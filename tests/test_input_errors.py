"""Bad input gives one message that names the place and the cause, and leaves nothing behind."""

import datetime
import gzip

import numpy as np
import pytest
from table_files import build

from distgraph.errors import InputError
from distgraph.ingest import nodes

CSV, PARQUET = "edges/n__to__n.csv", "edges/n__to__n.parquet"
LINK = {CSV: "src,dst\na,b\n"}
LONG = "src,dst\n" + "".join(f"{i},{i * 7919}\n" for i in range(5000))


def node_csv(text):
    return {"nodes/n.csv": text, **LINK}


def node_features(*values):
    return {"nodes/n.parquet": {"id": ["a", "b"], "x": list(values)}, **LINK}


CASES = {
    "empty id": ({CSV: "src,dst\n1,2\n,3\n"}, "n__to__n.csv, row 2 (line 3), column src|missing"),
    "after blank lines": ({CSV: "\nsrc,dst\n\n1,2\n3, \n"}, "line 5|column dst|missing"),
    "NaN id": ({PARQUET: {"src": [1, np.nan], "dst": [2, 3]}}, ".parquet, row 2, column src|NaN"),
    "null id": ({PARQUET: {"src": ["a", None], "dst": ["b", "c"]}}, "row 2|missing"),
    "fractional id": ({PARQUET: {"src": [1.5], "dst": [2]}}, "1.5 is not an id"),
    "rounded id": ({PARQUET: {"src": [2.0**53], "dst": [2]}}, "lost digits"),
    "date id": ({PARQUET: {"src": [datetime.date.min], "dst": [2]}}, "column src|integers or text"),
    "unknown id": (
        {"nodes/n.csv": "id\na\nb\n", CSV: "src,dst,split\na,b,train\na,ghost,train\nb,a,test\n"},
        "row 2|'ghost'|nodes/n.csv|graph.unknown_ids=drop|--unknown-ids drop",
    ),
    "padded id": ({"nodes/n.parquet": {"id": [7]}, CSV: "src,dst\n7,007\n"}, "'007'"),
    "duplicate id": (node_csv("id\na\nb\na\n"), "row 3|row 1|'a'|duplicate"),
    "NaN feature": (node_features([0.5, np.nan], [1, 1]), "n 'a'|column x|graph.missing_features"),
    "infinite feature": (node_features([1, 1], [np.inf, 1]), "n 'b'|column x|infinite"),
    "null vector": (node_features(None, [1.0]), "n 'a'|missing"),
    "NA feature": (node_csv("id,x\na,1\nb,NA\nc,NA\n"), "n 'b'|missing"),
    "ragged vector": (node_features([1, 2], [1]), "row 2|length 1|length 2"),
    "ragged text vector": (node_csv('id,x\na,"[1,2]"\nb,"[1,2,3]"\n'), "row 2|length 3"),
    "overflow": (node_features([1, 1], [1, 1e39]), "row 2|1e+39|float32"),
    "stray word": (node_csv("id,x\na,oops\nb,1\n"), "row 1|column x|'oops'"),
    "stray element": (node_csv("id,x\na,[1 2]\nb,[3 oops]\n"), "row 2|'oops'"),
    "decimal comma": (node_csv("id;x\na;0,5\nb;1,5\n"), "'0,5'|decimal point"),
    "currency": (node_csv("id,x\na,$5\nb,$6\n"), "'$5'"),
    "unquoted vector": (node_csv("id,x\na,[1, 2]\n"), "line 2|quotes"),
    "bad split": (node_csv("id,split\na,train\nb,holdout\n"), "row 2|'holdout'|valid"),
    "numeric split": ({PARQUET: {"src": [1], "dst": [2], "split": [0]}}, "0 is not a split"),
    "bad exists": ({CSV: "src,dst,exists\na,b,maybe\n"}, "'maybe'"),
    "unsaid exists": ({CSV: "src,dst,split,exists\na,b,test,\n"}, "column exists"),
    "negative weight": ({CSV: "src,dst,weight\na,b,-1\n"}, "column weight|'-1'"),
    "empty weight": ({CSV: "src,dst,weight\na,b,\n"}, "column weight|empty cell"),
    "no folder": ({}, "no folder"),
    "no edge table": ({"nodes/n.csv": "id\na\n"}, "no edge tables"),
    "no edge rows": ({CSV: "src,dst\n"}, "n__to__n has no edges"),
    "no node rows": (node_csv("id\n"), "n.csv has no rows"),
    "bad name": ({"edges/n_to_n.csv": "src,dst\n1,2\n"}, "n_to_n.csv|<src>__<relation>__<dst>"),
    "unknown ending": ({"edges/a__b__c.xlsx": "", **LINK}, "a__b__c.xlsx|.parquet"),
    "two of a table": ({PARQUET: {"src": [1], "dst": [2]}, **LINK}, "both the table"),
    "type in two cases": ({"nodes/N.csv": "id\na\nb\n", **LINK}, "'N'|'n'"),
    "empty folder": ({"nodes/n/_SUCCESS": "", **LINK}, "holds no Parquet"),
    "delta table": ({"nodes/n/_delta_log/0.json": "", **LINK}, "Delta"),
    "parts differ": (
        {"nodes/n/0.csv": "id,x\na,1\n", "nodes/n/1.csv": "id\nb\n", **LINK},
        "0.csv|1.csv|column x",
    ),
    "label types differ": (
        {f"nodes/n/{i}.parquet": {"id": [i], "label": [x]} for i, x in (("a", 1), ("b", "x"))}
        | LINK,
        "column label|one type",
    ),
    "missing column": ({CSV: "source,target\n1,2\n"}, "no column src|'source'"),
    "title": ({CSV: "Edges,2024\nsrc,dst\n1,2\n"}, "'edges'|title|skip"),
    "repeated column": ({CSV: "src,dst,SRC\n1,2,3\n"}, "two columns named 'src'"),
    "second header": ({CSV: "src,dst\n1,2\nsrc,dst\n3,4\n"}, "line 3|repeats the header"),
    "endless header": ({CSV: "src,dst," + "x" * 200_000}, "cannot be read as CSV"),
    "short row": ({CSV: LONG + "5\n"}, "line 5002|2 cells"),
    "open quote": ({CSV: 'src,dst,note\n1,2,"a\n3,4,b\n'}, "row 1|never closes"),
    "open quote in an id": ({CSV: 'src,dst\n1,"2\n3,4"\n'}, "row 1|quote"),
    "empty CSV": ({CSV: ""}, "is empty"),
    "empty Parquet": ({PARQUET: ""}, "cannot be read as Parquet"),
    "corrupt Parquet": ({PARQUET: "src,dst\n1,2\n"}, "cannot be read as Parquet"),
    "cut gzip": ({f"{CSV}.gz": gzip.compress(LONG.encode())[:-2000]}, "cannot be read as CSV"),
    "UTF-16": ({CSV: "src,dst\n1,2\n".encode("utf-16")}, "UTF-8"),
    "Latin-1 far down": ({CSV: (LONG + "é,2\n").encode("latin-1")}, "UTF-8"),
}


@pytest.mark.parametrize("case", CASES)
def test_bad_tables_are_refused(tmp_path, case):
    tables, expected = CASES[case]
    with pytest.raises(InputError) as refusal:
        build(tmp_path, tables)
    for words in expected.split("|"):
        assert words in str(refusal.value)
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"shards": 65536}, "65535"),
        ({"shards": 0}, "0 shards"),
        ({"memory": "2"}, "graph.memory"),
        ({"memory": "1KiB"}, "1MiB"),
    ],
)
def test_bad_settings_are_refused(tmp_path, arguments, expected):
    with pytest.raises(InputError, match=expected):
        build(tmp_path, LINK, **arguments)


@pytest.mark.parametrize("tables", [LINK, node_csv("id\na\nb\n")])
def test_too_many_nodes_are_refused(tmp_path, monkeypatch, tables):
    monkeypatch.setattr(nodes, "MAX_NODES", 1)
    with pytest.raises(InputError, match="more than 1 nodes"):
        build(tmp_path, tables)
