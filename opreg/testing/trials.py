"""One call, made ready to run many times on memory that the checks control."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opreg.arguments import Argument
from opreg.context import Context
from opreg.dispatcher import use_backend
from opreg.explaining import decision_for
from opreg.frameworks.arrays import as_tensor
from opreg.key import Key
from opreg.loading import loaded_registry
from opreg.planning.kernels import build_kernel
from opreg.spec import Output
from opreg.tensor import CPU, Device, Layout
from opreg.testing.memory import Fenced, Host, to_host, wait_for
from opreg.testing.outcomes import Nonconformance

Arguments = Mapping[str, Any]
Results = tuple[Host, ...]


def arrays_in(arguments: Arguments) -> dict[str, Host]:
    return {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}


def device_of(backend: str) -> Device:
    found = loaded_registry().backend(backend)
    return Device(found.device_type, found.current_device())


@dataclass(frozen=True)
class Arrangement:
    """Names in `memory.STRIDES`."""

    inputs: Mapping[str, str]
    out: tuple[Output, str] | None = None


class Trial:
    """It runs on the backend, or on the device's default where the backend has no such kernel."""

    def __init__(
        self,
        backend: str,
        op: str,
        arguments: Arguments,
        arrangement: Arrangement | None = None,
        key_parts: tuple[Host, Host] | None = None,
    ) -> None:
        self.backend = backend
        self.device = device = device_of(backend)
        arrangement = arrangement or Arrangement({})
        self.inputs = {
            name: Fenced(array, device, arrangement.inputs.get(name, "contiguous"))
            for name, array in arrays_in(arguments).items()
        }
        given = {**arguments, **{name: each.tensor.array() for name, each in self.inputs.items()}, "device": device}
        self.outputs = [self._blank(*arrangement.out)] if arrangement.out else []
        if self.outputs:
            given["out"] = self.outputs[0].tensor.array()
        if key_parts:
            seeds, calls = (Fenced(part, device).tensor.array() for part in key_parts)
            given["rng"] = Key(seeds).advance(calls)
        elif loaded_registry().spec(op).random:
            given["rng"] = 0
        self.given = given
        with use_backend(backend):
            decision = decision_for(op, **given)
        self.call, self.spec = decision.call, decision.call.args
        self.outputs = self.outputs or [self._blank(output, "contiguous") for output in self.spec.outputs()]
        operands = [self._operand(*argument) for argument in decision.arguments]
        self._operands, self._key = operands[: len(self.call.inputs)], operands[len(self.call.inputs) :]
        self.values = {each.name: arguments.get(each.name, each.example) for each, _ in decision.arguments}
        """Every input, with the defaults."""
        if check_numbers := decision.number_check():
            check_numbers(self._operands)
        self._kernel = build_kernel(self.call, decision.selection.entry)

    def _operand(self, argument: Argument, layout: Layout | None) -> Any:
        if layout is None:
            return argument.example
        if argument.literal:
            return Fenced(np.asarray(argument.example, layout.dtype.numpy), self.device).tensor
        return as_tensor(argument.example)

    def _blank(self, output: Output, arrangement: str) -> Fenced:
        return Fenced(np.zeros(output.shape, output.dtype.numpy), self.device, arrangement)

    def run(self, seed: int = 1, offset: int = 0, stream: int | None = None) -> Results:
        seeds, calls = self._key or (seed, 0)
        # It holds the kernel's scratch memory, and so must outlive the wait.
        ctx = Context(self.call, self._current_stream() if stream is None else stream, seeds, offset, calls)
        self._kernel(ctx, *self._operands, *(each.tensor for each in self.outputs))
        wait_for(self.device)
        return tuple(to_host(each.tensor) for each in self.outputs)

    def require_margins(self) -> None:
        if any(each.written_outside() for each in self.outputs):
            raise Nonconformance("it wrote outside its output; mind the output's dtype, shape and strides")

    def _current_stream(self) -> int:
        if self.device == CPU:
            return 0
        from opreg.frameworks.cupy import CUPY

        return CUPY.stream(self.device)
