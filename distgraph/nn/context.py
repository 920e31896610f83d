"""What a stage is given: its context with keyed dropout, and its neighbours' vectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from distgraph.arrays import Array, Floats, Nodes, Offsets
from distgraph.jit import kernel
from distgraph.nn.sparse import SparseMatrix
from distgraph.sampling.keys import derive_key, draw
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

    def mean(self) -> torch.Tensor:
        """Zero for a node without neighbours."""
        return self.links @ self.values

    def any(self) -> torch.Tensor:
        """[nodes, 1]: 1 for a node that has neighbours, else 0."""
        return torch.from_numpy(np.diff(self.links.offsets) > 0).to(self.values)[:, None]

    def holding(self, values: torch.Tensor) -> "Neighbourhood":
        return replace(self, values=values)

    def mean_of_linear(self, weight: torch.Tensor) -> torch.Tensor:
        """mean(values @ weight), multiplying on whichever side has fewer rows."""
        if len(self.values) < len(self.links):
            return self.links @ (self.values @ weight)
        return self.mean() @ weight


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

    @classmethod
    def of(cls, stage: Stage, nodes: Nodes, key: int | None, watcher: Watcher | None) -> "Context":
        return cls(nodes, key, watcher and partial(watcher, stage, nodes))

    def site_key(self, site: str) -> int | None:
        return None if self.key is None else derive_key(self.key, site)

    def dropout(self, values: torch.Tensor, rate: float, site: str = "") -> torch.Tensor:
        """Keyed by site, node and column, so a node drops the same entries on any worker.

        A stage that drops out more than once names a different `site` each time.
        """
        key = self.site_key(site)
        if key is None or not rate:
            return values
        mask = _dense_mask(self.nodes, values.shape[1:].numel(), key, rate)
        return values * torch.from_numpy(mask).to(values).view_as(values)

    def entry_dropout(
        self, values: torch.Tensor, offsets: Offsets, rate: float, site: str = ""
    ) -> torch.Tensor:
        """For [entries, columns], where `offsets` say whose the entries are."""
        key = self.site_key(site)
        if key is None or not rate:
            return values
        mask = _ragged_mask(self.nodes, offsets * values.shape[1], key, rate)
        return values * torch.from_numpy(mask).to(values).view_as(values)

    def linear(
        self,
        features: torch.Tensor | SparseMatrix,
        weight: torch.Tensor,
        dropout: float,
        site: str = "",
    ) -> torch.Tensor:
        """features @ weight, after dropout on the features, which may be sparse."""
        if isinstance(features, torch.Tensor):
            return self.dropout(features, dropout, site) @ weight
        key = self.site_key(site)
        if key is not None and dropout:
            offsets, columns = features.offsets, features.columns
            kept = features.weights * _sparse_mask(self.nodes, offsets, columns, key, dropout)
            features = SparseMatrix(offsets, columns, features.width, kept)
        return features @ weight


@kernel
def keep_factor(stream: int, column: int, rate: float) -> np.float32:
    """0 with probability `rate`, else 1 / (1 - rate). In 32 bits, so that columns vectorise."""
    bits = np.uint32(np.uint32(stream) + np.uint32(column) * np.uint32(0x9E3779B9))
    bits = np.uint32((bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    bits = np.uint32((bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.float32(1 / (1 - rate)) if bits >= np.uint32(rate * 2.0**32) else np.float32(0)


@kernel
def _dense_mask(nodes: Nodes, width: int, key: int, rate: float) -> Floats:
    mask = np.empty((len(nodes), width), np.float32)
    for row in range(len(nodes)):
        stream = draw(key, nodes[row])
        for column in range(width):
            mask[row, column] = keep_factor(stream, column, rate)
    return mask


@kernel
def _ragged_mask(nodes: Nodes, offsets: Offsets, key: int, rate: float) -> Floats:
    mask = np.empty(offsets[-1], np.float32)
    for row in range(len(nodes)):
        stream, own = draw(key, nodes[row]), mask[offsets[row] : offsets[row + 1]]
        for position in range(len(own)):
            own[position] = keep_factor(stream, position, rate)
    return mask


@kernel
def _sparse_mask(nodes: Nodes, offsets: Offsets, columns: Array, key: int, rate: float) -> Floats:
    mask = np.empty(len(columns), np.float32)
    for row in range(len(nodes)):
        stream = draw(key, nodes[row])
        for entry in range(offsets[row], offsets[row + 1]):
            mask[entry] = keep_factor(stream, columns[entry], rate)
    return mask
