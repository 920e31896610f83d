import numpy as np
import pytest
from graphs import open_tables
from hypothesis import given
from hypothesis import strategies as st
from link_graphs import random_pairs, table
from scipy.stats import chisquare
from table_files import build

import distgraph
from distgraph.errors import InputError
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import shuffled
from distgraph.sampling.negatives import Negatives

WALKERS = 40_000


def assert_follows(drawn, weights):
    counts, weights = np.bincount(drawn, minlength=len(weights)), np.array(weights, float)
    assert not counts[weights == 0].any()
    possible = weights > 0
    expected = weights[possible] / weights.sum() * counts.sum()
    assert chisquare(counts[possible], expected).pvalue > 0.001


@pytest.mark.parametrize("bias", [{}, {"weighted": True}, {"p": 0.25, "q": 2, "weighted": True}])
def test_walks_follow_real_edges_and_ignore_the_shard_count(tmp_path, bias):
    random = np.random.default_rng(0)
    pairs = random_pairs(random, 600, 200, 200)
    tables = {"edges/n__to__n.parquet": table(pairs, weight=random.random(len(pairs)))}
    starts = np.tile(np.arange(190), 3)
    graphs = [open_tables(tmp_path, tables, shards) for shards in (1, 2, 5)]
    walks, *others = (graph.walk(starts, "to", 12, **bias) for graph in graphs)
    assert all(np.array_equal(walks, other) for other in others)
    here, there = walks[:, :-1], walks[:, 1:]
    ids = (graphs[0].ids("n", ends[there >= 0]).tolist() for ends in (here, there))
    assert set(zip(*ids, strict=True)) <= set(map(tuple, pairs.tolist()))
    stopped = graphs[0].ids("n", here[(here >= 0) & (there < 0)])
    assert len(stopped)
    assert not np.isin(stopped, pairs[:, 0]).any()
    assert (there[here < 0] < 0).all()


def test_walkers_that_meet_do_not_merge_and_do_not_depend_on_their_batch(tmp_path):
    edges = {"src": np.arange(1000), "dst": np.zeros(1000, int)}
    graph = open_tables(tmp_path, {"edges/item__in__shop.parquet": edges})
    for starts in (np.arange(500), np.zeros(500, int)):
        assert len(set(graph.walk(starts, "item-shop-item", 2)[:, 2])) > 350
    alone, among = (graph.walk(starts, "item-shop-item", 6) for starts in ([7], [3, 9, 7]))
    assert np.array_equal(alone[0], among[2])


def test_weighted_steps_follow_the_weights(tmp_path):
    rows = "src,dst,weight\n0,0,0\n0,1,1\n0,2,0\n0,3,4\n0,4,2.5\n0,5,0\n1,2,0\n"
    graph = open_tables(tmp_path, {"edges/a__to__b.csv": rows})
    walks = graph.walk(np.r_[1, np.zeros(WALKERS, int)], "a-b", 1, weighted=True)
    assert walks[0, 1] == -1
    assert_follows(walks[1:, 1], [0, 1, 0, 4, 2.5, 0])


@pytest.mark.parametrize(("p", "q"), [(0.25, 4), (4, 0.5), (0.5, 1)])
def test_second_steps_follow_node2vecs_weights(tmp_path, p, q):
    """From 0 to 1, a walker can return, go to their common neighbour 2, or out to 3 and 4."""
    rows = "src,dst\n0,1\n0,2\n2,1\n1,3\n4,1\n"
    open_tables(tmp_path, {"edges/n__to__n.csv": rows}, 2)
    graph = distgraph.open_graph(tmp_path / "s2", undirected=True)
    walks = graph.walk(np.zeros(WALKERS, int), "n-n", 2, p=p, q=q)
    assert_follows(walks[walks[:, 1] == 1, 2], [1 / p, 0, 1, 1 / q, 1 / q])


def test_impossible_biases_are_refused(tmp_path):
    graph = open_tables(tmp_path, {"edges/n__to__n.csv": "src,dst\n0,1\n"})
    with pytest.raises(InputError, match="`weight` column"):
        graph.walk([0], "to", 1, weighted=True)
    with pytest.raises(InputError, match="p and q"):
        graph.walk([0], "to", 1, p=0)


def test_negatives_have_the_right_type_and_distribution(tmp_path):
    rows = "src,dst\nu0,pear\nu1,fig\nu2,fig\nu3,fig\nu4,plum\nu0,plum\n"
    client = ShardClient(build(tmp_path, {"edges/user__buys__item.csv": rows}))
    assert_follows(Negatives(client).draw("item", 1, np.arange(WALKERS)), [1, 1, 1])
    fig, plum, pear = np.log([2 / 1, 3 / 2, 4 / 3])
    drawn = Negatives(client, "log-uniform").draw("item", 1, np.arange(WALKERS))
    assert_follows(drawn, [fig, pear, plum])


@given(st.integers(1, 3000), st.integers(0, 2**62))
def test_an_epochs_order_is_a_permutation_that_can_be_read_in_pieces(size, key):
    whole = shuffled(key, 0, size, size)
    assert sorted(whole) == list(range(size))
    assert np.array_equal(shuffled(key, size // 3, size, size), whole[size // 3 :])


def test_any_example_is_as_likely_to_come_first():
    assert_follows([shuffled(key, 0, 1, 37)[0] for key in range(5000)], [1] * 37)
