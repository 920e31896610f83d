"""Samples of metapath instances, against lists of all of them."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from graphs import config_for
from hypothesis import given
from hypothesis import strategies as st
from link_graphs import link_config, task_of
from stage_runs import assembled, awkward_tables, instances_of, neighbour_lists

from distgraph.arrays import offsets_from
from distgraph.sampling.hiding import hide
from distgraph.sampling.instances import sample_instances
from distgraph.sampling.ragged import Ragged
from distgraph.sampling.reach import with_loops
from distgraph.sampling.shard import LocalShard
from distgraph.schema.metapaths import parse_metapath

PATHS = ["item-user", "item-shop-item", "item-user-item-shop-item"]


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    tables = awkward_tables()
    config = config_for(tmp_path_factory.mktemp("instances"), tables, "r-gcn")
    one, three = (
        assembled(config, f"cluster.shards={n}", f"output={config['output']}{n}") for n in (1, 3)
    )
    near, schema = neighbour_lists(tables, one.store), one.store.schema
    return SimpleNamespace(one=one.client, three=three.client, near=near, schema=schema)


def drawn(client, nodes, path, most, key=0):
    offsets, columns = sample_instances(client, np.int32(nodes), path, most, key)
    rows = np.split(np.stack(columns, axis=1), offsets[1:-1])
    return [Counter(map(tuple, row.tolist())) for row in rows]


@given(st.sampled_from(PATHS), st.integers(1, 300), st.integers(0, 9))
def test_a_sample_is_as_many_distinct_instances_as_allowed_on_any_shards(graph, text, most, key):
    path = parse_metapath(text, graph.schema)
    found = drawn(graph.one, range(25), path, most, key)
    for node, sample in enumerate(found):
        every = Counter(instances_of(graph.near, node, path))
        assert sample <= every
        assert sample.total() == min(most, every.total())
    assert drawn(graph.three, [17, 3], path, most, key) == [found[17], found[3]]


def test_each_instance_is_equally_likely(graph):
    path, runs = parse_metapath("item-user-item", graph.schema), 600
    every = Counter(instances_of(graph.near, 0, path))
    most = len(graph.near[path[0]][0]) + 2
    assert every.total() > 3 * most
    seen = sum((drawn(graph.one, [0], path, most, key)[0] for key in range(runs)), Counter())
    for instance, count in every.items():
        assert seen[instance] / runs == pytest.approx(count * most / every.total(), abs=0.06)


def test_no_instance_crosses_a_hidden_edge(graph):
    path = parse_metapath("item-user-item-user", graph.schema)
    pairs = {(user, item) for item in range(0, 24, 2) for user in graph.near[path[0]][item][:2]}
    hidden = hide(graph.three.view, {path[0].relation: np.int32(sorted(pairs)).T})
    for item, sample in enumerate(drawn(graph.three.hiding(hidden), range(25), path, 10_000)):
        every = instances_of(graph.near, item, path)
        assert sample == Counter(
            (u, i, v) for u, i, v in every if not {(u, item), (u, i), (v, i)} & pairs
        )


def test_a_hubs_list_never_leaves_its_shard(tmp_path, monkeypatch):
    tables = {"edges/a__in__hub.parquet": {"src": np.arange(5000), "dst": np.zeros(5000, int)}}
    client, sizes, answer = task_of(link_config(tmp_path, tables)).client, [], LocalShard.answer

    def measured(shard, parts):
        replies = answer(shard, parts)
        sizes.extend(reply.size for reply in replies)
        return replies

    monkeypatch.setattr(LocalShard, "answer", measured)
    [sample] = drawn(client, [0], parse_metapath("hub-a-hub-a", client.schema), 8)
    assert sample.total() == max(sizes) == 8


@given(st.lists(st.lists(st.integers(0, 5), max_size=4), max_size=6))
def test_a_loop_is_added_only_where_there_is_none(lists):
    offsets = offsets_from(np.array([*map(len, lists)], int))
    ends, nodes = np.int32([end for row in lists for end in row]), np.arange(len(lists))
    offsets, (ends,) = with_loops(Ragged(offsets, (ends,)), nodes)
    for node, row in enumerate(lists):
        assert ends[offsets[node] : offsets[node + 1]].tolist() == row + [node] * (node not in row)
