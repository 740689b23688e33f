"""Sparse softmax's work, and each peer's quickest public way to do it."""

import functools
import importlib
import warnings
from dataclasses import dataclass

import numpy as np

import opreg
from benchmarks.cases import ITEM_BYTES

MEAN_LENGTH = 16


def _power_law(rng, entries):
    lengths = rng.pareto(1.5, entries // MEAN_LENGTH) + 1
    return np.diff((lengths.cumsum() * (entries / lengths.sum())).round(), prepend=0)


def _mostly_empty(rng, entries):
    lengths = np.zeros(entries // 2)
    lengths[np.sort(rng.choice(len(lengths), entries // MEAN_LENGTH, replace=False))] = _power_law(rng, entries)
    return lengths


LENGTHS = {
    "power-law": _power_law,
    "even": lambda rng, entries: np.full(entries // MEAN_LENGTH, MEAN_LENGTH),
    "mostly empty": _mostly_empty,
    "one hub": lambda rng, entries: np.r_[entries // 2, np.full(entries // 2 // MEAN_LENGTH, MEAN_LENGTH)],
    "pairs": lambda rng, entries: np.full(entries // 2, 2),
    "long": lambda rng, entries: np.full(entries // 2048, 2048),
}


@functools.lru_cache(maxsize=2)
def _structure(rows, entries, shuffled):
    """(ptr, index), both int64."""
    rng = np.random.default_rng(0)
    lengths = LENGTHS[rows](rng, entries).astype("int64")
    index = np.repeat(np.arange(len(lengths)), lengths)
    return np.r_[0, lengths.cumsum()], rng.permutation(index) if shuffled else index


@functools.lru_cache(maxsize=1)
def _logits(entries):
    return 2 * np.random.default_rng(1).standard_normal(entries, np.float32)


@dataclass(frozen=True)
class SparseCase:
    entries: int
    by: str = "ptr"
    """Or "index", "unsorted index", "Grouping" of that, or the host's own "CSR" or "COO" array."""
    heads: int = 1
    rows: str = "power-law"
    backward: bool = False
    dtype: str = "float32"
    goal: float | None = None

    @property
    def label(self):
        op = ("softmax" if self.by in ("CSR", "COO") else "segment_softmax") + "_grad" * self.backward
        return f"{op} {self.dtype} {self.entries:,}{f' x {self.heads}' * (self.heads > 1)} by {self.by}, {self.rows}"

    @property
    def bytes_moved(self):
        structure = {"ptr": 8 * len(self.structure()[0]) / self.entries, "CSR": 4, "Grouping": 4}.get(self.by, 8)
        return self.entries * (structure + (2 + self.backward) * self.heads * ITEM_BYTES[self.dtype])

    def structure(self):
        return _structure(self.rows, self.entries, self.by in ("unsorted index", "Grouping"))

    def values(self, host):
        values = host.convert(_logits(self.entries))
        if self.heads > 1:
            values = values[:, None] + host.convert(np.linspace(0, 1, self.heads, dtype="float32"))
        if host.module == "torch":
            return values.to(getattr(host.torch, self.dtype), copy=True)
        return values.astype(opreg.dtypes.as_dtype(self.dtype).numpy)

    def array(self, host, layout):
        """With int32 indices, or int64 where torch requires them."""
        ptr, index = self.structure()
        cols, shape = np.arange(self.entries) - ptr[index], (len(ptr) - 1, int(np.diff(ptr).max()))
        ptr, narrow_cols = (host.convert(part.astype("int32")) for part in (ptr, cols))
        if host.module != "torch":
            sparse = importlib.import_module("scipy.sparse" if host.name == "NumPy" else "cupyx.scipy.sparse")
            return sparse.csr_matrix((self.values(host), narrow_cols, ptr), shape).asformat(layout.lower())
        if layout == "COO":
            indices = host.convert(np.stack([index, cols]))
            return host.torch.sparse_coo_tensor(
                indices, self.values(host), shape, is_coalesced=True, check_invariants=False
            )
        with warnings.catch_warnings(action="ignore"):
            return host.torch.sparse_csr_tensor(ptr, narrow_cols, self.values(host), shape, check_invariants=False)

    def through_opreg(self, host):
        if self.by in ("CSR", "COO"):
            return functools.partial(opreg.softmax, self.array(host, self.by))
        ptr, index = self.structure()
        if self.by == "ptr":
            options = {"ptr": host.convert(ptr)}
        else:
            index = host.convert(index)
            options = {"index": opreg.Grouping(index) if self.by == "Grouping" else index, "num_segments": len(ptr) - 1}
        forward = functools.partial(opreg.segment_softmax, self.values(host), **options)
        if self.backward:
            return functools.partial(opreg.segment_softmax_grad, self.values(host), forward(), **options)
        return forward

    def through(self, peer):
        recipe = {"NumPy": _numpy, "torch": _torch, "torch.compile": _compiled_torch, "JAX": _jax}.get(peer.name)
        return recipe and recipe(self, peer)


def _numpy(case, peer):
    if case.by in ("unsorted index", "Grouping") or case.dtype.endswith("16"):
        return None
    ptr, x = case.structure()[0], case.values(peer)
    lengths = np.diff(ptr)
    starts, lengths = ptr[:-1][lengths > 0], lengths[lengths > 0]

    def spread(total, terms):
        return total.reduceat(terms, starts).repeat(lengths, 0)

    def forward():
        weights = np.exp(x - spread(np.maximum, x))
        return np.divide(weights, spread(np.add, weights), out=weights)

    output = forward()
    return (lambda: output * (x - spread(np.add, output * x))) if case.backward else forward


def torch_functions(case):
    shape = (len(case.structure()[0]) - 1, *[case.heads] * (case.heads > 1))

    def total(terms, index):
        return terms.new_zeros(shape).index_add_(0, index, terms)[index]

    def forward(x, index):
        places = index[:, None].expand_as(x) if x.dim() > 1 else index
        weights = (x - x.new_full(shape, -np.inf).scatter_reduce_(0, places, x.detach(), "amax")[index]).exp()
        return weights / total(weights, index)

    def backward(grad, output, index):
        return output * (grad - total(output * grad, index))

    return forward, backward


def _torch(case, peer, wrap=lambda function: function):
    inputs = [case.values(peer) for _ in range(1 + case.backward)]
    return functools.partial(wrap(torch_functions(case)[case.backward]), *inputs, peer.convert(case.structure()[1]))


def _compiled_torch(case, peer):
    peer.torch.compiler.reset()
    return _torch(case, peer, functools.partial(peer.torch.compile, dynamic=False))


def jax_functions(case, jax):
    ptr = case.structure()[0]
    options = {"num_segments": len(ptr) - 1, "indices_are_sorted": case.by not in ("unsorted index", "Grouping")}

    def forward(x, index):
        weights = jax.numpy.exp(x - jax.ops.segment_max(jax.lax.stop_gradient(x), index, **options)[index])
        return weights / jax.ops.segment_sum(weights, index, **options)[index]

    def backward(grad, output, index):
        return output * (grad - jax.ops.segment_sum(output * grad, index, **options)[index])

    return forward, backward


def _jax(case, peer):
    inputs, index = [case.values(peer) for _ in range(1 + case.backward)], case.structure()[1].astype("int32")
    return peer.timed(peer.jax.jit(jax_functions(case, peer.jax)[case.backward]), *inputs, peer.convert(index))


def _entries(device):
    return 1 << 25 if device == "cuda" else 1 << 21


def headline(device):
    gpu, entries = device == "cuda", _entries(device)
    return [
        SparseCase(entries, goal=10 if gpu else 3),
        SparseCase(entries, heads=8, goal=4.5 if gpu else 4),
        SparseCase(entries, "unsorted index", goal=1.5),
    ]


def graphs(device):
    """The backward pass, the other ways in, and other rows, heads, dtypes and sizes."""
    entries = _entries(device)
    cases = [SparseCase(entries, heads=heads, backward=True) for heads in (1, 8)]
    cases += [SparseCase(entries, by) for by in ("index", "CSR", "COO")]
    cases += [SparseCase(entries, dtype=dtype) for dtype in ("bfloat16", "float64")]
    cases += [SparseCase(entries, "unsorted index", backward=True), SparseCase(entries, "Grouping")]
    cases += [SparseCase(entries, by, heads=8) for by in ("unsorted index", "Grouping")]
    cases += [SparseCase(entries, rows=rows) for rows in LENGTHS if rows != "power-law"]
    cases += [SparseCase(entries, "unsorted index", rows=rows) for rows in ("one hub", "long")]
    cases += [SparseCase(entries // 4 + 1, by, heads) for heads in (2, 3) for by in ("ptr", "unsorted index")]
    cases += [SparseCase(entries // 32 + 1, heads=50)]
    return cases + [SparseCase(10_007, by) for by in ("ptr", "unsorted index")]
