"""What an opened file is, whatever its format."""

import contextlib
import itertools
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from opreg.draws import window_of
from opreg.dtypes import DType
from opreg.errors import SpecError
from opreg.sparse.containers import COO, CSR
from opreg.tensor import Shape
from opreg.wording import brief

HostArray = np.ndarray[Any, Any]
Region = tuple[slice, ...]
Reader = Callable[[Region], HostArray]
"""Takes a slice for every axis, each with its start and stop."""
LAYOUTS: Mapping[str, type[CSR | COO]] = {"csr": CSR, "coo": COO}
SLAB_BYTES = 32 << 20
BLOCK_ELEMENTS = 1 << 18


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns what goes wrong with a file into a SpecError that names it."""
    try:
        yield
    except OSError as error:
        raise SpecError(f"{path} cannot be read: {error.strerror or error}") from None
    except (EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise SpecError(f"{path} is cut short or damaged ({error or 'it ends early'}); copy or save it again") from None
    except MemoryError:
        raise SpecError(f"{path} describes an array that does not fit in memory") from None
    except (ValueError, RuntimeError) as error:
        named = isinstance(error, SpecError) and str(error).startswith(str(path))
        raise SpecError(str(error) if named else f"{path}: {error}") from None


@dataclass(frozen=True)
class File:
    """A file as it was when opened. A run that reads it in parts must not mix two versions."""

    path: Path
    size: int
    modified: int

    @classmethod
    def at(cls, path: Path) -> Self:
        status = path.stat()
        return cls(path.absolute(), status.st_size, status.st_mtime_ns)

    def require_unchanged(self) -> None:
        if self.at(self.path) != self:
            raise SpecError("has changed since it was opened; open it again")


@dataclass(frozen=True)
class DenseInput:
    """An array that has not been read yet."""

    path: Path
    dtype: DType
    shape: Shape

    def reader(self) -> contextlib.AbstractContextManager[Reader]:
        raise NotImplementedError

    def read(self, region: slice | Sequence[slice] = ()) -> HostArray:
        """A new C-contiguous NumPy array. Slices have step 1, and axes that have none are taken whole."""
        parts = tuple(region) if isinstance(region, Sequence) else (region,)
        if not all(isinstance(part, slice) and part.step in (None, 1) for part in parts):
            raise SpecError(f"region: expected slices with step 1, as in numpy.s_[2:4, :]; got {brief(region)}")
        starts, lengths = window_of(parts, self.shape)
        with reading(self.path), self.reader() as read:
            return self._as_declared(read(tuple(slice(a, a + n) for a, n in zip(starts, lengths, strict=True))))

    def slabs(self) -> Iterator[HostArray]:
        with reading(self.path), self.reader() as read:
            for region in _slabs(self.shape, SLAB_BYTES // self.dtype.itemsize):
                yield self._as_declared(read(region))

    def _as_declared(self, stored: HostArray) -> HostArray:
        return np.asarray(stored, self.dtype.numpy, order="C")


@dataclass(frozen=True)
class LoadedArray(DenseInput):
    """A part of a file that had to be read whole."""

    values: HostArray

    @contextlib.contextmanager
    def reader(self) -> Iterator[Reader]:
        yield lambda region: np.array(self.values[region])


@dataclass(frozen=True)
class SparseInput:
    """A sparse array that has not been read yet."""

    path: Path
    dtype: DType
    shape: Shape
    layout: str
    max_entries: int
    """From the header. Duplicates, and the diagonal of a symmetric matrix, make the true count smaller."""
    distinct: bool

    @property
    def parts(self) -> Mapping[str, DenseInput]:
        """By the names that `opreg.CSR` or `opreg.COO` gives them."""
        raise NotImplementedError

    def read(self) -> CSR | COO:
        parts = {name: part.read() for name, part in self.parts.items()}
        return LAYOUTS[self.layout](**parts, shape=self.shape, distinct=self.distinct)


def _slabs(shape: Shape, most: int) -> Iterator[Region]:
    """Regions of at most this many elements, which follow one another in C order."""
    whole = tuple(slice(0, n) for n in shape)
    if math.prod(shape) <= most:
        yield whole
        return
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most)
    step, length = most // math.prod(shape[axis + 1 :]), shape[axis]
    for *outer, start in itertools.product(*map(range, shape[:axis]), range(0, length, step)):
        yield *(slice(i, i + 1) for i in outer), slice(start, min(start + step, length)), *whole[axis + 1 :]


def blocks(array: HostArray | DenseInput) -> Iterator[HostArray]:
    """The elements in C order, as flat pieces of bounded size. None is empty."""
    slabs = array.slabs() if isinstance(array, DenseInput) else (array[r] for r in _slabs(array.shape, BLOCK_ELEMENTS))
    for slab in slabs:
        flat = np.ravel(slab)
        for start in range(0, flat.size, BLOCK_ELEMENTS):
            yield flat[start : start + BLOCK_ELEMENTS]
