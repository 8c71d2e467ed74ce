"""The least standard error of a mean regret that rare lock-ins allow.

A lock-in can cost the whole horizon, and be too rare for the runs to show it. Their spread then
says nothing of it. So each part of its cost gets the error of a count whose chance is known.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbandit.core.arrays import namespace
from jaxbandit.core.errors import expecting_nans
from jaxbandit.families.base import Family, gaps
from jaxbandit.results.estimate import UNSEEN
from jaxbandit.results.lock_ins import Layers, LockIn, Neglect, SequentialCommitment
from jaxbandit.results.tails import Arms, ranked_arms

# A Dataset's variable for the error that lock-ins allow, which paired runs need.
LEAST_STDERR = "least_stderr"
# Flags a sweep's cell whose final standard error is that of lock-ins too rare for its runs.
FEW_LOCK_INS = "few_lock_ins"
# Flagged such a cell in stores of earlier releases, whose standard error left them out.
FEW_COMMITMENTS = "few_wrong_commitments"

# Numbers of pulls, each about 1.4 times the last.
_PULLS = np.unique(np.round(2 ** np.arange(0, 32, 0.5)))[:, None]
# A greedy policy that explores in this share of its rounds leaves a wrong arm too soon to count.
_ENOUGH_EXPLORATION = 0.05
# A smaller share of the mean is lost to its rounding.
_ROUNDING = np.finfo(np.float32).eps


class Seen(NamedTuple):
    """What the runs gave, under a result's names."""

    mean_regret: Array  # [*batch, P]
    error_rate: Array
    simple_regret: Array


@expecting_nans()
def least_error(
    lock_in: LockIn,
    arms: Family,
    times: Array,
    seen: Seen,
    runs: int,
    pooled: bool = False,
    by_arm: Array = None,
) -> Array:
    """[*batch, P]. Of arms that change, the first and the last are considered.

    `by_arm` are the gaps, if the arms' means may have lost them.
    """
    by_arm = gaps(arms) if by_arm is None else by_arm
    if (xp := namespace(lock_in, arms, times, seen)) is np:
        lock_in, arms, times, seen, by_arm = jax.device_get((lock_in, arms, times, seen, by_arm))
    mean = seen.mean_regret
    is_exempt = xp.asarray(runs == 1)  # whose error is unknown
    if isinstance(lock_in.way, Neglect):
        explores = arms.arms * lock_in.wrapping.floor >= _ENOUGH_EXPLORATION
        is_exempt = is_exempt | _shows_enough(seen, by_arm, runs)
        is_exempt = is_exempt | (explores.all(-1) if pooled else explores)
    if xp is np and is_exempt.all():
        return np.zeros_like(mean)
    with np.errstate(all="ignore"):
        error = _least_error(lock_in, ranked_arms(arms, by_arm), times, mean, runs, pooled)
        if lock_in.first_arms is not None:
            first = ranked_arms(lock_in.first_arms, gaps(lock_in.first_arms))
            error = xp.maximum(error, _least_error(lock_in, first, times, mean, runs, pooled))
        is_exempt = is_exempt[..., None] | (error <= _ROUNDING * abs(mean))
    return xp.where(is_exempt, 0, error).astype(mean.dtype)


def _shows_enough(seen: Seen, by_arm: Array, runs: int) -> Array:
    """Whether many runs ended on wrong arms, and on ones whose cost is like that of the worst.

    They then tell more than the bounds do, which are loose after a single pull.
    """
    xp, rate = namespace(seen), seen.error_rate
    worst = by_arm.reshape(*rate.shape, -1).max(-1)
    are_many = runs * xp.minimum(rate, 1 - rate) >= UNSEEN**2
    return are_many & (seen.simple_regret >= rate * worst / 10)


def _least_error(
    lock_in: LockIn, arms: Arms, times: Array, mean: Array, runs: int, pooled: bool
) -> Array:
    xp = namespace(lock_in, arms, times, mean)
    way, wrapping = jax.tree.map(lambda x: x[..., None, None], lock_in[:2])
    horizon, count = times[-1].astype(mean.dtype), arms.gaps.shape[-1]
    pulls = _PULLS if xp is not np else _PULLS[: np.searchsorted(_PULLS[:, 0], horizon) + 2]

    def together(x: Array, combine: Any) -> Array:
        """Pooled instances share their layers: [..., L]."""
        return combine(x[..., 0], -2) if pooled and x.ndim > 2 else x[..., 0]

    def error_of(chances: Array, costs: Array) -> Array:
        """Of a run's having one of these costs, by the chance of each cost or more: [*batch, L]."""
        chances, costs = xp.broadcast_arrays(xp.where(arms.gaps > 0, chances, 0), costs)
        if pooled:  # a run is of any instance
            chances, costs = (
                xp.moveaxis(x, -3, -2).reshape(*x.shape[:-3], x.shape[-2], -1)
                for x in (chances / chances.shape[-3], costs)
            )
            order = xp.argsort(costs[..., :1, :], -1)
            chances, costs = (xp.take_along_axis(x, order, -1) for x in (chances, costs))
        or_more = xp.cumsum(chances[..., ::-1], -1)[..., ::-1]
        return xp.sum(xp.diff(costs, prepend=0) * _error_of_share(or_more, runs), -1)

    def rounds_by(starts: Array, lengths: Array, errors: Array) -> Array:
        rounds = xp.clip(times[:, None] - starts[..., None, :], 0, lengths[..., None, :])
        return (rounds @ errors[..., None])[..., 0]

    layers: Layers = way.layers(arms, wrapping, pulls, horizon)
    errors = error_of(layers.chances, arms.gaps * xp.maximum(1 - count * wrapping.floor, 0))
    error = rounds_by(together(layers.starts, xp.min), together(layers.lengths, xp.max), errors)

    # Exploration can be too rare to show as well. Its error grows from each count to the next.
    explored = error_of(way.exploration(arms, wrapping) * (pulls - 1), arms.gaps)
    steps = np.diff(pulls[:, 0])
    growth = xp.diff(explored) / steps
    error = xp.maximum(error, rounds_by(pulls[:-1, 0] + count - 1, steps, growth))

    if isinstance(way, SequentialCommitment):
        # So can an early or a late commitment to the best arm, which is worth about the mean.
        delayed = error_of(way.delayed(arms, horizon), xp.sign(arms.gaps))
        error = xp.maximum(error, delayed * abs(mean) * (times > count))
    return error


def _error_of_share(chance: Array, runs: int) -> Array:
    """Of the runs in which something happens, whose chance is at most this.

    If it is unlikely that any run shows it, the error is its chance. If a few should, the error is
    a little below the binomial's. Whatever the chance, it need not pass that of `UNSEEN` runs.
    """
    xp = namespace(chance)
    chance = xp.minimum(chance, 0.5)
    binomial = xp.sqrt(chance * (1 - chance) / runs)
    return xp.minimum(xp.minimum(chance, 0.8 * binomial), UNSEEN / runs)
