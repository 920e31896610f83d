"""Scores of predicted classes."""

import numpy as np

from distgraph.arrays import Array
from distgraph.tasks.base import Scores


def f1_scores(truth: Array, predicted: Array) -> Scores:
    """Macro-F1 is the mean over the classes that occur in either array."""
    both = np.bincount(np.concatenate([truth, predicted]))
    hits = np.bincount(truth[truth == predicted], minlength=len(both))
    return {
        "macro_f1": float(np.mean(2 * hits[both > 0] / both[both > 0])),
        "micro_f1": float(hits.sum() / len(truth)),
    }
