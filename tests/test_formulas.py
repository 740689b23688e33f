"""The kernels behind expressions, against NumPy and mpmath."""

import itertools
import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opreg
from opreg.expressions.operations import calculate
from opreg.expressions.specs import MAX_DEPTH
from opreg.plugins.cuda.formulas import driver
from opreg.plugins.shared.formulas.kernels import formula_kernel
from tests.helpers import assert_same_bits, host, numpy_dtype, on
from tests.test_cuda_compiles import INEXACT, compile_kernel  # noqa: F401

RNG = np.random.default_rng(7)
SIZES = [
    0.0,
    5e-324,
    1e-310,
    2.3e-308,
    1e-20,
    0.5,
    1.0,
    1.5,
    2.0,
    2.5,
    3.0,
    709.7,
    745.0,
    746.0,
    2.0**53,
    1.7e308,
    np.inf,
]
SPECIAL = np.array([*SIZES, *(-size for size in SIZES), np.nan])
SIGNS = RNG.choice([-1.0, 1.0], 600)
REALS = np.concatenate([SIGNS * 10 ** RNG.uniform(-320, 308, 600), SIGNS * 10 ** RNG.uniform(-3, 2.87, 600)])
WHOLES = np.array([0, 1, -1, 2, -2, 3, 7, -7, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)])


def expression(device, formula, *operands, dtype="float64", **options):
    """The result on this device, which must have the bits of the CPU's."""
    results = [
        opreg.dispatch("expression", *(on(d, x) for x in operands), formula=formula, dtype=dtype, device=d, **options)
        for d in {device, "cpu"}
    ]
    assert_same_bits(results[0], results[-1])
    return host(results[0])


def reduction(device, formula, *operands, combine="sum", **options):
    operands = (on(device, x) for x in operands)
    return host(opreg.dispatch("reduction", *operands, formula=formula, combine=combine, device=device, **options))


def assert_same_numbers(actual, expected):
    """Zeros' signs included. Any NaN stands for all."""
    assert_same_bits(actual, np.where(np.isnan(expected), np.nan, expected))


def worst_error(values, exact):
    """In units of the last place."""
    pairs = [(value, truth) for value, truth in zip(values, exact, strict=True) if math.isfinite(float(truth))]
    return max(float(abs(truth - float(value)) / math.ulp(float(truth))) for value, truth in pairs)


# NumPy's function, mpmath's, and the largest error.
FUNCTIONS = {
    "exp": (np.exp, lambda mp, x: mp.exp(min(max(x, -800), 800)), 1),
    "expm1": (np.expm1, lambda mp, x: mp.expm1(min(max(x, -800), 800)), 2),
    "log": (np.log, lambda mp, x: mp.log(x), 2),
    "log2": (np.log2, lambda mp, x: mp.log(x, 2), 1),
    "log10": (np.log10, lambda mp, x: mp.log10(x), 1),
    "log1p": (np.log1p, lambda mp, x: mp.log1p(x), 3),
    "sin": (lambda x: np.sin(np.where(abs(x) > 2**50, np.nan, x)), lambda mp, x: mp.sin(x), 4),
    "cos": (lambda x: np.cos(np.where(abs(x) > 2**50, np.nan, x)), lambda mp, x: mp.cos(x), 4),
    "tanh": (np.tanh, lambda mp, x: mp.tanh(min(max(x, -800), 800)), 3),
    "sigmoid": (lambda x: np.exp(-np.logaddexp(0, -x)), lambda mp, x: 1 / (1 + mp.exp(-min(max(x, -800), 800))), 3),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_over_the_whole_range(device, name):
    reference, exact, bound = FUNCTIONS[name]
    x = np.concatenate([SPECIAL, REALS])
    values = expression(device, f"x0 {name}", x)
    with np.errstate(all="ignore"):
        expected = reference(x)
    np.testing.assert_allclose(values, expected, rtol=1e-12, atol=5e-324)
    ends = ~np.isfinite(expected) | (x == 0)
    assert_same_numbers(values[ends], expected[ends])
    assert_same_numbers(values[::17], np.array([calculate(name, [each]) for each in x[::17].tolist()]))
    mp = pytest.importorskip("mpmath").mp
    with mp.workprec(100):
        assert worst_error(values[~ends], [exact(mp, mp.mpf(each)) for each in x[~ends]]) <= bound


def test_powers(device):
    x, y = (np.ravel(grid) for grid in np.meshgrid(SPECIAL, SPECIAL))
    with np.errstate(all="ignore"):
        expected = np.array([a**b for a, b in zip(x, y, strict=True)])
    values = expression(device, "x0 x1 **", x, y)
    np.testing.assert_allclose(values, expected, rtol=4e-15, atol=5e-324)
    assert np.array_equal(np.signbit(values), np.signbit(expected) & ~np.isnan(expected))
    x, y = (np.ravel(grid) for grid in np.meshgrid(np.arange(1.0, 21), np.arange(12.0)))
    assert expression(device, "x0 x1 **", x, y).tolist() == [int(a) ** int(b) for a, b in zip(x, y, strict=True)]
    x, y = 10 ** RNG.uniform(-3, 3, 1000), RNG.uniform(-50, 50, 1000)
    mp = pytest.importorskip("mpmath").mp
    with mp.workprec(100):
        assert worst_error(expression(device, "x0 x1 **", x, y), map(mp.power, x, y)) <= 1


def switch(formulas):
    """One formula, and so one kernel to compile, in which the integer x2 chooses among these."""
    tests = " ".join(f"x2 {index} == {formula}" for index, formula in enumerate(formulas[:-1]))
    return f"{tests} {formulas[-1]}{' where' * (len(formulas) - 1)}"


EXACT = {
    "x0 x1 +": np.add,
    "x0 x1 -": np.subtract,
    "x0 x1 *": np.multiply,
    "x0 x1 //": np.floor_divide,
    "x0 x1 %": np.remainder,
    "x0 x1 maximum": lambda a, b: np.where(a == b, a, np.maximum(a, b)),
    "x0 x1 minimum": lambda a, b: np.where(a == b, a, np.minimum(a, b)),
    "x0 negative": lambda a, b: -a,
    "x0 abs": lambda a, b: abs(a),
    "x0 square": lambda a, b: a * a,
}
REAL_ONLY = {
    "x0 x1 /": np.divide,
    "x0 sqrt": lambda a, b: np.sqrt(a),
    "x0 floor": lambda a, b: np.floor(a),
    "x0 ceil": lambda a, b: np.ceil(a),
    "x0 round": lambda a, b: np.rint(a),
    "x0 int": lambda a, b: np.where(abs(a) < 2**63, np.trunc(a) + 0.0, -(2.0**63)),
    "x0 isnan": lambda a, b: 1.0 * np.isnan(a),
    "x0 isfinite": lambda a, b: 1.0 * np.isfinite(a),
}
WHOLE_ONLY = {"x0 x1 63 % whole_power": lambda a, b: a ** (b % 63), "x0 round floor ceil int": lambda a, b: a}
CONDITIONS = {
    "x0 x1 <": np.less,
    "x0 x1 <=": np.less_equal,
    "x0 x1 >": np.greater,
    "x0 x1 >=": np.greater_equal,
    "x0 x1 ==": np.equal,
    "x0 x1 !=": np.not_equal,
    "x0 0 > x1 0 > not and": lambda a, b: (a > 0) & ~(b > 0),
    "x0 0 > x1 0 > or": lambda a, b: (a > 0) | (b > 0),
}
GROUPS = {
    "reals": (EXACT, SPECIAL, "float64"),
    "more reals": (REAL_ONLY, SPECIAL, "float64"),
    "real conditions": (CONDITIONS, SPECIAL, "bool"),
    "integers": (EXACT, WHOLES, "int64"),
    "more integers": (WHOLE_ONLY, WHOLES, "int64"),
    "integer conditions": (CONDITIONS, WHOLES, "bool"),
}


@pytest.mark.parametrize("group", GROUPS)
def test_exact_operations_are_numpys(device, group):
    cases, values, dtype = GROUPS[group]
    a, b = (np.ravel(grid) for grid in np.meshgrid(values, values))
    for index, (formula, reference) in enumerate(cases.items()):
        actual = expression(device, switch(list(cases)), a, b, index, dtype=dtype)
        with np.errstate(all="ignore"):
            expected = reference(a, b)
            if dtype == "float64" and formula[-1] in "%/" and reference is not np.divide:
                unknown = ~(abs(a / b) <= 2**53)
                expected[unknown] = np.nan if formula[-1] == "%" else np.floor(a / b)[unknown]
        (assert_same_numbers if dtype == "float64" else assert_same_bits)(actual, expected)


def test_each_dtype_is_read_exactly(device):
    names = ["bool", "int8", "uint8", "uint32", "float16", "bfloat16", "float32", "int32"]
    operands = [np.array([-3, 0, 100]).astype(numpy_dtype(name)) for name in names]
    expected = sum(operand.astype("float64") for operand in operands)
    assert_same_bits(expression(device, "x0" + "".join(f" x{i} +" for i in range(1, 8)), *operands), expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_narrow_floats_are_rounded_and_have_one_nan(device, dtype):
    x = np.concatenate([SPECIAL, REALS, [-np.nan]])
    with np.errstate(all="ignore"):
        expected = np.where(np.isnan(x), np.nan, x).astype("float32").astype(numpy_dtype(dtype))
    assert_same_bits(expression(device, "x0", x, dtype=dtype), expected)


@pytest.mark.parametrize(("bad", "dtype"), [(128, "int8"), (-129, "int8"), (0.5, "int64"), (np.nan, "int64")])
def test_a_value_that_the_dtype_cannot_hold_is_an_error(device, bad, dtype):
    x = np.full((3, 2000), -128, type(bad))
    assert_same_bits(expression(device, "x0", x, dtype=dtype), x.astype(dtype))
    x[1, 1500] = x[2, 3] = bad
    with pytest.raises(opreg.DomainError, match=rf"{dtype} cannot hold the value at position \(1, 1500\)"):
        expression(device, "x0", x, dtype=dtype)


@st.composite
def views(draw, shape):
    """Any layout that broadcasts to the shape, except a dense one."""
    own = [draw(st.sampled_from([size, 1])) for size in shape]
    step = draw(st.sampled_from([2, -2]))
    return (
        RNG.normal(size=(*own[::-1], 2)).T[0]
        if draw(st.booleans())
        else RNG.normal(size=(*own, 2))[:: step // 2, ..., 0]
    )


@given(st.data(), st.lists(st.sampled_from([1, 2, 7, 40]), min_size=2, max_size=3))
def test_any_strides(data, shape):
    a, b = data.draw(views(shape)), data.draw(views(shape))
    assert_same_bits(expression("cpu", "x0 x1 -", a, b), a - b)


def test_broadcasting_on_any_number_of_threads(device, threads):
    a, b = RNG.normal(size=(701, 1)), RNG.normal(size=1031)
    for count in 1, 3:
        threads(count)
        assert_same_bits(expression(device, "x0 x1 -", a, b), a - b)


def ordered_sum(x):
    """Along axis 0, in the order that the manual gives."""
    if len(x) <= 64:
        return sum(x, np.zeros(x.shape[1:]))
    partials = max(32, len(x) // 64)
    whole = len(x) - len(x) % partials
    rounds = x[:whole].reshape(-1, partials, *x.shape[1:])
    return sum(x[whole:], ordered_sum(sum(rounds, np.zeros(rounds.shape[1:]))))


@pytest.mark.parametrize("length", [0, 1, 64, 65, 200, 4159, 300_001])
def test_a_sum_has_one_order_whatever_the_layout_and_threads(device, threads, length):
    x = RNG.lognormal(0, 3, (length, 5))
    expected = ordered_sum(x)
    assert expected == pytest.approx([math.fsum(column) for column in x.T], rel=1e-14)
    for count in 1, 3:
        threads(count)
        assert_same_bits(reduction(device, "x0", x, axis=0), expected)
        assert_same_bits(reduction(device, "x0", x.T.copy(), axis=-1, keepdims=True), expected[:, None])
        assert_same_bits(reduction(device, "x0", x[:, 2], axis=0), expected[2])


def test_extremes_and_integer_sums(device):
    x = RNG.normal(size=(100, 3)) - 10
    x[77, 1] = np.nan
    assert_same_numbers(reduction(device, "x0", x, combine="max", axis=0), x.max(0))
    n = RNG.integers(2**54, 2**55, (100, 3))
    assert_same_bits(reduction(device, "x0", n, combine="min", axis=0), n.min(0))
    assert_same_bits(reduction(device, "x0 x1 -", n, n[0], axis=0), (n - n[0]).sum(0))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("x1", "not an input of this call"),
        ("x0 +", r"\+ takes 2 arguments, got 1"),
        ("x0 x0", "expected one value"),
        ("x0" + " abs" * 13, "12 levels"),
        (f"{2**63}", "does not fit"),
        ("x0 not", "needs a condition"),
    ],
)
def test_a_faulty_formula(formula, message):
    with pytest.raises(opreg.SpecError, match=message):
        expression("cpu", formula, SPECIAL)


MATRIX = np.ones((3, 100))
ON_A_GPU = {
    **{group: (switch(list(cases)), values, values, 0) for group, (cases, values, _) in GROUPS.items()},
    "functions": (switch([*(f"x0 {name}" for name in FUNCTIONS), "x0 x1 **"]), MATRIX, MATRIX[0], 0),
    "deepest": ("x0" + " x1 /" * MAX_DEPTH, MATRIX > 0, MATRIX.astype("float16")),
}


@pytest.fixture
def compile_formula(registry, compile_kernel):  # noqa: F811
    """Plans a call on host arrays, and compiles the CUDA kernels that the same layouts would get."""

    def compile_formula(op, formula, *operands, **options):
        variants = set()

        def specialize(call):
            formula_kernel(call, lambda call, work, check: variants.add(work.variant))
            return lambda ctx, *operands: None

        dtypes = registry.spec(op).kernel_dtypes
        opreg.register_kernel(op, backend="cpu", dtypes=dtypes, override=True, specialize=True)(specialize)
        opreg.dispatch(op, *operands, formula=formula, **options)
        return [compile_kernel(driver(variant), variant.slots, 256) for variant in variants]

    return compile_formula


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*found in sys.modules")
class TestCudaCompiles:
    @pytest.mark.parametrize(("case", "dtype"), list(zip(ON_A_GPU, itertools.cycle(["float64", "int8", "bfloat16"]))))
    def test_expressions(self, compile_formula, case, dtype):
        (ptx,) = compile_formula("expression", *ON_A_GPU[case], dtype=dtype)
        assert not re.findall(INEXACT, ptx)

    def test_reductions(self, compile_formula):
        kernels = compile_formula("reduction", "x0 x1 *", MATRIX, MATRIX[0], combine="sum", axis=1)
        kernels += compile_formula("reduction", "x0", MATRIX[:, 0] > 0, combine="max", axis=0)
        assert len(kernels) >= 3
        assert not re.findall(INEXACT, "".join(kernels))
