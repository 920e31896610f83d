"""The skip-gram loss against its pairs, listed one by one, and against PyG."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import embedding, logsigmoid
from torch_geometric.nn import MetaPath2Vec, Node2Vec

from distgraph.nn.windows import Windows, gathered_loss, window_loss


def random_case(seed, walks, places, reach, negatives, width, scale=1.0):
    random = np.random.default_rng(seed)
    centres = random.integers(7, size=(walks, places), dtype=np.int32)
    centres[np.arange(places) >= random.integers(1, places + 3, size=(walks, 1))] = -1
    contexts = random.integers(9, size=(walks, places, 1 + negatives), dtype=np.int32)
    weights = [torch.tensor(scale * random.normal(size=(rows, width))).float() for rows in (7, 9)]
    return *(weight.requires_grad_() for weight in weights), Windows(centres, contexts, reach)


def listed(windows):
    """A row for each pair: the centre, the context, the negatives."""
    rows = [
        [walk[i], *targets[j]]
        for walk, targets in zip(windows.centres, windows.contexts, strict=True)
        for i, j in itertools.permutations(np.flatnonzero(walk >= 0), 2)
        if abs(i - j) <= windows.reach
    ]
    return torch.tensor(rows, dtype=torch.int64).view(-1, 1 + windows.contexts.shape[2])


def assert_same(ours, oracle, weights):
    torch.testing.assert_close(ours, oracle, rtol=2e-5, atol=1e-4)
    gradients = (torch.autograd.grad(3 * loss, weights) for loss in (ours, oracle))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=2e-3)


@pytest.mark.parametrize("loss", [window_loss, gathered_loss])
@given(
    sizes=st.tuples(*(st.integers(*span) for span in [(0, 4), (2, 9), (1, 9), (1, 7), (1, 70)])),
    scale=st.sampled_from([0.0, 0.3, 3.0]),
)
def test_the_loss_and_its_gradients_are_those_of_the_listed_pairs(loss, sizes, scale):
    vectors, table, windows = random_case(0, *sizes, scale)
    pairs = listed(windows)
    logits = (vectors[pairs[:, :1]] * table[pairs[:, 1:]]).sum(2) - 0.7
    oracle = -logsigmoid(logits[:, 0]).sum() - logsigmoid(-logits[:, 1:]).sum()
    assert windows.pairs() == len(pairs)
    assert_same(loss(vectors, table, windows, -0.7), oracle, [vectors, table])


@pytest.mark.parametrize("peer", [Node2Vec, MetaPath2Vec])
@pytest.mark.parametrize("tied", [True, False])
def test_one_negative_a_pair_gives_the_loss_of_pyg(peer, tied):
    vectors, table, windows = random_case(1, 5, 8, 3, 1, 16, 0.4)
    pairs = listed(windows)
    if tied:  # as in PyG, which has one table for both ends
        vectors = rows = table
    else:
        rows, pairs = torch.cat([vectors, table]), pairs + torch.tensor([0, 7, 7])
    # The constructors need PyG's compiled samplers, and the loss does not.
    model = SimpleNamespace(embedding=lambda i: embedding(i, rows), embedding_dim=16, EPS=1e-15)
    oracle = peer.loss(model, pairs[:, [0, 1]], pairs[:, [0, 2]]) * len(pairs)
    assert_same(window_loss(vectors, table, windows, 0.0), oracle, [vectors, table])


def test_threads_share_the_walks_and_repeat_to_the_bit(threads):
    *weights, windows = random_case(2, 300, 8, 2, 5, 16, 0.3)
    alone = window_loss(*weights, windows, 0.0)
    threads(3)
    assert_same(window_loss(*weights, windows, 0.0), alone, weights)
    repeats = (torch.autograd.grad(window_loss(*weights, windows, 0.0), weights) for _ in "ab")
    torch.testing.assert_close(*repeats, rtol=0, atol=0)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_diverged_vector_shows_in_the_loss(bad):
    vectors, table, windows = random_case(3, 20, 8, 2, 5, 16)
    vectors.data[2, 0] = bad
    assert not window_loss(vectors, table, windows, 0.0).isfinite()
