"""MNE, GATNE and HERec's fusion against their equations, one node and relation at a time."""

import numpy as np
import pytest
import torch
from graphs import shop_tables
from link_graphs import link_config, market_tables
from stage_runs import assembled, assert_same_values_and_gradients, neighbour_lists

ALL_EDGES = ["task.target=buys", "task.valid_fraction=0", "task.test_fraction=0"]
SEEDS = [3, 0, 11, 40]


def tables_of(built, name):
    found = (key.split("/") for key in built.runner.tables)
    return {
        kind: torch.tensor(built.runner.tables[f"{name}/{kind}"].weights)
        for role, kind in found
        if role == name
    }


def test_mne_adds_a_widened_vector_of_each_relation(tmp_path):
    built = assembled(link_config(tmp_path, market_tables(), "mne"), *ALL_EDGES)
    base, edges = tables_of(built, "base")["user"], tables_of(built, "edges")["user"]
    stage, widening = built.model.walked["user"], built.model.widening
    oracle = [
        torch.stack([base[n] + edges[n].view(3, 10)[r] @ widening[r] for r in range(3)])
        for n in SEEDS
    ]
    ours = built.run([stage], SEEDS).outputs[stage]
    assert_same_values_and_gradients(ours, torch.stack(oracle), [widening])


@pytest.mark.parametrize(("variant", "layers"), [("transductive", 2), ("inductive", 1)])
def test_gatne_attends_over_its_neighbours_means(tmp_path, variant, layers):
    tables, random = market_tables(), np.random.default_rng(0)
    for kind, count in {"user": 125, "item": 90, "shop": 12}.items():
        features = list(random.normal(size=(count, 4)))
        tables[f"nodes/{kind}.parquet"] = {"id": np.arange(count), "features": features}
    settings = f"model.variant={variant}", f"model.layers={layers}"
    built = assembled(link_config(tmp_path, tables, "gatne"), *ALL_EDGES, *settings)
    model, near = built.model, neighbour_lists(tables, built.store)
    base, edges = tables_of(built, "base"), tables_of(built, "edges")
    for n, kind in enumerate(sorted(built.store.schema.node_types) * (variant == "inductive")):
        stage = model.walked[kind].reads[0].source.reads[0].source
        x = built.run([stage], range(built.client.count(kind))).outputs[stage]
        base[kind], edges[kind] = (x @ model.parts[3 * n + part].weight for part in (1, 2))

    def u(depth, kind, node, r):
        if not depth:
            return edges[kind][node].view(3, 10)[r]
        steps = [s for s in near if s.relation == model.relations[r] and s.start == kind]
        others = [(s.end, j) for s in steps for j in near[s][node]] or [(kind, node)]
        return torch.stack([u(depth - 1, *other, r) for other in others]).mean(0)

    def attention(stacked, r):
        return (torch.tanh(stacked @ model.keys[r]) @ model.queries[r])[:, 0].softmax(0)

    seeds, oracle, weights, watched = [*SEEDS, 124], [], [], []  # the last has no edge
    for node in sorted(seeds):
        stacked = torch.stack([u(layers, "user", node, r) for r in range(3)])
        weights.append(torch.stack([attention(stacked, r) for r in range(3)]))
        mixed = [weights[-1][r] @ stacked @ model.widening[r] for r in range(3)]
        oracle.append(base["user"][node] + torch.stack(mixed))
    built.runner.watcher = lambda _stage, _nodes, *shown: watched.append(shown)
    stage = model.walked["user"]
    ours = built.run([stage], sorted(seeds)).outputs[stage]
    unread = ("parts.1.", "parts.4.", "parts.5.")  # the items' base, and all of the shops
    read = [weight for name, weight in model.named_parameters() if not name.startswith(unread)]
    assert_same_values_and_gradients(ours, torch.stack(oracle), read)
    [(names, reported)] = watched
    assert names == [relation.name for relation in model.relations]
    torch.testing.assert_close(reported, torch.stack(weights))


def test_herec_fuses_by_a_mean_of_linear_maps(tmp_path):
    built = assembled(link_config(tmp_path, shop_tables(), "herec", "node-classification"))
    rows, [fusion] = tables_of(built, "table")["item"][SEEDS].view(4, 2, 16), built.model.fusions
    oracle = sum(rows[:, path] @ fusion.maps[path] + fusion.bias for path in range(2)) / 2
    stage = built.model.embeddings["item"]
    ours = built.run([stage], SEEDS).outputs[stage]
    assert_same_values_and_gradients(ours, oracle, list(fusion.parameters()))
