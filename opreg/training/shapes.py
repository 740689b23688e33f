"""Validating a traced call, whose tensors have a shape and a dtype but no memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opreg.dtypes import FLOAT64, INT64, as_dtype
from opreg.loading import loaded_registry
from opreg.spec import CALL_OPTIONS, Operand, OpSpec
from opreg.tensor import Shape


def is_tensor(value: object) -> bool:
    return hasattr(value, "shape") and not isinstance(value, np.generic)


def operand_of(value: Any) -> Operand:
    if is_tensor(value):
        return Operand(as_dtype(value.dtype), tuple(value.shape))
    items = np.array(value, dtype=object)
    return Operand(INT64 if all(hasattr(item, "__index__") for item in items.flat) else FLOAT64, items.shape, True)


def validated(op: str, inputs: Sequence[Any], options: Mapping[str, Any], key_shape: Shape) -> OpSpec:
    kind = loaded_registry().spec(op)
    operands = {name: operand_of(value) for name, value in zip(kind.inputs(), inputs, strict=True) if value is not None}
    attributes = {name: value for name, value in options.items() if name not in CALL_OPTIONS}
    return kind.parse(operands | attributes).adapt(None, key_shape)
