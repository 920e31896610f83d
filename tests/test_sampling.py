import tracemalloc
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from graphs import open_tables
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from distgraph.errors import InputError
from distgraph.sampling.compaction import compact
from distgraph.sampling.neighbours import sample_neighbours
from distgraph.sampling.ragged import Ragged

PATH = "user-item-shop-item-user"


@pytest.fixture(scope="module")
def tables():
    """Large enough to be split among threads, with hubs and with isolated users."""
    random = np.random.default_rng(0)
    users = (20_000 * random.random(150_000) ** 2).astype(int)
    bought = np.unique(np.stack([users, random.integers(9000, size=len(users))]), axis=1)
    return {
        "nodes/user.parquet": {"id": np.arange(20_050)},
        "edges/user__buys__item.parquet": {"src": bought[0], "dst": bought[1] * 3},
        "edges/shop__sells__item.parquet": {
            "src": [f"s{n}" for n in random.integers(300, size=9000)],
            "dst": np.arange(9000) * 3,
        },
    }


@pytest.fixture(scope="module")
def graphs(tmp_path_factory, tables):
    folder = tmp_path_factory.mktemp("sampling")
    return {shards: open_tables(folder, tables, shards) for shards in (1, 2, 5)}


def drawn(graph, seeds, **options):
    sample = graph.sample(seeds, PATH, [10, 3, 20, 5], **options)
    return np.concatenate([np.stack(sample.edges(hop)) for hop in range(4)], axis=1)


def test_shards_and_threads_do_not_change_samples_or_walks(graphs, threads):
    seeds = np.random.default_rng(1).integers(20_050, size=40_000)
    threads(1)
    sample, walks = drawn(graphs[1], seeds), graphs[1].walk(seeds, PATH, 9)
    threads(4)
    for graph in graphs.values():
        assert np.array_equal(drawn(graph, seeds), sample)
        assert np.array_equal(graph.walk(seeds, PATH, 9), walks)
    assert not np.array_equal(drawn(graphs[1], seeds, seed=1), sample)
    assert not np.array_equal(graphs[1].walk(seeds, PATH, 9, seed=1), walks)


@pytest.mark.parametrize("fanout", [0, 1, 7, 16, 17, 100, "all"])
def test_draws_are_distinct_real_edges_up_to_the_fanout(graphs, tables, fanout):
    graph, table = graphs[5], tables["edges/user__buys__item.parquet"]
    real = set(zip(table["src"].tolist(), table["dst"].tolist(), strict=True))
    users, items = graph.sample(np.arange(20_050), "user-item", fanout).edges(0)
    pairs = list(zip(graph.ids("user", users), graph.ids("item", items), strict=True))
    assert len(set(pairs)) == len(pairs)
    assert set(pairs) <= real
    degrees = np.bincount(table["src"], minlength=20_050)
    expected = degrees if fanout == "all" else degrees.clip(max=fanout)
    assert np.array_equal(np.bincount(users, minlength=20_050), expected)


def test_each_hop_expands_the_distinct_nodes_of_the_one_before(graphs):
    sample = graphs[2].sample([0, 1, 2], PATH, 4)
    for hop in range(1, 4):
        assert np.array_equal(sample.blocks[hop].nodes, np.unique(sample.edges(hop - 1)[1]))
    assert sample.num_edges == sum(len(sample.edges(hop)[0]) for hop in range(4))


def test_every_subset_is_equally_likely_across_nodes_and_across_seeds(tmp_path):
    users = 6000
    edges = {"src": np.repeat(np.arange(users), 6), "dst": np.tile(np.arange(6), users)}
    graph = open_tables(tmp_path, {"edges/user__buys__item.parquet": edges})
    by_node = graph.sample(np.arange(users), "user-item", 3).edges(0)[1].reshape(-1, 3)
    by_seed = [graph.sample([0], "user-item", 3, seed).edges(0)[1] for seed in range(users)]
    for draws in (by_node, by_seed):
        seen = Counter(tuple(sorted(row)) for row in draws)
        assert chisquare([seen[subset] for subset in combinations(range(6), 3)]).pvalue > 0.001


def test_a_hubs_neighbours_are_drawn_uniformly(tmp_path):
    edges = {"src": np.zeros(500, int), "dst": np.arange(500)}
    graph = open_tables(tmp_path, {"edges/shop__sells__item.parquet": edges})
    draws = [graph.sample([0], "shop-item", 100, seed).edges(0)[1] for seed in range(300)]
    assert chisquare(np.bincount(np.concatenate(draws), minlength=500)).pvalue > 0.001
    steps = graph.walk(np.zeros(30_000, int), "shop-item", 1)[:, 1]
    assert chisquare(np.bincount(steps, minlength=500)).pvalue > 0.001


def test_isolated_seeds_and_no_seeds_give_empty_blocks(graphs):
    for seeds in ([20_040, 20_041], []):
        for graph in graphs.values():
            sample = graph.sample(seeds, PATH, 5)
            assert (sample.num_edges, len(sample.blocks)) == (0, 4)


def test_a_shop_with_100_000_items_costs_only_the_fanout(tmp_path):
    edges = {"src": np.zeros(100_000, int), "dst": np.arange(100_000)}
    graph = open_tables(tmp_path, {"edges/shop__sells__item.parquet": edges})
    graph.sample(np.arange(64), "item-shop-item", 10)
    tracemalloc.start()
    sample = graph.sample(np.arange(64), "item-shop-item", 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sample.num_edges == 64 + 10
    assert peak < 200_000


@pytest.mark.parametrize("shards", [1, 3])
def test_a_walk_ends_at_a_shop_that_sells_nothing(tmp_path, shards):
    tables = {
        "edges/user__visits__shop.csv": "src,dst\nann,empty\nbob,full\n",
        "edges/shop__sells__item.csv": "src,dst\nfull,pear\n",
    }
    graph = open_tables(tmp_path, tables, shards)
    ann, bob = graph.walk(graph.index("user", ["ann", "bob"]), "user-shop-item-shop-user", 6)
    assert ann.tolist() == [0, 0, -1, -1, -1, -1, -1]
    assert bob.tolist() == [1, 1, 0, 1, 1, 1, 0]
    with pytest.raises(InputError, match="dead end"):
        graph.ids("item", ann[2:3])
    with pytest.raises(InputError, match="cannot be repeated"):
        graph.walk([0], "user-shop-item", 3)


def test_held_out_edges_and_their_echoes_are_never_drawn(tmp_path):
    rows = "src,dst,split\na,b,train\nb,c,test\nc,b,train\nb,c,train\na,c,valid\nc,d,\n"
    graph = open_tables(tmp_path, {"edges/n__to__n.csv": rows}, 2)
    for path, expected in (("to", {"ab", "cd"}), ("~to", {"ba", "dc"})):
        ends = [graph.ids("n", end) for end in graph.sample(range(4), path, "all").edges(0)]
        assert set(ends[0] + ends[1]) == expected


def test_ids_and_indices_translate_both_ways(graphs):
    graph = graphs[2]
    assert graph.ids("item", graph.index("item", [27, 0, 27])).tolist() == [27, 0, 27]
    assert graph.ids("item", graph.index("item", ["27"])).tolist() == [27]
    shops = [f"s{n}" for n in range(300)]
    assert graph.ids("shop", graph.index("shop", np.array(shops))).tolist() == shops
    for kind, wrong in (
        ("item", 1),
        ("item", "027"),
        ("item", 10**9),
        ("shop", "s"),
        ("shop", "z"),
    ):
        with pytest.raises(InputError, match=f"No '{kind}' node has the id"):
            graph.index(kind, [wrong])


@pytest.mark.parametrize(
    ("index", "fanouts", "message"),
    [
        ([20_050], 5, "not the index"),
        ([2**40], 5, "not the index"),
        ([0.5], 5, "integers"),
        ([0], [5], "has 4 hops"),
        ([0], -1, "at least 0"),
    ],
)
def test_bad_arguments_are_refused_before_any_kernel_runs(graphs, index, fanouts, message):
    with pytest.raises(InputError, match=message):
        graphs[1].sample(index, PATH, fanouts)


@given(st.lists(st.integers(0, 199)), st.sampled_from([200, 256, 10**8]))
def test_compaction_equals_numpy_unique(values, universe):
    distinct, slots = compact(np.array(values, np.int32), universe)
    assert distinct.tolist() == sorted(set(values))
    assert distinct[slots].tolist() == values


def test_lists_that_lie_past_2_to_the_31_are_read_in_place(tmp_path):
    far = 2**31 + 5
    neighbours = np.memmap(tmp_path / "sparse", np.int32, "w+", shape=far + 40)
    neighbours[far:] = np.arange(100, 140)
    adjacency = Ragged(np.array([far, far + 2, far + 40]), (np.asarray(neighbours),))
    nodes = np.arange(2, dtype=np.int32)
    offsets, (taken,) = sample_neighbours(adjacency, nodes, nodes, 5, key=1)
    assert offsets.tolist() == [0, 2, 7]
    assert taken[:2].tolist() == [100, 101]
    assert set(taken[2:]) < set(range(102, 140))
