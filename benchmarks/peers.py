"""Each library's quickest public way to do a case. `prepare` returns None where a library has none."""

import functools
import os

import numpy as np


def _affine(standard, arguments):
    """Shift and scale, for a library whose sampler takes no such parameters."""
    return (lambda: standard() * arguments[1] + arguments[0]) if arguments else standard


class NumPy:
    name, module, devices = "NumPy", "numpy", ("cpu",)

    def __init__(self, device):
        self.xp, self.rng = np, np.random.default_rng(0)

    def convert(self, array):
        return self.xp.asarray(array)

    def wait(self, result):
        pass

    def lacks(self, case):
        return case.dtype.endswith("16") or case.op == "truncated_normal"

    def prepare(self, case):
        if self.lacks(case):
            return None
        arguments, rng, size = case.arguments(self.convert), self.rng, case.shape
        standard = {"uniform": rng.random, "normal": rng.standard_normal}.get(case.op)
        if standard:
            return _affine(functools.partial(standard, size, case.dtype), arguments)
        if case.op == "bernoulli":
            return lambda: rng.random(size, "float32") < arguments[0]
        if case.op == "gamma":
            return functools.partial(rng.standard_gamma, *arguments, size, case.dtype)
        return functools.partial(getattr(rng, case.op), *arguments, size)


class Mkl(NumPy):
    """It draws float64, or int32 counts, on one thread."""

    name, module = "MKL", "mkl_random"

    def __init__(self, device):
        import mkl_random

        self.xp, self.rng = np, mkl_random.MKLRandomState(0, brng="SFMT19937")

    def prepare(self, case):
        # With array parameters mkl_random 1.5 makes a call for each element, and crashes after a few draws.
        if self.lacks(case) or (case.has_tensors and case.op != "normal"):
            return None
        arguments = case.arguments(self.convert)
        if case.op == "normal":
            return _affine(functools.partial(self.rng.standard_normal, case.shape), arguments)
        return functools.partial(getattr(self.rng, case.op.replace("integers", "randint")), *arguments, size=case.shape)


class CuPy(NumPy):
    """Its RandomState, which is cuRAND's host API for uniforms and normals."""

    name, module, devices = "CuPy", "cupy", ("cuda",)

    def __init__(self, device):
        import cupy

        self.xp, self.rng = cupy, cupy.random.RandomState(0)

    def wait(self, result):
        self.xp.cuda.runtime.deviceSynchronize()

    def prepare(self, case):
        if self.lacks(case):
            return None
        arguments = case.arguments(self.convert)
        if case.op == "bernoulli":
            return lambda: self.rng.random_sample(case.shape, "float32") < arguments[0]
        name = {
            "integers": "randint",
            "uniform": "random_sample",
            "normal": "standard_normal",
            "gamma": "standard_gamma",
        }.get(case.op, case.op)
        draw = functools.partial(getattr(self.rng, name), size=case.shape, dtype=case.dtype)
        return _affine(draw, arguments) if case.op == "normal" else functools.partial(draw, *arguments)


class CuPyGenerator(CuPy):
    name = "CuPy.Generator"

    def __init__(self, device):
        super().__init__(device)
        self.rng = self.xp.random.default_rng(0)

    def convert(self, array):
        # Its samplers fault the device on float32 parameters.
        return self.xp.asarray(array, "float64" if array.dtype.kind == "f" else None)

    def prepare(self, case):
        return NumPy.prepare(self, case) if case.layout == "contiguous" else None


class Torch:
    name, module, devices = "torch", "torch", ("cpu", "cuda")

    def __init__(self, device):
        import torch

        self.torch, self.device = torch, device

    def convert(self, array):
        return self.torch.as_tensor(array, device=self.device)

    def wait(self, result):
        if self.device == "cuda":
            self.torch.cuda.synchronize()

    def prepare(self, case):
        torch = self.torch
        if case.op == "truncated_normal":
            return lambda: torch.nn.init.trunc_normal_(torch.empty(case.shape, device=self.device), *case.parameters)
        if case.op == "integers":
            return functools.partial(torch.randint, *case.parameters, case.shape, device=self.device)
        dtype = getattr(torch, "float32" if case.dtype in ("int64", "bool") else case.dtype)
        arguments = [self.convert(value).to(dtype).expand(case.shape) for value in case.arguments(self.convert)]
        if not arguments:
            standard = torch.rand if case.op == "uniform" else torch.randn
            return functools.partial(standard, case.shape, dtype=dtype, device=self.device)
        if case.op == "beta":
            return torch.distributions.Beta(*arguments, validate_args=False).sample
        return functools.partial(getattr(torch, "_standard_gamma" if case.op == "gamma" else case.op), *arguments)


class CompiledTorch(Torch):
    name, devices = "torch.compile", ("cuda",)

    def prepare(self, case):
        # It generates code for these two, and calls the eager kernels for the rest.
        if case.op not in ("uniform", "normal"):
            return None
        torch, dtype = self.torch, getattr(self.torch, case.dtype)
        standard = functools.partial(getattr(torch, "rand" if case.op == "uniform" else "randn"), case.shape)
        torch.compiler.reset()
        draw = _affine(lambda: standard(dtype=dtype, device=self.device), case.arguments(self.convert))
        return torch.compile(draw, dynamic=False)


class Jax:
    name, module, devices = "JAX", "jax", ("cpu", "cuda")

    def __init__(self, device):
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        import jax

        jax.config.update("jax_enable_x64", True)
        self.jax, self.device = jax, jax.devices("gpu" if device == "cuda" else "cpu")[0]

    def convert(self, array):
        return self.jax.device_put(array, self.device)

    def wait(self, result):
        result.block_until_ready()

    def prepare(self, case):
        jax, key = self.jax, self.convert(self.jax.random.key(0))
        if case.op == "integers":
            return self.timed(jax.jit(lambda key: jax.random.randint(key, case.shape, *case.parameters, "int32")), key)
        if case.op == "truncated_normal":
            return self.timed(
                jax.jit(lambda key: jax.random.truncated_normal(key, *case.parameters[2:], case.shape, case.dtype)), key
            )
        if case.op == "bernoulli":
            return self.timed(jax.jit(jax.random.bernoulli), key, *case.arguments(self.convert))
        dtype = {"poisson": "int32", "binomial": "float32"}.get(case.op, case.dtype)
        sampler = functools.partial(getattr(jax.random, case.op), shape=case.shape, dtype=dtype)
        arguments = [self.convert(jax.numpy.asarray(value, "float32")) for value in case.arguments(self.convert)]

        @jax.jit
        def draw(key, *values):
            return _affine(lambda: sampler(key), values)() if case.op == "normal" else sampler(key, *values)

        return self.timed(draw, key, *arguments)

    def timed(self, function, *arguments):
        if self.device.platform == "cpu":
            # Or calls would queue up, each with a result of its own.
            return lambda: function(*arguments).block_until_ready()
        return functools.partial(function, *arguments)


PEERS = (NumPy, Mkl, CuPy, CuPyGenerator, Torch, CompiledTorch, Jax)
