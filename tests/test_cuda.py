"""What only a GPU has: streams, waits and launch shapes."""

import threading

import numpy as np
import pytest

import opreg
from opreg.plugins.cuda import scheduling
from tests.helpers import assert_same_bits, draw
from tests.records import RECORDS

pytestmark = pytest.mark.gpu
SLOW = 500_000_000


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def slow_fill(torch, stream):
    """A tensor of 0 that becomes 5, a quarter of a second from now, on this stream."""
    tensor = torch.zeros(1000, device="cuda")
    opreg.normal(tensor, 0, check=False)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(SLOW)
        tensor.fill_(5)
    return tensor


def test_work_runs_on_torch_s_current_stream(torch):
    stream = torch.cuda.Stream()
    mean = slow_fill(torch, stream)
    with torch.cuda.stream(stream):
        assert (opreg.normal(mean, 0, check=False) == 5).all()


def test_work_runs_on_cupy_s_current_stream(torch, cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        tensor = slow_fill(torch, torch.cuda.ExternalStream(stream.ptr))
        mean = cupy.ndarray(
            1000, "float32", cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(tensor.data_ptr(), 4000, tensor), 0)
        )
        assert (opreg.normal(mean, 0, check=False) == 5).all()


def test_an_input_on_another_framework_s_stream_is_waited_for(torch, cupy):
    stream, out = torch.cuda.Stream(), cupy.zeros(1000, "float32")
    mean = slow_fill(torch, stream)
    with torch.cuda.stream(stream):
        assert (opreg.normal(mean, 0, out=out, check=False) == 5).all()


def test_only_a_check_of_tensors_waits(torch):
    rate, stream = torch.ones(8, device="cuda"), torch.cuda.Stream()
    calls = [
        lambda: opreg.poisson(rate, check=False),
        lambda: opreg.poisson(3.0, size=8, like=rate),
        lambda: opreg.poisson(3.0, size=8, like=rate, dtype="int32"),
    ]
    with torch.cuda.stream(stream):
        for call in calls:
            call()
        torch.cuda._sleep(10 * SLOW)
        for call in calls:
            call()
        assert not stream.query()
        opreg.poisson(rate)
        assert stream.query()


def test_mixed_devices_are_an_error(torch):
    on_gpu = torch.ones(3, device="cuda")
    for options in {"std": np.ones(3)}, {"device": "cpu"}, {"out": torch.ones(3)}, {"rng": opreg.Key(np.arange(3))}:
        with pytest.raises(opreg.SpecError, match="move them to one device"):
            opreg.normal(on_gpu, **options)


def test_a_device_that_does_not_exist():
    with pytest.raises(opreg.OpregError, match="cuda:99"):
        opreg.normal(device="cuda:99")


def test_a_misaligned_tensor_is_refused(cupy):
    with pytest.raises(opreg.SpecError, match="misaligned"):
        opreg.gamma(cupy.ndarray(4, "float32", cupy.zeros(8, "float32").data + 1))


def test_new_threads(cupy):
    alpha, results = cupy.ones(1000, "float32"), {}
    threads = [threading.Thread(target=lambda s=s: results.update({s: opreg.gamma(alpha, rng=s)})) for s in range(8)]
    opreg.gamma(alpha)
    for thread in threads:
        thread.start()
    for seed, thread in enumerate(threads):
        thread.join()
        assert_same_bits(results[seed], opreg.gamma(1, size=1000, rng=seed))


@pytest.mark.parametrize("op", ["normal", "gamma"])
def test_a_region_across_a_carry_in_the_subsequence(op):
    options = {"size": 2**40, "region": slice(2**34 - 20_000_000, 2**34 + 20_000_000)}
    assert_same_bits(draw("cuda", op, RECORDS[op].typical, **options), draw("cpu", op, RECORDS[op].typical, **options))


@pytest.mark.parametrize("op", RECORDS)
def test_launch_shapes(registry, monkeypatch, op):
    tensors = RECORDS[op].tensors(5_000_003)
    expected = draw("cpu", op, tensors)
    for share in (1, 1000):
        monkeypatch.setattr(scheduling, "GROUP_BLOCKS_PER_MULTIPROCESSOR", share)
        monkeypatch.setattr(scheduling, "WARPS_PER_MULTIPROCESSOR", share)
        registry.plans = {}
        assert_same_bits(draw("cuda", op, tensors), expected)
