"""The names for writing a distribution. docs/arithmetic.md describes each."""

from opreg.arithmetic.elementary import cosine, sine
from opreg.arithmetic.philox import Words, philox
from opreg.arithmetic.precision import DOUBLE, SINGLE, by_precision, double, precision_for, single
from opreg.arithmetic.primitives import f32, f64, floor, i32, i64, maximum, minimum, polynomial, real, select, u32, u64
from opreg.arithmetic.variates import gumbel, marsaglia_tsang, normal_pair, positive_unit, signed_unit, unit
from opreg.authoring.functions import exp, fma, log, log1p, sqrt
from opreg.laws import Direct, Hopeful, Law, Regime, single_where
from opreg.parameters import FINITE, NON_NEGATIVE, POSITIVE, PROBABILITY, parameter
from opreg.samplers import CountSampler, Replay, Sampler
from opreg.spec import Domain

__all__ = [
    "DOUBLE",
    "FINITE",
    "NON_NEGATIVE",
    "POSITIVE",
    "PROBABILITY",
    "SINGLE",
    "CountSampler",
    "Direct",
    "Domain",
    "Hopeful",
    "Law",
    "Regime",
    "Replay",
    "Sampler",
    "Words",
    "by_precision",
    "cosine",
    "double",
    "exp",
    "f32",
    "f64",
    "floor",
    "fma",
    "gumbel",
    "i32",
    "i64",
    "log",
    "log1p",
    "marsaglia_tsang",
    "maximum",
    "minimum",
    "normal_pair",
    "parameter",
    "philox",
    "polynomial",
    "positive_unit",
    "precision_for",
    "real",
    "select",
    "signed_unit",
    "sine",
    "single",
    "single_where",
    "sqrt",
    "u32",
    "u64",
    "unit",
]
