from functools import partial
from typing import Annotated, ClassVar

import jax
import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import opreg
from tests.training import CALLS, INDEX, gradients, leaves

pytestmark = pytest.mark.filterwarnings(
    "ignore:Sparse .* in beta", "ignore:Sparse invariant", "ignore:.*no current CUDA context"
)
GUMBEL, GUMBEL_SHAPES = CALLS["gumbel_softmax"]


@pytest.mark.parametrize("case", CALLS)
def test_gradients_match_finite_differences(device, case):
    function, shapes = CALLS[case]
    assert torch.autograd.gradcheck(partial(function, rng=5), leaves(shapes, device))


@pytest.mark.parametrize("case", ["gumbel_softmax", "normal"])
@pytest.mark.parametrize("kind", ["generator", "tensor"])
def test_the_backward_pass_sees_the_noise_of_the_forward_one(device, case, kind):
    function, shapes = CALLS[case]
    inputs, step = leaves(shapes, device), torch.tensor(0, device=device)
    rng = opreg.Generator(5) if kind == "generator" else opreg.Key(5).advance(step)
    result = function(*inputs, rng)
    step += 1
    function(*inputs, rng)
    torch.testing.assert_close(gradients(result, inputs), gradients(function(*inputs, 5), inputs), rtol=0, atol=0)


def test_a_list_reaches_the_gradient_op_as_a_list_and_so_on_any_device(registry):
    @opreg.register_kernel("segment_softmax_grad", backend="cpu", dtypes="float64", override=True)
    def is_list(ctx, *operands):
        operands[-1].array()[...] = ctx.args.index.literal

    inputs = leaves([(5,)], "cpu")
    assert gradients(opreg.segment_softmax(inputs[0], index=INDEX), inputs)[0].tolist() == [1] * 5


def test_a_hard_sample_has_the_soft_ones_gradient(device):
    inputs = leaves([(3, 4), ()], device)
    soft, hard = (opreg.gumbel_softmax(inputs[0], inputs[1].exp(), hard, rng=1) for hard in (False, True))
    assert set(hard.flatten().tolist()) == {0, 1}
    torch.testing.assert_close(gradients(hard, inputs), gradients(soft, inputs))


def test_an_absent_class_spoils_no_gradient():
    x, temperature = torch.tensor([0.0, 1.0, -torch.inf], requires_grad=True), torch.tensor(0.5, requires_grad=True)
    opreg.gumbel_softmax(x, temperature, rng=1)[0].backward()
    assert x.grad[2] == 0
    assert temperature.grad.isfinite()


def test_a_half_precision_parameter_sums_its_gradient_in_float32(device):
    std = torch.ones((), dtype=torch.bfloat16, device=device, requires_grad=True)
    with torch.autocast(device):
        opreg.normal(0, std, size=10_000, rng=1).sum().backward()
    assert std.grad == torch.tensor(opreg.normal(size=10_000, rng=1).sum(), dtype=torch.bfloat16)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
def test_sparse_tensors(device, layout):
    (dense,) = leaves([(3, 4)], device)
    kept = dense.detach() > -0.3
    result = opreg.softmax((dense * kept).to_sparse(layout=layout)).values()
    expected = dense.masked_fill(~kept, -torch.inf).softmax(-1)[kept]
    torch.testing.assert_close(gradients(result, [dense]), gradients(expected, [dense]))


def test_groupings_and_unsorted_parts(device):
    index, inputs = torch.tensor(INDEX, device=device), leaves([(5,)], device)
    grouping, indices = opreg.Grouping(index), torch.stack([index, torch.arange(5, device=device)])
    assert torch.autograd.gradcheck(lambda x: opreg.segment_softmax(x, index=grouping), inputs)
    assert torch.autograd.gradcheck(lambda x: opreg.softmax(opreg.COO(indices, x, (3, 5))).values, inputs)
    with pytest.raises(opreg.SpecError, match="sum of duplicates would not carry"):
        opreg.softmax(opreg.COO(index[None], inputs[0], (3,)))


@pytest.mark.parametrize("case", ["softmax", "gumbel_softmax"])
def test_a_second_derivative_is_an_error_and_not_a_zero(case):
    function, shapes = CALLS[case]
    inputs = leaves(shapes, "cpu")
    first = torch.autograd.grad(function(*inputs, 1)[0, 0], inputs, create_graph=True)[0]
    with pytest.raises(opreg.SpecError, match="has no second derivative"):
        (first.square().sum() + inputs[0].sum()).backward()


def test_a_gradient_that_the_result_cannot_carry_is_refused():
    (std,) = leaves([(3,)], "cpu")
    with pytest.raises(opreg.SpecError, match="std: needs a gradient, which out= cannot carry"):
        opreg.normal(0, std.exp(), out=torch.empty(3))
    with pytest.raises(opreg.SpecError, match="std: needs a gradient, which the result cannot carry"):
        opreg.normal(np.zeros(3), std.exp())


def test_a_write_to_what_the_backward_pass_needs_is_noticed():
    result = opreg.softmax(leaves([(3,)], "cpu")[0])
    result.detach().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_needs_a_key(device, reentrant):
    inputs, expected = leaves(GUMBEL_SHAPES, device), leaves(GUMBEL_SHAPES, device)
    GUMBEL(*expected, 5)[0].sum().backward()
    checkpoint(GUMBEL, *inputs, opreg.Key(5), use_reentrant=reentrant)[0].sum().backward()
    torch.testing.assert_close([each.grad for each in inputs], [each.grad for each in expected])
    with pytest.raises(opreg.SpecError, match=r"a checkpoint would recompute .* pass an opreg\.Key"):
        checkpoint(GUMBEL, *inputs, None, use_reentrant=reentrant)[0].sum().backward()


def test_a_hook_may_draw_during_the_backward_pass():
    x, rng = torch.zeros(3, requires_grad=True), opreg.Generator(1)
    x.register_hook(lambda grad: opreg.normal(grad, rng=rng))
    x.sum().backward()
    assert x.grad.tolist() == opreg.normal(1, size=3, rng=1).tolist()


def test_jax_cannot_freeze_a_generators_draw():
    rng = opreg.Generator(1)
    for draw in (
        lambda: opreg.normal(size=3, rng=rng),
        lambda: opreg.normal(size=3),
        lambda: opreg.normal(rng=rng.key()),
    ):
        with pytest.raises(opreg.SpecError, match=r"JAX would trace one draw .* pass an opreg\.Key"):
            jax.jit(draw)()
    assert rng.offset == 0
    assert jax.jit(lambda: opreg.normal(size=3, rng=1))().tolist() == opreg.normal(size=3, rng=1).tolist()


def test_a_plugins_op_gets_autograd_from_its_gradient_op(registry):
    @opreg.register_op
    class Cube(opreg.OpSpec):
        name = "cube"
        gradients: ClassVar = {"x": "cube_grad"}
        x: Annotated[opreg.Operand, opreg.Input()]
        factor: float = 1.0

        def infer(self):
            return opreg.Output(self.x.dtype, self.x.shape)

    @opreg.register_op
    class CubeGrad(Cube):
        name = "cube_grad"
        gradients: ClassVar = {}
        grad: Annotated[opreg.Operand, opreg.Input()]

    @opreg.register_kernel("cube", backend="cpu", dtypes="float64")
    def cube(ctx, x, out):
        out.array()[...] = ctx.args.factor * x.array() ** 3

    @opreg.register_kernel("cube_grad", backend="cpu", dtypes="float64")
    def cube_grad(ctx, x, grad, out):
        out.array()[...] = 3 * ctx.args.factor * x.array() ** 2 * grad.array()

    assert torch.autograd.gradcheck(lambda x: opreg.dispatch("cube", x, factor=2), leaves([(4,)], "cpu"))


@pytest.mark.gpu
def test_a_captured_graph_advances_a_device_key_and_refuses_a_generator():
    step, rates = torch.tensor(0, device="cuda"), torch.full((64,), 30.0, device="cuda")
    key, rng = opreg.Key(3).advance(step), opreg.Generator(3)
    opreg.poisson(rates, rng=key), opreg.poisson(rates, rng=1)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        counts = opreg.poisson(rates, rng=key)
        step += 1
        with pytest.raises(opreg.SpecError, match="a CUDA graph would replay the same draw"):
            opreg.poisson(rates, rng=rng)
    for _ in range(2):
        graph.replay()
        assert counts.tolist() == opreg.poisson(rates, rng=rng).tolist()
