"""Specs for ops that sweep each row for a few totals, and then map every element. Both backends run these sweeps."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar, Self

from opreg.draws import ResultType, Whole
from opreg.dtypes import FLOATS, DType, promote
from opreg.errors import SpecError
from opreg.rows import RowOp, axis_from_end
from opreg.spec import OpSpec, Output
from opreg.tensor import Shape

SCALE, REFERENCE, PEAK, TOTAL, EXTRA = range(5)
Totals = tuple[Any, Any, Any, Any, Any]
"""What is known of a row, by the slots above. SCALE comes from its settings, and each of the others from a sweep."""
Element = tuple[Any, float, float, int]
"""What the last sweep left of the first input; the second input; the noise; the int32 index in the row."""


class Total(Enum):
    LARGEST_INPUT = auto()
    """The sweep runs at the input's precision, where that is higher than the result's."""
    LARGEST = auto()
    LARGEST_INDEX = auto()
    SUM = auto()


@dataclass(frozen=True)
class Sweep:
    step: Callable[[Element, Totals], tuple[Any, Any]]
    """Gives what the next sweep gets of the element, and its term of the total."""
    total: Total
    slot: int
    rebase: Callable[[Totals, Totals], Any]
    """For a row that is swept in pieces: from a piece's totals and the row's so far, to the piece's term."""
    noisy: bool = False
    """It reads the noise."""
    settles: bool = False
    """The next sweeps need the whole row's total, and a piece's will not do."""


@dataclass(frozen=True)
class RowLaw:
    sweeps: tuple[Sweep, ...]
    result: Callable[[Element, Totals], float]
    padding: float
    """A value of the first input that changes no total."""
    noise: Callable[[int], float] | None = None
    """From a random word."""
    scale: Callable[[float], float] | None = None
    """From the op's one setting."""


class RealValued(OpSpec):
    """Its result has a float `dtype`: by default that of `out`, else the promoted one of its float tensors."""

    kernel_dtypes: ClassVar[tuple[DType, ...]] = FLOATS
    dtype: ResultType = None

    @property
    def result_dtype(self) -> DType:
        if self.dtype not in (None, *FLOATS):
            raise SpecError(f"dtype: expected one of {', '.join(map(str, FLOATS))}, got {self.dtype}")
        tensors = (operand for operand in self.operands().values() if not operand.literal)
        return self.dtype or promote({operand.dtype for operand in tensors if operand.dtype.kind == "float"})

    def adapt(self, out: Output | None, key_shape: Shape) -> Self:
        return self if out is None else self.with_defaults(dtype=out.dtype)


class SoftmaxLike(RealValued, RowOp):
    """Give it a `law`, and every built-in backend runs it."""

    axis: Whole = -1

    def law(self) -> RowLaw:
        """The arithmetic. It may depend on the attributes, but not on shapes or dtypes."""
        raise NotImplementedError(f"{type(self).__name__} must define law()")

    @property
    def class_axis(self) -> int:
        return axis_from_end(self.axis, self.source.shape)

    def infer(self) -> Output:
        batch = self.checked_batch()
        if not self.source.shape and batch:
            raise SpecError("a 0-d input has no axis of classes, and so makes no batch; give it one with reshape(1)")
        return Output(self.result_dtype, self.with_classes(batch))
