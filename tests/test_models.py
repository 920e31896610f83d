"""Each model against a naive implementation that works one node at a time."""

import pytest
import torch
from graphs import MODELS, config_for
from stage_runs import (
    BASELINES,
    assembled,
    assert_same_values_and_gradients,
    awkward_tables,
    neighbour_lists,
)
from torch.nn.functional import elu

from distgraph.inference.layerwise import LayerWise
from distgraph.models.mv_hetgnn.encoder import EgoEncoder
from distgraph.models.mv_hetgnn.fusion import SMOOTHING, Fusion
from distgraph.sampling.neighbours import ALL
from distgraph.sampling.stages import Stage
from distgraph.schema.metapaths import parse_metapath

SEEDS = [5, 0, 17, 5, 24]


@pytest.fixture
def tables():
    return awkward_tables()


def test_the_encoder_equals_one_ego_graph_per_node(tmp_path, tables):
    built = assembled(config_for(tmp_path, tables))
    schema, near = built.store.schema, neighbour_lists(tables, built.store)
    texts = ["item-user-item", "item-shop-item-user-item", "item-user-item-shop", "item-shop"]
    views = [parse_metapath(text, schema) for text in texts]
    x = {k: torch.randn(built.client.count(k), 16, requires_grad=True) for k in schema.node_types}
    starts = {k: Stage(k, k, (), lambda c, k=k: x[k][c.nodes.tolist()]) for k in schema.node_types}
    encoder: EgoEncoder = built.model.encoders[0]

    def ego(node, kind, path):
        """Walks the whole tree below one node, sharing nothing."""
        if not path:
            return x[kind][node]
        step = path[0]
        t = encoder.translation[schema.relations.index(step.relation), int(step.reverse)]
        weight = encoder.direction()[int(step.reverse)]
        sent = [(ego(j, step.end, path[1:]) + t) @ weight for j in near[step][node]]
        return x[kind][node] + (torch.stack(sent).mean(0).relu() if sent else 0)

    fresh = EgoEncoder(schema, 16, 0.0)
    fresh.translation, fresh.direction = encoder.translation, encoder.direction
    tops = fresh.stages("level", views, starts.__getitem__)
    outputs = built.run(tops, SEEDS).outputs
    assert_same_values_and_gradients(
        torch.stack([outputs[top] for top in tops]),
        torch.stack([torch.stack([ego(n, "item", view) for n in SEEDS]) for view in views]),
        [*x.values(), *encoder.parameters()],
    )


def test_fusion_follows_its_equations():
    torch.manual_seed(0)
    fusion, tops = Fusion([3, 5], 6, 4), [torch.randn(7, 6), torch.randn(7, 6)]
    for parameter in fusion.parameters():
        parameter.data += torch.randn_like(parameter)
    views = [tops[0] / 3, tops[1] / 5]
    encoders, encoder = fusion.view_encoders(), fusion.encoder()[0]
    codes = [elu(views[v] @ encoders[v]) for v in range(2)]
    fused = torch.cat(codes, 1) @ encoder
    inner = sum(((codes[v] @ fusion.view_decoders[v]).relu() - views[v]) ** 2 for v in range(2))
    outer = (fused @ fusion.decoder[0] - torch.cat(codes, 1)) ** 2
    torch.testing.assert_close(fusion(None, *tops), fused)
    torch.testing.assert_close(
        fusion.error(None, *tops)[:, 0], inner.mean(1) / 4 + outer.mean(1) / 2
    )

    def overlap(matrix):
        n = matrix.shape[1]
        pairs = (abs(matrix[:, i] @ matrix[:, j]) for i in range(n) for j in range(n) if i != j)
        return sum(pairs).item() / n**2

    plain = (overlap(encoders[0]) + overlap(encoders[1])) / 2 + overlap(encoder)
    assert plain - SMOOTHING <= fusion.overlap().item() < plain


@pytest.mark.parametrize("model", [*MODELS, *BASELINES])
def test_layer_wise_inference_equals_one_pass_over_everything(tmp_path, tables, model, monkeypatch):
    monkeypatch.setattr("distgraph.inference.layerwise.CHUNK_NUMBERS", 2000)
    built = assembled(config_for(tmp_path, tables, model), "model.layers=2", "cluster.shards=3")
    stage = built.model.embeddings["item"]
    rows = LayerWise(built.client, built.runner, ALL, 0).embed({"item": stage})["item"]
    whole = built.run([stage], range(25)).outputs[stage].detach()
    torch.testing.assert_close(torch.tensor(rows.local), whole, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "model", ["mv-hetgnn", "r-graphsage", "rahmen", "gcn", "gat", "hgt", "r-gcn"]
)
def test_a_seeds_samples_and_dropout_do_not_depend_on_its_batch(tmp_path, tables, model):
    built = assembled(config_for(tmp_path, tables, model), "model.layers=2")
    stages = built.model.training_stages()
    alone, together, other_key = (
        built.run(stages, seeds, fanout=2, key=key).outputs
        for seeds, key in (([7], 1), ([7, *range(20)], 1), ([7], 2))
    )
    for stage in stages:
        torch.testing.assert_close(alone[stage][0], together[stage][0], atol=1e-4, rtol=1e-4)
        assert not torch.allclose(alone[stage], other_key[stage])


@pytest.mark.parametrize("seeds", [[24], []], ids=["isolated", "empty"])
@pytest.mark.parametrize("model", [*MODELS, *BASELINES])
def test_a_batch_without_any_edge_has_finite_values_and_gradients(tmp_path, tables, model, seeds):
    built = assembled(config_for(tmp_path, tables, model), "model.layers=2")
    outputs = built.run(built.model.training_stages(), seeds, fanout=3, key=1).outputs.values()
    sum(output.sum() for output in outputs).backward()
    assert all(len(output) == len(seeds) and output.isfinite().all() for output in outputs)
    assert all(parameter.grad.isfinite().all() for parameter in built.model.parameters())
