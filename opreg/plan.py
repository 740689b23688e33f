"""Running a plan: the work that is left for each call once its metadata has been validated."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opreg.context import Call, Context, Kernel
from opreg.errors import SpecError
from opreg.frameworks.base import Allocator, Framework
from opreg.generator import Generator
from opreg.key import Key
from opreg.tensor import Device, Tensor

View = Callable[[Any], Tensor]


@dataclass(frozen=True, slots=True)
class StreamOrder:
    """Keeps a CUDA kernel in order with the frameworks whose memory it touches."""

    device: Device
    own: Framework
    others: tuple[Framework, ...]
    must_wait: bool
    synchronize: Callable[[Device, int], None]

    def launch(self, kernel: Kernel, ctx: Context, operands: list[Any]) -> None:
        ctx.stream = stream = self.own.stream(self.device)
        wait = self.must_wait
        for framework in self.others:
            if (theirs := framework.stream(self.device)) != stream:
                # Its input must be ready first, and must not be freed or rewritten until the kernel has read it.
                self.synchronize(self.device, theirs)
                wait = True
        kernel(ctx, *operands)
        if wait:
            self.synchronize(self.device, stream)


class Plan:
    """Holds no tensor: a cached plan keeps no memory alive."""

    def __init__(
        self,
        *,
        call: Call,
        check_numbers: Callable[..., None] | None,
        views: list[tuple[int, View]],
        view_out: View | None,
        allocators: list[Allocator],
        publishers: list[Callable[[Any], Any] | None],
        order: StreamOrder | None,
        kernel: Kernel,
    ) -> None:
        self.call, self.kernel, self.order = call, kernel, order
        self.check_numbers, self.views, self.view_out = check_numbers, views, view_out
        self.allocations = list(zip(allocators, call.outputs, strict=False))
        self.publishers = publishers
        self.returns_allocation = publishers == [None]
        self.random: bool = call.args.random
        self.key_has_tensors = call.key != (None, None)
        self.input_count = len(call.inputs)

    def run(self, values: list[Any], rng: Generator | Key, out: tuple[Any, Any, Framework] | None) -> Any:
        """`values` are the inputs, then a tensor Key's seed and calls. `out` is (as passed, as admitted, adapter)."""
        for index, view in self.views:
            values[index] = view(values[index])
        if out is not None:
            target = self._claim(out, values)
        if self.key_has_tensors:
            calls, seed = values.pop(), values.pop()
        if self.check_numbers is not None:
            self.check_numbers(values)
        if out is None:
            for allocate, layout in self.allocations:
                array, address = allocate()
                values.append(Tensor(address, layout, array))
        else:
            values.append(target)

        # Nothing above has touched the Generator or `out`.
        if not self.random:
            seed = offset = calls = 0
        elif isinstance(rng, Generator):
            (seed, offset), calls = rng._reserve(), 0
        elif self.key_has_tensors:
            offset = rng._offset
        else:
            seed, offset, calls = rng._seed, rng._offset, 0
        if out is not None and out[2].written is not None:
            out[2].written(out[0])
        if self.order is None:
            self.kernel(Context(self.call, 0, seed, offset, calls), *values)
        else:
            self.order.launch(self.kernel, Context(self.call, 0, seed, offset, calls), values)

        if self.returns_allocation:
            return array
        return out[0] if out is not None else self._publish(values[self.input_count :])

    def _claim(self, out: tuple[Any, Any, Framework], values: list[Any]) -> Tensor:
        target = self.view_out(out[1])  # type: ignore[misc]
        for index, _ in self.views:
            if target.overlaps(values[index]):
                name = [*self.call.spec.inputs(), "the Key", "the Key"][index]
                raise SpecError(f"out: overlaps {name}; pass a separate tensor")
        return target

    def _publish(self, outputs: list[Tensor]) -> Any:
        pairs = zip(self.publishers, outputs, strict=True)
        results = tuple(publish(output.owner) if publish else output.owner for publish, output in pairs)
        return results if len(results) > 1 else results[0]
