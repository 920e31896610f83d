"""A build shared by Ray actors, which have only an S3 server in common."""

import os
from functools import partial

import pytest
from s3_server import bucket, s3  # noqa: F401
from table_files import assert_same_store, build, upload, varied_tables

from distgraph.building.build import build_store
from distgraph.building.settings import GraphSettings
from distgraph.cluster_settings import ClusterSettings
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.store.scratch import Block

pytest.importorskip("ray")


def test_actors_build_the_same_store(s3, tmp_path, monkeypatch):  # noqa: F811
    from distgraph.distributed.build import ray_executor
    from distgraph.distributed.cluster import connected

    def die_once(marker, item):
        if not marker.exists():
            marker.touch()
            os._exit(1)
        return item

    reference = build(tmp_path, varied_tables(), 3)
    tables = upload(tmp_path / "tables", f"{s3}/tables")
    settings = GraphSettings(tables=tables, store=f"{s3}/store", memory="2MiB")
    for method in ("read", "mapped"):
        monkeypatch.setattr(Block, method, lambda *_, **__: pytest.fail("the driver read data"))
    with connected(ClusterSettings(workers=2)):
        with ray_executor(2) as executor:
            store = build_store(settings, 3, executor=executor)
            assert executor.map(partial(die_once, tmp_path / "died"), range(4)) == [0, 1, 2, 3]
            assert len(set(executor.map(lambda _: os.getpid(), range(20))) - {os.getpid()}) == 2
            bad = Place.at(f"{tables}/edges/user__likes__item.csv")
            bad.write(b"src,dst\nghost,7\n")
            with pytest.raises(InputError, match=r"^s3://.* row 1 .*'ghost' is not an id"):
                build_store(settings, 3, executor=executor)
            bad.remove()
        with ray_executor(2) as executor, monkeypatch.context() as patch:
            patch.setattr("ray.remote", lambda _: pytest.fail("an actor was started"))
            assert build_store(settings, 3, executor=executor).manifest == store.manifest
    assert_same_store(store, reference)
    assert len(store.place.fs.find(store.place.path)) == len(store.manifest.files) + 1
