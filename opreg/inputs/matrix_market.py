"""NIST's Matrix Market format.

NumPy parses the numbers. SciPy's reader stops at the first character that it does not know, so it takes 1,5 for 1
and 1.5D+02 for 1.5.
"""

import contextlib
import functools
import gzip
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Self

import numpy as np

from opreg.dtypes import FLOAT32, FLOAT64, INT64, DType
from opreg.errors import SpecError
from opreg.inputs.handles import DenseInput, File, HostArray, Reader, SparseInput
from opreg.inputs.matrices import Entries, Matrix, as_indices, require_sides
from opreg.wording import brief

MAX_LINE = 1 << 20
_FIELDS = {"real": FLOAT64, "double": FLOAT64, "integer": INT64, "pattern": FLOAT32}
_MIRRORS = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}


def _text(file: File) -> IO[str]:
    opener = gzip.open if file.path.suffix.lower() == ".gz" else open
    # Only comments may hold anything but ASCII.
    return opener(file.path, "rt", encoding="utf-8-sig", errors="replace")


def _lines(stream: IO[str]) -> Iterator[str]:
    for line in iter(lambda: stream.readline(MAX_LINE), ""):
        if len(line) == MAX_LINE:
            raise SpecError(f"has a line of over {MAX_LINE} characters, so it is not a Matrix Market file")
        if line.strip():
            yield line.strip()


@dataclass(frozen=True)
class _Header:
    sparse: bool
    field: str
    mirror: int
    """The factor on an entry's image across the diagonal, or 0 if it has none."""
    shape: tuple[int, int]
    count: int

    @classmethod
    def parse(cls, stream: IO[str]) -> Self:
        lines = _lines(stream)
        banner = next(lines, "")
        match banner.lower().lstrip("% ").split():
            case ["matrixmarket", "matrix", "coordinate" | "array" as form, field, symmetry] if symmetry in _MIRRORS:
                sparse, mirror = form == "coordinate", _MIRRORS[symmetry]
            case _:
                raise SpecError(
                    f"expected a first line like '%%MatrixMarket matrix coordinate real general', got {banner[:80]!r}"
                )
        if field not in _FIELDS or (field == "pattern" and not sparse):
            raise SpecError(f"expected real or integer values, or a coordinate pattern; got {brief(field)}")
        line = next((line for line in lines if not line.startswith("%")), "")
        sizes = line.partition("%")[0].split()
        if len(sizes) != 2 + sparse or not all(re.fullmatch("[0-9]{1,18}", size) for size in sizes):
            expected = "rows, columns and entries" if sparse else "rows and columns"
            raise SpecError(f"expected the numbers of {expected} after the comments, got {line[:80]!r}")
        rows, cols, *entries = map(int, sizes)
        require_sides((rows, cols))
        if mirror and rows != cols:
            raise SpecError(f"is {symmetry}, but has {rows} rows and {cols} columns")
        count = entries[0] if sparse else rows * (rows + mirror) // 2 if mirror else rows * cols
        return cls(sparse, field, mirror, (rows, cols), count)

    @property
    def dtype(self) -> DType:
        return _FIELDS[self.field]

    def table(self, file: File) -> HostArray:
        """The entries, with the fields `row`, `column` and `value` where the file has them."""
        # Indices are read as floats because numpy.savetxt and MATLAB write them so.
        columns = [("row", "f8"), ("column", "f8")] * self.sparse + [("value", self.dtype.name)] * (
            self.field != "pattern"
        )
        file.require_unchanged()
        with _text(file) as stream, warnings.catch_warnings(action="error", category=DeprecationWarning):
            warnings.simplefilter("ignore", UserWarning)  # About a matrix with no entries.
            self.parse(stream)
            try:
                table = np.loadtxt(stream, columns, comments="%", ndmin=1)
            except ValueError as error:
                expected = ", ".join(name for name, _ in columns)
                problem = str(error).partition("; use `usecols`")[0].rstrip(".")
                raise SpecError(
                    f"each entry of this {self.field} matrix must be a line of {expected}, with spaces between them "
                    f"and numbers like 12 or 1.5e-3; but among the entries, {problem}"
                ) from None
        if len(table) != self.count:
            cause = "is cut short" if len(table) < self.count else "has a wrong header"
            raise SpecError(f"{cause}: the header gives {self.count} entries, but there are {len(table)}")
        return table


@dataclass(frozen=True)
class _Coordinates(Matrix):
    file: File
    header: _Header

    def entries(self) -> Entries:
        table = self.header.table(self.file)
        rows = as_indices(table["row"], "row", self.shape[0], first=1)
        cols = as_indices(table["column"], "column", self.shape[1], first=1)
        values = np.ones(len(table), self.dtype.numpy) if self.header.field == "pattern" else table["value"].copy()
        if not self.header.mirror:
            return rows, cols, values
        side, below, above, off = self.shape[0], rows > cols, rows < cols, rows != cols
        images = (cols * side + rows)[above]
        for place in images[np.isin(images, (rows * side + cols)[below])][:1]:
            row, col = place // side + 1, place % side + 1
            raise SpecError(
                f"has both ({row}, {col}) and ({col}, {row}), but its header says that each implies the other; "
                "keep one triangle, or end the first line with 'general'"
            )
        return np.r_[rows, cols[off]], np.r_[cols, rows[off]], np.r_[values, self.header.mirror * values[off]]


@dataclass(frozen=True)
class _Columns(DenseInput):
    """Text cannot be read from the middle, so the first read parses all of it."""

    file: File
    header: _Header

    @functools.cached_property
    def _values(self) -> HostArray:
        values, mirror = self.header.table(self.file)["value"], self.header.mirror
        if not mirror:
            return values.reshape(self.shape, order="F")
        matrix = np.zeros(self.shape, values.dtype)
        cols, rows = np.triu_indices(len(matrix), 1 if mirror < 0 else 0)
        matrix[cols, rows], matrix[rows, cols] = mirror * values, values
        return matrix

    @contextlib.contextmanager
    def reader(self) -> Iterator[Reader]:
        yield lambda region: self._values[region].copy()


def open_matrix_market(file: File) -> DenseInput | SparseInput:
    with _text(file) as stream:
        header = _Header.parse(stream)
    if not header.sparse:
        return _Columns(file.path, header.dtype, header.shape, file, header)
    most = header.count * (2 if header.mirror else 1)
    return _Coordinates(file.path, header.dtype, header.shape, "csr", most, True, file, header)
