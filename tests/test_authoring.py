"""Writing a distribution with the public names."""

import math
import re
from typing import Annotated

import numpy as np
import pytest

import opreg
import opreg.testing
from opreg import authoring
from opreg.authoring import (
    DOUBLE,
    POSITIVE,
    SINGLE,
    CountSampler,
    Direct,
    Regime,
    Sampler,
    exp,
    f64,
    log,
    log1p,
    parameter,
    polynomial,
    select,
    sqrt,
    unit,
)
from tests.helpers import ROOT, compiled

pytestmark = pytest.mark.usefixtures("registry")


def draw_from(law, base=Sampler):
    @opreg.register_op
    class Mine(base):
        name = "mine"
        a: Annotated[opreg.Operand, parameter(POSITIVE)]
        b: Annotated[opreg.Operand, parameter(POSITIVE)]

        def law(self):
            return law

    return opreg.dispatch("mine", 1.0, 2.0, size=64, rng=1)


def pair(first, second):
    return unit(first), unit(second)


def accept(words, a, b):
    return True, 1


def endless(x):
    return endless(x)


FAULTS = [
    (Direct(pair, lambda v, a, b: math.log(v)), r"test_authoring.py, line \d+\) uses math, a module; import log"),
    (Direct(pair, lambda v, a, b: v**a), "takes a power, which devices round differently"),
    (Direct(pair, lambda v, a, b: pow(v, a)), "takes a power"),
    (Direct(pair, lambda v, a, b: lgo(v)), "uses lgo, which is not defined"),  # noqa: F821
    (Direct(pair, lambda v, a, b: v * len(FAULTS)), "uses FAULTS, a list; put what it needs in a local"),
    (Direct(pair, lambda v, a, b: endless(v)), "calls endless recursively"),
    (Direct(pair, lambda v, a, b=1.0: v), "with no defaults"),
    (Direct(pair, lambda v, a, b: (lambda: v)()), "defines a function"),
    (Direct(pair, lambda v, a: v), r"takes \(v, a\), but place gets \(variate, a, b\)"),
    (Direct(pair, lambda v, b, a: v), r"takes \(v, b, a\)"),
    (Direct(np.add, lambda v, a, b: v), "pair must be a plain function"),
    (Regime(accept, SINGLE), "must return a Direct or a tuple of Regimes"),
    ((Regime(accept, SINGLE, lambda a, b: a < b),), "the last, which takes the rest, has none"),
    (Direct(pair, lambda v, a, b: v.size), r"compiled: Unknown attribute 'size' .*test_authoring.py, line \d+\)$"),
    (Direct(pair, lambda v, a, b: polynomial(a, (1.0, 2.0))), r"cannot take \(float64, .*real\(x\) casts"),
    (Direct(lambda first, second: unit(first), lambda v, a, b: v), "`pair` returns two variates"),
]


@pytest.mark.parametrize(("law", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_faulty_arithmetic_is_explained_in_one_line(law, message):
    with pytest.raises(opreg.PluginError, match=f"^mine: .*{message}") as caught:
        draw_from(law)
    assert "\n" not in str(caught.value)


def test_counts_need_regimes():
    with pytest.raises(opreg.PluginError, match="must return a tuple of Regimes"):
        draw_from(Direct(pair, lambda v, a, b: v), CountSampler)


def test_an_attribute_is_compiled_in_so_it_must_be_plain():
    @opreg.register_op
    class Constant(Sampler):
        name = "constant"
        value: object

        def law(self):
            value = self.value
            return Direct(pair, lambda variate: value)

    assert [opreg.dispatch("constant", value=value, size=64)[0] for value in (1.5, 2.5, 1.5)] == [1.5, 2.5, 1.5]
    with pytest.raises(opreg.PluginError, match="the attribute value is compiled into the kernel"):
        opreg.dispatch("constant", value=np.zeros(2000))


def test_a_parameter_must_be_declared_as_one():
    with pytest.raises(opreg.PluginError, match=r"must declare rate: Annotated\[Operand, parameter"):
        opreg.register_op(type("Mine", (Sampler,), {"name": "mine", "__annotations__": {"rate": opreg.Operand}}))


def elementary(x, which, b, c):
    return f64(select(which < 2, select(which == 0, log(x), log1p(x)), select(which == 2, exp(x), sqrt(x))))


@pytest.mark.parametrize(("precision", "dtype"), [(SINGLE, "float32"), (DOUBLE, "float64")])
def test_the_elementary_functions_take_any_argument(device, precision, dtype):
    limits = np.finfo(dtype)
    ends = [0, 1, limits.smallest_subnormal, limits.tiny, limits.max, np.inf, np.nan]
    sizes = np.concatenate([ends, np.geomspace(1e-30, 1e30, 2000), np.linspace(0, 760, 3000)]).astype(dtype)
    x, function = np.concatenate([sizes, -sizes]).astype("float64"), compiled(elementary, precision)
    for which, reference in enumerate((np.log, np.log1p, np.exp, np.sqrt)):
        with np.errstate(all="ignore"):
            expected = reference(x).astype(dtype)
        actual = function(device, x, which)
        np.testing.assert_allclose(actual, expected, rtol=3 * limits.eps, atol=float(limits.smallest_subnormal))


@pytest.mark.parametrize("name", [*authoring.__all__, *opreg.testing.__all__])
def test_every_public_name_is_documented(name):
    assert any(re.search(rf"`[^`]*\b{name}\b[^`]*`", page.read_text("utf-8")) for page in (ROOT / "docs").glob("*.md"))
