"""Scores of predicted numbers and of predicted sets of labels."""

import numpy as np

from distgraph.arrays import Array
from distgraph.tasks.base import Scores, average
from distgraph.tasks.links.metrics import pair_metrics

THRESHOLDS = sorted(np.arange(1, 20) / 20, key=lambda threshold: abs(threshold - 0.5))


def regression_scores(truth: Array, estimates: Array) -> Scores:
    """R² is left out where the truth does not vary."""
    errors = estimates.astype(np.float64) - truth
    square, variance = float(np.mean(errors**2)), float(np.var(truth, dtype=np.float64))
    scores = {"rmse": square**0.5, "mae": float(np.abs(errors).mean())}
    return scores | ({"r2": 1 - square / variance} if variance else {})


def set_scores(truth: Array, predicted: Array) -> Scores:
    """Of boolean [nodes, labels]. Macro-F1 is the mean over the labels that occur in either."""
    hits, both = (truth & predicted).sum(0), truth.sum(0) + predicted.sum(0)
    if not both.any():
        return {"macro_f1": 0.0, "micro_f1": 0.0}
    return {
        "macro_f1": float(np.mean(2 * hits[both > 0] / both[both > 0])),
        "micro_f1": float(2 * hits.sum() / both.sum()),
    }


def ranking_scores(truth: Array, chances: Array) -> Scores:
    """Means over the labels that some of the nodes have and some lack."""
    scores = average(map(pair_metrics, truth.T, chances.T))
    return {name: scores[name] for name in ("auc", "ap") if name in scores}


def best_threshold(truth: Array, chances: Array) -> float:
    """For micro-F1. Of equally good ones, the nearest to a half."""
    true = chances[truth]

    def f1(threshold: float) -> float:
        both = int(np.count_nonzero(chances >= threshold)) + len(true)
        return int(np.count_nonzero(true >= threshold)) / max(both, 1)

    return float(max(THRESHOLDS, key=f1))
