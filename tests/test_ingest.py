import gzip
import tempfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table_files import (
    build,
    notes,
    stored_edges,
    stored_features,
    stored_scaling,
    stored_targets,
)

from distgraph.arrays import pair_keys
from distgraph.building import memory
from distgraph.ingest import dictionary
from distgraph.ingest.sorting import sorted_ids
from distgraph.schema.graph import Split
from distgraph.store import layout
from distgraph.store.crew import Desk
from distgraph.store.scratch import Scratch
from distgraph.store.transfer import local_place

EDGES = "edges/n__to__n"
LINK = {f"{EDGES}.csv": "src,dst\na,b\n"}


def test_text_ids_stay_as_written(tmp_path):
    store = build(tmp_path, {f"{EDGES}.csv": "src,dst\n007,7\nNA,null\n7,é\n0x7,+7\n"})
    assert store.ids("n").to_pylist() == ["+7", "007", "0x7", "7", "NA", "null", "é"]
    assert stored_edges(store) == [
        ("007", "7", 0),
        ("0x7", "+7", 3),
        ("7", "é", 2),
        ("NA", "null", 1),
    ]


@pytest.mark.parametrize(
    ("column", "text", "expected"),
    [
        ([2**63 - 1, -(2**63)], "9223372036854775807,-9223372036854775808", [-(2**63), 2**63 - 1]),
        ([2**53 + 1, 2**53], "9007199254740993,9007199254740992", [2**53, 2**53 + 1]),
        ([2.0, 10.0], "2,10", [2, 10]),
        (["2", "10"], "2,10", ["10", "2"]),
        ([Decimal(2), Decimal(10)], "2,10", [2, 10]),
        (pa.array(["b", "a"]).dictionary_encode(), "b,a", ["a", "b"]),
        (pa.array([2**64 - 1, 1], pa.uint64()), f"{2**64 - 1},1", ["1", str(2**64 - 1)]),
    ],
)
def test_parquet_ids_join_csv_ids(tmp_path, column, text, expected):
    store = build(tmp_path, {"nodes/n.parquet": {"id": column}, f"{EDGES}.csv": f"src,dst\n{text}"})
    assert store.ids("n").to_pylist() == expected
    assert "{},{}".format(*stored_edges(store)[0]) == text


def test_ids_printed_as_floats_are_noted(tmp_path):
    assert "'1.0'" in notes(build(tmp_path, {f"{EDGES}.csv": "src,dst\n1.0,2\n2.0,1\n"}))


def test_parts_may_spell_ids_differently(tmp_path):
    parts = {f"{EDGES}/a.parquet": {"src": [1], "dst": [2]}, f"{EDGES}/b.csv": "dst,src\n01,2\n"}
    assert stored_edges(build(tmp_path, parts)) == [("1", "2", 0), ("2", "01", 1)]


IDS = st.integers(-5, 20) | st.integers(-(2**63), 2**63 - 1)
WORDS = st.text("07-é", min_size=1, max_size=3) | st.integers(-(2**64), 2**64).map(str)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.sets(st.integers(-5, 20)) | st.sets(IDS) | st.sets(WORDS),
    st.lists(IDS) | st.lists(WORDS | IDS.map(str)),
    st.sampled_from([0, 1000]),
)
def test_dictionary_equals_a_python_dict(known, asked, small):
    def column(values):
        text = any(isinstance(value, str) for value in values)
        return pa.array(values, pa.large_string() if text else pa.int64())

    rank = {str(value): number for number, value in enumerate(sorted(known))}
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as name:
        patch.setattr(dictionary, "SMALL", small)
        folder = Path(name)
        desk = Desk(folder, folder, Scratch(local_place(folder), 1 << 20))
        ids = sorted_ids([column(list(known))] * 2, folder, 1 << 20)
        assert [value for part in ids for value in part.to_pylist()] == sorted(known)
        find = dictionary.make_dictionary(ids, desk).finder(desk.scratch)
        for values in (asked, list(known)):
            found = find(column(values))
            assert found.tolist() == [rank.get(str(value), -1) for value in values]


@pytest.mark.parametrize("spell", [int, lambda number: f"é{number:x}" * (1 + number % 5)])
@pytest.mark.parametrize("node_table", [False, True])
def test_ids_far_beyond_the_budget(tmp_path, monkeypatch, spell, node_table):
    monkeypatch.setattr(memory, "SMALLEST", 1)
    monkeypatch.setattr(dictionary, "SMALL", 0)
    random = np.random.default_rng(0)
    ids = [spell(number) for number in set(random.integers(-(2**40), 2**40, 3000).tolist())]
    pairs = [(ids[a], ids[b]) for a, b in random.integers(0, len(ids), (4000, 2))]
    tables = {f"{EDGES}.parquet": {"src": [a for a, _ in pairs], "dst": [b for _, b in pairs]}}
    if node_table:
        tables["nodes/n.parquet"] = {"id": ids, "label": ids}
    store = build(tmp_path, tables, memory="100KiB")
    expected = sorted(ids if node_table else {end for pair in pairs for end in pair})
    assert store.ids("n").to_pylist() == expected
    assert stored_edges(store) == sorted((a, b, edge) for edge, (a, b) in enumerate(pairs))
    assert not node_table or stored_targets(store, "n")["label"] == expected
    assert build(tmp_path / "roomy", tables).manifest.files == store.manifest.files


def test_integers_turn_into_text_after_they_were_spilled(tmp_path):
    numbers = np.random.default_rng(0).permutation(2000)
    batches = [*map(pa.array, np.split(numbers, 20)), pa.array(["7", "x"], pa.large_string())]
    ids = [value for part in sorted_ids(batches, tmp_path, 2000) for value in part.to_pylist()]
    assert ids == sorted([*map(str, numbers), "x"])


CLEAN = 'id,label,split,size,vector\na,1,train,0.5,"[1, 2]"\nb,0,valid,2,"[3, 4]"\n'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("n.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("n.csv", CLEAN.replace("\n", "\r")),
        ("n.csv", "\n\n" + CLEAN.replace("\n", "\n\n,,,,\n")),
        ("n.CSV.gz", gzip.compress(CLEAN.encode(), mtime=0)),
        ("n.csv", " ID ;Label;SPLIT;Size;Vector\na;1;Train;.5;[1, 2]\nb;0; VAL ;2;[3,4]"),
        (
            "n.tsv",
            "id\tlabel\tsplit\tsize\tvector\na\t1\ttrain\t5e-1\t[1. 2.]\nb\t0\tdev\t2\t[ 3  4]",
        ),
        ("n.csv", ",id,label,split,size,vector\n0, a, 1, train, 0.5, [1 2]\n1,b,0,valid,2,[3 4]\n"),
        (
            "n.parquet",
            {
                "ID": ["a", "b"],
                "label": pa.array([1, 0], pa.int8()),
                "split": pa.array(["train", "validation"]).dictionary_encode(),
                "size": [Decimal("0.5"), Decimal(2)],
                "__index_level_0__": [5, 6],
                "vector": pa.array([[1, 2], [3, 4]], pa.list_(pa.int16(), 2)),
            },
        ),
    ],
)
def test_ordinary_variations_give_the_clean_graph(tmp_path, name, content):
    clean = build(tmp_path / "clean", {"nodes/n.csv": CLEAN, **LINK})
    store = build(tmp_path / "varied", {f"nodes/{name}": content, **LINK})
    assert stored_features(store, "n") == {"a": [0.5, 1, 2], "b": [2, 3, 4]}
    assert stored_targets(store, "n") == {"label": [1, 0], "split": [Split.TRAIN, Split.VALID]}
    assert store.manifest.fingerprint == clean.manifest.fingerprint


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2", "", "-1"], [2, None, -1]),
        (["2", "NA", "1"], [2, None, 1]),
        (["2", "0.5", ""], [2.0, 0.5, None]),
        (["2", "NA", "cat"], ["2", "NA", "cat"]),
        (["", "", ""], [None, None, None]),
    ],
)
def test_csv_labels_take_the_narrowest_type(tmp_path, cells, expected):
    text = "id,label,split\na,{},\nb,{},test\nc,{},\n".format(*cells)
    targets = stored_targets(build(tmp_path, {"nodes/n.csv": text, **LINK}), "n")
    assert repr(targets["label"]) == repr(expected)
    assert targets["split"] == [Split.NONE, Split.TEST, Split.NONE]


@pytest.mark.parametrize(
    ("given_labels", "expected"),
    [(["1", ""], ["1", None]), ([0.5, np.nan], [0.5, None]), ([[1, 2], None], [[1, 2], None])],
)
def test_parquet_labels_keep_their_type(tmp_path, given_labels, expected):
    store = build(tmp_path, {"nodes/n.parquet": {"id": ["a", "b"], "label": given_labels}, **LINK})
    assert stored_targets(store, "n") == {"label": expected}


def test_text_columns_are_left_out_with_a_note(tmp_path):
    nodes = "id,title,new,blank\na,1917,TRUE,\nb,Up,false,\nc,[REC],false,\n"
    store = build(tmp_path, {"nodes/n.csv": nodes, f"{EDGES}.csv": "src,dst,when\na,b,May\n"})
    assert stored_features(store, "n") == {"a": [1], "b": [0], "c": [0]}
    assert all(name in notes(store) for name in ("title", "blank", "when"))


@pytest.mark.parametrize(("fill", "value"), [("zero", [0, 0]), ("mean", [0.5, 1])])
def test_missing_features_are_filled_on_request(tmp_path, fill, value):
    nodes = {"id": ["a", "b", "c"], "x": [[0.5, np.nan], [np.inf, 1], None]}
    store = build(tmp_path, {"nodes/n.parquet": nodes, **LINK}, missing_features=fill)
    assert stored_features(store, "n") == {"a": [0.5, value[1]], "b": [value[0], 1], "c": value}
    assert "filled 4 " in notes(store)


def test_dense_scaling_by_hand(tmp_path):
    nodes = "id,x,constant,far\na,1,0.1,16000000\nb,5,0.1,16000002\n"
    scaling = stored_scaling(build(tmp_path, {"nodes/n.csv": nodes, **LINK}), "n")
    assert scaling == {"shift": [3, np.float32(0.1), 16000001], "scale": [0.5, 1, 1]}


def test_sparse_scaling_by_hand(tmp_path):
    nodes = {"id": ["a", "b", "c"], "x": [[value] + [0] * 39 for value in (1, 0, -7)]}
    store = build(tmp_path, {"nodes/n.parquet": nodes, **LINK})
    assert store.node_info("n").features.sparse
    assert stored_scaling(store, "n") == {"shift": [0] * 40, "scale": [np.float32(0.2)] + [1] * 39}


def test_dropped_edges_leave_other_columns_aligned(tmp_path):
    edges = "src,dst,split\na,b,train\na,ghost,train\nb,a,test\n"
    store = build(
        tmp_path, {"nodes/n.csv": "id\na\nb\n", f"{EDGES}.csv": edges}, unknown_ids="drop"
    )
    assert stored_edges(store) == [("a", "b", 0, Split.ECHO), ("b", "a", 2, Split.TEST)]
    assert "dropped 1 rows" in notes(store)


def test_held_out_rows_non_edges_and_echoes(tmp_path):
    rows = ["0,1,test,true", "0,1,train,1", "1,0,,", "1,2,valid,false", "2,1,,", "0,2,train,false"]
    text = "\n".join(["src,dst,split,exists", *rows])
    store = build(tmp_path, {f"{EDGES}.csv": text, "edges/u__to__v.csv": text})
    assert [edge[3] for edge in stored_edges(store, 0)] == [3, Split.ECHO, Split.ECHO, Split.NONE]
    assert [edge[3] for edge in stored_edges(store, 1)] == [3, Split.ECHO, Split.NONE, Split.NONE]
    assert [(info.count, info.held_out) for info in store.manifest.relations] == [(4, 3), (4, 2)]
    assert store.columns(layout.held_out(0)).to_pylist() == [
        {"src": 0, "dst": 1, "split": Split.TEST, "exists": True, "edge": 0},
        {"src": 1, "dst": 2, "split": Split.VALID, "exists": False, "edge": 3},
    ]
    assert "2 rows repeat or reverse" in notes(store)
    assert "left out 1 rows with exists false" in notes(store)


def test_pair_keys_do_not_wrap():
    last = np.array([2**31 - 1], np.int32)
    assert pair_keys(last, last - 1, False).tolist() == [(2**31 - 1) * 2**32 + 2**31 - 2]


def test_empty_parts_and_markers_change_nothing(tmp_path):
    parts = {f"{EDGES}/0.csv": "src,dst\n1,2\n", f"{EDGES}/2.csv": "src,dst\n2,3\n"}
    extras = {f"{EDGES}/{name}": "" for name in ("_SUCCESS", ".hidden", "0.csv.crc")}
    extras |= {f"{EDGES}/1.csv": "src,dst\n", f"{EDGES}/3.parquet": {"src": [], "dst": []}}
    plain, cluttered = build(tmp_path / "a", parts), build(tmp_path / "b", parts | extras)
    assert plain.manifest.fingerprint == cluttered.manifest.fingerprint
    assert not cluttered.manifest.notes


def test_oddities_are_noted(tmp_path):
    odd = {"edges/x__none__y.csv": "src,dst\n", "stray.csv": "", "nodes/ns.csv": 'id,t\n1,"a\nb"\n'}
    store = build(tmp_path, LINK | odd, shards=2)
    for expected in ("x__none__y has no edges", "stray.csv", "the type ns", "several lines"):
        assert expected in notes(store)
