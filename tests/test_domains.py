import numpy as np
import pytest

import opreg
from tests.helpers import FLOATS, assert_same_bits, draw, numpy_dtype
from tests.records import RECORDS

INVALID = [(op, name, value) for op, record in RECORDS.items() for name, value in record.invalid]


@pytest.mark.parametrize(("op", "name", "value"), INVALID)
def test_a_bad_number_is_refused_before_the_generator_moves(device, op, name, value):
    rng = opreg.Generator(1)
    draw(device, op, RECORDS[op].typical, size=4)
    for check in (True, False):
        with pytest.raises(opreg.DomainError, match=f"^{op}: .*{name}"):
            draw(device, op, RECORDS[op].typical | {name: value}, size=4, rng=rng, check=check)
    assert rng.offset == 0


@pytest.mark.parametrize(("op", "name", "value"), INVALID)
def test_a_bad_element_is_located_or_marked(device, threads, op, name, value):
    threads(3)
    shape = (601, 1001)
    arguments = {key: np.full(shape, typical) for key, typical in RECORDS[op].typical.items()}
    arguments[name] = arguments[name].astype(np.result_type(arguments[name], value))
    expected = draw(device, op, arguments)
    marker = False if expected.dtype == bool else -1 if RECORDS[op].discrete else np.nan
    for position in (600, 1000), (301, 8), (301, 7):
        arguments[name][position], expected[position] = value, marker
    with pytest.raises(opreg.DomainError, match=rf"^{op}: .*{name}.* at position \(301, 7\)") as caught:
        draw(device, op, arguments)
    assert caught.value.position == (301, 7)
    assert_same_bits(draw(device, op, arguments, check=False), expected)


def test_a_good_call_follows_one_in_which_everything_was_bad(device):
    with pytest.raises(opreg.DomainError, match=r"got nan at position \(0,\)"):
        draw(device, "poisson", rate=np.full(100_000, np.nan))
    assert not draw(device, "poisson", rate=np.zeros(100_000)).any()


def test_a_bad_number_beside_a_tensor_is_refused_at_once(device):
    with pytest.raises(opreg.DomainError, match=r"std must be finite and not negative, got -1$"):
        draw(device, "normal", mean=np.zeros(3, "float32"), std=-1)


def test_a_bad_broadcast_element_is_named_by_the_result_s_position(device):
    with pytest.raises(opreg.DomainError, match=r"got -2.0 at position \(1, 0\)"):
        draw(device, "gamma", alpha=np.array([[1], [-2]], "float32"), size=(2, 3))


@pytest.mark.parametrize("arguments", [{"std": 1e39}, {"mean": 7e4, "dtype": "float16"}, {"mean": 10**400}])
def test_parameters_beyond_the_dtype_s_range(arguments):
    with pytest.raises(opreg.DomainError, match=r"range|finite"):
        opreg.normal(**arguments)


@pytest.mark.parametrize("dtype", [*FLOATS, "int16", "uint8", "int32", "uint64"])
def test_counts_do_not_depend_on_their_dtype(device, dtype):
    expected = draw(device, "poisson", rate=140, size=5000).astype(numpy_dtype(dtype))
    assert_same_bits(draw(device, "poisson", rate=140, size=5000, dtype=dtype), expected)


@pytest.mark.parametrize(
    ("dtype", "rate"), [("uint8", 230), ("int32", 2**31), ("float16", 2000), ("bfloat16", 240), ("float32", 2**24)]
)
def test_a_count_that_its_dtype_cannot_hold(device, dtype, rate):
    exact = draw(device, "poisson", rate=rate, size=5000)
    lost = exact.astype(numpy_dtype(dtype)).astype(np.int64) != exact
    with pytest.raises(
        opreg.DomainError, match=rf"{dtype} cannot hold the count drawn at position \({lost.argmax()},\)"
    ):
        draw(device, "poisson", rate=rate, size=5000, dtype=dtype)
    marked = np.where(lost, -1, exact).astype(numpy_dtype(dtype))
    assert_same_bits(draw(device, "poisson", rate=rate, size=5000, dtype=dtype, check=False), marked)
