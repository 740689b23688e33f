"""Choosing a result's chunks, and cutting the arguments to match."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
from dask.array.core import normalize_chunks
from dask.utils import parse_bytes

from opreg.lazy.axes import Axes
from opreg.spec import Output

Chunks = tuple[tuple[int, ...], ...]


def choose_chunks(result: Output, whole: int | None, arguments: Sequence[tuple[Any, Axes]], like: Any) -> Chunks:
    """An axis is cut as `like` is, or else wherever a Dask argument is, or else to Dask's usual size."""
    lazy = [(array, axes) for array, axes in arguments if isinstance(array, da.Array)]
    asked, wanted = _from_like(like, result), list[Any]()
    for axis, length in enumerate(result.shape):
        theirs = [array.chunks[axes.index(axis)] for array, axes in lazy if _spans(array, axes, axis, length)]
        theirs = [asked[axis]] if axis in asked else theirs
        wanted.append(-1 if axis == whole else _refined(theirs) if theirs else "auto")
    chunks: Chunks = normalize_chunks(tuple(wanted), result.shape, dtype=result.dtype.numpy)
    for array, axes in lazy:
        if any(axis is None and blocks > 1 for axis, blocks in zip(axes, array.numblocks, strict=True)):
            chunks = _leaving_room(chunks, array, axes)
    return chunks


def _spans(array: Any, axes: Axes, axis: int, length: int) -> bool:
    return axis in axes and array.shape[axes.index(axis)] == length


def _from_like(like: Any, result: Output) -> dict[int, tuple[int, ...]]:
    """Its axes are matched, in order, to those of the result that have the same length."""
    asked: dict[int, tuple[int, ...]] = {}
    for chunks in like.chunks if isinstance(like, da.Array) else ():
        later = range(max(asked, default=-1) + 1, len(result.shape))
        asked |= dict.fromkeys([axis for axis in later if result.shape[axis] == sum(chunks)][:1], chunks)
    return asked


def _refined(ways: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    cuts = sorted({cut for chunks in ways for cut in itertools.accumulate(chunks, initial=0)})
    return tuple(stop - start for start, stop in itertools.pairwise(cuts))


def _leaving_room(chunks: Chunks, array: Any, axes: Axes) -> Chunks:
    """Joining the pieces of an argument's rows makes its chunks larger, so fewer rows go in each."""
    limit = max(parse_bytes(dask.config.get("array.chunk-size")), math.prod(array.chunksize) * array.itemsize)
    for axis, length in zip(axes, array.shape, strict=True):
        excess = math.prod(map(max, _fitted(array, axes, chunks))) * array.itemsize / limit
        if excess > 1 and axis is not None and length > 1:
            most = max(int(max(chunks[axis]) / excess), 1)
            finer = tuple(min(most, size - start) for size in chunks[axis] for start in range(0, size, most))
            chunks = (*chunks[:axis], finer, *chunks[axis + 1 :])
    return chunks


def _fitted(array: Any, axes: Axes, chunks: Chunks) -> Chunks:
    pairs = zip(axes, array.shape, strict=True)
    return tuple((length,) if axis is None or length == 1 else chunks[axis] for axis, length in pairs)


def cut_to_fit(array: Any, axes: Axes, chunks: Chunks) -> Any:
    fitted = _fitted(array, axes, chunks)
    return array.rechunk(fitted) if isinstance(array, da.Array) else da.from_array(array, fitted)
