import os
import signal
import socket
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
from typer.testing import CliRunner

import opreg
from opreg.cli import app
from opreg.pipeline import distributed, workers
from opreg.pipeline.distributed import default_chunk, gather, lazy_outputs, stream
from opreg.results import read_results, to_host
from tests.helpers import ROOT, assert_same_bits

MODEL = """
version: 1
seed: 11
params: {runs: 600}
inputs: {people: people.npy}
steps:
  - {id: shared, op: normal, size: [40], dtype: bfloat16}
  - {id: rate, op: gamma, alpha: 2, scale: 0.1, size: [runs]}
  - id: day
    loop: 5
    state: {healthy: people}
    steps:
      - {id: cases, op: binomial, count: healthy, prob: 1 - exp(-rate)}
    next: {healthy: healthy - cases}
    record: {daily: cases}
outputs: [shared, rate, daily, healthy]
"""
CHUNKS = 600, 250, 47


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    (folder / "model.yaml").write_text(MODEL)
    np.save(folder / "people.npy", np.arange(600) + 100)
    return opreg.load_pipeline(folder / "model.yaml")


@pytest.fixture
def split(pipeline):
    pytest.importorskip("dask")
    pytest.importorskip("zarr")
    return pipeline.split("runs")


@pytest.fixture(scope="module")
def cluster():
    module = pytest.importorskip("distributed")
    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with module.LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **private) as started:
        yield started


class Watched:
    """A Split that notes each chunk in a file as it starts, and whose process dies at the first try of one."""

    def __init__(self, split, log, fatal=None):
        self.split, self.log, self.fatal = split, log, fatal
        vars(self).update({name: getattr(split, name) for name in dir(split) if name[0] != "_" and name != "compute"})
        log.touch()

    def started(self):
        return sorted(tuple(map(int, line.split())) for line in self.log.read_text().splitlines())

    def compute(self, span, device=None):
        is_first_try = all(start != span.start for start, _, _ in self.started())
        with self.log.open("a") as log:
            log.write(f"{span.start} {os.getpid()} {opreg.get_num_threads()}\n")
        if span.start == self.fatal and is_first_try:
            os.kill(os.getpid(), signal.SIGKILL)
        return self.split.compute(span, device)


def stored(path):
    return {name: output.read() for name, output in read_results(path).outputs.items()}


def assert_same(outputs, expected):
    assert list(outputs) == list(expected)
    for name, output in outputs.items():
        assert_same_bits(output, expected[name])


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("chunk", [None, *CHUNKS])
def test_every_chunking_gives_the_bytes_of_a_whole_run(pipeline, split, tmp_path, chunk):
    stream(split, tmp_path / "r.zarr", chunk=chunk)
    (computed,) = sys.modules["dask"].compute(lazy_outputs(split, chunk))
    for outputs in stored(tmp_path / "r.zarr"), gather(split, chunk=chunk), computed:
        assert_same(outputs, pipeline.run())
    results = read_results(tmp_path / "r.zarr")
    assert (results.seed, results.pipeline["params"]) == (11, {"runs": 600})


@pytest.mark.gpu
@pytest.mark.parametrize("chunk", CHUNKS)
def test_chunks_on_a_gpu_give_the_same_bytes(pipeline, chunk):
    split, whole = pipeline.split("runs"), pipeline.run()
    for start in range(0, 600, chunk):
        for name, part in split.compute(slice(start, start + chunk), "cuda").items():
            axis = split.axes[name]
            expected = whole[name] if axis is None else whole[name].take(range(600)[start : start + chunk], axis)
            assert_same_bits(to_host(part), expected)


def test_a_cluster_gives_the_same_bytes_though_a_worker_is_killed(pipeline, split, cluster, tmp_path):
    watched, reports = Watched(split, tmp_path / "log", fatal=300), []
    address = cluster.scheduler_address
    stream(watched, tmp_path / "r.zarr", chunk=50, scheduler=address, progress=lambda *counts: reports.append(counts))
    assert_same(stored(tmp_path / "r.zarr"), pipeline.run())
    first, second = (process for start, process, _ in watched.started() if start == 300)
    assert len({first, second, os.getpid()}) == 3
    assert reports == [(done, 12) for done in range(13)]
    stream(split, tmp_path / "local.zarr", chunk=50)
    assert contents(tmp_path / "r.zarr") == contents(tmp_path / "local.zarr")
    assert_same(gather(split, chunk=250, scheduler=address), pipeline.run())


def test_the_command_prints_one_table_however_it_is_run(pipeline, split, cluster, tmp_path):
    def table(*options):
        result = CliRunner().invoke(app, ["run", str(pipeline.folder / "model.yaml"), *map(str, options)])
        assert result.exit_code == 0, result.output
        return result.stdout

    remote = "--scheduler", cluster.scheduler_address, "--out", tmp_path / "r.zarr"
    assert table() == table("--chunk", "runs=250", *remote) == table("--chunk", "runs", "--out", tmp_path / "r.npz")
    assert_same(stored(tmp_path / "r.zarr"), stored(tmp_path / "r.npz"))


@pytest.mark.parametrize("remote", [False, True])
def test_a_failed_chunk_names_its_step_and_keeps_the_earlier_store(pipeline, split, tmp_path, request, remote):
    stream(split, tmp_path / "r.zarr")
    before, address = contents(tmp_path / "r.zarr"), remote and request.getfixturevalue("cluster").scheduler_address
    broken = pipeline.split("runs", inputs={"people": np.where(np.arange(600) == 432, -1, 5)})
    with pytest.raises(opreg.PipelineError, match=r"model.yaml.*cases.*count must be .* got -1"):
        stream(broken, tmp_path / "r.zarr", chunk=100, scheduler=address or None)
    assert contents(tmp_path / "r.zarr") == before
    assert remote or os.listdir(tmp_path) == ["r.zarr"]


def test_each_chunk_is_computed_once_and_on_one_thread(split, tmp_path, threads):
    threads(3)
    streamed, lazy = Watched(split, tmp_path / "streamed"), Watched(split, tmp_path / "lazy")
    stream(streamed, tmp_path / "r.zarr", chunk=250)
    sys.modules["dask"].compute(lazy_outputs(lazy, 250))
    assert streamed.started() == lazy.started() == [(start, os.getpid(), 1) for start in (0, 250, 500)]


def test_an_interrupt_leaves_nothing(split, tmp_path, request):
    # A shell starts its background jobs with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def interrupt(done, total):
        if done == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        stream(split, tmp_path / "r.zarr", chunk=20, progress=interrupt)
    assert not os.listdir(tmp_path)


KILLED = """
import os, sys, opreg
from opreg.pipeline.distributed import stream
split = opreg.load_pipeline(sys.argv[1]).split("runs")
stream(split, sys.argv[2], chunk=100, progress=lambda done, total: done == 3 and os.kill(os.getpid(), 9))
"""


def test_a_killed_run_leaves_nothing_that_opens(pipeline, split, tmp_path):
    command = [sys.executable, "-c", KILLED, pipeline.folder / "model.yaml", tmp_path / "r.zarr"]
    assert subprocess.run(command, cwd=ROOT).returncode == -signal.SIGKILL
    (hidden,) = tmp_path.iterdir()
    assert hidden.name.endswith(".partial")
    assert any(hidden.glob("draft/rate/c/*"))
    with pytest.raises(FileNotFoundError):
        sys.modules["zarr"].open_group(hidden / "draft", mode="r")
    stream(split, tmp_path / "r.zarr")
    assert os.listdir(tmp_path) == ["r.zarr"]


def test_streaming_holds_a_few_chunks_at_a_time(split, tmp_path, monkeypatch, threads):
    threads(2)
    monkeypatch.setattr(distributed, "CHUNK_BYTES", 1 << 20)
    (tmp_path / "m.yaml").write_text("{version: 1, seed: 1, params: {n: 1}, steps: [{id: x, op: normal, size: [n]}]}")
    pipeline = opreg.load_pipeline(tmp_path / "m.yaml")
    stream(pipeline.split("n", {"n": 99}), tmp_path / "r.zarr")
    large = pipeline.split("n", {"n": 10**7})
    assert default_chunk(large) == 200_000
    tracemalloc.start()
    stream(large, tmp_path / "r.zarr")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 << 20
    assert_same_bits(read_results(tmp_path / "r.zarr").outputs["x"].read(), pipeline.run(params={"n": 10**7})["x"])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("r.npz", {}, "only a .zarr store"),
        ("r.zarr", {"chunk": 0}, "1 or more, got 0"),
        ("r.zarr", {"chunk": 5}, "at most 100 chunks, so each must be 6 long"),
        ("r.zarr", {"scheduler": " "}, "the address is empty"),
    ],
)
def test_bad_requests_are_refused(split, tmp_path, monkeypatch, name, options, message):
    monkeypatch.setattr(distributed, "MAX_CHUNKS", 100)
    with pytest.raises(opreg.PipelineError, match=message):
        stream(split, tmp_path / name, **options)
    assert not os.listdir(tmp_path)


def test_a_scheduler_that_is_not_there_is_named(split, monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(opreg.PipelineError, match=f"cannot reach a Dask scheduler at '{address}'"):
            gather(split, scheduler=address)


@pytest.mark.gpu
def test_chunks_from_a_gpu_have_the_same_bytes(pipeline, split, tmp_path):
    stream(split, tmp_path / "r.zarr", chunk=250, device="cuda")
    stored, gathered = read_results(tmp_path / "r.zarr").outputs, gather(split, chunk=47, device="cuda")
    for name, whole in pipeline.run().items():
        assert_same_bits(stored[name].read(), whole)
        assert_same_bits(gathered[name], whole)
