"""PyG's and DGL's own layers give the same answers on our batches as on their whole graphs."""

import numpy as np
import pytest
import torch
from torch_geometric import nn as geometric
from torch_geometric.data import Data, HeteroData

import distgraph
from distgraph.interop import dgl as ours_dgl
from distgraph.interop import pyg as ours_pyg

dgl = ours_dgl.dgl
BUYS, BOUGHT = ("user", "buys", "item"), ("item", "rev_buys", "user")
KNOWS = ("user", "knows", "user")


def shop():
    torch.manual_seed(0)
    data = HeteroData()
    data["user"].x, data["user"].y = torch.randn(40, 4), torch.arange(40) % 3
    data["user"].train_mask = torch.arange(40) < 25
    data["item"].x = torch.eye(60)
    pairs = torch.stack([torch.randint(38, (150,)), torch.randint(55, (150,))])
    data[BUYS].edge_index, data[BUYS].edge_weight = pairs, torch.rand(150)
    data[BOUGHT].edge_index = pairs.flip(0)
    data[KNOWS].edge_index = torch.randint(40, (2, 70))
    return data


def rows(*columns):
    return sorted(zip(*(column.tolist() for column in columns), strict=True))


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    tables = ours_pyg.from_pyg(shop())
    return [distgraph.build(tables, tmp_path_factory.mktemp("s"), shards) for shards in (3, 1)]


@pytest.fixture
def graph(graphs):
    return graphs[0]


def test_graphs_come_back_as_they_went_in(graph, tmp_path):
    through_dgl = distgraph.build(ours_dgl.from_dgl(ours_dgl.to_dgl(graph)), tmp_path)
    data = shop()
    for back in map(ours_pyg.to_pyg, (graph, through_dgl)):
        for kind, own in data.node_items():
            assert all(torch.equal(back[kind][name], value) for name, value in own.items())
        assert sorted(back.edge_types) == sorted(data.edge_types)
        for key, own in data.edge_items():
            assert rows(*back[key].edge_index) == rows(*own.edge_index)
        weighted = [rows(*d[BUYS].edge_index, d[BUYS].edge_weight) for d in (back, data)]
        assert weighted[0] == weighted[1]


def test_tables_go_out_with_reverses_and_without_held_out_edges(tmp_path):
    nodes = {"u": {"id": ["a", "b", "c"], "label": ["y", None, "x"], "age": [1, 2, 6]}}
    edges = {"u__to__i": {"src": ["b", "c"], "dst": [5, 6], "split": ["train", "test"]}}
    graph = distgraph.build({"nodes": nodes, "edges": edges}, tmp_path)
    data = ours_pyg.to_pyg(graph, reverse=True, scaled=True)
    assert data["u"].y.tolist() == [1, -1, 0]
    assert data["u"].x.mean().abs() < 1e-6
    assert data["to"].edge_index.tolist() == [[1], [0]]
    assert data["rev_to"].edge_index.tolist() == [[0], [1]]


def test_a_pyg_model_gives_the_same_on_batches(graph):
    data = shop()
    layers = [
        geometric.HeteroConv({key: geometric.SAGEConv((-1, -1), 3) for key in data.edge_types})
        for _ in range(2)
    ]

    def model(batch):
        hidden = layers[0](batch.x_dict, batch.edge_index_dict)
        return layers[1]({k: v.tanh() for k, v in hidden.items()}, batch.edge_index_dict)["user"]

    whole, seen = model(data), []
    seeds = ("user", data["user"].train_mask)
    for batch in ours_pyg.NeighborLoader(graph, [-1, -1], seeds, batch_size=8, shuffle=True):
        size, nodes = batch["user"].batch_size, batch["user"].n_id
        torch.testing.assert_close(model(batch)[:size], whole[nodes[:size]])
        assert torch.equal(batch["user"].y, data["user"].y[nodes])
        seen += nodes[:size].tolist()
    assert seen != sorted(seen) == list(range(25))


def test_a_dgl_model_gives_the_same_on_blocks(graph):
    from dgl import nn

    data, widths = shop(), {"user": 4, "item": 60}
    whole = dgl.heterograph(
        {key: tuple(own.edge_index) for key, own in data.edge_items()}, {"user": 40, "item": 60}
    )
    layers = [
        nn.HeteroGraphConv(
            {name: nn.SAGEConv((w[a], w[b]), 3, "mean") for a, name, b in data.edge_types}
        )
        for w in (widths, dict.fromkeys(widths, 3))
    ]
    expected = layers[1](whole, layers[0](whole, data.x_dict))["user"]
    loader = ours_dgl.DataLoader(graph, {"user": torch.arange(40)}, [-1, -1], batch_size=16)
    assert len(loader) == 3
    for inputs, outputs, blocks in loader:
        features = blocks[0].srcdata["feat"]
        assert torch.equal(features["item"], data["item"].x[inputs["item"]])
        found = layers[1](blocks[1], layers[0](blocks[0], features))["user"]
        torch.testing.assert_close(found, expected[outputs["user"]])
        assert torch.equal(blocks[-1].dstdata["label"]["user"], data["user"].y[outputs["user"]])


def test_draws_keep_to_the_fanout_and_ignore_the_shards(graphs):
    loaders = [ours_pyg.NeighborLoader(g, [2, 1], "user", batch_size=40) for g in graphs]
    (first,), (same,), (later,) = (list(loader) for loader in (*loaders, loaders[0]))
    drawn = [
        rows(b["item"].n_id[b[BOUGHT].edge_index[0]], b["user"].n_id[b[BOUGHT].edge_index[1]])
        for b in (first, same, later)
    ]
    assert drawn[0] == drawn[1] != drawn[2]
    assert set(drawn[0]) <= set(rows(*shop()[BOUGHT].edge_index))
    degrees = torch.bincount(shop()[BOUGHT].edge_index[1])
    assert torch.equal(torch.bincount(first[BOUGHT].edge_index[1]), degrees.clamp(max=2))
    blocks = next(iter(ours_dgl.DataLoader(graphs[0], {"user": range(40)}, [1, 2], batch_size=40)))
    assert [int(block.in_degrees(etype="rev_buys").max()) for block in blocks[2]] == [1, 2]


def test_link_batches_hide_their_own_edges(graph):
    edges, seen = set(rows(*shop()[BUYS].edge_index)), set()
    for batch in ours_pyg.LinkNeighborLoader(
        graph, [-1], BUYS, neg_sampling_ratio=2, batch_size=50
    ):

        def named(index, batch=batch):
            return set(rows(batch["user"].n_id[index[0]], batch["item"].n_id[index[1]]))

        own = batch[BUYS]
        assert own.edge_label.tolist() == [1] * 50 + [0] * 100
        targets = named(own.edge_label_index[:, :50])
        visible = named(own.edge_index) | named(batch[BOUGHT].edge_index.flip(0))
        assert visible
        assert visible <= edges - targets
        seen |= targets
    assert seen == edges
    loader = ours_dgl.EdgeDataLoader(graph, "buys", [-1], negatives=3, batch_size=150)
    _, positive, negative, (block,) = next(iter(loader))
    src, dst = positive.edges(etype="buys")
    nodes = positive.ndata[dgl.NID]
    assert set(rows(nodes["user"][src], nodes["item"][dst])) == edges
    assert torch.equal(block.dstdata[dgl.NID]["item"], nodes["item"])
    assert negative.num_edges("buys") == 450
    assert (block.num_edges("buys"), block.num_edges("rev_buys")) == (0, 0)


@pytest.mark.parametrize("library", ["pyg", "dgl"])
def test_an_untyped_model_learns_from_the_neighbours(tmp_path, library):
    torch.manual_seed(0)
    labels = torch.arange(200) % 2
    x = torch.cat([torch.zeros(200, 2), torch.eye(2)[labels]])
    pairs = torch.stack([torch.arange(200) + 200, torch.arange(200)])
    if library == "pyg":
        tables = ours_pyg.from_pyg(Data(x=x, edge_index=pairs, y=labels.repeat(2)))
        graph, layer = distgraph.build(tables, tmp_path), geometric.SAGEConv(2, 2)
        loader = ours_pyg.NeighborLoader(graph, [5], np.arange(200), batch_size=20, shuffle=True)
        steps = ((layer(b.x, b.edge_index)[: b.batch_size], b.y[: b.batch_size]) for b in loader)
    else:
        from dgl import nn

        whole = dgl.graph(tuple(pairs))
        whole.ndata.update(feat=x, label=labels.repeat(2))
        graph = distgraph.build(ours_dgl.from_dgl(whole), tmp_path)
        layer = nn.SAGEConv(2, 2, "mean")
        loader = ours_dgl.DataLoader(graph, np.arange(200), [5], batch_size=20, shuffle=True)
        steps = ((layer(b, b.srcdata["feat"]), b.dstdata["label"]) for _, _, (b,) in loader)
    optimiser = torch.optim.Adam(layer.parameters(), 0.5)
    for scores, truth in steps:
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(scores, truth)
        loss.backward()
        optimiser.step()
    assert loss < 0.05


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (([2], None), "which type"),
        (([2], ("user", [40])), "40 is not the index"),
        (([2], "users"), "Did you mean 'user'"),
        (({BUYS: [2]}, "user"), "a number for each layer"),
    ],
)
def test_bad_loaders_are_refused(graph, arguments, words):
    with pytest.raises(distgraph.InputError, match=words):
        ours_pyg.NeighborLoader(graph, *arguments)
