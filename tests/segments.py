"""A float64 reference for the segment ops, and the structures and routes that their tests share."""

import numpy as np

import opreg
from tests.helpers import host, on

ROUTES = ("ptr", "index", "unsorted", "grouping")
TOLERANCE = {"float16": 6e-4, "bfloat16": 4e-3, "float32": 4e-6, "float64": 1e-13}


def index_of(lengths):
    return np.repeat(np.arange(len(lengths)), np.asarray(lengths, int))


def ptr_of(lengths):
    return np.r_[0, np.cumsum(lengths)].astype(int)


def power_law(rows, seed=0):
    """A fifth are empty."""
    rng = np.random.default_rng(seed)
    return (5 * rng.pareto(1.1, rows)).astype(int).clip(max=30_000)


def _per_entry(total, terms, index):
    order = np.argsort(index, kind="stable")
    _, starts, inverse = np.unique(index[order], return_index=True, return_inverse=True)
    result = np.empty_like(terms)
    result[order] = total.reduceat(terms[order], starts)[inverse]
    return result


def reference(values, index):
    values = values.astype("float64")
    with np.errstate(invalid="ignore"):
        peak = _per_entry(np.maximum, values, index)
        weights = np.exp(values - np.where(peak == -np.inf, 0, peak)).astype(np.longdouble)
        return np.where(peak == -np.inf, 0, weights / _per_entry(np.add, weights, index)).astype("float64")


def reference_grad(grad, output, index):
    grad, output = grad.astype(np.longdouble), output.astype(np.longdouble)
    return (output * (grad - _per_entry(np.add, grad * output, index))).astype("float64")


def by_route(device, route, lengths, *values, **options):
    """segment_softmax of sorted values, or with two of them its gradient. Unsorted routes shuffle, and then undo it."""
    op, index = opreg.segment_softmax_grad if len(values) == 2 else opreg.segment_softmax, index_of(lengths)
    if route in ("ptr", "index"):
        structure = {route: on(device, ptr_of(lengths) if route == "ptr" else index)}
        return host(op(*(on(device, each) for each in values), **structure, **options))
    order = np.random.default_rng(5).permutation(len(index))
    index = on(device, index[order])
    index = opreg.Grouping(index) if route == "grouping" else index
    return host(op(*(on(device, each[order]) for each in values), index=index, **options))[np.argsort(order)]


def assert_close(actual, expected, floor=0.0):
    tolerance = TOLERANCE[actual.dtype.name]
    floor = max(floor * tolerance, 6e-8 * (actual.dtype == "float16"))
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual.astype("float64"), expected, rtol=tolerance, atol=floor)
