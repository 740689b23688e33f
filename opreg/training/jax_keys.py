"""A Key as a JAX pytree. Its one leaf is uint32 [..., 4]: the halves of the seed, and then those of the calls."""

from typing import Any

import jax
import numpy as np

from opreg.arithmetic.philox import OFFSETS_PER_CALL
from opreg.errors import SpecError
from opreg.key import Key, Words


def _halves(value: Any, xp: Any) -> tuple[Any, Any]:
    """Of a number, list or tensor, read as a 64-bit pattern."""
    if isinstance(value, jax.core.Tracer):
        wide = value if value.dtype.itemsize >= 4 else value.astype("int32")
        return wide.astype("uint32"), (wide >> 16 >> 16).astype("uint32")
    pattern = np.array(value, "uint64") if isinstance(value, int) else np.asarray(value).astype("uint64")
    return xp.asarray(pattern.astype("uint32")), xp.asarray((pattern >> np.uint64(32)).astype("uint32"))


def words_of(key: Key) -> Any:
    seed, whole_calls = key.seed, key.offset // OFFSETS_PER_CALL
    if isinstance(seed, Words) and not whole_calls and type(key.calls) is int:
        return seed.leaf
    xp = jax.numpy if any(isinstance(part, Words | jax.core.Tracer) for part in (seed, key.calls)) else np
    words = [seed.leaf[..., i] for i in range(4)] if isinstance(seed, Words) else [*_halves(seed, xp), *_halves(0, xp)]
    words += [*_halves(whole_calls, xp), *_halves(key.calls, xp)]
    # A Key's parts match a result's leading axes.
    rank = max(word.ndim for word in words)
    a, b, low, high, *steps = xp.broadcast_arrays(*(w.reshape(w.shape + (1,) * (rank - w.ndim)) for w in words))
    for step_low, step_high in zip(steps[::2], steps[1::2], strict=True):
        low = xp.add(low, step_low)
        high = xp.add(xp.add(high, step_high), (low < step_low).astype("uint32"))
    return xp.stack([a, b, low, high], -1)


def key_of(offset: int, leaf: Any) -> Key:
    """`offset` is what is left over from whole calls."""
    is_known = isinstance(leaf, np.ndarray | jax.Array) and not isinstance(leaf, jax.core.Tracer)
    if not is_known or leaf.dtype != "uint32" or leaf.shape[-1:] != (4,):
        return Key._at(Words(leaf), offset)
    pairs = np.ascontiguousarray(leaf).view("int64")
    if pairs.ndim > 1:
        return Key._at(pairs[..., 0].tolist(), offset, pairs[..., 1].tolist())
    seed, calls = pairs.view("uint64").tolist()
    return Key._at(seed, (offset + calls * OFFSETS_PER_CALL) % 2**64)


def from_jax_key(key: Any) -> Key:
    """`jax.random.key(7)` becomes `Key(7)`."""
    data = jax.random.key_data(key) if jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key) else key
    if data.dtype != "uint32" or data.shape[-1:] != (2,):
        raise SpecError(
            f"rng: expected a JAX key of two words, got {key.dtype} {key.shape}; for seeds, pass opreg.Key(seeds)"
        )
    return key_of(0, jax.numpy.concatenate([data[..., ::-1], jax.numpy.zeros_like(data)], -1))


jax.tree_util.register_pytree_node(
    Key, lambda key: ((words_of(key),), key.offset % OFFSETS_PER_CALL), lambda offset, leaves: key_of(offset, leaves[0])
)
