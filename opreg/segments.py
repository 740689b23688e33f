"""Specs for ops that sum up each segment of a list of entries, and then map every entry."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from math import inf, nan
from typing import Annotated, ClassVar

from pydantic import PlainValidator

from opreg.arithmetic.precision import Kit
from opreg.draws import Count, Whole, as_shape
from opreg.dtypes import INTEGERS
from opreg.errors import SpecError
from opreg.rows import axis_from_end
from opreg.softmaxes import RealValued, SoftmaxLike
from opreg.spec import Input, Operand, Output
from opreg.tensor import Shape

Summary = tuple[float, float]
"""What is known of some entries of one segment: a peak, and a total."""
SPOILT = (inf, nan)
"""The summary of entries whose structure is broken."""
MAX_ENTRIES = 2**40
_LINE = Input(INTEGERS, min_rank=1, max_rank=1)


@dataclass(frozen=True)
class SegmentLaw(Kit):
    """An entry is two values: of the first input, and of the second if there is one."""

    alone: Callable[[float, float], Summary]
    join: Callable[[Summary, Summary], Summary]
    result: Callable[[float, float, Summary], float]
    weigh: Callable[[Summary, float], float]
    """(summary, a peak that is no lower) -> its total, relative to that peak."""
    peaked: bool
    """Otherwise every peak is 0."""
    padding: float
    """A first value that changes no summary."""
    bound: Callable[[Summary], float]
    """Of one entry, and never NaN. Entries that arrive in no order are scaled by their segment's largest."""
    fraction: Callable[[Summary, float], float]
    """(one entry, the largest bound) -> its term, from -1 to 1."""
    settle: Callable[[float, float], Summary]
    """(the largest bound, the sum of the terms)."""
    plain_term: Callable[[Summary], float]
    """One float32 entry's term with no scaling: inf where that overflows, and 2^-126 where it underflows."""
    plain_result: Callable[[float, float, Summary], float]
    """Given (0, the sum of those). Any term that is not 0 is then from 2^-97 to 2^64 in size."""


class Segmented(RealValued):
    """Its values have a leading axis of entries. Each place along their other axes, a head, is a separate problem."""

    law: ClassVar[SegmentLaw]
    value_inputs: ClassVar[tuple[str, ...]]
    """One or two names, in the law's order."""

    @property
    def source(self) -> Operand:
        operand: Operand = getattr(self, self.value_inputs[0])
        return operand

    @property
    def entry_rank(self) -> int:
        """How many of the values' leading axes count entries."""
        return 1

    @property
    def entries(self) -> int:
        return math.prod(self.source.shape[: self.entry_rank])

    def check_structure(self) -> None:
        raise NotImplementedError

    def infer(self) -> Output:
        first, *others = self.value_inputs
        for name in others:
            if (shape := getattr(self, name).shape) != self.source.shape:
                raise SpecError(f"{name}: expected the shape of {first}, {self.source.shape}, got {shape}")
        if self.entries > MAX_ENTRIES:
            raise SpecError(f"{first}: expected at most 2^40 entries, got {self.entries}")
        self.check_structure()
        return Output(self.result_dtype, self.source.shape)

    def require_entries(self, name: str, shape: Shape) -> None:
        if shape != self.source.shape[: len(shape)]:
            raise SpecError(
                f"{name} has entries in shape {shape}, but {self.value_inputs[0]} has shape {self.source.shape}; "
                "each entry needs one of each"
            )


class OnEdges(Segmented):
    """Segments are given by each entry's `index`, or by the offsets in `ptr`.

    A Grouping gives a `ptr` into an `order` of the entries. An `index` beside those says the same, for a kernel
    to use if that is quicker.
    """

    index: Annotated[Operand | None, _LINE] = None
    ptr: Annotated[Operand | None, _LINE] = None
    order: Annotated[Operand | None, _LINE] = None
    num_segments: Count | None = None

    def check_structure(self) -> None:
        if self.order and not self.ptr:
            raise SpecError("order: needs ptr=")
        if (self.index is None) == (self.ptr is None) and not self.order:
            raise SpecError(f"expected index= or ptr=, got {'both' if self.index else 'neither'}")
        for name, operand in ("index", self.index), ("order", self.order):
            if operand:
                self.require_entries(name, operand.shape)
        if self.ptr and self.ptr.shape == (0,):
            raise SpecError("ptr: expected one more offset than there are segments, got none; it starts with 0")
        if self.ptr and self.num_segments not in (None, self.ptr.shape[0] - 1):
            raise SpecError(f"ptr: {self.num_segments} segments need one more offset, got {self.ptr.shape[0]}")


class OnSparse(Segmented):
    """The parts of a sparse array. Its values' heads are the array's last, dense axes."""

    along_dense: ClassVar[type[SoftmaxLike]]
    """The same op for an `axis` among those."""
    shape: Annotated[Shape, PlainValidator(as_shape)]
    axis: Whole = -1
    distinct: bool = False
    """The caller vouches that no coordinate repeats. Otherwise they must be in row-major order, which shows it."""

    @property
    def sparse_shape(self) -> Shape:
        return self.shape[: len(self.shape) - len(self.source.shape) + self.entry_rank]

    @property
    def sparse_axis(self) -> int | None:
        axis = len(self.shape) + axis_from_end(self.axis, self.shape)
        return axis if axis < len(self.sparse_shape) else None

    def dense_call(self) -> SoftmaxLike:
        """Its inputs are this op's first, in the same order."""
        operands = dict(zip(self.along_dense.inputs(), self.operands().values(), strict=False))
        return self.along_dense.parse({**operands, "axis": axis_from_end(self.axis, self.shape), "dtype": self.dtype})

    def check_shape(self, least_rank: int) -> None:
        dense = self.source.shape[self.entry_rank :]
        if len(self.shape) < least_rank + len(dense) or self.shape[len(self.shape) - len(dense) :] != dense:
            raise SpecError(
                f"shape: expected {least_rank} or more sparse sizes and then the values' dense shape {dense}, "
                f"got {self.shape}"
            )
        if math.prod(max(size, 1) for size in self.sparse_shape) >= 2**63:
            raise SpecError(f"shape: the sparse sizes must multiply to less than 2^63, got {self.sparse_shape}")
        axis_from_end(self.axis, self.shape)


class OnCsr(OnSparse):
    """Each matrix's `crows` starts at 0. `cols` is flat, or has the batch's axes if the matrices are equally full."""

    layout = "csr"
    crows: Annotated[Operand, Input(INTEGERS, min_rank=1)]
    cols: Annotated[Operand, Input(INTEGERS, min_rank=1)]

    @property
    def entry_rank(self) -> int:
        return len(self.cols.shape)

    def check_structure(self) -> None:
        self.require_entries("cols", self.cols.shape)
        self.check_shape(2)
        batch, offsets = self.sparse_shape[:-2], self.sparse_shape[-2] + 1
        allowed = dict.fromkeys([(*batch, offsets), (math.prod(batch) * offsets,)])
        if self.crows.shape not in allowed:
            expected = " or ".join(map(str, allowed))
            raise SpecError(f"crows: expected shape {expected} for an array of {self.shape}, got {self.crows.shape}")
        if self.cols.shape[:-1] not in ((), batch):
            raise SpecError(f"cols: expected one axis, or those of the batch {batch} before it; got {self.cols.shape}")
        if self.entries and not math.prod(batch):
            raise SpecError(f"cols: an array of {self.shape} has no matrices, and so no entries; got {self.entries}")


class OnCoo(OnSparse):
    layout = "coo"
    indices: Annotated[Operand, Input(INTEGERS, min_rank=2, max_rank=2)]

    def check_structure(self) -> None:
        self.require_entries("indices", self.indices.shape[1:])
        self.check_shape(1)
        if self.indices.shape[0] != len(self.sparse_shape):
            raise SpecError(
                f"indices: expected a row for each sparse axis of {self.sparse_shape}, got shape {self.indices.shape}"
            )
