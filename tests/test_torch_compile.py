import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import opreg
from opreg.training.torch_compile import call, node_arguments
from tests.training import CALLS, gradients, leaves

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning:torch"
)
GUMBEL, GUMBEL_SHAPES = CALLS["gumbel_softmax"]


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("case", CALLS)
def test_a_whole_graph_gives_the_eager_results_and_gradients(device, case):
    function, shapes = CALLS[case]
    inputs, key = leaves(shapes, device), opreg.Key(5)
    eager, compiled = function(*inputs, key), torch.compile(function, fullgraph=True, backend="aot_eager")(*inputs, key)
    torch.testing.assert_close((compiled, gradients(compiled, inputs)), (eager, gradients(eager, inputs)))


@pytest.mark.parametrize("kind", ["numbers", "tensor"])
def test_a_changing_key_needs_no_graph_for_each_step(device, kind):
    inputs, counter = (
        leaves(GUMBEL_SHAPES, device),
        CompileCounterWithBackend("inductor" if device == "cuda" else "aot_eager"),
    )
    compiled = torch.compile(GUMBEL, fullgraph=True, backend=counter)
    for step in range(12):
        key = (
            opreg.Key(2**64 - 1).fold_in(step).advance(step)
            if kind == "numbers"
            else opreg.Key(7).advance(torch.tensor(step, device=device))
        )
        result, eager = compiled(*inputs, key), GUMBEL(*inputs, key)
        torch.testing.assert_close((result, gradients(result, inputs)), (eager, gradients(eager, inputs)))
    assert counter.frame_count <= (2 if kind == "numbers" else 1)


def test_a_changing_number_of_edges_needs_no_new_graph():
    counter = CompileCounterWithBackend("aot_eager")
    attend = torch.compile(
        lambda x, index: opreg.segment_softmax(x, index=index), fullgraph=True, backend=counter, dynamic=True
    )
    for edges in (5, 9, 14):
        x, index = leaves([(edges, 2)], "cpu")[0], torch.arange(edges) % 3
        torch.testing.assert_close(
            gradients(attend(x, index), [x]), gradients(opreg.segment_softmax(x, index=index), [x])
        )
    assert counter.frame_count == 1


def test_discrete_results_per_row_keys_and_calls_with_no_tensor():
    def draw(logits, seeds):
        noise = opreg.normal(size=3, device=torch.device("cpu"), dtype=torch.float64, rng=4)
        return opreg.sample_logits(logits, top_k=[2, 3], top_p=0.9, rng=opreg.Key(seeds).advance(1)), noise

    arguments = leaves([(2, 9)], "cpu")[0], torch.tensor([1, 2])
    torch.testing.assert_close(torch.compile(draw, fullgraph=True, backend="aot_eager")(*arguments), draw(*arguments))


def test_a_generator_breaks_the_graph_and_is_never_frozen():
    inputs, rng = leaves(GUMBEL_SHAPES, "cpu"), opreg.Generator(5)
    with pytest.raises(torch._dynamo.exc.Unsupported, match=r"pass rng= an opreg\.Key"):
        torch.compile(GUMBEL, fullgraph=True, backend="eager")(*inputs, rng)
    compiled = torch.compile(GUMBEL, backend="eager")
    for step in range(3):
        assert compiled(*inputs, rng).equal(GUMBEL(*inputs, opreg.Key(5).advance(step)))


def test_a_gradient_that_does_not_exist_is_refused():
    with pytest.raises(Exception, match="grad: needs a gradient"):
        torch.compile(opreg.softmax_grad, fullgraph=True, backend="aot_eager")(*leaves([(3,), (3,)], "cpu"))


def test_opcheck(device):
    logits, temperature = leaves(GUMBEL_SHAPES, device)
    inputs = logits, temperature.detach().exp().requires_grad_()
    results = torch.library.opcheck(call, node_arguments("gumbel_softmax", inputs, {"axis": 0, "rng": 1}))
    assert set(results.values()) == {"SUCCESS"}
