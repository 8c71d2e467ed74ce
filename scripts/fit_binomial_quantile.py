"""Fit the coefficients in jaxbandit/random/binomials.py to SciPy's normal and beta laws."""

import jax
import numpy as np
from fit_gamma_quantile import minimax, print_rows
from scipy import special

from jaxbandit.random.binomials import LEAST_TAIL, SMALL_VARIANCE, expansion_terms, normal_terms

NORMAL_COEFFICIENTS = 8
COEFFICIENTS_PER_TERM = (7, 7, 7, 5, 5, 5, 2, 2, 2)


def z_score(x: np.ndarray, n: np.ndarray, p: np.ndarray) -> np.ndarray:
    above, below = special.betainc(x, n + 1 - x, p), special.betainc(n + 1 - x, x, 1 - p)
    return np.where(above < below, -special.ndtri(above), special.ndtri(below))


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    largest = -special.ndtri(LEAST_TAIL)
    z = np.linspace(0, largest, 500)
    radius, variable = map(np.asarray, normal_terms(special.ndtr(-z)))
    basis = variable[:, None] ** np.arange(NORMAL_COEFFICIENTS)
    print_rows(minimax(basis, z - radius, np.exp(-(z**2) / 8)), [NORMAL_COEFFICIENTS], digits=9)

    spreads = np.linspace(0.03, 1, 25) ** 0.7 / SMALL_VARIANCE**0.5
    grid = np.meshgrid(np.linspace(-8, 7.5, 94), spreads, np.linspace(1e-6, 0.5, 16))
    z, spread, p = (axis.ravel() for axis in grid)
    n = 1 / (spread**2 * p * (1 - p))
    # Only where x is in [1, n] does its error move a quantile.
    x = np.clip(n * p + expansion_terms(z, spread, spread**-2, p)[0], 0.9, n + 0.1)
    x, n, p, spread = (column[abs(z_score(x, n, p)) < largest] for column in (x, n, p, spread))
    z = z_score(x, n, p)
    leading, factors, variable = expansion_terms(z, spread, spread**-2, p)
    basis = np.stack(
        [f * variable**i for f, k in zip(factors, COEFFICIENTS_PER_TERM) for i in range(k)], axis=1
    )
    # Errors count as shifts of z, and less in the far tails.
    weight = (z_score(x + 1e-4, n, p) - z) * np.exp(-(z**2) / 8)
    print_rows(minimax(basis, x - n * p - leading, weight), COEFFICIENTS_PER_TERM)


if __name__ == "__main__":
    main()
