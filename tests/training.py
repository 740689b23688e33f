"""Differentiable calls, as functions of their tensors, which the eager and the compiled tests share."""

import torch

import opreg
from tests.row_records import logits

INDEX = [2, 0, 2, 2, 0]
CALLS = {
    "softmax": (lambda x, rng: opreg.softmax(x, 0), [(3, 4)]),
    "gumbel_softmax": (lambda x, t, rng: opreg.gumbel_softmax(x, t * t + 0.5, axis=0, rng=rng), [(3, 4), (4,)]),
    "one temperature": (lambda x, t, rng: opreg.gumbel_softmax(x, t * t + 0.5, size=(2, 4), rng=rng), [(4, 3), ()]),
    "shuffle": (lambda x, rng: opreg.shuffle(x, 1, True, rng=rng)[0], [(2, 5)]),
    "segment_softmax": (lambda x, rng: opreg.dispatch("segment_softmax", x, index=INDEX), [(5, 2)]),
    "normal": (lambda mean, std, rng: opreg.normal(mean, std * std, size=(2, 3), rng=rng), [(3,), (2, 1)]),
    "uniform": (lambda low, high, rng: opreg.uniform(low, high + 2, size=9, region=slice(4, 7), rng=rng), [(3,), ()]),
}


def leaves(shapes, device, dtype=torch.float64):
    values = (logits(shape, seed=seed) / 5 for seed, shape in enumerate(shapes))
    return [torch.tensor(each, dtype=dtype, device=device, requires_grad=True) for each in values]


def gradients(result, inputs):
    weights = torch.tensor(logits(result.shape, seed=9), device=result.device)
    return torch.autograd.grad((result * weights).sum(), inputs)
