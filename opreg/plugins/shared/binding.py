"""From a plain Python function to everything that it reaches, ready for a compiler and named by a digest.

The digest covers the code and constants as they are in memory, in whichever module or closure they live. A cache keyed
on it cannot be stale.
"""

import dis
import functools
import hashlib
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from opreg.arithmetic import primitives
from opreg.arithmetic.precision import DOUBLE, Choice, Kit, Pinned, Precision
from opreg.errors import PluginError

_FLOATS = (np.float32, np.float64)


@dataclass(frozen=True)
class Native:
    """An operation that only a backend can define."""

    name: str

    def __call__(self, *args: Any) -> Any:
        raise TypeError(f"{self.name} runs only inside a compiled kernel")


@dataclass(frozen=True, repr=False)
class Linked:
    """A function at one precision, with each name that it uses resolved."""

    source: FunctionType
    constants: tuple[Any, ...]
    names: dict[str, Any]
    cells: tuple[Any, ...]
    digest: str

    def __repr__(self) -> str:
        return self.digest


@dataclass(frozen=True)
class _Members:
    """Those of a Kit that one function names."""

    items: tuple[tuple[str, Any], ...]


def link(function: Callable[..., Any]) -> Linked:
    linked: dict[tuple[FunctionType, Precision], Linked] = {}

    def resolve(value: Any, precision: Precision, user: FunctionType) -> Any:
        if isinstance(value, Choice):
            return resolve(value.options[precision], precision, user)
        if isinstance(value, Pinned):
            return resolve(value.function, value.precision, user)
        if isinstance(value, FunctionType):
            if (value, precision) not in linked:
                linked[value, precision] = link_function(value, precision)
            return linked[value, precision]
        if isinstance(value, tuple):
            return tuple(resolve(item, precision, user) for item in value)
        if isinstance(value, Kit):
            names = [name for name in user.__code__.co_names if name in vars(value)]
            return _Members(tuple((name, resolve(vars(value)[name], precision, user)) for name in names))
        if isinstance(value, float):
            return _FLOATS[precision](value)
        if value is None or isinstance(value, int | str | Native):
            return value
        raise PluginError(
            f"{user.__qualname__} uses a {type(value).__name__}; kernel arithmetic may use only numbers, tuples and "
            "functions, each by its own name"
        )

    def link_function(source: FunctionType, precision: Precision) -> Linked:
        code, user = source.__code__, source.__qualname__
        if source in OPAQUE:
            return Linked(source, (), {}, (), user)
        constants = resolve(code.co_consts, precision, source)
        names = {
            n: resolve(source.__globals__[n], precision, source) for n in _globals(code) if n in source.__globals__
        }
        cells = resolve(tuple(cell.cell_contents for cell in source.__closure__ or ()), precision, source)
        described = [sys.implementation.cache_tag, user, source.__name__, code.co_code, code.co_names, code.co_argcount]
        digest = hashlib.sha256(repr([described, _exact([constants, tuple(names.items()), cells])]).encode())
        return Linked(source, constants, names, cells, digest.hexdigest())

    root: Linked = resolve(function, DOUBLE, function)  # type: ignore[arg-type]
    return root


@functools.cache
def _globals(code: CodeType) -> list[str]:
    """Its other names are attributes."""
    return [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]


def _exact(value: Any) -> Any:
    """NumPy's repr of a float depends on its print options."""
    if isinstance(value, _Members):
        return {"members": _exact(value.items)}
    if isinstance(value, list | tuple):
        return [_exact(item) for item in value]
    return value.tobytes() if isinstance(value, np.floating) else value


# Their bodies run only in the interpreter, and every backend replaces them.
OPAQUE = frozenset({*primitives.CASTS, *primitives.INSTRUCTIONS})


class Binder:
    """Hands linked functions to one compiler, each once."""

    def __init__(self, jit: Callable[[FunctionType], Any], replacements: Mapping[Any, Any]) -> None:
        self._jit = jit
        self._replacements = {**primitives.CASTS, **replacements}
        self._bound: dict[str, Any] = {}

    def function(self, linked: Linked) -> FunctionType:
        """A copy of the function in which every name is something that the compiler knows."""
        # Compilers name symbols after the function, and closures of one function must not share a symbol.
        name = re.sub(r"\W", "", linked.source.__name__) + "_" + linked.digest[:16]
        code: CodeType = linked.source.__code__.replace(co_consts=linked.constants, co_name=name, co_qualname=name)
        names = {key: self._bind(value) for key, value in linked.names.items()}
        cells = tuple(CellType(self._bind(value)) for value in linked.cells)
        return FunctionType(code, {"__name__": "opreg", "__builtins__": __builtins__, **names}, name, None, cells)

    def _bind(self, value: Any) -> Any:
        if isinstance(value, Native):
            return self._replacements[value]
        if isinstance(value, _Members):
            # Both compilers take a module's attributes as constants.
            module = ModuleType("kit")
            vars(module).update((name, self._bind(member)) for name, member in value.items)
            return module
        if not isinstance(value, Linked):
            return value
        if value.source in self._replacements:
            return self._replacements[value.source]
        if value.digest not in self._bound:
            self._bound[value.digest] = self._jit(self.function(value))
        return self._bound[value.digest]
