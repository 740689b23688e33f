"""Running a plan: the work that is left for each call once its metadata has been validated."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opreg.context import Call, Context, Kernel
from opreg.errors import SpecError
from opreg.frameworks.base import Allocator, Framework
from opreg.generator import Generator
from opreg.key import Key
from opreg.replays import frozen
from opreg.tensor import Device, Tensor

View = Callable[[Any], Tensor]
Out = tuple[Any, Any, Framework] | None
"""The `out=` tensor as passed and as admitted, and its adapter."""
Run = Callable[[list[Any], Generator | Key, Out], Any]
"""Takes over a list of the inputs, followed by a tensor Key's seed and calls."""


class Capturing(Exception):
    """A check would wait, which a stream that is being captured cannot do. The call has not started."""


@dataclass(frozen=True, slots=True)
class StreamOrder:
    """Keeps a CUDA kernel in order with the frameworks whose memory it touches."""

    device: Device
    own: Framework
    others: tuple[Framework, ...]
    must_wait: bool
    synchronize: Callable[[Device, int], None]
    is_capturing: Callable[[int], bool]

    def stream_finder(self, call: Call) -> Callable[[Generator | Key], int]:
        """The caller's stream, unless it is being captured and the call cannot be."""
        current, device, is_capturing = self.own.stream, self.device, self.is_capturing
        minds, random, check = call.check or call.args.random, call.args.random, call.check

        def find(rng: Generator | Key) -> int:
            # The default stream cannot be captured.
            if (stream := current(device)) and minds and is_capturing(stream):
                if random and not isinstance(rng, Key):
                    raise frozen("a CUDA graph would replay the same draw", "a tensor that the graph increments")
                if check:
                    raise Capturing
            return stream

        return find

    def around(self, kernel: Kernel) -> Kernel:
        """The kernel, with any waits that it needs."""

        def ordered(ctx: Context, *operands: Any) -> None:
            stream, wait = ctx.stream, self.must_wait
            for framework in self.others:
                if (theirs := framework.stream(self.device)) != stream:
                    # Its input must be ready first, and must not be freed or rewritten until the kernel has read it.
                    self.synchronize(self.device, theirs)
                    wait = True
            kernel(ctx, *operands)
            if wait:
                self.synchronize(self.device, stream)

        return ordered if self.must_wait or self.others else kernel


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
        wanted: list[str],
    ) -> None:
        self.call, self.kernel, self.order = call, kernel, order
        self.check_numbers, self.views, self.view_out = check_numbers, views, view_out
        self.allocations = list(zip(allocators, call.outputs, strict=False))
        self.publishers = publishers
        self.key_has_tensors = call.key != (None, None)
        self._find_stream = order.stream_finder(call) if order else None
        self._launch = order.around(kernel) if order else kernel
        usual = publishers == [None] and not self.key_has_tensors
        self.run: Run = self._shortcut() if usual else self._run
        self.wanted = wanted
        """The inputs that need gradients."""

    def _shortcut(self) -> Run:
        """`_run` for the usual call, in which the overhead matters most: one new result, and a Key of numbers."""
        call, launch, views, check_numbers = self.call, self._launch, self.views, self.check_numbers
        (allocate, layout), random, find_stream = self.allocations[0], call.args.random, self._find_stream

        def run(values: list[Any], rng: Generator | Key, out: Out) -> Any:
            stream = 0 if find_stream is None else find_stream(rng)
            for index, view in views:
                values[index] = view(values[index])
            if check_numbers is not None:
                check_numbers(values)
            array, address = allocate()
            seed, offset = rng._reserve() if random else (0, 0)
            values.append(Tensor(address, layout, array))
            launch(Context(call, stream, seed, offset, 0), *values)
            return array

        return run

    def _run(self, values: list[Any], rng: Generator | Key, out: Out) -> Any:
        stream = 0 if self._find_stream is None else self._find_stream(rng)
        for index, view in self.views:
            values[index] = view(values[index])
        outputs = [] if out is None else [self._claim(out, values)]
        key_tensors = (values.pop(-2), values.pop()) if self.key_has_tensors else None
        if self.check_numbers is not None:
            self.check_numbers(values)
        for allocate, layout in self.allocations:
            array, address = allocate()
            outputs.append(Tensor(address, layout, array))

        # Nothing above has touched the Generator or `out`.
        seed, offset = rng._reserve() if self.call.args.random else (0, 0)
        seed, calls = key_tensors or (seed, 0)
        if out is not None and out[2].written is not None:
            out[2].written(out[0])
        self._launch(Context(self.call, stream, seed, offset, calls), *values, *outputs)
        return self._publish(outputs) if out is None else out[0]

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
