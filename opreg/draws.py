"""The arguments that every sampling op shares: `size`, `region` and `dtype`."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, ClassVar, TypedDict

from pydantic import PlainValidator

from opreg.arithmetic.philox import POSITION_BITS
from opreg.dtypes import NUMBERS, DType, as_dtype
from opreg.errors import PluginError, SpecError
from opreg.generator import Generator
from opreg.key import Key
from opreg.spec import OpSpec
from opreg.streams import first_subsequence
from opreg.tensor import Shape
from opreg.wording import brief

MAX_RANK = 32
Array = Any
"""A tensor of any framework. As a parameter, also a Python number or list."""


class Options(TypedDict, total=False):
    """The keywords of every op; docs/ops.md describes them."""

    like: Array
    device: object
    out: Array
    backend: str | None
    check: bool


class RandomOptions(Options, total=False):
    rng: Generator | Key | int | None


class DrawOptions(RandomOptions, total=False):
    size: int | Sequence[int] | None
    region: slice | Sequence[slice] | None
    dtype: object


def _whole(value: Any) -> int:
    return int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)


def _as_whole(value: Any) -> int:
    try:
        return _whole(value)
    except TypeError:
        raise ValueError(f"expected a whole number, got {brief(value)}") from None


def _as_count(value: Any) -> int:
    if (count := _as_whole(value)) < 0:
        raise ValueError(f"expected 0 or more, got {brief(value)}")
    return count


def as_shape(value: Any) -> Shape:
    sizes = value if isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1 else [value]
    if len(sizes) > MAX_RANK:
        raise ValueError(f"expected at most {MAX_RANK} dimensions, got {len(sizes)}")
    try:
        shape = tuple(map(_whole, sizes))
    except TypeError:
        shape = (-1,)
    if any(size < 0 for size in shape):
        raise ValueError(f"expected a whole number of 0 or more, or a sequence of them, got {brief(value)}")
    return shape


def _as_region(value: Any) -> tuple[slice, ...] | None:
    if value is None:
        return None
    parts = tuple(value) if isinstance(value, list | tuple) else (value,)
    try:
        if all(isinstance(part, slice) and part.indices(0)[2] == 1 for part in parts):
            return parts
    except (TypeError, ValueError):
        pass
    raise ValueError(f"expected slices of integers with step 1, as in numpy.s_[2:4, :]; got {brief(value)}")


Region = Annotated[Any, PlainValidator(_as_region)]
ResultType = Annotated[DType | None, PlainValidator(lambda value: None if value is None else as_dtype(value))]
Whole = Annotated[int, PlainValidator(_as_whole)]
Count = Annotated[int, PlainValidator(_as_count)]


def require_positions(size: Shape) -> None:
    if math.prod(max(n, 1) for n in size) > 2**POSITION_BITS:
        raise SpecError(f"size: a draw holds at most 2^{POSITION_BITS} elements, got {brief(size)}; split it by key")


def window_of(region: Sequence[slice], size: Shape) -> tuple[Shape, Shape]:
    if len(region) > len(size):
        raise SpecError(f"region: has {len(region)} slices, but size {size} has {len(size)} dimensions")
    spans = [range(n)[region[axis]] if axis < len(region) else range(n) for axis, n in enumerate(size)]
    return tuple(span.start for span in spans), tuple(map(len, spans))


def require_indices(dtype: DType, largest: int) -> None:
    if dtype not in NUMBERS or largest > min(dtype.largest, 2**dtype.digits):
        raise SpecError(f"dtype: {dtype} cannot hold every index up to {largest} exactly; pass a wider one")


class RandomOp(OpSpec):
    """An op with a random stream of its own."""

    random = True
    stream: ClassVar[str | None] = None
    """The name of its random stream; by default, the op's name."""

    @classmethod
    def stream_name(cls) -> str:
        return cls.stream or cls.name

    @classmethod
    def check_beside(cls, others: Iterable[type[OpSpec]]) -> None:
        super().check_beside(others)
        ours = cls.stream_name()
        for theirs in (other.stream_name() for other in others if issubclass(other, RandomOp)):
            if theirs != ours and first_subsequence(theirs) == first_subsequence(ours):
                raise PluginError(
                    f"the streams {ours!r} and {theirs!r} would coincide; set another `stream` in the spec"
                )


class Draw(RandomOp):
    """An op whose result is a draw of some `size`, or a `region` of one."""

    size: Annotated[Shape | None, PlainValidator(lambda value: None if value is None else as_shape(value))] = None
    region: Region = None
    dtype: ResultType = None

    def window(self, size: Shape) -> tuple[Shape, Shape]:
        """Where the region starts in a draw of this size, and its shape."""
        require_positions(size)
        if self.region is not None and self.size is None:
            raise SpecError("region: needs size=, the shape of the whole draw")
        return window_of(self.region or (), size)
