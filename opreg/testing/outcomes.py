"""How a check ends, other than by passing."""

import unittest

from opreg.errors import OpregError


class Nonconformance(OpregError, AssertionError):
    """A kernel breaks the contract."""


class Unchecked(unittest.SkipTest):
    """The check could not be made. pytest counts it as a skip."""
