"""Label propagation after training: neighbours' training labels join the head's logits."""

from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from distgraph.arrays import Array, Floats, Nodes, chunks
from distgraph.nn.rows import NodeRows
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import keyed_subset
from distgraph.schema.metapaths import format_metapath
from distgraph.tasks.classes.labels import Labels
from distgraph.tasks.classes.votes import Votes

WANTED_VOTES, FEWEST_WALKS, MOST_WALKS = 64, 32, 1024
"""For each node and metapath. The rarer the labels, the more walks it takes to meet some."""
ALL_WALKS = 1 << 26
"""For each metapath, unless that leaves a node fewer than FEWEST_WALKS."""
NUMBERS_AT_ONCE = 1 << 21
FOLDS, FEWEST_JUDGES, MOST_JUDGES = 5, 50, 5000
RIDGE = 0.01
SMALLEST_SCALE = 0.25
"""Embeddings move by the votes over the logits' weight, which is near zero for a useless model."""


class Propagation:
    """logits' = w_0 logits + Σ_P w_P (the share of each class in the votes along metapath P).

    The few weights are fitted to validation nodes: the head is too sure of its training nodes to
    learn there what the votes add.
    """

    def __init__(
        self, client: ShardClient, labels: Labels, weight: torch.Tensor, bias: torch.Tensor
    ) -> None:
        """`weight` and `bias` are those of the head."""
        count = len(labels.codes)
        walks = min(WANTED_VOTES * count // len(labels.train), ALL_WALKS // count, MOST_WALKS)
        self._votes, self._labels = Votes(client, labels, max(walks, FEWEST_WALKS)), labels
        self._names = [format_metapath(path, client.schema) for path in self._votes.paths]
        self._weight, self._bias = weight.detach().cpu(), bias.detach().cpu()
        terms = len(labels.classes) * (len(self._names) + 1)
        self._chunk = max(1, NUMBERS_AT_ONCE // max(terms, self._votes.walks))
        self._judges = keyed_subset(
            labels.valid, min(MOST_JUDGES, max(FEWEST_JUDGES, NUMBERS_AT_ONCE // terms)), "votes"
        )

    def refine(self, rows: NodeRows) -> tuple[Array | None, dict[str, Any]]:
        """If validation gains, move the embeddings and return the classes of this worker's nodes.

        Also returns the record for metrics.json. Collective.
        """
        if len(self._judges) < FEWEST_JUDGES:
            return None, {"used": False}
        vectors = rows.fetch(self._judges if rows.group.rank == 0 else self._judges[:0])
        record = rows.group.gather(self._judge(vectors) if rows.group.rank == 0 else {})[0]
        return self.apply(rows, record) if record["used"] else None, record

    def apply(self, rows: NodeRows, record: dict[str, Any]) -> Array:
        """Move the embeddings by the weights of a record, and return their nodes' classes."""
        weights = torch.tensor([record["logits_weight"], *record["weights"].values()])
        moves = self._moves() / max(record["logits_weight"], SMALLEST_SCALE)
        predicted = []
        pieces = chunks(rows.nodes, self._chunk), chunks(rows.local, self._chunk)
        for nodes, own in zip(*pieces, strict=True):
            terms = self._terms(nodes, own)
            votes = torch.tensordot(weights[1:], terms[1:], 1)
            predicted.append((weights[0] * terms[0] + votes).numpy().argmax(1))
            own += (votes @ moves).numpy().reshape(own.shape)
        return np.concatenate(predicted)

    def _judge(self, vectors: Floats) -> dict[str, Any]:
        """The votes must lower the cross-validated loss by more than its standard error."""
        pieces = chunks(self._judges, self._chunk), chunks(vectors, self._chunk)
        terms = torch.cat(list(map(self._terms, *pieces)), 1).permute(1, 2, 0).double().contiguous()
        truth = torch.from_numpy(self._labels.codes[self._judges].astype(np.int64))
        before, after = _held_out_losses(terms[..., :1], truth), _held_out_losses(terms, truth)
        gains = before - after
        scale, *weights = _fit(terms, truth).tolist()
        return {
            "used": bool(gains.mean() > gains.std() / len(gains) ** 0.5 + 1e-4),
            "loss_without": before.mean().item(),
            "loss_with": after.mean().item(),
            "logits_weight": scale,
            "weights": dict(zip(self._names, weights, strict=True)),
        }

    def _terms(self, nodes: Nodes, vectors: Floats) -> torch.Tensor:
        """[1 + metapaths, nodes, classes]: the logits, then the shares of the votes."""
        terms = torch.zeros(1 + len(self._names), len(nodes), len(self._weight))
        torch.addmm(self._bias, torch.from_numpy(vectors).flatten(1), self._weight.T, out=terms[0])
        for path, shares in zip(self._votes.paths, terms[1:].numpy(), strict=True):
            self._votes.write_shares(path, nodes, shares)
        return terms

    def _moves(self) -> torch.Tensor:
        """[classes, width]: the shortest move of an embedding that raises one class's logit by 1
        over the others, as nearly as the width allows."""
        weight = (self._weight - self._weight.mean(0)).double()
        gram = weight.T @ weight
        ridge = RIDGE * weight.square().sum(1).mean() + 1e-12
        return torch.linalg.solve(gram + ridge * torch.eye(len(gram)), weight.T).T.float()


def _held_out_losses(terms: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    losses = terms.new_zeros(len(terms))
    for fold in range(FOLDS):
        held = torch.arange(len(terms)) % FOLDS == fold
        logits = terms[held] @ _fit(terms[~held], truth[~held])
        losses[held] = cross_entropy(logits, truth[held], reduction="none")
    return losses


def _fit(terms: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """The weights with the least cross-entropy under a weak prior, by damped Newton steps."""

    by_term = terms.permute(2, 0, 1).contiguous()  # torch is slow along a short last axis

    def loss(weights: torch.Tensor) -> torch.Tensor:
        logits = torch.tensordot(weights, by_term, 1)
        return cross_entropy(logits, truth, reduction="sum") + weights @ weights / 20

    weights, right = terms.new_zeros(terms.shape[2]), terms[range(len(terms)), truth].sum(0)
    current = loss(weights)
    for _ in range(30):
        weighted = torch.tensordot(weights, by_term, 1).softmax(1) * by_term
        means = weighted.sum(2)
        curvature = weighted.flatten(1) @ by_term.flatten(1).T - means @ means.T
        gradient = means.sum(1) - right + weights / 10
        step = torch.linalg.solve(curvature + torch.eye(len(weights)) / 10, gradient)
        while (after := loss(weights - step)) > current and step.abs().max() > 1e-6:
            step /= 2
        weights, current = weights - step, after
        if step.abs().max() < 1e-5:
            break
    return weights
