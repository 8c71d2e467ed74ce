"""Fit the coefficients in jaxbandit/random/samplers.py to SciPy's gamma quantiles."""

from collections.abc import Sequence

import jax
import numpy as np
from scipy import special, stats

from jaxbandit.random.samplers import expansion_terms

COEFFICIENTS_PER_TERM = (9, 8, 6, 5, 3)


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    z, spread = (
        axis.ravel() for axis in np.meshgrid(np.linspace(-6.7, 6.7, 269), np.linspace(0.02, 1, 99))
    )
    shape = spread**-2
    quantile = np.where(
        z < 0,
        special.gammaincinv(shape, special.ndtr(z)),
        special.gammainccinv(shape, special.ndtr(-z)),
    )
    leading, factors, variable = expansion_terms(z, spread)
    target = np.log(quantile / shape) - leading
    basis = np.stack(
        [f * variable**i for f, n in zip(factors, COEFFICIENTS_PER_TERM) for i in range(n)], axis=1
    )
    # Errors count as shifts of z, and less in the far tails.
    slope = quantile * stats.gamma.pdf(quantile, shape) / stats.norm.pdf(z)
    print_rows(minimax(basis, target, slope * np.exp(-(z**2) / 8)), COEFFICIENTS_PER_TERM)


def minimax(basis: np.ndarray, target: np.ndarray, weight: np.ndarray) -> np.ndarray:
    emphasis = np.ones_like(weight)
    for _ in range(30):  # Lawson's reweighting approaches the minimax fit
        rows = weight * emphasis
        fitted = np.linalg.lstsq(basis * rows[:, None], target * rows, rcond=None)[0]
        error = np.abs(basis @ fitted - target) * weight
        emphasis *= np.sqrt(error / error.max() + 1e-3)
        emphasis /= emphasis.max()
    return fitted


def print_rows(fitted: np.ndarray, lengths: Sequence[int], digits: int = 7) -> None:
    for row in np.split(fitted, np.cumsum(lengths)[:-1]):
        print(f"    ({', '.join(f'{c:.{digits}g}' for c in row)}),")


if __name__ == "__main__":
    main()
