"""The host's side of a sampler's kernel, on any backend."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from opreg.context import Call
from opreg.draws import Draw
from opreg.errors import DomainError
from opreg.plugins.shared.cache import compile_lock
from opreg.plugins.shared.program import Program, build_program
from opreg.plugins.shared.walk import Walk
from opreg.samplers import Sampler
from opreg.tensor import Tensor

T = TypeVar("T")
# A group driver has a cost for each run, and an element driver repeats a direct law's work for each element.
SHORTEST_RUN = 16


def in_long_runs(walk: Walk) -> bool:
    return walk.run >= min(SHORTEST_RUN, walk.count)


class Compiled(Generic[T]):
    """The kernels that this process has loaded. Plans that differ only in their shapes share one."""

    def __init__(self, load: Callable[..., T]) -> None:
        self._load = load
        self._kernels: dict[Hashable, T] = {}

    def get(self, spec: Sampler, walk: Walk, *variant: Hashable) -> T:
        """`load(program, *variant)`, once for each law, dtypes and variant."""
        shared = {*Draw.model_fields, *spec.inputs()}
        key = type(spec), repr([value for name, value in spec if name not in shared]), walk.access, variant
        if key not in self._kernels:
            with compile_lock:
                if key not in self._kernels:
                    program: Program = build_program(spec, walk.access)
                    self._kernels[key] = self._load(program, *variant)
        return self._kernels[key]


def domain_error(call: Call, operands: Sequence[Any], index: int) -> DomainError:
    """Explain the fault that a kernel found at this flat index of its result."""
    spec, out = call.args, call.outputs[0]
    position = tuple(int(i) for i in np.unravel_index(index, out.shape))
    values = [to_host(value, position).item() if isinstance(value, Tensor) else value for value in operands[:-1]]
    problem = spec.complaint(values)
    if problem is not None:
        return DomainError(f"{problem} at position {position}", position)
    found = f"at position {position}, with {spec.describe(values)}"
    if spec.surely_fits(*values):
        return DomainError(f"every attempt was rejected {found}", position)
    remedy = "pass a wider dtype= (in JAX, with jax_enable_x64 on)"
    return DomainError(f"{out.dtype} cannot hold the count drawn {found}; {remedy}", position)


def to_host(tensor: Tensor, position: tuple[int | slice, ...]) -> Any:
    """As a NumPy array, what a tensor holds at a position of the shape to which it is broadcast."""
    own = zip(position[len(position) - len(tensor.shape) :], tensor.shape, strict=True)
    part = tensor.array()[(*(i if size > 1 else 0 for i, size in own), ...)]
    return part if isinstance(part, np.ndarray) else part.get()
