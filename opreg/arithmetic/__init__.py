"""Arithmetic that every backend compiles from the same Python and that gives the same bits on each.

The rules for such code are in docs/architecture.md.
"""
