"""Label propagation again, with the weights that a run found for it."""

from typing import Any

import numpy as np
import torch

from distgraph.arrays import Array, Floats, Nodes, chunks
from distgraph.serving.trained import Trained
from distgraph.tasks.base import Task
from distgraph.tasks.classes.propagation import SMALLEST_SCALE, Propagation
from distgraph.tasks.node_classification import NodeClassification


class Propagated(Propagation):
    def __init__(self, head: NodeClassification, record: dict[str, Any]) -> None:
        super().__init__(head.client, head.labels, *head.head.parameters())
        self._scale, self._shares = record["logits_weight"], [*record["weights"].values()]

    @classmethod
    def of(cls, trained: Trained, head: Task) -> "Propagated | None":
        """None unless the run used it."""
        record: Any = trained.metrics.get("label_propagation", {})
        return (
            cls(head, record)
            if isinstance(head, NodeClassification) and record.get("used")
            else None
        )

    def classes(self, nodes: Nodes, exported: Floats) -> Array:
        """The votes have moved the exported vectors, and the classes were chosen before that."""
        moves, found = self._moves() / max(self._scale, SMALLEST_SCALE), []
        for own, vectors in zip(*(chunks(a, self._chunk) for a in (nodes, exported)), strict=True):
            terms = self._terms(own, vectors)
            votes = torch.tensordot(torch.tensor(self._shares), terms[1:], 1)
            logits = terms[0] - votes @ moves @ self._weight.T
            found.append((self._scale * logits + votes).argmax(1).numpy())
        return np.concatenate(found)

    def logits(self, nodes: Nodes, vectors: Floats, removed: object) -> torch.Tensor:
        """From the model's own vectors. No vote arrives along a relation that is removed."""
        cut = [any(step.relation == removed for step in path) for path in self._votes.paths]
        shares = [0.0 if gone else share for share, gone in zip(self._shares, cut, strict=True)]
        return torch.tensordot(torch.tensor([self._scale, *shares]), self._terms(nodes, vectors), 1)
