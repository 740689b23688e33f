"""The boundary with array frameworks. An adapter is imported only once a tensor of its framework turns up.

Another thread may be part-way through importing a framework, so a module in `sys.modules` can still lack any name.
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from opreg.frameworks.base import Framework
from opreg.frameworks.foreign import FOREIGN
from opreg.frameworks.literals import LITERALS

_ARRAY_TYPES = {"numpy": "ndarray", "torch": "Tensor", "cupy": "ndarray", "jax": "Array"}
_by_type: dict[type, Framework] = {list: LITERALS, tuple: LITERALS, range: LITERALS}
signature_by_type: dict[type, Callable[[Any], object]] = {}
"""A shortcut for the array types met so far that need no adopting."""


def adapter(module: str) -> Framework:
    framework: Framework = getattr(importlib.import_module(f"opreg.frameworks.{module}"), module.upper())
    return framework


def is_dask_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("dask.array"), "Array", ()))


def framework_of(value: object) -> Framework | None:
    """The adapter for a tensor or list, and None for anything else."""
    kind = type(value)
    if kind not in _by_type:
        for module, name in _ARRAY_TYPES.items():
            if isinstance(value, getattr(sys.modules.get(module), name, ())):
                _by_type[kind] = adapter(module)
                signature_by_type[kind] = _by_type[kind].signature
                break
        else:
            return FOREIGN if hasattr(value, "__dlpack__") else None
    return _by_type[kind]
