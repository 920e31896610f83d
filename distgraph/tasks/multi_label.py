"""Multi-label classification: a logistic head for each label, and one threshold for all."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal

import msgspec
import numpy as np
import pyarrow as pa
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from distgraph.arrays import Array, Floats, Nodes, offsets_from
from distgraph.nn.group import Group
from distgraph.sampling.client import ShardClient
from distgraph.schema.graph import Relation
from distgraph.settings import Rate
from distgraph.store.buffers import to_arrow
from distgraph.tasks.base import MOST_VALIDATED, Scores
from distgraph.tasks.nodes.metrics import best_threshold, ranking_scores, set_scores
from distgraph.tasks.nodes.splits import NodeSettings
from distgraph.tasks.nodes.task import OUTPUTS_AT_ONCE
from distgraph.tasks.nodes.valued import ValuedTask


class MultiLabelSettings(NodeSettings, frozen=True, kw_only=True):
    separator: Annotated[str, msgspec.Meta(min_length=1)] | None = None
    threshold: Rate | None = None
    select: Literal["loss", "macro_f1", "micro_f1"] = "loss"


class MultiLabelClassification(ValuedTask):
    settings_type = MultiLabelSettings

    threshold: torch.Tensor
    """Chosen anew by each validation, so the best epoch's is kept with its weights."""

    def __init__(self, settings: MultiLabelSettings, client: ShardClient, group: Group) -> None:
        from distgraph.tasks.nodes.label_sets import read_label_sets  # SciPy slows every start

        super().__init__(settings, client, group)
        self.classes, self.values, labelled, as_flags = read_label_sets(
            self.column, settings.separator
        )
        count = len(self.classes)
        self.use_labels(labelled, count, min(MOST_VALIDATED, OUTPUTS_AT_ONCE // count))
        if as_flags:
            self.notes.append(f"{self.column} holds rows of flags, for labels 0 to {count - 1}.")
        first = 0.5 if settings.threshold is None else settings.threshold
        self.register_buffer("threshold", torch.tensor(first, dtype=torch.float64))

    def attach(self, width: int, relations: Sequence[Relation]) -> None:
        super().attach(width, relations)
        # Most labels are rare, and learning that would take the first hundreds of steps.
        shares = (self.values[self.split.train].sum(axis=0) + 0.5) / (self.train_size + 1)
        with torch.no_grad():
            self.head.get_parameter("1.bias").copy_(torch.from_numpy(shares).logit())

    def truth(self, nodes: Nodes) -> torch.Tensor:
        return torch.from_numpy(self.values[nodes].toarray())

    def loss(self, outputs: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
        return binary_cross_entropy_with_logits(outputs, truth, reduction="sum")

    def estimate(self, outputs: torch.Tensor) -> Array:
        return outputs.sigmoid().numpy(force=True)

    def epoch_scores(self, nodes: Nodes, estimates: Array) -> Scores:
        if self.settings.threshold is None:
            self.threshold.fill_(best_threshold(self._has(nodes), estimates))
        return set_scores(self._has(nodes), estimates >= self.threshold.item())

    def final_scores(
        self, nodes: Nodes, estimates: Array, threshold: float | None = None
    ) -> Scores:
        truth, cut = self._has(nodes), self.threshold.item() if threshold is None else threshold
        return set_scores(truth, estimates >= cut) | ranking_scores(truth, estimates)

    def baseline_scores(self, estimate: Callable[[Nodes], Array], test: Nodes) -> Scores:
        """Each baseline has a threshold of its own, chosen as the model's is."""
        threshold = self.settings.threshold
        if threshold is None and self.valid_size:
            threshold = best_threshold(self._has(self._valid), estimate(self._valid))
        return self.final_scores(test, estimate(test), threshold)

    def label_table(self, vectors: Floats) -> dict[str, pa.Array]:
        """Lists, with the most probable label first."""
        pieces = []
        for chances in self.estimates(vectors):
            rows, codes = np.nonzero(chances >= self.threshold.item())
            kept = chances[rows, codes]
            order = np.lexsort((-kept, rows))
            pieces.append((np.bincount(rows, minlength=len(chances)), codes[order], kept[order]))
        counts, codes, kept = map(np.concatenate, zip(*pieces, strict=True))
        offsets = to_arrow(offsets_from(counts))
        columns = {"prediction": self.classes.take(to_arrow(codes)), "probability": to_arrow(kept)}
        return {n: pa.LargeListArray.from_arrays(offsets, items) for n, items in columns.items()}

    def _has(self, nodes: Nodes) -> Array:
        return self.values[nodes].astype(np.bool_).toarray()
