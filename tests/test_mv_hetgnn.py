"""MV-HetGNN's variants against naive implementations that work one node at a time."""

import torch
from graphs import config_for, shop_tables
from stage_runs import assembled


def test_a_views_share_is_the_length_of_what_it_adds(tmp_path):
    built = assembled(config_for(tmp_path, shop_tables(24)), "model.layers=2")
    stage, fusion, seen = built.model.embeddings["item"], built.model.fusions[-1], []
    built.runner.watcher = lambda *given: seen.append(given)
    tops = [read.source for read in stage.reads]
    outputs = built.run([stage, *tops], range(24)).outputs
    ((watched, nodes, names, shares),) = seen
    assert (watched, nodes.tolist()) == (stage, list(range(24)))
    assert sorted(names) == ["item-shop-item", "item-user-item"]
    alone = [fusion(None, *(outputs[top] * (top is kept) for top in tops)) for kept in tops]
    lengths = torch.stack(alone).norm(dim=2).T
    torch.testing.assert_close(shares, lengths / lengths.sum(1, keepdim=True))
