import jax
import numpy as np
import pytest
import scipy.sparse
import torch

import opreg
from tests.test_registry import Scale, scale

pytestmark = pytest.mark.usefixtures("registry")
X = np.ones((2, 3), "float32")


def test_it_compiles_runs_and_advances_nothing(monkeypatch):
    rng, out = opreg.Generator(1), np.zeros_like(X)
    opreg.gamma(X, out=out.copy(), rng=opreg.Generator(1))
    monkeypatch.setattr(opreg.planning, "build_kernel", pytest.fail)
    assert str(opreg.explain("gamma", X, out=out, rng=rng)).splitlines() == [
        "kernel  (gamma, cpu, float32): the generic driver of plugin 'cpu'",
        "why     it is the default for cpu",
        "result  float32 (2, 3), in NumPy on cpu",
        "copy    none",
    ]
    assert (rng.offset, out.any()) == (0, False)


def test_why_each_backend_is_chosen():
    opreg.register_op(Scale)
    opreg.register_backend(opreg.Backend("other", "cpu"))
    for op in "scale", "softmax":
        opreg.register_kernel(op, backend="other", dtypes=["float32"])(scale)

    def chosen(op, **options):
        found = opreg.explain(op, X, **options)
        return found.backend, found.reason

    assert chosen("softmax", backend="other") == ("other", "backend= asks for it")
    assert chosen("scale") == ("other", "it is the first on cpu that had this op")
    assert opreg.explain("scale", X).kernel == "scale, from tests.test_registry"
    assert opreg.explain("softmax", X).notes == ("backend='other' also has a kernel for this call",)
    with opreg.use_backend("other"):
        assert chosen("softmax") == ("other", "use_backend prefers it")
        assert chosen("gamma") == ("cpu", "it is the default for cpu, and the preferred 'other' has no such kernel")


def test_copies_and_gradients():
    negated = torch.ones(3, dtype=torch.complex64).conj().imag
    found = opreg.explain("normal", negated, [1.0, 2.0, 3.0])
    assert found.framework == "torch"
    assert found.copies == (
        "mean: its lazy negation is carried out (float32 (3,), 12 bytes)",
        "std: Python values become a tensor (float64 (3,), 24 bytes)",
    )
    assert "from gamma_alpha_grad" in opreg.explain("gamma", torch.ones(3, requires_grad=True)).notes[0]


def test_a_sparse_array_is_explained_as_its_layout_s_op():
    found = opreg.explain("softmax", scipy.sparse.coo_array(X))
    assert (found.op, found.outputs[0].shape) == ("softmax_coo", (6,))
    unordered = opreg.explain("softmax", opreg.COO(np.zeros((2, 3), int), X[0], (2, 2)))
    assert "sorted and summed" in unordered.copies[0]
    assert opreg.explain("segment_softmax", X[0], index=opreg.Grouping(np.array([1, 0, 1]))).op == "segment_softmax"


@pytest.mark.parametrize("arguments", [{"alpha": -1}, {"alpha": X, "size": 5}, {"alpha": 1, "backend": "none"}])
def test_a_call_that_would_be_refused_raises_the_same_error(arguments):
    with pytest.raises(opreg.OpregError) as called:
        opreg.dispatch("gamma", **arguments)
    with pytest.raises(called.type) as explained:
        opreg.explain("gamma", **arguments)
    assert str(explained.value) == str(called.value)


def test_a_traced_value_is_refused():
    assert opreg.explain("normal", rng=jax.random.key(1)).framework == "JAX"
    for call in lambda x: opreg.explain("softmax", x), lambda x: opreg.explain("normal", rng=opreg.Key(x.astype(int))):
        with pytest.raises(opreg.SpecError, match="needs tensors that have memory"):
            jax.jit(call)(X)
