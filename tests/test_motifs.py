from itertools import combinations
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from link_graphs import link_config, market_tables, multiplex_tables, random_pairs, shown, task_of
from stage_runs import assembled

from distgraph.inference.derived import derive
from distgraph.sampling.motifs import MOTIFS, count_motifs
from distgraph.sampling.stages import Derived

BY_DEGREES = {
    (1, 1): "edge",
    (2, 2, 2): "triangle",
    (1, 1, 2): "wedge",
    (3, 3, 3, 3): "clique",
    (1, 2, 2, 3): "tailed triangle",
    (2, 2, 2, 2): "cycle",
    (1, 1, 2, 2): "path",
    (1, 1, 1, 3): "star",
    (2, 2, 3, 3): "chorded cycle",
}


def brute_force(pairs, nodes):
    linked = np.zeros((nodes, nodes), int)
    for a, b in pairs:
        linked[a, b] = linked[b, a] = a != b
    counts = np.zeros((nodes, 9))
    for size in (2, 3, 4):
        for chosen in map(list, combinations(range(nodes), size)):
            if shape := BY_DEGREES.get(tuple(sorted(linked[chosen][:, chosen].sum(0)))):
                counts[chosen, MOTIFS.index(shape)] += 1
    return counts


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 8)), max_size=60))
def test_counts_equal_brute_force(pairs):
    src, dst = np.array(pairs, int).reshape(-1, 2).T
    assert np.array_equal(count_motifs(src, dst, 9), brute_force(pairs, 9))


@pytest.mark.parametrize("edges", [25, 70, 300])
def test_threads_share_the_search_on_sparse_and_dense_graphs(threads, edges):
    pairs = random_pairs(np.random.default_rng(edges), edges, 15)
    threads(3)
    assert np.array_equal(count_motifs(*pairs.T, 15), brute_force(pairs, 15))


def test_two_hubs_with_300_000_shared_leaves_are_counted_without_listing_their_pairs():
    leaves = 300_000
    counts = count_motifs(np.repeat([0, 1], leaves), np.tile(np.arange(leaves) + 2, 2), leaves + 2)
    hub, leaf = (dict(zip(MOTIFS, counts[node], strict=True)) for node in (0, 2))
    assert (hub["cycle"], hub["triangle"]) == (comb(leaves, 2), 0)
    assert hub["star"] == pytest.approx(comb(leaves, 3))
    assert (leaf["cycle"], leaf["star"]) == (leaves - 1, 2 * comb(leaves - 1, 2))


def test_motif_inputs_count_the_training_graph_of_each_relation(tmp_path):
    config = link_config(tmp_path, multiplex_tables(18))
    settings = ["task.test_fraction=0.4", "cluster.shards=2"]
    client, runner = task_of(config, *settings).client, assembled(config, *settings).runner
    rows = derive(Derived("motifs", 18), client, runner, 0)["n"].local.reshape(-1, 2, 9)
    ids = client.store.ids("n").to_pylist()
    for number, name in enumerate("ab"):
        counts = brute_force(shown(client, name), 18)[ids]
        unit = counts / np.linalg.norm(counts, axis=1, keepdims=True).clip(min=1e-9)
        np.testing.assert_allclose(rows[:, number], unit, atol=1e-6)


def test_structural_inputs_tell_communities_apart_across_types(tmp_path):
    built = assembled(link_config(tmp_path, market_tables()), "task.target=buys")
    rows = derive(Derived("structural", 6), built.client, built.runner, 0)
    users, items = (np.array(built.store.ids(kind).to_pylist()) for kind in ("user", "item"))
    cosines, together = (
        rows["user"].local @ rows["item"].local.T / 6,
        users[:, None] % 6 == items % 6,
    )
    assert cosines[together].mean() > 0.9
    assert np.abs(cosines[~together]).mean() < 0.1
