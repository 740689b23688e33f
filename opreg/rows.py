"""Specs for ops that work on whole rows: the classes lie along one axis, and the other axes are the batch."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

from opreg.draws import Draw, require_positions
from opreg.errors import SpecError
from opreg.parameters import Parametric
from opreg.spec import Operand
from opreg.tensor import Shape, broadcast

MAX_CLASSES = 2**31 - 1


class Batch(NamedTuple):
    size: Shape
    """Of the whole draw."""
    start: Shape
    shape: Shape
    """Of the part that this call computes."""


def axis_from_end(axis: int, shape: Shape) -> int:
    """As a negative number. A 0-d tensor counts as one row of one element."""
    rank = max(len(shape), 1)
    if not -rank <= axis < rank:
        raise SpecError(f"axis: expected {-rank} to {rank - 1} for shape {shape}, got {axis}")
    return axis % rank - rank


def without(values: Shape, axis: int) -> Shape:
    """A shape or strides, less the axis that this negative number names."""
    return values[:axis] + values[len(values) + axis + 1 :]


class RowOp(Parametric):
    """Its `parameter` inputs are settings, with one value for each row or for all. The others hold the rows."""

    first_rows: ClassVar[str | None] = None
    """The input that kernels take first, where that is not the first declared."""

    def rows(self) -> dict[str, Operand]:
        settings = self.settings()
        names = sorted(self.operands().keys() - settings.keys(), key=lambda name: (name != self.first_rows, name))
        return {name: getattr(self, name) for name in names}

    def settings(self) -> dict[str, Operand]:
        return {name: operand for name, operand in self.operands().items() if self.inputs()[name].domain}

    @property
    def source(self) -> Operand:
        return next(iter(self.rows().values()))

    @property
    def class_axis(self) -> int:
        """Counted from the end."""
        return -1

    @property
    def width(self) -> int:
        return self.source.shape[self.class_axis] if self.source.shape else 1

    def own_batch(self) -> Shape:
        return without(self.source.shape, self.class_axis)

    def batch(self) -> Batch:
        shape = self.own_batch()
        return Batch(shape, (0,) * len(shape), shape)

    def with_classes(self, batch: Shape) -> Shape:
        before = len(batch) + 1 + self.class_axis
        return (*batch[:before], self.width, *batch[before:]) if self.source.shape else ()

    def checked_batch(self) -> Shape:
        """The shape of the batch, once the inputs are known to fit it."""
        (first, source), shape = next(iter(self.rows().items())), self.batch().shape
        if self.width > MAX_CLASSES:
            raise SpecError(f"{first}: a row holds at most 2^31 - 1 classes, got {self.width}")
        for name, operand in self.rows().items():
            if operand.shape not in (source.shape, self.with_classes(shape)):
                raise SpecError(f"{name}: expected the shape of {first}, {source.shape}, got {operand.shape}")
        if broadcast((without(source.shape, self.class_axis), shape)) != shape:
            raise SpecError(f"{first}: the rows of shape {source.shape} do not broadcast to the batch shape {shape}")
        for name, operand in self.settings().items():
            if broadcast((operand.shape, shape)) != shape:
                raise SpecError(f"{name}: expected a number, or one for each row in shape {shape}; got {operand.shape}")
        return shape

    def lost_axis(self, name: str) -> int | None:
        return self.class_axis if name in self.settings() and self.source.shape else None

    def row_complaint(self, row: Any) -> str | None:
        """What is wrong with a row that a kernel refused, given as a float64 array."""
        return None

    def number_check(self, numbers: frozenset[str]) -> Callable[[list[Any]], None] | None:
        return super().number_check(numbers & self.settings().keys())


class RowDraw(RowOp, Draw):
    """A random op on rows. `size` and `region` are of the batch."""

    @property
    def positions_per_row(self) -> int:
        """How many Philox subsequences each row owns."""
        raise NotImplementedError

    def batch(self) -> Batch:
        size = super().batch().size if self.size is None else self.size
        require_positions((*size, self.positions_per_row))
        return Batch(size, *self.window(size))

    def fit(self, out_batch: Shape | None, key_shape: Shape) -> Self:
        """`adapt`, given the batch shape of `out`."""
        fitted = self.with_defaults(size=out_batch) if self.region is None else self
        if key_shape and fitted.batch().size == ():
            fitted = fitted.with_defaults(size=key_shape)
        if len(key_shape) > (most := len(fitted.batch().size) + 1 + self.class_axis):
            raise SpecError(f"rng: a whole row has one key, so the Key may have {most} axes; got shape {key_shape}")
        return fitted
