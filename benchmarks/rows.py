"""The row ops' work, and each peer's quickest public way to do it."""

import functools
import math
from dataclasses import dataclass, field

import numpy as np

import opreg
from benchmarks.cases import INPUTS, ITEM_BYTES, describe_size

SHARES = ("dirichlet", "multinomial_counts")


@dataclass(frozen=True)
class RowCase:
    op: str
    shape: tuple
    options: dict = field(default_factory=dict)
    goal: float | None = None
    dtype: str = "float32"

    @property
    def label(self):
        notes = [f"{name}={value}" for name, value in self.options.items()]
        return " ".join([self.op, *[self.dtype] * (self.op != "permutation"), describe_size(self.shape), *notes])

    @property
    def bytes_moved(self):
        count = math.prod(self.shape)
        if self.op == "permutation":
            return 8 * count
        if self.op == "multinomial_counts":
            return 12 * count
        if self.op in ("multinomial", "sample_logits"):
            return ITEM_BYTES[self.dtype] * count + 8 * count // self.shape[-1] * self.options.get("num_samples", 1)
        return ITEM_BYTES[self.dtype] * count * (3 if self.op.endswith("_grad") else 2)

    def logits(self, host):
        values = host.convert(_values(self.shape, self.op in SHARES))
        if host.module == "torch":
            return values.to(getattr(host.torch, self.dtype), copy=True)
        return values.astype(opreg.dtypes.as_dtype(self.dtype).numpy)

    def through_opreg(self, host):
        options = {"rng": opreg.Generator(0), **self.options}
        if self.op == "permutation":
            return functools.partial(opreg.permutation, self.shape[0], like=host.convert(np.zeros(1)), **options)
        if self.op == "multinomial":
            return functools.partial(opreg.multinomial, logits=self.logits(host), **options)
        if self.op == "multinomial_counts":
            return functools.partial(opreg.multinomial_counts, probs=self.logits(host), **options)
        if self.op.startswith("softmax"):
            del options["rng"]
        inputs = [self.logits(host) for _ in range(1 + self.op.endswith("_grad"))]
        return functools.partial(getattr(opreg, self.op), *inputs, **options)

    def through(self, peer):
        recipe = _RECIPES.get(peer.name)
        return recipe and recipe(self, peer)


@functools.lru_cache(maxsize=1)
def _values(shape, are_weights):
    rng = np.random.default_rng(0)
    return INPUTS["alpha"](rng, shape) if are_weights else 2 * rng.standard_normal(shape, np.float32)


def _numpy(case, peer):
    if case.op == "permutation":
        return functools.partial(peer.rng.permutation, case.shape[0])
    if case.op == "shuffle" and case.dtype != "bfloat16":
        x, axis = case.logits(peer), case.options.get("axis", 0)
        return lambda: x.take(peer.rng.permutation(x.shape[axis]), axis)
    if case.op == "multinomial" and case.shape[0] == 1 and case.options.get("replacement", True):
        x = case.logits(peer)[0].astype("float64")

        def choose():
            weights = peer.xp.exp(x - x.max())
            return peer.rng.choice(len(x), case.options.get("num_samples", 1), p=weights / weights.sum())

        return choose
    if case.op == "dirichlet":
        # Their own samplers take only one row of alphas.
        x = case.logits(peer)
        return lambda: (y := peer.rng.standard_gamma(x, dtype=x.dtype)).__itruediv__(y.sum(-1, keepdims=True))
    if case.op == "multinomial_counts" and peer.name == "NumPy":
        x = case.logits(peer).astype("float64")
        return functools.partial(peer.rng.multinomial, case.options["count"], x / x.sum(-1, keepdims=True))
    return None


def _torch_function(case, torch):
    options, axis = case.options, case.options.get("axis", -1)
    draws = options.get("num_samples", 1)

    def race(x):
        return (x.float() - torch.empty_like(x, dtype=torch.float32).exponential_().log()).argmax(-1, keepdim=True)

    def sample(x):
        order = None
        if "top_k" in options:
            x, order = x.topk(options["top_k"])
        elif "top_p" in options:
            x, order = x.sort(descending=True)
        weights = x.softmax(-1, torch.float32)
        if "top_p" in options:
            weights = weights * (weights.cumsum(-1) - weights < options["top_p"])
        if "min_p" in options:
            weights = weights * (weights >= options["min_p"] * weights.amax(-1, keepdim=True))
        chosen = (weights / torch.empty_like(weights).exponential_()).argmax(-1, keepdim=True)
        return chosen if order is None else order.gather(-1, chosen)

    return {
        "softmax": lambda x: x.softmax(axis),
        "softmax_grad": lambda x, y: torch._softmax_backward_data(x, y, axis, x.dtype),
        "gumbel_softmax": lambda x: torch.nn.functional.gumbel_softmax(x, 1.0, options.get("hard", False), dim=axis),
        "multinomial": race
        if draws == 1
        else lambda x: torch.multinomial(x.softmax(-1, torch.float32), draws, options.get("replacement", True)),
        "sample_logits": sample,
        "dirichlet": torch._sample_dirichlet,
        "multinomial_counts": lambda x: torch.zeros_like(x, dtype=torch.int32).scatter_add_(
            -1, picks := torch.multinomial(x, options["count"], True), torch.ones_like(picks, dtype=torch.int32)
        ),
        "shuffle": lambda x: x.index_select(
            options.get("axis", 0), torch.randperm(x.shape[options.get("axis", 0)], device=x.device)
        ),
    }[case.op]


def _torch(case, peer, wrap=lambda function: function):
    if case.op == "permutation":
        return functools.partial(peer.torch.randperm, case.shape[0], device=peer.device)
    inputs = [case.logits(peer) for _ in range(1 + case.op.endswith("_grad"))]
    return functools.partial(wrap(_torch_function(case, peer.torch)), *inputs)


def _compiled_torch(case, peer):
    # For the others it calls the eager kernels.
    if "softmax" not in case.op and not (case.op == "multinomial" and "num_samples" not in case.options):
        return None
    peer.torch.compiler.reset()
    return _torch(case, peer, functools.partial(peer.torch.compile, dynamic=False))


def jax_function(case, jax):
    options, axis, random, jnp = case.options, case.options.get("axis", -1), jax.random, jax.numpy
    draws = options.get("num_samples", 1)

    def gumbel_softmax(key, x):
        scores = x + random.gumbel(key, x.shape, x.dtype)
        if options.get("hard"):
            return jax.nn.one_hot(scores.argmax(axis), x.shape[axis], dtype=x.dtype, axis=axis)
        return jax.nn.softmax(scores, axis)

    def multinomial(key, x):
        if draws == 1:
            return random.categorical(key, x)
        if not options.get("replacement", True):
            return jax.lax.top_k(x + random.gumbel(key, x.shape, x.dtype), draws)[1]
        choose = jax.vmap(lambda key, weights: random.choice(key, x.shape[-1], (draws,), p=weights))
        return choose(random.split(key, len(x)), jax.nn.softmax(x))

    def top_k(key, x):
        best, order = jax.lax.top_k(x, options["top_k"])
        return jnp.take_along_axis(order, random.categorical(key, best)[:, None], -1)

    return {
        "softmax": lambda key, x: jax.nn.softmax(x, axis),
        "gumbel_softmax": gumbel_softmax,
        "multinomial": multinomial,
        "dirichlet": lambda key, x: random.dirichlet(key, x, dtype=x.dtype),
        "multinomial_counts": lambda key, x: random.multinomial(
            key, float(options["count"]), x / x.sum(-1, keepdims=True), dtype=x.dtype
        ),
        "sample_logits": top_k if options.keys() - {"check"} == {"top_k"} else None,
    }.get(case.op)


def _jax(case, peer):
    # Its permutations are several sorts, and far behind the others'.
    function = jax_function(case, peer.jax)
    return function and peer.timed(peer.jax.jit(function), peer.convert(peer.jax.random.key(0)), case.logits(peer))


_RECIPES = {"NumPy": _numpy, "CuPy": _numpy, "torch": _torch, "torch.compile": _compiled_torch, "JAX": _jax}


def unchecked(cases, device):
    """The peers do not check, and on a GPU a check is a wait."""
    for case in cases:
        if device == "cuda" and case.op in ("multinomial", "sample_logits"):
            case.options["check"] = False
    return cases


def headline(device):
    gpu = device == "cuda"
    batch, elements = (256, 1 << 26) if gpu else (32, 1 << 22)
    rows = [
        ("multinomial", (batch, 128_256), {}, 20, None),
        ("multinomial", (1, 128_256), {}, 20, None),
        ("multinomial", (4096 if gpu else 256, 1024), {"num_samples": 256}, 4, 2.5),
        ("multinomial", (batch, 32_000), {"num_samples": 64, "replacement": False}, 4, 3),
        ("sample_logits", (batch, 128_256), {"top_p": 0.9}, 40, None),
        ("sample_logits", (batch, 128_256), {"top_k": 50}, 3, 6),
        ("gumbel_softmax", (elements // 1024, 1024), {}, 6, 2),
        ("gumbel_softmax", (elements // 1024, 1024), {"hard": True}, 6, 2),
        ("gumbel_softmax", (2048 if gpu else 131, 32_000), {}, 6, 2),
        ("gumbel_softmax", (elements // 32, 32), {}, 6, 1.65),
        ("permutation", (elements,), {}, 8, 6),
        ("shuffle", (1 << 20 if gpu else 65_536, 256), {}, 1.5, 1.2),
        ("gumbel_softmax", (128,), {}, 2, 3),
        *(("dirichlet", (elements // 4 // width, width), {}, None, None) for width in (3, 100, 50_000)),
        *(("multinomial_counts", (elements // 16 // width, width), {"count": 200}, None, None) for width in (5, 100)),
    ]
    return unchecked([RowCase(*row[:3], row[4 if gpu else 3]) for row in rows], device)


def widths(device):
    """A fixed number of elements in rows of every width, and then other dtypes, axes and settings."""
    elements = 1 << 25 if device == "cuda" else 1 << 22
    sweep = (1, 2, 5, 12, 33, 100, 257, 1001, 5000, 50_257, 1_000_000, elements)

    def of(op, width, dtype="float32", **options):
        return RowCase(op, (max(elements // width, 1), width), options, None, dtype)

    cases = [of(op, width) for op in ("softmax", "gumbel_softmax", "multinomial") for width in sweep]
    cases += [of("sample_logits", width, top_k=min(width // 4, 50), top_p=0.9) for width in sweep[3:]]
    cases += [of("sample_logits", width, top_p=0.9) for width in sweep[3::2]]
    cases += [of("multinomial", w, num_samples=min(w // 2, 100), replacement=False) for w in sweep[2::2]]
    for dtype in ("float16", "bfloat16", "float64"):
        cases += [of(op, w, dtype) for op in ("softmax", "gumbel_softmax", "multinomial") for w in (1000, 128_256)]
    cases += [of(op, width, axis=0) for op in ("softmax", "gumbel_softmax") for width in (8, 2048, elements // 21)]
    cases += [of("softmax_grad", width) for width in (12, 1001, 50_257)]
    cases += [
        of("sample_logits", 50_257, **settings) for settings in ({"top_k": 2000}, {"top_p": 0.3}, {"min_p": 0.05})
    ]
    cases += [of("multinomial", w, num_samples=w, replacement=False) for w in (100, 1_000_000)]
    cases += [RowCase("multinomial", (1, w), {"num_samples": elements // 4}) for w in (5, 1000, 1_000_000)]
    cases += [RowCase("permutation", (n,)) for n in (100, 10_000, 1_000_003)]
    cases += [of("shuffle", width) for width in (1, 3, 33, 100_000)] + [of("shuffle", 1000, axis=1)]
    return unchecked(cases, device)
