"""Giving a kernel its tensors in the form that it registered for, with copies where the caller's differ."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opreg.context import Call, Context, Kernel
from opreg.dtypes import UNSIGNED, DType
from opreg.errors import DomainError, PluginError
from opreg.frameworks.arrays import array_library
from opreg.registry.entries import Registration
from opreg.tensor import Layout, Shape, Tensor, broadcast

_BITS = {dtype.itemsize: dtype for dtype in UNSIGNED}


class Stage(NamedTuple):
    """How one operand reaches the kernel."""

    name: str
    given: Layout | None
    """None for a number."""
    copy: Layout | None
    seen: Layout


def plan_stages(call: Call, entry: Registration) -> dict[int, Stage]:
    """By place among the kernel's operands. Those that it takes as they are have none."""
    if not (entry.contiguous or entry.broadcast or entry.input_dtypes or entry.output_dtype):
        return {}
    stages, result_shape = {}, call.outputs[0].shape
    for index, (name, given) in enumerate(zip(call.spec.inputs(), call.inputs, strict=True)):
        operand = getattr(call.args, name)
        if operand is None or (given is None and not entry.broadcast):
            continue
        shape = result_shape if entry.broadcast else operand.shape
        if broadcast((operand.shape, shape)) != shape:
            raise PluginError(f"{entry}, has broadcast=True, but {name} {operand.shape} does not broadcast to {shape}")
        wanted = Layout.contiguous(entry.input_dtypes.get(name, operand.dtype), shape, call.device)
        stages[index] = _stage(name, given, wanted, entry.contiguous)
    for index, output in enumerate(call.outputs):
        dtype = entry.output_dtype if entry.output_dtype and not index else output.dtype
        wanted = Layout.contiguous(dtype, output.shape, call.device)
        stages[len(call.inputs) + index] = _stage("out", output, wanted, entry.contiguous)
    return stages


def _stage(name: str, given: Layout | None, wanted: Layout, contiguous: bool) -> Stage:
    same_dtype = given is not None and given.dtype is wanted.dtype
    if contiguous:
        fits = given is not None and same_dtype and _spread(given, wanted.shape) == _spread(wanted, wanted.shape)
        return Stage(name, given, None if fits else wanted, wanted)
    copy = None if same_dtype else Layout.contiguous(wanted.dtype, given.shape if given else (), wanted.device)
    return Stage(name, given, copy, _spread(copy or given or wanted, wanted.shape))


def _spread(layout: Layout, shape: Shape) -> Layout:
    """Broadcast to this shape."""
    own = tuple(0 if size == 1 else stride for size, stride in zip(layout.shape, layout.strides, strict=True))
    return Layout(layout.dtype, shape, (0,) * (len(shape) - len(own)) + own, layout.device)


def staged(call: Call, stages: dict[int, Stage], specialize: Callable[[Call], Kernel]) -> Kernel:
    if not any(output.size for output in call.outputs):
        # There is nothing to compute, and a GPU refuses an empty grid.
        return lambda ctx, *operands: None
    first_output = len(call.inputs)
    layouts: list[Any] = [stages[i].seen if i in stages else own for i, own in enumerate((*call.inputs, *call.outputs))]
    inner = replace(call, inputs=tuple(layouts[:first_output]), outputs=tuple(layouts[first_output:]))
    kernel = specialize(inner)
    allocators = {index: call.allocator(stage.copy) for index, stage in stages.items() if stage.copy}

    def run(ctx: Context, *operands: Any) -> None:
        copies, seen = {index: ctx.hold(allocate()) for index, allocate in allocators.items()}, list(operands)
        for index, stage in stages.items():
            memory = copies.get(index, operands[index])
            if index in copies and index < first_output:
                _copy(stage.name, operands[index], memory, ctx)
            seen[index] = Tensor(memory.address, stage.seen, memory)
        ctx.call = inner
        kernel(ctx, *seen)
        for index, memory in copies.items():
            if index >= first_output:
                _copy("out", memory, operands[index], ctx)

    return run


def _copy(name: str, source: Tensor | float, target: Tensor, ctx: Context) -> None:
    with array_library(target.device, ctx.stream) as xp, np.errstate(all="ignore"):
        if not isinstance(source, Tensor):
            number = np.array(source).astype(target.dtype.numpy)
            if _must_be_exact(name, None, target.dtype) and number.item() != source:
                raise DomainError(f"{name}: the kernel takes {target.dtype}, which cannot hold {source}")
            bits = as_bits(target)
            bits.array().fill(number.view(bits.dtype.numpy)[()])
        elif source.dtype is target.dtype:
            as_bits(target).array()[...] = as_bits(source).array()
        else:
            target.array()[...] = source.array()
            if _must_be_exact(name, source.dtype, target.dtype):
                _settle_losses(xp, name, source.array(), target.array(), ctx.check)


def as_bits(tensor: Tensor) -> Tensor:
    """CuPy moves integers of any width, but not every kind of float."""
    return Tensor(tensor.address, replace(tensor.layout, dtype=_BITS.get(tensor.dtype.itemsize, tensor.dtype)), tensor)


def _must_be_exact(name: str, source: DType | None, target: DType) -> bool:
    """Real values may be rounded. Counts and indices may not, and need a look where the target might not hold them."""
    if source is not None and source.kind != "float" and source.digits <= target.digits and target.kind != "uint":
        return False
    return target.kind not in ("float", "complex") or (name == "out" and source is not None and source.kind != "float")


def _settle_losses(xp: Any, name: str, source: Any, target: Any, check: bool) -> None:
    changed = (target.astype(source.dtype) != source) | ((target < 0) != (source < 0))
    if not check:
        # As the built-in kernels mark a count that does not fit.
        target[...] = xp.where(changed, np.array(-1).astype(target.dtype)[()], target)
    elif changed.any():
        position = tuple(int(i) for i in np.unravel_index(int(changed.argmax()), changed.shape))
        remedy = "pass a wider dtype=" if name == "out" else "use another backend"
        raise DomainError(f"{name}: {target.dtype} cannot hold the value at position {position}; {remedy}", position)
