"""A pipeline cut into chunks along one axis: streamed to Zarr, gathered in memory, or left as Dask arrays.

Each chunk is computed once, for all the outputs.
"""

import contextlib
import functools
import math
import operator
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from opreg.errors import PipelineError
from opreg.inputs import HostArray
from opreg.inputs.record import Described
from opreg.pipeline.workers import Run, dask_module, workers
from opreg.results import check_target, to_host
from opreg.results.drafts import naming
from opreg.results.stores import Store
from opreg.results.writing import publishing, record_for
from opreg.streams import STREAM_VERSION
from opreg.threads import get_num_threads, single_threaded
from opreg.wording import brief

if TYPE_CHECKING:
    from opreg.pipeline.runner import Split

Progress = Callable[[int, int], None] | None
"""Called with the chunks done so far, and their total."""
CHUNK_BYTES, ALL_CHUNKS_BYTES = 32 << 20, 256 << 20
"""What a chunk takes by default: alone, and together with those on the other threads."""
MAX_CHUNKS = 1_000_000


def default_chunk(split: "Split") -> int:
    """A round length within the budget, which grows where what every chunk repeats is larger still."""
    least, most = split.peak_bytes(1), split.peak_bytes(max(split.length, 1))
    budget = max(min(CHUNK_BYTES, ALL_CHUNKS_BYTES // get_num_threads()), least)
    if most - least <= budget:
        return max(split.length, 1)
    length = max(budget * (split.length - 1) // (most - least), 1)
    unit: int = 10 ** int(math.log10(length))
    return length // unit * unit


def _spans(split: "Split", chunk: int | None) -> list[slice]:
    step = default_chunk(split) if chunk is None else chunk
    if not isinstance(step, int | np.integer) or step < 1:
        raise PipelineError(f"a chunk's length must be a whole number of 1 or more, got {brief(step)}")
    if split.length > step * MAX_CHUNKS:
        least = -(-split.length // MAX_CHUNKS)
        raise PipelineError(
            f"a run has at most {MAX_CHUNKS:,} chunks, so each must be {least:,} long or more; got {step}"
        )
    return [slice(start, min(start + int(step), split.length)) for start in range(0, max(split.length, 1), step)]


@dataclass(frozen=True)
class _Compute:
    """Gives a chunk of each output. Those that do not have the axis come with the first chunk only."""

    split: "Split"
    device: object
    stream_version: int

    def __call__(self, span: slice) -> dict[str, HostArray]:
        if self.stream_version != STREAM_VERSION:
            raise PipelineError("a worker's opreg has another stream version, and would draw other numbers; upgrade it")
        with single_threaded() if span.stop - span.start < self.split.length else contextlib.nullcontext():
            parts = self.split.compute(span, device=self.device)
        axes = self.split.axes
        return {name: to_host(part) for name, part in parts.items() if axes[name] is not None or not span.start}


@dataclass(frozen=True)
class _Write:
    """The worker writes its own chunk. Doing so twice, after a crash, is harmless."""

    compute: _Compute
    store: Store
    target: Path

    def __call__(self, span: slice) -> None:
        parts = self.compute(span)
        with naming(self.target):
            for name, part in parts.items():
                self.store.write(name, part, self.compute.split.axes[name], span.start)


def _run(
    run: Run,
    task: Callable[[slice], Any],
    spans: Sequence[slice],
    progress: Progress,
    keep: Callable[[slice, Any], None] = lambda span, result: None,
) -> None:
    done, lock, report = 0, threading.Lock(), progress or (lambda done, total: None)

    def receive(span: slice, result: Any) -> None:
        nonlocal done
        keep(span, result)
        with lock:
            done += 1
            report(done, len(spans))

    report(0, len(spans))
    run(task, spans, receive)


def stream(
    split: "Split",
    out: str | os.PathLike[str],
    *,
    chunk: int | None = None,
    scheduler: str | None = None,
    device: object = None,
    progress: Progress = None,
) -> None:
    """Write the outputs to a Zarr store, whole or not at all. Each thread or worker holds one chunk at a time."""
    target, spans = Path(out), _spans(split, chunk)
    if target.suffix.lower() != ".zarr":
        raise PipelineError(f"{target}: only a .zarr store can be written chunk by chunk; give the name that ending")
    check_target(target, names=split.outputs, inputs=split.input_paths)
    described = {name: Described(dtype=dtype.name, shape=shape) for name, (dtype, shape) in split.outputs.items()}
    record = record_for(described, split.resolved, split.seed)
    with workers(scheduler, device) as run, publishing(target) as draft:
        store = Store(draft)
        for name, output in split.outputs.items():
            store.create(name, output, split.axes[name], spans[0].stop)
        _run(run, _Write(_Compute(split, device, STREAM_VERSION), store, target), spans, progress)
        store.finish(record)


def gather(
    split: "Split",
    *,
    chunk: int | None = None,
    scheduler: str | None = None,
    device: object = None,
    progress: Progress = None,
) -> dict[str, HostArray]:
    """The outputs as NumPy arrays. They must fit in memory, but the steps on the way need not."""
    spans = _spans(split, chunk)
    try:
        outputs = {name: np.empty(shape, dtype.numpy) for name, (dtype, shape) in split.outputs.items()}
    except MemoryError:
        raise PipelineError("the outputs do not fit in memory; stream them to a .zarr store") from None

    def keep(span: slice, parts: dict[str, HostArray]) -> None:
        for name, part in parts.items():
            axis = split.axes[name]
            outputs[name][... if axis is None else (*[slice(None)] * axis, span)] = part

    with workers(scheduler, device) as run:
        _run(run, _Compute(split, device, STREAM_VERSION), spans, progress, keep)
    return outputs


def lazy_outputs(split: "Split", chunk: int | None = None) -> dict[str, Any]:
    """The outputs as Dask arrays. Compute them together, with dask.compute, and they share each chunk's work."""
    da, spans = dask_module("dask.array"), _spans(split, chunk)
    sizes, compute = tuple(span.stop - span.start for span in spans), _Compute(split, None, STREAM_VERSION)
    bounds = da.from_array(np.array([(span.start, span.stop) for span in spans]).ravel(), 2)
    parts = bounds.map_blocks(functools.partial(_between, compute), meta=np.empty(0, object))
    first, outputs = parts.to_delayed(optimize_graph=False)[0], {}
    for name, (dtype, shape) in split.outputs.items():
        if (axis := split.axes[name]) is None:
            outputs[name] = da.from_delayed(first[name], shape, dtype.numpy)
            continue
        outputs[name] = da.blockwise(
            operator.itemgetter(name),
            tuple(range(len(shape))),
            parts,
            (axis,),
            new_axes={other: length for other, length in enumerate(shape) if other != axis},
            adjust_chunks={axis: sizes},
            meta=np.empty((0,) * len(shape), dtype.numpy),
        )
    return outputs


def _between(compute: _Compute, bounds: HostArray) -> dict[str, HostArray]:
    return compute(slice(*bounds.tolist()))
