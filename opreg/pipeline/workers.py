"""Running one task for each chunk, on this machine's threads or on a cluster. Dask schedules both."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

from opreg.errors import OpregError, PipelineError, SpecError
from opreg.inputs.containers import library
from opreg.threads import get_num_threads

Run = Callable[[Callable[[slice], Any], Sequence[slice], Callable[[slice, Any], None]], None]
"""(task, spans, receive): calls `receive(span, task(span))` once for each span, in any order, and keeps no result."""
CONNECT_SECONDS = 10


def dask_module(name: str) -> Any:
    try:
        return library(name, "opreg[dask]")
    except SpecError as error:
        raise PipelineError(f"a run in chunks {error}") from None


@contextlib.contextmanager
def workers(scheduler: str | None, device: object) -> Iterator[Run]:
    if scheduler is None:
        yield functools.partial(_on_threads, get_num_threads() if device in (None, "cpu") else 1)
        return
    distributed = dask_module("distributed")
    try:
        if not scheduler.strip():
            raise ValueError("the address is empty")  # A Client would start a cluster of its own.
        client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise PipelineError(f"cannot reach a Dask scheduler at {scheduler!r}: {error}") from None
    try:
        yield functools.partial(_on_cluster, client)
    finally:
        client.close()


def _on_threads(
    threads: int, task: Callable[[slice], Any], spans: Sequence[slice], receive: Callable[[slice, Any], None]
) -> None:
    def run(index: int) -> None:
        receive(spans[index], task(spans[index]))

    graph = {("chunk", index): (run, index) for index in range(len(spans))}
    # A pool of our own is waited for, so after a failure no task is still writing.
    with ThreadPoolExecutor(threads, "opreg-chunk") as pool:
        dask_module("dask.threaded").get(graph, list(graph), pool=pool)


def _on_cluster(
    client: Any, task: Callable[[slice], Any], spans: Sequence[slice], receive: Callable[[slice, Any], None]
) -> None:
    pending = dict(zip(client.map(task, spans, key="opreg-chunk", pure=False), spans, strict=True))
    try:
        for future in dask_module("distributed").as_completed(pending, loop=client.loop):
            receive(pending[future], _result(future))
            # The cluster would compute a result that it still held again, if its worker died.
            future.release()
            del pending[future]
    finally:
        with contextlib.suppress(OSError, CancelledError):
            client.cancel(list(pending))


def _result(future: Any) -> Any:
    if future.status == "finished" and future.type is type(None):
        return None  # Fetching it from a worker that has just died would wait for a timeout.
    try:
        return future.result()
    except OpregError:
        raise
    except CancelledError as error:
        raise PipelineError(f"the cluster dropped the run: {error}") from error
    except Exception as error:
        raise PipelineError(
            f"the cluster could not run a chunk ({type(error).__name__}: {error}); "
            "its scheduler and workers need this version of opreg, any plugins, and memory for a chunk"
        ) from error
