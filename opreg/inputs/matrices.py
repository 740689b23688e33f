"""Sparse matrices that other programs wrote, brought to one form: CSR, sorted, with duplicates summed."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from opreg.dtypes import as_dtype
from opreg.errors import SpecError
from opreg.inputs.containers import Npz
from opreg.inputs.handles import DenseInput, HostArray, LoadedArray, SparseInput, reading
from opreg.tensor import Shape

Entries = tuple[HostArray, HostArray, HostArray]
"""Rows and columns, as int64 from 0, and values."""
MAX_SIDE = 2**31 - 1
_SCIPY_PARTS = {
    "csr": ("indptr", "indices", "data"),
    "csc": ("indptr", "indices", "data"),
    "coo": ("row", "col", "data"),
}


def require_sides(shape: Shape) -> None:
    if len(shape) != 2 or not all(0 <= side <= MAX_SIDE for side in shape):
        raise SpecError(f"expected a matrix with at most 2^31 - 1 rows and columns, got shape {shape}")


def as_indices(numbers: HostArray, what: str, count: int, first: int = 0) -> HostArray:
    """As int64 from 0, given that the file counts `count` of them from `first`."""
    valid = (numbers >= first) & (numbers < first + count) & (np.floor(numbers) == numbers)
    for entry in np.flatnonzero(~valid)[:1]:
        raise SpecError(
            f"entry {entry + first} is in {what} {numbers[entry]:.15g}, "
            f"but {what}s are whole numbers from {first} to {first + count - 1}"
        )
    return numbers.astype(np.int64) - first


@dataclass(frozen=True)
class Matrix(SparseInput):
    def entries(self) -> Entries:
        raise NotImplementedError

    @functools.cached_property
    def parts(self) -> Mapping[str, DenseInput]:
        with reading(self.path):
            parts = _compressed(*self.entries(), self.shape)
        return {name: LoadedArray(self.path, as_dtype(part.dtype), part.shape, part) for name, part in parts.items()}


def _compressed(rows: HostArray, cols: HostArray, values: HostArray, shape: Shape) -> dict[str, HostArray]:
    places = rows * shape[1] + cols
    if np.any(places[1:] <= places[:-1]):
        order = np.argsort(places, kind="stable")
        firsts = np.flatnonzero(np.diff(places[order], prepend=-1))
        values = np.add.reduceat(values[order], firsts, dtype=values.dtype)
        rows, cols = rows[order[firsts]], cols[order[firsts]]
    crows = np.zeros(shape[0] + 1, np.int64)
    np.cumsum(np.bincount(rows, minlength=shape[0]), out=crows[1:])
    return {"crows": crows, "cols": cols, "values": values}


@dataclass(frozen=True)
class SciPyMatrix(Matrix):
    """From scipy.sparse.save_npz."""

    format: str
    stored: tuple[DenseInput, ...]

    def entries(self) -> Entries:
        major, minor, values = (part.read() for part in self.stored)
        if self.format != "coo":
            lines, lengths = self.shape[self.format == "csc"], np.diff(major.astype(np.int64))
            if len(major) != lines + 1 or major[0] or major[-1] != len(values) or np.any(lengths < 0):
                raise SpecError(f"indptr must be {lines + 1} offsets that rise from 0 to {len(values)}")
            major = np.repeat(np.arange(lines), lengths.astype(np.intp))
        if not len(major) == len(minor) == len(values):
            raise SpecError(f"has {len(values)} values, but not as many indices")
        rows, cols = (minor, major) if self.format == "csc" else (major, minor)
        return as_indices(rows, "row", self.shape[0]), as_indices(cols, "column", self.shape[1]), values


def scipy_matrix(archive: Npz) -> SciPyMatrix | None:
    if not {"format", "shape", "data"} <= {*archive.names} or not (form := archive.text("format")):
        return None
    if form not in _SCIPY_PARTS or not {*_SCIPY_PARTS[form]} <= {*archive.names}:
        raise SpecError(f"holds a SciPy array in format {form!r}; save matrix.tocsr() instead")
    sides, *stored = map(archive.array, ("shape", *_SCIPY_PARTS[form]))
    if any(len(part.shape) != 1 for part in (sides, *stored)) or sides.dtype.kind != "int":
        raise SpecError("is not as scipy.sparse.save_npz writes it; save it again")
    shape, values = tuple(sides.read().tolist()), stored[-1]
    require_sides(shape)
    return SciPyMatrix(values.path, values.dtype, shape, "csr", values.shape[0], True, form, tuple(stored))
