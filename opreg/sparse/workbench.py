"""Borrowing a caller's tensors as NumPy or CuPy arrays, and giving results back in the caller's framework."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from opreg.arguments import Argument
from opreg.dtypes import as_dtype
from opreg.errors import SpecError, Traced
from opreg.frameworks.arrays import array_library
from opreg.loading import loaded_registry
from opreg.placement import place
from opreg.registry import require_available
from opreg.tensor import CPU, Layout, Tensor


@dataclass(frozen=True)
class Workbench:
    xp: Any
    arguments: dict[str, Argument]

    def borrow(self, name: str) -> Any:
        argument = self.arguments[name]
        framework, value = argument.framework, argument.example
        if framework is None or argument.literal:
            return self.xp.asarray(value)
        if materialize := framework.materializer(value):
            value = materialize(value)
        return Tensor(framework.address(value), argument.layout, value).array()

    def give(self, array: Any, like: str) -> Any:
        """A copy, of the same kind as the named argument."""
        argument = self.arguments[like]
        if argument.framework is None or argument.literal:
            return array.tolist()
        layout = Layout.contiguous(as_dtype(array.dtype), array.shape, argument.layout.device)
        owner, address = argument.framework.allocator(layout)()
        Tensor(address, layout, owner).array()[...] = array
        publish = argument.framework.publisher(argument.example, layout)
        return publish(owner) if publish else owner


@contextlib.contextmanager
def workbench(**values: Any) -> Iterator[Workbench]:
    """On a GPU it waits for the tensors' streams first, and for its own work at the end."""
    try:
        arguments = {name: Argument.describe(name, value) for name, value in values.items()}
    except Traced:
        raise SpecError(
            "JAX is tracing a structure that must be sorted or compared; do that outside the trace"
        ) from None
    device = place(list(arguments.values()), [], None, None).device
    backend = loaded_registry().backends_for(device.type)[0]
    require_available(backend)
    frameworks = [a.framework for a in arguments.values() if a.framework and not a.literal and device != CPU]
    streams = [framework.stream(device) for framework in frameworks] or [0]
    for stream in set(streams[1:]) - {streams[0]}:
        backend.synchronize(device, stream)
    with array_library(device, streams[0]) as xp:
        yield Workbench(xp, arguments)
    backend.synchronize(device, streams[0])
