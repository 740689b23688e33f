"""What a call accepts, infers and refuses."""

import numpy as np
import pytest

import opreg
from tests.helpers import assert_same_bits, numpy_dtype, python

ONES = np.ones(3, "float32")


def test_dispatch_is_the_same_path():
    expected = opreg.gamma(2.5, scale=0.5, size=8, rng=1)
    assert_same_bits(opreg.dispatch("gamma", 2.5, scale=0.5, size=8, rng=1), expected)
    assert_same_bits(opreg.dispatch("gamma", scale=0.5, alpha=2.5, size=[8.0], rng=1), expected)
    assert_same_bits(opreg.gamma(np.float32(2.5), scale=np.float64(0.5), size=np.array([8]), rng=1), expected)


@pytest.mark.parametrize(
    ("mean", "std", "expected"),
    [
        (0.0, 1, "float32"),
        ([0.0], np.float64(1), "float32"),
        ("int64", 1.0, "float32"),
        ("float16", [1.0], "float16"),
        ("bfloat16", "int32", "bfloat16"),
        ("float16", "bfloat16", "float32"),
        ("float32", "float64", "float64"),
    ],
)
def test_promotion(mean, std, expected):
    arguments = [np.ones(1, numpy_dtype(each)) if isinstance(each, str) else each for each in (mean, std)]
    assert opreg.normal(*arguments).dtype.name == expected


@pytest.mark.parametrize("dtype", ["float64", np.float64, np.dtype("f8"), float])
def test_ways_to_name_a_dtype(dtype):
    assert opreg.normal(dtype=dtype).dtype == np.float64


@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (3, 0), (1, 1)])
def test_empty_and_zero_dimensional(device, shape):
    assert opreg.uniform(size=shape, device=device).shape == shape
    assert opreg.poisson(np.ones(shape).tolist() if 0 not in shape else 1, size=shape, device=device).shape == shape


def test_lists_are_taken_exactly(device):
    counts = [2**62 - 1, 2**53 + 1]
    assert opreg.binomial(counts, 1, device=device).tolist() == counts
    assert opreg.normal([0.1], 0, dtype="float64", device=device).tolist() == [0.1]


def test_out_gives_the_shape_and_dtype_and_is_returned():
    out = np.empty((2, 3))
    assert opreg.normal(out=out, rng=1) is out
    assert_same_bits(out, opreg.normal(size=(2, 3), dtype="float64", rng=1))


def test_out_may_interleave_with_an_input():
    table = np.ones((5, 2), "float32")
    opreg.gamma(table[:, 0], out=table[:, 1], rng=1)
    assert_same_bits(table[:, 1], opreg.gamma(1, size=5, rng=1))


def test_a_size_that_changes_in_place_is_read_again():
    size = np.array(3)
    for expected in (3, 4):
        assert opreg.uniform(size=size).shape == (expected,)
        size += 1


def test_the_plan_cache_is_bounded(registry, monkeypatch):
    monkeypatch.setattr(opreg.dispatcher, "MAX_PLANS", 10)
    for size in range(100, 130):
        opreg.uniform(size=size)
        assert 0 < len(registry.plans) <= 10 or size == 100


def test_a_repeated_call_is_not_validated_again(monkeypatch):
    def call(std):
        return opreg.normal(ONES, std, size=[3], region=np.s_[0:3], rng=1)

    call(1.0)
    monkeypatch.setattr(opreg.dispatcher, "make_plan", pytest.fail)
    assert (call(0.0) == 1).all()


REFUSALS = [
    ({"sise": 3}, "unknown argument 'sise'; did you mean 'size'"),
    ({"mean": "0"}, "mean: expected a number, a list or a tensor"),
    ({"mean": None}, "missing argument 'mean'"),
    ({"mean": [[1], [1, 2]]}, "mean: expected numbers in rows of equal length"),
    ({"mean": [1j]}, "mean: expected real numbers"),
    ({"mean": [2**53 + 1, 0.5]}, "mean: .* float64 would round"),
    ({"mean": ONES.astype(complex)}, "mean: expected a dtype among .* got complex128"),
    ({"mean": ONES.astype(">f4")}, "mean: .*byte order"),
    ({"mean": np.ma.masked_array(ONES)}, "mean: a masked array"),
    ({"mean": ONES, "std": np.ones(2), "out": None}, r"mean \(3,\) and std \(2,\) do not broadcast"),
    ({"mean": np.ones((2, 3))}, r"mean: shape \(2, 3\) does not broadcast to size \(3,\)"),
    ({"size": -1}, "size: expected a whole number"),
    ({"size": (2, 1.5)}, "size: expected a whole number"),
    ({"size": (1,) * 33}, "size: expected at most 32"),
    ({"size": (2**40, 2**40, 0)}, r"size: a draw holds at most 2\^48"),
    ({"size": 4}, r"out: expected float32 \(4,\), got float32 \(3,\)"),
    ({"size": 6, "region": np.s_[::2]}, "region: expected slices of integers with step 1"),
    ({"size": 6, "region": (1,)}, "region: expected slices"),
    ({"size": 6, "region": np.s_[:3, :3]}, "region: has 2 slices"),
    ({"region": np.s_[:3]}, "region: needs size="),
    ({"size": 6, "region": np.s_[:3], "rng": None}, "region: .* pass rng="),
    ({"dtype": "flaot32"}, "dtype: .*did you mean 'float32'"),
    ({"dtype": "int32"}, "dtype: expected one of float16"),
    ({"dtype": "float64"}, "out: expected float64"),
    ({"rng": np.random.default_rng(0)}, "rng: expected an opreg.Generator"),
    ({"rng": -1}, "seed must be an integer"),
    ({"rng": opreg.Key([1, 2])}, r"rng: the Key's seed has shape \(2,\)"),
    ({"rng": opreg.Key(ONES)}, "rng: the Key's seed must hold integers"),
    ({"like": [1.0]}, "like: expected a tensor"),
    ({"device": 0}, "device: expected 'cpu'"),
    ({"check": "no"}, "check: expected a bool"),
    ({"out": [0.0]}, "out: is not a tensor"),
    ({"out": np.broadcast_to(ONES, (3,))}, "out: is read-only"),
    ({"out": np.lib.stride_tricks.as_strided(ONES, (3,), (0,))}, "out: its elements overlap"),
    ({"mean": ONES[::-1], "out": ONES}, "out: overlaps mean"),
]


@pytest.mark.parametrize(("arguments", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_a_refusal_names_its_cause_and_touches_nothing(arguments, message):
    rng, out = opreg.Generator(1), np.zeros(3, "float32")
    with pytest.raises(opreg.SpecError, match=f"^normal: .*{message}") as caught:
        opreg.normal(**{"rng": rng, "out": out, **arguments})
    assert isinstance(caught.value, ValueError)
    assert (rng.offset, out.tolist(), ONES.tolist()) == (0, [0, 0, 0], [1, 1, 1])


def test_refusals_by_dispatch():
    with pytest.raises(opreg.KernelNotFound, match="unknown op 'gama'; did you mean 'gamma'"):
        opreg.dispatch("gama", 1)
    with pytest.raises(opreg.SpecError, match="takes 1 positional"):
        opreg.dispatch("gamma", 1, 2)
    for op, name in ("gamma", "alpha"), ("poisson", "rate"):
        with pytest.raises(opreg.SpecError, match=f"{name} both by position and by name"):
            opreg.dispatch(op, 1, **{name: 2})
    with pytest.raises(opreg.KernelNotFound, match="no backend runs on 'gpu'"):
        opreg.normal(device="gpu")


def test_a_failed_allocation_leaves_the_generator():
    rng = opreg.Generator(1)
    with pytest.raises(MemoryError):
        opreg.uniform(size=2**48, dtype="float64", rng=rng)
    assert rng.offset == 0


@pytest.mark.parametrize("setup", ["sys.modules['cupy'] = None", "os.environ['CUDA_VISIBLE_DEVICES'] = ''"])
def test_cuda_without_the_extra_or_a_gpu_says_what_to_install(setup):
    code = f"import os, sys; {setup}\nimport opreg\ntry: opreg.normal(device='cuda')\n"
    message = python(code + "except opreg.KernelNotFound as error: print(error)")
    assert "NVIDIA GPU" in message
    assert "pip install '.[cuda13]'" in message
