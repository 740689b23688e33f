"""A variational autoencoder with categorical latents, on scikit-learn's digits.

    pip install scikit-learn
    python examples/discrete_vae.py [--device cuda] [--epochs 30]

The latents are exact one-hots, with straight-through gradients. Every draw comes from one Key, so a run repeats.
"""

import argparse
import math

import torch
from sklearn.datasets import load_digits
from torch import nn

import opreg

LATENTS, CLASSES, BATCH = 8, 10, 128


class DiscreteVae(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, LATENTS * CLASSES))
        self.decoder = nn.Sequential(nn.Linear(LATENTS * CLASSES, 128), nn.ReLU(), nn.Linear(128, 64))

    def forward(self, images, temperature, key):
        """The negative evidence lower bound, in nats for each image."""
        logits = self.encoder(images).unflatten(-1, (LATENTS, CLASSES))
        codes = opreg.gumbel_softmax(logits, temperature, hard=True, rng=key)
        error = nn.functional.binary_cross_entropy_with_logits(self.decoder(codes.flatten(-2)), images, reduction="sum")
        divergence = (opreg.softmax(logits) * (logits.log_softmax(-1) + math.log(CLASSES))).sum()
        return (error + divergence) / len(images)


def train(epochs, device="cpu"):
    """Yields each epoch's mean loss."""
    torch.manual_seed(0)
    images = torch.as_tensor(load_digits().data >= 8, dtype=torch.float32, device=device)
    model, key = DiscreteVae().to(device), opreg.Key(0)
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for epoch in range(epochs):
        losses, own = [], key.fold_in(epoch)
        for step, batch in enumerate(opreg.shuffle(images, rng=own).split(BATCH)):
            loss = model(batch, max(0.5, 0.97**epoch), own.advance(step))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        yield sum(losses) / len(losses)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--epochs", type=int, default=30)
    for epoch, loss in enumerate(train(**vars(parser.parse_args())), 1):
        print(f"epoch {epoch}: {loss:.2f} nats")
