import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opreg
from opreg.arithmetic.precision import DOUBLE, SINGLE
from opreg.arithmetic.primitives import i64, u32, u64
from opreg.dtypes import INT64
from opreg.kernels import bernoulli, integers
from tests.helpers import compiled, draw

INTS = st.integers(1 - 2**63, 2**63 - 1)


@pytest.mark.parametrize("bits", [32, 64])
def test_a_draw_is_the_whole_part_of_the_exact_product(registry, device, bits):
    rng, cast = np.random.default_rng(0), u32 if bits == 32 else u64
    attempt = integers._narrow if bits == 32 else integers._wide
    kernel = compiled(
        lambda x, a, b, count: i64(attempt((cast(a), cast(b)), i64(0), count)[1]),
        SINGLE if bits == 32 else DOUBLE,
        INT64,
    )
    counts = [1, 3, 2**24, *rng.integers(1, 2**24 if bits == 32 else 2**63, 300).tolist()]
    # Fractions on both sides of a step, where a lost carry would show.
    steps = [((count // 2 << 2 * bits) // count + side) % 4**bits for count in counts for side in (0, 1)]
    fractions, counts = [*steps, 4**bits - 1], [*np.repeat(counts, 2).tolist(), counts[-1]]
    words = [
        np.array([part(each) for each in fractions], "uint64").view("int64")
        for part in (lambda f: f >> bits, lambda f: f % 2**bits)
    ]
    assert kernel(device, 0.0, *words, np.array(counts)).tolist() == [
        f * c >> 2 * bits for f, c in zip(fractions, counts, strict=True)
    ]


@given(INTS, INTS)
def test_any_range_is_kept_to(low, high):
    low, high = min(low, high), max(low, high)
    if low < high:
        assert all(low <= value < high for value in opreg.integers(low, high, size=20, rng=1).tolist())


def test_a_range_of_three_quarters_of_the_words_has_no_favourites(device):
    values = draw(device, "integers", low=-(3 << 61), high=3 << 61, size=300_000)
    assert np.abs(np.bincount(values % 3) - 100_000).max() < 1300
    assert abs((values < -(1 << 61)).sum() - 100_000) < 1300


@pytest.mark.parametrize(("low", "high", "dtype"), [(-128, 128, "int8"), (0, 256, "uint8"), (-256, 257, "bfloat16")])
def test_a_dtype_must_hold_the_whole_range(device, low, high, dtype):
    values = draw(device, "integers", low=low, high=high, dtype=dtype, size=20_000).astype(int)
    assert (values.min(), values.max()) == (low, high - 1)
    for wider in (low - 1, high), (low, high + 1):
        with pytest.raises(opreg.DomainError, match=f"{dtype} must hold every number"):
            opreg.integers(*wider, dtype=dtype, device=device)


def test_bernoulli_is_bool_and_marks_a_bad_element_false(device):
    result = draw(device, "bernoulli", prob=np.array([0, 1, np.nan]), check=False)
    assert (result.dtype, result.view("uint8").tolist()) == (bool, [0, 1, 0])


def test_bernoulli_at_the_extreme_words(registry, device):
    attempt = bernoulli._attempt
    kernel = compiled(lambda prob, a, b, c: attempt((u32(a), u32(b)), prob)[1], SINGLE, INT64)
    cases = [
        (0, 0, 0, 0),
        (2.0**-64, 0, 0, 1),
        (2.0**-64, 0, 1, 0),
        (1, -1, -1, 1),
        (1 - 2.0**-53, -1, -2048, 0),
        (1 - 2.0**-53, -1, -2049, 1),
    ]
    prob, first, second, expected = map(np.array, zip(*cases, strict=True))
    assert kernel(device, prob, first, second).tolist() == expected.tolist()
