"""Building the Dask arrays that a call returns."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize

from opreg.dispatcher import dispatch
from opreg.key import Key
from opreg.lazy.axes import Axes, Cutting
from opreg.lazy.chunks import choose_chunks, cut_to_fit
from opreg.lazy.tasks import CALLS, SEED, Call, Chunk
from opreg.orders import Reordering
from opreg.softmaxes import SoftmaxLike
from opreg.spec import OpSpec, Output


def single_task(call: Call, arrays: Mapping[str, Any], outputs: Sequence[Output]) -> Any:
    # The caller may change a NumPy array before the result is computed.
    held = [array if isinstance(array, da.Array) else array.copy() for array in arrays.values()]
    task = dask.delayed(call, pure=True)(*held, dask_key_name=f"{call.op}-{tokenize(call, *held)}")
    parts = [task] if len(outputs) == 1 else [task[index] for index in range(len(outputs))]
    results = [da.from_delayed(part, shape, dtype.numpy) for part, (dtype, shape) in zip(parts, outputs, strict=True)]
    return results[0] if len(results) == 1 else tuple(results)


def in_chunks(call: Call, arrays: Mapping[str, Any], spec: OpSpec, cutting: Cutting, like: Any) -> Any:
    if isinstance(spec, Reordering):
        return _reordered(call, arrays, spec, cutting, like)
    return _blockwise(call, arrays, spec, cutting, like)


def _reordered(call: Call, arrays: Mapping[str, Any], spec: Reordering, cutting: Cutting, like: Any) -> Any:
    """Dask regroups the array so that chunks span the moved axis, and then regroups it back."""
    constants = dict(call.constants)
    with_indices = constants.pop("return_indices", False)
    result = _blockwise(replace(call, constants=constants), arrays, spec, cutting, like)
    for example in like, arrays[next(iter(spec.operands()))]:
        if isinstance(example, da.Array) and example.shape == result.shape:
            result = result.rechunk(example.chunks)
            break
    if not with_indices:
        return result
    parts = constants | dict(arrays)
    key = Key._at(parts[SEED], call.offset or 0, parts[CALLS])
    return result, dispatch("permutation", spec.length, rng=key, like=result)


def _blockwise(call: Call, arrays: Mapping[str, Any], spec: OpSpec, cutting: Cutting, like: Any) -> Any:
    result = spec.outputs()[0]
    dtype, everything = result.dtype.numpy, tuple(range(len(result.shape)))
    if not math.prod(result.shape):
        return da.from_array(np.empty(result.shape, dtype), -1)
    # A Key follows the leading axes.
    placed: list[tuple[Any, Axes]] = [(x, cutting.inputs.get(name, everything[: x.ndim])) for name, x in arrays.items()]
    chunks = choose_chunks(result, cutting.whole, placed, like)
    summed_axis = spec.class_axis if isinstance(spec, SoftmaxLike) else None
    task = Chunk(call, cutting, len(chunks), any(len(sizes) > 1 for sizes in chunks), summed_axis)
    operands: list[tuple[Any, Axes]] = [(_bounds(sizes), (axis,)) for axis, sizes in enumerate(chunks)]
    operands += [
        (cut_to_fit(array, axes, chunks), tuple(len(chunks) + index if axis is None else axis for axis in axes))
        for index, (array, axes) in enumerate(placed)
    ]
    return da.blockwise(
        task,
        everything,
        *itertools.chain.from_iterable(operands),
        name=f"{call.op}-{tokenize(task, *operands)}",
        adjust_chunks=dict(enumerate(chunks)),
        align_arrays=False,
        concatenate=True,
        meta=np.empty((0,) * len(chunks), dtype),
    )


def _bounds(sizes: tuple[int, ...]) -> Any:
    """For each chunk of an axis, a block that holds its start and its stop."""
    return da.from_array(np.repeat(np.cumsum((0, *sizes)), 2)[1:-1], 2)
