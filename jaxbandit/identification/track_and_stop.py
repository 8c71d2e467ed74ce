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
from jaxbandit.families.linear import Linear
from jaxbandit.identification.linear import LinearStopping
from jaxbandit.identification.stopping import empirical_claims, likelihood_ratio
from jaxbandit.identification.strategy import Strategy, starved_first
from jaxbandit.policies.live import on_live_stats
from jaxbandit.policies.player import as_seen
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
from jaxbandit.solvers.least_squares import spanning_set
from jaxbandit.solvers.linear import improve_design
from jaxbandit.solvers.questions import asks_best_arm, checked_question, claims

# While pulls are forced w* is not used. The solver starts again this many rounds before they end.
_STEPS_TO_SETTLE = 32
_EXPLORATIONS = ("gk16", "sqrt")


class Tracker(NamedTuple):
    """The memory. Saved states hold these names."""

    asked: Array  # [K]: N, which counts the pulls chosen, whether or not their rewards have arrived
    weights: Array  # [K]: the last w*, from which the solver starts
    owed: Any = None  # [K]: C-tracking's deficit Σ w* − N; the sum itself would drift
    multipliers: Any = None  # for each pair, unless the question is the best arm
    spanning: Any = None  # [K]: on linear arms, the only ones whose pulls are forced

    def explored(self, values: Any, otherwise: Any) -> Array:
        """The values of the arms that must be explored."""
        return values if self.spanning is None else jnp.where(self.spanning, values, otherwise)

    def is_open(self, stats: Stats) -> Array:
        """Whether every mean has an estimate."""
        return all_seen(stats._replace(pulls=self.explored(stats.pulls, 1)))


class TrackAndStop(Strategy):
    """Pulls arms in the proportions w* of the empirical means, until Z(t) > β(t, δ).

    `tracking="D"` pulls the arm of largest t w* − N, or the least pulled one if some N is below
    √t − K/2 (`exploration="gk16"`, the default) or √t ("sqrt"). `tracking="C"` follows the running
    sum of w*, clipped below at 1/(2√(K² + t)), which needs no forced exploration.

    w* is not solved afresh: each round takes one solver step from the last round's. β defaults to
    the lowest `threshold` that is proven for the family.

    On `Linear` arms it follows their w*, and stops by `LinearStopping`. It forces only a spanning
    set of arms, by default up to √t. With `family=Gaussian(sigma=...)` it ignores the features.

    >>> strategy, setting = jb.TrackAndStop(), jb.Setting(2, jb.Gaussian(sigma=[3, 1]))
    >>> state = strategy.from_totals(setting, pulls=[60, 40], sums=[60, 0])
    >>> arm, state = strategy.select(setting, state, jax.random.key(0))
    >>> int(arm), state.memory.weights.round(3).tolist()
    (0, [0.75, 0.25])
    """

    exploration: str | None = None
    tracking: str = "D"

    shift_invariant = _uses_features = True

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
        setting = as_seen(self, setting)[1]
        if not isinstance(setting.family, Linear):
            return _new_tracker(setting)._replace(owed=owed)
        if self._needs_every_arm(setting):
            raise ValueError(
                f"on linear arms {type(self).__name__} leaves some arms unpulled, so its stopping "
                "rule must be a LinearStopping: give that a threshold of your own, or ignore the "
                "features, with family=Gaussian(sigma=...)"
            )
        spanning = spanning_set(setting.family.features).arms
        return _new_tracker(setting, spanning)._replace(owed=owed)

    def choose(self, setting: Setting, stats: Stats, memory: Tracker, key: Array) -> tuple:
        pulls = jnp.maximum(memory.asked, stats.pulls)  # live use may report rewards unasked
        t = as_float(total(pulls))
        if self.tracking == "D":
            least = forced_pulls(self.exploration, t, memory)
            memory = _with_optimal_weights(setting, stats, memory._replace(asked=pulls), least)
            return _track(setting, stats, memory, t * memory.weights - as_float(pulls), least, key)
        memory = _with_optimal_weights(setting, stats, memory._replace(asked=pulls), None)
        owed = memory.owed + clipped_weights(memory, t)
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
        least = forced_pulls(self.exploration, as_float(total(pulls)), memory)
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
    while a pair of the empirical answer is tied, or an arm has no reward. It takes the arms as
    independent, even if they have features.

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


def forced_pulls(exploration: str | None, t: Array, memory: Tracker) -> Array:
    """The fewest pulls that every explored arm must have."""
    is_root = exploration == "sqrt" or (exploration is None and memory.spanning is not None)
    return jnp.ceil(jnp.sqrt(t) if is_root else jnp.sqrt(t) - len(memory.asked) / 2)


def least_weight(t: Array, arms: int) -> Array:
    return 0.5 / jnp.sqrt(arms**2 + t)


def clipped_weights(memory: Tracker, t: Array) -> Array:
    """What C-tracking owes each arm for round t."""
    clipped = jnp.maximum(memory.weights, memory.explored(least_weight(t, len(memory.asked)), 0))
    return clipped / total(clipped)


def _track(
    setting: Setting, stats: Stats, memory: Tracker, scores: Array, least: Array | None, key: Array
) -> tuple[Array, Tracker]:
    """The arm of largest score, or the least pulled one while some arm has under `least` pulls."""
    asked = memory.explored(memory.asked, jnp.iinfo(memory.asked.dtype).max)
    is_forced = least is not None and as_float(smallest(asked)) < least
    scores = starved_first(setting, stats, memory.asked, scores)
    arm = argmax(jnp.where(is_forced | ~memory.is_open(stats), -as_float(asked), scores), key)
    return arm, memory._replace(asked=memory.asked + one_hot(arm, setting.arms))


def _new_tracker(setting: Setting, spanning: Array | None = None) -> Tracker:
    tracker = Tracker(jnp.zeros(setting.arms, count_dtype()), jnp.ones(setting.arms) / setting.arms)
    question = setting.question and checked_question(setting.question, setting.arms)
    if asks_best_arm(question) and spanning is None:
        return tracker
    pairs = empirical_claims(setting, Stats.empty(setting.arms))
    multipliers = uniform_iterate(pairs, setting.arms).multipliers
    return tracker._replace(multipliers=multipliers, spanning=spanning)


def solver_step(setting: Setting, stats: Stats, memory: Tracker) -> tuple:
    """The next weights and multipliers."""
    if memory.multipliers is None:
        return weights_step(setting, stats, memory.weights), None
    family, iterate = setting.family._fitted(stats), Iterate(memory.weights, memory.multipliers)
    if isinstance(family, Linear) and memory.spanning is not None:
        means = LinearStopping()._means(setting, stats)
        pairs = claims(setting.question, means, stats.pulls)
        return improve_design(family, means, pairs, iterate, setting.tolerance)
    pairs = empirical_claims(setting, stats)
    improved = improve_iterate(family, stats.means, pairs, iterate, setting.tolerance)
    return tuple(_damped(family, stats, iterate, improved))


def _with_optimal_weights(
    setting: Setting, stats: Stats, memory: Tracker, least: Array | None
) -> Tracker:
    """The means move little in a round, so one step of the solver keeps up with w*."""
    kept = memory.weights, memory.multipliers
    if setting.arms <= FEW_ARMS and memory.multipliers is None:
        return memory._replace(weights=solver_step(setting, stats, memory)[0])
    is_due = memory.is_open(stats)
    if memory.multipliers is not None:  # with many pairs a step is costly: take every other one
        is_due &= total(memory.asked) & 1 == 0
    if least is not None and setting.arms > FEW_ARMS:  # fewer arms are never forced for long
        lacking = memory.explored(jnp.maximum(least - as_float(memory.asked), 0), 0)
        is_due &= total(lacking) <= _STEPS_TO_SETTLE
    # Both engines must skip the same steps, since the solver remembers them.
    weights, multipliers = jax.lax.cond(
        is_due, lambda: solver_step(setting, stats, memory), lambda: kept
    )
    return memory._replace(weights=weights, multipliers=multipliers)
