"""Time DGL on a folder of tables: python time_dgl.py TABLES JOB [--route ROUTE].

Needs environment-dgl.yml, or environment-dgl-metis.yml to partition with METIS.
`han` takes the DBLP or IMDb tables, the rest make_graph.py's.
Loading is timed in `partition` and `han` only; peak memory is always the whole process's.
"""

import os
import tempfile
from functools import partial
from pathlib import Path

import timing as T  # first: it sets the thread limits

os.environ.setdefault("DGLBACKEND", "pytorch")

import dgl
import numpy as np
import paper_models
import torch
from torch import nn

if not dgl.__version__.startswith("1."):
    import dgl.graphbolt as gb


def load(tables, only=None, idtype=torch.int64):
    edges = T.read_edges(tables, only)
    counts = {t: n for t, n in T.read_counts(tables).items() if any(t == e[0] for e in edges)}
    return dgl.heterograph(edges, counts, idtype=idtype)


def sample(tables, route):
    """Every hop expands the distinct nodes of the hop before and is compacted to local ids."""
    idtype = torch.int32 if route in ("graphbolt", "to_block32") else torch.int64
    graph = load(tables, T.WRITES, idtype)
    hops = [graph[t].formats("csc") for t in (T.WRITES, T.WRITTEN_BY)]

    def to_block(seeds, fanouts):
        seeds, edges = seeds.to(idtype), 0
        for hop, fanout in zip(hops * len(fanouts), fanouts):
            seeds = {hop.dsttypes[0]: seeds}
            frontier = hop.sample_neighbors(seeds, fanout, copy_ndata=False, copy_edata=False)
            block = dgl.to_block(frontier, seeds, include_dst_in_src=False)
            seeds, edges = block.srcnodes[hop.srctypes[0]].data[dgl.NID], edges + block.num_edges()
        return edges

    def fused(seeds, fanouts):
        edges = 0
        for hop, fanout, mapping in zip(hops * len(fanouts), fanouts, mappings * len(fanouts)):
            block = dgl.sampling.sample_neighbors_fused(
                hop, {hop.dsttypes[0]: seeds}, fanout, copy_edata=False, mapping=mapping
            )
            seeds, edges = block.srcnodes[hop.srctypes[0]].data[dgl.NID], edges + block.num_edges()
        return edges

    def graphbolt(seeds, fanouts):
        seeds, edges = seeds.to(idtype), 0
        for hop, fanout in zip(hops * len(fanouts), fanouts):
            sources = hop.sample_neighbors(seeds, torch.tensor([fanout])).sampled_csc.indices
            seeds, _local = gb.unique_and_compact([sources])
            edges += len(sources)
        return edges

    mappings = [{}, {}]
    if route == "graphbolt":
        hops = [gb.fused_csc_sampling_graph(*hop.adj_tensors("csc")[:2]) for hop in hops]
    step = {"graphbolt": graphbolt, "fused": fused}.get(route, to_block)
    return T.time_sampler(step, graph.num_nodes("paper"))


def walk(tables, route):
    graph = load(tables, T.WRITES, torch.int32).formats("csr")
    metapath = [T.WRITTEN_BY, T.WRITES] * (T.WALK_STEPS // 2)

    def step(starts):
        traces, _ = dgl.sampling.random_walk(graph, starts.int(), metapath=metapath)
        return int((traces[:, -1] >= 0).sum()) * T.WALK_STEPS  # only a start can be a dead end

    batches = T.seed_batches(graph.num_nodes("paper"), T.WALK_BATCH, T.WALK_BATCHES)
    return T.time_steps(step, batches, "steps")


def partition(tables, route):
    """From Parquet to four parts on disk, with reverse edges, features and a one-hop halo."""
    dgl.seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        out, parts = (T.options.keep, 2) if T.options.keep else (scratch, 4)
        clock = T.Clock()
        graph = load(tables)
        target, x, labels, ids = T.read_labelled(tables)
        graph.nodes[target].data.update(features=x, label=labels)
        if T.options.keep:
            graph.nodes[target].data["train"] = (
                torch.zeros_like(labels).index_fill(0, ids["train"], 1).byte()
            )
        original, _ = dgl.distributed.partition_graph(
            graph, "graph", parts, out, part_method=route, return_mapping=True
        )
        result = clock.read(graph.num_edges() // 2, "edges")
        written = sum(p.stat().st_size for p in Path(out).rglob("*") if p.is_file())
        book = dgl.distributed.load_partition_book(f"{out}/graph.json", 0)[0]
    owner = {}
    for kind, ids in original.items():
        owner[kind] = torch.empty_like(ids)
        owner[kind][ids] = book.nid2partid(torch.arange(len(ids)), kind)
    cut = 0
    for edge_type in graph.canonical_etypes:
        src, dst = graph.edges(etype=edge_type)
        cut += int((owner[edge_type[0]][src] != owner[edge_type[2]][dst]).sum())
    sizes = np.bincount(torch.cat(list(owner.values())))
    return result | {
        "edge_cut": round(cut / graph.num_edges(), 4),
        "disk_mib": written >> 20,
        "node_imbalance": round(sizes.max() / sizes.mean(), 3),
    }


class RelationalSage(nn.Module):
    """A root weight per node type plus, per relation, a weight on the neighbours' mean."""

    def __init__(self, widths, edge_types, out):
        super().__init__()
        self.root = nn.ModuleDict({t: nn.Linear(w, out) for t, w in widths.items()})
        self.relation = nn.ModuleDict(
            {r: nn.Linear(widths[s], out, bias=False) for s, r, _ in edge_types}
        )

    def forward(self, block, x):
        out = {
            t: self.root[t](x[t][: block.num_dst_nodes(t)])
            for t in block.dsttypes
            if block.num_dst_nodes(t)
        }
        for src, relation, dst in block.canonical_etypes:
            if block.num_edges(relation):
                mean = dgl.ops.copy_u_mean(block[relation], x[src])
                out[dst] = out[dst] + self.relation[relation](mean)
        return out


class Sage(nn.Module):
    def __init__(self, graph, target, features, classes):
        super().__init__()
        self.target, hidden = target, dict.fromkeys(graph.ntypes, T.HIDDEN)
        self.first = RelationalSage(hidden | {target: features}, graph.canonical_etypes, T.HIDDEN)
        self.second = RelationalSage(hidden, graph.canonical_etypes, classes)

    def forward(self, blocks, x):
        x = {t: h.relu() for t, h in self.first(blocks[0], x).items()}
        return self.second(blocks[1], x)[self.target]


def loader(graph, papers):
    sampler = dgl.dataloading.NeighborSampler(T.TRAIN_FANOUTS)
    return dgl.dataloading.DataLoader(
        graph, {"paper": papers}, sampler, batch_size=T.BATCH, shuffle=True
    )


def train(tables, route):
    graph = load(tables)
    target, features, labels, ids = T.read_labelled(tables)
    embeddings = T.embeddings(T.read_counts(tables), target)
    model = Sage(graph, target, features.shape[1], int(labels.max()) + 1)
    if route == "graphbolt":
        fanouts = [torch.full((len(graph.etypes),), f) for f in T.TRAIN_FANOUTS]  # per relation
        graph = gb.from_dglgraph(graph)
        items = gb.ItemSetDict({target: gb.ItemSet(ids["train"], names="seeds")})
        pipe = gb.ItemSampler(items, T.BATCH, shuffle=True).sample_neighbor(graph, fanouts)
        batches = ((b.input_nodes, b.seeds, b.blocks) for b in gb.DataLoader(pipe))
    else:
        graph = graph.formats("csc")
        batches = loader(graph, ids["train"])

    def forward(batch):
        inputs, seeds, blocks = batch
        x = {
            t: features.index_select(0, i) if t == target else embeddings[t](i)
            for t, i in inputs.items()
        }
        return model(blocks, x), labels[seeds[target]], 0

    return T.time_training(model, T.sparse_adam(embeddings), forward, batches)


def mv_hetgnn(tables, route):
    graph = load(tables, idtype=torch.int32)
    lists = {t: graph[t].formats("csc") for t in graph.canonical_etypes}

    def hop(edge_type, nodes):
        nodes = {edge_type[2]: nodes.int()}
        drawn = lists[edge_type].sample_neighbors(nodes, 10, copy_ndata=False, copy_edata=False)
        block = dgl.to_block(drawn, nodes, include_dst_in_src=False)
        return block.srcnodes[edge_type[0]].data[dgl.NID], partial(dgl.ops.copy_u_mean, block)

    return paper_models.time_model("mv-hetgnn", tables, lists, paper_models.view_batches(hop))


def rahmen(tables, route):
    graph = load(tables).formats("csc")

    def layer(block):
        used = (t for t in block.canonical_etypes if block.num_edges(t))
        means = {t: partial(dgl.ops.copy_u_mean, block[t]) for t in used}
        return {t: block.num_dst_nodes(t) for t in block.dsttypes}, means

    def batches(papers):
        for inputs, seeds, blocks in loader(graph, papers):
            yield seeds["paper"], inputs, map(layer, blocks)

    return paper_models.time_model("rahmen", tables, graph.canonical_etypes, batches)


class Han(nn.Module):
    def __init__(self, width, metapaths, classes):
        super().__init__()
        self.convs = nn.ModuleList(
            dgl.nn.GATConv(
                width,
                T.HIDDEN // T.HAN_HEADS,
                T.HAN_HEADS,
                attn_drop=T.HAN_DROPOUT,
                activation=nn.functional.elu,
            )
            for _ in range(metapaths)
        )
        self.score = nn.Sequential(
            nn.Linear(T.HIDDEN, 128), nn.Tanh(), nn.Linear(128, 1, bias=False)
        )
        self.drop, self.out = nn.Dropout(T.HAN_DROPOUT), nn.Linear(T.HIDDEN, classes)

    def forward(self, blocks, xs):
        views = torch.stack(
            [conv(block, self.drop(x)).flatten(1) for conv, block, x in zip(self.convs, blocks, xs)]
        )
        return self.out((self.score(views).mean(1, keepdim=True).softmax(0) * views).sum(0))


def han(tables, route):
    """One layer needs only the edges into the split being scored, so each split gets its blocks."""
    clock = T.Clock()
    graph = load(tables)
    target, x, labels, ids = T.read_labelled(tables)
    views = [
        dgl.metapath_reachable_graph(graph, path)
        for path in T.han_metapaths(target, graph.canonical_etypes)
    ]
    inputs = {}
    for split, nodes in ids.items():
        blocks = [dgl.to_block(dgl.in_subgraph(view, nodes), nodes) for view in views]
        inputs[split] = blocks, [x[block.srcdata[dgl.NID]] for block in blocks]
    return T.fit_han(Han(x.shape[1], len(views), int(labels.max()) + 1), inputs, labels, ids, clock)


if __name__ == "__main__":
    T.main(
        f"dgl {dgl.__version__}",
        {
            "sample": (sample, ["to_block32", "to_block", "fused", "graphbolt"]),
            "walk": (walk, ["random_walk"]),
            "partition": (partition, ["metis", "random"]),
            "train": (train, ["dataloader", "graphbolt"]),
            "mv-hetgnn": (mv_hetgnn, ["to_block32"]),
            "rahmen": (rahmen, ["dataloader"]),
            "han": (han, ["blocks"]),
        },
    )
