"""The message-passing baselines against PyG's layers with the same weights, or brute force."""

import itertools

import numpy as np
import pytest
import torch
from graphs import config_for
from stage_runs import (
    assembled,
    assert_same_values_and_gradients,
    awkward_tables,
    instances_of,
    neighbour_lists,
)
from torch.func import functional_call
from torch.nn.functional import elu, leaky_relu
from torch_geometric import nn as pyg
from torch_geometric.utils import add_self_loops

from distgraph.models.inputs import InputMap
from distgraph.sampling.stages import needed_stages
from distgraph.schema.metapaths import parse_metapath

WIDTH, HEADS, SIZE = 16, 2, 8
ITEMS = range(25)


class Case:
    """A model on a small graph, with all nodes in one numbering and `x` as their mapped inputs."""

    def __init__(self, folder, monkeypatch, model, *overrides):
        tables = awkward_tables()
        tables["edges/user__likes__user.parquet"] = {"src": [0, 0, 7], "dst": [7, 14, 21]}
        settings = "model.inputs=ids", "model.dropout=0", "cluster.shards=2", *overrides
        self.built = built = assembled(config_for(folder, tables, model), *settings)
        self.model, self.schema = built.model, built.store.schema
        self.near = neighbour_lists(tables, built.store)
        self.stages = {s.name: s for s in needed_stages(self.model.training_stages())}
        self.counts = {kind: built.client.count(kind) for kind in self.schema.node_types}
        self.first = dict(
            zip(self.counts, itertools.accumulate(self.counts.values(), initial=0), strict=False)
        )
        self.x = torch.randn(sum(self.counts.values()), WIDTH, requires_grad=True)
        for name, table in built.runner.tables.items():
            table.weights[:, 0] = self.numbers(self.stages[name].node_type)
        monkeypatch.setattr(InputMap, "forward", lambda _, __, rows: self.x[rows[:, 0].long()])

    def numbers(self, kind):
        return np.arange(self.counts[kind]) + self.first[kind]

    def by_type(self, rows):
        return {kind: rows[self.numbers(kind)] for kind in self.counts}

    def paths(self):
        return [parse_metapath(text, self.schema) for text in self.model.settings.metapaths]

    def edges(self, path, *, shifted=True):
        """[2, edges] from far end to start. A step keeps its repeats, and a longer path none."""
        keep = list if len(path) == 1 else set
        pairs = [
            (end, node)
            for node in range(self.counts[path[0].start])
            for end in keep(found[-1] for found in instances_of(self.near, node, path))
        ]
        shift = [self.first[path[-1].end], self.first[path[0].start]] if shifted else [0, 0]
        return (torch.tensor(pairs) + torch.tensor(shift)).T

    def check(self, oracle, *, more=True):
        """`oracle` has the items' embeddings. Gradients are compared for all that it depends on."""
        stage = self.model.embeddings["item"]
        ours = self.built.run([stage], ITEMS, key=1).outputs[stage]
        skipped = {id(m.bias) for m in self.model.modules() if isinstance(m, InputMap)}
        weights = [p for p in self.model.parameters() if id(p) not in skipped and p.numel()]
        assert_same_values_and_gradients(ours, oracle, [*weights, *[self.x] * more])


@pytest.fixture
def case(tmp_path, monkeypatch):
    return lambda *arguments: Case(tmp_path, monkeypatch, *arguments)


GRAPHS = pytest.mark.parametrize("given", ["[]", "[item-user-item]"], ids=["relations", "metapath"])


@GRAPHS
def test_gcn_equals_pygs(case, given):
    c = case("gcn", f"model.metapaths={given}", "model.layers=3")
    edges, _ = add_self_loops(torch.cat([*map(c.edges, c.paths())], 1), num_nodes=len(c.x))
    conv, h = pyg.GCNConv(WIDTH, WIDTH, add_self_loops=False), c.x
    for weight, bias in zip([torch.eye(WIDTH), *c.model.weights], c.model.biases, strict=True):
        given = (h if h is c.x else h.relu()), edges
        h = functional_call(conv, {"lin.weight": weight.T, "bias": bias}, given)
    c.check(c.by_type(h)["item"])


def test_sampled_gcn_estimates_the_whole_sum_without_bias(case):
    c = case("gcn", "model.layers=1")
    stage, run = c.model.embeddings["item"], c.built.run
    with torch.no_grad():
        samples = [run([stage], ITEMS, fanout=2, draw=n).outputs[stage] for n in range(200)]
        whole = run([stage], ITEMS).outputs[stage]
    assert (samples[0] - whole).abs().max() > 0.5
    torch.testing.assert_close(torch.stack(samples).mean(0), whole, atol=0.15, rtol=0)


@GRAPHS
def test_gat_equals_pygs(case, given):
    c = case("gat", f"model.metapaths={given}", f"model.heads={HEADS}", "model.layers=3")
    edges = torch.cat([*map(c.edges, c.paths())], 1)
    conv, h = pyg.GATConv(WIDTH, SIZE, HEADS), c.x
    maps = [torch.eye(WIDTH), *c.model.weights]
    for weight, bias, attention in zip(maps, c.model.biases, c.model.attention, strict=True):
        weights = {"lin.weight": weight.T, "bias": bias}
        weights |= {"att_src": attention.their[None], "att_dst": attention.own[None]}
        h = functional_call(conv, weights, (h if h is c.x else elu(h), edges))
    c.check(c.by_type(h)["item"])


def test_han_equals_pygs(case, monkeypatch):
    c = case("han", f"model.heads={HEADS}", "model.metapaths=[item-user-item, item-shop-item]")
    _, views, mix = c.model.parts
    kinds = [("item", str(view), "item") for view in range(2)]
    edges = {}
    for kind, path in zip(kinds, c.paths(), strict=True):
        edges[kind] = add_self_loops(c.edges(path, shifted=False), num_nodes=25)[0].unique(dim=1)
    weights = {"proj.item.weight": torch.eye(WIDTH), "proj.item.bias": torch.zeros(WIDTH)}
    weights |= {"k_lin.weight": mix.semantic[0].weight, "k_lin.bias": mix.semantic[0].bias}
    weights["q"] = mix.semantic[2].weight
    for kind, attention in zip(kinds, views, strict=True):
        weights[f"lin_src.{'__'.join(kind)}"] = attention.their[None]
        weights[f"lin_dst.{'__'.join(kind)}"] = attention.own[None]
    monkeypatch.setattr(torch.nn.functional, "relu", elu)  # PyG departs from the paper here
    conv = pyg.HANConv(WIDTH, WIDTH, (["item"], kinds), HEADS)
    c.check(functional_call(conv, weights, ({"item": c.by_type(c.x)["item"]}, edges))["item"])


@pytest.mark.parametrize("bases", [None, 2])
def test_r_gcn_equals_pygs(case, bases):
    c = case("r-gcn", f"model.bases={bases or 'null'}", "model.layers=3")
    parts, h = [c.edges((step,)) for step in c.model.layers[0].number], c.x
    kinds = torch.cat([torch.full((part.shape[1],), n) for n, part in enumerate(parts)])
    conv = pyg.RGCNConv(WIDTH, WIDTH, len(parts), num_bases=bases)
    for layer in c.model.layers:
        weights = {"weight": layer.weights, "root": layer.own, "bias": layer.bias}
        weights |= {"comp": layer.mixture} if bases else {}
        h = functional_call(
            conv, weights, (h if h is c.x else h.relu(), torch.cat(parts, 1), kinds)
        )
    c.check(c.by_type(h)["item"])


def test_r_graphsage_equals_a_sum_of_pygs_over_relations(case):
    c, conv = case("r-graphsage"), pyg.SAGEConv(WIDTH, WIDTH)

    def after(depth, kind):
        if not depth:
            return torch.tensor(c.built.runner.tables[f"input/{kind}"].weights)
        layer, steps = c.stages[f"layer{depth}/{kind}"].compute, c.schema.steps_from(kind)
        own, *others = layer.weight.split(WIDTH)
        total = 0
        for step, weight in zip(steps, others, strict=True):
            weights = {"lin_l.weight": weight.T, "lin_l.bias": layer.bias / len(steps)}
            weights["lin_r.weight"] = own.T / len(steps)
            ends = after(depth - 1, step.end), after(depth - 1, kind)
            total += functional_call(conv, weights, (ends, c.edges((step,), shifted=False)))
        return total if depth == 2 else total.relu()

    c.check(after(2, "item"), more=False)


def test_hgt_equals_pygs(case):
    c = case("hgt", f"model.heads={HEADS}")

    def after(depth, kind):
        """PyG is given one node type's relations at a time, so it needs no unused weights."""
        if not depth:
            return c.by_type(c.x.tanh())[kind]
        layer, steps = c.stages[f"layer{depth}/{kind}"].compute, c.schema.steps_from(kind)
        ends = [(f"from{n}", "to", "own") for n in range(len(steps))]
        x, unused = {"own": after(depth - 1, kind)}, torch.zeros(WIDTH, WIDTH)
        weights = {
            "kqv_lin.lins.own.weight": torch.cat([unused, layer.query.weight, unused]),
            "kqv_lin.lins.own.bias": torch.cat([unused[0], layer.query.bias, unused[0]]),
            "out_lin.lins.own.weight": layer.output.weight,
            "out_lin.lins.own.bias": layer.output.bias,
            "k_rel.weight": layer.attention.transpose(0, 1).flatten(0, 1),
            "v_rel.weight": layer.message.transpose(0, 1).flatten(0, 1),
            "skip.own": layer.gate[None],
        }
        for end, step, prior in zip(ends, steps, layer.prior, strict=True):
            x[end[0]] = after(depth - 1, step.end)
            offer = c.stages[f"offered{depth - 1}/{step.end}"].compute
            for name, both in offer.linear.named_parameters():
                keys, values = both.chunk(2)
                weights[f"kqv_lin.lins.{end[0]}.{name}"] = torch.cat([keys, 0 * keys, values])
            weights[f"p_rel.{'__'.join(end)}"] = prior[None]
        edges = {end: c.edges((s,), shifted=False) for end, s in zip(ends, steps, strict=True)}
        conv = pyg.HGTConv(WIDTH, WIDTH, (list(x), ends), HEADS)
        return layer.norm(functional_call(conv, weights, (x, edges))["own"])

    c.check(after(2, "item"))


@pytest.mark.parametrize("encoding", ["rotation", "mean", "linear"])
def test_magnn_equals_attention_over_listed_instances(case, encoding):
    paths = "model.metapaths=[item-shop-item, item-user-likes-user]"
    c = case("magnn", paths, f"model.encoder={encoding}", "model.heads=3", "model.instances=99")
    x, encoder, (layer, mix) = c.by_type(c.x), c.model.parts[0], c.model.parts[-2:]

    def encode(node, path, instance):
        """From the far end inwards, as the paper has it."""
        vectors = [x["item"][node], *(x[s.end][j] for s, j in zip(path, instance, strict=True))]
        if encoding != "rotation":
            mean = torch.stack(vectors).mean(0)
            return mean if encoding == "mean" else mean @ encoder.weight
        *nearer, total = (torch.complex(*vector.chunk(2)) for vector in vectors)
        for step, vector in reversed(list(zip(path, nearer, strict=True))):
            turn = (1j * encoder.angles[c.schema.relations.index(step.relation)]).exp()
            total = vector + total * (turn.conj() if step.reverse else turn)
        return torch.cat([total.real, total.imag]) / len(vectors)

    def view(node, path, attention):
        found = [encode(node, path, instance) for instance in instances_of(c.near, node, path)]
        if not found:
            return torch.zeros(3 * WIDTH)
        scores = x["item"][node] @ attention.own + torch.stack(found) @ attention.their
        return elu(leaky_relu(scores, 0.2).softmax(0).T @ torch.stack(found)).flatten()

    each = list(zip(c.paths(), layer.attention, strict=True))
    views = torch.stack([torch.stack([view(node, *one) for one in each]) for node in ITEMS])
    present = views.any(2)
    assert set(present.sum(1).tolist()) == {0, 1, 2}
    weights = mix.semantic(views).mean(0)[:, 0].exp() * present
    weights = weights / weights.sum(1, keepdim=True).clamp(min=1e-9)
    c.check(layer.output((views * weights[..., None]).sum(1)))
