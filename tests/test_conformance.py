"""The built-in backends pass the conformance checks, and the checks catch kernels that are broken in each way."""

import ctypes
from typing import Annotated, ClassVar

import numpy as np
import pytest

import opreg
from opreg.testing import Nonconformance, Unchecked, cases, verify
from tests.helpers import python

STAND_FOR_THEIR_DRIVER = {
    *("normal", "gamma", "poisson", "dirichlet", "multinomial_counts", "multinomial", "sample_logits", "permutation"),
    *("softmax", "softmax_grad", "gumbel_softmax", "shuffle", "shuffle_grad"),
}


def built_in(backend, **selection):
    ops = [op for op, spec in opreg.loading.loaded_registry().ops.items() if spec.__module__.startswith("opreg.")]
    return cases(backend, ops=ops, **selection)


def run(case):
    try:
        case.run()
    except Unchecked as skipped:
        pytest.fail(f"not checked: {skipped}")


def is_quick(case):
    """Other layouts need kernels of their own, so a few ops stand for each driver. `opreg verify` runs the rest."""
    return case.check not in ("strides", "regions", "keys") or case.op in STAND_FOR_THEIR_DRIVER


@pytest.mark.parametrize("case", list(filter(is_quick, built_in("cpu", dtypes="main"))), ids=str)
def test_cpu(case):
    run(case)


@pytest.mark.gpu
@pytest.mark.parametrize("case", built_in("cuda", dtypes="main"), ids=str)
def test_cuda(case):
    run(case)


def failing(op, backend="mine", **selection):
    failures = {}
    for case in cases(backend, ops=op, **selection):
        try:
            case.run()
        except Nonconformance as failure:
            failures[case.check] = str(failure)
    return failures


@pytest.fixture
def register(registry):
    def register(op, kernel, same_draws=False, device="cpu", **options):
        if "mine" not in registry.backends:
            opreg.register_backend(opreg.Backend("mine", device, same_draws=same_draws))
        opreg.register_kernel(op, backend="mine", dtypes=["float32"], **options)(kernel)

    return register


def softmax(ctx, x, out, sharpness=1):
    values = x.array() if isinstance(x, opreg.Tensor) else x
    weights = np.exp(sharpness * (values - values.max(ctx.args.axis, keepdims=True)))
    out.array()[...] = weights / weights.sum(ctx.args.axis, keepdims=True)


def as_flat(tensor, kind=ctypes.c_float):
    return np.ctypeslib.as_array((kind * tensor.layout.size).from_address(tensor.address)).reshape(tensor.shape)


def leaves_the_last(ctx, x, out):
    last = out.array()[-1:].copy()
    softmax(ctx, x, out)
    out.array()[-1:] = last


def writes_float64(ctx, x, out):
    softmax(ctx, x, out)
    as_flat(out, ctypes.c_double)[...] = out.array().copy()


def writes_one_more(ctx, x, out):
    softmax(ctx, x, out)
    ctypes.c_float.from_address(out.address + out.layout.extent[1]).value = 1


def shifts_in_place(ctx, x, out):
    softmax(ctx, x, out)
    x.array()[...] -= 1


def writes_as_if_contiguous(ctx, x, out):
    scratch = ctx.empty(out.shape, out.dtype)
    softmax(ctx, x, scratch)
    as_flat(out)[...] = scratch.array()


BROKEN_SOFTMAXES = {
    "leaves a row": (leaves_the_last, "shapes", "does not fill its output"),
    "returns its result": (lambda ctx, x, out: np.exp(x.array()), "shapes", "does not fill its output"),
    "writes float64": (writes_float64, "shapes", "wrote outside its output"),
    "writes one more": (writes_one_more, "shapes", "wrote outside its output"),
    "writes its input": (shifts_in_place, "inputs", "wrote to its input x"),
    "ignores input strides": (lambda ctx, x, out: softmax(ctx, as_flat(x), out), "strides", "are reversed"),
    "ignores output strides": (writes_as_if_contiguous, "strides", "wrote outside its output"),
    "needs an element": (lambda ctx, x, out: softmax(ctx, x.array() - x.array().max(), out), "empty", "ValueError"),
    "is a little off": (lambda ctx, x, out: softmax(ctx, x, out, 1.0001), "values", "differs from the reference"),
    "is not the CPU's": (lambda ctx, x, out: softmax(ctx, x, out, 1.0001), "agreement", "differs from the CPU's"),
}


def test_a_sound_softmax_passes(register):
    register("softmax", softmax)
    verify("mine")


@pytest.mark.parametrize("fault", BROKEN_SOFTMAXES)
def test_a_broken_softmax_is_caught(register, fault):
    kernel, check, message = BROKEN_SOFTMAXES[fault]
    register("softmax", kernel)
    assert message in failing("softmax", checks=check)[check]


def independent(seed, offset, count):
    return np.random.default_rng([seed, offset]).standard_normal(count)


def normal(variates=independent, checks=True):
    def kernel(ctx, mean, std, out):
        mean, std = (each.array() if isinstance(each, opreg.Tensor) else each for each in (mean, std))
        if checks and not (np.isfinite(mean).all() and np.all(std >= 0)):
            raise opreg.DomainError("outside the domain")
        out.array()[...] = mean + std * variates(ctx.seed, ctx.offset, out.layout.size).reshape(out.shape)

    return kernel


BROKEN_NORMALS = {
    "ignores the key": (lambda s, o, n: np.random.default_rng().standard_normal(n), "offsets", "two results"),
    "ignores the offset": (lambda s, o, n: independent(s, 0, n), "offsets", "next call's offset gives the same"),
    "cuts the seed": (lambda s, o, n: independent(s % 2**32, o, n), "offsets", "past its 32nd bit"),
    "cuts the offset": (lambda s, o, n: independent(s, o % 2**32, n), "offsets", "an offset of 2^34"),
    "overruns its span": (lambda s, o, n: independent(s, o >> 20, n + o % 2**20)[-n:], "offsets", "1024 places along"),
    "is 2% too wide": (lambda s, o, n: 1.02 * independent(s, o, n), "law", "do not follow the law"),
    "has no tails": (lambda s, o, n: independent(s, o, n).clip(-3, 3), "law", "the share of values up to"),
    "repeats itself": (lambda s, o, n: independent(s, o, n).repeat(2)[:n], "law", "elements 1 apart"),
}


def test_a_sound_normal_passes_with_numbers_of_its_own(register):
    register("normal", normal(), checks_domain=True)
    verify("mine")
    assert "agreement" not in {case.check for case in cases("mine")}


@pytest.mark.parametrize("fault", BROKEN_NORMALS)
def test_a_broken_normal_is_caught(register, fault):
    variates, check, message = BROKEN_NORMALS[fault]
    register("normal", normal(variates), checks_domain=True)
    assert message in failing("normal", checks=check)[check]


def test_a_kernel_is_held_to_what_it_claims(register):
    register("normal", normal(checks=False), same_draws=True, checks_domain=True, regions=True)
    failures = failing("normal", checks=["agreement", "domain", "regions", "law"])
    assert failures.keys() == {"agreement", "domain", "regions"}
    assert "it took mean=nan with no DomainError" in failures["domain"]


def test_a_key_of_tensors_that_is_misread(register):
    def first_seed(seed, offset, count):
        return independent(int(seed.array().flat[0]) if isinstance(seed, opreg.Tensor) else seed, 0, count)

    register("normal", normal(first_seed), checks_domain=True, tensor_keys=True)
    assert "a row with its own key" in failing("normal", checks="keys")["keys"]


@pytest.mark.parametrize(("scale", "projects", "sound"), [(1, True, True), (1.1, True, False), (1, False, False)])
def test_a_wrong_gradient_is_caught_even_without_its_forward_op(register, scale, projects, sound):
    def softmax_grad(ctx, grad, output, out):
        terms = grad.array() * output.array()
        out.array()[...] = scale * (terms - projects * output.array() * terms.sum(ctx.args.axis, keepdims=True))

    register("softmax_grad", softmax_grad)
    assert list(failing("softmax_grad", checks="gradients")) == ([] if sound else ["gradients"])


@pytest.mark.parametrize(("scale", "sound"), [(1, True), (1.15, False)])
def test_an_implicit_gradient_is_checked_on_average(register, scale, sound):
    def gamma_alpha_grad(ctx, grad, alpha, spread, out):
        key = opreg.Key(ctx.seed)
        right = opreg.dispatch("gamma_alpha_grad", grad.array(), alpha.array(), spread.array(), rng=key, backend="cpu")
        out.array()[...] = scale * right

    register("gamma_alpha_grad", gamma_alpha_grad, checks_domain=True)
    assert list(failing("gamma_alpha_grad", checks="gradients")) == ([] if sound else ["gradients"])


@pytest.mark.gpu
@pytest.mark.parametrize("sound", [True, False])
def test_work_on_another_stream_is_caught(register, sound):
    import cupy

    def kernel(ctx, x, out):
        with cupy.cuda.get_current_stream() if sound else cupy.cuda.Stream.null:
            cupy.negative(x.array(), out=out.array())

    register("softmax", kernel, device="cuda")
    assert list(failing("softmax", checks="stream")) == ([] if sound else ["stream"])


class Transpose(opreg.OpSpec):
    name = "transpose"
    x: Annotated[opreg.Operand, opreg.Input(min_rank=2, max_rank=2)]
    first_axis: int

    def infer(self):
        return opreg.Output(self.x.dtype, self.x.shape[::-1])


def transpose(ctx, x, out):
    out.array()[...] = x.array().T


@pytest.mark.parametrize(("edge", "sound"), [(1.0, True), (1.1, False)])
def test_a_corner_is_not_taken_for_a_wrong_gradient(register, edge, sound):
    class Clip(opreg.OpSpec):
        name = "clip"
        gradients: ClassVar = {"x": "clip_slope"}
        x: Annotated[opreg.Operand, opreg.Input()]

        def infer(self):
            return opreg.Output(self.x.dtype, self.x.shape)

    class ClipSlope(Clip):
        name = "clip_slope"
        gradients: ClassVar = {}

    for spec in Clip, ClipSlope:
        opreg.register_op(spec)
    register("clip", lambda ctx, x, out: x.array().clip(-1, 1, out=out.array()))
    register("clip_slope", lambda ctx, x, out: np.less(abs(x.array()), edge, out=out.array()))
    assert list(failing("clip", checks="gradients")) == ([] if sound else ["gradients"])


def test_an_op_with_no_example_does_not_pass(register):
    opreg.register_op(Transpose)
    register("transpose", transpose)
    failures = failing("transpose")
    assert failures.keys() == {case.check for case in cases("mine")}
    assert "transpose has no float32 example (missing argument 'first_axis')" in failures["shapes"]


@pytest.mark.parametrize(
    ("known", "problem"),
    [(None, "has no `reference`"), (lambda self, x: x, r"infer\(\) gives the shapes"), (lambda self, x: x.T, None)],
)
def test_a_spec_supplies_its_examples_and_reference(register, known, problem):
    class WithExample(Transpose):
        examples: ClassVar = [opreg.Example({"x": [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], "first_axis": 0})]
        reference = known

    opreg.register_op(WithExample)
    register("transpose", transpose)
    if problem is None:
        verify("mine")
    else:
        with pytest.raises(Nonconformance, match=f"^transpose-mine-float32-values: .*{problem}"):
            verify("mine")


def test_a_faulty_example_is_not_passed_over(register):
    class WithExamples(Transpose):
        examples: ClassVar = [opreg.Example({"x": [[1.0]], name: 0}) for name in ("first_axis", "frist_axis")]

    opreg.register_op(WithExamples)
    register("transpose", transpose)
    assert "refuses one of its own examples: unknown argument 'frist_axis'" in failing("transpose")["shapes"]


def test_a_selection_that_matches_nothing_is_an_error():
    for selection in {"backend": "cpuu"}, {"ops": "gama"}, {"plugin": "none"}, {"ops": "gamma", "dtypes": "int8"}:
        with pytest.raises(opreg.KernelNotFound):
            cases(**selection)
    with pytest.raises(opreg.SpecError, match="did you mean 'strides'"):
        cases("cpu", checks="stride")


def test_the_checks_need_only_numpy():
    code = "import sys, opreg.testing as t; t.verify('cpu', ops='normal', dtypes='main', checks=['law', 'gradients'])\n"
    assert python(code + "print({'scipy.stats', 'torch', 'jax', 'pytest'} & sys.modules.keys())") == "set()"
