import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from distgraph.arrays import offsets_from
from distgraph.nn.attention import attend
from distgraph.nn.context import Context, Neighbourhood
from distgraph.nn.group import Group
from distgraph.nn.rows import Exchange
from distgraph.nn.sparse import SparseMatrix
from distgraph.nn.table import Table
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
    oracle = (torch.nn.functional.leaky_relu(own + their.T, 0.2).softmax(1) * mask) @ values
    ours, probe = run(own, their, values), torch.randn(3, 6)
    torch.testing.assert_close(ours, oracle, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(out, [own, their, values], probe) for out in (ours, oracle)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_a_table_takes_torchs_adam_steps_on_the_touched_rows_only():
    table, touched = Table(6, 4, 0.5, 1, Group()), np.int32([1, 4])
    before = table.weights.copy()
    rows = torch.tensor(before[touched], requires_grad=True)
    adam = torch.optim.Adam([rows], lr=0.1, weight_decay=0.05)
    for step in range(1, 6):
        rows.grad = torch.randn(2, 4)
        table.update(Exchange(touched, Group()), rows.grad.numpy(), step, 0.1, 0.05)
        adam.step()
    before[touched] = rows.detach().numpy()
    np.testing.assert_allclose(table.weights, before, atol=1e-5)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1))
def test_f1_equals_scikit_learns(pairs):
    truth, predicted = np.array(pairs).T
    expected = {f"{a}_f1": f1_score(truth, predicted, average=a) for a in ("macro", "micro")}
    assert f1_scores(truth, predicted) == pytest.approx(expected)
