"""One scale on which to move the arms of any family."""

import math

import numpy as np

from jaxbandit.families.base import Family
from jaxbandit.rare.likelihood import as_played, divergences

_POINTS = 1024


class Ruler:
    """Measures a mean λ by z = ±√(2 d(λ, µ)), so that N pulls put it z √N deviations from µ.

    Past its ends it saturates, short of any edge of the range. An arm without variance has z = 0.
    """

    def __init__(self, problem: Family) -> None:
        self.true = np.asarray(problem.means, float)
        low, high = self.edges = problem.reward_range
        points = np.concatenate([_towards(self.true, low)[::-1], _towards(self.true, high)])
        points = as_played(points)
        away, back = divergences(problem, points)
        self._tables = []
        for true, means, costs, finite in zip(
            self.true, points.T, away.T, np.isfinite(away + back).T
        ):
            usable = finite & (costs > 0)
            z = np.sign(means - true)[usable] * np.sqrt(2 * costs[usable])
            z, first = np.unique(np.append(z, 0), return_index=True)
            self._tables.append((z, np.sort(np.append(means[usable], true)[first])))

    def means(self, z: np.ndarray) -> np.ndarray:
        """[..., K] to [..., K]"""
        return np.stack([np.interp(x, *table) for x, table in zip(z.T, self._tables)]).T

    def distances(self, means: np.ndarray) -> np.ndarray:
        """The inverse of `means`."""
        columns = [np.interp(x, *table[::-1]) for x, table in zip(means.T, self._tables)]
        return np.stack(columns).T

    def distances_of(self, arms: np.ndarray, means: np.ndarray) -> np.ndarray:
        """Of each mean from the true one of the arm beside it."""
        z = np.empty(means.shape)
        for arm in np.unique(arms):
            z[arms == arm] = np.interp(means[arms == arm], *self._tables[arm][::-1])
        return z


def _towards(true: np.ndarray, edge: float) -> np.ndarray:
    if math.isinf(edge):
        return true + np.sign(edge) * np.geomspace(1e-15, 1e15, _POINTS)[:, None]
    return edge + (true - edge) * np.exp(-np.geomspace(1e-6, 70, _POINTS))[:, None]
