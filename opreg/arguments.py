"""From what callers pass to what plans are keyed on and built from."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, Self

import numpy as np

from opreg.dtypes import FLOAT64, INT64, DType
from opreg.errors import SpecError
from opreg.frameworks import adapter, framework_of, is_dask_array
from opreg.frameworks.base import Framework
from opreg.frameworks.literals import LITERALS, as_number
from opreg.loading import loaded_registry
from opreg.registry import require_available
from opreg.spec import Operand
from opreg.tensor import CPU, Device, Layout
from opreg.wording import brief


class Lazy(SpecError):
    """An argument is a Dask array. The dispatcher then builds a graph, and to any other caller it is an error."""


def admit(name: str, value: Any) -> tuple[Any, Framework | None, object]:
    """A tensor argument as its adapter wants it, that adapter (None for a number), and its part of a plan's key."""
    framework = framework_of(value)
    if framework is None and is_dask_array(value):
        raise Lazy(f"{name}: is a Dask array, which has no memory of its own; compute it first")
    try:
        if framework is not None:
            if framework.adopt is not None:
                value = framework.adopt(value)
            return value, framework, framework.signature(value)
        number = as_number(value)
        if number is None and value is not None:
            raise SpecError(f"expected a number, a list or a tensor with __dlpack__, got {brief(value)}")
        return number, None, type(number)
    except SpecError as error:
        raise SpecError(f"{name}: {error}") from error.__cause__


@dataclass(frozen=True)
class Argument:
    """A tensor argument of the call from which a plan is made."""

    name: str
    example: Any
    framework: Framework | None
    layout: Layout

    @classmethod
    def describe(cls, name: str, value: Any) -> Self:
        value, framework, _ = admit(name, value)
        if framework is None:
            return cls(name, value, None, Layout(FLOAT64 if type(value) is float else INT64, (), (), CPU))
        try:
            return cls(name, value, framework, framework.layout(value))
        except SpecError as error:
            raise SpecError(f"{name}: {error}") from None

    @property
    def literal(self) -> bool:
        return self.framework is None or self.framework is LITERALS

    @property
    def operand(self) -> Operand:
        return Operand(self.layout.dtype, self.layout.shape, self.literal)


def resolve_device(value: object) -> tuple[Device, Framework | None]:
    """The device that `device=` names now, and the framework that it implies, if any."""
    if isinstance(value, str):
        kind, index = _parse_device(value)
        return Device(kind, index()), None
    if isinstance(value, Device):
        return resolve_device(f"{value.type}:{value.id}")
    match type(value).__module__, type(value).__name__:
        case "torch", "device":
            return resolve_device(str(value))[0], adapter("torch")
        case "cupy.cuda.device", "Device":
            return Device("cuda", int(value)), None  # type: ignore[call-overload]
    raise SpecError(f"device: expected 'cpu', 'cuda' or 'cuda:N', got {brief(value)}; or pass like= a tensor")


@functools.lru_cache(maxsize=256)
def _parse_device(text: str) -> tuple[str, Callable[[], int]]:
    match = re.fullmatch(r"([a-z][\w-]*)(?::([0-9]{1,4}))?", text)
    if not match:
        raise SpecError(f"device: expected 'cpu', 'cuda' or 'cuda:N', got {brief(text)}")
    backend = loaded_registry().backends_for(match[1])[0]
    require_available(backend)
    if match[2] is None or match[1] == "cpu":
        return match[1], backend.current_device
    index = int(match[2])
    if index >= (count := backend.device_count()):
        raise SpecError(f"device: there is no {text}; this process sees {count}, numbered from 0")
    return match[1], lambda: index


def freeze(value: Any) -> object:
    """An attribute as part of a plan's key. Raises TypeError for a value that could change under the key."""
    if isinstance(value, list | tuple):
        return tuple(map(freeze, value))
    if isinstance(value, slice):
        return slice, freeze((value.start, value.stop, value.step))
    immutable = int | float | str | bytes | None | type | Enum | DType | np.dtype | np.number | np.bool_
    if isinstance(value, immutable) or type(value).__name__ == "dtype":
        return value
    raise TypeError(f"{type(value).__name__} may be mutable")
