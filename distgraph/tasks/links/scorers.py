"""From two embeddings, and the counts that describe their pair, to a score."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import nn
from torch.nn.functional import normalize

from distgraph.arrays import Array
from distgraph.nn.handover import put
from distgraph.nn.pairs import pair_dots
from distgraph.nn.weights import glorot
from distgraph.sampling.pair_features import COMMON, DST_DEGREE, SRC_DEGREE, PairCounts
from distgraph.schema.graph import Relation

Similarity = Literal["cosine", "dot", "distmult"]
HIDDEN = 32
COSINE_SCALE = 8.0


class PlainScorer(nn.Module):
    """The similarity of two embeddings, as a logit. Of multi-embeddings, the relation's own."""

    def __init__(
        self,
        similarity: Similarity,
        targets: Sequence[Relation],
        width: int,
        embedded: Sequence[Relation],
    ) -> None:
        super().__init__()
        self.similarity = similarity
        self.number = {relation: n for n, relation in enumerate(targets)}
        self._slice = {relation: n for n, relation in enumerate(embedded)}
        # A cosine lies in [-1, 1], which is too narrow for a logit.
        # The others leave these unused, but DDP refuses a module that has no weight at all.
        self.log_scale = nn.Parameter(torch.zeros(len(targets)))
        self.offset = nn.Parameter(torch.zeros(len(targets)))
        self.diagonal = (
            nn.Parameter(torch.ones(len(targets), width)) if similarity == "distmult" else None
        )

    def rows(self, slots: Array, relation: Relation, embeddings: Array | torch.Tensor) -> Array:
        """Where the nodes' vectors for the relation are, once `embeddings` are a matrix."""
        if embeddings.ndim == 2:
            return slots
        return slots.astype(np.int64) * embeddings.shape[1] + self._slice.get(relation, 0)

    def forward(
        self, embeddings: torch.Tensor, pairs: Sequence[tuple[Relation, Array, Array]]
    ) -> list[torch.Tensor]:
        """Logits for each relation's (src, dst) slots."""
        vectors = embeddings.flatten(0, -2)
        lefts = [self.rows(src, relation, embeddings) for relation, src, _ in pairs]
        rights = [self.rows(dst, relation, embeddings) for relation, _, dst in pairs]
        if self.similarity == "cosine":
            vectors = normalize(vectors, eps=1e-6)
        if self.diagonal is not None:
            return [
                pair_dots(vectors * self.diagonal[self.number[relation]], left, vectors, right)
                for (relation, _, _), left, right in zip(pairs, lefts, rights, strict=True)
            ]
        dots = pair_dots(vectors, np.concatenate(lefts), vectors, np.concatenate(rights))
        parts = dots.split([len(left) for left in lefts])
        if self.similarity == "dot":
            return list(parts)
        numbers = [self.number[relation] for relation, _, _ in pairs]
        return [
            COSINE_SCALE * (self.log_scale[n].exp() * part + self.offset[n] - 0.5)
            for n, part in zip(numbers, parts, strict=True)
        ]


class FeatureScorer(nn.Module):
    """One relation's small network over the plain logit and the pair's counts."""

    def __init__(self, link_steps: int) -> None:
        super().__init__()
        inputs = 17 + link_steps
        self.hidden, self.bias = glorot(inputs, HIDDEN), nn.Parameter(torch.zeros(HIDDEN))
        self.output = nn.Parameter(torch.zeros(HIDDEN))
        # It starts as a vote of the embeddings and the heuristics, and learns what to change.
        direct = torch.zeros(inputs)
        direct[:4] = torch.tensor([2.0, 2.0, 2.0, 0.5])
        self.direct, self.offset = nn.Parameter(direct), nn.Parameter(torch.tensor(-2.0))

    def forward(self, plain: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        inputs = torch.cat(
            [plain.asinh()[:, None] / 2, put(features, plain.device).to(plain)], dim=1
        )
        hidden = torch.addmm(self.bias, inputs, self.hidden).relu_()
        return hidden @ self.output + inputs @ self.direct + self.offset


class LinkScorer(nn.Module):
    """The plain scorer and, given each target's number of link steps, a feature scorer on top."""

    def __init__(self, plain: PlainScorer, link_steps: Sequence[int]) -> None:
        super().__init__()
        self.plain, self.has_features = plain, bool(link_steps)
        self.by_relation = nn.ModuleList(map(FeatureScorer, link_steps))
        self.name = plain.similarity + "+pair-features" * self.has_features

    def final(
        self, relation: Relation, plain: torch.Tensor, features: torch.Tensor | None
    ) -> torch.Tensor:
        if features is None:
            return plain
        # Detached, so that embeddings learn to stand alone rather than to patch the counts.
        return self.by_relation[self.plain.number[relation]](plain.detach(), features)


def pair_features(counts: PairCounts) -> torch.Tensor:
    """Logarithms, at scales that suit a network on any graph."""
    overall, within, links, facts = map(torch.from_numpy, counts)
    # A row for each count: torch does not vectorise over a few columns of a matrix.
    sums = torch.cat([overall.T, within.T]).contiguous()
    logs = [(part[:2].log1p() / 2 - 1, part[2:].sqrt().log1p()) for part in sums.split(5)]
    given = torch.cat([facts, links], dim=1).view(torch.uint8).float()
    elsewhere, shared = given[:, facts.shape[1] :].sum(1), sums[COMMON]
    union = (sums[SRC_DEGREE] + sums[DST_DEGREE] - shared).clamp(min=1)
    flags = elsewhere.clamp(max=1), shared.clamp(max=1), elsewhere.log1p(), (shared / union).sqrt()
    return torch.cat([torch.cat([torch.stack(flags), *logs[0], *logs[1]]).T, given], dim=1)
