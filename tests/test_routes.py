"""Where the walk models' walks go, and which negatives they meet."""

import itertools
from collections import Counter

import numpy as np
import pytest
from link_graphs import both_ways, link_config, market_tables, multiplex_tables, shown, task_of

from distgraph.sampling.negatives import Negatives
from distgraph.sampling.routes import Route
from distgraph.sampling.untyped import Numbering
from distgraph.sampling.walks import Bias

ALL_EDGES = ["task.valid_fraction=0", "task.test_fraction=0"]
SMALL = {
    "edges/user__buys__item.csv": "src,dst,weight\nann,fig,1\nann,pear,3\nbob,fig,2\n",
    "edges/user__knows__user.csv": "src,dst\nann,bob\ncy,ann\n",
    "nodes/island.csv": "id\nalone\n",
}
AROUND = {
    "ann": {"fig": 1, "pear": 3, "bob": 1, "cy": 1},
    "bob": {"fig": 2, "ann": 1},
    "cy": {"ann": 1},
    "fig": {"ann": 1, "bob": 2},
    "pear": {"ann": 3},
}


def names(store):
    return [name for kind in Numbering(store).types for name in store.ids(kind).to_pylist()]


@pytest.mark.parametrize("bias", [Bias(), Bias(weighted=True), Bias(4, 0.5), Bias(0.5, 3, True)])
def test_untyped_walks_have_the_published_chances_on_any_shards(tmp_path, bias):
    found = []
    for shards in (1, 3):
        config = link_config(tmp_path / str(shards), SMALL, "deepwalk", "skip-gram")
        client = task_of(config, *ALL_EDGES, f"cluster.shards={shards}").client
        bob = np.full(20_000, client.store.ids("user").to_pylist().index("bob"), np.int32)
        found.append(Route("user", None).walk(client, bob, np.arange(len(bob)), 2, 0, bias))
    np.testing.assert_array_equal(*found)

    def chances(here, before=None):
        weights = {
            node: (weight if bias.weighted else 1)
            / (1 if before is None or node in AROUND[before] else bias.q)
            * (bias.q / bias.p if node == before else 1)
            for node, weight in AROUND[here].items()
        }
        return {node: weight / sum(weights.values()) for node, weight in weights.items()}

    expected = {
        ("bob", second, third): chance * then
        for second, chance in chances("bob").items()
        for third, then in chances(second, "bob").items()
    }
    counts = Counter(map(tuple, np.array(names(client.store))[found[0]].tolist()))
    assert {walk: n / 20_000 for walk, n in counts.items()} == pytest.approx(expected, abs=0.012)


def walks_of(task):
    """Each walk of an epoch: its (type, id, vector) centres, and the same for its contexts."""
    batch = task.train_batch(np.arange(task.train_size), 0)
    windows, rows = batch.targets[0], {"walked": [], "context": []}
    for stage, nodes in batch.lookups.items():
        ids = task.client.store.ids(stage.node_type).to_pylist()
        role = "context" if stage.name.startswith("context") else "walked"
        rows[role] += [(stage.node_type, ids[node]) for node in nodes]
    return windows, rows["walked"], rows["context"]


def training_edges(client):
    return both_ways(
        {
            ((r.src, a), (r.dst, b))
            for r in client.schema.relations
            for a, b in shown(client, r.name)
        }
    )


@pytest.mark.parametrize("model", ["deepwalk", "node2vec", "metapath2vec"])
def test_walks_keep_to_training_edges_and_only_metapath2vec_types_its_negatives(tmp_path, model):
    task = task_of(link_config(tmp_path, market_tables(), model, "skip-gram"), "model.walk_steps=6")
    windows, centres, contexts = walks_of(task)
    edges, taken, mixed = training_edges(task.client), set(), False
    for walk, targets in zip(windows.centres, windows.contexts, strict=True):
        nodes = [centres[row] for row in walk if row >= 0]
        taken |= set(itertools.pairwise(nodes))
        assert [contexts[row] for row in targets[: len(nodes), 0]] == nodes
        mixed |= any(len({contexts[row][0] for row in drawn}) > 1 for drawn in targets[walk >= 0])
    assert taken <= edges < training_edges(task.client.as_stored())
    assert len({(a[0], b[0]) for a, b in taken}) == 5
    assert mixed == (model != "metapath2vec")


def test_herec_keeps_one_type_and_a_table_for_each_metapath(tmp_path):
    config = link_config(tmp_path, market_tables(), "herec", "skip-gram")
    config["model"]["metapaths"] = ["item-user-item", "item-shop-item", "shop-item-shop"]
    task = task_of(config, "task.target=in", "model.walk_steps=3")
    windows, centres, contexts = walks_of(task)
    edges, seen = training_edges(task.client), Counter()
    for walk, targets in zip(windows.centres, windows.contexts, strict=True):
        [path] = set(walk % 2) | set(targets.ravel() % 2)
        nodes = [centres[row // 2] for row in walk]
        [kind] = {node[0] for node in nodes} | {contexts[row // 2][0] for row in targets.ravel()}
        if kind == "item":
            seen[between := ["user", "shop"][path]] += 1
            for a, b in itertools.pairwise(nodes):
                assert any((m, b) in edges for n, m in edges if n == a and m[0] == between)
    assert min(seen["user"], seen["shop"]) > 30


@pytest.mark.parametrize(("model", "own_contexts"), [("deepwalk", True), ("mne", False)])
def test_a_relations_vectors_are_trained_on_that_relation_alone(tmp_path, model, own_contexts):
    config = link_config(tmp_path, multiplex_tables(), model, "skip-gram")
    config["model"] |= {"per_relation": True} if own_contexts else {}
    task = task_of(config, "graph.undirected=true")
    windows, centres, contexts = walks_of(task)
    layers = [shown(task.client, name) for name in "ab"]
    for walk, targets in zip(windows.centres, windows.contexts[..., 0], strict=True):
        [layer] = set(walk % 2)
        assert set(itertools.pairwise(centres[row // 2][1] for row in walk)) <= layers[layer]
        rows, vectors = np.divmod(targets, 1 + own_contexts)
        assert [contexts[row] for row in rows] == [centres[row // 2] for row in walk]
        assert set(vectors) == {layer * own_contexts}


def test_negatives_by_degree_follow_its_three_quarter_power(tmp_path):
    client = task_of(link_config(tmp_path, SMALL, "deepwalk", "skip-gram"), *ALL_EDGES).client
    drawn = Negatives(client, "degree").draw(None, 0, np.arange(50_000))
    weights = np.array([len(AROUND.get(name, ())) ** 0.75 for name in names(client.store)])
    np.testing.assert_allclose(np.bincount(drawn) / 50_000, weights / weights.sum(), atol=0.006)
