"""Print opreg/arithmetic/coefficients.py: `python tools/fit_polynomials.py`, then `ruff format`.

The coefficients are part of the stream format, so the package holds them as literals and never fits at import.
"""

import mpmath as mp
import numpy as np

mp.mp.dps = 80
QUARTER_TURN = mp.pi / 2


def stirling(inverse_square):
    y = 1 / mp.sqrt(inverse_square)
    return y * (y * mp.log(y) - y + mp.log(2 * mp.pi) / 2 - mp.loggamma(y + 0.5))


# name: (what it approximates, the function, its interval, terms in float32, terms in float64)
FITS = {
    "LOG": (
        "(log(1 + m) - m) / m^2 for m in [sqrt(1/2) - 1, sqrt(2) - 1]",
        lambda m: (mp.log1p(m) - m) / m**2,
        (mp.sqrt(0.5) - 1, mp.sqrt(2) - 1),
        (9, 20),
    ),
    "EXP": (
        "(exp(r) - 1 - r) / r^2 for |r| <= log(2) / 2",
        lambda r: (mp.expm1(r) - r) / r**2,
        (-0.3466, 0.3467),
        (5, 11),
    ),
    "SINE": (
        "sin(t pi/2) / t in z = t^2, for |t| <= 1",
        lambda z: mp.sin(mp.sqrt(z) * QUARTER_TURN) / mp.sqrt(z),
        (0, 1),
        (5, 9),
    ),
    "COSINE": (
        "(cos(t pi/2) - 1) / z in z = t^2, for |t| <= 1",
        lambda z: (mp.cos(mp.sqrt(z) * QUARTER_TURN) - 1) / z,
        (0, 1),
        (5, 8),
    ),
}


def literals(coefficients, dtype):
    return "(" + ", ".join(repr(float(dtype(c))) for c in coefficients) + ")"


def main():
    print('"""Polynomial coefficients, highest power first. Written by tools/fit_polynomials.py."""\n')
    print("from opreg.arithmetic.precision import by_precision\n")
    for name, (meaning, function, interval, terms) in FITS.items():
        single, double = (mp.chebyfit(function, interval, n) for n in terms)
        print(f"# {meaning}")
        print(f"{name} = by_precision({literals(single, np.float32)}, {literals(double, np.float64)})")
    print("# (2^r - 1) / r for |r| <= 1/2, in float32")
    print(f"EXP2 = {literals(mp.chebyfit(lambda r: mp.expm1(r * mp.log(2)) / r, (-0.5, 0.5001), 5), np.float32)}")
    # Only half-integers occur, so interpolate at some of those.
    nodes = [1 / mp.mpf(y) ** 2 for y in (1.5, 2.5, 3.5, 10.5)]
    powers = mp.matrix([[z**k for k in (3, 2, 1, 0)] for z in nodes])
    print("# y (y log y - y + log(2 pi) / 2 - log (y - 1/2)!) in 1 / y^2, for y = 3/2, 5/2, ...")
    print(f"STIRLING = {literals(mp.lu_solve(powers, [stirling(z) for z in nodes]), np.float32)}")


if __name__ == "__main__":
    main()
