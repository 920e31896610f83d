"""When a store is rebuilt, and what a build may touch."""

import os
import signal
import subprocess
import sys
import tracemalloc
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from table_files import build, snapshot, stored_edges, stored_features, write_tables

from distgraph.building.build import build_store
from distgraph.building.memory import memory_budget
from distgraph.building.settings import GraphSettings
from distgraph.errors import InputError, RunError
from distgraph.files import Place
from distgraph.ingest import stamps
from distgraph.partition import coarsening, multilevel
from distgraph.store import layout
from distgraph.store.reader import Store

EDGES, NODES = "edges/n__to__n.csv", "nodes/n.csv"
TABLES = {NODES: "id,label,split,x\n1,0,train,5\n2,1,test,6\n", EDGES: "src,dst,weight\n1,2,1\n"}


def test_only_a_change_that_matters_rebuilds(tmp_path):
    first = build(tmp_path, TABLES).manifest
    assert build(tmp_path, TABLES, memory="1GiB").manifest == first
    assert build(tmp_path, unknown_ids="drop").manifest.build != first.build
    last = build(tmp_path, shards=2).manifest
    assert (last.shards, last.fingerprint) == (2, first.fingerprint)
    assert {path.name for path in (tmp_path / "store").iterdir()} == {last.build, "manifest.json"}


@pytest.mark.parametrize("hashed_bytes", [0, stamps.HASHED_BYTES])
def test_an_edit_that_keeps_size_and_time_is_noticed(tmp_path, monkeypatch, hashed_bytes):
    monkeypatch.setattr(stamps, "HASHED_BYTES", hashed_bytes)
    first = build(tmp_path, TABLES).manifest
    assert build(tmp_path).manifest == first
    path = tmp_path / "tables" / EDGES
    status = path.stat()
    path.write_text(TABLES[EDGES].replace("1,2", "2,1"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert stored_edges(build(tmp_path)) == [(2, 1, 0, 1)]


def test_the_fingerprint_covers_every_column(tmp_path):
    edits = [("", ""), ("2,1", "3,1"), ("0,train", "2,train"), ("test", "valid"), (",6", ",7")]
    edits += [("1,2,1", "2,1,1"), ("1,2,1", "1,2,3")]
    stores = [
        build(tmp_path, {name: text.replace(*edit) for name, text in TABLES.items()})
        for edit in edits
    ]
    assert len({store.manifest.fingerprint for store in stores}) == len(edits)


def test_a_damaged_store_is_rebuilt(tmp_path):
    first = build(tmp_path, TABLES).manifest
    (tmp_path / "store" / first.build / layout.ids(0)).unlink()
    assert build(tmp_path).ids("n").to_pylist() == [1, 2]


def test_failures_leave_the_earlier_store_as_it_was(tmp_path):
    def reject(manifest):
        raise KeyboardInterrupt

    build(tmp_path, TABLES)
    before = snapshot(tmp_path / "store")
    with pytest.raises(KeyboardInterrupt):
        build(tmp_path, shards=2, accept=reject)
    with pytest.raises(InputError):
        build(tmp_path, {NODES: "id,x\n1,\n2,1\n"})
    assert snapshot(tmp_path / "store") == before


def test_tables_that_change_during_a_build_are_refused(tmp_path):
    def edit(stage):
        if stage == "writing edges":
            write_tables(tables, {EDGES: "src,dst\n2,2\n"})

    tables = write_tables(tmp_path / "tables", TABLES)
    with pytest.raises(InputError, match="changed while"):
        build_store(GraphSettings(tables=tables, store=str(tmp_path / "store")), 1, progress=edit)


KILLED_BUILD = """
import os, signal, sys
from distgraph.building.build import build_store, GraphSettings
def die(stage):
    if stage == "writing edges":
        os.kill(os.getpid(), signal.SIGKILL)
build_store(GraphSettings(tables=sys.argv[1], store=sys.argv[2]), 2, progress=die)
"""


def test_a_killed_build_harms_nothing_and_is_cleared_away(tmp_path):
    first, store = build(tmp_path, TABLES).manifest, tmp_path / "store"
    killed = subprocess.run([sys.executable, "-c", KILLED_BUILD, tmp_path / "tables", store])
    assert killed.returncode == -signal.SIGKILL
    assert stored_edges(Store(Place.at(store))) == [(1, 2, 0, 1)]
    (debris,) = set(store.glob("build-*")) - {store / first.build}
    settings, seen = GraphSettings(tables=str(tmp_path / "tables"), store=str(store)), []
    second = build_store(settings, 2, progress=lambda _: seen.append(debris.exists())).manifest
    assert not any(seen)  # its disk space is free before the work starts
    found = {str(p.relative_to(store)) for p in store.rglob("*") if p.is_file()}
    assert found == {"manifest.json", *(f"{second.build}/{name}" for name in second.files)}


def test_a_later_build_takes_over(tmp_path):
    def overtake(stage):
        if stage == "writing edges":
            build(tmp_path, shards=3)

    settings = GraphSettings(
        tables=write_tables(tmp_path / "tables", TABLES), store=str(tmp_path / "store")
    )
    with pytest.raises(RunError, match="later build"):
        build_store(settings, 2, progress=overtake)
    store = Store(Place.at(settings.store))
    assert (store.manifest.shards, stored_edges(store)) == (3, [(1, 2, 0, 1)])
    assert len(list((tmp_path / "store").iterdir())) == 2


def test_users_files_in_the_store_folder_are_safe(tmp_path):
    abandoned = f"build-{uuid.uuid4().hex}"
    write_tables(tmp_path / "store", {"build-1/a": "mine", "b": "mine", f"{abandoned}/c": ""})
    store = build(tmp_path, TABLES)
    names = {path.name for path in (tmp_path / "store").iterdir()}
    assert names == {"build-1", "b", "manifest.json", store.manifest.build}
    write_tables(tmp_path / "store", {f"{abandoned}/c": ""})
    assert build(tmp_path).manifest == store.manifest
    assert not (tmp_path / "store" / abandoned).exists()
    write_tables(tmp_path / "store", {"manifest.json": '{"name": "an app"}'})
    with pytest.raises(InputError, match="another folder"):
        build(tmp_path)


@pytest.mark.parametrize(("store", "cause"), [(EDGES, "as a table"), ("file", "is a file")])
def test_impossible_store_places(tmp_path, store, cause):
    tables = write_tables(tmp_path, TABLES | {"file": ""})
    with pytest.raises(InputError, match=cause):
        build_store(GraphSettings(tables=tables, store=str(tmp_path / store)), 1)


@pytest.mark.parametrize("protocol", ["", "memory://"])
def test_any_file_system_and_odd_paths(tmp_path, protocol):
    root = f"{protocol}{tmp_path}/it's [a] *place?"
    write_tables(tmp_path / "source", {"n.parquet": {"id": [1, 2], "x": [5, 6]}})
    Place.at(f"{root}/nodes/n/[0].parquet").write((tmp_path / "source/n.parquet").read_bytes())
    settings = GraphSettings(tables=root, store=f"{root}/store [1]")
    for src, dst in ((1, 2), (2, 1)):
        Place.at(f"{root}/{EDGES}").write(f"src,dst\n{src},{dst}\n".encode())
        manifest = build_store(settings, 2).manifest
        assert build_store(settings, 2).manifest == manifest
        store = Store(Place.at(settings.store))
        assert stored_edges(store) == [(src, dst, 0)]
        assert stored_features(store, "n") == {1: [5], 2: [6]}
        assert len(store.place.fs.find(store.place.path)) == len(manifest.files) + 1


def test_edges_several_times_the_budget_stream(tmp_path, monkeypatch):
    for module in (coarsening, multilevel):  # the partitioner's sample is outside the budget
        monkeypatch.setattr(module, "MOST_ENTRIES", 20_000)
    src, dst = np.random.default_rng(0).integers(0, 5000, (2, 2_000_000))
    write_tables(tmp_path / "tables", {"edges/n__to__n.parquet": {"src": src, "dst": dst}})
    write_tables(tmp_path / "tables", {"nodes/n.parquet": {"id": np.arange(5000)}})
    build(tmp_path, shards=3, memory="8MiB")  # compiling the kernels takes memory too
    tracemalloc.start()
    try:
        store = build(tmp_path, shards=2, memory="8MiB")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert store.manifest.relations[0].count == len(src)
    assert peak < 8 * 2**20


RESIDENT = """
import re, sys
from distgraph.building.build import build_store, GraphSettings
def peak(tables):
    build_store(GraphSettings(tables=tables, store=tables + "-store", memory="32MiB"), 2)
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
print(*map(peak, sys.argv[1:]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_text_ids_several_times_the_budget_stream(tmp_path):
    def write(name, count):
        numbers = pa.array(np.random.default_rng(0).permutation(count)).cast(pa.string())
        ids = pc.utf8_lpad(numbers, 500, "x")
        edges = {"src": ids, "dst": ids[::-1]}
        return write_tables(tmp_path / name, {"edges/n__to__n.parquet": edges})

    command = [sys.executable, "-c", RESIDENT, write("few", 5000), write("many", 400_000)]
    few, many = map(int, subprocess.check_output(command).split())
    assert many - few < 80 * 2**20  # the ids alone take 190 MiB


def test_memory_units():
    assert [memory_budget(text) for text in ("2GiB", "1.5 gb", "64Mi")] == [2**31, 1.5e9, 2**26]
    assert memory_budget(None, 4) == memory_budget(None) // 4 > 0
    assert memory_budget("2GiB", 4) == 2**31


def test_a_build_imports_no_heavy_library(tmp_path):
    nodes = {"id": ["a", "b"], "label": [1, None], "split": ["test", None], "x": [[1.0], [2.0]]}
    write_tables(
        tmp_path, {"nodes/m.parquet": nodes, "edges/m__to__n.parquet": {"src": ["a"], "dst": [1]}}
    )
    script = """
import sys
from distgraph.building.build import build_store, GraphSettings
build_store(GraphSettings(tables=sys.argv[1], store=sys.argv[1] + "/store"), 2)
print(*sorted({"pandas", "ray", "torch"} & set(sys.modules)))
"""
    for tables in ({}, TABLES):
        command = [sys.executable, "-c", script, write_tables(tmp_path, tables)]
        assert subprocess.check_output(command, text=True).strip() == ""
