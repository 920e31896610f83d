"""Time PyTorch Geometric on a folder of tables: python time_pyg.py TABLES JOB [--route ROUTE].

Needs environment-pyg.yml. `han` takes the DBLP or IMDb tables, the rest make_graph.py's.
Loading is timed in `han` only; peak memory is always the whole process's.
"""

from functools import partial

import timing as T  # first: it sets the thread limits

import paper_models
import pyg_lib
import torch
import torch_geometric
from torch import nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import HANConv, MetaPath2Vec, SAGEConv
from torch_geometric.sampler import NeighborSampler, NodeSamplerInput
from torch_geometric.transforms import AddMetaPaths
from torch_sparse import SparseTensor


def load(tables, only=None):
    data, counts = HeteroData(), T.read_counts(tables)
    for edge_type, pair in T.read_edges(tables, only).items():
        data[edge_type].edge_index = torch.stack(pair)
        data[edge_type[0]].num_nodes = counts[edge_type[0]]
    return data


def bipartite(data):
    """Papers, then authors, in one id range. Any path in it follows paper-author-paper."""
    author, paper = data[T.WRITES].edge_index
    author = author + data["paper"].num_nodes
    edge_index = torch.stack([torch.cat([author, paper]), torch.cat([paper, author])])
    return Data(edge_index=edge_index, num_nodes=data.num_nodes)


def sample(tables, route):
    """PyG expands a node only the first time it meets it, so PAPAP has fewer edges than in DGL."""
    data = load(tables, T.WRITES)
    samplers = {}
    for fanouts in T.FANOUTS.values():
        if route == "hetero":
            per_type = {
                t: [f if hop % 2 == turn else 0 for hop, f in enumerate(fanouts)]
                for turn, t in enumerate([T.WRITES, T.WRITTEN_BY])
            }
            samplers[tuple(fanouts)] = NeighborSampler(data, per_type)
        else:
            samplers[tuple(fanouts)] = NeighborSampler(bipartite(data), fanouts)

    def step(seeds, fanouts):
        seeds = NodeSamplerInput(None, seeds, input_type="paper" if route == "hetero" else None)
        rows = samplers[tuple(fanouts)].sample_from_nodes(seeds).row
        return sum(map(len, rows.values())) if route == "hetero" else len(rows)

    return T.time_sampler(step, data["paper"].num_nodes)


def skip_gram(data, width, **options):
    return MetaPath2Vec(
        data.edge_index_dict,
        width,
        [T.WRITTEN_BY, T.WRITES],
        T.WALK_STEPS,
        num_nodes_dict=data.num_nodes_dict,
        sparse=True,
        **options,
    )


def walk(tables, route):
    data = load(tables, T.WRITES)
    if route == "metapath2vec":  # the only walker that takes a metapath
        model = skip_gram(data, 1, context_size=T.WALK_STEPS + 1)

        def step(starts):  # only a start can be a dead end
            return int((model._pos_sample(starts)[:, -1] != model.dummy_idx).sum()) * T.WALK_STEPS
    else:
        graph = bipartite(data)
        rowptr, col, _ = SparseTensor.from_edge_index(graph.edge_index, None, graph.size()).csr()

        def step(starts):
            walks = pyg_lib.sampler.random_walk(rowptr, col, starts, T.WALK_STEPS)
            return int((walks[:, 1] != starts).sum()) * T.WALK_STEPS

    batches = T.seed_batches(data["paper"].num_nodes, T.WALK_BATCH, T.WALK_BATCHES)
    return T.time_steps(step, batches, "steps")


def metapath2vec(tables, route, walks_per_step=128, steps=20):
    """Positive pairs trained: 128 dimensions, 5 contexts per start, 5 negatives per positive."""
    data = load(tables, T.WRITES)
    model = skip_gram(data, 128, context_size=6, num_negative_samples=5)
    optimizer = torch.optim.SparseAdam(list(model.parameters()), lr=0.01)

    def step(starts):
        positive, negative = model._sample(starts)
        optimizer.zero_grad()
        model.loss(positive, negative).backward()
        optimizer.step()
        return positive[:, 1:].numel()

    return T.time_steps(
        step, T.seed_batches(data["paper"].num_nodes, walks_per_step, steps), "pairs"
    )


class RelationalSage(nn.Module):
    """A root weight per node type plus, per relation, a weight on the neighbours' mean."""

    def __init__(self, widths, edge_types, out, sparse):
        super().__init__()
        self.sparse = sparse
        self.root = nn.ModuleDict({t: nn.Linear(w, out) for t, w in widths.items()})
        self.relation = nn.ModuleDict(
            {r: SAGEConv(widths[s], out, root_weight=False, bias=False) for s, r, _ in edge_types}
        )

    def forward(self, batch, x, hops):
        """Compute only the nodes found in the first `hops` rounds; the seeds are round one."""
        rows, lists = block(batch, hops, self.sparse)
        out = {t: self.root[t](x[t][:n]) for t, n in rows.items() if n}
        for (src, relation, dst), (adj, size) in lists.items():
            out[dst] = out[dst] + self.relation[relation]((x[src], None), adj, size)
        return out


def block(batch, hops, sparse):
    """The nodes found in the first `hops` rounds, by type, and the edges into them."""
    found, lists = batch.num_sampled_nodes_dict, {}
    for (src, relation, dst), counts in batch.num_sampled_edges_dict.items():
        if used := sum(counts[:hops]):
            adj = batch[src, relation, dst].edge_index[:, :used]
            size = sum(found[src][: hops + 1]), sum(found[dst][:hops])
            lists[src, relation, dst] = (
                as_sparse(adj[1], adj[0], size[::-1]) if sparse else adj,
                size,
            )
    return {t: sum(n[:hops]) for t, n in found.items()}, lists


def as_sparse(row, col, size):
    return SparseTensor(row=row, col=col, sparse_sizes=size, is_sorted=True, trust_data=True)


def loader(data, papers):
    """On a GPU, the other cores sample."""
    workers = 0 if T.options.device == "cpu" else T.THREADS - 1
    return NeighborLoader(
        data.sort(sort_by_row=False),
        T.TRAIN_FANOUTS,
        ("paper", papers),
        is_sorted=True,
        batch_size=T.BATCH,
        shuffle=True,
        num_workers=workers,
        pin_memory=bool(workers),
    )


def train(tables, route):
    data = load(tables)
    target, features, labels, ids = T.read_labelled(tables)
    embeddings = T.embeddings(data.num_nodes_dict, target)
    hidden, sparse = dict.fromkeys(data.node_types, T.HIDDEN), route == "spmm"
    model = nn.ModuleList(
        [
            RelationalSage(hidden | {target: features.shape[1]}, data.edge_types, T.HIDDEN, sparse),
            RelationalSage(hidden, data.edge_types, int(labels.max()) + 1, sparse),
        ]
    )
    batches, device = loader(data, ids["train"]), T.options.device
    features, labels = features.to(device), labels.to(device)

    def forward(batch):
        batch = batch.to(device, non_blocking=True)
        x = {
            t: features.index_select(0, i) if t == target else embeddings[t](i)
            for t, i in batch.n_id_dict.items()
        }
        x = {t: h.relu() for t, h in model[0](batch, x, 2).items()}
        seeds = batch[target].n_id[: batch[target].batch_size]
        return model[1](batch, x, 1)[target], labels[seeds], 0

    return T.time_training(model, T.sparse_adam(embeddings), forward, batches)


def mv_hetgnn(tables, route):
    """PyG has no sampler for one step of a metapath, so each edge type is a graph of its own, in
    which the sources are numbered after the targets."""
    data, lists = load(tables), {}
    for t in data.edge_types:
        (src, dst), shift = data[t].edge_index, data[t[2]].num_nodes
        size = shift + data[t[0]].num_nodes
        lists[t] = (
            *SparseTensor(row=dst, col=src + shift, sparse_sizes=(size, size)).csr()[:2],
            shift,
        )

    def hop(edge_type, nodes):
        rowptr, col, shift = lists[edge_type]
        rows, columns, found, *_ = pyg_lib.sampler.neighbor_sample(
            rowptr, col, nodes, [10], return_edge_id=False
        )
        adj = as_sparse(rows, columns - len(nodes), (len(nodes), len(found) - len(nodes)))
        return found[len(nodes) :] - shift, partial(adj.matmul, reduce="mean")

    return paper_models.time_model("mv-hetgnn", tables, lists, paper_models.view_batches(hop))


def rahmen(tables, route):
    data = load(tables)

    def layer(batch, hops):
        rows, lists = block(batch, hops, sparse=True)
        return rows, {t: partial(adj.matmul, reduce="mean") for t, (adj, _) in lists.items()}

    def batches(papers):
        for batch in loader(data, papers):
            seeds = batch["paper"].n_id[: batch["paper"].batch_size]
            yield seeds, batch.n_id_dict, [layer(batch, 2), layer(batch, 1)]

    return paper_models.time_model("rahmen", tables, data.edge_types, batches)


class Han(nn.Module):
    def __init__(self, width, edge_types, classes):
        super().__init__()
        self.conv = HANConv(
            width, T.HIDDEN, (["all", "scored"], edge_types), T.HAN_HEADS, dropout=T.HAN_DROPOUT
        )
        self.conv.proj["scored"] = self.conv.proj["all"]
        self.drop, self.out = nn.Dropout(T.HAN_DROPOUT), nn.Linear(T.HIDDEN, classes)

    def forward(self, x, nodes, edges):
        x = self.drop(x)
        return self.out(self.conv({"all": x, "scored": x[nodes]}, edges)["scored"])


def han(tables, route):
    """One layer needs only the edges into the split being scored, so each split gets its own."""
    clock = T.Clock()
    data = load(tables)
    target, x, labels, ids = T.read_labelled(tables)
    views = AddMetaPaths(T.han_metapaths(target, data.edge_types), drop_orig_edge_types=True)(data)
    inputs = {}
    for split, nodes in ids.items():
        local = torch.full((len(x),), -1).index_put_((nodes,), torch.arange(len(nodes)))
        edges = {}
        for (_, name, _), (src, dst) in views.edge_index_dict.items():
            keep = local[dst] >= 0
            edges["all", name, "scored"] = torch.stack([src[keep], local[dst[keep]]])
        inputs[split] = x, nodes, edges
    return T.fit_han(
        Han(x.shape[1], list(edges), int(labels.max()) + 1), inputs, labels, ids, clock
    )


if __name__ == "__main__":
    T.main(
        f"pyg {torch_geometric.__version__}",
        {
            "sample": (sample, ["hetero", "bipartite"]),
            "walk": (walk, ["metapath2vec", "bipartite"]),
            "metapath2vec": (metapath2vec, ["sparse_adam"]),
            "train": (train, ["spmm", "scatter"]),
            "mv-hetgnn": (mv_hetgnn, ["spmm"]),
            "rahmen": (rahmen, ["spmm"]),
            "han": (han, ["hanconv"]),
        },
    )
