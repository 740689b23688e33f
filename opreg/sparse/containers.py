"""Sparse arrays whose parts are tensors of any framework. A call checks the parts; making one does not."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar


@dataclass(frozen=True, eq=False)
class CSR:
    """Compressed rows: a matrix, or a batch of them, each with `crows` that start at 0.

    `shape` is the batch's, the rows, the columns, and last any dense axes that `values` has after its entries.
    """

    layout: ClassVar[str] = "csr"
    structure: ClassVar[tuple[str, ...]] = ("crows", "cols")
    crows: Any
    cols: Any
    values: Any
    shape: Sequence[int]
    _: KW_ONLY
    distinct: bool = False
    """No coordinate repeats, so none need be looked for."""


@dataclass(frozen=True, eq=False)
class COO:
    """Coordinates `indices[sparse axes, entries]` in any order, and `values[entries, *dense axes]`."""

    layout: ClassVar[str] = "coo"
    structure: ClassVar[tuple[str, ...]] = ("indices",)
    indices: Any
    values: Any
    shape: Sequence[int]
    _: KW_ONLY
    distinct: bool = False
    """No coordinate repeats, so none need be looked for."""
