"""An example opreg plugin."""

from opreg_example.laplace import laplace

__all__ = ["laplace"]
