"""Run a model's stages directly, for tests of values and gradients."""

from types import SimpleNamespace

import numpy as np
import torch
from graphs import shop_tables

from distgraph.assembly import assemble
from distgraph.config import load_config
from distgraph.nn.group import Group
from distgraph.nn.operands import Inputs
from distgraph.nn.runner import Runner
from distgraph.pipeline import prepare
from distgraph.reporting.events import ignore
from distgraph.sampling.client import ShardClient
from distgraph.sampling.neighbours import ALL
from distgraph.sampling.planner import plan_batch

BASELINES = ["gcn", "gat", "hgt", "magnn", "r-gcn"]


def awkward_tables():
    """The last item has no edge at all, and one purchase is repeated."""
    tables = shop_tables(24)
    item, buys = tables["nodes/item.parquet"], tables["edges/user__buys__item.parquet"]
    extra = {"id": "lonely", "label": "ant", "split": "train", "features": np.ones(5)}
    tables["nodes/item.parquet"] = {name: [*item[name], extra[name]] for name in item}
    tables["edges/user__buys__item.parquet"] = {name: [*c, c[0]] for name, c in buys.items()}
    return tables


def assembled(config, *overrides):
    """A model with random weights everywhere, so that no zero or identity hides a mistake."""
    job = prepare(load_config(config, overrides), ignore)
    client = ShardClient(job.store)
    model, task = assemble(job.config, client, Group())
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    runner = Runner(model.training_stages(), job.store, Group(), torch.device("cpu"), 0)
    for table in runner.tables.values():
        table.weights *= 100

    def run(stages, seeds, fanout=ALL, key=None, draw=0):
        seeds = {stages[0].node_type: np.array(seeds, np.int32)}
        plan = plan_batch(
            task.client,
            dict.fromkeys(stages, *seeds.values()),
            seeds,
            fanout,
            draw,
            training=key is not None,
        )
        return runner.run(Inputs(plan), key)

    return SimpleNamespace(
        model=model, task=task, runner=runner, client=task.client, store=job.store, run=run
    )


def neighbour_lists(tables, store):
    """{step: [neighbour indices of each node]}, straight from the tables."""
    index = {
        kind: {name: n for n, name in enumerate(store.ids(kind).to_pylist())}
        for kind in store.schema.node_types
    }
    lists = {}
    for kind in store.schema.node_types:
        for step in store.schema.steps_from(kind):
            table = tables[f"edges/{step.relation}.parquet"]
            own, other = ("dst", "src") if step.reverse else ("src", "dst")
            lists[step] = [[] for _ in index[kind]]
            for a, b in zip(table[own], table[other], strict=True):
                lists[step][index[kind][a]].append(index[step.end][b])
    return lists


def instances_of(near, node, path):
    """Every instance from `node`, as the nodes after it. `near` is from `neighbour_lists`."""
    if not path:
        return [()]
    return [(j, *rest) for j in near[path[0]][node] for rest in instances_of(near, j, path[1:])]


def assert_same_values_and_gradients(ours, oracle, weights):
    torch.testing.assert_close(ours, oracle, atol=1e-4, rtol=1e-4)
    probe = torch.randn_like(ours)
    found, expected = (torch.autograd.grad(out, weights, probe) for out in (ours, oracle))
    assert all(gradient.abs().max() > 0 for gradient in expected)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
