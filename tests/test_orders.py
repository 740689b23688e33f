import itertools
import math
import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import sparse, stats
from scipy.sparse import csgraph

import opreg
from tests import goodness
from tests.goodness import THRESHOLD
from tests.helpers import assert_same_bits, draw, host, numpy_dtype, on


def permutations(device, n, count, **options):
    return draw(device, "permutation", n=n, rng=opreg.Key(on(device, np.arange(count))), **options)


def is_uniform(sample, bins):
    return goodness.classes(sample, np.full(bins, 1 / bins)) > THRESHOLD


@pytest.mark.parametrize("n", [0, 1, 2, 127, 128, 129, 255, 256, 257, 4095, 4096, 100_003, 2**20 + 1])
def test_every_number_appears_once(device, n):
    assert_same_bits(np.sort(draw(device, "permutation", n=n)), np.arange(n))


@pytest.mark.parametrize("n", range(2, 8))
def test_every_order_is_equally_likely(device, n):
    digits = n ** np.arange(n)
    codes = np.sort(np.array(list(itertools.permutations(range(n)))) @ digits)
    sample = permutations(device, n, 500 * max(math.factorial(n), 24)) @ digits
    assert np.isin(sample, codes).all()
    assert is_uniform(np.searchsorted(codes, sample), len(codes))


def test_12000_calls_give_every_order_of_four():
    generator = opreg.Generator(0)
    counts = np.unique([opreg.permutation(4, rng=generator) for _ in range(12_000)], axis=0, return_counts=True)[1]
    assert len(counts) == 24
    assert stats.chisquare(counts).statistic < 71


@pytest.mark.parametrize("n", [12, 128, 129, 256, 1000, 4096])
def test_positions_neighbours_fixed_points_and_parity(device, n):
    count = min(8_000_000 // n, 60_000)
    sample = permutations(device, n, count)
    bins = math.gcd(n, 64) if n > 256 else n
    for position in (0, n // 2, n - 1):
        assert is_uniform(sample[:, position] * bins // n, bins)
    # Also between cells of one row or one column of the Feistel grid.
    for gap in {1, 2, 1 << n.bit_length() // 2}:
        assert is_uniform((sample[:, gap :: 2 * gap + 9] - sample[:, : -gap : 2 * gap + 9]) % n - 1, n - 1)
    fixed = np.minimum((sample == np.arange(n)).sum(-1), 6)
    assert goodness.classes(fixed, [*stats.poisson(1).pmf(range(6)), stats.poisson(1).sf(5)]) > THRESHOLD
    links = (sample + n * np.arange(count)[:, None]).ravel()
    labels = csgraph.connected_components(sparse.csr_array((np.ones(links.size), links, np.arange(links.size + 1))))[1]
    cycles = np.bincount(np.unique(labels, return_index=True)[1] // n)
    assert is_uniform(cycles % 2, 2)
    assert stats.ttest_1samp(cycles, np.sum(1 / np.arange(1, n + 1))).pvalue > THRESHOLD


@pytest.mark.parametrize("n", [2**20, 3_000_017])
def test_one_large_permutation_shows_no_pattern(device, n):
    order, columns = draw(device, "permutation", n=n), 1 << n.bit_length() // 2
    assert is_uniform(np.arange(n) * 64 // n * 64 + order * 64 // n, 4096)
    assert is_uniform(np.arange(n) % 64 * 64 + order % 64, 4096)
    for gap in (1, columns):
        assert is_uniform((order[gap:] ^ order[:-gap]) % 1024, 1024)
        assert is_uniform((order[gap:] - order[:-gap]) % n * 1024 // n, 1024)


@pytest.mark.parametrize("n", [100, 100_003])
def test_regions_join_up(device, n):
    parts = [draw(device, "permutation", n=n, region=part) for part in np.s_[:7, 7:7, 7:-30, -30:]]
    assert_same_bits(np.concatenate(parts), draw(device, "permutation", n=n))


def test_a_slice_of_ten_billion_takes_the_memory_of_the_slice(device):
    options = {"n": 10**10, "region": np.s_[2**33 : 2**33 + 100_000]}
    draw(device, "permutation", **options)
    tracemalloc.start()
    part = draw(device, "permutation", **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * part.nbytes
    assert len(set(part)) == 100_000
    assert is_uniform(part // 10**8, 100)


@pytest.mark.parametrize(("dtype", "n"), [("int8", 128), ("uint8", 256), ("bfloat16", 257), ("float16", 2049)])
def test_any_dtype_that_holds_the_largest(device, dtype, n):
    assert_same_bits(
        draw(device, "permutation", n=n, dtype=dtype), draw(device, "permutation", n=n).astype(numpy_dtype(dtype))
    )
    with pytest.raises(opreg.SpecError, match=f"{dtype} cannot hold every index up to {n}"):
        opreg.permutation(n + 1, dtype=dtype)


def test_jax_without_x64_gets_int32_or_an_error():
    assert (
        opreg.permutation(5, like=jnp.zeros(1)).dtype
        == opreg.shuffle(jnp.zeros(5), return_indices=True)[1].dtype
        == "int32"
    )
    with pytest.raises(opreg.SpecError, match="int32 cannot hold"):
        opreg.permutation(10**10, region=np.s_[:5], like=jnp.zeros(1), rng=1)


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float32", "int64", "complex128"])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((4, 2, 3), 0), ((4, 1, 1), 0), ((1, 5), 0), ((1000,), 0), ((3, 300, 64), 1), ((5, 300), -1), ((3, 9001), 0)],
    ids=str,
)
def test_shuffle_takes_whole_slices_in_the_permutations_order(device, dtype, shape, axis):
    x = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 250, shape).astype(numpy_dtype(dtype))
    order = draw(device, "permutation", n=shape[axis])
    shuffled, indices = map(host, opreg.shuffle(on(device, x), axis, True, rng=1))
    assert_same_bits(indices, order)
    for result in (shuffled, draw(device, "shuffle", x=x, axis=axis)):
        assert (result.dtype, result.shape, result.tobytes()) == (x.dtype, shape, x.take(order, axis).tobytes())
    assert draw(device, "shuffle_grad", grad=shuffled, axis=axis).tobytes() == x.tobytes()


@given(arrays.array_shapes(max_dims=4, min_side=0, max_side=4), st.data())
def test_shuffle_with_any_strides(shape, data):
    x = (
        np.arange(math.prod(shape), dtype="float32")
        .reshape(shape)
        .transpose(data.draw(st.permutations(range(len(shape)))))
    )
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    shuffled, order = opreg.shuffle(x, axis, return_indices=True, rng=1)
    assert_same_bits(order, opreg.permutation(x.shape[axis], rng=1))
    assert_same_bits(shuffled, x.take(order, axis))


def test_a_long_vector_of_bytes_is_shuffled_in_windows(device):
    x = np.random.default_rng(0).integers(0, 256, 3_000_017, "uint8")
    shuffled = draw(device, "shuffle", x=x)
    assert_same_bits(shuffled, x[draw(device, "permutation", n=len(x))])
    assert_same_bits(draw(device, "shuffle_grad", grad=shuffled), x)


def test_each_key_shuffles_its_own_slice(device):
    x, key = np.arange(2 * 3 * 200 * 4, dtype="float32").reshape(2, 3, 200, 4), opreg.Key([5, 6])
    shuffled = draw(device, "shuffle", x=x, axis=2, rng=key)
    for row, seed in enumerate(key.seed):
        assert_same_bits(shuffled[row], x[row][:, draw(device, "permutation", n=200, rng=seed)])


@pytest.mark.parametrize(
    ("op", "options", "message"),
    [
        ("permutation", {"n": -1}, "n: expected 0 or more"),
        ("permutation", {"n": 2.5}, "n: expected a whole number"),
        ("permutation", {"n": 2**48 + 1}, "at most 2\\^48"),
        ("permutation", {"n": 5, "region": np.s_[:2, :2], "rng": 1}, "has 2 slices"),
        ("permutation", {"n": 5, "region": np.s_[:2]}, "must share a key"),
        ("shuffle", {"x": np.ones(())}, "expected at least 1 dimensions"),
        ("shuffle", {"x": np.ones(3), "axis": 1}, "axis: expected -1 to 0"),
        ("shuffle", {"x": np.ones(3), "region": np.s_[:2], "rng": 1}, "unknown argument 'region'"),
        ("shuffle", {"x": np.ones((2, 3)), "rng": opreg.Key([1, 2])}, "each key orders the whole of axis 0"),
    ],
)
def test_refusals(op, options, message):
    with pytest.raises(opreg.SpecError, match=message):
        opreg.dispatch(op, **options)
