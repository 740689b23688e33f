"""Conformance checks, generated for any backend's kernels from their ops' specs. They need only NumPy."""

from opreg.testing.outcomes import Nonconformance, Unchecked
from opreg.testing.suite import CHECKS, Case, cases, verify

__all__ = ["CHECKS", "Case", "Nonconformance", "Unchecked", "cases", "verify"]
