"""Random permutations. The arithmetic is in arithmetic/feistel.py."""

from collections.abc import Sequence
from typing import Unpack

from opreg.dispatcher import invoke
from opreg.draws import Array, RandomOptions
from opreg.loading import register_op
from opreg.orders import Ordering


class PermutationOptions(RandomOptions, total=False):
    region: slice | Sequence[slice] | None
    dtype: object


@register_op
class Permutation(Ordering):
    """The numbers from 0 to n - 1 in a random order."""

    name = "permutation"
    positional = ("n",)


def permutation(n: int, **options: Unpack[PermutationOptions]) -> Array:
    """The numbers from 0 to n - 1 in a random order. With `region`, one slice, at the cost of that slice alone."""
    return invoke("permutation", (), {"n": n, **options})
