"""How an op's arguments lie along the axes of its result, and so where a call can be cut into chunks."""

from dataclasses import dataclass
from typing import Any

from opreg.draws import Draw
from opreg.orders import Ordering, Reordering
from opreg.rows import RowOp
from opreg.samplers import Sampler
from opreg.simplexes import PerClass
from opreg.spec import OpSpec
from opreg.tensor import Shape

Axes = tuple[int | None, ...]
"""For each axis of an argument, the result's axis that it follows; or None where every chunk needs all of it."""


@dataclass(frozen=True)
class Cutting:
    inputs: dict[str, Axes]
    whole: int | None = None
    """The axis of the result that cannot be cut."""
    origins: tuple[tuple[int, int], ...] = ()
    """For each slice of `region=`: the result's axis, and where the result starts in the whole draw."""
    size: Shape | None = None
    """Of the whole draw."""

    def placement(self, spans: tuple[range, ...]) -> dict[str, Any]:
        """The keywords for the chunk that has these spans of the result."""
        region = tuple(slice(start + spans[axis].start, start + spans[axis].stop) for axis, start in self.origins)
        return ({"region": region} if region else {}) | ({} if self.size is None else {"size": self.size})


def cutting_of(spec: OpSpec) -> Cutting | None:
    """None for an op whose spec does not show which parts of its result are independent."""
    outputs = spec.outputs()
    everything = tuple(range(len(outputs[0].shape)))
    if isinstance(spec, Reordering):
        axes = tuple(None if axis == spec.moved_axis else axis for axis in everything)
        return Cutting(dict.fromkeys(spec.operands(), axes), spec.moved_axis)
    if len(outputs) > 1:
        return None
    if isinstance(spec, Ordering):
        return Cutting({}, origins=((everything[-1], spec.window()[0]),))
    if isinstance(spec, Sampler):
        size = spec.whole_size()
        inputs = {name: _trailing(everything, operand.shape) for name, operand in spec.operands().items()}
        origins = tuple(enumerate(spec.window(size)[0]))
        if isinstance(spec, PerClass):
            return Cutting(inputs, everything[-1], origins[:-1], size[:-1]) if size else None
        return Cutting(inputs, None, origins, size)
    return _by_rows(spec, everything) if isinstance(spec, RowOp) and spec.source.shape else None


def _by_rows(spec: RowOp, everything: tuple[int, ...]) -> Cutting | None:
    batch = spec.batch()
    classes = len(batch.shape) + 1 + spec.class_axis
    whole = classes if len(everything) > len(batch.shape) else None
    rows = tuple(axis for axis in everything if axis != whole)
    if tuple(spec.outputs()[0].shape[axis] for axis in rows) != batch.shape:
        return None
    inputs = {name: _trailing((*rows[:classes], None, *rows[classes:]), x.shape) for name, x in spec.rows().items()}
    inputs |= {name: _trailing(rows, operand.shape) for name, operand in spec.settings().items()}
    if isinstance(spec, Draw):
        return Cutting(inputs, whole, tuple(zip(rows, batch.start, strict=True)), batch.size)
    return Cutting(inputs, whole)


def _trailing(axes: Axes, shape: Shape) -> Axes:
    return axes[len(axes) - len(shape) :]
