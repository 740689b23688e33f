"""Child processes and threads. Each runs in an interpreter of its own, as forking this one would be unsafe."""

import json
import pickle
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opreg
from tests.helpers import assert_same_bits, python

DATA_LOADER = """
import json, sys, torch, opreg

class Noise(torch.utils.data.Dataset):
    def __init__(self):
        self.rng, self.key = opreg.Generator(42), opreg.Key(42)
    def __len__(self):
        return 2
    def __getitem__(self, index):
        return [float(opreg.uniform(rng=rng)) for rng in (self.rng, self.key, opreg.Generator(42))]

if __name__ == "__main__":
    for run in range(2):
        loader = torch.utils.data.DataLoader(Noise(), None, num_workers=2, multiprocessing_context=sys.argv[1])
        print(json.dumps([row for epoch in range(2) for row in loader]))
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_data_loader_workers_get_their_own_streams(tmp_path, method):
    pytest.importorskip("torch")
    script = tmp_path / "train.py"
    script.write_text(DATA_LOADER)
    first, rerun = map(json.loads, python(script, method).splitlines())
    moved, from_key, seeded_in_child = zip(*first, strict=True)
    literal = float(opreg.uniform(rng=42))
    assert len({*moved, literal}) == 5
    assert {*from_key, *seeded_in_child} == {literal}
    assert rerun == first


FORK_UNDER_LOAD = """
import os, threading, warnings, opreg
warnings.simplefilter("ignore")
opreg.set_num_threads(3)
expected, stop = opreg.normal(size=1 << 20, rng=1), threading.Event()
def busy():
    while not stop.is_set():
        opreg.normal(size=1 << 19)
workers = [threading.Thread(target=busy) for _ in range(2)]
[worker.start() for worker in workers]
statuses = []
for _ in range(20):
    if (child := os.fork()) == 0:
        opreg.normal(size=(3, 5))
        os._exit(int(not (opreg.normal(size=1 << 20, rng=1) == expected).all()))
    statuses.append(os.waitpid(child, 0)[1])
stop.set()
print(set(statuses))
"""


def test_fork_while_other_threads_draw():
    assert python(FORK_UNDER_LOAD) == "{0}"


def test_a_draw_at_interpreter_exit():
    code = "import atexit, opreg; opreg.set_num_threads(2); opreg.normal(size=1 << 20)\n"
    assert python(code + "atexit.register(lambda: print(opreg.normal(size=1 << 20).size))") == str(1 << 20)


def test_concurrent_callers_beside_torch_s_pool(threads):
    torch = pytest.importorskip("torch")
    threads(3)
    expected, matrix = [opreg.gamma(2.5, size=300_000, rng=seed) for seed in range(4)], torch.ones(200, 200)

    def work(index):
        assert (matrix @ matrix)[0, 0] == 200
        assert_same_bits(opreg.gamma(2.5, size=300_000, rng=index % 4), expected[index % 4])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(60)))


MEETING = """
import ctypes, os, warnings
from opreg.plugins.cpu import loader
from opreg.plugins.cpu.natives import fetch_add
from opreg.plugins.cpu.sharing import alone_between, entry_point, sharer, slot_at
warnings.simplefilter("ignore")

def wait_for_all(args, start, stop):
    arrived = fetch_add(slot_at(args, 0), 1)
    while arrived < 7:
        arrived = fetch_add(slot_at(args, 0), 0)
    return abs(start - 6) + 40

def meet():
    count = ctypes.c_int64()
    return share(alone_between([ctypes.addressof(count)], 7, []), 7)

share = sharer(loader.load(entry_point(wait_for_all, 1)), 1, 7, 8, 1)
print(meet(), meet())
if os.fork() == 0:
    os._exit(meet())
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_every_helper_takes_part_and_is_heard():
    """Seven items each wait for all the others, and the last, which is a helper's helper's, has the first fault."""
    assert python(MEETING).split() == ["40"] * 3


@pytest.mark.parametrize("name", ["numpy.ma", "torch.compiler", "jax", "scipy.sparse", "multiprocessing.context"])
def test_a_module_that_another_thread_is_still_importing(name, registry, monkeypatch):
    def draw():
        return opreg.dispatch("normal", np.zeros(3), [1, 2, 3], rng=opreg.Key(1))

    expected, registry.plans = draw(), {}
    monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    assert_same_bits(draw(), expected)
    assert pickle.loads(pickle.dumps(opreg.Generator(5))).seed == opreg.Generator(5).seed
    assert opreg.uniform(rng=np.int64(1)) == opreg.uniform(rng=1)


def test_thread_count_settings():
    code = "import opreg; print(opreg.get_num_threads())"
    assert python(code, OPREG_NUM_THREADS="5", OMP_NUM_THREADS="1") == "5"
    assert python(code, OPREG_NUM_THREADS=None, OMP_NUM_THREADS="1") == "1"
    with pytest.raises(opreg.SpecError, match="from 1 to"):
        opreg.set_num_threads(0)


def test_import_loads_no_framework_and_no_compiler():
    heavy = {"torch", "jax", "cupy", "numba", "llvmlite", "numba_cuda_mlir", "ruamel", "typer", "scipy"}
    assert python(f"import sys, opreg; print(sorted({heavy} & set(sys.modules)))") == "[]"
