"""Strategies that follow the optimal weights w* (Garivier and Kaufmann, 2016)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arguments import one_of
from jaxbandit.core.arrays import (
    FEW_ARMS,
    T,
    as_float,
    at_arm,
    count_dtype,
    one_hot,
    smallest,
    total,
)
from jaxbandit.families.base import Family
from jaxbandit.identification.stopping import empirical_claims, likelihood_ratio
from jaxbandit.identification.strategy import Strategy, starved_first
from jaxbandit.policies.live import on_live_stats
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import Stats, all_seen, check_arms
from jaxbandit.random.choice import argmax
from jaxbandit.solvers.allocation import (
    Iterate,
    improve_iterate,
    improve_weights,
    refit,
    uniform_iterate,
)
from jaxbandit.solvers.questions import asks_best_arm, checked_question

# While pulls are forced w* is not used. The solver starts again this many rounds before they end.
_STEPS_TO_SETTLE = 32
_EXPLORATIONS = ("gk16", "sqrt")


class Tracker(NamedTuple):
    """The memory. Saved states hold these names."""

    asked: Array  # [K]: N, which counts the pulls chosen, whether or not their rewards have arrived
    weights: Array  # [K]: the last w*, from which the solver starts
    owed: Any = None  # [K]: C-tracking's deficit Σ w* − N; the sum itself would drift
    multipliers: Any = None  # for each pair, unless the question is the best arm


class TrackAndStop(Strategy):
    """Pulls arms in the proportions w* of the empirical means, until Z(t) > β(t, δ).

    `tracking="D"` pulls the arm of largest t w* − N, or the least pulled one if some N is below
    √t − K/2 (`exploration="gk16"`, the default) or √t ("sqrt"). `tracking="C"` follows the running
    sum of w*, clipped below at 1/(2√(K² + t)), which needs no forced exploration.

    w* is not solved afresh: each round takes one solver step from the last round's. β defaults to
    the lowest `threshold` that is proven for the family.

    >>> strategy, setting = jb.TrackAndStop(), jb.Setting(2, jb.Gaussian(sigma=[3, 1]))
    >>> state = strategy.from_totals(setting, pulls=[60, 40], sums=[60, 0])
    >>> arm, state = strategy.select(setting, state, jax.random.key(0))
    >>> int(arm), state.memory.weights.round(3).tolist()
    (0, [0.75, 0.25])
    """

    exploration: str | None = None
    tracking: str = "D"

    shift_invariant = True

    def __post_init__(self) -> None:
        if self.exploration is not None:
            one_of("exploration", self.exploration, _EXPLORATIONS)
        one_of("tracking", self.tracking, ("D", "C"))
        if self.tracking == "C" and self.exploration == "gk16":
            raise ValueError("C-tracking forces no pulls, so it would ignore exploration")
        if self.tracking == "C":  # one key in a store, whether or not that was stated
            vars(self).update(exploration="sqrt")

    def start(self, setting: Setting) -> Tracker:
        owed = jnp.zeros(setting.arms) if self.tracking == "C" else None
        return _new_tracker(setting)._replace(owed=owed)

    def choose(self, setting: Setting, stats: Stats, memory: Tracker, key: Array) -> tuple:
        pulls = jnp.maximum(memory.asked, stats.pulls)  # live use may report rewards unasked
        t = as_float(total(pulls))
        if self.tracking == "D":
            least = forced_pulls(self.exploration, t, setting.arms)
            memory = _with_optimal_weights(setting, stats, memory._replace(asked=pulls), least)
            return _track(setting, stats, memory, t * memory.weights - as_float(pulls), least, key)
        memory = _with_optimal_weights(setting, stats, memory._replace(asked=pulls), None)
        owed = memory.owed + clipped_weights(memory.weights, t)
        arm, memory = _track(setting, stats, memory, owed, None, key)
        return arm, memory._replace(owed=owed - as_float(one_hot(arm, setting.arms)))


class BestChallenger(Strategy):
    """Pulls the leader b if N_b/(N_b + N_c) < w*_b/(w*_b + w*_c), else the challenger c.

    They are the arms of the cheapest pair. `exploration` is forced as in `TrackAndStop`.

    >>> strategy, setting = jb.BestChallenger(), jb.Setting(2, jb.Gaussian(sigma=1))
    >>> state = strategy.from_totals(setting, pulls=[60, 40], sums=[60, 0])
    >>> int(strategy.select(setting, state, jax.random.key(0))[0])
    1
    """

    exploration: str | None = None

    shift_invariant = True

    def __post_init__(self) -> None:
        if self.exploration is not None:
            one_of("exploration", self.exploration, _EXPLORATIONS)

    def start(self, setting: Setting) -> Tracker:
        return _new_tracker(setting)

    def choose(self, setting: Setting, stats: Stats, memory: Tracker, key: Array) -> tuple:
        pulls = jnp.maximum(memory.asked, stats.pulls)
        least = forced_pulls(self.exploration, as_float(total(pulls)), setting.arms)
        memory = _with_optimal_weights(setting, stats, memory._replace(asked=pulls), least)
        _, leader, challenger, _ = likelihood_ratio(setting, stats, key)
        progress = as_float(pulls) / memory.weights
        arm = jnp.where(at_arm(progress, leader) < at_arm(progress, challenger), leader, challenger)
        scores = jnp.where(challenger < setting.arms, one_hot(arm, setting.arms), jnp.nan)
        return _track(setting, stats, memory, scores, least, key)


@on_live_stats
def weights_step(setting: Setting, stats: Stats, weights: Array) -> Array:
    """One solver step from `weights` towards w* of the means of `stats`, in the `setting`.

    Start from uniform weights and pass each round's result to the next. The result is uniform
    while a pair of the empirical answer is tied, or an arm has no reward.

    >>> setting, stats = jb.Setting(2, jb.Gaussian(sigma=[3, 1])), jb.Stats.empty(2).add(0, 1.0)
    >>> jb.weights_step(setting, stats.add(1, 0.0), np.array([0.5, 0.5])).round(3).tolist()
    [0.75, 0.25]
    """
    check_arms(stats, setting.arms)
    family, means = setting.family._fitted(stats), stats.means
    if asks_best_arm(setting.question):
        improved = improve_weights(family, means, weights, setting.tolerance)
    else:  # the caller keeps no multipliers, so they are found afresh
        pairs = empirical_claims(setting, stats)
        iterate = uniform_iterate(pairs, setting.arms)._replace(weights=weights)
        improved = refit(family, means, pairs, iterate, setting.tolerance).weights
    return jnp.where(all_seen(stats), _damped(family, stats, weights, improved), 1 / setting.arms)


def _damped(family: Family, stats: Stats, old: T, new: T) -> T:
    """Where a cost bends sharply, whole steps would overshoot w* in every round."""
    if not family._bends_sharply:
        return new
    share = 1 / jnp.sqrt(as_float(stats.t) + 4)
    return jax.tree.map(lambda x, y: x + share * (y - x), old, new)


def forced_pulls(exploration: str | None, t: Array, arms: int) -> Array:
    """The fewest pulls that every arm must have."""
    return jnp.ceil(jnp.sqrt(t) if exploration == "sqrt" else jnp.sqrt(t) - arms / 2)


def least_weight(t: Array, arms: int) -> Array:
    return 0.5 / jnp.sqrt(arms**2 + t)


def clipped_weights(weights: Array, t: Array) -> Array:
    """What C-tracking owes each arm for round t."""
    clipped = jnp.maximum(weights, least_weight(t, len(weights)))
    return clipped / total(clipped)


def _track(
    setting: Setting, stats: Stats, memory: Tracker, scores: Array, least: Array | None, key: Array
) -> tuple[Array, Tracker]:
    """The arm of largest score, or the least pulled one while some arm has under `least` pulls."""
    is_forced = least is not None and as_float(smallest(memory.asked)) < least
    scores = starved_first(setting, stats, memory.asked, scores)
    arm = argmax(jnp.where(is_forced | ~all_seen(stats), -as_float(memory.asked), scores), key)
    return arm, memory._replace(asked=memory.asked + one_hot(arm, setting.arms))


def _new_tracker(setting: Setting) -> Tracker:
    tracker = Tracker(jnp.zeros(setting.arms, count_dtype()), jnp.ones(setting.arms) / setting.arms)
    if setting.question is None or asks_best_arm(checked_question(setting.question, setting.arms)):
        return tracker
    pairs = empirical_claims(setting, Stats.empty(setting.arms))
    return tracker._replace(multipliers=uniform_iterate(pairs, setting.arms).multipliers)


def solver_step(setting: Setting, stats: Stats, memory: Tracker) -> tuple:
    """The next weights and multipliers."""
    if memory.multipliers is None:
        return weights_step(setting, stats, memory.weights), None
    pairs, family = empirical_claims(setting, stats), setting.family._fitted(stats)
    iterate = Iterate(memory.weights, memory.multipliers)
    improved = improve_iterate(family, stats.means, pairs, iterate, setting.tolerance)
    return tuple(_damped(family, stats, iterate, improved))


def _with_optimal_weights(
    setting: Setting, stats: Stats, memory: Tracker, least: Array | None
) -> Tracker:
    """The means move little in a round, so one step of the solver keeps up with w*."""
    kept = memory.weights, memory.multipliers
    if setting.arms <= FEW_ARMS and memory.multipliers is None:
        return memory._replace(weights=solver_step(setting, stats, memory)[0])
    is_due = all_seen(stats)
    if memory.multipliers is not None:  # with many pairs a step is costly: take every other one
        is_due &= total(memory.asked) & 1 == 0
    if least is not None and setting.arms > FEW_ARMS:  # fewer arms are never forced for long
        is_due &= total(jnp.maximum(least - as_float(memory.asked), 0)) <= _STEPS_TO_SETTLE
    # Both engines must skip the same steps, since the solver remembers them.
    weights, multipliers = jax.lax.cond(
        is_due, lambda: solver_step(setting, stats, memory), lambda: kept
    )
    return memory._replace(weights=weights, multipliers=multipliers)
