"""The fused CPU kernels against the same formulas in double precision."""

import numpy as np
import pytest
import torch
from graphs import MODELS, config_for, embeddings_in, losses, train
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import elu, layer_norm

from distgraph import threads
from distgraph.arrays import offsets_from
from distgraph.nn import affine as operators
from distgraph.nn import relational, runner, sparse, weighted_rows
from distgraph.nn.affine import Term, affine
from distgraph.nn.dropout import Dropout
from distgraph.nn.sparse import SparseMatrix, shared
from distgraph.sampling.keys import draws
from distgraph.sampling.stored_rows import StoredRows

RATES = st.sampled_from([0, 0.3])
ROWS = st.integers(1, 110)
WIDTHS = st.sampled_from([64, 192])


@pytest.fixture(autouse=True, scope="module")
def kernels_for_few_rows():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(operators, "FEWEST_ROWS", 1)
        patch.setattr(runner, "FEWEST_POOLED", 1)
        patch.setattr(threads, "_chosen", 3)
        for module in (operators, relational):
            patch.setattr(module, "ROWS_PER_THREAD", 30)
        patch.setattr(sparse, "FEWEST_ENTRIES", 1)
        for module in (sparse, weighted_rows):
            patch.setattr(module, "ENTRIES_PER_THREAD", 4)
        yield


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def dropout(rows, key, rate):
    return Dropout(np.arange(rows, dtype=np.int32) * 7, key, rate)


def mask(drop, shape):
    """The hash, in plain NumPy."""
    columns = np.arange(np.prod(shape[1:]), dtype=np.uint32) * np.uint32(0x9E3779B9)
    bits = draws(drop.key, drop.nodes).astype(np.uint32)[:, None] + columns
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    return torch.from_numpy((bits >= drop.rate * 2**32) / (1 - drop.rate)).view(shape)


def assert_same(ours, oracle, leaves):
    torch.testing.assert_close(ours, oracle.float(), atol=1e-4, rtol=1e-4)
    probe = torch.randn_like(ours)
    found, expected = (torch.autograd.grad(out, leaves, probe.to(out)) for out in (ours, oracle))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)


@given(ROWS, WIDTHS, st.sampled_from([1, 7, 64, 70]), st.booleans(), RATES, RATES)
def test_affine_maps_of_stored_learned_and_unmapped_rows(rows, width, depth, relu, rate, after):
    torch.manual_seed(rows)
    matrix, shift, scale = torch.randn(40, depth), torch.randn(depth), torch.randn(depth)
    picked = torch.randint(40, (rows,), dtype=torch.int32)
    stored = StoredRows.of(*(t.numpy() for t in (matrix, picked, shift, scale)))
    learned, plain, bias = leaf(rows, 128), leaf(rows, width), leaf(width)
    first, second = leaf(depth, width), leaf(128, width)
    drops, then = [dropout(rows, key, rate) for key in (1, -2, 3)], dropout(rows, 4, after)
    terms = map(Term, (stored, plain, learned), (first, None, second), drops)
    ours = affine(list(terms), bias, relu=relu, then=then)
    assert "Affine" in ours.grad_fn.name()
    inputs = (matrix[picked] - shift) * scale, plain, learned
    a, b, c = (x * mask(drop, x.shape) for x, drop in zip(inputs, drops, strict=True))
    total = a @ first.double() + b + c @ second.double() + bias
    oracle = (total.relu() if relu else total) * mask(then, total.shape)
    assert_same(ours, oracle, [learned, plain, bias, first, second])


@given(st.integers(40, 110), WIDTHS, st.booleans(), st.booleans(), RATES)
def test_a_pool_gives_the_means_of_the_rows(rows, width, mapped, relu, rate):
    torch.manual_seed(rows)
    columns, offsets = torch.randint(rows, (30,), dtype=torch.int32), np.array([0, 1, 1, 12, 30])
    pool, then = SparseMatrix(offsets, columns.numpy(), rows), dropout(rows, 4, rate)
    values, weight, bias = leaf(rows, width), leaf(width, width), leaf(width)
    ours = affine([Term(values, weight if mapped else None)], bias, relu=relu, then=then, pool=pool)
    assert "Affine" in ours.grad_fn.name()
    total = (values.double() @ weight.double() if mapped else values) + bias
    each = ((total.relu() if relu else total) * mask(then, total.shape))[columns]
    oracle = [part.sum(0) / max(1, len(part)) for part in each.split(np.diff(offsets).tolist())]
    assert_same(ours, torch.stack(oracle), [values, bias, *[weight] * mapped])


@example(64, False, False, 0, 0)
@given(st.sampled_from([7, 64]), st.booleans(), st.booleans(), RATES, RATES)
def test_a_pool_of_stored_rows_averages_first_only_where_that_is_the_same(
    depth, weighted, relu, rate, after
):
    torch.manual_seed(depth)
    matrix, shift, scale = torch.randn(40, depth), torch.randn(depth), torch.randn(depth)
    picked, columns = (
        torch.randint(n, (size,), dtype=torch.int32) for n, size in [(40, 50), (50, 30)]
    )
    stored = StoredRows.of(*(t.numpy() for t in (matrix, picked, shift, scale)))
    counts, shares = torch.tensor([1, 0, 11, 18]), torch.rand(30)
    shares = shares if weighted else (1 / counts).repeat_interleave(counts)
    pool = SparseMatrix(offsets_from(counts.numpy()), columns.numpy(), 50, shares.numpy())
    weight, bias, before, then = (
        leaf(depth, 64),
        leaf(64),
        dropout(50, 1, rate),
        dropout(50, 2, after),
    )
    ours = affine([Term(stored, weight, before)], bias, relu=relu, then=then, pool=pool)
    assert ("Affine" in ours.grad_fn.name()) == bool(weighted or relu or rate or after)
    total = ((matrix[picked] - shift) * scale * mask(before, (50, depth))) @ weight.double() + bias
    each = ((total.relu() if relu else total) * mask(then, total.shape))[columns] * shares[:, None]
    assert_same(ours, torch.stack([p.sum(0) for p in each.split(counts.tolist())]), [weight, bias])


def test_shapes_that_do_not_fit_are_refused_and_never_reach_a_kernel():
    values, bias = torch.ones(9, 64), torch.zeros(64)
    for terms in (
        [Term(values, torch.ones(128, 64))],
        [Term(values, None), Term(values[:5], None)],
    ):
        with pytest.raises(RuntimeError):
            affine(terms, bias)
    with pytest.raises((RuntimeError, IndexError)):
        SparseMatrix.picking(np.int32([20]), 21) @ values
    with pytest.raises(ValueError, match="each of 5 nodes"):
        affine([Term(values, None, dropout(5, 0, 0.5))], bias)


def test_a_nan_passes_the_fused_relu():
    values = torch.ones(3, 64)
    values[1, 5] = torch.nan
    out = affine([Term(values, -torch.ones(64, 64))], torch.zeros(64), relu=True)
    assert out.isnan().all(1).tolist() == [False, True, False]


@given(ROWS, st.sampled_from([(5,), (64,), (3, 50)]))
def test_dropout_alone(rows, shape):
    values, drop = leaf(rows, *shape), dropout(rows, rows, 0.4)
    assert_same(drop(values), values * mask(drop, values.shape), [values])


@given(ROWS, WIDTHS, st.integers(1, 5), st.sampled_from([0, 3]), st.sampled_from([1, 30]), RATES)
def test_relational_attention(rows, width, relations, keys, size, rate):
    torch.manual_seed(rows)
    norm, then = nn.LayerNorm(width), dropout(rows, 9, rate)
    nn.init.normal_(norm.weight, std=size)
    nn.init.normal_(norm.bias)
    totals, asking = leaf(relations, rows, width), leaf(relations, width, keys)
    weights = leaf(rows, relations, relations)
    vectors, asked = relational.activate(totals.unbind(), norm, asking / size)
    mixed = relational.mix(weights / size, vectors, then)
    assert "Mix" in mixed.grad_fn.name()
    g = elu(layer_norm(totals.double(), [width], norm.weight.double(), norm.bias.double()))
    oracle = torch.einsum("nrs,snd->nrd", weights.double(), g) * mask(then, mixed.shape)
    oracle_keys = torch.einsum("rnd,rda->ran", g, asking.double())
    assert_same(
        torch.cat([mixed.ravel(), asked.ravel()]),
        torch.cat([oracle.ravel(), oracle_keys.ravel()]) / size,
        [totals, asking, weights, norm.weight, norm.bias],
    )


@given(st.lists(st.lists(st.integers(0, 4), max_size=6), max_size=6), st.sampled_from([3, 64, 70]))
def test_readers_of_shared_values_add_up_their_gradients(lists, width):
    offsets = offsets_from(np.array([len(row) for row in lists], int))
    links = SparseMatrix(offsets, np.array([j for row in lists for j in row], np.int32), 5)
    dense = torch.zeros(len(lists), 5)
    for row, columns in enumerate(lists):
        for column in columns:
            dense[row, column] += 1 / len(columns)
    x, picks = leaf(5, 2, width), np.int32([4, 4, 0])
    values = shared(x * 1)
    ours = links @ values, links.of_block(1, 2) @ values, SparseMatrix.picking(picks, 5) @ values
    oracle = torch.einsum("ij,jrd->ird", dense, x), dense @ x[:, 1], x[picks]
    both = [(*(part.relu_() for part in ours), values.sin()), (*map(torch.relu, oracle), x.sin())]
    assert_same(*(torch.cat([part.ravel() for part in parts]) for parts in both), [x])


@pytest.mark.parametrize("model", MODELS)
def test_training_is_the_same_with_and_without_the_kernels(tmp_path, monkeypatch, model):
    config, keys = config_for(tmp_path, model=model), ["train.epochs=2", "train.fanout=3"]
    keys += ["model.width=64"]
    fused = train(config, *keys)
    monkeypatch.setattr(operators, "FEWEST_ROWS", 10**9)
    monkeypatch.setattr(runner, "FEWEST_POOLED", 10**9)
    monkeypatch.setattr(sparse, "FEWEST_ENTRIES", 10**9)
    plain = train(config, *keys, f"output={tmp_path / 'plain'}")
    np.testing.assert_allclose(losses(fused), losses(plain), rtol=1e-4)
    found, expected = (embeddings_in(tmp_path / name)[1] for name in ("out", "plain"))
    np.testing.assert_allclose(found, expected, atol=5e-3)
