import json
import math
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opreg
from opreg.inputs import open_input
from opreg.results import check_target, drafts, read_results, stores, to_host, write_results
from tests.helpers import ROOT

NOISE = np.random.default_rng(0).normal(size=(40, 30))
DENSE = {
    "file": NOISE.T,
    "days.half": NOISE.astype(ml_dtypes.bfloat16),
    "flags": NOISE > 0,
    "zeros": np.zeros(9, np.uint8),
    "total": np.array(2**62 + 1),
    "none": np.ones((0, 3), np.float16),
}
SPARSE = {
    "rows": opreg.CSR(np.array([0, 1, 2], np.int32), np.array([2, 0], np.int32), DENSE["days.half"][0, :2], (2, 3)),
    "cells": opreg.COO(np.array([[1, 0], [2, 2]]), NOISE[:2, :4], (2, 3, 4)),
}
PIPELINE = {"version": 1, "params": {"β": 0.1, "top": math.inf}, "steps": [{"id": "x", "op": "normal"}]}


@pytest.fixture(params=["npz", "safetensors", "zarr"])
def target(request, tmp_path):
    if request.param != "npz":
        pytest.importorskip(request.param)
    return tmp_path / f"r.{request.param}"


@pytest.fixture
def store(tmp_path):
    pytest.importorskip("zarr")
    write(tmp_path / "r.zarr", {"x": NOISE} | SPARSE)
    return tmp_path / "r.zarr"


def write(path, outputs, seed=2**64 - 1):
    write_results(path, outputs, pipeline=PIPELINE, seed=seed)


def same(a, b):
    return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_everything_comes_back(target):
    write(target, DENSE | SPARSE)
    results = read_results(target)
    assert (results.seed, results.stream_version) == (2**64 - 1, opreg.STREAM_VERSION)
    assert results.pipeline == PIPELINE | {"params": {"β": 0.1, "top": "inf"}}
    assert list(results.outputs) == [*DENSE, *SPARSE]
    for name, array in DENSE.items():
        assert same(results.outputs[name].read(), array)
        assert same(open_input(f"{target}:{name}").read(), array)
    for name, array in SPARSE.items():
        read = open_input(f"{target}:{name}").read()
        assert (type(read), read.shape) == (type(array), array.shape)
        assert all(same(getattr(read, part), getattr(array, part)) for part in (*array.structure, "values"))


def test_each_format_opens_in_its_own_library(target):
    write(target, DENSE | SPARSE)
    if target.suffix == ".npz":
        with np.load(target) as archive:
            arrays = dict(archive)
        record = json.loads(arrays["__opreg__"].item())
    elif target.suffix == ".zarr":
        arrays = sys.modules["zarr"].open_group(target, mode="r")
        record = arrays.attrs["__opreg__"]
    else:
        with sys.modules["safetensors"].safe_open(target, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
            record = json.loads(file.metadata()["__opreg__"])
    assert all(np.array_equal(arrays[name][...], array) for name, array in DENSE.items())
    assert arrays["rows/cols"][...].tolist() == [2, 0]
    assert [*record] == ["format_version", "opreg_version", "stream_version", "seed", "pipeline", "outputs"]
    assert record["format_version"] == 1
    assert record["outputs"]["rows"] == {"layout": "csr", "dtype": "bfloat16", "shape": [2, 3]}


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_outputs_reach_the_host(device, dtype):
    drawn = opreg.normal(size=(2, 3), dtype=dtype, device=device, rng=1)
    assert same(to_host(drawn), opreg.normal(size=(2, 3), dtype=dtype, rng=1))
    assert isinstance(to_host(opreg.COO(drawn, drawn, (1,))).values, np.ndarray)


def test_a_rerun_gives_the_same_bytes_and_keeps_permissions_and_links(target):
    write(target, {"old": NOISE})
    (target.parent / "plain").touch()
    assert target.stat().st_mode & 0o666 == (target.parent / "plain").stat().st_mode & 0o666
    target.chmod(0o700)
    link = target.with_stem("link")
    link.symlink_to(target)
    write(link, DENSE)
    first = contents(target.parent)
    write(target, DENSE)
    assert contents(target.parent) == first
    assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o700)
    assert list(read_results(target).outputs) == list(DENSE)


def test_a_full_disk_keeps_the_earlier_result(target):
    write(target, DENSE)
    before, limits = contents(target.parent), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(opreg.PipelineError, match=r"cannot be written: .*File too large"):
            write(target, {"x": np.random.default_rng(0).random(1 << 18)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(target.parent) == before


@pytest.mark.parametrize("step", [(drafts, "_flush_all"), (Path, "replace")])
def test_an_interrupt_keeps_the_earlier_result(target, monkeypatch, step):
    write(target, DENSE)
    before, original = contents(target.parent), getattr(*step)

    def interrupt(path, *rest):
        if path.name == "draft":
            raise KeyboardInterrupt
        return original(path, *rest)

    monkeypatch.setattr(*step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        write(target, {"x": NOISE})
    assert contents(target.parent) == before


KILLED = """
import os, sys, numpy
from opreg.results import write_results
def kill_at_the_last_rename(event, args):
    if event == "os.rename" and str(args[0]).endswith("draft"):
        os.kill(os.getpid(), 9)
sys.addaudithook(kill_at_the_last_rename)
write_results(sys.argv[1], {"x": numpy.ones(5)}, pipeline={}, seed=1)
"""


def test_after_a_kill_at_the_last_moment_the_next_run_finds_the_earlier_result(target):
    write(target, DENSE)
    before = contents(target.parent)
    assert subprocess.run([sys.executable, "-c", KILLED, target], cwd=ROOT).returncode == -signal.SIGKILL
    assert contents(target.parent) != before
    assert target.suffix == ".zarr" or target.read_bytes() == before[target]
    check_target(target)
    assert contents(target.parent) == before


def test_a_live_draft_is_left_alone(target):
    with drafts.replacing(target) as draft:
        draft.write_text("first")
        check_target(target)
    assert target.read_text() == "first"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("r.csv", {}, "one of those endings"),
        ("missing/r.npz", {}, "not a folder that can be written to"),
        ("folder.npz", {}, "is not a file"),
        ("file.zarr", {}, "is not a folder"),
        ("x" * 250 + ".npz", {}, "name too long"),
        ("r.npz", {"names": ["../x"]}, "cannot be stored"),
        ("r.npz", {"names": ["__opreg__"]}, "cannot be stored"),
        ("r.npz", {"inputs": ["folder.npz/../r.npz"]}, "is an input of this run"),
    ],
)
def test_bad_targets_are_refused(tmp_path, monkeypatch, name, options, message):
    monkeypatch.chdir(tmp_path)
    os.mkdir("folder.npz")
    Path("file.zarr").touch()
    with pytest.raises(opreg.PipelineError, match=message):
        check_target(name, **options)
    assert sorted(os.listdir()) == ["file.zarr", "folder.npz"]


@pytest.mark.parametrize("added", ["notes.txt", "c", "x/notes.txt", "rows/cols/notes.txt", None])
def test_a_folder_that_is_not_only_our_result_is_never_replaced(store, added):
    if added:
        (store / added).write_text("mine")
    else:
        del sys.modules["zarr"].open_group(store).attrs["__opreg__"]
    before = contents(store)
    with pytest.raises(opreg.PipelineError, match="so it is not replaced"):
        write(store, DENSE)
    assert contents(store) == before


def test_a_store_that_lost_a_chunk_or_a_byte_is_refused(store):
    chunk = store / "x/c/0/0"
    chunk.write_bytes(chunk.read_bytes()[:-9] + b"\0" + chunk.read_bytes()[-8:])
    with pytest.raises(opreg.SpecError, match="checksum"):
        read_results(store).outputs["x"].read()
    chunk.unlink()
    with pytest.raises(opreg.SpecError, match="only 0 of its 1 chunks"):
        read_results(store)
    shutil.rmtree(store / "x")
    with pytest.raises(opreg.SpecError, match="lacks the array 'x'"):
        read_results(store)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "version 2 of the result format"),
        ({"seed": None}, "damaged record: seed"),
        ({"outputs": {"x": {"dtype": "int8", "shape": [40, 30]}}}, "its record says int8"),
        (None, "not an opreg result"),
    ],
)
def test_a_record_that_cannot_be_trusted_is_refused(tmp_path, change, message):
    write(tmp_path / "r.npz", {"x": NOISE})
    with np.load(tmp_path / "r.npz") as archive:
        record = {"__opreg__": json.dumps(json.loads(archive["__opreg__"].item()) | change)} if change else {}
    np.savez(tmp_path / "r.npz", x=NOISE, **record)
    with pytest.raises(opreg.SpecError, match=message):
        read_results(tmp_path / "r.npz")


@given(st.lists(st.integers(0, 10**7), min_size=1, max_size=4), st.integers(0, 3), st.integers(1, 10**7))
def test_writers_share_no_chunk_and_chunks_stay_small(shape, axis, step):
    axis %= len(shape)
    chunks = stores.chunk_shape(tuple(shape), 8, axis, step)
    assert min(chunks) >= 1
    assert step >= shape[axis] or step % chunks[axis] == 0
    assert 8 * math.prod(chunks) <= max(stores.MOST_CHUNK_BYTES, 8 * step)
