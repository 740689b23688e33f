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


def test_a_wide_draw_is_the_whole_part_of_the_exact_product(registry, device):
    attempt = integers._attempt
    kernel = compiled(lambda x, a, b, count: i64(attempt((u64(a), u64(b)), i64(0), count)[1]), DOUBLE, INT64)
    counts = [1, 3, 2**32, *np.random.default_rng(0).integers(1, 2**63, 300).tolist()]
    # Fractions on both sides of a step, where a lost carry would show.
    steps = [((count // 2 << 128) // count + side) % 2**128 for count in counts for side in (0, 1)]
    fractions, counts = [*steps, 2**128 - 1], [*np.repeat(counts, 2).tolist(), counts[-1]]
    words = np.array([divmod(each, 2**64) for each in fractions], "uint64").view("int64").T.copy()
    expected = [fraction * count >> 128 for fraction, count in zip(fractions, counts, strict=True)]
    assert kernel(device, 0.0, *words, np.array(counts)).tolist() == expected


@pytest.mark.parametrize("count", [2**31 + 1, 3 << 30, 10**9, 12_345_677, 2**32 - 1])
def test_every_result_is_settled_by_equally_many_words(registry, device, count):
    opening = integers._opening
    kernel = compiled(
        lambda x, word, count, c: opening(u32(word), i64(0), count)[1] if opening(u32(word), i64(0), count)[0] else -1,
        SINGLE,
        INT64,
    )
    results = kernel(device, 0.0, np.arange(100_000), np.array(count))
    assert set(np.bincount(results[results >= 0])[:-1]) == {2**32 // count}


@pytest.mark.parametrize("high", [3 << 30, 3 << 32])
def test_a_range_that_often_needs_a_second_try(device, high):
    values = draw(device, "integers", low=0, high=high, size=300_000)
    for thirds in values % 3, values // (high // 3):
        assert np.abs(np.bincount(thirds) - 100_000).max() < 1300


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
    opening, break_tie = bernoulli._opening, bernoulli._break_tie

    def outcome(prob, first, second, c):
        settled, value = opening(u32(first), prob)
        return value if settled else break_tie((u64(second), u64(0)), prob)[1]

    cases = [
        (0, 0, 0, 0),
        (2.0**-85, 0, 2047, 1),
        (2.0**-85, 0, 2048, 0),
        (2.0**-85, 1, 0, 0),
        (1, -1, -1, 1),
        (1 - 2.0**-53, -1, -(2**43), 0),
        (1 - 2.0**-53, -1, -(2**43) - 1, 1),
    ]
    prob, first, second, expected = map(np.array, zip(*cases, strict=True))
    assert compiled(outcome, DOUBLE, INT64)(device, prob, first, second).tolist() == expected.tolist()
