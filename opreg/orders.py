"""Specs for ops that put things in a random order."""

from typing import ClassVar, Self

from opreg.draws import Count, RandomOp, Region, ResultType, Whole, require_indices, require_positions, window_of
from opreg.dtypes import BY_NAME, INT32, INT64, NUMBERS, DType
from opreg.errors import SpecError
from opreg.rows import axis_from_end
from opreg.spec import Operand, Output
from opreg.tensor import Shape

ANY_DTYPE = tuple(BY_NAME.values())


class Ordering(RandomOp):
    """A slice of the permutation of `n` things, for each key."""

    stream = "permutation"
    kernel_dtypes: ClassVar[tuple[DType, ...]] = NUMBERS
    differentiable = False
    n: Count
    region: Region = None
    dtype: ResultType = None
    _key_shape: Shape = ()

    def window(self) -> tuple[int, int]:
        """The first position, and how many."""
        (start,), (length,) = window_of(self.region or (), (self.n,))
        return start, length

    def infer(self) -> Output:
        require_positions((self.n,))
        require_indices(self.dtype or INT64, self.n - 1)
        return Output(self.dtype or INT64, (*self._key_shape, self.window()[1]))

    def adapt(self, out: Output | None, key_shape: Shape) -> Self:
        adapted = self.with_defaults(dtype=out and out.dtype)
        adapted._key_shape = key_shape
        return adapted

    def narrow(self) -> Self:
        return self.with_defaults(dtype=INT32)


class Reordering(RandomOp):
    """Its one input, with an axis in the order of `Ordering`'s permutation or of the inverse."""

    stream = "permutation"
    kernel_dtypes: ClassVar[tuple[DType, ...]] = ANY_DTYPE
    inverse: ClassVar[bool] = False
    axis: Whole = 0
    _key_shape: Shape = ()

    @property
    def source(self) -> Operand:
        return next(iter(self.operands().values()))

    @property
    def moved_axis(self) -> int:
        return len(self.source.shape) + axis_from_end(self.axis, self.source.shape)

    @property
    def length(self) -> int:
        return self.source.shape[self.moved_axis]

    @property
    def order_shape(self) -> Shape:
        return *self._key_shape, self.length

    def reordered(self) -> Output:
        require_positions((self.length,))
        if len(self._key_shape) > self.moved_axis:
            raise SpecError(
                f"rng: each key orders the whole of axis {self.moved_axis}, so the Key may have {self.moved_axis} "
                f"axes; got shape {self._key_shape}"
            )
        return Output(self.source.dtype, self.source.shape)

    def adapt(self, out: Output | None, key_shape: Shape) -> Self:
        adapted = self.model_copy()
        adapted._key_shape = key_shape
        return adapted
