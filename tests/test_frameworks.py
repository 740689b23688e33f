import ctypes
import gc
import weakref

import numpy as np
import pytest

import opreg
from opreg import dlpack
from tests.helpers import FLOATS, assert_same_bits, host, numpy_dtype, on

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")
ALPHA = np.arange(1, 25).reshape(4, 6) / 4


class Unknown:
    """A producer of no known framework."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Legacy(Unknown):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class WithByteOffset(Unknown):
    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        tensor = dlpack.read(capsule)[0]
        tensor.data, tensor.byte_offset = tensor.data - 4, tensor.byte_offset + 4
        return capsule


def to_torch(device, dtype):
    return torch.tensor(ALPHA, dtype=getattr(torch, dtype), device=device)


def to_jax(device, dtype):
    return jax.device_put(ALPHA.astype(numpy_dtype(dtype)), jax.devices("gpu" if device == "cuda" else "cpu")[0])


def to_default(device, dtype):
    return on(device, ALPHA.astype(numpy_dtype(dtype)))


MAKERS = {"default": to_default, "torch": to_torch, "jax": to_jax}


def as_numpy(result):
    if isinstance(result, torch.Tensor):
        return result.cpu().contiguous().view(torch.uint8).numpy().view(numpy_dtype(result.dtype))
    return np.asarray(result) if isinstance(result, jax.Array) else host(result)


def address(array):
    if isinstance(array, jax.Array):
        return array.unsafe_buffer_pointer()
    if isinstance(array, torch.Tensor):
        return array.data_ptr()
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("framework", MAKERS)
def test_every_framework_gets_the_same_numbers_in_its_own_type(device, framework, dtype):
    alpha = MAKERS[framework](device, dtype)
    results = opreg.gamma(alpha, rng=1), opreg.gamma(ALPHA.tolist(), like=alpha, dtype=alpha.dtype, rng=1)
    for result in results:
        assert (type(result), result.device, result.dtype) == (type(alpha), alpha.device, alpha.dtype)
        assert_same_bits(as_numpy(result), opreg.gamma(to_default("cpu", dtype), rng=1))


@pytest.mark.parametrize("wrap", [lambda array: array, Unknown, Legacy], ids=["plain", "unknown", "legacy"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("framework", MAKERS)
def test_nothing_is_copied_on_the_way_in_or_out(device, registry, framework, dtype, wrap):
    seen = []
    register = opreg.register_kernel("poisson", backend=device, dtypes=[dtype], override=True, checks_domain=True)
    register(lambda ctx, rate, out: seen.extend([rate.address, out.address, rate.dtype.name, rate.device.type]))
    rate = MAKERS[framework](device, dtype)
    source = dlpack.Exporter(rate, opreg.dtypes.as_dtype(dtype)) if framework == "default" else rate
    result = opreg.poisson(rate if wrap(rate) is rate else wrap(source), dtype=dtype)
    assert seen == [address(rate), address(result), dtype, device]


@pytest.mark.parametrize("wrap", [Unknown, Legacy, WithByteOffset])
def test_unknown_producers(device, wrap):
    alpha = to_torch(device, "float32").T[1:, ::2]
    result = opreg.gamma(wrap(alpha), rng=1)
    assert type(result) is type(to_default(device, "float32"))
    assert_same_bits(result, opreg.gamma(ALPHA.astype("float32").T[1:, ::2], rng=1))
    out = wrap(torch.zeros(5, device=device))
    assert opreg.normal(out=out, rng=1) is out
    assert_same_bits(as_numpy(out.array), opreg.normal(size=5, rng=1))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_unknown_producer_gets_its_namespace_s_array(device, dtype):
    class Namespaced(Unknown):
        def __array_namespace__(self):
            return torch

    alpha = to_torch(device, dtype)
    assert torch.equal(opreg.gamma(Namespaced(alpha), rng=1), opreg.gamma(alpha, rng=1))


def test_the_array_api_s_reference_library():
    strict = pytest.importorskip("array_api_strict")
    result = opreg.gamma(strict.asarray(ALPHA), rng=1)
    assert result.__array_namespace__() is strict
    assert_same_bits(np.from_dlpack(result), opreg.gamma(ALPHA, rng=1))


def test_faulty_producers():
    class NoCapsule(Unknown):
        def __dlpack__(self, **options):
            return 5

    class FromTheFuture(Unknown):
        def __dlpack__(self, **options):
            capsule = self.array.__dlpack__(**options)
            ctypes.c_uint32.from_address(dlpack._pointer(capsule, b"dltensor_versioned")).value = 2
            return capsule

    for producer, message in (NoCapsule, "not an unused DLPack capsule"), (FromTheFuture, "version 2"):
        with pytest.raises(opreg.SpecError, match=f"gamma: alpha: .*{message}"):
            opreg.gamma(producer(torch.ones(2)))


def test_read_only_and_unaligned_inputs():
    unaligned = np.frombuffer(b"\0" + ALPHA.tobytes(), offset=1)
    packed = np.zeros(24, [("flag", "u1"), ("alpha", "f8")])
    packed["alpha"] = unaligned
    for alpha in unaligned, packed["alpha"]:
        assert_same_bits(opreg.gamma(alpha, rng=1), opreg.gamma(ALPHA.ravel(), rng=1))


def test_the_first_tensor_sets_the_framework(device):
    first, second = to_torch(device, "float32"), to_default(device, "float32")
    assert isinstance(opreg.beta(first, second), torch.Tensor)
    assert type(opreg.beta(second, first)) is type(second)
    assert isinstance(opreg.beta(ALPHA.tolist(), first, like=second), torch.Tensor)
    assert opreg.normal(device=torch.device(device)).device == first.device
    assert opreg.normal(rng=opreg.Key(torch.tensor([1, 2], device=device))).device == first.device


@pytest.mark.parametrize("wrap", [lambda array: array, Unknown])
def test_lifetimes(wrap):
    alpha = ALPHA.copy()
    result, source = opreg.gamma(wrap(alpha), rng=1), weakref.ref(alpha)
    del alpha
    gc.collect()
    assert source() is None
    assert_same_bits(result, opreg.gamma(ALPHA, rng=1))
    memory = weakref.ref(result)
    del result
    assert memory() is None


def test_torch_s_lazy_negation(device):
    mean = torch.complex(torch.ones(6), torch.arange(6.0)).to(device).conj().imag
    assert mean.is_neg()
    assert opreg.normal(mean, 0).tolist() == [0, -1, -2, -3, -4, -5]
    with pytest.raises(opreg.SpecError, match="out: is lazily negated"):
        opreg.normal(out=mean)


def test_writing_to_a_tensor_that_autograd_saved(device):
    weight, noise = torch.ones(3, device=device, requires_grad=True), torch.ones(3, device=device)
    loss = (weight * noise).sum()
    opreg.normal(out=noise)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_gradients_are_never_dropped_silently():
    alpha = torch.nn.Parameter(torch.ones(3))
    with torch.no_grad():
        assert opreg.gamma(alpha).shape == (3,)
        assert opreg.uniform(1, 2, out=alpha) is alpha
    with pytest.raises(opreg.SpecError, match="grad: needs a gradient"):
        opreg.softmax_grad(alpha, alpha)
    with pytest.raises(opreg.SpecError, match="out: needs gradients"):
        opreg.normal(out=alpha)
    assert not opreg.poisson(alpha).requires_grad


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_forward_mode_gradients_are_not_dropped_either():
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward mode"):
        opreg.gamma(torch.autograd.forward_ad.make_dual(torch.ones(3), torch.ones(3)))


def test_inference_mode():
    with torch.inference_mode():
        out = opreg.normal(torch.zeros(3))
        assert opreg.normal(5, 0, out=out).tolist() == [5, 5, 5]


@pytest.mark.filterwarnings("ignore:Sparse")
def test_tensors_without_plain_memory():
    with pytest.raises(opreg.SpecError, match="alpha: expected a dense tensor"):
        opreg.gamma(torch.ones(3).to_sparse())
    with pytest.raises(opreg.KernelNotFound, match="no backend runs on 'meta'"):
        opreg.gamma(torch.ones(3, device="meta"))
    with pytest.raises(opreg.SpecError, match="alpha: has no memory"):
        torch.vmap(opreg.gamma)(torch.ones(3, 2))


def test_unwritable_out():
    with pytest.raises(opreg.SpecError, match="out: is a JAX array"):
        opreg.normal(out=jax.numpy.zeros(3))
    with pytest.raises(opreg.SpecError, match=r"out: .*read-?only"):
        opreg.normal(out=Unknown(np.frombuffer(bytes(24))))
    with pytest.raises(opreg.SpecError, match="out: its elements overlap"):
        opreg.normal(out=torch.zeros(1).expand(3))


def test_jax_without_x64_never_narrows_silently(device):
    like = to_jax(device, "float32")
    result = opreg.poisson(1e9, size=5, like=like, rng=1)
    assert (result.dtype, result.tolist()) == (np.int32, opreg.poisson(1e9, size=5, rng=1).tolist())
    with pytest.raises(opreg.DomainError, match="int32 cannot hold"):
        opreg.poisson(3e9, size=5, like=like)
    for options in {"dtype": "int64"}, {"dtype": "float64"}:
        with pytest.raises(opreg.SpecError, match="jax_enable_x64"):
            opreg.poisson(1, like=like, **options)
    with jax.enable_x64(True):
        assert opreg.poisson(3e9, size=5, like=like).dtype == np.int64


@pytest.mark.parametrize("framework", MAKERS)
def test_results_never_share_memory(device, framework):
    like = MAKERS[framework](device, "float32")
    results = [opreg.normal(size=2_000_000, like=like, rng=seed) for seed in range(3)]
    for seed, result in enumerate(results):
        assert_same_bits(as_numpy(result), opreg.normal(size=2_000_000, rng=seed))
    assert opreg.normal(size=(0, 3), like=like).shape == (0, 3)
