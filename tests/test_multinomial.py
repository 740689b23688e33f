import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import opreg
from opreg.plugins.shared.rows import weights as fixed_point
from tests import goodness
from tests.goodness import THRESHOLD
from tests.helpers import assert_same_bits, draw, numpy_dtype
from tests.row_records import logits

INF = np.inf


def multinomial(device, **options):
    return draw(device, "multinomial", **options)


@pytest.mark.parametrize("classes", [1, 7, 513, 5000, 100_003])
@pytest.mark.parametrize("source", ["logits", "probs"])
def test_class_frequencies_down_to_rare_tails(device, source, classes):
    x = 2 * logits(classes)
    x[3::5] = -INF
    values = x if source == "logits" else 7 * np.exp(x)
    sample = multinomial(device, **{source: values}, num_samples=3_000_000)
    assert goodness.classes(sample, special.softmax(x.astype("float64"))) > THRESHOLD
    assert classes == 1 or goodness.classes(sample, special.softmax(1.05 * x.astype("float64"))) < THRESHOLD


@pytest.mark.parametrize("classes", [7, 5000, 100_003])
def test_a_draw_does_not_depend_on_how_many_follow(device, classes):
    x = logits(classes)
    longest = multinomial(device, logits=x, num_samples=300_000)
    for draws in (0, 1, 9, 1000):
        assert_same_bits(multinomial(device, logits=x, num_samples=draws), longest[:draws])


def test_rows_and_draws_are_independent(device):
    sample = multinomial(device, logits=np.zeros((500_000, 7), "float32"), num_samples=2)
    for a, b in [(sample[:, 0], sample[:, 1]), (sample[:-1, 1], sample[1:, 0])]:
        assert goodness.classes(7 * a + b, np.full(49, 1 / 49)) > THRESHOLD


@pytest.mark.parametrize(("size", "draws"), [((50, 3), 1), ((50, 3), 4), ((6, 5, 3), 20), ((40_000, 3), 1)], ids=str)
def test_size_repeats_the_rows(device, size, draws):
    x = logits((3, 7))
    expected = multinomial(device, logits=np.broadcast_to(x, (*size, 7)).copy(), num_samples=draws)
    assert_same_bits(multinomial(device, logits=x, size=size, num_samples=draws), expected)


def test_a_gap_of_17_is_not_lost(device):
    options = {"logits": np.float32([0, -17]), "num_samples": 250_000_000, "dtype": "int8"}
    rare = sum(np.count_nonzero(multinomial(device, **options, rng=seed)) for seed in range(4))
    assert stats.binomtest(rare, 10**9, special.expit(-17)).pvalue > THRESHOLD


def test_bfloat16_keeps_its_tail(device):
    sample = multinomial(device, logits=np.array([0] + [-8] * 999, numpy_dtype("bfloat16")), num_samples=10_000)
    assert (sample > 0).mean() == pytest.approx(0.251, abs=0.022)


@pytest.mark.parametrize("replacement", [True, False])
@pytest.mark.parametrize(
    ("source", "values"),
    [
        ("logits", np.float32([1000, 1001, 1000, 998])),
        ("logits", 1e15 + np.float64([2, 3, 2, 0])),
        ("probs", np.exp(np.float32([-98, -97, -98, -100]))),
        ("probs", np.exp(np.float64([708, 709, 708, 706]))),
        ("probs", np.exp(np.float64([-728, -727, -728, -730]))),
    ],
)
def test_extreme_offsets_and_scales(device, source, values, replacement):
    sample = multinomial(device, **{source: values}, size=200_000, replacement=replacement)
    exact = values.astype("float64")
    assert goodness.classes(sample, special.softmax(exact if source == "logits" else np.log(exact))) > THRESHOLD


@pytest.mark.parametrize(("word", "expected"), [(0, 600), (2**32 - 1, 1100)])
def test_extreme_words_draw_only_possible_classes(device, monkeypatch, registry, word, expected):
    monkeypatch.setattr(fixed_point, "wide_pair", lambda words: (word * (2**32 + 1), word * (2**32 + 1)))

    @opreg.register_op
    class Rigged(registry.spec("multinomial")):
        name = "rigged"

        def weighting(self):
            # A weighting of its own, so that this kernel is not taken for multinomial's.
            return type(super().weighting())(**{**vars(super().weighting()), "requirement": str(word)})

    probs = np.zeros(2000, "float32")
    probs[[600, 1100]] = 1e-9, 1
    for draws in (1, 1000):
        assert set(draw(device, "rigged", probs=probs, num_samples=draws)) == {expected}


def test_more_than_2_to_the_24_classes(device):
    probs = np.zeros(2**24 + 1001, "float32")
    probs[[5, 2**24 + 1, 2**24 + 1000]] = 1, 2, 1
    sample = multinomial(device, probs=probs, num_samples=100_000, dtype="int32")
    assert sample.dtype == np.int32
    assert goodness.classes(sample, probs / 4) > THRESHOLD
    assert set(multinomial(device, probs=probs, num_samples=3, replacement=False)) == set(np.flatnonzero(probs))


@pytest.mark.parametrize("options", [{"num_samples": 10_000}, {"num_samples": 1000, "replacement": False}])
def test_memory_stays_under_the_inputs(options):
    x = logits((4, 1_000_000))
    opreg.multinomial(logits=x, **options)
    tracemalloc.start()
    opreg.multinomial(logits=x, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * x.nbytes


@pytest.mark.parametrize("places", [[0, 1, 2, 3, 4], [1, 130, 511, 512, 1400]])
def test_the_joint_law_without_replacement(device, places):
    chances, probs = np.float64([8, 4, 2, 1.5, 0.5]) / 16, np.zeros(places[-1] + 1, "float32")
    probs[places] = chances
    sample = np.searchsorted(places, multinomial(device, probs=probs, num_samples=3, replacement=False, size=200_000))
    law = np.zeros((5, 5, 5))
    for a, b, c in itertools.permutations(range(5), 3):
        law[a, b, c] = chances[a] * chances[b] / (1 - chances[a]) * chances[c] / (1 - chances[a] - chances[b])
    assert goodness.classes(sample @ [25, 5, 1], law.ravel()) > THRESHOLD


@pytest.mark.parametrize("classes", [7, 100, 5000, 100_003])
@pytest.mark.parametrize("masked", [False, True])
def test_fewer_distinct_draws_are_the_first_of_a_full_order(device, classes, masked):
    x = logits((3, classes))
    x[:, 2:] -= 1e30 * masked
    order = multinomial(device, logits=x, num_samples=classes, replacement=False)
    np.testing.assert_array_equal(np.sort(order), np.broadcast_to(np.arange(classes), order.shape))
    for draws in {1, 3, min(classes, 64), classes // 50 + 1, classes // 2, classes - 1}:
        assert_same_bits(multinomial(device, logits=x, num_samples=draws, replacement=False), order[:, :draws])


def test_classes_far_behind_are_still_in_a_fair_order(device):
    sample = multinomial(
        device, logits=np.float32([-3e38, 3e38, -3e38, -3e38]), num_samples=3, replacement=False, size=60_000
    )
    assert (sample[:, 0] == 1).all()
    pairs = np.outer([1, 0, 1, 1], [1, 0, 1, 1]) * (1 - np.eye(4)) / 6
    assert goodness.classes(4 * sample[:, 1] + sample[:, 2], pairs.ravel()) > THRESHOLD


@given(
    st.lists(st.sampled_from([0, 0, 1e-40, 1, 3e38]), min_size=1, max_size=70).filter(any), st.integers(0, 2**64 - 1)
)
def test_only_possible_classes_are_drawn(weights, seed):
    probs, possible = np.float32(weights), np.flatnonzero(weights)
    assert set(opreg.multinomial(probs=probs, num_samples=50, rng=seed)) <= set(possible)
    assert sorted(opreg.multinomial(probs=probs, num_samples=len(possible), replacement=False, rng=seed)) == [*possible]


@pytest.mark.parametrize("padding", [0, 4996])
@pytest.mark.parametrize("replacement", [True, False])
@pytest.mark.parametrize(
    ("source", "row", "message"),
    [
        ("logits", [-INF] * 4, "logits must leave a class possible"),
        ("logits", [0, np.nan, 1, 1], "logits must be finite or -inf, got nan for class 1"),
        ("logits", [0, 1, 1, INF], "got inf for class 3"),
        ("probs", [0, -0.0, 0, 0], "probs must leave a class possible"),
        ("probs", [1, 1, -1e-40, 1], "probs must be finite and not negative, got -9.*e-41 for class 2"),
        ("probs", [INF, 1, 1, 1], "got inf for class 0"),
    ],
)
def test_a_bad_row(device, source, row, message, replacement, padding):
    rows = np.pad(
        np.float32([[1] * 4, row, row]), [(0, 0), (0, padding)], constant_values=-INF if source == "logits" else 0
    )
    options = {source: rows, "num_samples": 3, "replacement": replacement}
    with pytest.raises(opreg.DomainError, match=rf"{message}.* in row \(1,\)") as caught:
        multinomial(device, **options)
    assert caught.value.position == (1,)
    unchecked = multinomial(device, **options, check=False)
    assert (unchecked[0] < 4).all()
    assert (unchecked[1:] == 4 + padding).all()


def test_more_distinct_draws_than_possible_classes(device):
    for draws, zeros in (3, 2), (3, 998), (700, 998), (1000, 998):
        message = f"cannot draw {draws} without replacement, as probs leaves only 2 classes"
        with pytest.raises(opreg.DomainError, match=message):
            multinomial(device, probs=np.float32([1, 2] + [0] * zeros), num_samples=draws, replacement=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "expected logits= or probs=, got neither"),
        ({"logits": [1], "probs": [1]}, "got both"),
        ({"logits": 1.0}, "logits: expected at least 1 dimensions"),
        ({"logits": np.ones((2, 0))}, "has no classes"),
        ({"probs": [1, 1], "num_samples": -1}, "num_samples: expected 0 or more"),
        ({"probs": [1, 1], "num_samples": 2**50}, "at most 2\\^48"),
        ({"probs": [1, 1], "num_samples": 3, "replacement": False}, "cannot draw 3 of 2 classes"),
        ({"probs": np.ones(200), "dtype": "int8"}, "int8 cannot hold every index"),
        ({"probs": np.ones((2, 3)), "rng": opreg.Key([[1], [2]])}, "a whole row has one key"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(opreg.SpecError, match=message):
        opreg.multinomial(**options)
