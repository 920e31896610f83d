"""MV-HetGNN and RAHMeN as one would write them on a peer, which brings the sampling and the means.

The layers, widths, dropout sites and losses are those of distgraph's defaults.
"""

import timing as T

import torch
from torch import nn
from torch.nn.functional import dropout, elu, smooth_l1_loss

CITES = ("paper", "cites", "paper")
TOPIC = ("paper", "has_topic", "field")
AFFILIATED = ("author", "affiliated_with", "institution")
# Each view is the edge types that its messages cross, from the seeds outwards.
VIEWS = [
    [T.WRITES, T.WRITTEN_BY],
    [T.reverse(CITES)],
    [CITES],
    [T.reverse(TOPIC), TOPIC],
    [T.WRITES, T.reverse(AFFILIATED), AFFILIATED, T.WRITTEN_BY],
]
DROPOUT = {"mv-hetgnn": 0.4, "rahmen": 0.2}
ATTENTION_WIDTH = 20


def glorot(*shape):
    return nn.Parameter(torch.randn(shape) * (2 / (shape[-2] + shape[-1])) ** 0.5)


class Inputs(nn.Module):
    """Features through a linear map, or a learned row plus a bias."""

    def __init__(self, target, features, embeddings, rate):
        super().__init__()
        self.rate = rate
        self.rows = lambda t, ids: (
            features.index_select(0, ids) if t == target else embeddings[t](ids)
        )
        self.linear = nn.Linear(features.shape[1], T.HIDDEN)
        self.bias = nn.ParameterDict({t: torch.zeros(T.HIDDEN) for t in embeddings})

    def forward(self, kind, ids):
        rows = dropout(self.rows(kind, ids), self.rate)
        return rows + self.bias[kind] if kind in self.bias else self.linear(rows)


class MvHetGnn(nn.Module):
    def __init__(self, inputs, edge_types, classes):
        super().__init__()
        views, width = len(VIEWS), T.HIDDEN
        self.inputs, self.head = inputs, nn.Linear(width, classes)
        self.translation = nn.ParameterDict({r: torch.zeros(width) for _, r, _ in edge_types})
        self.direction = nn.Parameter(torch.eye(width).repeat(2, 1, 1))
        self.view_encoders, self.view_decoders = (glorot(views, width, width) for _ in range(2))
        self.encoder, self.decoder = glorot(views * width, width), glorot(width, views * width)

    def forward(self, seeds, hop):
        """hop(edge type, nodes) samples, and gives the distinct neighbours and a mean over them."""
        x = self.inputs("paper", seeds).relu_()
        views = torch.stack([self.level(view, seeds, x, hop) / (len(view) + 1) for view in VIEWS])
        codes = elu(views @ self.view_encoders)
        joined = codes.transpose(0, 1).flatten(1)
        fused = joined @ self.encoder
        error = ((codes @ self.view_decoders).relu() - views).square().mean()
        error = error + (fused @ self.decoder - joined).square().mean()
        overlap = off_diagonal(self.view_encoders) + off_diagonal(self.encoder[None])
        return self.head(fused), 0.1 * error / 2 + 100 * overlap

    def level(self, view, nodes, x, hop):
        if not view:
            return x
        (kind, relation, _), (neighbours, mean) = view[0], hop(view[0], nodes)
        below = self.level(view[1:], neighbours, self.inputs(kind, neighbours).relu_(), hop)
        weight = self.direction[int(relation.startswith("rev_"))]
        message = ((mean(below) + self.translation[relation]) @ weight).relu_()
        return dropout(x + message, self.inputs.rate)


def off_diagonal(encoders):
    products = encoders.mT @ encoders
    return smooth_l1_loss(products, products.diagonal(dim1=1, dim2=2).diag_embed(), beta=0.03)


class Rahmen(nn.Module):
    def __init__(self, inputs, edge_types, classes):
        super().__init__()
        relations = sorted({r.removeprefix("rev_") for _, r, _ in edge_types})
        self.inputs, self.head = inputs, nn.Linear(len(relations) * T.HIDDEN, classes)
        self.layers = nn.ModuleList(RahmenLayer(relations) for _ in T.TRAIN_FANOUTS)

    def forward(self, nodes, blocks):
        """A block has each type's number of outputs, and a mean for each edge type."""
        h = {kind: self.inputs(kind, ids) for kind, ids in nodes.items()}
        for layer, (rows, means) in zip(self.layers, blocks):
            h = layer({t: dropout(v, self.inputs.rate) for t, v in h.items()}, rows, means)
        return self.head(h["paper"].transpose(0, 1).flatten(1)), 0


class RahmenLayer(nn.Module):
    """From [nodes, width] or [relations, nodes, width] to the latter, for each type."""

    def __init__(self, relations):
        super().__init__()
        count, width = len(relations), T.HIDDEN
        self.relations = relations
        self.own, self.neighbours = glorot(count, width, width), glorot(2, count, width, width)
        self.bias, self.norm = nn.Parameter(torch.zeros(width)), nn.LayerNorm(width)
        self.keys = glorot(count, width, ATTENTION_WIDTH)
        self.queries = glorot(count, ATTENTION_WIDTH, count)

    def forward(self, h, rows, means):
        h = {t: v.unbind() if v.dim() == 3 else [v] * len(self.relations) for t, v in h.items()}
        return {kind: self.mix(kind, h, count, means) for kind, count in rows.items() if count}

    def mix(self, kind, h, count, means):
        totals = [self.bias.addmm(v[:count], weight) for v, weight in zip(h[kind], self.own)]
        for (src, name, dst), mean in means.items():
            if dst == kind:
                r = self.relations.index(name.removeprefix("rev_"))
                weight = self.neighbours[int(src == dst and name.startswith("rev_")), r]
                totals[r] = totals[r].addmm(mean(h[src][r]), weight)
        convolved = elu(self.norm(torch.stack(totals)))
        weights = (torch.tanh(convolved @ self.keys) @ self.queries).softmax(0)
        return torch.einsum("rns,snd->rnd", weights, convolved)


def time_model(name, tables, edge_types, batches_of):
    """batches_of(train ids) yields a batch's seeds, and then the model's arguments."""
    target, features, labels, ids = T.read_labelled(tables)
    embeddings = T.embeddings(T.read_counts(tables), target)
    inputs = Inputs(target, features, embeddings, DROPOUT[name] if T.options.dropout else 0)
    kind = {"mv-hetgnn": MvHetGnn, "rahmen": Rahmen}[name]
    model = kind(inputs, edge_types, int(labels.max()) + 1)

    def forward(batch):
        logits, penalty = model(*batch[1:])
        return logits, labels[batch[0]], penalty

    return T.time_training(model, T.sparse_adam(embeddings), forward, batches_of(ids["train"]))


def view_batches(hop):
    return lambda ids: ((s, s, hop) for s in ids[torch.randperm(len(ids))].split(T.BATCH))
