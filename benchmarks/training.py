"""A forward and a backward pass, through each framework's autograd."""

import functools
from dataclasses import dataclass

import numpy as np

import opreg
from benchmarks import rows, sparse
from benchmarks.cases import INPUTS, describe_size


@dataclass(frozen=True)
class TrainingCase:
    op: str
    shape: tuple
    goal: float | None = None

    @property
    def label(self):
        return f"{self.op} float32 {describe_size(self.shape)}, forward and backward"

    @property
    def bytes_moved(self):
        return 20 * np.prod(self.shape)

    @functools.cached_property
    def _graph(self):
        return sparse.SparseCase(self.shape[0])

    @functools.cached_property
    def _values(self):
        rng = np.random.default_rng(0)
        return (
            INPUTS["alpha"](rng, self.shape) if self.op == "gamma" else 2 * rng.standard_normal(self.shape, np.float32)
        )

    def _in_torch(self, host, function):
        x, grad = host.convert(self._values).requires_grad_(), host.convert(self._values.copy())
        return lambda: host.torch.autograd.grad(function(x), x, grad)[0]

    def _in_jax(self, host, function):
        def both(key, x, grad):
            result, back = host.jax.vjp(functools.partial(function, key), x)
            return result, back(grad)[0]

        step, arguments = host.jax.jit(both), [host.jax.random.key(0), self._values, self._values.copy()]
        return host.timed(lambda *arguments: step(*arguments)[1], *map(host.convert, arguments))

    def through_opreg(self, host):
        function = getattr(opreg, self.op)
        if self.op == "segment_softmax":
            function = functools.partial(function, ptr=host.convert(self._graph.structure()[0]))
        if host.name == "JAX":
            return self._in_jax(host, lambda key, x: function(x, rng=None if self.op == "segment_softmax" else key))
        return self._in_torch(host, function)

    def through(self, peer):
        if peer.name == "JAX":
            return self._in_jax(peer, self._jax_function(peer))
        if peer.module != "torch" or (peer.name == "torch.compile" and self.op == "gamma"):
            return None
        function = self._torch_function(peer)
        return self._in_torch(
            peer, peer.torch.compile(function, dynamic=False) if peer.name == "torch.compile" else function
        )

    def _torch_function(self, peer):
        if self.op != "segment_softmax":
            return peer.torch._standard_gamma if self.op == "gamma" else peer.torch.nn.functional.gumbel_softmax
        return functools.partial(sparse.torch_functions(self._graph)[0], index=peer.convert(self._graph.structure()[1]))

    def _jax_function(self, peer):
        if self.op != "segment_softmax":
            return (
                functools.partial(peer.jax.random.gamma, dtype="float32")
                if self.op == "gamma"
                else rows.jax_function(rows.RowCase(self.op, self.shape), peer.jax)
            )
        forward, index = (
            sparse.jax_functions(self._graph, peer.jax)[0],
            peer.convert(self._graph.structure()[1].astype("int32")),
        )
        # As a constant, the index would be compiled in.
        return lambda key, x: forward(x, peer.jax.lax.optimization_barrier(index))


def headline(device):
    elements = 1 << 26 if device == "cuda" else 1 << 22
    shapes = {
        "gumbel_softmax": (elements // 1024, 1024),
        "segment_softmax": (elements // 2,),
        "gamma": (elements // 4,),
    }
    return [TrainingCase(op, shape, 2) for op, shape in shapes.items()]
