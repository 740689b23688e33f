"""What is known of a pipeline's tensors before it runs."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opreg.draws import MAX_RANK
from opreg.dtypes import DType
from opreg.errors import SpecError
from opreg.spec import Output
from opreg.tensor import Shape, broadcast
from opreg.wording import brief

MAX_ELEMENTS = 2**48


class Axis:
    """An axis of one or more tensors. Those that broadcasting pairs off are joined, and must be chunked together."""

    __slots__ = ("_parent", "length")

    def __init__(self, length: int) -> None:
        self.length, self._parent = length, self

    @property
    def root(self) -> "Axis":
        """The same for all that are joined."""
        axis = self
        while axis._parent is not axis:
            axis._parent = axis._parent._parent
            axis = axis._parent
        return axis

    def join(self, other: "Axis") -> None:
        other.root._parent = self.root


Axes = tuple[Axis, ...]


def new_axes(shape: Iterable[int]) -> Axes:
    return tuple(map(Axis, shape))


def shape_of(axes: Iterable[Axis]) -> Shape:
    return tuple(axis.length for axis in axes)


def joined(operands: Sequence[Axes]) -> Axes:
    """The axes of the operands' broadcast."""
    shapes = [shape_of(axes) for axes in operands]
    if (shape := broadcast(shapes)) is None:
        raise SpecError(f"the shapes {' and '.join(map(str, filter(None, shapes)))} do not broadcast together")
    result = []
    for place in range(-len(shape), 0):
        first, *others = (own[place] for own in operands if len(own) >= -place and own[place].length == shape[place])
        for other in others if first.length != 1 else ():
            first.join(other)
        result.append(first)
    return tuple(result)


@dataclass(frozen=True, eq=False)
class Value:
    dtype: DType
    axes: Axes
    is_counter: bool = False
    """It is a Python integer when the pipeline runs."""
    base: "Value | None" = None
    """The value whose memory it shares."""

    def __post_init__(self) -> None:
        if len(self.axes) > MAX_RANK:
            raise SpecError(f"a tensor may have at most {MAX_RANK} axes")
        if math.prod(max(length, 1) for length in self.shape) > MAX_ELEMENTS:
            raise SpecError(f"a tensor may have at most 2^48 elements, got shape {brief(self.shape)}")

    @property
    def shape(self) -> Shape:
        return shape_of(self.axes)

    @property
    def output(self) -> Output:
        return Output(self.dtype, self.shape)


class Window(NamedTuple):
    """The part of one axis that a run computes. With no axis, it is the whole pipeline."""

    axis: Axis | None = None
    start: int = 0
    stop: int = 0

    def places(self, axes: Axes) -> list[int]:
        """Where among these axes it is."""
        return [place for place, axis in enumerate(axes) if self.axis and axis.root is self.axis.root]

    def region(self, axes: Axes) -> tuple[slice, ...]:
        places = self.places(axes)
        return tuple(slice(self.start, self.stop) if place in places else slice(None) for place in range(len(axes)))

    def shape(self, axes: Axes) -> Shape:
        places = self.places(axes)
        return tuple(self.stop - self.start if place in places else axis.length for place, axis in enumerate(axes))

    def elements(self, value: Value) -> int:
        return math.prod(self.shape(value.axes))

    def bytes(self, value: Value) -> int:
        return self.elements(value) * value.dtype.itemsize
