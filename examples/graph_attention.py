"""A graph attention layer (Veličković et al., 2018), checked against PyTorch Geometric's.

pip install torch_geometric
python examples/graph_attention.py
"""

import torch
from torch import nn

import opreg


class GraphAttention(nn.Module):
    def __init__(self, inputs, outputs, heads):
        super().__init__()
        self.project = nn.Linear(inputs, heads * outputs, bias=False)
        self.of_source = nn.Parameter(torch.randn(heads, outputs) / outputs**0.5)
        self.of_target = nn.Parameter(torch.randn(heads, outputs) / outputs**0.5)

    def forward(self, x, sources, targets, by_target):
        """`by_target` is `opreg.Grouping(targets)`, which all layers share."""
        nodes = self.project(x).unflatten(-1, self.of_source.shape)
        scores = (nodes * self.of_source).sum(-1)[sources] + (nodes * self.of_target).sum(-1)[targets]
        weights = opreg.segment_softmax(nn.functional.leaky_relu(scores, 0.2), index=by_target)
        return torch.zeros_like(nodes).index_add(0, targets, weights[..., None] * nodes[sources]).flatten(-2)


def largest_differences(nodes=300, edges=4000):
    """From PyTorch Geometric's layer with the same weights: in the output, and in each gradient."""
    from torch_geometric.nn import GATConv

    torch.manual_seed(0)
    x = opreg.normal(size=(nodes, 16), like=torch.zeros(0), rng=1).requires_grad_()
    pairs = opreg.integers(0, nodes, size=(2, edges), like=x, rng=1)
    ours, theirs = GraphAttention(16, 8, heads=4), GATConv(16, 8, heads=4, add_self_loops=False, bias=False)
    theirs.load_state_dict(
        {"lin.weight": ours.project.weight, "att_src": ours.of_source[None], "att_dst": ours.of_target[None]}
    )

    def results(output, weights):
        return output, *torch.autograd.grad(output.square().mean(0).sum(), (x, *weights))

    found = results(ours(x, *pairs, opreg.Grouping(pairs[1])), (ours.project.weight, ours.of_source, ours.of_target))
    expected = results(theirs(x, pairs), (theirs.lin.weight, theirs.att_src, theirs.att_dst))
    names = "output", "input", "projection", "source weights", "target weights"
    return {
        name: ((a - b).abs().max() / b.abs().max()).item() for name, a, b in zip(names, found, expected, strict=True)
    }


if __name__ == "__main__":
    for name, difference in largest_differences().items():
        print(f"{name}: relative difference {difference:.1e}")
