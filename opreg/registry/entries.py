"""A registered kernel, and what it asks of its calls."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

from opreg.context import Call, Kernel
from opreg.dtypes import DType
from opreg.errors import PluginError
from opreg.spec import OpSpec
from opreg.wording import brief, suggest

MAX_OUTPUTS = 16


class KernelOptions(TypedDict, total=False):
    """The keywords of `register_kernel`; docs/new-kernel.md describes them."""

    override: bool
    specialize: bool
    contiguous: bool
    broadcast: bool
    input_dtypes: Mapping[str, object]
    output_dtype: object
    regions: bool
    tensor_keys: bool
    checks_domain: bool


@dataclass(frozen=True)
class Registration:
    function: Callable[..., Any]
    owner: str
    is_driver: bool = False
    is_guest: bool = False
    """A plugin added it to an op that is not that plugin's."""
    specialize: bool = False
    contiguous: bool = False
    broadcast: bool = False
    input_dtypes: Mapping[str, DType] = field(default_factory=dict)
    output_dtype: DType | None = None
    regions: bool = False
    tensor_keys: bool = False
    checks_domain: bool = False

    def __str__(self) -> str:
        name = getattr(self.function, "__name__", None) or brief(self.function)
        return f"the generic driver of {self.owner}" if self.is_driver else f"{name}, from {self.owner}"

    def kernel_for(self, call: Call) -> Kernel:
        kernel: Kernel = self.function(call) if self.specialize else self.function
        if not self.is_driver and not accepts(kernel, 1 + len(call.inputs) + len(call.outputs)):
            raise self._wrong_signature(kernel, call.spec, ["out"] * len(call.outputs))
        return kernel

    def check_specializer(self) -> None:
        if not accepts(self.function, 1):
            raise PluginError(f"{self}, must take one Call and return the kernel, but is {_signature(self.function)}")

    def check_against(self, spec: type[OpSpec]) -> None:
        """All that can be known before a call, which settles the number of outputs."""
        names = list(spec.inputs())
        for name in self.input_dtypes.keys() - names:
            raise PluginError(f"input_dtypes: {spec.name} has no input {brief(name)}; {suggest(name, names)}")
        if self.specialize:
            return self.check_specializer()
        fits = any(accepts(self.function, 2 + len(names) + more) for more in range(MAX_OUTPUTS))
        own = _parameter_names(self.function)[1 : 1 + len(names)]
        if not fits or (set(own) == set(names) and own != names):
            raise self._wrong_signature(self.function, spec, ["out"])

    def _wrong_signature(self, kernel: object, spec: type[OpSpec], outputs: list[str]) -> PluginError:
        expected = ", ".join(["ctx", *spec.inputs(), *outputs])
        return PluginError(f"a kernel of {spec.name} is a function ({expected}), but {self}, is {_signature(kernel)}")


def accepts(function: Any, count: int) -> bool:
    """Whether a call with so many positional arguments would run its body."""
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        return False
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:
        # Compiled functions need not tell.
        return True
    return True


def _parameter_names(function: Any) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return []


def _signature(function: Any) -> str:
    if not callable(function):
        return brief(function)
    is_lazy = inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function)
    return f"{'a coroutine or generator ' * is_lazy}({', '.join(_parameter_names(function))})"
