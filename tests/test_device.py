"""The GPU's code against the CPU's kernels: on the CPU always, and on a GPU where there is one."""

from contextlib import contextmanager, nullcontext
from functools import partial

import numpy as np
import pytest
import torch
from far_device import FAR, Far, far_device
from graphs import config_for, embeddings_in, losses, open_tables, shop_tables, train
from hypothesis import given
from hypothesis import strategies as st
from link_graphs import market_tables
from stage_runs import assembled

from distgraph import pipeline, threads
from distgraph.arrays import offsets_from
from distgraph.cluster_settings import ClusterSettings
from distgraph.config import load_config
from distgraph.device.cache import RowCache, hottest
from distgraph.device.lists import DeviceLists
from distgraph.device.residence import resident
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.models import MODELS
from distgraph.nn.group import Group
from distgraph.nn.runner import Runner
from distgraph.sampling.client import ShardClient
from distgraph.sampling.neighbours import sample_neighbours
from distgraph.sampling.ragged import Ragged
from distgraph.sampling.walks import random_walks
from distgraph.schema.metapaths import parse_metapath
from distgraph.store.reader import Store
from distgraph.training.batches import Batches
from distgraph.training.learner import Learner
from distgraph.training.settings import TrainSettings, make_schedule

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NO_GPU)])
EVERYTHING = ["features", "tables", "graph"]
RESIDENT = "cluster.on_device=[features, tables, graph]"
SHORT = ["train.epochs=3", "train.fanout=3", "train.batch_size=50"]
WALK_MODELS = ["deepwalk", "node2vec", "metapath2vec", "herec"]
RUNS = [
    ("r-graphsage", "node-classification"),
    ("mv-hetgnn", "node-classification"),
    ("rahmen", "link-prediction"),
    ("rahmen", "skip-gram"),
]


def run_config(folder, model, kind):
    if kind == "node-classification":
        return config_for(folder, model=model)
    config = config_for(folder, market_tables(), model, kind)
    config["task"]["target"] = ["buys", "knows"]
    return config | {"train": {"steps_per_epoch": 3}}


@contextmanager
def computing_on(device, monkeypatch):
    """In place of the CPU, a stand-in for a GPU."""
    with monkeypatch.context() as patch, nullcontext() if device == "cuda" else far_device():
        if device == "cpu":
            patch.setattr(pipeline, "_device", lambda *_: FAR)
            patch.setattr(threads, "_chosen", 1)  # the stand-in exists only in this thread
        yield


def client_of(folder, tables, shards=1):
    open_tables(folder, tables, shards)
    return ShardClient(Store(Place.at(folder / f"s{shards}")))


@on_each_device
@given(
    st.lists(st.integers(0, 40), max_size=12), st.integers(1, 12), st.integers(-(2**63), 2**63 - 1)
)
def test_samples_are_the_cpus(device, degrees, fanout, key):
    offsets, random = offsets_from(np.array(degrees, int)), np.random.default_rng(0)
    lists = Ragged(offsets, (random.permutation(offsets[-1]).astype(np.int32),))
    rows = random.permutation(np.arange(len(degrees), dtype=np.int32).repeat(2))
    nodes = random.integers(2**31, size=len(rows), dtype=np.int32)
    found = DeviceLists(lists, torch.device(device)).sample(rows, nodes, fanout, key)
    np.testing.assert_equal(found, sample_neighbours(lists, rows, nodes, fanout, key))


@on_each_device
@pytest.mark.parametrize("shards", [1, 3])
def test_walks_are_the_cpus_and_the_graph_stays_behind_if_too_large(tmp_path, device, shards):
    client = client_of(tmp_path, shop_tables(), shards)
    runner = Runner([], client.store, Group(), torch.device(device), 0)
    path, starts = parse_metapath("item-user-item", client.schema), np.arange(120, dtype=np.int32)
    expected = random_walks(client, starts, path, 9, 5)
    with resident(["graph"], 1 << 20, client, runner, []):
        assert all(shard.resident for shard in client.shards)
        np.testing.assert_array_equal(random_walks(client, starts, path, 9, 5), expected)
    with resident(["graph"], 100, client, runner, []):
        assert not any(shard.resident for shard in client.shards)


@on_each_device
@given(st.sets(st.integers(0, 9), min_size=1), st.lists(st.integers(0, 9), max_size=20))
def test_a_cache_gives_any_rows_and_fetches_only_those_it_lacks(device, hot, rows):
    matrix, asked = np.arange(30, dtype=np.float32).reshape(10, 3), []

    def fetch(wanted):
        asked.extend(wanted)
        return matrix[wanted]

    cache = RowCache(np.int32(sorted(hot)), 10, fetch, torch.device(device))
    asked.clear()
    np.testing.assert_array_equal(cache.gather(np.int32(rows)).cpu(), matrix[rows])
    assert asked == [row for row in rows if row not in hot]


def test_the_hottest_nodes_are_those_with_most_edges(tmp_path):
    tables = {"edges/a__to__b.csv": "src,dst\n0,0\n1,0\n1,1\n2,2\n3,0\n3,1\n3,2\n"}
    client = client_of(tmp_path, tables)
    assert hottest(client, "a", np.int32([0, 1, 2, 3]), 0.5).tolist() == [1, 3]


def test_what_is_kept_stays_within_the_budget(tmp_path):
    built = assembled(config_for(tmp_path, model="r-graphsage"))
    with resident(EVERYTHING[:2], 4000, built.client, built.runner, built.model.training_stages()):
        caches = [rows.args[0] for rows in built.client.feature_caches.values()]
        size = sum(cache.values.nbytes for cache in caches)
        size += sum(3 * table._cache.values.nbytes for table in built.runner.tables.values())
    assert caches
    assert 3000 < size <= 4000


@on_each_device
@pytest.mark.parametrize(
    ("model", "kind", "room"),
    [(*RUNS[0], None), (*RUNS[0], 1 << 30), *((*run, 5000) for run in RUNS)],
)
def test_training_gives_the_cpus_results(tmp_path, monkeypatch, device, model, kind, room):
    config = run_config(tmp_path, model, kind)
    expected = train(config, *SHORT, "cluster.device=cpu")
    monkeypatch.setattr(ClusterSettings, "device_bytes", lambda *_: room or 0)
    keys = [*SHORT, f"output={tmp_path}/other", *[RESIDENT] * bool(room)]
    with computing_on(device, monkeypatch):
        # Resumed, so that the checkpoint must hold what the device has learned.
        train(config, *keys, "train.epochs=2")
        found = train(config, *keys)
    assert found["resumed_from_step"]
    assert losses(found) == pytest.approx(losses(expected), abs=1e-3)
    vectors = (embeddings_in(tmp_path / name)[1] for name in ("other", "out"))
    np.testing.assert_allclose(*vectors, atol=5e-3)


@on_each_device
@pytest.mark.parametrize("model", [name for name in MODELS if name not in WALK_MODELS])
def test_bf16_changes_the_loss_only_slightly(tmp_path, device, model):
    config = run_config(tmp_path, model, "link-prediction")
    keys = ["train.epochs=1", f"cluster.device={device}", "monitoring.report=false"]
    single = losses(train(config, *keys))
    half = losses(train(config, *keys, "train.precision=bf16", f"output={tmp_path}/half"))
    assert half == pytest.approx(single, rel=0.02)
    if model in ("r-graphsage", "mv-hetgnn", "rahmen"):
        assert half != single


@pytest.mark.parametrize(("model", "kind"), RUNS)
def test_a_step_reads_from_the_device_once_after_its_update(tmp_path, monkeypatch, model, kind):
    waits = {"learn": [], "step": []}

    def counted(name, method, *arguments):
        before, result = Far.waits, method(*arguments)
        waits[name].append(Far.waits - before)
        return result

    for name in waits:
        method = partial(counted, name, getattr(Learner, name))
        monkeypatch.setattr(Learner, name, lambda *given, method=method: method(*given))
    with computing_on("cpu", monkeypatch):
        train(run_config(tmp_path, model, kind), *SHORT, RESIDENT, "train.epochs=1")
    assert (set(waits["learn"]), set(waits["step"])) == ({0}, {1})


@pytest.mark.parametrize("model", ["r-graphsage", "mv-hetgnn"])
def test_a_staged_batch_is_wholly_on_the_device(tmp_path, model):
    built = assembled(config_for(tmp_path, model=model))
    schedule = make_schedule(TrainSettings(fanout=3), built.model, built.task)
    inputs = Batches(built.model, built.task, schedule).train_batch(0).inputs
    with far_device():
        sent = {id(tensor) for tensor in inputs.send(FAR) if isinstance(tensor, Far)}
        operands = [*inputs.attributes.values(), *inputs.links.values()]
        used = [t for each in operands for t in ([each] if torch.is_tensor(each) else each.on(FAR))]
    assert sent == set(map(id, used))


def test_a_bad_size_of_device_memory_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"cluster\.device_memory"):
        load_config(config_for(tmp_path), ["cluster.device_memory=lots"])
