"""The ways in which built-in policies lock in on a wrong arm, and their chances.

Each way cuts the cost of a lock-in into L layers, one for each span of rounds, and bounds the
chance of each. Its numbers have the batch's shape, and its methods get them as [*batch, 1, 1].
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbandit.core.arrays import float_dtype, namespace
from jaxbandit.engine.batch import Batch
from jaxbandit.environments.base import last_arms
from jaxbandit.families.base import Family
from jaxbandit.families.builtin import Bernoulli, Bounded, Gaussian, UnknownVariance
from jaxbandit.identification.stopping import ThresholdRule
from jaxbandit.identification.strategy import Strategy
from jaxbandit.identification.then_commit import IdentifyThenCommit
from jaxbandit.policies.bounded import KnownGap, Potential
from jaxbandit.policies.commit import AdaptiveETC, ExploreThenCommit, SequentialETC
from jaxbandit.policies.floor import Floor
from jaxbandit.policies.forgetting import Discounted, SlidingWindow
from jaxbandit.policies.index import IMED, KLUCB, MOSS, UCB, Greedy
from jaxbandit.policies.randomised import EpsilonGreedy, Softmax
from jaxbandit.policies.thompson import Thompson
from jaxbandit.results.tails import Arms, chance_of, squared_scales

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
