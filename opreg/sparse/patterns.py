"""Where a sparse array's entries are, as NumPy or CuPy arrays. A key is an entry's place in row-major order."""

import math
from typing import Any

import numpy as np

from opreg.errors import DomainError
from opreg.tensor import Shape


def coo_keys(xp: Any, indices: Any, shape: Shape) -> Any:
    keys = xp.zeros(indices.shape[1], "int64")
    for coordinates, size in zip(indices, shape, strict=True):
        keys = keys * size + coordinates.astype("int64")
    return keys


def csr_keys(xp: Any, crows: Any, cols: Any, shape: Shape) -> Any:
    ends = xp.diff(crows.reshape(-1, shape[-2] + 1).astype("int64")).cumsum()
    return xp.searchsorted(ends, xp.arange(cols.size), "right") * shape[-1] + cols.reshape(-1).astype("int64")


def crows_for(xp: Any, keys: Any, shape: Shape) -> Any:
    """[matrices, rows + 1], for sorted keys."""
    *batch, rows, columns = shape
    offsets = xp.searchsorted(keys, (xp.arange(math.prod(batch))[:, None] * rows + xp.arange(rows + 1)) * columns)
    return offsets - offsets[:, :1]


def segments_of(keys: Any, shape: Shape, axis: int) -> Any:
    """The same number for keys that differ only along this axis."""
    inner = math.prod(shape[axis + 1 :])
    return keys // (inner * shape[axis]) * inner + keys % inner


def in_range(xp: Any, indices: Any, shape: Shape) -> Any:
    """For each coordinate in [axes, entries]."""
    indices = indices.astype("int64", copy=False)
    return (indices >= 0) & (indices < xp.asarray(shape, "int64")[:, None])


def sort_keys(xp: Any, keys: Any) -> tuple[Any, Any]:
    """The stable order of non-negative int64 keys, and whether each key in that order differs from the one before."""
    bits = len(keys).bit_length()
    if len(keys) and int(keys.max()) < 1 << 63 - bits:
        # Sorting plain numbers is several times as fast as sorting by them.
        packed = xp.sort(keys << bits | xp.arange(len(keys)))
        order, keys = packed & (1 << bits) - 1, packed >> bits
    else:
        order = xp.argsort(keys, kind="stable")
        keys = keys[order]
    return order, xp.concatenate([xp.ones(len(keys[:1]), bool), keys[1:] != keys[:-1]])


def sum_runs(xp: Any, values: Any, firsts: Any) -> Any:
    """Of each run that starts where `firsts` is set: in pairs, and so in the same order on every device."""
    while len(starts := xp.flatnonzero(firsts)) < len(firsts):
        odd = (xp.arange(len(firsts)) - starts[firsts.cumsum() - 1]) % 2 == 1
        seconds = xp.flatnonzero(odd)
        with np.errstate(over="ignore", invalid="ignore"):
            values[seconds - 1] += values[seconds]
        values, firsts = values[~odd], firsts[~odd]
    return values


def range_error(xp: Any, name: str, indices: Any, shape: Shape) -> DomainError:
    """For the first entry of `indices[axes, entries]` that is out of range."""
    entry, axis = (int(i) for i in xp.argwhere(~in_range(xp, indices, shape).T)[0])
    allowed = "0 or more" if shape[axis] >= 2**63 - 1 else f"0 or more and under {shape[axis]}"
    where = f"entry {entry}" + f" on axis {axis}" * (len(shape) > 1)
    return DomainError(f"{name} must be {allowed}, got {indices[axis, entry]} for {where}", (entry,))


def offsets_error(xp: Any, name: str, offsets: Any, entries: int, ragged: bool) -> DomainError | None:
    """For the first fault in `offsets[matrices, rows + 1]`. Unless `ragged`, the matrices are equally full."""
    matrices, length = offsets.shape
    wrong = xp.concatenate([offsets[:, :1] != 0, offsets[:, 1:] < offsets[:, :-1]], axis=1)
    if not ragged:
        wrong[:, -1] |= offsets[:, -1].astype("int64") != entries // matrices
    for matrix, row in xp.argwhere(wrong)[:1].tolist():
        value, where = offsets[matrix, row], f"position {row}" + f" of matrix {matrix}" * (matrices > 1)
        if row == 0 and value != 0:
            problem = "start at 0, got"
        elif row and value < offsets[matrix, row - 1]:
            problem = f"not fall, got {offsets[matrix, row - 1]} and then"
        else:
            problem = f"end at the number of entries, {entries // matrices}, got"
        return DomainError(f"{name} must {problem} {value} at {where}", (matrix, row)[matrices == 1 :])
    if (total := sum(offsets[:, -1].tolist())) != entries:
        problem = f"{name} must count the {entries} entries, but its matrices end at offsets that sum to {total}"
        return DomainError(problem, (matrices - 1, length - 1))
    return None
