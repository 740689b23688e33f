"""Each shipped pipeline, against its model's mathematics or a plain NumPy script."""

import re

import numpy as np
import pytest
from scipy import integrate, io, special, stats

import opreg
from benchmarks import pipelines as scripts
from tests import goodness
from tests.goodness import THRESHOLD
from tests.helpers import ROOT, assert_same_bits, host

CONFIGS = ROOT / "configs"


def run(name, device, *steps, rounded=(), **params):
    """With these steps as outputs too. All but the `rounded` ones must have the CPU's bits."""
    pipeline = opreg.load_pipeline(CONFIGS / f"{name}.yaml")
    pipeline.file.outputs += steps
    results = {name: host(array) for name, array in pipeline.run(params=params, device=device).items()}
    for name, array in pipeline.run(params=params).items():
        if name in rounded:
            np.testing.assert_allclose(results[name], array, rtol=1e-4)
        else:
            assert_same_bits(results[name], array)
    return results, pipeline.file.params | params


def alike(ours, theirs):
    return stats.ks_2samp(ours, theirs, method="asymp").pvalue > THRESHOLD


def test_epidemic(device):
    ours, params = run("epidemic", device, replicates=5000)
    theirs, faster = (scripts.epidemic(np, np.random.default_rng(1), **params | {"r0": r0}) for r0 in (2.5, 2.55))
    assert all(alike(ours[name], theirs[name]) for name in ("final_size", "peak"))
    assert all(alike(ours["prevalence"][day], theirs["prevalence"][day]) for day in (1, 10, 40, 119))
    assert not alike(ours["final_size"], faster["final_size"])
    assert_same_bits(ours["peak"], ours["prevalence"].max(0))
    # Kermack and McKendrick's final size, of the outbreaks that take off.
    share = ours["final_size"][ours["final_size"] > 1000].mean() / params["population"]
    assert share == pytest.approx(1 - np.exp(-2.5 * share), abs=1e-3)


def test_single_cell(device):
    ours, params = run("single_cell", device, "base", "log_size", "efficiency", cells=500, genes=400)
    counts, shape = ours["counts"], 1 / params["bcv"] ** 2
    # A thinned gamma-Poisson count is negative binomial, and a point at random in its step of the CDF is uniform.
    mean = ours["base"] * np.exp(ours["log_size"].astype("float64")) * ours["efficiency"]
    for error, fits in (1, True), (1.02, False):
        law = stats.nbinom(shape, shape / (shape + error * mean))
        levels = law.cdf(counts) - np.random.default_rng(0).random(counts.shape) * law.pmf(counts)
        assert (stats.kstest(levels.ravel(), "uniform").pvalue > THRESHOLD) == fits
    assert_same_bits(ours["library"], counts.sum(1, keepdims=True, dtype="int64"))
    np.testing.assert_allclose(ours["normalised"], np.log1p(1e4 * counts / ours["library"]), rtol=1e-7)
    assert alike(ours["efficiency"].ravel(), stats.beta(6, 14).rvs(5000, random_state=0))


def test_ab_test(device):
    ours, _ = run("ab_test", device, draws=400_000)
    a, b = stats.beta(201, 3801), stats.beta(244, 3858)

    def integral(function):
        return integrate.quad(function, 0.02, 0.1)[0]

    assert ours["chance_b_wins"] == pytest.approx(integral(lambda p: b.pdf(p) * a.cdf(p)), abs=1.5e-3)
    losses = [integral(lambda p: a.cdf(p) * b.sf(p)), integral(lambda p: b.cdf(p) * a.sf(p))]
    assert ours["expected_loss"] == pytest.approx(losses, rel=0.05)
    assert ours["lift"].mean() == pytest.approx(b.mean() * a.expect(lambda p: 1 / p, lb=0.02, ub=0.1) - 1, abs=1e-3)
    assert ours["yearly_gain"].mean() == pytest.approx((b.mean() - a.mean()) * 2e5 * 40, rel=5e-3)


def test_tokens(device):
    settings = {"vocabulary": 20, "requests": 20_000, "length": 4, "top_k": 6, "top_p": 0.9}
    ours, params = run("tokens", device, "bigram", "rank", rounded=["confidence"], **settings)
    zipf = 1 / (1 + ours["rank"])
    assert goodness.classes(ours["prompt"].ravel(), zipf / zipf.sum()) > THRESHOLD
    before = np.vstack([ours["prompt"].T, ours["text"][:-1]])
    for token in np.argsort(np.bincount(before.ravel()))[-3:]:
        logits = ours["bigram"][token].astype("float64") / params["temperature"]
        best = np.argsort(-logits)[: params["top_k"]]
        shares, chances = special.softmax(logits[best]), np.zeros(20)
        chances[best] = shares * (np.cumsum(shares) - shares < params["top_p"])
        assert goodness.classes(ours["text"][before == token], chances / chances.sum()) > THRESHOLD
    noisy = ours["bigram"][ours["text"][-1]] + np.random.default_rng(0).gumbel(size=(20_000, 20))
    assert alike(ours["confidence"], special.softmax(noisy / params["temperature"], -1).max(-1))


def test_attention(device):
    ours, _ = run("attention", device, "query", "key", rounded=["attention", "prior", "control"])
    graph = io.mmread(CONFIGS / "graph.mtx", spmatrix=False).toarray()
    prior = np.where(graph != 0, graph, -np.inf)
    np.testing.assert_allclose(ours["prior"], special.softmax(prior, 1)[graph != 0], rtol=1e-12)
    for name, key in ("attention", ours["key"]), ("control", ours["key"][ours["dealt_from"]]):
        scores = np.einsum("ihw,jhw->ijh", ours["query"].astype("float64"), key) / 4 + prior[..., None]
        np.testing.assert_allclose(ours[name], special.softmax(scores, 1)[graph != 0], rtol=1e-12)


def test_together_they_use_every_original_op():
    texts = [path.read_text() for path in CONFIGS.glob("*.yaml") if path.stem != "quickstart"]
    samplers = {"uniform", "normal", "gamma", "beta", "poisson", "binomial", "multinomial", "gumbel_softmax"}
    assert set(re.findall(r"\bop: (\w+)", "".join(texts))) >= {*samplers, "permutation", "shuffle", "softmax"}
