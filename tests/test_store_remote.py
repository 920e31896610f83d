"""Tables and stores on a real S3 server, and the local cache."""

import gc
import os
import pickle
import signal
import subprocess
import sys

import pytest
from s3_server import bucket, s3  # noqa: F401
from table_files import assert_same_store, build, upload, varied_tables, write_tables
from test_build import KILLED_BUILD

from distgraph.building.build import build_store
from distgraph.building.settings import GraphSettings
from distgraph.building.survey import survey
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.store import layout
from distgraph.store.reader import Store

LINK = {"edges/a__to__b.csv": "src,dst\n1,2\n3,4\n"}


@pytest.fixture
def settings(s3, tmp_path):  # noqa: F811
    tables = upload(write_tables(tmp_path / "link", LINK), f"{s3}/tables")
    return GraphSettings(tables=tables, store=f"{s3}/store")


def cached(tmp_path, pattern="*.arrow"):
    return sorted((tmp_path / "cache").rglob(pattern))


def test_a_build_from_and_to_s3_equals_a_local_one(s3, tmp_path):  # noqa: F811
    reference = build(tmp_path, varied_tables(), 3)
    settings = GraphSettings(tables=upload(tmp_path / "tables", f"{s3}/t"), store=f"{s3}/store")
    manifest = build_store(settings, 3).manifest
    assert build_store(settings, 3).manifest == manifest
    assert not cached(tmp_path, "work/*")
    store = Store(Place.at(settings.store))
    assert len(store.place.fs.find(store.place.path)) == len(manifest.files) + 1
    assert_same_store(store, reference)
    assert survey(settings, 3).manifest.nodes == manifest.nodes


def test_a_reader_fetches_only_what_it_reads_and_only_once(settings, tmp_path):
    store = build_store(settings, 2)
    assert store.ids("a").to_pylist() == [1, 3]
    assert [path.name for path in cached(tmp_path)] == ["ids.arrow"]
    (store.place / store.manifest.build / layout.ids(0)).remove()
    assert Store(Place.at(settings.store)).ids("a").to_pylist() == [1, 3]
    (private,) = (tmp_path / "cache").iterdir()
    assert private.stat().st_mode & 0o777 == 0o700


def test_a_flipped_bit_is_refused_and_not_cached(settings, tmp_path):
    store = build_store(settings, 1)
    file = store.place / store.manifest.build / layout.ids(0)
    good = file.read()
    file.write(good[:300] + bytes([good[300] ^ 1]) + good[301:])
    with pytest.raises(InputError, match="checksum"):
        store.ids("a")
    assert not cached(tmp_path) + cached(tmp_path, "*.partial")
    file.write(good)
    assert store.ids("a").to_pylist() == [1, 3]


def test_a_wrong_key_is_explained(settings, monkeypatch):
    import s3fs

    build_store(settings, 1)
    monkeypatch.setattr(s3fs.S3FileSystem, "cachable", False)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    with pytest.raises(InputError, match="credentials"):
        Store(Place.at(settings.store))
    with pytest.raises(InputError, match="credentials"):
        build_store(settings, 1)


def test_processes_share_the_cache_and_the_endpoint(settings, tmp_path):
    store = build_store(settings, 2)
    (tmp_path / "store").write_bytes(pickle.dumps(Store(Place.at(settings.store))))
    script = """
import pickle, sys
store = pickle.load(open(sys.argv[1], "rb"))
print(sum(len(store.columns(file)) for file in store.manifest.files), store.cache.folder)
"""
    # Their own setting names a loopback path at which there is no store.
    environment = os.environ | {"AWS_ENDPOINT_URL": os.environ["AWS_ENDPOINT_URL"] + "/elsewhere"}
    command = [sys.executable, "-c", script, tmp_path / "store"]
    readers = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(2)]
    printed = [reader.communicate()[0].decode().strip() for reader in readers]
    assert len(cached(tmp_path)) == len(store.manifest.files)
    rows = sum(len(store.columns(file)) for file in store.manifest.files)
    assert printed == [f"{rows} {store.cache.folder}"] * 2


def test_an_older_build_is_pruned_once_nobody_uses_it(settings):
    old = build_store(settings, 1)
    folder = old.cache.folder
    assert build_store(settings, 2).cache.folder != folder
    assert folder.exists()
    del old
    gc.collect()
    Store(Place.at(settings.store)).ids("a")
    assert not folder.exists()


def test_a_killed_build_is_cleared_from_the_bucket_and_the_disk(settings, tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED_BUILD, settings.tables, settings.store])
    assert killed.returncode == -signal.SIGKILL
    place = Place.at(settings.store)
    assert place.children()
    assert cached(tmp_path, "work/*")
    manifest = build_store(settings, 2).manifest
    assert len(place.fs.find(place.path)) == len(manifest.files) + 1
    assert not cached(tmp_path, "work/*")


def test_the_cache_of_a_removed_local_store_is_forgotten(tmp_path, monkeypatch):
    monkeypatch.setenv("DISTGRAPH_CACHE", str(tmp_path / "cache"))
    kept, gone = (build(tmp_path / name, LINK).cache.folder for name in ("kept", "gone"))
    Place.at(tmp_path / "gone").remove()
    gc.collect()
    assert build(tmp_path / "other", LINK).cache.folder
    assert (kept.exists(), gone.exists()) == (True, False)


def test_an_impossible_cache_is_explained(tmp_path, monkeypatch):
    store = build(tmp_path, LINK)
    monkeypatch.setenv("DISTGRAPH_CACHE", str(tmp_path / "store" / "manifest.json"))
    with pytest.raises(InputError, match="DISTGRAPH_CACHE"):
        _ = store.cache.folder
