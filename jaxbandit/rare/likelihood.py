"""How much likelier a run is on other means λ than on the true µ. All of it is in float64.

In an exponential family, under any policy, a run with N pulls of mean m on each arm has

    log p_λ/p_µ = Σ N [d(m, µ) − d(m, λ)],

which is linear in the arms' pulls and sums. Those are kept at checkpoints, which cut a run into
segments. An arm may so have λ in some segments alone.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import csr_array

from jaxbandit.core.arguments import real_array, require
from jaxbandit.core.arrays import float_dtype, wide_counts
from jaxbandit.core.errors import expecting_nans, explained
from jaxbandit.core.platforms import enable_x64
from jaxbandit.core.records import declares, is_built_in, map_fields
from jaxbandit.environments.changing import Environment
from jaxbandit.environments.empirical import Empirical
from jaxbandit.families.base import Family, checked_problem
from jaxbandit.families.linear import Linear
from jaxbandit.rare.draws import Draws
from jaxbandit.user_code.compiled import jit

_BLOCK = 2**16  # the most ratios, of runs by proposals, to hold at once
_LARGEST_LOG_RATE = 80  # whose rate a float32 holds
# A user's `kl` may be off by 1e-16 however small it is, and 10¹⁸ pulls multiply that.
_LEAST_DIVERGENCE = 1e-11
_POINTS = 1024  # of a `SignedRoot`'s table, on each side


def checked_exponential(problem: Any) -> Family:
    name = type(problem).__name__
    if isinstance(problem, Environment):
        reason = "its arms change with time, so a run's pulls and means do not give one"
    elif isinstance(problem, Empirical):
        reason = "its arms resample data, which no change of their means can tilt"
    elif isinstance(problem, Linear):
        reason = "its means cannot be tilted one by one, as the proposals' are"
    elif not declares(problem := checked_problem(problem), "exponential_family"):
        reason = "its own class does not declare exponential_family = True"
    else:
        return problem
    raise TypeError(
        f"jaxbandit.rare needs a likelihood ratio, and {name} has none: {reason}. It takes "
        "stationary arms of an exponential family, such as Bernoulli or Gaussian"
    )


def checked_proposals(proposals: Any, batch: tuple[int, ...], problems: list[Family]) -> list:
    """A user's own, as means [J, K] for each instance."""
    if proposals is None:
        return [None] * len(problems)
    if isinstance(proposals, Family):
        raise TypeError("proposals are means alone, since all else stays as in the problem")
    means, arms = np.atleast_2d(real_array("proposals", proposals)), problems[0].arms
    if not means.size or means.shape[-1] != arms or means.shape[:-2] not in ((), batch):
        raise ValueError(
            f"proposals must be rows of {arms} means, for all instances or for each of the batch "
            f"{batch}, got shape {means.shape}"
        )
    means = np.broadcast_to(means, batch + means.shape[-2:]).reshape(len(problems), -1, arms)
    each = list(means.astype(float))
    for problem, own in zip(problems, each):
        require(
            np.isfinite(divergences(problem, own)).all(axis=0) | (own == problem.means),
            f"proposals must be means at which {type(problem).__name__} arms can give the same "
            "rewards as the true ones: inside the range, and unmoved for an arm without variance",
            own,
        )
    return each


class Proposals(NamedTuple):
    """J ways to play the arms, as [J, K].

    From an arm's first segment to its last, a reward x adds x × slope − offset to log p_λ/p_µ.
    """

    means: np.ndarray
    first: np.ndarray
    last: np.ndarray
    log_rates: np.ndarray  # [J, KINDS, K]: of the policy's departures
    slopes: np.ndarray
    offsets: np.ndarray

    @classmethod
    def at(cls, problem: Family, means: Any, first: Any, last: Any, log_rates: Any) -> "Proposals":
        """The means are rounded as a simulation rounds them. One with no ratio stays at µ."""
        true, means = np.asarray(problem.means, float), _as_played(means)
        away, back = divergences(problem, means)
        moved = (means != true) & np.isfinite(away + back)
        if wide_counts.value and not is_built_in(problem):
            moved &= away > _LEAST_DIVERGENCE
        means = np.where(moved, means, true)
        slopes = np.where(moved, away + back, 0) / np.where(moved, means - true, 1)
        # Taken at λ, since at µ two huge terms would cancel where λ is close to an edge.
        offsets = means * slopes - np.where(moved, away, 0)
        rates = _as_played(np.exp(np.clip(log_rates, -_LARGEST_LOG_RATE, _LARGEST_LOG_RATE)))
        return cls(means, first, last, np.log(rates), slopes, offsets)

    def log_total_ratio(self, totals: np.ndarray, draws: Draws) -> np.ndarray:
        """log Σ_j p_λj/p_µ for each run, from its pulls and sums: [runs, checkpoints, 2, K]."""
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
        # Each proposal reads an arm's pulls and sum after its last segment, less those before its
        # first. These are subtracted first, since both may dwarf their difference.
        factors, both = np.hstack([-self.offsets, self.slopes]), np.arange(2 * arms)
        ends, starts = (2 * arms * np.tile(x, 2) + both for x in (self.last, self.first - 1))
        read = factors != 0
        spans, columns = np.unique([ends[read], starts[read]], axis=1, return_inverse=True)
        rows, (ends, starts) = np.nonzero(read)[0], spans
        terms = csr_array((factors[read], (rows, columns.ravel())), (count, len(ends)))
        drawn = np.flatnonzero(self.log_rates.any(axis=(1, 2)))
        totals = totals.reshape(len(totals), np.prod(totals.shape[1:]))
        step = max(_BLOCK // count, 1)
        for first in range(0, len(totals), step):
            block = slice(first, first + step)
            gained = totals[block, ends].astype(float) - totals[block, starts] * (starts >= 0)
            logs = terms @ np.ascontiguousarray(gained.T)
            if len(drawn):
                logs[drawn] += draws.of(block).log_ratios(self.log_rates[drawn]).T
            yield logs


def means_of(totals: np.ndarray) -> np.ndarray:
    """From pulls and sums, [..., 2, K], with 0 for an arm never pulled."""
    return totals[..., 1, :].astype(float) / np.maximum(totals[..., 0, :], 1)


def log_sum(logs: np.ndarray) -> float:
    return float(np.logaddexp.reduce(logs, initial=-np.inf))


def effective_number(log_terms: np.ndarray) -> float:
    """(Σ x)²/Σ x²: as many equal terms would give the same precision."""
    return math.exp(2 * log_sum(log_terms) - log_sum(2 * log_terms)) if len(log_terms) else 0.0


class SignedRoot:
    """One scale for any family: z = ±√(2 d(λ, µ)), so N pulls put λ at z √N deviations from µ.

    Past its ends it saturates, short of any edge of the range. An arm without variance has z = 0.
    """

    def __init__(self, problem: Family) -> None:
        self.true, self._tables = np.asarray(problem.means, float), []
        low, high = problem.reward_range
        points = _as_played(np.concatenate([self._towards(low)[::-1], self._towards(high)]))
        by_arm = divergences(problem, points).transpose(2, 0, 1)
        for true, means, (away, back) in zip(self.true, points.T, by_arm):
            usable = np.isfinite(away + back) & (away > 0)
            z = np.sign(means - true)[usable] * np.sqrt(2 * away[usable])
            z, first = np.unique(np.append(z, 0), return_index=True)
            self._tables.append((z, np.sort(np.append(means[usable], true)[first])))
        # A `kl` that is only a bound may serve a policy well, but would give wrong weights.
        if not is_built_in(problem) and type(problem).variance is not Family.variance:
            trials = self.means(np.outer([-0.5, -0.1, 0.1, 0.5], np.ones(problem.arms)))
            found, expected = _in_float64(_slopes_of_kl, problem, trials)
            if np.any(abs(found - expected) > 1e-3 * abs(expected)):
                raise ValueError(
                    f"{type(problem).__name__}'s kl is not the divergence of the exponential "
                    "family that has its variance, so it gives no likelihood ratio: the derivative "
                    "of kl(p, q) in q must be (q − p)/variance(q)"
                )

    def means(self, z: np.ndarray) -> np.ndarray:
        """[..., K] to [..., K]"""
        return np.stack([np.interp(x, *table) for x, table in zip(z.T, self._tables)]).T

    def z(self, means: np.ndarray, arms: np.ndarray | None = None) -> np.ndarray:
        """The inverse of `means`. `arms` says whose each mean is, if the last axis does not."""
        z, own = np.empty(means.shape), np.arange(len(self.true)) if arms is None else arms
        for arm in np.unique(own):
            which = (..., arm) if arms is None else arms == arm
            z[which] = np.interp(means[which], *self._tables[arm][::-1])
        return z

    def _towards(self, edge: float) -> np.ndarray:
        if math.isinf(edge):
            return self.true + np.sign(edge) * np.geomspace(1e-15, 1e15, _POINTS)[:, None]
        return edge + (self.true - edge) * np.exp(-np.geomspace(1e-6, 70, _POINTS))[:, None]


def _as_played(means: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.asarray(means).astype(float_dtype()).astype(float)


def divergences(problem: Family, means: np.ndarray) -> np.ndarray:
    """d(λ, µ) and d(µ, λ), stacked, for means λ of shape [J, K]. NaN if λ is not admitted."""
    return _in_float64(_kl_both_ways, problem, means)


def _kl_both_ways(problem: Family, row: Array) -> Array:
    both = jnp.stack([problem.kl(row, problem.means), problem.kl(problem.means, row)])
    return jnp.where(problem.admits(row), both, jnp.nan)


def _slopes_of_kl(problem: Family, row: Array) -> Array:
    slope = jax.jvp(lambda q: problem.kl(problem.means, q), (row,), (jnp.ones_like(row),))[1]
    expected = (row - problem.means) / problem.variance(row)
    return jnp.where(row == problem.means, 0, jnp.stack([slope, expected]))


def _in_float64(function: Callable, problem: Family, means: np.ndarray) -> np.ndarray:
    def widened(name: str, leaf: Any, axes: tuple) -> np.ndarray:
        return np.asarray(leaf, float if leaf.dtype.kind == "f" else None)

    with enable_x64(True), expecting_nans(), explained(problem):
        return np.asarray(_by_row(function, map_fields(widened, problem), means))


@functools.partial(jit, static_argnames="function")
def _by_row(function: Callable, problem: Family, means: Array) -> Array:
    return jax.vmap(lambda row: function(problem, row), out_axes=1)(means)
