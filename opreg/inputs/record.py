"""The record that a result file keeps of itself. It is a stored format, which docs/results.md describes."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError

from opreg.dtypes import as_dtype
from opreg.errors import SpecError
from opreg.inputs.containers import Container
from opreg.inputs.handles import LAYOUTS, DenseInput, SparseInput
from opreg.wording import brief

FORMAT_VERSION = 1


class Described(BaseModel):
    model_config = ConfigDict(defer_build=True)

    layout: Literal["dense", "csr", "coo"] = "dense"
    dtype: str
    shape: tuple[NonNegativeInt, ...]

    def members(self, name: str) -> dict[str, str]:
        """For each part of the output with this name, the array that holds it."""
        if self.layout == "dense":
            return {"values": name}
        return {part: f"{name}/{part}" for part in (*LAYOUTS[self.layout].structure, "values")}


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True)

    format_version: int
    opreg_version: str
    stream_version: int
    seed: int
    pipeline: Any
    outputs: dict[str, Described]

    def as_data(self) -> Any:
        """For strict JSON, which has no infinity or NaN: they become the text "inf", "-inf" and "nan"."""
        return json.loads(json.dumps(self.model_dump()), parse_constant=lambda name: str(float(name)))


@dataclass(frozen=True)
class _StoredSparse(SparseInput):
    stored: Mapping[str, DenseInput]

    @property
    def parts(self) -> Mapping[str, DenseInput]:
        return self.stored


def record_of(container: Container) -> Record:
    version = container.record.get("format_version") if isinstance(container.record, dict) else None
    if version not in (None, FORMAT_VERSION):
        raise SpecError(f"is in version {brief(version)} of the result format, not {FORMAT_VERSION}; upgrade opreg")
    try:
        return Record.model_validate(container.record)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        raise SpecError(f"has a damaged record: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def recorded_output(container: Container, name: str, described: Described) -> DenseInput | SparseInput:
    members = described.members(name)
    for member in {*members.values()} - {*container.names}:
        raise SpecError(f"lacks the array {member!r} that its record lists; copy it again")
    parts = {part: container.array(member) for part, member in members.items()}
    stored, dense = parts["values"], described.layout == "dense"
    widened = (described.dtype, stored.dtype.name) == ("bfloat16", "float32")
    if (stored.dtype.name != described.dtype and not widened) or (dense and stored.shape != described.shape):
        raise SpecError(f"holds {stored.dtype} {stored.shape}, but its record says {described.dtype} {described.shape}")
    values = replace(stored, dtype=as_dtype(described.dtype))
    if dense:
        return values
    entries = parts["cols"].shape if described.layout == "csr" else parts["indices"].shape[1:]
    return _StoredSparse(
        values.path,
        values.dtype,
        described.shape,
        described.layout,
        math.prod(entries),
        False,
        parts | {"values": values},
    )
