"""Bringing outputs to the host."""

from dataclasses import replace
from typing import Any

import numpy as np

from opreg.sparse.containers import COO, CSR


def to_host(output: Any) -> Any:
    """A NumPy or CuPy array as a NumPy array, or a CSR or COO of them as one of NumPy arrays."""
    if isinstance(output, CSR | COO):
        return replace(output, **{part: to_host(getattr(output, part)) for part in (*output.structure, "values")})
    if isinstance(output, np.ndarray | np.generic):
        return np.asarray(output)
    # CuPy cannot copy bfloat16 as such.
    return (output.view("u2") if output.itemsize == 2 else output).get().view(output.dtype)
