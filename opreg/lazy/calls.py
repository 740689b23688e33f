"""A call with a Dask array: it is validated now, from metadata, and computed later, chunk by chunk."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np

from opreg.arguments import admit, resolve_device
from opreg.errors import SpecError
from opreg.frameworks.literals import LITERALS
from opreg.generator import Generator, default_generator
from opreg.key import Key
from opreg.lazy import graphs
from opreg.lazy.axes import cutting_of
from opreg.lazy.tasks import CALLS, SEED, Call
from opreg.loading import loaded_registry
from opreg.planning.decision import decide
from opreg.spec import CALL_OPTIONS
from opreg.streams import STREAM_VERSION
from opreg.tensor import CPU
from opreg.training.shapes import is_tensor
from opreg.wording import brief


def lazy_invoke(op: str, inputs: Sequence[Any], options: Mapping[str, Any], rng: Any, preferred: str | None) -> Any:
    kind, rng = loaded_registry().spec(op), _as_rng(rng)
    _check_placement(options)
    values = {name: _admitted(name, value) for name, value in zip(kind.inputs(), inputs, strict=True)}
    key_parts = _key_parts(rng) if isinstance(rng, Key) else {}
    known = Key._at(_stand_in(rng.seed), rng.offset, _stand_in(rng.calls)) if isinstance(rng, Key) else rng
    decision = decide(op, [*map(_stand_in, inputs)], {**options, "like": None}, known, preferred)
    spec, (backend, entry, _) = decision.call.args, decision.selection
    outputs, cutting = spec.outputs(), cutting_of(spec)
    if check_numbers := decision.number_check():
        check_numbers([*values.values()])
    if cutting is None:
        _require_single_chunks(values | key_parts)
    elif cutting.origins and not entry.regions:
        raise SpecError(f"the {backend.name} kernel computes whole draws only, and so no chunks; use another backend")

    # Nothing above has touched the Generator.
    if kind.random and not isinstance(rng, Key):
        rng = (rng or default_generator()).key()
        key_parts = _key_parts(rng)
    arrays = {name: value for name, value in (values | key_parts).items() if is_tensor(value)}
    constants = {name: value for name, value in (values | key_parts).items() if name not in arrays}
    constants |= {name: value for name, value in options.items() if name not in CALL_OPTIONS}
    constants |= {"backend": backend.name, "check": decision.call.check}
    if "dtype" in kind.model_fields and len(outputs) == 1:
        constants["dtype"] = outputs[0].dtype.name  # Lists are arrays by now, and must still have no part in promotion.
    call = Call(op, constants, tuple(arrays), rng and rng.offset, STREAM_VERSION)
    if cutting is None:
        return graphs.single_task(call, arrays, outputs)
    return graphs.in_chunks(call, arrays, spec, cutting, options.get("like"))


def _as_rng(rng: Any) -> Any:
    if rng is None or isinstance(rng, Generator | Key):
        return rng
    if isinstance(rng, int | np.integer):
        return Key(rng)
    raise SpecError(f"rng: expected an opreg.Generator, an opreg.Key, an integer seed or None, got {brief(rng)}")


def _stand_in(value: Any) -> Any:
    """For a Dask array, a NumPy array of its dtype and shape that takes no memory."""
    return np.broadcast_to(np.empty((), value.dtype), value.shape) if isinstance(value, da.Array) else value


def _check_placement(options: Mapping[str, Any]) -> None:
    if options.get("out") is not None:
        raise SpecError("out: a call with a Dask array returns a lazy one; leave out= out, and use dask.array.store")
    if options.get("device") is not None and resolve_device(options["device"]) != (CPU, None):
        raise SpecError("device: the chunks of a lazy result are NumPy arrays; leave device= out")
    if options.get("like") is not None:
        _require_numpy("like", options["like"])


def _require_numpy(name: str, array: Any) -> None:
    example = da.utils.meta_from_array(array) if isinstance(array, da.Array) else array
    if not isinstance(example, np.ndarray) or isinstance(example, np.ma.MaskedArray):
        came = f"{type(example).__module__.partition('.')[0]}.{type(example).__name__}"
        raise SpecError(f"{name}: a lazy call takes plain NumPy arrays, and Dask arrays of them; got {came}")


def _admitted(name: str, value: Any) -> Any:
    """A number, None, a NumPy array or a Dask array."""
    if isinstance(value, da.Array):
        _require_numpy(name, value)
        if any(map(math.isnan, value.shape)):
            raise SpecError(
                f"{name}: its chunk sizes are unknown, and a value depends on its position; "
                "call its compute_chunk_sizes() first"
            )
        return value
    admitted, framework, _ = admit(name, value)
    if framework not in (None, LITERALS):
        _require_numpy(name, value)
    return admitted


def _key_parts(key: Key) -> dict[str, Any]:
    return {SEED: _admitted(SEED, key.seed), CALLS: _admitted(CALLS, key.calls)}


def _require_single_chunks(values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if isinstance(value, da.Array) and value.npartitions > 1:
            raise SpecError(
                f"{name}: this op needs all of it at once, but it has {value.npartitions} chunks; "
                "pass array.rechunk(-1) to run the op as one task"
            )
