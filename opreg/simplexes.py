"""Specs for ops that divide a whole among a row's classes. Their kernels run samplers as stages."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

from opreg.arithmetic.precision import Kit
from opreg.dtypes import FLOAT32, FLOAT64, INT32, INT64, NUMBERS, DType
from opreg.errors import SpecError
from opreg.rows import RowDraw
from opreg.samplers import Sampler
from opreg.softmaxes import RealValued
from opreg.spec import Output
from opreg.tensor import Shape, broadcast


class PerClass(Sampler):
    """A draw for each class of some rows, which its last input holds. `size` and `region` are of their batch."""

    def whole_size(self) -> Shape:
        *_, rows = self.operands().values()
        return rows.shape if self.size is None else (*self.size, *rows.shape[-1:])

    def adapt(self, out: Output | None, key_shape: Shape) -> Self:
        return super().adapt(out and Output(out.dtype, out.shape[:-1]), ())


class _Shares(RowDraw):
    @property
    def positions_per_row(self) -> int:
        return self.width

    def checked_shape(self) -> Shape:
        batch = self.checked_batch()
        if not self.width and all(batch):
            raise SpecError(f"{next(iter(self.rows()))}: has no classes to share among, in shape {self.source.shape}")
        return self.with_classes(batch)

    def adapt(self, out: Output | None, key_shape: Shape) -> Self:
        if out is None:
            return self.fit(None, key_shape)
        return self.with_defaults(dtype=out.dtype).fit(out.shape[:-1], key_shape)


class Codes(Kit):
    """How a `Normalised` op reads its variates, which are floats that rise with the weights that they stand for."""

    def __init__(self, usable: Callable[[float], bool], weight: Callable[[float, float], float]) -> None:
        self.usable = usable
        """Whether a row with this highest code has shares. NaN comes as inf."""
        self.weight = weight
        """(code, the row's highest) -> a weight, which for the highest is from 1 to under 2."""


class Normalised(_Shares, RealValued):
    """Each class draws a variate, and gets its share of the row's total."""

    variates: ClassVar[type[PerClass]]
    codes: ClassVar[Codes]

    @property
    def code_dtype(self) -> DType:
        return FLOAT64 if self.result_dtype is FLOAT64 else FLOAT32

    def infer(self) -> Output:
        return Output(self.result_dtype, self.checked_shape())


class Split(_Shares):
    """A row's one setting is a count, which is split between two halves of its weights, and so on down to classes."""

    kernel_dtypes: ClassVar[tuple[DType, ...]] = NUMBERS
    differentiable = False
    splitter: ClassVar[type[Sampler]]
    """From a count and a share to the second half's count. A share with its sign set is the first half's instead."""

    def own_batch(self) -> Shape:
        (count,), batch = self.settings().values(), super().own_batch()
        return broadcast((count.shape, batch)) or batch

    def infer(self) -> Output:
        if (self.dtype or INT64) not in NUMBERS:
            raise SpecError(f"dtype: expected an integer or float dtype, got {self.dtype}")
        return Output(self.dtype or INT64, self.checked_shape())

    def may_overflow(self, numbers: Mapping[str, Any]) -> bool:
        return any(count >= 1 << self.infer().dtype.digits for count in numbers.values())

    def narrow(self) -> Self:
        return self.with_defaults(dtype=INT32)

    def row_complaint(self, row: Any) -> str | None:
        name = next(iter(self.rows()))
        for index in (~((row >= 0) & (row < float("inf")))).nonzero()[0][:1]:
            return f"{name} must be finite and not negative, got {row[index]} for class {index}"
        if not row.any():
            return f"{name} must leave a class possible, got 0.0 for every class"
        return f"{self.dtype} cannot hold a count drawn; pass a wider dtype= (in JAX, with jax_enable_x64 on)"
