"""How much likelier a run is on other means than on the true ones. All of it is in float64."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import csr_array

from jaxbandit.core.arguments import real_array, require
from jaxbandit.core.arrays import float_dtype
from jaxbandit.core.errors import expecting_nans, explained
from jaxbandit.core.lanes import map_own
from jaxbandit.core.platforms import enable_x64
from jaxbandit.core.records import declares, map_fields
from jaxbandit.environments.changing import Environment
from jaxbandit.environments.empirical import Empirical
from jaxbandit.families.base import Family, checked_problem
from jaxbandit.rare.draws import KINDS, Draws
from jaxbandit.user_code.compiled import jit

# The most ratios, of runs by proposals, to hold at once.
_BLOCK = 2**16
_LARGEST_LOG_RATE = 80  # whose rate a float32 holds


def checked_exponential(problem: Any) -> Family:
    name = type(problem).__name__
    if isinstance(problem, Environment):
        reason = "its arms change with time, so a run's pulls and means do not give one"
    elif isinstance(problem, Empirical):
        reason = "its arms resample data, which no change of their means can tilt"
    elif not declares(problem := checked_problem(problem), "exponential_family"):
        reason = "its own class does not declare exponential_family = True"
    else:
        return problem
    raise TypeError(
        f"jaxbandit.rare needs a likelihood ratio, and {name} has none: {reason}. It takes "
        "stationary arms of an exponential family, such as Bernoulli or Gaussian"
    )


def checked_proposals(proposals: Any, problem: Family) -> np.ndarray:
    """A user's own, as means of shape [*batch, J, K]. The problem is broadcast to its batch."""
    if isinstance(proposals, Family):
        raise TypeError("proposals are means alone, since all else stays as in the problem")
    means, batch = np.atleast_2d(real_array("proposals", proposals)), problem.batch_shape
    if not means.size or means.shape[-1] != problem.arms or means.shape[:-2] not in ((), batch):
        raise ValueError(
            f"proposals must be rows of {problem.arms} means, for all instances or for each of "
            f"the batch {batch}, got shape {means.shape}"
        )
    means = np.broadcast_to(means, batch + means.shape[-2:]).astype(float)
    for index in np.ndindex(batch):
        instance = map_own(lambda leaf, index=index: leaf[index], problem)
        finite = np.isfinite(divergences(instance, means[index])).all(axis=0)
        require(
            finite | (means[index] == instance.means),
            f"proposals must be means at which {type(problem).__name__} arms can give the same "
            "rewards as the true ones: inside the range, and unmoved for an arm without variance",
            means[index],
        )
    return means


class Proposals(NamedTuple):
    """J ways to play the arms: with means λ in some legs, and with the true µ in the others.

    Leg i ends at mark i. From an arm's first leg to its last, a pull that gives x adds
    x × slope − offset to log p_λ/p_µ. The fields are [J, K].
    """

    means: np.ndarray
    first_legs: np.ndarray
    last_legs: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray
    log_rates: np.ndarray  # [J, KINDS, K]: of the policy's departures

    @classmethod
    def at(
        cls, problem: Family, means: Any, last_legs: Any, first_legs: Any = 0, log_rates: Any = 0.0
    ) -> "Proposals":
        """The means are rounded as a simulation rounds them. One with no ratio stays at µ."""
        true, means = np.asarray(problem.means, float), as_played(means)
        away, back = divergences(problem, means)
        moved = (means != true) & np.isfinite(away + back)
        means = np.where(moved, means, true)
        slopes = np.where(moved, away + back, 0) / np.where(moved, means - true, 1)
        # Taken at λ, since at µ two huge terms would cancel where λ is close to an edge.
        offsets = means * slopes - np.where(moved, away, 0)
        legs = np.broadcast_arrays(first_legs, last_legs, means)[:2]
        log_rates = np.clip(log_rates, -_LARGEST_LOG_RATE, _LARGEST_LOG_RATE)
        log_rates = np.broadcast_to(log_rates, (len(means), KINDS, problem.arms))
        return cls(means, legs[0], legs[1], slopes, offsets, np.log(as_played(np.exp(log_rates))))

    @property
    def is_true(self) -> np.ndarray:
        """[J]: whether it changes nothing."""
        return np.asarray(~(self.slopes.any(axis=1) | self.log_rates.any(axis=(1, 2))))

    def log_total_ratio(self, totals: np.ndarray, draws: Draws) -> np.ndarray:
        """log Σ_j p_λj/p_µ for each run, from its pulls and sums: [runs, marks, 2, K]."""
        found = [np.empty(0)]
        for logs in self.log_ratios(totals, draws):
            top = logs.max(axis=0)
            logs -= top
            # Far below the top, exp is slow and adds nothing.
            ratios = np.exp(np.maximum(logs, -50, out=logs), out=logs)
            found.append(top + np.log(ratios.sum(axis=0)))
        return np.concatenate(found)

    def log_ratios(self, totals: np.ndarray, draws: Draws) -> Iterator[np.ndarray]:
        """log p_λj/p_µ, in blocks of [J, some runs]."""
        count, arms = self.means.shape
        # Each proposal reads an arm's pulls and sum after its last leg, and before its first.
        factors = np.hstack([-self.offsets, self.slopes])
        ends, starts = (
            2 * arms * np.tile(marks, 2) + np.arange(2 * arms)
            for marks in (self.last_legs, self.first_legs - 1)
        )
        factors, places = np.hstack([factors, -factors * (starts >= 0)]), np.hstack([ends, starts])
        read = factors != 0
        used, columns = np.unique(places[read], return_inverse=True)
        terms = csr_array((factors[read], (np.nonzero(read)[0], columns)), (count, len(used)))
        drawn = np.flatnonzero(self.log_rates.any(axis=(1, 2)))
        totals = totals.reshape(len(totals), np.prod(totals.shape[1:]))
        step = max(_BLOCK // count, 1)
        for first in range(0, len(totals), step):
            block = slice(first, first + step)
            logs = terms @ np.ascontiguousarray(totals[block, used].T, float)
            if len(drawn):
                logs[drawn] += draws.of(block).log_ratios(self.log_rates[drawn]).T
            yield logs


def as_played(means: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.asarray(means).astype(float_dtype()).astype(float)


def divergences(problem: Family, means: np.ndarray) -> np.ndarray:
    """d(λ, µ) and d(µ, λ), stacked, for means λ of shape [J, K]. NaN if λ is not admitted."""
    return _in_float64(_both_ways, problem, means)


def require_own_divergence(problem: Family, means: np.ndarray) -> None:
    """A `kl` that is only a bound may serve a policy well, but would give wrong weights."""
    if type(problem).variance is Family.variance:
        return
    found, expected = _in_float64(_slopes_of_divergence, problem, means)
    if np.any(abs(found - expected) > 1e-3 * abs(expected)):
        raise ValueError(
            f"{type(problem).__name__}'s kl is not the divergence of the exponential family that "
            "has its variance, so it gives no likelihood ratio: the derivative of kl(p, q) in q "
            "must be (q − p)/variance(q)"
        )


def _in_float64(function: Any, problem: Family, means: np.ndarray) -> np.ndarray:
    with enable_x64(True), expecting_nans(), explained(problem):
        wide = map_fields(lambda _, leaf, by_arm: _widened(np.asarray(leaf)), problem)
        return np.asarray(function(wide, means))


def _widened(leaf: np.ndarray) -> np.ndarray:
    return leaf.astype(float) if leaf.dtype.kind == "f" else leaf


@jit
def _both_ways(problem: Family, means: Array) -> Array:
    def of_row(row: Array) -> Array:
        both = jnp.stack([problem.kl(row, problem.means), problem.kl(problem.means, row)])
        return jnp.where(problem.admits(row), both, jnp.nan)

    return jax.vmap(of_row, out_axes=1)(means)


@jit
def _slopes_of_divergence(problem: Family, means: Array) -> Array:
    def of_row(row: Array) -> Array:
        slope = jax.jvp(lambda q: problem.kl(problem.means, q), (row,), (jnp.ones_like(row),))[1]
        expected = (row - problem.means) / problem.variance(row)
        return jnp.where(row == problem.means, 0, jnp.stack([slope, expected]))

    return jax.vmap(of_row, out_axes=1)(means)
