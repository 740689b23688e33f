"""The expression language, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opreg
from tests.helpers import assert_same_bits, host, on
from tests.pipelines import load

RNG = np.random.default_rng(3)
INPUTS = {
    "x": RNG.normal(size=(5, 70)).astype("float32"),
    "w": RNG.uniform(1, 2, 70),
    "n": RNG.integers(-9, 9, (5, 70)),
    "pick": np.array([4, 0, -1, 2]),
}
PARAMS = {"a": 3, "b": 0.25, "weights": [1, 2.5, 3, 4, 5], "lambda": 2, "µ": 7, "kind": "float64"}
X, W, N, PICK = INPUTS["x"].astype("float64"), INPUTS["w"], INPUTS["n"], INPUTS["pick"]


def pipeline(expr, **more):
    return load([{"id": "y", "expr": expr, **more}], params=PARAMS, inputs=dict.fromkeys(INPUTS, "absent.npy"))


def value(expr, device="cpu", **more):
    return host(pipeline(expr, **more).run(inputs={name: on(device, array) for name, array in INPUTS.items()})["y"])


CASES = {
    "-x**2 / (a - b) + log1p(w)": (-(X**2) / 2.75 + np.log1p(W), "float64"),
    "clip(x * lambda, -1, µ / 10)": (np.clip(2 * X, -1, 0.7), "float32"),
    "n**3 // a + n % 4 + (x > 0)": (N**3 // 3 + N % 4 + (X > 0), "int64"),
    "n / a if -2 < n <= 3 and not n == 0 else where((n > 5) | ~(n > -5), 1, pi)": (
        np.where((N > -2) & (N <= 3) & (N != 0), N / 3, np.where(abs(N - 0.5) > 5, 1, np.pi)),
        "float32",
    ),
    "x - mean(x, axis=-1, keepdims=true)": (X - X.mean(-1, keepdims=True), "float32"),
    "sum(n > 0) + max(n, axis=0) - min(n)": ((N > 0).sum() + N.max(0) - N.min(), "int64"),
    "sum(x, axis=1)": (X.sum(1), "float32"),
    "x[pick, 3:40:2][..., None, 1] * weights[a]": (X[PICK, 3:40:2][..., None, 1] * 4, "float32"),
    "x[:, pick][None, -1]": (X[:, PICK][None, -1], "float32"),
    "len(w) * 10**6 / 2**-1": (np.array(1.4e8), "float64"),
}


@pytest.mark.parametrize("expr", CASES)
def test_values_and_dtypes(device, expr):
    expected, dtype = CASES[expr]
    actual = value(expr, device)
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    assert pipeline(expr).check(inputs=INPUTS)["y"] == (opreg.dtypes.as_dtype(dtype), expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=1e-7 if dtype == "float32" else 1e-13)
    assert_same_bits(actual, value(expr))


def test_size_and_dtype(device):
    assert_same_bits(value("x[0] / a", device, size=[2, "len(w)"], dtype="kind"), np.tile(X[0] / 3, (2, 1)))


def kernels(job):
    return [line.options["formula"] for line in job.program.block.walk() if hasattr(line, "options")]


def test_an_expression_is_one_kernel_which_serves_any_params():
    model = pipeline("exp(-a * x / b) * w + a**2")
    assert kernels(model.prepare(inputs=INPUTS)) == ["-3.0 x0 * 0.25 / exp x1 * 9.0 +"]
    assert kernels(model.prepare(inputs=INPUTS, params={"a": 0.5})) == ["-0.5 x0 * 0.25 / exp x1 * 0.25 +"]


def test_a_long_expression_is_cut_up_with_no_change_to_its_value():
    expr, expected = "x" + " / w" * 24, X
    for _ in range(24):
        expected = expected / W
    assert len(kernels(pipeline(expr).prepare(inputs=INPUTS))) == 2
    assert_same_bits(value(expr), expected)
    assert len(kernels(pipeline(" + ".join(f"w[{i}]" for i in range(12))).prepare(inputs=INPUTS))) == 2


def test_an_argument_with_no_float_tensor_keeps_all_its_digits(device):
    steps = [
        {"id": "k", "op": "poisson", "rate": 3, "size": 50},
        {"id": "left", "op": "binomial", "count": "1e9 + 1 - k", "prob": 1},
        {"id": "noisy", "op": "normal", "mean": "k / 3", "std": [1.5]},
    ]
    k, left, noisy = map(host, load(steps).run(device=device).values())
    assert_same_bits(left, 10**9 + 1 - k)
    assert_same_bits(noisy, opreg.normal((k / 3).tolist(), 1.5, rng=opreg.Key(1).fold_in("noisy")))


def _text(parts):
    return st.tuples(parts, st.sampled_from(["+", "-", "*", "//", "%"]), parts).map(lambda p: f"({' '.join(p)})")


@given(st.recursive(st.sampled_from(["7", "-3", "1_000", "2.5", "-1e-3", "a"]), _text, max_leaves=5))
def test_constants_are_pythons(expr):
    try:
        expected = eval(expr, {"a": 3})
    except ZeroDivisionError:
        return
    assert value(expr).item() == expected


FAULTS = {
    "x + ww": "'ww' is not a param, an input or an earlier step; did you mean 'w'",
    "lg(x)": "unknown function 'lg'; did you mean 'log'",
    "y + 1": "comes later in the file",
    "x.__class__": "cannot reach an attribute",
    "(lambda: 1)()": "is not a number.* nor an expression",
    "[i for i in x]": "cannot hold Python's ListComp",
    "exp(x)(1)": "expected a number, a name or a function's result",
    "'text'": "expected a number",
    "x ^ 2": r"write a power with \*\*",
    "1,5": "write a decimal with a point",
    "2x": "nor an expression",
    "x \N{MINUS SIGN} 1": "invalid character",
    "x * 2 # + w": "comment",
    "x + pick": r"the shapes \(5, 70\) and \(4,\) do not broadcast",
    "x > 0 & n > 0": "needs a condition",
    "where(x, 1, 2)": "needs a condition",
    "exp(x, 2)": "exp takes 1 argument, got 2",
    "max(x, 0)": r"for two values, use maximum\(a, b\)",
    "sum(x, axis=2)": "axis: expected -2 to 1",
    "sum(x, axis=n)": "axis must be a whole number",
    "max(x[:0], axis=0)": "there is no max along",
    "x[5]": "index 5 is out of range",
    "x[w]": "an index must be an integer",
    "x[0, 0, 0]": "too many indices",
    "x[pick, pick]": "only one index may be a tensor",
    "x[::-1]": "step must be 1 or more",
    "rows(x)": "needs a sparse input",
    "kind + 1": "'kind' is the text 'float64'",
    "9**9**9**9": "passes the limit of 2\\^63",
    f"x + {10**30}": "passes the limit of 2\\^63",
    "-" * 150 + "x": "nested deeper than the limit",
    "(" * 900 + "x" + ")" * 900: "nested",
    "x + " * 600: "over the limit of 2,000 characters",
}


@pytest.mark.parametrize("expr", FAULTS, ids=lambda expr: expr[:20])
def test_faults(expr):
    with pytest.raises(opreg.PipelineError, match=f"model.yaml:1: step 'y': expr: .*{FAULTS[expr]}"):
        pipeline(expr).check(inputs=INPUTS)


def test_an_index_out_of_range_is_an_error_on_every_device(device):
    with pytest.raises(opreg.PipelineError, match="step 'y': index -6 is out of range for an axis of length 5"):
        pipeline("x[pick]").run(inputs={name: on(device, a) for name, a in (INPUTS | {"pick": PICK - 5}).items()})
