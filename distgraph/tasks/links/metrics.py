"""Link metrics. Where scores tie, each is its expectation over the orders of the tied items."""

import numpy as np

from distgraph.arrays import Array
from distgraph.tasks.base import Scores


def pair_metrics(exists: Array, scores: Array) -> Scores:
    """AUC, average precision, and F1 when as many pairs are predicted as there are edges.

    Empty unless there are both edges and non-edges. As is usual, AP takes a tie as one threshold.
    """
    edges, others = np.sort(scores[exists]), np.sort(scores[~exists])
    if not len(edges) or not len(others):
        return {}
    others_above, others_tied = _above_and_tied(others, edges)
    edges_above, edges_tied = _above_and_tied(edges, edges)
    above, tied = others_above + edges_above, others_tied + edges_tied
    return {
        "auc": float(1 - np.mean(others_above + others_tied / 2) / len(others)),
        "ap": float(np.mean((edges_above + edges_tied) / (above + tied))),
        "f1": float(np.mean(_within(len(edges), above, tied))),
    }


def rank_sums(edges: Array, others: Array, k: int) -> Array:
    """For one node, from the scores of its test edges and of all its non-edges.

    The sums over its edges of filtered reciprocal rank, hits@1 and hits@k; then its recall@k
    and NDCG@k, in which its test edges compete for the k places.
    """
    above, tied = _above_and_tied(np.sort(others), edges)
    reciprocals = np.concatenate([[0], np.cumsum(1 / np.arange(1, (above + tied).max() + 2))])
    reciprocal = (reciprocals[above + tied + 1] - reciprocals[above]) / (tied + 1)
    hits = [_within(places, above, tied + 1).sum() for places in (1, k)]
    edges_above, edges_tied = _above_and_tied(np.sort(edges), edges)
    above, tied, k = above + edges_above, tied + edges_tied, min(k, len(edges) + len(others))
    gains = np.concatenate([[0], np.cumsum(1 / np.log2(np.arange(2, k + 2)))])
    gain = (gains[(above + tied).clip(max=k)] - gains[above.clip(max=k)]) / tied
    ndcg = gain.sum() / gains[min(k, len(edges))]
    return np.array([reciprocal.sum(), *hits, _within(k, above, tied).mean(), ndcg, len(edges), 1])


def rank_metrics(sums: Array, k: int) -> Scores:
    """From the total of `rank_sums` over nodes."""
    *totals, edges, nodes = sums.tolist()
    if not nodes:
        return {}
    names = ["mrr", "hits@1", f"hits@{k}", f"recall@{k}", f"ndcg@{k}"]
    counts = [edges] * 3 + [nodes] * 2
    return {name: total / n for name, total, n in zip(names, totals, counts, strict=True)}


def _above_and_tied(ascending: Array, scores: Array) -> tuple[Array, Array]:
    not_above = np.searchsorted(ascending, scores, side="right")
    return len(ascending) - not_above, not_above - np.searchsorted(ascending, scores)


def _within(places: int, above: Array, tied: Array) -> Array:
    """The chance of being in the first `places`, as one of `tied` items after `above` others."""
    return ((places - above) / tied).clip(0, 1)
