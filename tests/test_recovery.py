"""Running out of memory, and Ctrl-C, leave the library usable."""

import signal
import threading

import numpy as np
import pytest
import torch

import opreg
from tests.helpers import assert_same_bits, host, python


def test_a_result_too_large_for_memory_leaves_the_generator_where_it_was(device):
    rng = opreg.Generator(1)
    with pytest.raises(MemoryError):
        opreg.uniform(size=2**46, rng=rng, device=device)
    with pytest.raises(RuntimeError, match="memory"):
        opreg.uniform(size=2**46, rng=rng, like=torch.empty(0, device=device))
    assert_same_bits(opreg.uniform(size=99, rng=rng, device=device), opreg.uniform(size=99, rng=1))


@pytest.fixture
def interrupt_after():
    def interrupt(*frame):
        raise KeyboardInterrupt

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals reach only the main thread")
    before = signal.signal(signal.SIGALRM, interrupt)
    yield lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


# Python drops an interrupt that lands in a finaliser.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_interrupted_calls(device, threads, interrupt_after):
    threads(3)
    rng, alpha = opreg.Generator(1), opreg.uniform(1, 9, size=300_000, rng=1, device=device)
    expected = host(opreg.gamma(alpha, rng=2))
    assert_same_bits(opreg.gamma(alpha[:9], rng=2), expected[:9])

    def is_interrupted(seconds):
        try:
            interrupt_after(seconds)
            for _ in range(1000):
                opreg.gamma(alpha, rng=rng)
                opreg.gamma(alpha[:9], rng=rng)
        except KeyboardInterrupt:
            return True
        return False

    interruptions = 0
    for seconds in np.linspace(1e-5, 2e-3, 200):
        interruptions += is_interrupted(seconds)
        assert_same_bits(opreg.gamma(alpha, rng=2), expected)
    assert interruptions > 150
    assert rng.offset % opreg.OFFSETS_PER_CALL == 0


INTERRUPTED_COMPILE = """
import numba, opreg
from opreg.plugins.cpu import frontend
lower, calls = frontend._lower, []

def interrupted(*arguments):
    calls.append(1)
    if len(calls) in (3, 20):
        raise KeyboardInterrupt
    return lower(*arguments)

frontend._lower = interrupted
for _ in range(3):
    try:
        print(opreg.uniform(size=3, rng=1).tolist())
    except KeyboardInterrupt:
        print("interrupted")
"""


def test_an_interrupted_compilation(tmp_path):
    lines = python(INTERRUPTED_COMPILE, OPREG_CACHE_DIR=str(tmp_path)).splitlines()
    assert lines == ["interrupted", "interrupted", str(opreg.uniform(size=3, rng=1).tolist())]
