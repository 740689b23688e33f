"""Summing the entries of a sparse array that share their coordinates."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opreg.errors import SpecError
from opreg.sparse import patterns
from opreg.sparse.containers import COO, CSR
from opreg.sparse.workbench import workbench


def coalesce(array: CSR | COO, values: Sequence[Any]) -> tuple[CSR | COO, Sequence[Any]]:
    """For a sound array and some tensors of values for it. With no duplicates they come back as they are."""
    named = {f"values {place}": each for place, each in enumerate(values)}
    with workbench(**named, **{name: getattr(array, name) for name in array.structure}) as bench:
        xp, parts = bench.xp, [bench.borrow(name) for name in array.structure]
        entry_rank = 1 if isinstance(array, COO) else parts[1].ndim
        dense = bench.arguments["values 0"].layout.shape[entry_rank:]
        shape = tuple(map(int, array.shape))[: -len(dense) or None]
        keys = (
            patterns.coo_keys(xp, parts[0], shape)
            if isinstance(array, COO)
            else patterns.csr_keys(xp, parts[0], parts[1], shape)
        )
        order, firsts = patterns.sort_keys(xp, keys)
        if firsts.all():
            return array, values

        def summed(name: str) -> Any:
            argument = bench.arguments[name]
            if argument.framework and argument.framework.needs_gradient(argument.example):
                raise SpecError("values: needs a gradient, which a sum of duplicates would not carry; sum them first")
            given, dtype = bench.borrow(name), argument.layout.dtype
            # Small integers would wrap.
            held = given.dtype if dtype.kind == "float" or dtype.itemsize >= 4 else "int32"
            terms = given.reshape(len(keys), *dense)[order].astype("float64" if dtype.kind == "float" else held)
            return bench.give(patterns.sum_runs(xp, terms, firsts).astype(held), name)

        kept = order[firsts]
        if isinstance(array, COO):
            array = replace(array, indices=bench.give(parts[0][:, kept], "indices"))
        else:
            crows = patterns.crows_for(xp, keys[kept], shape).astype(parts[0].dtype).reshape(parts[0].shape)
            array = replace(
                array, crows=bench.give(crows, "crows"), cols=bench.give(parts[1].reshape(-1)[kept], "cols")
            )
        return array, [summed(name) for name in named]
