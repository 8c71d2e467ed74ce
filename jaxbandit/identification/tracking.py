"""Sampling rules that follow the optimal weights (Garivier and Kaufmann, 2016).

They count the pulls that they have asked for, so a batch of late rewards is spread over the arms.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arguments import one_of
from jaxbandit.core.arrays import (
    COUNT,
    FEW_ARMS,
    as_float,
    at_arm,
    float_dtype,
    one_hot,
    smallest,
    total,
)
from jaxbandit.identification.evidence import (
    empirical_claims,
    estimated_family,
    likelihood_ratio,
    starved_first,
    weights_step,
)
from jaxbandit.identification.strategy import Strategy
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import Stats, all_seen
from jaxbandit.random.choice import argmax
from jaxbandit.solvers.game import Play, even_play, improve_play
from jaxbandit.solvers.questions import asks_best_arm, checked_question

# While pulls are forced w* is not used. The solver starts again this many rounds before they end.
_STEPS_TO_SETTLE = 32


class _Tracker(NamedTuple):
    asked: Array  # [K]
    weights: Array  # [K]: the last w*, from which the solver starts
    owed: Array | None  # [K]: for C-tracking, Σ w* − N; the sum itself would drift
    multipliers: Array | None = None  # for each pair, unless the question is the best arm


class _Tracking(Strategy):
    exploration: str | None = None

    def __post_init__(self) -> None:
        if self.exploration is not None:
            one_of("exploration", self.exploration, ("gk16", "sqrt"))

    def start(self, setting: Setting) -> _Tracker:
        uniform = jnp.full(setting.arms, 1 / setting.arms, float_dtype())
        tracker = _Tracker(jnp.zeros(setting.arms, COUNT), uniform, None)
        if setting.question is None or asks_best_arm(
            checked_question(setting.question, setting.arms)
        ):
            return tracker
        pairs = empirical_claims(setting, Stats.empty(setting.arms))
        return tracker._replace(multipliers=even_play(pairs, setting.arms).multipliers)

    def _caught_up(self, setting: Setting, stats: Stats, memory: _Tracker) -> _Tracker:
        # Live use may report rewards that were never asked for.
        asked = jnp.maximum(memory.asked, stats.pulls)
        kept = memory.weights, memory.multipliers
        # Many pairs make a step dear, and w* moves slowly, so they get one in every other round.
        is_due = True if memory.multipliers is None else total(asked) & 1 == 0

        def solved() -> tuple:
            if memory.multipliers is None:
                return weights_step(setting, stats, memory.weights), None
            pairs, family = empirical_claims(setting, stats), estimated_family(setting, stats)
            return tuple(improve_play(family, stats.means, pairs, Play(*kept), setting.tolerance))

        def is_used() -> Array:
            if memory.owed is not None or setting.arms <= FEW_ARMS:  # never forced for long
                return is_due & all_seen(stats)
            forced = total(jnp.maximum(self._floor(setting, asked) - as_float(asked), 0))
            return is_due & all_seen(stats) & (forced <= _STEPS_TO_SETTLE)

        if setting.arms <= FEW_ARMS and memory.multipliers is None:
            weights, multipliers = solved()
        else:
            # Both engines must skip the same steps, since the solver remembers them.
            weights, multipliers = jax.lax.cond(is_used(), solved, lambda: kept)
        return _Tracker(asked, weights, memory.owed, multipliers)

    def _floor(self, setting: Setting, asked: Array) -> Array:
        """The fewest pulls that every arm must have."""
        floor = jnp.sqrt(as_float(total(asked)))
        return jnp.ceil(floor if self.exploration == "sqrt" else floor - setting.arms / 2)

    def _is_forced(self, setting: Setting, asked: Array) -> Array:
        return as_float(smallest(asked)) < self._floor(setting, asked)


def _ask(
    setting: Setting, stats: Stats, forced: Array, scores: Array, memory: _Tracker, key: Array
) -> tuple[Array, _Tracker]:
    """The arm of largest score, or the least pulled one where that is forced."""
    scores = starved_first(setting, stats, memory.asked, scores)
    arm = argmax(jnp.where(forced | ~all_seen(stats), -as_float(memory.asked), scores), key)
    pulled = one_hot(arm, len(scores))
    owed = None if memory.owed is None else memory.owed - as_float(pulled)
    return arm, memory._replace(asked=memory.asked + pulled.astype(COUNT), owed=owed)


class TrackAndStop(_Tracking):
    """Pulls arms in the proportions w* of the empirical means, for any question.

    `tracking="D"` pulls the arm of largest t w* − N, or the least pulled one if some N is below
    √t − K/2 (`exploration="gk16"`, the default) or √t ("sqrt"). `tracking="C"` follows the running
    sum of w*, clipped below at 1/(2√(K² + t)), which needs no forced exploration.

    >>> TrackAndStop(exploration="sqrt", threshold="heuristic")
    TrackAndStop(exploration='sqrt', tracking='D', threshold='heuristic')
    """

    tracking: str = "D"

    shift_invariant = True

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("tracking", self.tracking, ("D", "C"))
        if self.tracking == "C" and self.exploration == "gk16":
            raise ValueError("C-tracking forces no pulls, so it would ignore exploration")
        if self.tracking == "C":  # one key in a store, whether or not that was stated
            vars(self).update(exploration="sqrt")

    def start(self, setting: Setting) -> _Tracker:
        owed = jnp.zeros(setting.arms, float_dtype()) if self.tracking == "C" else None
        return super().start(setting)._replace(owed=owed)

    def choose(self, setting: Setting, stats: Stats, memory: _Tracker, key: Array) -> tuple:
        memory = self._caught_up(setting, stats, memory)
        t = as_float(total(memory.asked))
        if memory.owed is None:
            behind = t * memory.weights - as_float(memory.asked)
            return _ask(setting, stats, self._is_forced(setting, memory.asked), behind, memory, key)
        clipped = jnp.maximum(memory.weights, 0.5 / jnp.sqrt(setting.arms**2 + t))
        owed = memory.owed + clipped / total(clipped)
        return _ask(setting, stats, False, owed, memory._replace(owed=owed), key)


class BestChallenger(_Tracking):
    """Pulls the leader b if N_b/(N_b + N_c) < w*_b/(w*_b + w*_c), else the challenger c.

    Under another question, b and c are the arms of the cheapest pair. `exploration` is forced as
    in `TrackAndStop`.

    >>> BestChallenger(exploration="sqrt")
    BestChallenger(exploration='sqrt')
    """

    shift_invariant = True

    def choose(self, setting: Setting, stats: Stats, memory: _Tracker, key: Array) -> tuple:
        memory = self._caught_up(setting, stats, memory)
        _, leader, challenger, _ = likelihood_ratio(setting, stats, key)
        progress = as_float(memory.asked) / memory.weights
        arm = jnp.where(at_arm(progress, leader) < at_arm(progress, challenger), leader, challenger)
        scores = jnp.where(challenger < setting.arms, one_hot(arm, setting.arms), jnp.nan)
        return _ask(setting, stats, self._is_forced(setting, memory.asked), scores, memory, key)
