import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score
from stage_runs import assert_same_values_and_gradients
from torch.nn.functional import leaky_relu

from distgraph.arrays import offsets_from
from distgraph.nn.attention import attend
from distgraph.nn.context import Context, Neighbourhood
from distgraph.nn.entries import entry_dots, entry_softmax, entry_sums
from distgraph.nn.group import Group
from distgraph.nn.rows import Exchange
from distgraph.nn.sparse import SparseMatrix
from distgraph.nn.table import Pace, Table
from distgraph.sampling.stages import Learned
from distgraph.tasks.classes.metrics import f1_scores


def links_of(lists, width):
    columns = np.array([column for row in lists for column in row], np.int32)
    return SparseMatrix(offsets_from(np.array([len(row) for row in lists], int)), columns, width)


@given(st.lists(st.lists(st.integers(0, 4), max_size=6), max_size=6))
def test_sparse_means_equal_a_dense_product(lists):
    dense = torch.zeros(len(lists), 5)
    for row, columns in enumerate(lists):
        for column in columns:
            dense[row, column] += 1 / len(columns)
    x, probe = torch.randn(5, 3, requires_grad=True), torch.randn(len(lists), 3)
    product = links_of(lists, 5) @ x
    torch.testing.assert_close(product, dense @ x)
    torch.testing.assert_close(torch.autograd.grad(product, x, probe)[0], dense.T @ probe)


def test_dropout_is_unbiased_and_independent_between_entries():
    kept = Context(np.arange(4000, dtype=np.int32), 7).dropout(torch.ones(4000, 32), 0.25).numpy()
    assert set(np.unique(kept)) == {0, np.float32(4 / 3)}
    assert np.abs(kept.mean(0) - 1).max() < 0.04
    assert np.abs(np.corrcoef(np.c_[kept[1:], kept[:-1]].T) - np.eye(64)).max() < 0.08


def test_sparse_and_dense_features_drop_the_same_entries():
    sparse, context = links_of([[0, 3], [], [1, 2, 3]], 4), Context(np.int32([9, 4, 2]), 5)
    dense, weight = sparse @ torch.eye(4), torch.randn(4, 2)
    dropped = context.linear(sparse, weight, 0.5)
    torch.testing.assert_close(dropped, context.linear(dense, weight, 0.5))
    assert not torch.allclose(dropped, dense @ weight)


@pytest.mark.parametrize("scale", [1, 300])
def test_attention_with_dropout_and_extreme_scores_equals_torch(scale):
    torch.manual_seed(0)
    own, their = (torch.randn(n, 1).mul(scale).requires_grad_() for n in (3, 6))
    values, nodes = torch.randn(6, 6, requires_grad=True), np.arange(6, dtype=np.int32)
    context, links = Context(nodes[:3], 3), links_of([range(6)] * 3, 6)

    def run(own, their, values):
        return attend(context, Neighbourhood(nodes, values, links), own, their, 0.5, "")

    mask = 6 * run(torch.zeros(3, 1), torch.zeros(6, 1), torch.eye(6))
    assert set(mask.round().unique().tolist()) == {0, 2}
    oracle = (leaky_relu(own + their.T, 0.2).softmax(1) * mask) @ values
    ours, probe = run(own, their, values), torch.randn(3, 6)
    torch.testing.assert_close(ours, oracle, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(out, [own, their, values], probe) for out in (ours, oracle)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("heads", "size"), [(1, 5), (2, 8), (3, 3), (8, 1), (12, 2), (16, 3)])
def test_attention_keeps_any_number_of_heads_apart(heads, size):
    torch.manual_seed(0)
    lists, nodes = [[0, 2, 2, 4], [], [3]], np.arange(5, dtype=np.int32)
    own, their = (torch.randn(n, heads, requires_grad=True) for n in (3, 5))
    values = torch.randn(5, heads, size, requires_grad=True)
    near = Neighbourhood(nodes, values.flatten(1), links_of(lists, 5))
    weights = [leaky_relu(own[i] + their[row], 0.2).softmax(0) for i, row in enumerate(lists)]
    oracle = [(w[..., None] * values[row]).sum(0) for w, row in zip(weights, lists, strict=True)]
    ours = attend(Context(nodes[:3], None), near, own, their, 0.5, "")
    assert_same_values_and_gradients(ours, torch.stack(oracle).flatten(1), [own, their, values])


def test_attention_drops_each_edge_and_head_on_its_own():
    nodes, heads = np.arange(2000, dtype=np.int32), 4
    values = torch.eye(3).repeat(1, heads)
    near = Neighbourhood(nodes[:3], values, links_of([range(3)] * 2000, 3))
    scores = torch.zeros(2000, heads), torch.zeros(3, heads)
    kept = 3 * attend(Context(nodes, 5), near, *scores, 0.25, "").numpy()
    assert np.abs(kept.mean(0) - 1).max() < 0.08
    assert np.abs(np.corrcoef(np.c_[kept[1:], kept[:-1]].T) - np.eye(24)).max() < 0.12


@given(st.lists(st.lists(st.integers(0, 4), max_size=6), min_size=1, max_size=6))
def test_dot_product_attention_over_entries_equals_torch(lists):
    torch.manual_seed(0)
    own, theirs = (torch.randn(n, 2, 3, requires_grad=True) for n in (len(lists), 5))
    links, probe = links_of(lists, 5), torch.randn(len(lists), 2, 3)
    weights = entry_softmax(entry_dots(own, theirs, links) + 200, links.owners, len(lists))
    rows = [(theirs[row], (theirs[row] * own[i]).sum(2)) for i, row in enumerate(lists)]
    oracle = torch.stack([(dots.softmax(0)[..., None] * near).sum(0) for near, dots in rows])
    results = [
        (out, *torch.autograd.grad(out, [own, theirs], probe))
        for out in (entry_sums(weights, theirs, links), oracle)
    ]
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


def test_a_table_takes_torchs_adam_steps_on_the_touched_rows_only():
    table, touched = Table("n", 6, Learned(4, 0.5), 1, Group()), np.int32([1, 4])
    before = table.weights.copy()
    rows = torch.tensor(before[touched], requires_grad=True)
    adam = torch.optim.Adam([rows], lr=0.1, weight_decay=0.05)
    for step in range(1, 6):
        rows.grad = torch.randn(2, 4)
        table.update(Exchange(touched, Group()), rows.grad, Pace(step, 0.1, 0.05))
        adam.step()
    before[touched] = rows.detach().numpy()
    np.testing.assert_allclose(table.weights, before, atol=1e-5)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1))
def test_f1_equals_scikit_learns(pairs):
    truth, predicted = np.array(pairs).T
    expected = {f"{a}_f1": f1_score(truth, predicted, average=a) for a in ("macro", "micro")}
    assert f1_scores(truth, predicted) == pytest.approx(expected)
