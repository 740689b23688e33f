"""A pipeline's inputs: files, and tensors that a caller gives in their place."""

import os
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from opreg.arguments import Argument
from opreg.dtypes import INT64
from opreg.errors import SpecError
from opreg.frameworks.literals import LITERALS
from opreg.inputs import DenseInput, SparseInput, open_input
from opreg.pipeline.evaluation import Sparse
from opreg.pipeline.program import Load
from opreg.pipeline.terms import Builder, Term
from opreg.pipeline.values import Value, new_axes

Source = DenseInput | SparseInput | Argument
Region = tuple[slice, ...]


def open_source(name: str, given: Any) -> Source:
    if given is None:
        raise SpecError("expected a path or a tensor, got None")
    if not isinstance(given, str | os.PathLike):
        argument = Argument.describe(name, given)
        # As a list's would be, a number's array is checked against int64.
        return argument if argument.framework else Argument(name, LITERALS.adopt(given), LITERALS, argument.layout)
    source = open_input(Path(given))
    if isinstance(source, SparseInput) and (source.layout, len(source.shape)) != ("csr", 2):
        raise SpecError(f"{given} is sparse, but is not one CSR matrix; save it as one, or in Matrix Market format")
    return source


def metadata(source: Source) -> Hashable:
    """All that checking depends on."""
    if isinstance(source, SparseInput):
        return source.shape, *map(metadata, source.parts.values())
    return source.operand if isinstance(source, Argument) else (source.dtype, source.shape)


def declare(name: str, source: Source, builder: Builder) -> Term | Sparse:
    """Add the loads of an input. They hold only its name, as later runs give other sources."""

    def load(value: Value, read: Any) -> Value:
        builder.loads.append(Load(builder.site, (), [value], lambda sources, region: read(sources[name], region)))
        return value

    if isinstance(source, Argument):
        term = Term.of(load(Value(source.layout.dtype, new_axes(source.layout.shape)), _part_of_tensor))
        return Term(term.tokens, term.kind, term.axes) if source.literal else term
    if isinstance(source, DenseInput):
        return Term.of(load(Value(source.dtype, new_axes(source.shape)), lambda file, region: file.read(region)))
    entries, parts = new_axes(source.parts["cols"].shape), {}
    for part, held in source.parts.items():
        value = Value(held.dtype, new_axes(held.shape) if part == "crows" else entries)
        parts[part] = load(value, lambda file, region, part=part: file.parts[part].read(region))
    return Sparse(new_axes(source.shape), parts | {"rows": load(Value(INT64, entries), _rows)})


def _part_of_tensor(tensor: Any, region: Region) -> Any:
    return tensor[region] if any(part != slice(None) for part in region) else tensor


def _rows(file: SparseInput, region: Region) -> Any:
    start, stop, _ = region[0].indices(file.parts["cols"].shape[0])
    return np.searchsorted(file.parts["crows"].read(), np.arange(start, stop), side="right").astype(np.int64) - 1


def given_tensors(sources: Mapping[str, Source]) -> list[Argument]:
    return [source for source in sources.values() if isinstance(source, Argument) and not source.literal]
