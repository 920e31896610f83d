"""The base of node tasks whose label is a row of numbers, which the head estimates one by one."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from distgraph.arrays import Array, Floats, Nodes
from distgraph.nn.handover import put
from distgraph.nn.rows import NodeRows
from distgraph.sampling.keys import keyed_subset
from distgraph.tasks.base import Batch, Embeddings, Losses, Predict, Scores
from distgraph.tasks.nodes.task import NodeTask

MOST_SCORED = 1 << 24
"""The estimates that are scored at the end, in validation and in the test."""


class ValuedTask(NodeTask):
    values: Any
    """[nodes, outputs] in the user's units, as an array or a SciPy matrix."""

    def loss(self, outputs: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
        """Summed."""
        raise NotImplementedError

    def estimate(self, outputs: torch.Tensor) -> Array:
        """The head's outputs, as estimates of `values`."""
        raise NotImplementedError

    def epoch_scores(self, nodes: Nodes, estimates: Array) -> Scores:
        raise NotImplementedError

    def final_scores(self, nodes: Nodes, estimates: Array) -> Scores:
        return self.epoch_scores(nodes, estimates)

    def baseline_scores(self, estimate: Callable[[Nodes], Array], test: Nodes) -> Scores:
        return self.final_scores(test, estimate(test))

    def estimates(self, vectors: Floats) -> Iterator[Array]:
        return map(self.estimate, self.head_outputs(vectors))

    def losses(self, embeddings: Embeddings, batch: Batch) -> Losses:
        outputs = self.head(embeddings[self.target])
        return {"task": (self.loss(outputs, put(batch.targets, outputs.device)), batch.size)}

    def validate(self, batches: Iterator[tuple[Embeddings, Batch]]) -> tuple[Scores, float]:
        loss, nodes, estimates = np.zeros(1), [], []
        for embeddings, batch in batches:
            loss += self.losses(embeddings, batch)["task"][0].item()
            nodes.append(batch.seeds[self.target])
            estimates.append(self.estimate(self.head(embeddings[self.target])))
        joined = (self.group.concatenate(np.concatenate(each)) for each in (nodes, estimates))
        scores = self.epoch_scores(*joined) | {
            "loss": self.group.sum(loss).item() / self.valid_size
        }
        select = self.settings.select
        return scores, -scores[select] if select.endswith("f1") else scores[select]

    def evaluate(self, embeddings: Mapping[str, NodeRows], predict: Predict) -> dict[str, Any]:
        rows = self.judged_rows(embeddings)
        self.write_predictions(rows, predict)
        judged = partial(keyed_subset, most=MOST_SCORED // self.outputs, purpose="scored")
        valid, test = judged(self.split.valid), judged(self.split.test)
        metrics: dict[str, Any] = {
            "valid": self._scores(rows, valid),
            "test": self._scores(rows, test),
            "baselines": {},
            "protocol": {"valid_nodes": len(valid), "test_nodes": len(test)} | self.protocol(),
        }
        if len(test) and self.group.rank == 0:
            # Imported late: only one worker needs scikit-learn, and it takes most of a second.
            from distgraph.tasks.nodes.baselines import baseline_estimates

            rivals = baseline_estimates(
                self.graph_for("test"), self.target, self.split.train, self.values
            )
            metrics["baselines"] = {n: self.baseline_scores(f, test) for n, f in rivals.items()}
        return metrics

    def _scores(self, rows: NodeRows, nodes: Nodes) -> Scores:
        if not len(nodes):
            return {}
        own = self.own(nodes)
        estimates = np.concatenate(list(self.estimates(rows.local[own // self.group.size])))
        return self.final_scores(self.group.concatenate(own), self.group.concatenate(estimates))
