"""Scores of predicted classes."""

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from distgraph.arrays import Array
from distgraph.tasks.base import Scores

SCALES = (1.0, *(2 ** (n / 4) for n in range(-8, 5) if n))


def f1_scores(truth: Array, predicted: Array) -> Scores:
    """Macro-F1 is the mean over the classes that occur in either array."""
    both = np.bincount(np.concatenate([truth, predicted]))
    hits = np.bincount(truth[truth == predicted], minlength=len(both))
    return {
        "macro_f1": float(np.mean(2 * hits[both > 0] / both[both > 0])),
        "micro_f1": float(hits.sum() / len(truth)),
    }


def scaled_losses(logits: torch.Tensor, truth: torch.Tensor) -> Array:
    """The summed cross-entropy with the logits times each of SCALES. The least of these judges a
    model by what it knows, whether it is timid or, as after self-training, too sure."""
    losses = [cross_entropy(scale * logits, truth, reduction="sum") for scale in SCALES]
    return torch.stack(losses).double().numpy(force=True)
