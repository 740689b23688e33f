"""The work that is timed, and the speed goal for each row as a ratio to the fastest peer."""

import functools
import math
from dataclasses import dataclass, field

import numpy as np

import opreg

ITEM_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8, "int64": 8, "bool": 1}
# Where a row names no goal. A row also meets it by reaching this share of the memory ceiling.
DEFAULT_GOAL, CEILING_GOAL = 2.0, 0.85


def describe_size(shape):
    return " x ".join(f"2^{n.bit_length() - 1}" if n.bit_count() == 1 and n > 65_536 else f"{n:,}" for n in shape)


@dataclass(frozen=True)
class Case:
    op: str
    shape: tuple
    dtype: str = "float32"
    parameters: tuple = ()
    """Numbers, and names from INPUTS."""
    goal: float | None = None
    layout: str = "contiguous"
    """Of the tensor parameters: "contiguous", "row" or "column" (broadcast), or "stepped"."""
    options: dict = field(default_factory=dict)

    @property
    def label(self):
        notes = [] if self.layout == "contiguous" else [self.layout]
        notes += [f"{name}={value}" for name, value in self.options.items()]
        return " ".join(
            [f"{self.op}({', '.join(map(str, self.parameters))})", self.dtype, describe_size(self.shape), *notes]
        )

    @property
    def has_tensors(self):
        return any(isinstance(parameter, str) for parameter in self.parameters)

    @property
    def input_shape(self):
        return {"row": self.shape[-1:], "column": (*self.shape[:-1], 1)}.get(self.layout, self.shape)

    def arguments(self, convert):
        def tensor(name):
            if self.layout == "stepped":
                return convert(_values(name, 2 * self.shape[0]))[::2]
            return convert(_values(name, self.input_shape))

        return [tensor(parameter) if isinstance(parameter, str) else parameter for parameter in self.parameters]

    @property
    def bytes_moved(self):
        read = sum(8 if name == "count" else 4 for name in self.parameters if isinstance(name, str))
        return read * math.prod(self.input_shape) + ITEM_BYTES[self.dtype] * math.prod(self.shape)

    def through_opreg(self, host):
        """The case through opreg's public function, with tensors of the host's framework."""
        arguments, options = self.arguments(host.convert), {"rng": opreg.Generator(0), **self.options}
        if not self.has_tensors or self.input_shape != self.shape:
            options["size"] = self.shape
        if self.dtype not in ("float32", "int64", "bool"):
            options["dtype"] = self.dtype
        if not self.has_tensors and host.name != "NumPy":
            options["like"] = host.convert(np.zeros(1))
        return functools.partial(getattr(opreg, self.op), *arguments, **options)

    def through(self, peer):
        return peer.prepare(self)


def _between(low, high):
    return lambda rng, shape: low + (high - low) * rng.random(shape, np.float32)


INPUTS = {
    "alpha": _between(0.1, 10),
    "beta": _between(0.1, 10),
    "mean": _between(-1, 1),
    "std": _between(0.5, 2),
    "rate": lambda rng, shape: np.exp(_between(math.log(0.1), math.log(1000))(rng, shape)),
    "count": lambda rng, shape: rng.integers(1, 1001, shape),
    "prob": _between(0, 1),
}


@functools.lru_cache(maxsize=2)
def _values(name, shape):
    return INPUTS[name](np.random.default_rng(list(INPUTS).index(name)), shape)


def headline(device):
    """The rows that have their own goals."""
    gpu = device == "cuda"
    fill, draws = ((1 << 28,), (1 << 26,)) if gpu else ((1 << 24,), (1 << 22,))
    rows = [
        ("uniform", fill, "float32", (), 4, 1.2),
        ("uniform", fill, "bfloat16", (), 15, 2),
        ("uniform", fill, "float64", (), 2, 1.07),
        ("normal", fill, "float32", (), 6, 1.2),
        ("normal", fill, "bfloat16", (), 10, 1.55),
        ("normal", fill, "float64", (), 2, 1.3),
        ("gamma", draws, "float32", ("alpha",), 8, 2.4),
        ("gamma", draws, "float32", (2.5,), 6, 2),
        ("beta", draws, "float32", ("alpha", "beta"), 8, 3),
        ("poisson", draws, "int64", ("rate",), 8, 4),
        ("poisson", draws, "int64", (40,), 1.2, 4),
        ("binomial", draws, "int64", ("count", "prob"), 8, 20),
        ("uniform", (128,), "float32", (), 0.35, 0.8),
    ]
    cases = [Case(*row[:4], goal=row[5 if gpu else 4]) for row in rows]
    unchecked = {"check": False} if gpu else {}
    return [*cases, Case("binomial", (128,), "int64", ("count", "prob"), 0.8 if gpu else 1.5, options=unchecked)]


def wide(device):
    """Other shapes, layouts, dtypes and parameters."""
    scale = 16 if device == "cuda" else 1
    many, table = (3_000_017 * scale,), (3001 * scale, 1001)
    return [
        Case("uniform", (100_003 * scale,)),
        Case("uniform", many, "float16"),
        Case("normal", (10_007 * scale,)),
        Case("normal", (50 * many[0],)),
        Case("normal", many, parameters=("mean", "std")),
        Case("normal", table, parameters=("mean", "std"), layout="row"),
        Case("normal", table, parameters=("mean", "std"), layout="column"),
        Case("normal", (1_000_003 * scale, 3), parameters=("mean", "std"), layout="row"),
        Case("gamma", (10_007 * scale,), parameters=("alpha",)),
        Case("gamma", many, "float64", ("alpha",)),
        Case("gamma", many, parameters=(0.01,)),
        Case("gamma", many, parameters=("alpha",), layout="stepped"),
        Case("gamma", table, parameters=("alpha",), layout="row"),
        Case("beta", many, parameters=(2.0, 5.0)),
        Case("beta", many, "float64", ("alpha", "beta")),
        Case("poisson", many, "int64", (0.5,)),
        Case("poisson", many, "int64", (5.0,)),
        Case("poisson", many, "int64", (1e6,)),
        Case("poisson", table, "int64", ("rate",), layout="column"),
        Case("binomial", many, "int64", (10, 0.3)),
        Case("binomial", many, "int64", (100_000, 0.3)),
        Case("truncated_normal", many, parameters=(0.0, 1.0, -2.0, 2.0)),
        Case("integers", many, "int64", (0, 1000)),
        Case("bernoulli", many, "bool", ("prob",)),
    ]
