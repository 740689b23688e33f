import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import opreg
from tests import goodness
from tests.goodness import THRESHOLD
from tests.helpers import FLOATS, assert_same_bits, draw
from tests.row_records import logits

INF = np.inf


def tokens(device, x, **options):
    return draw(device, "sample_logits", logits=x, **options)


def reference(x, temperature=1.0, top_k=None, top_p=1.0, min_p=0.0):
    """Each token's chance, by a float64 sort."""
    order = np.argsort(-x.astype("float64"), kind="stable")[:top_k]
    weights = special.softmax(x.astype("float64")[order] / temperature)
    weights *= (np.cumsum(weights) - weights < top_p) & (weights >= min_p * weights[0])
    return np.bincount(order, weights / weights.sum(), len(x))


SETTINGS = [
    {"temperature": 0.6},
    {"top_k": 5},
    {"top_k": 60, "temperature": 3},
    {"top_p": 0.83},
    {"top_p": 0.013},
    {"min_p": 0.3},
    {"temperature": 1.7, "top_k": 70, "top_p": 0.61, "min_p": 0.55},
]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("width", [12, 100, 5000])
def test_filters_match_a_float64_sort(device, width, settings):
    x = logits(width)
    sample, chances = tokens(device, x, size=30_000, **settings), reference(x, **settings)
    assert goodness.classes(sample, chances) > THRESHOLD
    assert set(np.flatnonzero(chances > 1e-3)) <= set(sample)


def test_a_slightly_wrong_filter_would_be_seen():
    x = logits(100)
    sample = tokens("cpu", x, size=30_000, top_p=0.83)
    assert all(goodness.classes(sample, reference(x, top_p=wrong)) < THRESHOLD for wrong in (0.8, 0.86))


@pytest.mark.parametrize("dtype", [*FLOATS, "int8"])
@pytest.mark.parametrize("k", [1, 2, 50, 300, 3000])
def test_top_k_ends_at_exactly_the_kth_with_many_ties(device, dtype, k):
    x = logits(20_011, dtype)
    # So hot that every token that is kept has the same chance.
    sample = tokens(device, x, top_k=k, temperature=1e9, size=max(20 * k, 1000))
    assert set(sample) == set(np.argsort(-x.astype("float64"), kind="stable")[:k])


@pytest.mark.parametrize("settings", [{"top_k": 40}, {"top_p": 0.5}, {"top_k": 300_000, "top_p": 1e-4}], ids=str)
def test_a_few_very_long_rows(device, settings):
    x = logits(1_000_003)
    kept = reference(x, **settings) > 0
    assert all(kept[tokens(device, x, size=2, rng=seed, **settings)].all() for seed in range(20))


@pytest.mark.parametrize(
    ("x", "settings", "chances"),
    [
        (np.log([0.5, 0.25, 0.25, 1e-300]), {"top_k": 2}, [2 / 3, 1 / 3, 0, 0]),
        ([-INF, -INF, 3, -INF], {"top_k": 2}, [0, 0, 1, 0]),
        (np.log([0.4, 0.3, 0.2, 0.1]), {"top_k": 2, "top_p": 0.5}, [1, 0, 0, 0]),
        (np.log([0.4, 0.3, 0.2, 0.1]), {"top_p": 0.75, "min_p": 0.4}, [4 / 9, 3 / 9, 2 / 9, 0]),
        ([1000] * 4, {"top_p": 0.5}, [0.5, 0.5, 0, 0]),
        ([-0.0, 0.0, -0.0, 0.0], {"top_k": 3}, [1 / 3, 1 / 3, 1 / 3, 0]),
        ([1, 5, 5, 2], {"temperature": 0}, [0, 1, 0, 0]),
        ([1, 5, 5, 2], {"temperature": 1e-300}, [0, 0.5, 0.5, 0]),
        ([1, 5, 5, 2], {"top_p": 1e-300}, [0, 1, 0, 0]),
        ([1e30, 5, 1e30, 2], {"min_p": 1}, [0.5, 0, 0.5, 0]),
        ([0, 0, -INF, 0], {"temperature": 1e300, "top_k": 10**12}, [1 / 3, 1 / 3, 0, 1 / 3]),
    ],
)
def test_ties_and_cuts(device, x, settings, chances):
    assert goodness.classes(tokens(device, np.float32(x), size=20_000, **settings), chances) > THRESHOLD


def test_a_long_row_of_equal_logits(device):
    x = np.zeros(5000, "float32")
    assert set(tokens(device, x, top_k=700, size=20_000)) == set(range(700))
    assert set(tokens(device, x, top_p=0.125, size=20_000)) == set(range(625))
    assert tokens(device, x, temperature=0, size=20_000).max() == 0


@given(
    st.lists(st.sampled_from([-INF, -3, -1, 0, 0.5, 2]), max_size=90),
    st.integers(1, 100),
    st.sampled_from([0.0501, 0.4999, 0.9001, 1]),
    st.sampled_from([0, 0.1, 0.9]),
)
def test_any_row_and_settings(values, top_k, top_p, min_p):
    x, settings = np.float32([*values, 0]), {"top_k": top_k, "top_p": top_p, "min_p": min_p}
    assert goodness.classes(tokens("cpu", x, size=3000, **settings), reference(x, **settings)) > THRESHOLD / 100


def test_a_request_gets_the_same_token_alone_and_in_any_batch(device):
    x, seeds = logits((len(SETTINGS) + 1, 5000)), np.arange(len(SETTINGS) + 1) + 100
    requests, neutral = [*SETTINGS, {"temperature": 0}], {"temperature": 1.0, "top_k": 5000, "top_p": 1.0, "min_p": 0.0}
    columns = {name: np.array([request.get(name, value) for request in requests]) for name, value in neutral.items()}
    for step in range(20):
        batch = tokens(device, x, rng=opreg.Key(seeds.tolist()).advance(step), **columns)
        keys = [opreg.Key(int(seed)).advance(step) for seed in seeds]
        alone = [tokens(device, row, rng=key, **request) for row, key, request in zip(x, keys, requests, strict=True)]
        assert_same_bits(batch, np.array(alone))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("temperature", -1, "temperature must be finite and not negative"),
        ("top_k", 0, "top_k must be a whole number from 1"),
        ("top_p", 0, "top_p must be above 0 and at most 1"),
        ("top_p", np.nan, "top_p must be above 0"),
        ("min_p", 1.5, "min_p must be from 0 to 1"),
    ],
)
def test_a_bad_setting(device, name, value, message):
    x = logits((3, 5000))
    with pytest.raises(opreg.DomainError, match=message):
        tokens(device, x, **{name: value})
    columns = {"temperature": np.ones(3), "top_k": np.full(3, 9), "top_p": np.ones(3), "min_p": np.zeros(3)}
    columns[name][2] = value
    with pytest.raises(opreg.DomainError, match=rf"{message}.* in row \(2,\)"):
        tokens(device, x, **columns)
    assert (tokens(device, x, **columns, check=False) == 5000).tolist() == [False, False, True]


@pytest.mark.parametrize("value", [np.nan, INF])
@pytest.mark.parametrize("settings", [{}, {"top_k": 3}, {"temperature": 0}], ids=str)
def test_a_bad_logit_is_found_even_where_a_filter_would_drop_it(device, value, settings):
    x = logits((3, 5000))
    x[1, 4321] = value
    with pytest.raises(opreg.DomainError, match=r"for class 4321 in row \(1,\)"):
        tokens(device, x, **settings)
