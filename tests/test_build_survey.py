"""A survey's estimates, against the store that is then built."""

import gzip

import numpy as np
import pytest
from table_files import build, snapshot, varied_tables, write_tables

from distgraph.building import survey as surveying
from distgraph.building.settings import GraphSettings
from distgraph.building.survey import survey
from distgraph.errors import InputError
from distgraph.ingest import parquet, samples


def assert_sizes_match(found, store):
    sizes = {name: info.size for name, info in store.manifest.files.items()}
    shard = sum(size for name, size in sizes.items() if name.startswith("shards/0/"))
    assert found.store_bytes == pytest.approx(sum(sizes.values()), rel=0.1)
    assert found.shard_bytes == pytest.approx(shard, rel=0.25)


def test_small_tables_are_counted_exactly_and_nothing_is_written(tmp_path):
    settings = GraphSettings(tables=write_tables(tmp_path / "tables", varied_tables()))
    before = snapshot(tmp_path)
    found = survey(settings, 3)
    assert snapshot(tmp_path) == before
    store = build(tmp_path, shards=3)
    assert found.manifest.nodes == store.manifest.nodes
    assert [r.count for r in found.manifest.relations] == [2, 40_000, 900]
    assert (found.training_nodes, found.feature_bytes["user"]) == ({"user": 30_000}, 120_000)
    assert_sizes_match(found, store)


@pytest.mark.parametrize("ending", ["parquet", "csv", "csv.gz"])
def test_large_tables_are_estimated_from_a_sample(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(samples, "SAMPLE_VALUES", 40_000)
    monkeypatch.setattr(samples, "SAMPLE_TEXT_BYTES", 1_000_000)
    monkeypatch.setattr(surveying, "_BATCH_VALUES", 5000)
    monkeypatch.setattr(parquet, "PIECE_VALUES", 20_000)
    random = np.random.default_rng(0)
    src, dst = (
        np.sort(random.integers(10**5, 2 * 10**5, 400_000)),
        random.integers(0, 60_000, 400_000),
    )
    content = {"src": src, "dst": dst}
    if ending != "parquet":
        text = "src,dst\n" + "".join(f'{a},"{b}"\n' for a, b in zip(src, dst, strict=True))
        content = gzip.compress(text.encode(), 1) if ending == "csv.gz" else text
    tables = {f"edges/a__to__b.{ending}": content}
    found = survey(
        GraphSettings(tables=write_tables(tmp_path / "tables", tables, row_group_size=5000)), 2
    )
    counts = [info.count for info in (*found.manifest.nodes, *found.manifest.relations)]
    np.testing.assert_allclose(counts, [len(set(src)), len(set(dst)), len(src)], rtol=0.15)
    assert_sizes_match(found, build(tmp_path, shards=2))


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"edges/a__to__b.csv": "from,to\n1,2\n"}, "no column src"),
        ({"edges/a__to__b.csv": "src,dst\n1,2\n,3\n"}, "row 2 .*id is missing"),
        ({"edges/a__to__b.csv": "src,dst,split\n1,2,later\n"}, "not a split"),
        ({"edges/a__to__b.csv": "src,dst\n"}, "no edges"),
        (
            {"edges/a__to__b.csv": "src,dst\n1,2\n", "nodes/a.csv": "id,x\n1,2\n2,\n"},
            "missing value",
        ),
    ],
)
def test_bad_tables_are_refused(tmp_path, tables, cause):
    with pytest.raises(InputError, match=cause):
        survey(GraphSettings(tables=write_tables(tmp_path, tables)), 1)
