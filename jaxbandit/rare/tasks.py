"""The engine's own tasks, played in legs.

At the mark that ends a leg the stats are kept, arms may change their means, and the
roulette is spun. Within a leg the arms are stationary, so the rounds do no extra work.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import COUNT, as_float, one_hot
from jaxbandit.core.lanes import each_lane
from jaxbandit.core.records import per_arm, with_fields
from jaxbandit.engine.round import Lane, Run
from jaxbandit.engine.steppers import Commitment, Stepper, can_commit
from jaxbandit.engine.tasks import (
    BudgetTask,
    Progress,
    RegretTask,
    Stop,
    StoppingTask,
    Task,
    is_searching,
    repeated,
)
from jaxbandit.environments.changing import Environment
from jaxbandit.families.base import Family
from jaxbandit.random.streams import stream_key
from jaxbandit.rare.draws import counted_draws
from jaxbandit.rare.roulette import Roulette
from jaxbandit.solvers.questions import is_correct

_ROULETTE_STREAM = -100  # apart from the arms' and the engine's own


class Tilted(Environment):
    """Each arm has another mean from its round `since` up to `until`. A policy is shown neither."""

    truth: Family
    means: Array = per_arm()
    since: int = per_arm()
    until: int = per_arm()
    roulette: Roulette = Roulette()

    def at(self, t: Array) -> Family:
        is_tilted = (self.since <= t) & (t < self.until)
        return with_fields(self.truth, means=jnp.where(is_tilted, self.means, self.truth.means))

    def _outline(self) -> Family:
        return self.truth


class Legs(NamedTuple):
    """What the legs add to a task's results."""

    totals: Array  # [marks, 2, K]: the pulls and the sums at each mark
    boost: Array
    draws: Any = None  # at the end, if the policy's draws are tilted


class Verdict(NamedTuple):
    """On an answer, by the true means."""

    wrong: Array
    valid: Array
    capped: Array


class _State(NamedTuple):
    inner: Any
    t: Array  # [lanes], all equal
    leg: Array  # [lanes], all equal
    log_weights: Array  # [lanes, K]: each arm's part of log p_µ/p_λ, for the roulette alone
    before: Array  # [lanes, 2, K]: the totals when each arm's tilt began
    legs: Legs


@dataclasses.dataclass(frozen=True, kw_only=True)
class _InLegs(Task):
    """Goes before another task's class, to which a dropped lane has a horizon of 0.

    `times` are the marks, the last of which is the horizon.
    """

    def start(self, lanes: Lane, times: Array) -> Any:
        t = jnp.zeros_like(lanes.horizon)
        inner = super().start(_stationary(lanes, t), times[-1:])
        totals = _totals(self._runs(inner))
        at_marks = each_lane(lambda row: repeated(row, len(times)), totals)
        return _State(inner, t, t, totals[:, 0], totals, Legs(at_marks, as_float(t + 1)))

    def advance(self, state: Any, lanes: Lane, times: Array, rounds: Array) -> tuple:
        play = super().advance

        def play_leg(loop: tuple) -> tuple:
            left, state, _ = loop
            mark = times[state.leg[0]]
            now = jnp.minimum(left, mark - state.t[0])
            shown = _stationary(lanes, state.t)
            shown = shown._replace(horizon=jnp.where(state.legs.boost > 0, lanes.horizon, 0))
            inner, progress = play(state.inner, shown, times[-1:], now)
            state = state._replace(inner=inner, t=state.t + now)
            state = jax.lax.cond(
                (state.t[0] == mark) & (mark < times[-1]),
                lambda state: self._past_mark(state, lanes, self._going(state.inner, shown)),
                lambda state: state,
                state,
            )
            return left - now, state, progress

        waiting = Progress(jnp.zeros(1, COUNT), jnp.ones(1, COUNT))
        return jax.lax.while_loop(
            lambda loop: (loop[0] > 0) & ~loop[2].finished[0], play_leg, (rounds, state, waiting)
        )[1:]

    def finish(self, state: Any, lanes: Lane, times: Array) -> Any:
        passed = (jnp.arange(len(times)) < state.leg[0])[:, None, None]
        runs = self._runs(state.inner)
        totals = jnp.where(passed, state.legs.totals, _totals(runs)[:, None])
        found = super().finish(state.inner, _stationary(lanes, state.t), times[-1:])
        legs = Legs(totals, state.legs.boost, counted_draws(lanes.policy, runs.memory))
        return self._reported(found, lanes), legs

    def _past_mark(self, state: _State, lanes: Lane, going: Array) -> _State:
        runs = self._runs(state.inner)
        now = _totals(runs)
        before = jnp.where((state.t[:, None] <= lanes.problem.since)[:, None], now, state.before)
        log_weights, boost = each_lane(
            _spun, now - before, runs.stats.t, lanes, state.leg, state.log_weights, state.legs.boost
        )
        totals = state.legs.totals.at[:, state.leg[0]].set(now)
        legs = Legs(totals, jnp.where(going, boost, state.legs.boost))
        return state._replace(leg=state.leg + 1, log_weights=log_weights, before=before, legs=legs)

    def _runs(self, inner: Any) -> Run:
        raise NotImplementedError

    def _going(self, inner: Any, lanes: Lane) -> Array:
        """The lanes that dropping would spare some rounds."""
        return False

    def _reported(self, found: Any, lanes: Lane) -> Any:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, kw_only=True)
class StoppingInLegs(_InLegs, StoppingTask):
    def _runs(self, inner: Any) -> Run:
        return inner.run

    def _going(self, inner: Any, lanes: Lane) -> Array:
        return is_searching(inner, lanes)

    def _reported(self, found: Stop, lanes: Lane) -> Verdict:
        return each_lane(_verdict, jax.tree.map(lambda by_risk: by_risk[:, 0], found), lanes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BudgetInLegs(_InLegs, BudgetTask):
    def _runs(self, inner: Any) -> Run:
        return inner

    def _reported(self, found: Stop, lanes: Lane) -> Verdict:
        return each_lane(_verdict, found, lanes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RegretInLegs(_InLegs, RegretTask):
    """Only a policy that commits is cut short. Any other takes as long as on the true instance."""

    def _runs(self, inner: Any) -> Run:
        return inner.runs

    def _going(self, inner: Any, lanes: Lane) -> Array:
        if not isinstance(self.stepper, Commitment):
            return False
        return each_lane(self.stepper.arm, inner.runs, lanes) < 0

    def _reported(self, found: Any, lanes: Lane) -> tuple[Array, Array]:
        return found.ending.pulls, found.ending.valid

    def stepper_for(self, lane: Lane, horizon: int, in_kernel: bool) -> Stepper:
        # In a user's family too: rewards after a commitment would only add noise to the weights.
        if can_commit(lane.policy):
            return _CommitOrDrop()
        return super().stepper_for(lane._replace(problem=lane.problem.truth), horizon, in_kernel)


class _CommitOrDrop(Commitment):
    def arm(self, run: Run, lane: Lane) -> Array:
        return jnp.where(lane.horizon > 0, super().arm(run, lane), 0)


def _stationary(lanes: Lane, t: Array) -> Lane:
    return lanes._replace(problem=each_lane(Tilted.at, lanes.problem, t))


def _totals(runs: Run) -> Array:
    return jnp.stack([as_float(runs.stats.pulls), runs.stats.sums], axis=1)


def _verdict(stop: Stop, lane: Any) -> Verdict:
    truth, valid = lane.problem.truth, stop.ending.valid
    answer = one_hot(stop.ending.recommended, truth.arms) if stop.answer is None else stop.answer
    correct = is_correct(lane.question, answer, truth.means, lane.tolerance)
    return Verdict(~correct & stop.stopped, valid, valid & ~stop.stopped)


def _spun(
    gained: Array, t: Array, lane: Any, leg: Array, log_weights: Array, boost: Array
) -> tuple:
    tilted, truth, pulls = lane.problem, lane.problem.truth, gained[0]
    means = gained[1] / jnp.maximum(pulls, 1)
    # Rounding here changes only who is dropped, which the boost makes up for.
    by_pull = truth.kl(means, tilted.means) - truth.kl(means, truth.means)
    grows = (pulls > 0) & (tilted.means != truth.means) & (t <= tilted.until)
    log_weights = jnp.where(grows, pulls * by_pull, log_weights)
    key = stream_key(lane.raw_key, _ROULETTE_STREAM, leg)
    return log_weights, tilted.roulette.spun(boost, jnp.sum(log_weights), t, key)
