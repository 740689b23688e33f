"""Calls that reach every kind of GPU team and ragged edge, for compute-sanitizer to watch.

    compute-sanitizer --tool memcheck --report-api-errors no python tools/sanitize.py [PART PARTS]

Use `--tool racecheck` too, which also warns about a scan of CuPy's own. The API errors that are left out come from
cuda-python probing the driver. With PART and PARTS, it makes only every PARTS-th call.
"""

import sys
from functools import partial

import cupy
import numpy as np

import opreg

RNG = np.random.default_rng(0)


def floats(*shape, dtype="float32"):
    return cupy.asarray(RNG.normal(0, 2, shape).astype(dtype))


def row_calls():
    for shape in (301, 5), (67, 33), (9, 1001), (3, 32_001), (1, 300_007):
        x = floats(*shape)
        x[-1] = -np.inf if len(x) > 1 else x[-1]
        unchecked = {"rng": 1, "check": False}
        yield partial(opreg.softmax, x)
        yield partial(opreg.gumbel_softmax, x, hard=True, rng=1)
        yield partial(opreg.gumbel_softmax_grad, x, x, rng=1)
        yield partial(opreg.multinomial, logits=x, **unchecked)
        yield partial(opreg.multinomial, logits=x, num_samples=301, **unchecked)
        yield partial(opreg.multinomial, logits=x, num_samples=min(shape[1], 70), replacement=False, **unchecked)
        yield partial(opreg.multinomial, logits=x, num_samples=shape[1], replacement=False, **unchecked)
        yield partial(opreg.sample_logits, x, top_k=min(shape[1], 50), top_p=0.9, **unchecked)
        yield partial(opreg.sample_logits, x.round(), top_k=shape[1] // 2, min_p=0.01, **unchecked)
        yield partial(opreg.shuffle, x, axis=1, rng=1)
        yield partial(opreg.dirichlet, abs(x), **unchecked)
        yield partial(opreg.multinomial_counts, 1000, abs(x), **unchecked)
    yield partial(opreg.softmax, floats(2049, 37, dtype="float16"), 0)
    yield partial(opreg.bernoulli, abs(floats(1001)), rng=1, check=False)
    yield partial(opreg.integers, 0, 3 << 30, size=(9, 1001), region=np.s_[1:, 3:], rng=1, device="cuda")
    yield partial(opreg.shuffle, floats(1001, 12), rng=1)
    yield partial(opreg.permutation, 100, rng=opreg.Key(list(range(70))), device="cuda")


def segment_calls():
    lengths = np.r_[(5 * RNG.pareto(1.1, 1500)).astype(int).clip(max=3000), 9001]
    ptr, index = cupy.asarray(np.r_[0, lengths.cumsum()]), np.repeat(np.arange(len(lengths)), lengths)
    count, shuffled = len(index), cupy.asarray(RNG.permutation(index))
    garbage = cupy.asarray(RNG.integers(-count, 2 * count, count))
    for heads, dtype in ((), "float32"), ((), "float64"), ((8,), "float32"), ((3,), "float16"), ((35,), "float32"):
        x = floats(count, *heads, dtype=dtype)
        yield partial(opreg.segment_softmax, x, ptr=ptr)
        yield partial(opreg.segment_softmax, x, index=shuffled)
    x, wide = floats(count), floats(count, 8)
    yield partial(opreg.segment_softmax, x, index=cupy.asarray(index))
    yield partial(opreg.segment_softmax_grad, x, x, ptr=ptr)
    yield partial(opreg.segment_softmax_grad, x, x, index=shuffled)
    yield partial(opreg.segment_softmax, wide, index=opreg.Grouping(shuffled))
    yield partial(opreg.segment_softmax, x, ptr=garbage, check=False)
    yield partial(opreg.segment_softmax, x, index=garbage, num_segments=99, check=False)
    many = floats(2_200_003)
    yield partial(opreg.segment_softmax, many, index=(many * 1e5).astype(int) % 999, num_segments=999, check=False)
    cols, shape = cupy.arange(count) - ptr[index], (len(lengths), 9001)
    for axis in 0, 1:
        yield partial(opreg.softmax, opreg.CSR(ptr, cols, x, shape), axis)
        yield partial(opreg.softmax, opreg.COO(cupy.stack([shuffled, cols]), x, shape), axis)
        yield partial(opreg.softmax, opreg.CSR(garbage[:3002], garbage, x, (2, 1500, 99)), axis + 1, check=False)


def formula_calls():
    for x in floats(1001), floats(131, 67)[::-1], floats(3, 70_001):
        yield partial(opreg.dispatch, "expression", x, x[..., :1], formula="x0 x1 * exp", dtype="float32")
        for axis in 0, -1:
            yield partial(opreg.dispatch, "reduction", x, formula="x0", combine="sum", axis=axis)


def main(part=0, parts=1):
    # A pool would hide an overrun inside its own blocks.
    cupy.cuda.set_allocator(None)
    calls = [*row_calls(), *segment_calls(), *formula_calls()][part::parts]
    for call in calls:
        call()
    cupy.cuda.runtime.deviceSynchronize()
    print(f"Made {len(calls)} calls.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
