"""The floor under the standard error of a mean regret, which rare lock-ins set.

A policy that commits, or explores too little, can keep to a wrong arm until the horizon. That may
be too rare for the runs to show, and their spread then says nothing of it. So:

1. `lock_in` finds a model of how a built-in policy locks in.
2. The model cuts the cost into L spans of rounds, and bounds the probability of each from the
   rewards' tails. Its numbers have the batch's shape, and its methods get them as [*batch, 1, 1].
3. `stderr_floor` gives each span the error of a count whose probability is known.

The floor is a heuristic, and no proven bound. Its constants, such as the 0.8 below, the tenth of
the largest gap and the twentieth, were chosen and not derived.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit.core.arrays import MAX_COUNT, AnyArray, float_dtype, is_traced, namespace
from jaxbandit.core.errors import expecting_nans
from jaxbandit.core.lanes import Shared, map_own
from jaxbandit.core.records import is_built_in
from jaxbandit.engine.batch import Batch
from jaxbandit.environments.changing import arms_in_round, last_arms
from jaxbandit.environments.empirical import Empirical
from jaxbandit.environments.feedback import batch_ends
from jaxbandit.families.base import Family, gaps, per_instance
from jaxbandit.families.builtin import FAMILIES, Gaussian
from jaxbandit.families.tails import Tail
from jaxbandit.identification.fixed_confidence import IdentifyThenCommit
from jaxbandit.identification.stopping import ThresholdRule
from jaxbandit.identification.strategy import Strategy
from jaxbandit.policies.bounded_regret import KnownGap, Potential
from jaxbandit.policies.commit import AdaptiveETC, ExploreThenCommit, SequentialETC
from jaxbandit.policies.index import IMED, KLUCB, MOSS, UCB, Greedy
from jaxbandit.policies.randomised import EpsilonGreedy, Softmax
from jaxbandit.policies.thompson import Thompson
from jaxbandit.policies.wrappers import Discounted, Floor, SlidingWindow
from jaxbandit.results.estimate import UNSEEN

# Concrete numbers stay in NumPy, where each JAX operation would compile.
Numbers = AnyArray | float

# A policy soon leaves a wrong arm if its σ, or twice its temperature, is this share of the noise:
# the first share while that arm has had few pulls, and the second after that.
_ENOUGH_OPTIMISM, _FEW_PULLS = (0.25, 0.9), 64
# A greedy policy that explores in this share of its rounds leaves a wrong arm too soon to count.
_ENOUGH_EXPLORATION = 0.05
# A discounted count falls to 1e-9, where its arm is unseen again, in 21 / (1 − discount) rounds.
_FORGETTING = 21
# The numbers of pulls that part the spans, each about 1.4 times the last.
_PULLS = np.unique(np.round(2 ** np.arange(0, 64, 0.5)))[:, None]


class Arms(NamedTuple):
    """From the best to the worst: [*batch, 1, K], which leaves an axis for numbers of pulls."""

    means: AnyArray
    gaps: AnyArray
    below: Tail
    above: Tail
    # The best arm's standard deviation. For a user's family, a scale that is surely too small.
    noise: AnyArray

    def overtaking(self, margin: Numbers, pulls: Numbers, others_pulls: Numbers) -> AnyArray:
        """The z-score of each arm's leading by `margin`. It must lead the best arm, and so too the
        average of all that are better.
        """
        xp, own = namespace(self, margin, pulls, others_pulls), self.above.averaged(pulls)
        better = np.maximum(np.arange(self.gaps.shape[-1]), 1)

        def mean(x: AnyArray) -> AnyArray:
            shifted = xp.concatenate([xp.zeros_like(x[..., :1]), x[..., :-1]], -1)
            return xp.cumsum(shifted, -1) / better

        def against(rival: Tail, gap: AnyArray) -> AnyArray:
            variance, scale, reach = rival.averaged(others_pulls)
            lead = Tail(own.variance + variance, xp.maximum(own.scale, scale), own.reach + reach)
            return lead.z_score(gap + margin)

        variance, scale, reach = self.below
        best = Tail(variance[..., :1], scale[..., :1], reach[..., :1])
        average = Tail(mean(variance), scale.max(-1, keepdims=True), mean(reach)).averaged(better)
        return xp.maximum(against(best, self.gaps), against(average, self.gaps - mean(self.gaps)))


class Wrapping(NamedTuple):
    """What the feedback, the wrappers and ε add to a policy."""

    delay: Numbers
    every: Numbers
    floor: Numbers = 0.0  # each arm's least probability in a round
    remembered: Numbers = math.inf  # rewards
    longest: Numbers = math.inf  # rounds for which an arm can go without a pull
    looks: Shared | None = None  # in place of `every`: the rounds at which batches end, from 0

    def surely_arrived(self, rounds: AnyArray) -> AnyArray:
        """The fewest rewards that a policy has after at least so many rounds."""
        if self.looks is None:
            return rounds - self.delay - self.every + 1
        return self._look(rounds) - self.delay

    def first_arrived(self, rounds: AnyArray) -> AnyArray:
        """Those that it has after so many rounds, or else those that come first."""
        xp = namespace(self, rounds)
        if self.looks is None:
            return xp.maximum((rounds - self.delay) // self.every, 1) * self.every
        return xp.maximum(self._look(rounds), self._look(self.delay, later=1)) - self.delay

    def _look(self, rounds: Numbers, later: int = 0) -> AnyArray:
        """The last one by then, or so many `later`."""
        xp, looks = namespace(self, rounds), self.looks.value  # type: ignore[union-attr]
        looks = xp.reshape(looks, (-1, looks.shape[-1]))[0]  # an outer vmap may add axes
        return xp.take(looks, xp.searchsorted(looks, rounds, side="right") - 1 + later, mode="clip")


# The probabilities [*batch, L, K] that a run spends each span on each arm; its start; its length.
Spans = tuple[AnyArray, AnyArray, AnyArray]


class GreedyLockIn(NamedTuple):
    """A poor first reward shuts the best arm out, unless the policy explores enough."""

    sigma: Numbers = 0.0
    temperature: Numbers = 0.0
    least_mean: Numbers = -math.inf  # that the policy settles for

    def spans(self, arms: Arms, wrapping: Wrapping, pulls: AnyArray, horizon: AnyArray) -> Spans:
        """For each count of `pulls`, the probability that an arm gets more."""
        xp, m = namespace(self, arms, horizon), pulls[:-1]
        known = xp.maximum(wrapping.surely_arrived(m), 1)
        enough = np.where(m < _FEW_PULLS, *_ENOUGH_OPTIMISM) * arms.noise
        is_greedy = xp.maximum(self.sigma, 2 * self.temperature) < enough
        bonus = self.sigma * xp.sqrt(2 * np.log(m)) * (1 - known**-0.5)
        z = arms.overtaking(bonus + self.temperature * np.log(m), known, 1)
        # The better arms can also fall behind after their first pull, if the gap is small.
        later = 1 + 2 * arms.noise / xp.maximum(arms.gaps * z, arms.noise / 8)
        escape = wrapping.floor * known * -xp.expm1(-(arms.overtaking(0, known, 1) ** 2) / 2)
        shortfall = self.least_mean - arms.means
        settles = _gaussian_tail(arms.above.averaged(known).z_score(shortfall))
        found = xp.minimum(_gaussian_tail(z) * later * xp.exp(-escape), settles)
        stays = is_greedy & (shortfall < arms.gaps / 4) & (m < wrapping.longest)
        return xp.where(stays, found, 0), m + arms.gaps.shape[-1] - 1, np.diff(pulls, axis=0)


class FixedCommitment(NamedTuple):
    pulls_per_arm: Any

    def spans(self, arms: Arms, wrapping: Wrapping, pulls: AnyArray, horizon: AnyArray) -> Spans:
        xp, count = namespace(self, arms, wrapping), arms.gaps.shape[-1]
        start = count * self.pulls_per_arm
        known = xp.minimum(wrapping.first_arrived(start), wrapping.remembered) // count
        z = arms.overtaking(0, xp.maximum(known, 1), xp.maximum(known, 1))
        return _gaussian_tail(xp.where(known > 0, z, 0)), start, np.full((1, 1), np.inf)


class SequentialCommitment(NamedTuple):
    """After n pulls each, a lead of √(`adaptive` log(T/2n) / n) + `fixed` / n decides. Or else a
    likelihood ratio of exp(`evidence`) min(`growth` n, e⁸), which assumes the variance `assumed`.
    """

    adaptive: Numbers = 0.0
    fixed: Numbers = 0.0
    evidence: Numbers = 0.0
    growth: Numbers = 0.0
    assumed: Numbers = math.inf

    def spans(self, arms: Arms, wrapping: Wrapping, pulls: AnyArray, horizon: AnyArray) -> Spans:
        xp, n, steps = namespace(self, arms, horizon), pulls[:-1], np.diff(pulls, axis=0)
        known = xp.minimum(n, xp.maximum(wrapping.remembered / 2, 1))
        margin, needed = self._needs(arms, known, horizon)
        z = arms.overtaking(margin, known, known) + needed
        # A random walk first crosses such a boundary at the rate of its tail times z² / 2n.
        crossings = _gaussian_tail(z) * xp.clip(z**2 * steps / (2 * n), 1, steps)
        return xp.cumsum(crossings, -2), 2 * n + arms.gaps.shape[-1] - 2, 2 * steps

    def delayed(self, arms: Arms, horizon: AnyArray) -> AnyArray:
        """The probability that the noise has a say in when the policy commits: [*batch, 1, K]."""
        margin, needed = self._needs(arms, 1, horizon)
        z = arms.overtaking(-2 * margin, 1, 1) - 2 * needed
        return _gaussian_tail(namespace(z).maximum(z, 0))

    def _needs(self, arms: Arms, n: Numbers, horizon: AnyArray) -> tuple[AnyArray, AnyArray]:
        """The lead that decides, and the z-score that does."""
        xp = namespace(self, arms, n, horizon)
        margin = xp.sqrt(self.adaptive * xp.log(xp.maximum(horizon / (2 * n), 1)) / n)
        level = self.evidence + xp.clip(xp.log(self.growth * n), 0, 8)
        variance = (arms.below.variance[..., :1] + arms.above.variance) / 2
        share = xp.where(self.assumed < variance, self.assumed / variance, 1)
        return margin + self.fixed / n, xp.sqrt(2 * level * share)


LockInModel = GreedyLockIn | FixedCommitment | SequentialCommitment


class LockIn(NamedTuple):
    model: LockInModel
    wrapping: Wrapping
    first_arms: Family | None  # of arms that change


class Seen(NamedTuple):
    """What the runs gave, under a result's names."""

    mean_regret: AnyArray  # [*batch, P]
    error_rate: AnyArray
    simple_regret: AnyArray


def lock_in(policy: Any, batch: Batch) -> LockIn | None:
    """None for a kind of policy that is not known to lock in."""
    delay = batch.options.delay
    if isinstance(delay, Family):  # most rewards have arrived by then
        delay = 2 * delay.means.max(-1)
    wrapping = Wrapping(0 if delay is None else delay, batch.options.feedback_every)
    if (looks := batch_ends(batch.options, batch.horizon)) is not None:
        wrapping = wrapping._replace(looks=Shared(looks.astype(float_dtype())))

    def broadcast(x: Numbers) -> AnyArray:
        return namespace(x).broadcast_to(namespace(x).asarray(x, float_dtype()), batch.shape)

    with np.errstate(divide="ignore", invalid="ignore"):
        policy, assumed, wrapping = _unwrapped(policy, None, wrapping, batch.arms)
        if (model := _model(policy, assumed, batch)) is None:
            return None
    model, wrapping = map_own(broadcast, (model, wrapping))
    return LockIn(model, wrapping, last_arms(batch.problem, 1))


def _unwrapped(policy: Any, assumed: Any, around: Wrapping, arms: int) -> tuple[Any, Any, Wrapping]:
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


def _model(policy: Any, assumed: Any, batch: Batch) -> LockInModel | None:
    match policy:
        case ExploreThenCommit():
            return FixedCommitment(policy.pulls_per_arm)
        case AdaptiveETC() | SequentialETC():
            variance = _variance(policy, assumed or arms_in_round(batch.problem, 0))
            if isinstance(policy, AdaptiveETC):
                return SequentialCommitment(adaptive=4 * variance)
            xp = namespace(policy, variance)
            level = variance * xp.log(batch.horizon * policy.gap**2 / variance)
            return SequentialCommitment(fixed=xp.where(level > 0, level, 0) / policy.gap)
        case IdentifyThenCommit():
            return _identification(policy, policy.strategy.family or assumed, batch)
        case Greedy() | EpsilonGreedy():
            return GreedyLockIn()
        case Softmax():
            return GreedyLockIn(temperature=policy.temperature)
        case KnownGap() | Potential():
            width = policy.gap if isinstance(policy, KnownGap) else policy.epsilon
            return GreedyLockIn(least_mean=policy.best_mean - width / 2)
    has_sigma = isinstance(policy, UCB | MOSS) and policy.sigma is not None
    reads_sigma = isinstance(policy, UCB | MOSS | KLUCB | IMED | Thompson)
    if has_sigma or (reads_sigma and isinstance(assumed, Gaussian)):
        return GreedyLockIn(sigma=_variance(policy, assumed) ** 0.5)
    return None


def _identification(policy: Any, assumed: Any, batch: Batch) -> SequentialCommitment:
    """After n pulls of each arm, the threshold is taken as β = log(1/δ) + min(log(growth n), 8).

    The informational one is log(2(P + 1)t/δ) ≥ log(8n/δ), so growth is 8, as for any proven one
    that is named. Other families' defaults get the whole 8, and an unproven threshold nothing.
    """
    delta = 1 / max(batch.horizon, 2) if policy.delta is None else policy.delta
    rule, family = policy.strategy._stopping_rule(), assumed or arms_in_round(batch.problem, 0)
    given = rule.threshold if isinstance(rule, ThresholdRule) else rule
    name = family.default_threshold if given is None else given
    if callable(name) or name == "heuristic" or family.variance_is_unknown:
        growth = 0.0
    else:
        growth = math.inf if given is None and name in ("gaussian", "mixture") else 8.0
    variance = _variance(policy, assumed) if isinstance(assumed, Gaussian) else math.inf
    evidence = -namespace(delta).log(delta)
    return SequentialCommitment(evidence=evidence, growth=growth, assumed=variance)


def _variance(policy: Any, family: Any) -> Numbers:
    """That which the policy assumes, averaged over the arms; infinite if they have no scale."""
    if getattr(policy, "sigma", None) is not None:
        return policy.sigma**2
    if family.means is not None and not is_built_in(family):
        squares = _declared_tails(family)[0][0]
    else:
        squares = np.inf if family.scale is None else family.scale**2
    return squares.mean(-1) if np.ndim(squares) > len(family.batch_shape) else squares


@expecting_nans()
def stderr_floor(
    lock_in: LockIn,
    arms: Family,
    times: AnyArray,
    seen: Seen,
    runs: int,
    pooled: bool = False,
    by_arm: AnyArray | None = None,
) -> AnyArray:
    """Σ cost × min(p, 0.8 √(p(1 − p)/n), 3/n) over the spans of rounds, for n runs: [*batch, P].

    p ≤ 1/2 bounds the probability that a run pays that cost. The floor is 0 if the policy explores
    enough, or if the runs show many lock-ins. Of arms that change, the first and the last are
    considered. `by_arm` are the gaps, if the arms' means may have lost them.
    """
    by_arm = gaps(arms) if by_arm is None else by_arm
    if (xp := namespace(lock_in, arms, times, seen)) is np:
        lock_in, arms, times, seen, by_arm = jax.device_get((lock_in, arms, times, seen, by_arm))
    mean, rate, simple_regret = seen
    is_exempt = xp.asarray(runs == 1)  # whose error is unknown
    if isinstance(lock_in.model, GreedyLockIn):
        explores = xp.asarray(arms.arms * lock_in.wrapping.floor >= _ENOUGH_EXPLORATION)
        # If many runs ended on wrong arms, and on costly ones, they tell more than the bounds do.
        are_many = runs * xp.minimum(rate, 1 - rate) >= UNSEEN**2
        are_costly = simple_regret >= rate * xp.reshape(by_arm, (*rate.shape, -1)).max(-1) / 10
        is_exempt = is_exempt | (are_many & are_costly) | (explores.all(-1) if pooled else explores)
    if xp is np and is_exempt.all():
        return np.zeros_like(mean)
    with np.errstate(all="ignore"):
        error = _error_on(_ranked(arms, by_arm), lock_in, times, mean, runs, pooled)
        if (first := lock_in.first_arms) is not None:
            at_first = _error_on(_ranked(first, gaps(first)), lock_in, times, mean, runs, pooled)
            error = xp.maximum(error, at_first)
        is_rounding = error <= np.finfo(np.float32).eps * xp.abs(mean)
    return xp.where(is_exempt[..., None] | is_rounding, 0, error).astype(mean.dtype)


def _error_on(
    arms: Arms, lock_in: LockIn, times: AnyArray, mean: AnyArray, runs: int, pooled: bool
) -> AnyArray:
    xp = namespace(lock_in, arms, times, mean)
    model, wrapping = map_own(lambda x: x[..., None, None], lock_in[:2])
    most = (MAX_COUNT if times.dtype == np.int32 else math.inf) if is_traced(times) else times[-1]
    pulls = _PULLS[: np.searchsorted(_PULLS[:, 0], float(most)) + 2]
    times = times.astype(
        float if namespace(times) is np else float_dtype()
    )  # JAX could wrap a count
    horizon, count = times[-1].astype(mean.dtype), arms.gaps.shape[-1]

    def together(x: AnyArray, combine: Any) -> AnyArray:
        """Pooled instances share their spans: [..., L]."""
        return combine(x[..., 0], -2) if pooled and x.ndim > 2 else x[..., 0]

    def error_of(probabilities: Numbers, costs: AnyArray) -> AnyArray:
        """Of a run's having one of these costs, by the probability of each or more: [*batch, L]."""
        p, costs = xp.broadcast_arrays(xp.where(arms.gaps > 0, probabilities, 0), costs)
        if pooled:  # a run is of any instance
            shape = (*p.shape[:-3], p.shape[-2], -1)
            p, costs = (xp.moveaxis(x, -3, -2).reshape(shape) for x in (p / p.shape[-3], costs))
            order = xp.argsort(costs[..., :1, :], -1)
            p, costs = (xp.take_along_axis(x, order, -1) for x in (p, costs))
        p = xp.minimum(xp.cumsum(p[..., ::-1], -1)[..., ::-1], 0.5)
        # If no run is likely to show it, the error of its share is p. If a few should, it is a
        # little below the binomial's. Whatever p is, it need not pass the share of `UNSEEN` runs.
        errors = xp.minimum(xp.minimum(p, 0.8 * xp.sqrt(p * (1 - p) / runs)), UNSEEN / runs)
        return xp.sum(xp.diff(costs, prepend=0) * errors, -1)

    def rounds_by(starts: AnyArray, lengths: AnyArray, errors: AnyArray) -> AnyArray:
        rounds = xp.clip(times[:, None] - starts[..., None, :], 0, lengths[..., None, :])
        return (rounds @ errors[..., None])[..., 0]

    probabilities, starts, lengths = model.spans(arms, wrapping, pulls, horizon)
    errors = error_of(probabilities, arms.gaps * xp.maximum(1 - count * wrapping.floor, 0))
    error = rounds_by(together(starts, xp.min), together(lengths, xp.max), errors)

    # Exploration can be too rare to show as well. Its error grows from each count to the next.
    exploring, steps = wrapping.floor, np.diff(pulls[:, 0])
    if isinstance(model, GreedyLockIn):
        by_softmax = xp.exp(-arms.gaps / model.temperature)
        exploring = exploring + xp.where(model.temperature > 0, by_softmax, 0)
    growth = xp.diff(error_of(exploring * (pulls - 1), arms.gaps)) / steps
    error = xp.maximum(error, rounds_by(pulls[:-1, 0] + count - 1, steps, growth))

    if isinstance(model, SequentialCommitment):
        # So can an early or a late commitment to the best arm, which is worth about the mean.
        delayed = error_of(model.delayed(arms, horizon), xp.sign(arms.gaps))
        error = xp.maximum(error, delayed * xp.abs(mean) * (times > count))
    return error


def constant_arms(family: Family) -> np.ndarray:
    """For each of these concrete arms, whether its rewards are known to be all equal."""
    tails, means = _known_tails(jax.device_get(family)), np.asarray(family.means)
    return (np.inf if tails is None else tails[0][0] ** 0.5) <= np.spacing(abs(means))


def _gaussian_tail(z: AnyArray) -> AnyArray:
    """At least P(Z > z), and within a third of it past z = 1.5."""
    xp = namespace(z)
    return xp.exp(-(z**2) / 2) / xp.maximum(2, math.sqrt(2 * math.pi) * z)


def _ranked(family: Family, by_arm: AnyArray) -> Arms:
    """`by_arm` are its gaps."""
    xp = namespace(family, by_arm)
    order, known = xp.argsort(by_arm, -1), _known_tails(family)

    def ranked(x: Any) -> AnyArray:
        return xp.take_along_axis(xp.broadcast_to(x, order.shape), order, -1)[..., None, :]

    below, above = (Tail(*map(ranked, tail)) for tail in known or _declared_tails(family))
    noise = xp.sqrt(below.variance[..., :1]) if known else ranked(by_arm)[..., -1:] / 20
    return Arms(ranked(family.means), ranked(by_arm), below, above, noise)


def _known_tails(family: Any) -> tuple[tuple, tuple] | None:
    """The fields of the tails below the mean and above it; None for a user's family."""
    is_data = type(family) is Empirical and family.values.ndim == 1  # an outer vmap may add axes
    if is_data or type(family) in FAMILIES.values():
        return family._tail(False), family._tail(True)
    return None


def _declared_tails(family: Family) -> tuple[tuple, tuple]:
    """From a user's sub-Gaussian scale and range, which are written for one instance."""

    def declared(one: Any) -> list[jax.Array]:
        (low, high), scale = one.reward_range, np.inf if one.scale is None else one.scale
        return jnp.broadcast_arrays(jnp.square(scale), one.means - low, high - one.means)

    found = per_instance(declared, family)
    variance, below, above = map(namespace(found).asarray, found)
    return (variance, 0.0, below), (variance, 0.0, above)
