"""Immutable random state."""

import hashlib
import operator
import sys
from typing import Any, Self

import numpy as np

from opreg.arithmetic.philox import OFFSETS_PER_CALL, WORDS_PER_BLOCK, derive_seed, join, philox
from opreg.arithmetic.primitives import i64, u64
from opreg.errors import SpecError
from opreg.streams import FOLD_INTEGER, FOLD_TEXT, first_subsequence
from opreg.wording import brief


def as_uint64(value: Any, what: str) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = -1
    if not 0 <= number < 2**64 or isinstance(value, bool):
        raise SpecError(f"{what} must be an integer from 0 to 2^64 - 1, got {brief(value)}")
    return number


def _number_or_tensor(value: Any, what: str) -> Any:
    if isinstance(value, list | tuple | range):
        items = np.array(value, dtype=object)
        # As int64 bit patterns, which is how kernels read them.
        return np.array([i64(as_uint64(item, what)) for item in items.flat], np.int64).reshape(items.shape).tolist()
    return value if hasattr(value, "__dlpack__") or hasattr(value, "__dask_graph__") else as_uint64(value, what)


class Words:
    """Stands for a Key's seed while JAX traces it. `leaf` is the pytree's."""

    def __init__(self, leaf: Any) -> None:
        self.leaf = leaf


def _introduce_to_jax() -> None:
    """A Key must be a registered pytree before it is passed to jax.jit, and opreg never imports JAX first."""
    if "jax.numpy" in sys.modules and "opreg.training.jax_keys" not in sys.modules:
        import opreg.training.jax_keys  # noqa: F401


class Key:
    """A fixed place in a random stream: a call with the same Key gives the same numbers.

    `seed` may be a tensor or list of integers. Its shape then matches the leading axes of a result, and each row is
    drawn as if alone with its own seed.
    """

    __slots__ = ("_calls", "_offset", "_seed")
    _seed: Any
    _offset: int
    _calls: Any

    def __init__(self, seed: Any) -> None:
        self._seed, self._offset, self._calls = _number_or_tensor(seed, "a seed"), 0, 0
        _introduce_to_jax()

    @classmethod
    def _at(cls, seed: Any, offset: int, calls: Any = 0) -> Self:
        _introduce_to_jax()
        key = cls.__new__(cls)
        key._seed, key._offset, key._calls = seed, offset, calls
        return key

    @property
    def seed(self) -> Any:
        return self._seed

    @property
    def offset(self) -> int:
        """The offset in the stream, apart from `calls`."""
        return self._offset

    @property
    def calls(self) -> Any:
        """The tensor by which this Key was advanced, or 0."""
        return self._calls

    @property
    def is_plain(self) -> bool:
        """Whether it holds numbers only, and no tensor or list."""
        return type(self._seed) is int and type(self._calls) is int

    def _reserve(self) -> tuple[Any, int]:
        """As a Generator's, but a Key stays where it is."""
        return self._seed, self._offset

    def advance(self, calls: Any) -> Self:
        """The Key that a Generator would use this many calls later. `calls` may be a tensor or list of integers."""
        calls = _number_or_tensor(calls, "calls")
        if type(calls) is int:
            return self._at(self._seed, as_uint64(self._offset + calls * OFFSETS_PER_CALL, "the offset"), self._calls)
        if type(self._calls) is not int:
            raise SpecError("this Key has already been advanced by a tensor; add the two tensors and advance once")
        return self._at(self._seed, self._offset, calls)

    def fold_in(self, data: int | str) -> Self:
        """A Key unrelated to this one, and to those for other `data`."""
        if isinstance(data, str):
            digest = hashlib.blake2b(data.encode(errors="surrogatepass"), digest_size=8).digest()
            return self._derive(int.from_bytes(digest, "little"), FOLD_TEXT)
        return self._derive(as_uint64(data, "fold_in's data, if not a string,"), FOLD_INTEGER)

    def _derive(self, value: int, kind: int) -> Self:
        if self.is_plain:
            words = philox(self._seed, self._offset // WORDS_PER_BLOCK, first_subsequence("fold_in"))
            return self._at(u64(derive_seed(join(words[0], words[1]), value, kind)), 0)
        # Tensors may live on a device, so a kernel does the same sum there.
        from opreg.dispatcher import dispatch

        seeds = dispatch("fold_in", i64(value), kind, rng=self)
        from_lists = isinstance(self._seed, int | list) and isinstance(self._calls, int | list)
        return self._at(seeds.tolist() if from_lists else seeds, 0)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Key) and self.is_plain and other.is_plain:
            return (self._seed, self._offset) == (other._seed, other._offset)
        return self is other

    def __hash__(self) -> int:
        return hash((self._seed, self._offset)) if self.is_plain else id(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._seed, self._offset, self._calls)

    def __repr__(self) -> str:
        calls = "" if type(self._calls) is int else f", calls={self._calls!r}"
        return f"Key(seed={self._seed!r}, offset={self._offset}{calls})"


def _restore(seed: Any, offset: int, calls: Any) -> Key:
    """Stored pickles name this function."""
    return Key._at(seed, offset, calls)
