from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, ndcg_score, roc_auc_score

from distgraph.nn.pairs import pair_dots
from distgraph.schema.graph import Relation
from distgraph.tasks.links.metrics import pair_metrics, rank_metrics, rank_sums
from distgraph.tasks.links.scorers import PlainScorer

tied_scores = st.lists(st.integers(0, 2).map(float), min_size=1, max_size=3).map(np.array)


def orders(scores):
    """Every way of breaking the ties, as lists of positions from best to worst."""
    return [sorted(tie, key=lambda i: -scores[i]) for tie in permutations(range(len(scores)))]


@given(tied_scores, tied_scores)
def test_pair_metrics_equal_scikit_learn_and_every_tie_break(edges, others):
    scores = np.r_[edges, others]
    exists = np.arange(len(scores)) < len(edges)
    assert pair_metrics(exists, scores) == pytest.approx(
        {
            "auc": roc_auc_score(exists, scores),
            "ap": average_precision_score(exists, scores),
            "f1": np.mean([exists[order[: len(edges)]].mean() for order in orders(scores)]),
        }
    )


@given(tied_scores, tied_scores, st.integers(2, 8))
def test_ranking_metrics_are_means_over_every_tie_break(edges, others, k):
    ranks = np.array([[order.index(0) + 1 for order in orders(np.r_[e, others])] for e in edges])
    scores = np.r_[edges, others]
    exists = np.arange(len(scores)) < len(edges)
    assert rank_metrics(rank_sums(edges, others, k), k) == pytest.approx(
        {
            "mrr": np.mean(1 / ranks),
            "hits@1": np.mean(ranks <= 1),
            f"hits@{k}": np.mean(ranks <= k),
            f"recall@{k}": np.mean([exists[o[:k]].sum() / len(edges) for o in orders(scores)]),
            f"ndcg@{k}": ndcg_score([exists], [scores], k=k),
        }
    )


def test_pair_dots_equal_gathered_products():
    left, right = (torch.randn(rows, 5, requires_grad=True) for rows in (4, 6))
    a, b = np.array([0, 3, 3, 1]), np.array([5, 0, 0, 2])
    ours, oracle, probe = pair_dots(left, a, right, b), (left[a] * right[b]).sum(1), torch.randn(4)
    torch.testing.assert_close(ours, oracle)
    torch.testing.assert_close(
        *(torch.autograd.grad(o, [left, right], probe) for o in (ours, oracle))
    )


def test_each_similarity_uses_its_relations_own_embedding():
    relations = [Relation("n", name, "n") for name in "abc"]
    z, pair = torch.randn(4, 3, 5), [(relations[2], np.array([1]), np.array([3]))]
    u, v = z[1, 2], z[3, 2]

    def logit(similarity):
        scorer = PlainScorer(similarity, relations[1:], 5, relations)
        if similarity == "distmult":
            scorer.diagonal.data[1] = torch.arange(5.0)
        return scorer(z, pair)[0].item()

    assert logit("dot") == pytest.approx((u @ v).item(), abs=1e-5)
    assert logit("distmult") == pytest.approx((u * torch.arange(5) @ v).item(), abs=1e-5)
    assert logit("cosine") == pytest.approx(
        8 * (torch.cosine_similarity(u, v, 0).item() - 0.5), abs=1e-5
    )
