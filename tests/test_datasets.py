"""Conversions, on tiny made-up files in each publisher's layout."""

import dataclasses
import gzip
import io
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from table_files import build, snapshot, stored_edges, stored_features, write_tables

from distgraph.datasets import write_dataset
from distgraph.datasets.catalogue import DATASETS
from distgraph.datasets.multiplex import TISSUES
from distgraph.errors import InputError

GATNE = {"train.txt": "1 10 20\n2 20 30\n", "valid.txt": "1 10 30 0\n", "test.txt": "1 20 10 1\n"}
LAYERS = {f"bio-tissue-networks/{tissue}.edgelist": "1\t2\n2\t3\n3\t4\n" for tissue in TISSUES}


def saved(save, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


def sparse(rows):
    return saved(scipy.sparse.save_npz, scipy.sparse.csr_matrix(rows))


SPLIT = {"train_val_test_idx.npz": saved(np.savez, train_idx=[2], val_idx=[0], test_idx=[1])}


def rows(folder, table):
    content = pq.read_table(folder / "tables" / f"{table}.parquet")
    return [tuple(row.values()) for row in content.to_pylist()]


@pytest.fixture
def download(tmp_path, monkeypatch):
    """Publishes files under file:// addresses, packed as the publisher does, and writes tables."""

    def publish_and_write(name, files):
        site = tmp_path / "site"
        write_tables(site / "files", files)
        urls = {}
        for file in DATASETS[name].urls:
            path = site / "files" / file
            for ending, kind in ((".zip", "zip"), (".tar.gz", "gztar")):
                if file.endswith(ending):
                    path = shutil.make_archive(site / "archive", kind, site / "files")
            urls[file] = f"file://{path}"
        monkeypatch.setitem(DATASETS, name, dataclasses.replace(DATASETS[name], urls=urls))
        return write_dataset(name, str(tmp_path / "tables"), None)

    return publish_and_write


@pytest.mark.parametrize(("name", "target"), [("dblp", "author"), ("imdb", "movie")])
def test_magnn_archives(tmp_path, download, name, target):
    adjacency = np.zeros((6, 6))
    adjacency[[1, 3, 3, 2], [3, 4, 5, 4]] = 1
    files = {
        "adjM.npz": sparse(adjacency + adjacency.T),
        "node_types.npy": saved(np.save, [0, 0, 0, 1, 2, 3]),
        "labels.npy": saved(np.save, [2, 1, 0]),
        "features_0.npz": sparse([[1, 0], [0, 2], [0, 0]]),
        "features_1.npz": sparse([[3]]),
        "features_2.npz": sparse([[4]]),
        "features_2.npy": saved(np.save, [[4.0]]),
    }
    assert "MAGNN" in download(name, files | SPLIT)
    assert rows(tmp_path, f"nodes/{target}") == [
        (0, 2, "valid", [1, 0]),
        (1, 1, "test", [0, 2]),
        (2, 0, "train", [0, 0]),
    ]
    assert stored_edges(build(tmp_path)) == [(1, 0, 0)]
    write_dataset(name, str(tmp_path / "copy" / "tables"), str(tmp_path / "tables"))
    assert build(tmp_path / "copy").manifest.fingerprint == build(tmp_path).manifest.fingerprint


def test_lastfm(tmp_path, download):
    files = {
        "user_artist.dat": "1\t1\t9\n1\t2\t9\n2\t2\t9\n",
        "user_user(original).dat": "1\t2\n2\t1\n",
        "artist_tag.dat": "1\t5\n2\t8\n2\t8\n",
    }
    download("lastfm", files | SPLIT)
    listens = rows(tmp_path, "edges/user__listens_to__artist")
    assert listens == [(0, 0, "valid"), (0, 1, "train"), (1, 1, "test")]
    assert rows(tmp_path, "edges/user__friend_of__user") == [(0, 1)]
    assert rows(tmp_path, "edges/artist__tagged__tag") == [(1, 0)]


def test_amazon_keeps_ids_non_edges_and_repeats(tmp_path, download):
    download("amazon", GATNE)
    expected = [(10, 20, "train", True), (10, 30, "valid", False), (20, 10, "test", True)]
    assert rows(tmp_path, "edges/product__1__product") == expected
    assert [info.held_out for info in build(tmp_path).manifest.relations] == [2, 0]


def test_youtube_says_when_a_copy_lacks_training_edges(tmp_path):
    files = {
        f"{name}.gz": gzip.compress(GATNE[name].encode()) for name in ("valid.txt", "test.txt")
    }
    source = write_tables(tmp_path / "source", files)
    assert "no training edges" in write_dataset("youtube", str(tmp_path / "tables"), source)


def test_twitter_keeps_the_largest_component_of_users_who_reply(tmp_path, download):
    layers = {
        "reply": b"2 1 1\n1 2 1\n3 4 1\n8 9 1\n",
        "mention": b"3 2 5\n",
        "retweet": b"1 7 1\n",
    }
    download(
        "twitter", {f"higgs-{k}_network.edgelist.gz": gzip.compress(layers[k]) for k in layers}
    )
    found = [rows(tmp_path, f"edges/user__{layer}__user") for layer in layers]
    assert found == [[(2, 1), (1, 2), (3, 4)], [(3, 2)], []]


def test_tissue_ppi(tmp_path, download):
    download("tissue-ppi", LAYERS)
    assert rows(tmp_path, "edges/protein__nervous_system__protein") == [(1, 2), (2, 3), (3, 4)]
    assert len(build(tmp_path).schema.relations) == 10


def test_tissue_ppi_inductive(tmp_path):
    files = {
        "hidden_nodes.txt": "4\n",
        "valid.txt": "".join(f"{tissue} 2 1 1\n" for tissue in TISSUES),
        "test.txt": "lung 4 3 1\nlung 3 4 1\nlung 4 1 0\n",
    }
    source = write_tables(tmp_path / "source", LAYERS | files)
    write_dataset("tissue-ppi-inductive", str(tmp_path / "tables"), source)
    assert rows(tmp_path, "nodes/protein") == [
        (1, "train"),
        (2, "train"),
        (3, "train"),
        (4, "test"),
    ]
    assert rows(tmp_path, "edges/protein__lung__protein") == [
        (1, 2, "valid", True),
        (2, 3, "train", True),
        (3, 4, "test", True),
        (4, 1, "test", False),
    ]


def test_ogbn_mag(tmp_path, download):
    files = {
        "raw/num-node-dict": "author,field_of_study,institution,paper\n2,2,2,3\n",
        "raw/node-feat/paper/node-feat": "0.5,1\n2,3\n4,5\n",
        "raw/node-label/paper/node-label": "7\n8\n9\n",
    }
    files |= {f"split/time/paper/{s}": f"{i}\n" for i, s in enumerate(("test", "valid", "train"))}
    relations = ["author affiliated_with institution", "author writes paper", "paper cites paper"]
    for relation in [*relations, "paper has_topic field_of_study"]:
        files[f"raw/relations/{relation.replace(' ', '___')}/edge"] = "0,1\n"
    download("ogbn-mag", {f"mag/{k}.csv.gz": gzip.compress(v.encode()) for k, v in files.items()})
    assert rows(tmp_path, "nodes/paper")[0] == (0, 7, "test", [0.5, 1])
    assert stored_features(build(tmp_path), "paper")[2] == [4, 5]


def test_other_tables_are_never_overwritten_or_joined(tmp_path, download):
    download("amazon", GATNE)
    download("amazon", GATNE)
    before = snapshot(tmp_path / "tables")
    for name, files in (("amazon", GATNE | {"test.txt": "1 30 10 1\n"}), ("youtube", GATNE)):
        with pytest.raises(InputError, match="already there"):
            download(name, files)
    assert snapshot(tmp_path / "tables") == before


def test_bad_names_and_sources(tmp_path, download):
    tables = str(tmp_path / "tables")
    with pytest.raises(InputError, match="Did you mean 'dblp'"):
        write_dataset("dbpl", tables, None)
    with pytest.raises(InputError, match="--source"):
        write_dataset("tissue-ppi-inductive", tables, None)
    with pytest.raises(InputError, match="Cannot download"):
        download("amazon", {})
    with pytest.raises(InputError, match="not amazon as published"):
        download("amazon", GATNE | {"test.txt": "<html>\n"})
    with pytest.raises(InputError, match="has no features_0"):
        write_dataset("imdb", tables, str(tmp_path / "site"))
    assert not (tmp_path / "tables").exists()
