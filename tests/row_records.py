"""One record for each row op. They drive the tests that every such op must pass."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tests.helpers import numpy_dtype


def logits(shape, dtype="float32", seed=0):
    """Uniform, from integers: NumPy keeps those the same from release to release."""
    words = np.random.PCG64(seed).random_raw(int(np.prod(shape, dtype=int))).reshape(shape)
    return ((words >> np.uint64(40)).astype("float64") * 2.0**-21 - 4).astype(numpy_dtype(dtype))


@dataclass(frozen=True)
class RowRecord:
    op: str
    arguments: Callable
    """From a tensor of rows."""
    options: dict = field(default_factory=dict)
    exact: bool = True
    """Its results have the same bits on every device."""
    random: bool = True

    def call_with(self, rows):
        return {**self.arguments(rows), **self.options, "rng": 1 if self.random else None}


def _as(*names):
    return lambda rows: dict.fromkeys(names, rows)


def _made_positive(name):
    return lambda rows: {name: abs(rows) + 2.0**-10}


ROW_RECORDS = {
    "softmax": RowRecord("softmax", _as("x"), exact=False, random=False),
    "softmax_grad": RowRecord("softmax_grad", _as("grad", "output"), exact=False, random=False),
    "soft": RowRecord("gumbel_softmax", _as("logits"), {"temperature": 0.5}, exact=False),
    "hard": RowRecord("gumbel_softmax", _as("logits"), {"hard": True}),
    "gumbel_softmax_grad": RowRecord("gumbel_softmax_grad", _as("grad", "logits"), exact=False),
    "one draw": RowRecord("multinomial", _as("logits")),
    "many draws": RowRecord("multinomial", _as("logits"), {"num_samples": 300}),
    "distinct draws": RowRecord("multinomial", _as("logits"), {"num_samples": 5, "replacement": False}),
    "tokens": RowRecord("sample_logits", _as("logits"), {"temperature": 0.8, "top_k": 40, "top_p": 0.7, "min_p": 0.01}),
    "shares": RowRecord("dirichlet", _made_positive("alpha")),
    "counts": RowRecord("multinomial_counts", _made_positive("probs"), {"count": 3000}),
    "shuffle": RowRecord("shuffle", _as("x"), {"axis": -1}),
    "shuffle_grad": RowRecord("shuffle_grad", _as("grad")),
}
