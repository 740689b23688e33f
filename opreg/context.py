"""What a kernel is told about its call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opreg.dtypes import as_dtype
from opreg.spec import OpSpec
from opreg.tensor import Device, Layout, Shape, Tensor


@dataclass(frozen=True)
class Call:
    """What is the same in every call that shares a plan."""

    args: Any
    """The validated spec: the attributes, and an `Operand` for each input."""
    device: Device
    inputs: tuple[Layout | None, ...]
    """None for a number passed by value, and for an optional input that was left out."""
    outputs: tuple[Layout, ...]
    key: tuple[Layout | None, Layout | None]
    """The layouts of the Key's seed and calls, where those are tensors."""
    check: bool
    allocator: Callable[[Layout], Callable[[], Tensor]]
    """For scratch memory of one layout."""
    subsequence: int = 0
    """The first Philox subsequence of a random op's stream, from 0 to 2^64 - 1."""

    @property
    def spec(self) -> type[OpSpec]:
        return type(self.args)


class Context:
    """A kernel's first argument.

    A random kernel may use `offset` to `offset + OFFSETS_PER_CALL` in each subsequence of `seed`. Only a kernel
    registered with `tensor_keys=True` meets a Tensor as `seed`, or `calls` other than 0.
    """

    __slots__ = ("_held", "call", "calls", "offset", "seed", "stream")

    def __init__(self, call: Call, stream: int, seed: Any, offset: int, calls: Any) -> None:
        self.call = call
        self.stream = stream
        self.seed = seed
        self.offset = offset
        self.calls = calls
        self._held: tuple[Tensor, ...] = ()

    @property
    def args(self) -> Any:
        return self.call.args

    @property
    def device(self) -> Device:
        return self.call.device

    @property
    def check(self) -> bool:
        return self.call.check

    @property
    def subsequence(self) -> int:
        return self.call.subsequence

    def empty(self, shape: Shape, dtype: object) -> Tensor:
        """Scratch memory on the call's device, for use on its stream."""
        return self.hold(self.call.allocator(Layout.contiguous(as_dtype(dtype), tuple(shape), self.device))())

    def hold(self, scratch: Tensor) -> Tensor:
        """Keep memory until the call returns. JAX would reuse it as soon as it was dropped, under a running kernel."""
        self._held += (scratch,)
        return scratch


Kernel = Callable[..., None]
"""`kernel(ctx, *inputs, *outputs)` fills the outputs."""
