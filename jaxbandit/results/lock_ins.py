"""The ways in which built-in policies lock in on a wrong arm, and their chances.

Each way cuts the cost of a lock-in into L layers, one for each span of rounds, and bounds the
chance of each. Its numbers have the batch's shape, and its methods get them as [*batch, 1, 1].
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import float_dtype, namespace
from jaxbandit.core.errors import expecting_nans
from jaxbandit.core.records import is_built_in
from jaxbandit.engine.batch import Batch
from jaxbandit.environments.changing import last_arms
from jaxbandit.environments.empirical import Empirical
from jaxbandit.families.base import Family, gaps, per_instance
from jaxbandit.families.builtin import (
    Bernoulli,
    Bounded,
    Exponential,
    Gaussian,
    Poisson,
    UnknownVariance,
)
from jaxbandit.identification.fixed_confidence import IdentifyThenCommit
from jaxbandit.identification.stopping import ThresholdRule
from jaxbandit.identification.strategy import Strategy
from jaxbandit.policies.bounded import KnownGap, Potential
from jaxbandit.policies.commit import AdaptiveETC, ExploreThenCommit, SequentialETC
from jaxbandit.policies.index import IMED, KLUCB, MOSS, UCB, Greedy
from jaxbandit.policies.randomised import EpsilonGreedy, Softmax
from jaxbandit.policies.thompson import Thompson
from jaxbandit.policies.wrappers import Discounted, Floor, SlidingWindow
from jaxbandit.results.estimate import UNSEEN

# Of a score that no rewards can reach. Unlike infinity, it may be multiplied by 0.
IMPOSSIBLE = 100.0


class Side(NamedTuple):
    """Bernstein's inequality: a reward is x past its mean with chance ≤ exp(−x²/2(v + cx))."""

    variance: Array  # v; infinite if nothing is known
    scale: Array  # c
    reach: Array  # the furthest that it can be

    def averaged(self, pulls: Array) -> "Side":
        return Side(self.variance / pulls, self.scale / pulls, self.reach)

    def score(self, distance: Array) -> Array:
        """The Gaussian's standard score that is as unlikely."""
        xp = namespace(self, distance)
        score = distance / xp.sqrt(self.variance + self.scale * distance)
        score = xp.where(distance > self.reach, IMPOSSIBLE, xp.minimum(score, IMPOSSIBLE))
        return xp.where(distance > 0, score, 0)


class Arms(NamedTuple):
    """From the best to the worst: [*batch, 1, K], which leaves an axis for numbers of pulls."""

    means: Array
    gaps: Array
    below: Side
    above: Side
    # The best arm's standard deviation. For a user's family, a scale that is surely too small.
    noise: Array

    def overtaking(self, margin: Array, pulls: Array, others_pulls: Array) -> Array:
        """The score of each arm's leading by `margin`. It must lead the best arm, and so too the
        average of all that are better.
        """
        xp = namespace(self, margin, pulls, others_pulls)
        better = np.maximum(np.arange(self.gaps.shape[-1]), 1)

        def mean(x: Array) -> Array:
            return (
                xp.cumsum(xp.concatenate([xp.zeros_like(x[..., :1]), x[..., :-1]], -1), -1) / better
            )

        def against(rival: Side, gap: Array) -> Array:
            own, rival = self.above.averaged(pulls), rival.averaged(others_pulls)
            scale = xp.maximum(own.scale, rival.scale)
            return Side(own.variance + rival.variance, scale, own.reach + rival.reach).score(
                gap + margin
            )

        variance, scale, reach = self.below
        best = Side(variance[..., :1], scale[..., :1], reach[..., :1])
        average = Side(mean(variance), scale.max(-1, keepdims=True), mean(reach)).averaged(better)
        return xp.maximum(against(best, self.gaps), against(average, self.gaps - mean(self.gaps)))


def chance_of(score: Array) -> Array:
    """At least the Gaussian's tail, and within a third of it past a score of 1.5."""
    xp = namespace(score)
    return xp.exp(-(score**2) / 2) / xp.maximum(2, math.sqrt(2 * math.pi) * score)


def ranked_arms(family: Family, by_arm: Array) -> Arms:
    """`by_arm` are its gaps."""
    xp = namespace(family, by_arm)
    order = xp.argsort(by_arm, -1)

    def ranked(x: Array) -> Array:
        return xp.take_along_axis(xp.broadcast_to(x, order.shape), order, -1)[..., None, :]

    sides = _sides(family)
    below, above = (Side(*map(ranked, side)) for side in sides or _declared_sides(family))
    by_arm = ranked(by_arm)
    noise = xp.sqrt(below.variance[..., :1]) if sides else by_arm[..., -1:] / 20
    return Arms(ranked(family.means), by_arm, below, above, noise)


def constant_arms(family: Family) -> np.ndarray:
    """For each of these concrete arms, whether its rewards are known to be all equal."""
    sides, means = _sides(jax.device_get(family)), np.asarray(family.means)
    return (np.inf if sides is None else sides[0].variance ** 0.5) <= np.spacing(abs(means))


def _sides(family: Any) -> tuple[Side, Side] | None:
    """Below the mean and above it; None for a user's family."""
    means, kind = family.means, type(family)
    if kind is Gaussian:
        return (Side(family.sigma**2, 0.0, np.inf),) * 2
    if kind is Bernoulli:
        return _bounded(family.variance(means), means, 1 - means)
    if kind in (Poisson, Exponential):
        variance = family.variance(means)
        return Side(variance, 0.0, means), Side(
            variance, 1 / 3 if kind is Poisson else means, np.inf
        )
    if kind is Empirical and family.values.ndim == 1:  # an outer vmap may have added axes
        return _bounded(*_spread_of_data(family))
    return None


def _declared_sides(family: Family) -> tuple[Side, Side]:
    """From a user's sub-Gaussian scale and range, which are written for one instance."""

    def declared(one: Family) -> list[Array]:
        (low, high), scale = one.reward_range, np.inf if one.scale is None else one.scale
        return jnp.broadcast_arrays(jnp.square(scale), one.means - low, high - one.means)

    found = per_instance(declared, family)
    variance, below, above = map(namespace(found).asarray, found)
    return Side(variance, 0.0, below), Side(variance, 0.0, above)


def squared_scales(family: Any) -> Array:
    """Of each arm, or of all. It is infinite for arms that have no sub-Gaussian scale."""
    if family.means is not None and not is_built_in(family):
        return _declared_sides(family)[0].variance
    return np.inf if family.scale is None else family.scale**2


def _bounded(variance: Array, below: Array, above: Array) -> tuple[Side, Side]:
    xp = namespace(variance)
    below, above = (xp.where(variance > 0, reach, 0) for reach in (below, above))
    return Side(variance, below / 3, below), Side(variance, above / 3, above)


def _spread_of_data(data: Any) -> tuple[Array, Array, Array]:
    """Each arm's variance, and how far its values reach below and above its mean."""
    xp, first = namespace(data), data.first.ravel()
    order = xp.argsort(first)

    def arm_at(places: Array) -> Array:
        """One of the arms that share this place in the data."""
        return order[xp.searchsorted(first[order], places, side="right") - 1]

    places = np.arange(len(data.values) if data.cutoffs is None else data.cutoffs.size)
    arm = arm_at(places)
    if data.cutoffs is None:
        size = data.size.ravel()[arm]
        weights = 1 / size
    else:
        size = len(data.values)
        weights = xp.diff(data.cutoffs / 2.0**32, append=1).ravel()
    weights = weights * (places >= first[arm]) * (places - first[arm] < size)
    offsets = (data.values[places % len(data.values)] - data.means.ravel()[arm]) * (weights > 0)

    def by_arm(combine: str, x: Array) -> Array:
        found = xp.zeros(len(first), x.dtype)
        if xp is np:
            getattr(np, combine).at(found, arm, x)
        else:
            found = getattr(xp, combine).at(found, arm, x, inplace=False)
        return found[arm_at(data.first)]

    return (
        by_arm("add", weights * offsets**2),
        by_arm("maximum", -offsets),
        by_arm("maximum", offsets),
    )


# A policy soon leaves a wrong arm if its σ, or twice its temperature, is this share of the noise:
# the first share while that arm has had few pulls, and the second after that.
_ENOUGH_OPTIMISM, _FEW_PULLS = (0.25, 0.9), 64
# A discounted count falls to 1e-9, where its arm is unseen again, in 21 / (1 − discount) rounds.
_FORGETTING = 21


class Layers(NamedTuple):
    """With `chances` [*batch, L, K], a run spends `lengths` rounds from `starts` on, on an arm."""

    chances: Array
    starts: Array
    lengths: Array


class Wrapping(NamedTuple):
    """What the feedback, the wrappers and ε add to a policy."""

    delay: Array
    every: Array
    floor: Array = 0.0  # each arm's least chance in a round
    remembered: Array = math.inf  # rewards
    longest: Array = math.inf  # rounds for which an arm can go without a pull


class Neglect(NamedTuple):
    """A poor first reward shuts the best arm out, unless the policy explores enough."""

    sigma: Array = 0.0
    temperature: Array = 0.0
    least_mean: Array = -math.inf  # that the policy settles for

    def layers(self, arms: Arms, wrapping: Wrapping, pulls: Array, horizon: Array) -> Layers:
        """For each count of `pulls`, the chance that an arm gets more."""
        xp, count = namespace(self, arms, horizon), arms.gaps.shape[-1]
        m = pulls[:-1]
        known = xp.maximum(m - wrapping.delay - wrapping.every + 1, 1)
        enough = np.where(m < _FEW_PULLS, *_ENOUGH_OPTIMISM) * arms.noise
        is_greedy = xp.maximum(self.sigma, 2 * self.temperature) < enough
        bonus = self.sigma * xp.sqrt(2 * np.log(m)) * (1 - known**-0.5)
        margin = bonus + self.temperature * np.log(m)
        score = arms.overtaking(margin, known, 1)
        # The better arms can also fall behind after their first pull, if the gap is small.
        later = 1 + 2 * arms.noise / xp.maximum(arms.gaps * score, arms.noise / 8)
        escape = wrapping.floor * known * -xp.expm1(-(arms.overtaking(0, known, 1) ** 2) / 2)
        chances = chance_of(score) * later * xp.exp(-escape)
        shortfall = self.least_mean - arms.means
        chances = xp.minimum(chances, chance_of(arms.above.averaged(known).score(shortfall)))
        stays = (shortfall < arms.gaps / 4) & (m < wrapping.longest)
        chances = xp.where(is_greedy & stays, chances, 0)
        return Layers(chances, m + count - 1, np.diff(pulls, axis=0))

    def exploration(self, arms: Arms, wrapping: Wrapping) -> Array:
        """Each arm's chance in a round in which the means are known."""
        xp = namespace(self, arms)
        warm = xp.where(self.temperature > 0, xp.exp(-arms.gaps / self.temperature), 0)
        return warm + wrapping.floor


class FixedCommitment(NamedTuple):
    sweeps: Array

    def layers(self, arms: Arms, wrapping: Wrapping, pulls: Array, horizon: Array) -> Layers:
        xp, count = namespace(self, arms, wrapping), arms.gaps.shape[-1]
        start, every = count * self.sweeps, wrapping.every
        arrived = xp.maximum((start - wrapping.delay) // every, 1) * every
        known = xp.minimum(arrived, wrapping.remembered) // count
        score = arms.overtaking(0, xp.maximum(known, 1), xp.maximum(known, 1))
        return Layers(chance_of(xp.where(known > 0, score, 0)), start, np.full((1, 1), np.inf))

    def exploration(self, arms: Arms, wrapping: Wrapping) -> Array:
        return wrapping.floor


class SequentialCommitment(NamedTuple):
    """After n pulls each, a lead of √(`adaptive` log(T/2n) / n) + `fixed` / n decides. Or else a
    likelihood ratio of exp(`evidence`) min(`growth` n, e⁸), which assumes the variance `assumed`.
    """

    adaptive: Array = 0.0
    fixed: Array = 0.0
    evidence: Array = 0.0
    growth: Array = 0.0
    assumed: Array = math.inf

    def layers(self, arms: Arms, wrapping: Wrapping, pulls: Array, horizon: Array) -> Layers:
        xp, n, steps = namespace(self, arms, horizon), pulls[:-1], np.diff(pulls, axis=0)
        known = xp.minimum(n, xp.maximum(wrapping.remembered / 2, 1))
        margin, needed = self._needs(arms, known, horizon)
        score = arms.overtaking(margin, known, known) + needed
        # A random walk first crosses such a boundary at the rate of its tail times score² / 2n.
        crossings = chance_of(score) * xp.clip(score**2 * steps / (2 * n), 1, steps)
        return Layers(xp.cumsum(crossings, -2), 2 * n + arms.gaps.shape[-1] - 2, 2 * steps)

    def exploration(self, arms: Arms, wrapping: Wrapping) -> Array:
        return wrapping.floor

    def delayed(self, arms: Arms, horizon: Array) -> Array:
        """The chance that the noise has a say in when the policy commits: [*batch, 1, K]."""
        margin, needed = self._needs(arms, 1, horizon)
        score = arms.overtaking(-2 * margin, 1, 1) - 2 * needed
        return chance_of(namespace(score).maximum(score, 0))

    def _needs(self, arms: Arms, n: Array, horizon: Array) -> tuple[Array, Array]:
        """The lead that decides, and the standard score that does."""
        xp = namespace(self, arms, n, horizon)
        margin = xp.sqrt(self.adaptive * xp.log(xp.maximum(horizon / (2 * n), 1)) / n)
        level = self.evidence + xp.clip(xp.log(self.growth * n), 0, 8)
        variance = (arms.below.variance[..., :1] + arms.above.variance) / 2
        share = xp.where(self.assumed < variance, self.assumed / variance, 1)
        return margin + self.fixed / n, xp.sqrt(2 * level * share)


class LockIn(NamedTuple):
    way: Neglect | FixedCommitment | SequentialCommitment
    wrapping: Wrapping
    first_arms: Family | None  # of arms that change


def lock_in(policy: Any, batch: Batch) -> LockIn | None:
    """None for a kind of policy that is not known to lock in."""
    delay = batch.options.delay
    if isinstance(delay, Family):  # most rewards have arrived by then
        delay = 2 * delay.means.max(-1)
    wrapping = Wrapping(0 if delay is None else delay, batch.options.feedback_every)

    def broadcast(x: Array) -> Array:
        xp = namespace(x)
        return xp.broadcast_to(xp.asarray(x, float_dtype()), batch.shape)

    with np.errstate(divide="ignore", invalid="ignore"):
        policy, assumed, wrapping = _unwrapped(policy, None, wrapping, batch.arms)
        if isinstance(policy, ExploreThenCommit):
            way: Any = FixedCommitment(policy.pulls_per_arm)
        elif isinstance(policy, AdaptiveETC | SequentialETC | IdentifyThenCommit):
            family: Any = last_arms(batch.problem, 1) or batch.problem
            way = _commitment(policy, assumed, family, batch.horizon)
        elif (way := _neglect(policy, assumed)) is None:
            return None
    way, wrapping = jax.tree.map(broadcast, (way, wrapping))
    return LockIn(way, wrapping, last_arms(batch.problem, 1))


def _unwrapped(policy: Any, assumed: Any, around: Wrapping, arms: int) -> tuple:
    """The policy that decides, the family that it assumes, and what lies around it."""
    assumed = policy.family or assumed
    if isinstance(policy, Floor):
        around = around._replace(floor=around.floor + policy.floor)
    elif isinstance(policy, SlidingWindow):
        around = around._replace(remembered=policy.window, longest=policy.window)
    elif isinstance(policy, Discounted):
        remembered = 1 / (1 - policy.discount)
        around = around._replace(remembered=remembered, longest=_FORGETTING * remembered)
    elif isinstance(policy, Strategy) and policy.sampling is not None:
        return _unwrapped(policy.sampling, assumed, around, arms)
    elif isinstance(policy, EpsilonGreedy):
        return policy, assumed, around._replace(floor=around.floor + policy.epsilon / arms)
    else:
        return policy, assumed, around
    return _unwrapped(policy.policy, assumed, around, arms)


def _neglect(policy: Any, assumed: Any) -> Neglect | None:
    if isinstance(policy, Greedy | EpsilonGreedy):
        return Neglect()
    if isinstance(policy, Softmax):
        return Neglect(temperature=policy.temperature)
    if isinstance(policy, KnownGap | Potential):
        width = policy.gap if isinstance(policy, KnownGap) else policy.epsilon
        return Neglect(least_mean=policy.best_mean - width / 2)
    has_sigma = isinstance(policy, UCB | MOSS) and policy.sigma is not None
    reads_sigma = isinstance(policy, UCB | MOSS | KLUCB | IMED | Thompson)
    if has_sigma or (reads_sigma and isinstance(assumed, Gaussian)):
        return Neglect(sigma=_variance(policy, assumed) ** 0.5)
    return None


def _commitment(policy: Any, assumed: Any, arms: Family, horizon: int) -> SequentialCommitment:
    if isinstance(policy, IdentifyThenCommit):
        return _identification(policy, policy.strategy.family or assumed, arms, horizon)
    variance = _variance(policy, assumed or arms)
    if isinstance(policy, AdaptiveETC):
        return SequentialCommitment(adaptive=4 * variance)
    xp = namespace(policy, variance)
    level = variance * xp.log(horizon * policy.gap**2 / variance)
    return SequentialCommitment(fixed=xp.where(level > 0, level, 0) / policy.gap)


def _identification(policy: Any, assumed: Any, arms: Family, horizon: int) -> SequentialCommitment:
    """Over log(1/δ), proven thresholds add log 8n at least, and 8 by default on unbounded arms."""
    delta = 1 / max(horizon, 2) if policy.delta is None else policy.delta
    rule, family = policy.strategy._stopping_rule(), assumed or arms
    name = rule.threshold if isinstance(rule, ThresholdRule) else rule
    if callable(name) or name == "heuristic" or isinstance(family, UnknownVariance):
        growth = 0.0
    else:
        is_bounded = isinstance(family, Bernoulli | Bounded)
        growth = 8.0 if is_bounded or name is not None else math.inf
    variance = _variance(policy, assumed) if isinstance(assumed, Gaussian) else math.inf
    evidence = -namespace(delta).log(delta)
    return SequentialCommitment(evidence=evidence, growth=growth, assumed=variance)


def _variance(policy: Any, family: Any) -> Array:
    """That which the policy assumes, averaged over the arms."""
    if getattr(policy, "sigma", None) is not None:
        return policy.sigma**2
    squares = squared_scales(family)
    return squares.mean(-1) if np.ndim(squares) > len(family.batch_shape) else squares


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
