"""Other libraries' sparse arrays, as a CSR or COO over the same memory, and back. No library is imported here."""

import copy
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from opreg.errors import SpecError
from opreg.frameworks.arrays import as_tensor
from opreg.sparse.containers import COO, CSR
from opreg.tensor import Tensor

_SCIPY_LIKE = {"scipy.sparse": "numpy", "cupyx.scipy.sparse": "cupy"}


class Unpacked(NamedTuple):
    array: CSR | COO
    rebuild: Callable[[Any, bool], Any]
    """(the result, whether it is known to be in row-major order) -> that in the owner's type."""
    swapped: int | None = None
    """For compressed columns: this axis and the next are swapped in `array`."""
    trusted: bool = False
    """Its owner forbids duplicates, though it may not look for them."""


def adapter_for(value: Any) -> Callable[[Any], Unpacked] | None:
    """None for anything that is not a sparse array."""
    if isinstance(value, CSR | COO):
        return lambda array: Unpacked(array, lambda result, ordered: result)
    if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        return _from_torch if "sparse" in str(getattr(value, "layout", "")) else None
    if isinstance(value, getattr(sys.modules.get("jax.experimental.sparse"), "JAXSparse", ())):
        return _from_jax
    for module, arrays in _SCIPY_LIKE.items():
        if (issparse := getattr(sys.modules.get(module), "issparse", None)) and issparse(value):
            return lambda array: _from_scipy(array, sys.modules[arrays])
    return None


def _shared(part: Any, ordered: bool) -> Any:
    """These libraries sort and prune in place, which would tear the input's pattern from its values."""
    if not ordered:
        return part.copy()
    view = part.view()
    if hasattr(view, "setflags"):
        view.setflags(write=False)
    return view


def _stacked(rows: Sequence[Any], xp: Any) -> Any:
    """Any two like arrays are the rows of one, whose stride is the distance between them."""
    first, last = as_tensor(rows[0]), as_tensor(rows[-1])
    if len(rows) > 2 or first.layout != last.layout or not first.layout.size:
        return xp.stack(rows)
    layout = replace(
        first.layout, shape=(len(rows), *first.shape), strides=(last.address - first.address, *first.layout.strides)
    )
    return Tensor(first.address, layout, rows).array()


def _from_scipy(x: Any, xp: Any) -> Unpacked:
    def like_x(values: Any, ordered: bool, **pattern: Any) -> Any:
        # The constructors would read the whole pattern again.
        result = copy.copy(x)
        for name, part in {"data": values, **pattern, **({"has_canonical_format": True} if ordered else {})}.items():
            setattr(result, name, part)
        return result

    if x.format == "coo":
        rows = getattr(x, "coords", None) or (x.row, x.col)
        indices = _stacked(rows, xp)

        def rebuild(y: COO, ordered: bool) -> Any:
            parts = tuple(_shared(part, ordered) for part in (rows if y.indices is indices else y.indices))
            pattern = {"coords": parts} if "coords" in vars(x) else {"row": parts[0], "col": parts[1]}
            return like_x(y.values, ordered, **pattern)

        return Unpacked(COO(indices, x.data, x.shape), rebuild)
    if x.format not in ("csr", "csc"):
        raise SpecError(f"expected a CSR, CSC or COO array, got {x.format.upper()}; convert it with tocsr()")
    shape = x.shape[::-1] if x.format == "csc" else (1, *x.shape)[-2:]
    # SciPy allows spare room after the last entry.
    used = slice(int(x.indptr[-1]) if xp.__name__ == "numpy" and len(x.indptr) and x.indptr[-1] >= 0 else None)
    return Unpacked(
        CSR(x.indptr, x.indices[used], x.data[used], shape),
        lambda y, ordered: like_x(
            y.values, ordered, indices=_shared(y.cols, ordered), indptr=_shared(y.crows, ordered)
        ),
        0 if x.format == "csc" else None,
    )


def _from_torch(x: Any) -> Unpacked:
    torch, shape = sys.modules["torch"], tuple(x.shape)
    if x.layout is torch.sparse_coo:
        # _values() works before coalescing, but carries no gradient.
        x = x.coalesce() if x.requires_grad else x
        values = x.values() if x.requires_grad else x._values()
        return Unpacked(
            COO(x._indices(), values, shape, distinct=x.is_coalesced()),
            lambda y, ordered: torch.sparse_coo_tensor(
                y.indices, y.values, shape, is_coalesced=ordered or x.is_coalesced(), check_invariants=False
            ),
        )
    if x.layout not in (torch.sparse_csr, torch.sparse_csc):
        raise SpecError(f"expected a CSR, CSC or COO tensor, got {x.layout}; convert it with to_sparse_coo()")
    by_rows = x.layout is torch.sparse_csr
    crows, cols = (x.crow_indices(), x.col_indices()) if by_rows else (x.ccol_indices(), x.row_indices())
    first = cols.dim() - 1

    def rebuild(y: CSR, ordered: bool) -> Any:
        if y.cols.dim() != cols.dim():
            raise SpecError("torch cannot hold a batch whose duplicates are summed; pass it as an opreg.CSR or as COO")
        return torch.sparse_compressed_tensor(
            y.crows, y.cols, y.values, shape, layout=x.layout, device=x.device, check_invariants=False
        )

    own = shape if by_rows else (*shape[:first], shape[first + 1], shape[first], *shape[first + 2 :])
    return Unpacked(CSR(crows, cols, x.values(), own), rebuild, None if by_rows else first, trusted=True)


def _from_jax(x: Any) -> Unpacked:
    sparse = sys.modules["jax.experimental.sparse"]
    if not isinstance(x, sparse.BCOO | sparse.BCSR):
        raise SpecError(f"expected a BCOO or BCSR array, got {type(x).__name__}; convert it")
    if isinstance(x.data, sys.modules["jax"].core.Tracer):
        raise SpecError("a traced array's padding cannot be found; pass an opreg.COO or CSR of its parts")
    if isinstance(x, sparse.BCOO):
        return _from_bcoo(x)
    if x.n_batch == 0 and int(x.indptr[-1]) >= x.nse:
        return Unpacked(
            CSR(x.indptr, x.indices, x.data, x.shape, distinct=x.unique_indices),
            lambda y, ordered: type(x)(
                (y.values, y.cols, y.crows), shape=x.shape, indices_sorted=ordered, unique_indices=True
            ),
        )
    unpacked = _from_bcoo(x.to_bcoo())
    return unpacked._replace(rebuild=lambda y, ordered: type(x).from_bcoo(unpacked.rebuild(y, ordered)))


def _from_bcoo(x: Any) -> Unpacked:
    jnp, batch = sys.modules["jax"].numpy, x.shape[: x.n_batch]
    sizes = x.shape[x.n_batch : x.n_batch + x.n_sparse]

    def like_x(values: Any, indices: Any, ordered: bool) -> Any:
        return type(x)((values, indices), shape=x.shape, indices_sorted=ordered, unique_indices=True)

    def stored(indices: Any) -> Any:
        """JAX pads with coordinates past the end."""
        return (indices < jnp.asarray(sizes)).all(-1)

    if not batch and stored(x.indices).all():
        array = COO(x.indices.T, x.data, x.shape, distinct=x.unique_indices)
        return Unpacked(array, lambda y, ordered: like_x(y.values, y.indices.T, ordered))
    # Every matrix keeps its number of slots, so the results go back into those that the entries came from.
    x = x if x.unique_indices else x.sum_duplicates(nse=x.nse, remove_zeros=False)
    indices = jnp.broadcast_to(x.indices, (*batch, *x.indices.shape[-2:]))
    data, slots = jnp.broadcast_to(x.data, (*batch, *x.data.shape[len(batch) :])), jnp.nonzero(stored(indices))
    array = COO(jnp.vstack([*slots[:-1], indices[slots].T]), data[slots], x.shape, distinct=True)
    return Unpacked(
        array,
        lambda y, _: like_x(jnp.zeros_like(data, y.values.dtype).at[slots].set(y.values), indices, x.indices_sorted),
    )
