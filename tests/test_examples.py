import runpy

import pytest

from tests.helpers import ROOT


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def test_the_vae_learns_and_repeats():
    train = example("discrete_vae")["train"]
    losses = list(train(epochs=4))
    assert losses[-1] < 0.8 * losses[0]
    assert list(train(epochs=1)) == losses[:1]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_graph_attention_matches_pytorch_geometric():
    differences = example("graph_attention")["largest_differences"]()
    assert len(differences) == 5
    assert max(differences.values()) < 1e-5


def test_the_bootstrap_gives_one_interval_in_every_framework(device, capsys):
    example("bootstrap")["main"]()
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert len(lines) >= (4 if device == "cuda" else 3)
    ((low, high),) = {tuple(map(float, line[1:])) for line in lines}
    # The law's median is 16.78.
    assert 10 < low < 16.78 < high < 25
