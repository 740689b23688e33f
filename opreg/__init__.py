"""An operator registry for any DLPack tensor, with samplers that give the same numbers everywhere."""

from opreg.arithmetic.philox import OFFSETS_PER_CALL
from opreg.context import Call, Context
from opreg.dispatcher import dispatch, use_backend
from opreg.dtypes import DType
from opreg.errors import DomainError, KernelNotFound, OpregError, PipelineError, PluginError, SpecError
from opreg.explaining import Explanation, explain
from opreg.generator import Generator, default_generator, manual_seed
from opreg.hooks import PLUGIN_API_VERSION, Backend, hookimpl
from opreg.kernels import fold_in as _fold_in  # noqa: F401
from opreg.kernels.bernoulli import bernoulli
from opreg.kernels.beta import beta
from opreg.kernels.binomial import binomial
from opreg.kernels.dirichlet import dirichlet
from opreg.kernels.gamma import gamma
from opreg.kernels.gumbel_softmax import gumbel_softmax, gumbel_softmax_grad
from opreg.kernels.integers import integers
from opreg.kernels.multinomial import multinomial
from opreg.kernels.multinomial_counts import multinomial_counts
from opreg.kernels.normal import normal
from opreg.kernels.permutation import permutation
from opreg.kernels.poisson import poisson
from opreg.kernels.sample_logits import sample_logits
from opreg.kernels.shuffle import shuffle, shuffle_grad
from opreg.kernels.softmax import softmax, softmax_grad
from opreg.kernels.sparse_softmax import (
    segment_softmax,
    segment_softmax_grad,
    softmax_coo,
    softmax_coo_grad,
    softmax_csr,
    softmax_csr_grad,
)
from opreg.kernels.truncated_normal import truncated_normal
from opreg.kernels.uniform import uniform
from opreg.key import Key
from opreg.loading import register_backend, register_kernel, register_op
from opreg.pipeline import load_pipeline
from opreg.registry import Registry
from opreg.sparse.containers import COO, CSR
from opreg.sparse.grouping import Grouping
from opreg.spec import Example, Input, Operand, OpSpec, Output
from opreg.streams import STREAM_VERSION
from opreg.tensor import Device, Tensor
from opreg.threads import get_num_threads, set_num_threads

__all__ = [
    "COO",
    "CSR",
    "OFFSETS_PER_CALL",
    "PLUGIN_API_VERSION",
    "STREAM_VERSION",
    "Backend",
    "Call",
    "Context",
    "DType",
    "Device",
    "DomainError",
    "Example",
    "Explanation",
    "Generator",
    "Grouping",
    "Input",
    "KernelNotFound",
    "Key",
    "OpSpec",
    "Operand",
    "OpregError",
    "Output",
    "PipelineError",
    "PluginError",
    "Registry",
    "SpecError",
    "Tensor",
    "bernoulli",
    "beta",
    "binomial",
    "default_generator",
    "dirichlet",
    "dispatch",
    "explain",
    "gamma",
    "get_num_threads",
    "gumbel_softmax",
    "gumbel_softmax_grad",
    "hookimpl",
    "integers",
    "load_pipeline",
    "manual_seed",
    "multinomial",
    "multinomial_counts",
    "normal",
    "permutation",
    "poisson",
    "register_backend",
    "register_kernel",
    "register_op",
    "sample_logits",
    "segment_softmax",
    "segment_softmax_grad",
    "set_num_threads",
    "shuffle",
    "shuffle_grad",
    "softmax",
    "softmax_coo",
    "softmax_coo_grad",
    "softmax_csr",
    "softmax_csr_grad",
    "softmax_grad",
    "truncated_normal",
    "uniform",
    "use_backend",
]
