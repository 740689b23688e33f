from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import opreg
from tests.helpers import assert_same_bits, python
from tests.row_records import logits
from tests.training import CALLS, gradients, leaves

KEYS = [opreg.Key(7), opreg.Key(2**64 - 1).advance(2**32 - 1), opreg.Key([3, 2**63]).advance([1, 2])]


@pytest.fixture(autouse=True)
def _on_the_device(device):
    with jax.default_device(jax.devices("gpu" if device == "cuda" else "cpu")[0]):
        yield


@pytest.mark.parametrize("key", KEYS, ids=repr)
def test_a_key_is_an_argument_of_jit(key):
    def draw(key):
        return [opreg.normal(size=(2, 3), rng=each) for each in (key, key.advance(1), key.fold_in("a").advance(2))]

    for traced, eager in zip(jax.jit(draw)(key), draw(key), strict=True):
        assert_same_bits(np.asarray(traced), eager)


def test_a_key_is_traced_once_and_comes_back_whole():
    traces = []
    step = jax.jit(lambda key: (traces.append(1), key.advance(2**31))[1])
    assert step(step(step(opreg.Key(9)))) == opreg.Key(9).advance(3 * 2**31)
    assert len(traces) == 1


def test_a_key_is_a_pytree_where_jax_is_imported_second():
    assert python("import opreg, jax; print(jax.tree.leaves(opreg.Key(5).advance(2))[0])") == "[5 0 2 0]"


@pytest.mark.parametrize("make", [jax.random.key, jax.random.PRNGKey])
def test_a_jax_key_is_a_seed(make):
    draw, expected = (lambda key: opreg.uniform(size=4, rng=key)), opreg.uniform(size=4, rng=7)
    for result in draw(make(7)), jax.jit(draw)(make(7)):
        assert isinstance(result, jax.Array)
        assert_same_bits(np.asarray(result), expected)


def test_scan_carries_a_key_or_counts_the_steps():
    def carried(key, step):
        return key.advance(1), (opreg.poisson(40.0, rng=key), opreg.poisson(40.0, rng=opreg.Key(3).advance(step)))

    rng = opreg.Generator(3)
    expected = [int(opreg.poisson(40.0, rng=rng)) for _ in range(5)]
    key, draws = jax.lax.scan(carried, opreg.Key(3), jnp.arange(5))
    assert ([each.tolist() for each in draws], key) == ([expected] * 2, rng.key())


def test_vmap_over_rows_and_keys():
    rows, keys = logits((3, 50)), opreg.Key([4, 5, 6])
    tokens = jax.vmap(lambda row, key: opreg.sample_logits(row, top_k=5, rng=key))(rows, keys)
    assert (tokens.dtype, tokens.tolist()) == ("int32", opreg.sample_logits(rows, top_k=5, rng=keys).tolist())


@pytest.mark.parametrize("case", CALLS)
@pytest.mark.parametrize("wrap", [jax.jit, lambda f: f], ids=["jit", "eager"])
def test_gradients_match_torchs(case, wrap):
    (function, shapes), key = CALLS[case], opreg.Key(5)
    theirs = leaves(shapes, "cpu")
    expected = gradients(function(*theirs, key), theirs)

    def loss(inputs, key):
        result = function(*inputs, key)
        return (result * logits(result.shape, seed=9)).sum()

    with jax.enable_x64():
        ours = wrap(jax.grad(loss))([jnp.asarray(each.detach().numpy()) for each in theirs], key)
    for result, reference in zip(ours, expected, strict=True):
        np.testing.assert_allclose(result, reference, rtol=1e-10, atol=1e-14)


def test_checkpointing_and_half_precision():
    x, sample = jnp.asarray(logits((2, 5), "bfloat16")), partial(opreg.gumbel_softmax, hard=True, rng=1)
    plain, again = (
        jax.jit(jax.grad(lambda x, f=f: f(x)[0, 0].astype("float32")))(x) for f in (sample, jax.checkpoint(sample))
    )
    assert (plain.dtype, plain.tolist()) == ("bfloat16", again.tolist())
    assert plain[0, 0] > 0


def test_a_discrete_result_has_no_gradient_and_a_second_derivative_is_an_error():
    assert jax.grad(lambda rate: opreg.poisson(rate, dtype="float32", rng=1))(3.0) == 0
    with pytest.raises(opreg.SpecError, match="needs a gradient"):
        jax.grad(jax.grad(lambda x: opreg.softmax(jnp.stack([x, 0.0]))[0]))(1.0)


def test_a_bad_tensor_is_marked():
    assert jax.jit(partial(opreg.poisson, rng=1))(jnp.array([0.0, -1.0])).tolist() == [0, -1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: opreg.normal(x, rng=opreg.Generator(1)), "normal: rng: with a Generator, JAX would trace"),
        (lambda x: opreg.normal(x, -1.0, rng=1), "normal: std must be"),
        (lambda x: opreg.normal(x, np.ones(3), rng=1), "std: JAX would narrow"),
        (lambda x: opreg.normal(x, dtype="float64", rng=1), "JAX would narrow the float64 result"),
        (lambda x: opreg.normal(x, size=2, rng=1), "does not broadcast"),
        (lambda x: opreg.normal(x, out=np.ones(3, "float32"), rng=1), "leave out= out"),
        (lambda x: opreg.normal(x, rng=opreg.Key([1, 2])), "must match the leading axes"),
        (lambda x: opreg.poisson(1e12, like=x, rng=np.int64(1)), "int32 may not hold the counts"),
        (lambda x: opreg.normal(rng=x), "expected a JAX key"),
        (lambda x: opreg.Grouping(x.astype(int)), "outside the trace"),
    ],
)
def test_what_cannot_be_traced_is_refused_at_once(call, message):
    with pytest.raises(opreg.SpecError, match=message):
        jax.eval_shape(call, jnp.zeros(3))
