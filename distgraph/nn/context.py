"""What a stage is given: its context with keyed dropout, and its neighbours' vectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from distgraph.arrays import Nodes, Offsets
from distgraph.nn.affine import product
from distgraph.nn.dropout import NO_DROPOUT, Dropout, ragged_mask, sparse_mask
from distgraph.nn.handover import put
from distgraph.nn.sparse import SparseMatrix
from distgraph.sampling.keys import derive_key
from distgraph.sampling.stages import Stage


@dataclass(frozen=True)
class Neighbourhood:
    """The neighbours of a stage's nodes. Row i of `links` lists those of node i."""

    nodes: Nodes
    values: torch.Tensor
    """One row for each of `nodes`, which may hold others than the neighbours.

    A stage's reads of one source share `nodes` and `values`.
    """
    links: SparseMatrix
    means: torch.Tensor | None = None
    """From a pooled stage, whose `values` are of no use."""

    def mean(self) -> torch.Tensor:
        """Zero for a node without neighbours."""
        return self.links @ self.values if self.means is None else self.means

    def any(self) -> torch.Tensor:
        """[nodes, 1]: 1 for a node that has neighbours, else 0."""
        return put(np.diff(self.links.offsets) > 0, self.values.device).to(self.values)[:, None]

    def holding(self, values: torch.Tensor) -> "Neighbourhood":
        return replace(self, values=values)


Watcher = Callable[[Stage, Nodes, Sequence[str], torch.Tensor], None]
"""Takes a stage, and what `Context.watch` is given for its nodes."""


@dataclass(frozen=True)
class Context:
    nodes: Nodes
    key: int | None
    """Particular to the seed, step and stage. None outside training."""
    watch: Callable[[Sequence[str], torch.Tensor], None] | None = None
    """Where set, a stage that mixes views or relations calls it with their names and the weights
    that it gives them: [nodes, sources], or [nodes, outputs, sources] for multi-embeddings."""
    pool: SparseMatrix | None = None
    """For a pooled stage: what its readers want, as a product with its vectors."""

    def site_key(self, site: str) -> int | None:
        return None if self.key is None else derive_key(self.key, site)

    def dropout(self, values: torch.Tensor, rate: float, site: str = "") -> torch.Tensor:
        """Keyed by site, node and column, so a node drops the same entries on any worker.

        A stage that drops out more than once names a different `site` each time.
        """
        return self.dropping(rate, site)(values)

    def dropping(self, rate: float, site: str = "") -> Dropout:
        """The same, for an operator that applies it."""
        key = self.site_key(site) if rate else None
        return NO_DROPOUT if key is None else Dropout(self.nodes, key, rate)

    def entry_dropout(
        self, values: torch.Tensor, offsets: Offsets, rate: float, site: str = ""
    ) -> torch.Tensor:
        """For [entries, columns], where `offsets` say whose the entries are."""
        key = self.site_key(site)
        if key is None or not rate:
            return values
        mask = ragged_mask(offsets * values.shape[1], self.nodes, key, rate)
        return values * put(mask, values.device).to(values).view_as(values)

    def linear(
        self,
        features: torch.Tensor | SparseMatrix,
        weight: torch.Tensor,
        dropout: float,
        site: str = "",
    ) -> torch.Tensor:
        """features @ weight, after dropout on the features, which may be sparse."""
        if isinstance(features, torch.Tensor):
            return product(features, weight, self.dropping(dropout, site))
        key = self.site_key(site)
        if key is not None and dropout:
            offsets, columns = features.offsets, features.columns
            kept = features.weights * sparse_mask(offsets, columns, self.nodes, key, dropout)
            features = SparseMatrix(offsets, columns, features.width, kept)
        return features @ weight
