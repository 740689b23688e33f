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


def erfc_rest(y):
    z = 4 * y / (1 - y) / mp.sqrt(2)
    return (mp.erfc(z) * mp.exp(z * z) - 1) / y


def quantile_ratio(w):
    t = mp.sqrt(-mp.expm1(-w))
    return mp.sqrt(2) * mp.erfinv(t) / t


# name: (what it approximates, the function, its interval, terms)
SINGLE_FITS = {
    "EXP2": ("(2^r - 1) / r for |r| <= 1/2", lambda r: mp.expm1(r * mp.log(2)) / r, (-0.5, 0.5001), 5),
    "NORMAL_TAIL": ("(2 Phi(-z) exp(z^2 / 2) - 1) / y in y = z / (z + 4), for z <= 9", erfc_rest, (0, 9 / 13), 8),
    "NEAR_QUANTILE": ("Phi^-1((1 + t) / 2) / t in w = -log(1 - t^2) <= 6.25", quantile_ratio, (0, 6.25), 10),
    "FAR_QUANTILE": (
        "The same in sqrt(w) - 4.5, to w = 42",
        lambda s: quantile_ratio((s + 4.5) ** 2),
        (-2, 2),
        12,
    ),
}


def gamma_slope(u, ratio):
    """shape d(log x)/d(shape), for shape + 1 = 1 / u and x = ratio (shape + 1)."""
    shape, x = 1 / mp.mpf(u) - 1, ratio / mp.mpf(u)

    def series(a):
        return mp.hyp1f1(1, a + 1, x, maxterms=10**6)

    return float(series(shape) * (mp.psi(0, shape + 1) - mp.log(x)) - mp.diff(series, shape))


def gamma_slope_tables(u_terms=5, z_terms=7):
    """By least squares on the relative error, with little weight where no variate falls."""
    inverses = (1 + np.cos(np.pi * (np.arange(24) + 0.5) / 24)) / 2
    ratios = np.r_[np.exp(-np.geomspace(80, 3, 12)), np.geomspace(0.06, 40, 70)]
    u, ratio = (grid.ravel() for grid in np.meshgrid(inverses, ratios))
    reached = (ratio - 1 - np.log(ratio)) / u < 38
    kept = reached | (ratio < 1)
    u, ratio, reached = u[kept], ratio[kept], reached[kept]
    exact, z = np.array(list(map(gamma_slope, u, ratio))), 4 / (2 + ratio) - 1
    weight = np.where(reached | (u > 0.09), 1, 0.01) / exact
    powers = np.polynomial.polynomial.polyvander2d(2 * u - 1, z, (u_terms - 1, z_terms - 1))
    basis = np.c_[powers, powers * np.log(ratio)[:, None]] * (u * (z + 1) * weight)[:, None]
    fitted = np.linalg.lstsq(basis, (exact - np.log(ratio) / (ratio - 1)) * weight, rcond=1e-7)[0]
    return fitted.reshape(2, u_terms, z_terms)[:, ::-1, ::-1]


def literals(coefficients, dtype):
    return "(" + ", ".join(repr(float(dtype(c))) for c in coefficients) + ")"


def main():
    print('"""Polynomial coefficients, highest power first. Written by tools/fit_polynomials.py."""\n')
    print("from opreg.arithmetic.precision import by_precision\n")
    for name, (meaning, function, interval, terms) in FITS.items():
        single, double = (mp.chebyfit(function, interval, n) for n in terms)
        print(f"# {meaning}")
        print(f"{name} = by_precision({literals(single, np.float32)}, {literals(double, np.float64)})")
    for name, (meaning, function, interval, terms) in SINGLE_FITS.items():
        print(f"# {meaning}, in float32")
        print(f"{name} = {literals(mp.chebyfit(function, interval, terms), np.float32)}")
    print("# The two polynomials of `implicit.fitted_log_slope`, with a row for each power of their first variable")
    for name, table in zip(("SLOPE_PLAIN", "SLOPE_LOGGED"), gamma_slope_tables(), strict=True):
        print(f"{name} = ({', '.join(literals(row, np.float32) for row in table)})")
    # Only half-integers occur, so interpolate at some of those.
    nodes = [1 / mp.mpf(y) ** 2 for y in (1.5, 2.5, 3.5, 10.5)]
    powers = mp.matrix([[z**k for k in (3, 2, 1, 0)] for z in nodes])
    print("# y (y log y - y + log(2 pi) / 2 - log (y - 1/2)!) in 1 / y^2, for y = 3/2, 5/2, ...")
    print(f"STIRLING = {literals(mp.lu_solve(powers, [stirling(z) for z in nodes]), np.float32)}")


if __name__ == "__main__":
    main()
