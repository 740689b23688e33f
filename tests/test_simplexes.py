import jax
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import opreg
from tests import goodness
from tests.goodness import THRESHOLD
from tests.helpers import FLOATS, assert_same_bits, draw, host, on
from tests.test_implicit_gradients import assert_mean

ROWS = 400_000


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "alpha", [[1, 1, 1], [0.3, 2, 40], [0.01, 0.02, 0.005], [1e-5, 1, 3], [1e7, 3e7, 2], [0.5] * 41], ids=str
)
def test_each_share_and_each_ratio_is_a_beta(device, alpha, dtype):
    shares = draw(device, "dirichlet", alpha=np.array(alpha, "float64"), size=ROWS, dtype=dtype)
    np.testing.assert_allclose(shares.sum(1, dtype="float64"), 1, atol=4 * np.finfo(dtype).eps)
    for index in 0, 2:
        assert goodness.continuous(shares[:, index], stats.beta(alpha[index], sum(alpha) - alpha[index])) > THRESHOLD
    if min(alpha) > 0.1:
        ratio = shares[:, 1].astype("float64") / shares[:, 1:3].sum(1, dtype="float64")
        assert alpha[1] > 1e6 or stats.kstest(ratio, stats.beta(*alpha[1:3]).cdf).pvalue > THRESHOLD


@pytest.mark.parametrize(("tiny", "dtype"), [(1e-4, "float32"), (1e-30, "float32"), (1e-290, "float64")])
def test_tiny_concentrations_give_corners(device, tiny, dtype):
    shares = draw(device, "dirichlet", alpha=tiny * np.array([1.0, 2, 5]), size=ROWS, dtype=dtype)
    np.testing.assert_allclose(shares.sum(1), 1, atol=3e-7)
    assert (shares.max(1) == 1).mean() > 0.98
    assert goodness.classes(shares.argmax(1), [1 / 8, 2 / 8, 5 / 8]) > THRESHOLD


def test_a_long_row_keeps_its_small_shares(device):
    alpha = np.r_[1e13, np.ones(1_000_000)]
    shares = draw(device, "dirichlet", alpha=alpha)
    assert shares[1:].sum() == pytest.approx(1e-7, rel=0.005)
    assert shares[0] + shares[1:].sum() == pytest.approx(1, abs=1e-15)


@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_half_shares_are_float32_rounded_once(device, dtype):
    wide, half = (draw(device, "dirichlet", alpha=np.array([0.1, 1, 3]), size=999, dtype=d) for d in ("float32", dtype))
    assert_same_bits(half, wide.astype(half.dtype))


@pytest.mark.parametrize(
    ("op", "arguments", "message"),
    [
        ("dirichlet", {"alpha": [[1, 2], [3, 0]]}, "alpha must be positive and finite, got 0.0 for class 1"),
        ("dirichlet", {"alpha": [[1, 2], [np.nan, 1]]}, "got nan for class 0"),
        ("dirichlet", {"alpha": [[1, 1e-300], [1e-300, 1e-300]]}, "largest alpha must be from .* or dtype float64"),
        ("dirichlet", {"alpha": [[1, 2], [1e39, 1]]}, "largest alpha"),
        ("multinomial_counts", {"count": [1, -1], "probs": [1, 2]}, "count must be a whole number"),
        ("multinomial_counts", {"count": [1, 2.5], "probs": [1, 2]}, "count must be a whole number"),
        ("multinomial_counts", {"count": 1, "probs": [[1, 2], [0, 0]]}, "must leave a class possible"),
        ("multinomial_counts", {"count": 1, "probs": [[1, 2], [1, -1]]}, "not negative, got -1.0 for class 1"),
        ("multinomial_counts", {"count": 1, "probs": [[1, 2], [np.nan, 1]]}, "got nan for class 0"),
        ("multinomial_counts", {"count": 1, "probs": [[1, 2], [np.inf, 1]]}, "got inf for class 0"),
        ("multinomial_counts", {"count": [1, 999], "probs": [1, 2], "dtype": "int8"}, "int8 cannot hold"),
    ],
)
def test_a_bad_row_is_named_or_marked(device, op, arguments, message):
    arguments = {
        name: np.array(value, float) if isinstance(value, list) else value for name, value in arguments.items()
    }
    arguments |= {"dtype": "float32"} if op == "dirichlet" else {}
    with pytest.raises(opreg.DomainError, match=rf"^{op}: .*{message}.* in row \(1,\)"):
        draw(device, op, arguments)
    good, bad = draw(device, op, arguments, check=False)
    assert good.sum() == pytest.approx(1)
    np.testing.assert_array_equal(bad, np.nan if op == "dirichlet" else -1)


@pytest.mark.parametrize("call", [lambda: opreg.dirichlet([]), lambda: opreg.multinomial_counts(3, [])])
def test_a_row_needs_a_class(call):
    with pytest.raises(opreg.SpecError, match="has no classes"):
        call()


@pytest.mark.parametrize("alpha", [[1e-3, 2e-3, 4e-3], [0.5, 3.0, 1.0], [20.0, 7.0, 100.0]], ids=str)
def test_dirichlets_gradient_is_unbiased(device, alpha):
    leaf = torch.tensor([alpha] * 2_000_000, device=device, requires_grad=True)
    (found,) = torch.autograd.grad(opreg.dirichlet(leaf, rng=1)[:, 0].sum(), leaf)
    assert_mean(found[:, 0], (sum(alpha) - alpha[0]) / sum(alpha) ** 2)
    assert_mean(found[:, 2], -alpha[0] / sum(alpha) ** 2)


def test_dirichlets_gradient_under_jit_with_a_size():
    alpha = np.float32([0.5, 3.0, 1.0])
    loss = jax.jit(jax.grad(lambda a, key: jax.numpy.log(opreg.dirichlet(a, size=ROWS, rng=key)[:, 1]).mean()))
    expected = special.polygamma(1, alpha) * [0, 1, 0] - special.polygamma(1, alpha.sum())
    np.testing.assert_allclose(loss(alpha, opreg.Key(1)), expected, atol=0.003)


@pytest.mark.parametrize(("count", "probs"), [(1, [1, 2, 3]), (4, [3, 0, 1, 1, 2]), (7, [0.5, 0.5]), (40, [5, 1, 2])])
def test_the_joint_law_of_the_counts(device, count, probs):
    counts = draw(device, "multinomial_counts", count=count, probs=np.array(probs, float), size=ROWS)
    shape = (count + 1,) * len(probs)
    outcomes = np.indices(shape).reshape(len(probs), -1).T
    chances = stats.multinomial(count, np.divide(probs, sum(probs))).pmf(outcomes)
    assert goodness.classes(np.ravel_multi_index(counts.T, shape), chances) > THRESHOLD


def test_a_rare_class_beside_a_certain_one(device):
    for probs in [1e-18, 1], [1, 1e-18], [1e290, 1e308]:
        counts = draw(device, "multinomial_counts", count=2**62, probs=np.array(probs), size=ROWS)
        assert goodness.discrete(counts.min(1), stats.poisson(2**62 * 1e-18)) > THRESHOLD


def test_weights_whose_sum_overflows(device):
    counts = draw(device, "multinomial_counts", count=10**6, probs=np.full(1001, 1.7e308))
    assert stats.chisquare(counts).pvalue > THRESHOLD


@given(st.integers(0, 2**62), st.lists(st.sampled_from([0, 5e-324, 0.25, 1, 1e300]), min_size=1, max_size=40))
def test_the_counts_add_up_and_miss_impossible_classes(count, probs):
    if any(probs):
        counts = opreg.multinomial_counts(count, np.array([probs, probs[::-1]], float), rng=1)
        assert sum(counts[0].tolist()) == sum(counts[1].tolist()) == count
        assert counts.min() >= 0
        assert not counts[0, np.equal(probs, 0)].any()


def test_counts_and_rows_broadcast_and_take_any_dtype(device):
    count, probs = on(device, np.array([[5], [100]])), on(device, np.arange(1.0, 13).reshape(3, 4))
    counts = host(opreg.multinomial_counts(count, probs, rng=1))
    assert counts.sum(-1).tolist() == [[5] * 3, [100] * 3]
    assert_same_bits(opreg.multinomial_counts(count, probs, dtype="float32", rng=1), counts.astype("float32"))


@pytest.mark.parametrize(("op", "lead"), [("dirichlet", ()), ("multinomial_counts", (500,))])
def test_reversed_and_stepped_rows(device, op, lead):
    rows = on(device, np.arange(1, 601, dtype="float32").reshape(20, 30))[::-2, ::-3]
    assert_same_bits(opreg.dispatch(op, *lead, rows, rng=1), opreg.dispatch(op, *lead, rows.copy(), rng=1))


def test_a_traced_count_that_int32_might_not_hold_is_refused():
    with pytest.raises(opreg.SpecError, match="int32 may not hold"):
        jax.jit(lambda probs: opreg.multinomial_counts(10**10, probs, rng=1))(np.ones(3, "float32"))
