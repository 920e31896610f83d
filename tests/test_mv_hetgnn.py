"""MV-HetGNN's variants against naive implementations that work one node at a time."""

import numpy as np
import pytest
import torch
from graphs import config_for, embeddings_in, shop_tables, train
from link_graphs import market_tables
from stage_runs import assembled, assert_same_values_and_gradients, neighbour_lists
from torch.nn.functional import elu, leaky_relu

from distgraph.inference.layerwise import LayerWise
from distgraph.sampling.neighbours import ALL
from distgraph.sampling.stages import Stage
from distgraph.schema.metapaths import parse_metapath

SEEDS = [5, 0, 17, 5, 24]
VIEWS = ["item-user-item", "item-shop-item-user", "item-shop"]
ENCODERS = ["no-transe", "attention", "han", "magnn"]
FUSIONS = ["no-autoencoder", "concat", "mean", "attention"]
VARIANTS = [f"model.encoder={e}" for e in ENCODERS] + [f"model.fusion={f}" for f in FUSIONS]


@pytest.fixture(scope="module")
def tables():
    """The last item has no edge at all, and the others have two shops."""
    tables = shop_tables(24)
    item = tables["nodes/item.parquet"]
    extra = {"id": "lonely", "label": "ant", "split": "train", "features": np.ones(5)}
    tables["nodes/item.parquet"] = {name: [*item[name], extra[name]] for name in item}
    sells = tables["edges/shop__sells__item.parquet"]
    sells |= {"src": [*sells["src"], *(sells["src"] + 1) % 9], "dst": 2 * sells["dst"]}
    return tables


@pytest.fixture(scope="module")
def config(tmp_path_factory, tables):
    return config_for(tmp_path_factory.mktemp("variants"), tables)


@pytest.fixture
def check_encoder(config, tables):
    """Compares an encoder with `naive(encoder, view number, path, node, x, neighbour lists)`."""

    def check(kind, naive):
        settings = ["model.dropout=0", "model.heads=2", "model.instances=10000"]
        built = assembled(config, f"model.encoder={kind}", *settings)
        schema, encoder = built.store.schema, built.model.encoders[0]
        near, paths = (
            neighbour_lists(tables, built.store),
            [parse_metapath(v, schema) for v in VIEWS],
        )
        kinds = schema.node_types
        x = {k: torch.randn(built.client.count(k), 16, requires_grad=True) for k in kinds}
        starts = {k: Stage(k, k, (), lambda c, k=k: x[k][c.nodes.tolist()]) for k in kinds}
        if kind in ("han", "magnn"):
            del encoder.attention[:]
        else:
            encoder._levels.clear()
        tops = encoder.stages("level", paths, starts.__getitem__)
        outputs = built.run(tops, SEEDS).outputs
        expected = [
            torch.stack([naive(encoder, view, path, node, x, near) for node in SEEDS])
            for view, path in enumerate(paths)
        ]
        ours = torch.stack([outputs[top] for top in tops])
        # An own score moves all of a node's scores alike, so its gradient can vanish.
        weights = [p for name, p in encoder.named_parameters() if not name.endswith("own")]
        assert_same_values_and_gradients(ours, torch.stack(expected), [*x.values(), *weights])

    return check


def attended(attention, own, others):
    """Graph attention with two heads, each on half the columns."""
    own, others = own.view(2, 8), torch.stack(others).view(-1, 2, 8)
    scores = (own * attention.own).sum(1) + (others * attention.their).sum(2)
    return (leaky_relu(scores, 0.2).softmax(0)[..., None] * others).sum(0).flatten()


def instances(path, node, near):
    found = [[node]]
    for step in path:
        found = [[*trail, j] for trail in found for j in near[step][trail[-1]]]
    return found


def test_without_transe_neighbours_are_averaged_as_they_are(check_encoder):
    def ego(encoder, view, path, node, x, near):
        step, rest = path[0], path[1:]
        below = [
            ego(encoder, view, rest, j, x, near) if rest else x[step.end][j]
            for j in near[step][node]
        ]
        sent = [h @ encoder.direction()[int(step.reverse)] for h in below]
        return x[step.start][node] + (torch.stack(sent).mean(0).relu() if sent else 0)

    check_encoder("no-transe", ego)


def test_the_attention_encoder_weighs_each_level_of_the_ego_graph(check_encoder):
    def ego(encoder, view, path, node, x, near):
        step, rest = path[0], path[1:]
        relation, reverse = encoder.relation_number[step.relation], int(step.reverse)
        below = [
            ego(encoder, view, rest, j, x, near) if rest else x[step.end][j]
            for j in near[step][node]
        ]
        t, weight = encoder.translation[relation, reverse], encoder.direction()[reverse]
        own, sent = x[step.start][node], [(h + t) @ weight for h in below]
        return own + (
            attended(encoder.attention[2 * relation + reverse], own, sent).relu() if sent else 0
        )

    check_encoder("attention", ego)


def test_hans_encoder_attends_to_the_distinct_far_ends_alone(check_encoder):
    def han(encoder, view, path, node, x, near):
        ends = {trail[-1] for trail in instances(path, node, near)}
        ends |= {node} if path[-1].end == "item" else set()
        others = [x[path[-1].end][j] for j in ends]
        return (
            elu(attended(encoder.attention[view], x["item"][node], others))
            if ends
            else torch.zeros(16)
        )

    check_encoder("han", han)


def test_magnns_encoder_attends_to_rotated_instances(check_encoder):
    def magnn(encoder, view, path, node, x, near):
        def encoded(trail):
            """MAGNN's recurrence, from the far end: o = h + o * r, in complex numbers."""
            kinds = ["item", *(step.end for step in path)]
            h = [torch.complex(*x[kind][j].chunk(2)) for kind, j in zip(kinds, trail, strict=True)]
            total = h.pop()
            for step in reversed(path):
                angles = encoder.instances.angles[encoder.instances.relations.index(step.relation)]
                turn = torch.exp(1j * angles)
                total = h.pop() + total * (turn.conj() if step.reverse else turn)
            return torch.cat([total.real, total.imag]) / len(trail)

        if not (trails := instances(path, node, near)):
            return torch.zeros(16)
        vectors, attention = torch.stack(list(map(encoded, trails))), encoder.attention[view]
        scores = x["item"][node] @ attention.own + vectors @ attention.their
        return elu(leaky_relu(scores, 0.2).softmax(0).T @ vectors).mean(0)

    check_encoder("magnn", magnn)


def fused(config, kind, key=None):
    """A model, its embeddings and its views, which have 3, 4 and 2 nodes."""
    built = assembled(config, f"model.fusion={kind}", f"model.metapaths={VIEWS}", "model.dropout=0")
    stage, levels = built.model.embeddings["item"], built.model.encoders[0]._levels
    tops = [levels[parse_metapath(view, built.store.schema)] for view in VIEWS]
    built.seen = []
    built.runner.watcher = lambda *given: built.seen.append(given)
    outputs = built.run([stage, *tops], range(25), key=key).outputs
    return built, outputs[stage], [outputs[t] / n for t, n in zip(tops, (3, 4, 2), strict=True)]


@pytest.mark.parametrize("kind", ["autoencoders", "no-autoencoder", "concat", "mean"])
def test_a_fusion_and_the_shares_of_its_views(config, kind):
    built, ours, views = fused(config, kind)
    fusion = built.model.fusions[0]

    def naive(views):
        joined = torch.cat(views, 1)
        if kind == "autoencoders":
            codes = [elu(view @ e) for view, e in zip(views, fusion.view_encoders(), strict=True)]
            return torch.cat(codes, 1) @ fusion.encoder()[0]
        if kind == "no-autoencoder":
            return joined @ fusion.weight().reshape(48, 16)
        return joined if kind == "concat" else sum(views) / 3

    torch.testing.assert_close(ours, naive(views))
    ((_, nodes, names, shares),) = built.seen
    assert (nodes.tolist(), names) == (list(range(25)), VIEWS)
    alone = [naive([view * (view is kept) for view in views]) for kept in views]
    lengths = torch.stack(alone).norm(dim=2).T
    torch.testing.assert_close(shares, lengths / lengths.sum(1, keepdim=True))


def test_attention_fusion_weighs_the_views_alike_for_a_whole_batch(config):
    built, ours, views = fused(config, "attention", key=1)
    hidden, _, query = built.model.fusions[1].semantic
    weights = torch.cat([query(hidden(view).tanh()).mean(0) for view in views]).softmax(0)
    torch.testing.assert_close(ours, sum(w * view for w, view in zip(weights, views, strict=True)))
    built, ours, views = fused(config, "attention")
    ((_, _, names, shares),) = built.seen
    assert names == VIEWS
    torch.testing.assert_close(ours, (shares.T[..., None] * torch.stack(views)).sum(0))


@pytest.mark.parametrize(
    ("setting", "terms"),
    [
        ("model.fusion=autoencoders", {"task", "reconstruction", "orthogonality"}),
        ("model.orthogonality=0", {"task", "reconstruction"}),
        ("model.fusion=no-autoencoder", {"task"}),
    ],
)
def test_the_terms_of_the_loss(config, tmp_path, setting, terms):
    metrics = train(config, setting, "train.epochs=1", f"output={tmp_path}")
    assert set(metrics["history"][0]["terms"]) == terms


@pytest.mark.parametrize("variant", VARIANTS)
def test_stacked_variants_infer_as_they_train_and_take_empty_batches(config, variant):
    built = assembled(config, variant, "model.layers=2", "model.instances=10000", "model.heads=1")
    stage = built.model.embeddings["item"]
    rows = LayerWise(built.client, built.runner, ALL, 0).embed({"item": stage})["item"]
    whole = built.run([stage], range(25)).outputs[stage].detach()
    torch.testing.assert_close(torch.tensor(rows.local), whole, atol=1e-3, rtol=1e-4)
    empty = built.run([stage], [], fanout=3, key=1).outputs[stage]
    empty.sum().backward()
    assert empty.shape == (0, built.model.width)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_learns_from_samples(tmp_path, variant):
    config = config_for(tmp_path, shop_tables(300))
    metrics = train(
        config, variant, "train.fanout=8", "train.epochs=50", "train.learning_rate=0.02"
    )
    assert metrics["test"]["macro_f1"] > 0.8


def test_concatenated_views_of_two_node_types_are_equally_wide(tmp_path):
    config = config_for(tmp_path, market_tables(), kind="link-prediction")
    config["model"] |= {
        "fusion": "concat",
        "metapaths": ["user-item", "user-item-user", "item-user"],
    }
    train(config, "task.target=buys", "train.epochs=1")
    users, items = (embeddings_in(config["output"], kind)[1] for kind in ("user", "item"))
    assert users.shape[1] == items.shape[1] == 32
    assert users[:, 16:].any()
    assert items[:, :16].any()
    assert not items[:, 16:].any()
