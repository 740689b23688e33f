"""A value depends on the key, its position, its own parameters and the result dtype, and on nothing else."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import opreg
from tests.helpers import FLOATS, assert_same_bits, draw, host, numpy_dtype, on
from tests.records import RECORDS

# One op for each way of using a Philox block: four values, two, one.
PARAMETER = {"normal": "std", "gamma": "alpha", "poisson": "rate"}


def positive(shape):
    return np.random.default_rng(0).uniform(0.1, 30, shape).astype("float32")


@pytest.mark.parametrize("op", RECORDS)
def test_a_number_equals_a_tensor_that_holds_it(device, op):
    tensors = RECORDS[op].tensors(3000)
    mixed = draw(device, op, tensors)
    for index in range(42):
        numbers = {name: tensor[index].item() for name, tensor in tensors.items()}
        same = np.all([tensors[name] == value for name, value in numbers.items()], axis=0)
        assert_same_bits(draw(device, op, numbers, size=3000)[same], mixed[same])


@pytest.mark.parametrize("dtype", [*FLOATS, "int8", "uint8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_a_parameter_s_dtype_does_not_matter(device, dtype):
    values = np.array([1, 2, 100, 127, 200 if dtype.startswith("u") else 3] * 7)
    if dtype in ("uint16", "uint32", "uint64"):
        values[0] = 2 ** min(np.iinfo(dtype).bits - 1, 62)
    stored = values.astype(numpy_dtype(dtype))
    assert_same_bits(
        draw(device, "binomial", count=stored, prob=0.25), draw("cpu", "binomial", count=values, prob=0.25)
    )
    expected = draw("cpu", "normal", std=values.tolist())
    assert_same_bits(draw(device, "normal", std=stored, dtype="float32"), expected)


@pytest.mark.parametrize("dtype", FLOATS[:2])
@pytest.mark.parametrize("op", ["normal", "gamma", "beta"])
def test_half_types_are_float32_rounded_once(device, op, dtype):
    single = draw(device, op, RECORDS[op].typical, size=200_000)
    assert_same_bits(
        draw(device, op, RECORDS[op].typical, size=200_000, dtype=dtype), single.astype(numpy_dtype(dtype))
    )


@pytest.mark.parametrize("op", RECORDS)
def test_thread_counts(threads, op):
    tensors = RECORDS[op].tensors(1_000_003)
    threads(1)
    alone = draw("cpu", op, tensors)
    for count in (2, 3, 7):
        threads(count)
        assert_same_bits(draw("cpu", op, tensors), alone)


@pytest.mark.parametrize("width", [40, 39, 3])
@pytest.mark.parametrize("axes", [(), (0, 0, 1), (0, 1, 0), (1, 0, 1)])
@pytest.mark.parametrize("op", PARAMETER)
def test_broadcast(device, op, axes, width):
    shape = tuple(size if varies else 1 for size, varies in zip((7, 51, width), axes, strict=False))
    expected = draw("cpu", op, {PARAMETER[op]: np.broadcast_to(positive(shape), (7, 51, width)).copy()})
    assert_same_bits(draw(device, op, {PARAMETER[op]: positive(shape)}, size=(7, 51, width)), expected)


@pytest.mark.parametrize(
    ("size", "region"),
    [
        ((5000,), np.s_[1:4003]),
        ((5000,), np.s_[2:]),
        ((5000,), np.s_[-3:]),
        ((70, 64), np.s_[5:60, 8:48]),
        ((70, 63), np.s_[5:60, 8:48]),
        ((70, 63), np.s_[:, 3:50]),
        ((70, 63), np.s_[:, 7:8]),
        ((70, 63), np.s_[9:]),
        ((70, 63), np.s_[4:4]),
        ((5, 14, 6), np.s_[1:, 2:12]),
    ],
)
@pytest.mark.parametrize(("op", "dtype"), [("normal", "float32"), ("normal", "float64"), ("gamma", "float32")])
def test_a_region_is_that_part_of_the_whole(device, op, dtype, size, region):
    values = positive(size)
    whole = draw("cpu", op, {PARAMETER[op]: values}, dtype=dtype)
    part = draw(device, op, {PARAMETER[op]: values[region].copy()}, size=size, region=region, dtype=dtype)
    assert_same_bits(part, whole[region])


@pytest.mark.parametrize("op", PARAMETER)
@given(data=st.data(), size=arrays.array_shapes(min_dims=1, max_dims=4, min_side=0, max_side=24))
def test_any_region_of_any_shape(op, data, size):
    bound = st.none() | st.integers(-26, 26)
    region = tuple(data.draw(st.lists(st.builds(slice, bound, bound), max_size=len(size))))
    seed = data.draw(st.integers(0, 2**64 - 1))
    whole = draw("cpu", op, RECORDS[op].typical, size=size, rng=seed)
    assert_same_bits(draw("cpu", op, RECORDS[op].typical, size=size, region=region, rng=seed), whole[region])


@pytest.mark.parametrize("op", PARAMETER)
@given(data=st.data(), shape=arrays.array_shapes(min_dims=0, max_dims=5, max_side=7))
def test_any_strides(op, data, shape):
    steps = data.draw(st.tuples(*(st.integers(-9, 9) for _ in shape)))
    view = np.lib.stride_tricks.as_strided(positive(600)[300:], shape, [4 * step for step in steps], writeable=False)
    assert_same_bits(draw("cpu", op, {PARAMETER[op]: view}), draw("cpu", op, {PARAMETER[op]: view.copy()}))


@pytest.mark.parametrize("row", [(), (3,), (64,), (2, 37)])
@pytest.mark.parametrize("op", PARAMETER)
def test_each_row_is_drawn_as_if_alone_with_its_key(device, op, row):
    seeds, calls = np.array([1, 2, 1, 2**64 - 1, 1], "uint64"), np.array([0, 0, 0, 3, 2**30], "int32")
    key = opreg.Key(on(device, seeds)).advance(5).advance(on(device, calls))
    batch = draw(device, op, RECORDS[op].typical, size=(5, *row), rng=key)
    for index in range(5):
        alone = opreg.Key(int(seeds[index])).advance(5 + int(calls[index]))
        assert_same_bits(batch[index, ...], draw("cpu", op, RECORDS[op].typical, size=row, rng=alone))


def test_a_row_does_not_depend_on_its_batch(device):
    def rows(seeds):
        return draw(device, "normal", size=(2, 100), rng=opreg.Key(seeds))

    assert_same_bits(rows([1, 2])[0], rows([1, 3])[0])
    assert (rows([1, 2])[1] != rows([1, 3])[1]).all()
    assert_same_bits(rows([2, 1]), rows([1, 2])[::-1])


def test_per_row_keys_cover_the_region(device):
    whole = draw(device, "normal", size=(4, 100), rng=opreg.Key([5, 6, 7, 8]))
    assert_same_bits(
        draw(device, "normal", size=(4, 100), region=np.s_[1:3, 9:70], rng=opreg.Key([6, 7])), whole[1:3, 9:70]
    )


def test_a_key_held_on_the_device_is_read_at_each_call(device):
    calls = on(device, np.zeros((), "int64"))
    key = opreg.Key(9).advance(calls)
    for step in range(3):
        assert_same_bits(opreg.normal(size=50, rng=key), opreg.normal(size=50, rng=opreg.Key(9).advance(step)))
        calls += 1


@pytest.mark.parametrize("data", [3, 2**64 - 1, "layer"])
def test_fold_in_on_tensors_matches_numbers(device, data):
    folded = opreg.Key(on(device, np.array([4, -1]))).advance(2).fold_in(data)
    assert host(folded.seed).view("uint64").tolist() == [
        opreg.Key(s).advance(2).fold_in(data).seed for s in (4, 2**64 - 1)
    ]


def test_a_key_of_lists_still_serves_any_device_after_fold_in(device):
    batch = draw(device, "normal", size=(2, 100), rng=opreg.Key([4, 5]).fold_in("layer"))
    assert_same_bits(batch[1], opreg.normal(size=100, rng=opreg.Key(5).fold_in("layer")))


def test_flush_to_zero_changes_nothing():
    torch = pytest.importorskip("torch")
    before = opreg.gamma(0.01, size=20_000, rng=1)
    assert 0.04 < ((before > 0) & (before < np.finfo("float32").tiny)).mean() < 0.08
    assert torch.set_flush_denormal(True)
    try:
        during = opreg.gamma(0.01, size=20_000, rng=1)
        still_flushing = np.float32(1e-30) * np.float32(1e-10) == 0
    finally:
        torch.set_flush_denormal(False)
    assert_same_bits(during, before)
    assert still_flushing
