"""Examples of the built-in ops, where their specs do not say enough, and references in plain NumPy."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opreg.dtypes import DType
from opreg.spec import Example
from opreg.tensor import Shape
from opreg.testing.memory import Host

ROWS = (40, 100)
CONTIGUOUS_OUT = ("expression", "reduction")
"""The ops behind a pipeline's formulas, which refuse any other `out`."""
Rng = np.random.Generator


class Known(NamedTuple):
    reference: Callable[..., Any] | None
    examples: Sequence[Example] | Callable[[DType], Sequence[Example]] = ()


def scores(shape: Shape, seed: int = 0) -> Host:
    return np.asarray(np.random.default_rng(seed).uniform(-4, 4, shape))


def _truncated_normal(spec: Any, rng: Rng, mean: Host, std: Host, low: Host, high: Host) -> Host:
    draws = rng.normal(mean, std)
    while (outside := (draws < low) | (draws > high)).any():
        draws[outside] = rng.normal(mean[outside], std[outside])
    return draws


def _gamma(spec: Any, rng: Rng, alpha: Host, scale: Host) -> Host:
    return np.log(rng.gamma(alpha, scale)) if spec.log else rng.gamma(alpha, scale)


def _shares(weights: Host, axis: int = -1) -> Host:
    shares: Host = weights / weights.sum(axis, keepdims=True)
    return shares


def _softmax(x: Host, axis: int = -1) -> Host:
    return _shares(np.exp(x - x.max(axis, keepdims=True)), axis)


def _gumbel_softmax(spec: Any, rng: Rng, logits: Host, temperature: Host) -> Host:
    soft = _softmax((logits + rng.gumbel(size=logits.shape)) / np.expand_dims(temperature, spec.axis), spec.axis)
    return soft == soft.max(spec.axis, keepdims=True) if spec.hard else soft


def _by_inversion(rng: Rng, chances: Host, draws: int) -> Host:
    """For rows of chances. Each row's cumulative sums lie in a unit interval of their own."""
    rows = np.arange(len(chances))[:, None]
    found = np.searchsorted((chances.cumsum(1) + rows).ravel(), rng.random((len(chances), draws)) + rows, "right")
    classes: Host = found - rows * chances.shape[1]
    return classes


def _multinomial(spec: Any, rng: Rng, logits: Host | None, probs: Host) -> Host:
    chances = _shares(probs) if logits is None else _softmax(logits.astype(float))
    if spec.replacement:
        return _by_inversion(rng, chances, spec.num_samples)
    return np.argsort(rng.exponential(size=chances.shape) / chances)[:, : spec.num_samples]


def _sample_logits(
    spec: Any, rng: Rng, logits: Host, temperature: Host, top_k: int, top_p: float, min_p: float
) -> Host:
    order = np.argsort(-logits.astype(float), kind="stable")[:, :top_k]
    chances = _softmax(np.take_along_axis(logits, order, -1) / np.expand_dims(temperature, -1))
    kept = (chances.cumsum(-1) - chances < top_p) & (chances >= min_p * chances[:, :1])
    return np.take_along_axis(order, _by_inversion(rng, _shares(chances * kept), 1), -1)[:, 0]


def _shuffle(spec: Any, rng: Rng, x: Host) -> Host | tuple[Host, Host]:
    order = rng.permutation(x.shape[spec.axis])
    return (x.take(order, spec.axis), order) if spec.return_indices else x.take(order, spec.axis)


def _by_segment(values: Host, index: Host) -> Host:
    shares = np.empty(values.shape)
    for segment in np.unique(index):
        shares[index == segment] = _softmax(values[index == segment], 0)
    return shares


def _index_of(ptr: Host) -> Host:
    return np.repeat(np.arange(len(ptr) - 1), np.diff(ptr))


def _segment_softmax(spec: Any, values: Host, index: Host, ptr: Host | None, order: None) -> Host:
    return _by_segment(values, index if ptr is None else _index_of(ptr))


# In postfix order, with the same in NumPy. Every dtype holds the values of the second.
_REAL_FORMULA, _BOOL_FORMULA = "x0 exp x1 * 0.5 +", "x0 x1 * 3 <"
_FORMULAS: dict[str, Callable[[Host, Host], Any]] = {
    _REAL_FORMULA: lambda x0, x1: np.exp(x0) * x1 + 0.5,
    _BOOL_FORMULA: lambda x0, x1: x0 * x1 < 3,
}


def _formula(spec: Any, x0: Host, x1: Host, **unused: None) -> Any:
    return _FORMULAS[spec.formula](x0, x1)


def _formula_in(dtype: DType, **attributes: object) -> Example:
    formula = _REAL_FORMULA if dtype.kind == "float" else _BOOL_FORMULA
    return Example({"formula": formula, "x0": _LOGITS, "x1": _POSITIVE, **attributes}, exact=True)


_LOGITS, _POSITIVE = scores(ROWS), np.exp(scores(ROWS, 1) / 2)
_TEMPERATURES = np.linspace(0.5, 2, ROWS[0])
_BOUNDED = {"mean": _LOGITS / 4, "std": 1 + _POSITIVE / 8, "low": -0.25 - _POSITIVE / 4, "high": 2 + _LOGITS / 8}
# Some rows are full, and some are empty.
_INDICES = np.argwhere(np.linspace(-5, 5, ROWS[0])[:, None] > _LOGITS).T.copy()
_PTR, _VALUES = np.searchsorted(_INDICES[0], np.arange(ROWS[0] + 1)), scores((_INDICES.shape[1],))
_NO_VALUES, _NO_INDEX, _NO_PTR = _VALUES[:0], _INDICES[0, :0], np.zeros_like(_PTR)

KNOWN = {
    "uniform": Known(lambda spec, rng, low, high: rng.uniform(low, high)),
    "normal": Known(lambda spec, rng, mean, std: rng.normal(mean, std)),
    "gamma": Known(
        _gamma,
        [
            Example({"alpha": _POSITIVE, "scale": 5 + _LOGITS}),
            Example({"alpha": 2.5, "scale": 0.5, "size": 8195}),
            Example({"alpha": 0.25, "log": True, "size": 8195}),
        ],
    ),
    "beta": Known(lambda spec, rng, alpha, beta: rng.beta(alpha, beta)),
    "truncated_normal": Known(
        _truncated_normal, [Example(_BOUNDED), Example({"mean": 0, "std": 2, "low": 0.5, "high": 6, "size": 8195})]
    ),
    "poisson": Known(lambda spec, rng, rate: rng.poisson(rate)),
    "binomial": Known(lambda spec, rng, count, prob: rng.binomial(count, prob)),
    "integers": Known(lambda spec, rng, low, high: rng.integers(low, high)),
    "bernoulli": Known(lambda spec, rng, prob: rng.random(prob.shape) < prob),
    "fold_in": Known(lambda spec, rng, data, kind: rng.integers(-(2**63), 2**63, data.shape)),
    "dirichlet": Known(lambda spec, rng, alpha: _shares(rng.gamma(alpha)), [Example({"alpha": _POSITIVE}, exact=True)]),
    "multinomial_counts": Known(
        lambda spec, rng, count, probs: rng.multinomial(count, _shares(probs)),
        [Example({"count": np.arange(ROWS[0]) * 3, "probs": _POSITIVE}, exact=True)],
    ),
    "expression": Known(_formula, lambda dtype: [_formula_in(dtype)]),
    "reduction": Known(
        lambda spec, **inputs: _formula(spec, **inputs).sum(spec.axis),
        lambda dtype: [_formula_in(dtype, combine="sum", axis=-1)],
    ),
    "softmax": Known(
        lambda spec, x: _softmax(x, spec.axis),
        [Example({"x": _LOGITS}), Example({"x": _LOGITS.reshape(4, 10, 100) + 100, "axis": 1})],
    ),
    "gumbel_softmax": Known(
        _gumbel_softmax,
        [
            Example({"logits": _LOGITS, "temperature": _TEMPERATURES}),
            Example({"logits": _LOGITS, "hard": True}, exact=True, smooth=False),
        ],
    ),
    "multinomial": Known(
        _multinomial,
        [
            Example({"logits": _LOGITS}, exact=True),
            Example({"probs": _POSITIVE, "num_samples": 300}, exact=True),
            Example({"logits": _LOGITS, "num_samples": 5, "replacement": False}, exact=True),
        ],
    ),
    "sample_logits": Known(
        _sample_logits,
        [
            Example(
                {"logits": _LOGITS, "temperature": _TEMPERATURES, "top_k": 40, "top_p": 0.7, "min_p": 0.01}, exact=True
            )
        ],
    ),
    "permutation": Known(
        lambda spec, rng: rng.permutation(spec.n), [Example({"n": 100}, exact=True), Example({"n": 0}, exact=True)]
    ),
    "shuffle": Known(
        _shuffle,
        [Example({"x": _LOGITS, "axis": -1}, exact=True), Example({"x": _LOGITS, "return_indices": True}, exact=True)],
    ),
    "segment_softmax": Known(
        _segment_softmax,
        [
            Example({"values": _VALUES, "ptr": _PTR}),
            Example({"values": scores((len(_VALUES), 3)), "index": _INDICES[1]}),
            Example({"values": _NO_VALUES, "ptr": _NO_PTR}),
        ],
    ),
    "softmax_csr": Known(
        lambda spec, values, crows, cols: _by_segment(values, _index_of(crows)),
        [
            Example({"values": _VALUES, "crows": _PTR, "cols": _INDICES[1], "shape": ROWS}),
            Example({"values": _NO_VALUES, "crows": _NO_PTR, "cols": _NO_INDEX, "shape": ROWS}),
        ],
    ),
    "softmax_coo": Known(
        lambda spec, values, indices: _by_segment(values, indices[1 - spec.axis % 2]),
        [
            Example({"values": _VALUES, "indices": _INDICES, "shape": ROWS}),
            Example({"values": _VALUES, "indices": _INDICES, "shape": ROWS, "axis": 0}),
            Example({"values": _NO_VALUES, "indices": _INDICES[:, :0], "shape": ROWS}),
        ],
    ),
}
