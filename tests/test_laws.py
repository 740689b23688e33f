from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from opreg.segments import Segmented
from tests import goodness
from tests.goodness import THRESHOLD
from tests.helpers import FLOATS, draw
from tests.records import RECORDS
from tests.row_records import ROW_RECORDS

DRAWS = 2_000_000
LAWS = [
    pytest.param(record, arguments, dtype, id=f"{op}-{'-'.join(map(repr, arguments.values()))}-{dtype}")
    for op, record in RECORDS.items()
    for dtype in (["int64"] if record.discrete else ["float32", "float64"])
    for arguments in record.laws
]


def fit(record, sample, arguments):
    law = record.reference(**arguments)
    return (
        goodness.discrete(sample, law) if record.discrete else goodness.continuous(sample, law, record.op == "uniform")
    )


def test_every_built_in_op_has_a_record(registry):
    built_in = {name for name, spec in registry.ops.items() if spec.__module__.startswith("opreg.")}
    # These have tests of their own.
    apart = {"fold_in", "permutation", *(name for name, spec in registry.ops.items() if issubclass(spec, Segmented))}
    apart |= {"expression", "reduction"}
    apart |= {op for spec in registry.ops.values() for op in spec.gradients.values()} - {
        r.op for r in ROW_RECORDS.values()
    }
    assert built_in - apart == {*RECORDS, *(record.op for record in ROW_RECORDS.values())}


@pytest.mark.parametrize(("record", "arguments", "dtype"), LAWS)
def test_law(device, record, arguments, dtype):
    assert fit(record, draw(device, record.op, arguments, size=DRAWS, dtype=dtype), arguments) > THRESHOLD


@pytest.mark.parametrize("dtype", FLOATS[:2])
@pytest.mark.parametrize("op", RECORDS)
def test_law_in_half_precision(device, op, dtype):
    record = RECORDS[op]
    assert fit(record, draw(device, op, record.typical, size=DRAWS, dtype=dtype), record.typical) > THRESHOLD


@pytest.mark.parametrize("op", RECORDS)
def test_the_fit_rejects_a_law_that_is_two_percent_off(op):
    record = RECORDS[op]
    for name, value in record.typical.items():
        sample = draw("cpu", op, record.typical | {name: type(value)(value * 1.02)}, size=DRAWS)
        assert fit(record, sample, record.typical) < THRESHOLD


@pytest.mark.parametrize(
    ("alpha", "scale", "dtype"),
    [(alpha, scale, "float32") for alpha, scale in [(1e-30, 1), (1e-4, 1), (0.5, 1e-300), (3, 1e-320), (1e6, 1e-6)]]
    + [(alpha, scale, "float64") for alpha, scale in [(1e-300, 1), (0.01, 2), (1, 1), (7, 1e308)]],
)
def test_log_gamma(device, alpha, scale, dtype):
    sample = draw(device, "gamma", alpha=alpha, scale=scale, log=True, size=DRAWS, dtype=dtype)
    # At a tiny shape, -alpha log X is a standard exponential to within alpha.
    law = stats.weibull_max(1, scale=1 / alpha) if alpha < 1e-10 else stats.loggamma(alpha, loc=np.log(scale))
    assert goodness.continuous(sample, law) > THRESHOLD


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("tiny", [1e-300, 5e-324])
def test_tiny_shapes(device, tiny, dtype):
    assert not draw(device, "gamma", alpha=tiny, scale=1e30, size=DRAWS, dtype=dtype).any()
    sample = draw(device, "beta", alpha=tiny, beta=3 * tiny, size=DRAWS, dtype=dtype)
    assert set(np.unique(sample)) == {0, 1}
    assert stats.binomtest(int(sample.sum(dtype="f8")), DRAWS, 0.25).pvalue > THRESHOLD


def test_huge_shapes(device):
    sample = draw(device, "gamma", alpha=1e20, size=DRAWS, dtype="float64")
    assert goodness.continuous((sample - 1e20) / 1e10, stats.norm()) > THRESHOLD
    assert (draw(device, "gamma", alpha=2.0**1000, scale=2.0**-1000, size=100) == 1).all()
    assert (draw(device, "beta", alpha=1.7e308, beta=1.7e308, size=100, dtype="float64") == 0.5).all()


def test_a_large_scale_rescues_a_variate_that_alone_would_underflow(device):
    sample = draw(device, "gamma", alpha=0.002, scale=1e290, size=DRAWS, dtype="float64")
    edges = np.geomspace(1e-300, 1e290, 60)
    assert goodness.p_value(sample, edges, stats.loggamma(0.002, loc=np.log(1e290)).cdf(np.log(edges))) > THRESHOLD


@pytest.mark.parametrize(
    ("op", "arguments"),
    [("poisson", {"rate": rate}) for rate in (1e14 + 0.5, 2.0**53, 2.0**62)]
    + [("binomial", {"count": n, "prob": p}) for n, p in [(2**53, 0.5), (2**62 - 1, 0.3), (2**60 + 129, 0.999)]],
)
def test_huge_counts_have_the_right_spread_and_every_low_bit(device, op, arguments):
    sample = draw(device, op, arguments, size=DRAWS)
    mean = Fraction(arguments.get("rate") or arguments["count"] * Fraction(arguments["prob"]))
    std = float(mean * (1 - Fraction(arguments.get("prob", 0)))) ** 0.5
    assert goodness.continuous((sample - int(mean)) / std, stats.norm()) > THRESHOLD
    assert stats.chisquare(np.bincount(sample % 1024)).pvalue > THRESHOLD


@pytest.mark.parametrize(
    ("op", "arguments"), [(op, r.typical) for op, r in RECORDS.items()] + [("gamma", {"alpha": 0.3})]
)
def test_neighbours_are_independent(device, op, arguments):
    sample = draw(device, op, arguments, size=(DRAWS // 4, 4)).astype("float64")
    bins = np.searchsorted(np.unique(np.quantile(sample, np.linspace(0.1, 0.9, 9))), sample)
    for first, second in [(0, 1), (1, 2), (0, 3)]:
        table = stats.contingency.crosstab(bins[:, first], bins[:, second]).count
        assert stats.chi2_contingency(table).pvalue > THRESHOLD
