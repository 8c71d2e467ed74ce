"""What is measured. An event plays the proposals' means, and judges the runs by the true ones.

It plays the engine's own tasks in segments. At the checkpoint that ends one, the totals are kept,
arms may change their means, and Russian roulette drops runs that no longer matter. Within a segment
the arms are stationary, so the rounds do no extra work, and runs can leap up to its end.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import COUNT, as_float, count_dtype, float_dtype, one_hot
from jaxbandit.core.lanes import each_lane
from jaxbandit.core.options import Options
from jaxbandit.core.records import Record, per_arm, with_fields
from jaxbandit.engine import tasks
from jaxbandit.engine.batch import Batch
from jaxbandit.engine.execute import run
from jaxbandit.engine.leaps.base import Job, Leaps
from jaxbandit.engine.round import Lane, Run
from jaxbandit.engine.steppers import Commitment, Stepper, can_commit
from jaxbandit.environments.changing import Environment
from jaxbandit.environments.feedback import batch_ends
from jaxbandit.families.base import Family
from jaxbandit.policies.policy import Policy
from jaxbandit.random.samplers import uniform
from jaxbandit.random.streams import stream_key
from jaxbandit.rare.draws import Draws, TiltedDraws, has_known_probabilities, obstacle_to_leaps
from jaxbandit.rare.likelihood import Proposals, means_of
from jaxbandit.solvers.pairs import LEVEL
from jaxbandit.solvers.questions import asks_best_arm, is_correct, true_pairs

CHECKPOINTS = 40
_LATE_CHECKPOINTS = 12
_MOST_PHASES = 16
_ROULETTE_STREAM = -100  # apart from the arms' and the engine's own
# Far above the spacing of uniform draws, so that a run survives with just the probability intended.
_LEAST_SURVIVAL = 1 / 8
# Where a proposal brings two arms level, leaps are short, and one segment could last for days.
_STEPS_BETWEEN_SPINS = 256
# A bound of a leap fails with probability exp(−level), under the proposal that is played. So even
# 10¹² leaps give the sample of plain rounds but once in 10⁷ calls, however rare the event.
_LEAP_LEVEL = 64 * math.log(2)


class Runs(NamedTuple):
    """The runs of J proposals: [J, runs, ...]."""

    totals: np.ndarray  # [checkpoints, 2, K]: the pulls and sums, which end at a commitment
    draws: Draws
    outcome: np.ndarray
    factor: np.ndarray  # of the weight, beside the likelihood ratio; 0 for a run that was dropped
    valid: np.ndarray
    capped: np.ndarray


class Roulette(Record):
    """A run survives with probability min(weight / floor, patience / age), and counts for the rest.

    That depends only on its past, so every expectation stays what it was.
    """

    log_floor: float = -math.inf
    patience: float = math.inf


class Phases(NamedTuple):
    """[P]: the rounds at which a policy drops arms, if every run has the same."""

    ends: np.ndarray
    quotas: np.ndarray  # the pulls of an arm that is dropped then
    survivors: np.ndarray

    @classmethod
    def of(cls, pulls: np.ndarray) -> "Phases | None":
        """From plain runs' pulls: [runs, checkpoints, K]. The arms must be pulled in turn."""
        ordered = np.sort(pulls[:, -1], axis=1)
        usual = np.quantile(ordered, 0.5, axis=0, method="lower")
        is_alike = np.all(ordered == usual, axis=1)
        # A pull more than the others is only the remainder of a budget, which rounding may widen.
        odd = 1 + 1e-15 * float(usual[-1])
        if is_alike.mean() < 0.9 or not 1 < usual[0] < usual[-1] - odd:
            return None
        one = pulls[is_alike.argmax()]
        if np.any(np.ptp(one, axis=1)[one.min(axis=1) < usual[0]] > odd):
            return None
        quotas = np.unique(usual[:-1])[-_MOST_PHASES:, None]
        survivors = np.maximum(np.sum(usual > quotas, axis=1), 1)
        return cls(np.minimum(usual, quotas).sum(axis=1), quotas[:, 0], survivors)


class Comparisons(NamedTuple):
    """[P, 2]: the side ahead and the side behind, of each pair that a wrong answer may reverse."""

    arms: np.ndarray  # LEVEL for a threshold
    means: np.ndarray


@dataclasses.dataclass(frozen=True)
class Event:
    """An outcome of the runs of one policy on one instance."""

    quantity: str  # "error_probability", "regret_tail" or "mean_regret"
    problem: Family
    policy: Policy
    horizon: int  # or the budget, or at a fixed risk the cap
    question: Any = None
    tolerance: Any = None
    delta: float | None = None
    above: float | None = None
    phases: Phases | None = None
    # If the runs leap, the options whose batches of feedback no checkpoint may cut.
    leaping: Options | None = None

    def play(self, proposals: Proposals, roulette: Roulette, options: Options) -> Runs:
        policy = self.policy
        segments: tuple[Any, Any] = proposals.first, proposals.last
        arms = _Tilted(self.problem, proposals.means, *segments, roulette)
        if has_known_probabilities(policy):
            rates = np.exp(proposals.log_rates).swapaxes(0, 1)
            policy = TiltedDraws(policy, int(np.argmax(self.problem.means)), *rates)
        task: tasks.Task = _Regret()
        if self.quantity == "error_probability":
            budget = _Budget(ends_at_commitment=asks_best_arm(self.question))
            task = budget if self.delta is None else _Stopping()
        found, _ = run(task, self.batch(arms, policy, options), self.checkpoints)
        totals, factor, counted, outcome, valid, capped = found
        factor, draws = factor.astype(float), Draws.none(valid.shape, self.problem.arms)
        if counted is not None:
            # The mixture has only a bound on the ratio of the draws. A run's exact ratio on its own
            # proposal makes up for that, so that the weights stay unbiased.
            fields, exact = jax.tree.map(lambda x: np.nan_to_num(x.astype(float)), counted)
            draws = Draws(*fields)
            bound = draws.log_divisors(proposals.log_rates[:, None, None])[..., 0]
            factor *= np.exp(np.where(valid, exact - bound, 0))
        if isinstance(task, _Regret):
            outcome = outcome @ self._gaps
        if self.above is not None:  # a regret that equals it is not above it, however it is rounded
            outcome = outcome > self.above + 1e-12 * abs(self.above)
        valid, capped = valid | (factor == 0), capped & (factor > 0)
        return Runs(totals, draws, outcome.astype(float), factor, valid, capped)

    def batch(self, problem: Any, policy: Policy, options: Options) -> Batch:
        risks = None if self.delta is None else np.full(1, self.delta, float_dtype())
        asked = {"risks": risks, "tolerance": self.tolerance, "question": self.question}
        stops = self.delta is not None
        options = options.replace(_obstacle=obstacle_to_leaps(self.policy))
        job = Job(self.problem, self.policy, options, self.horizon, stops, self.question)
        return Batch(problem, policy, options, horizon=self.horizon, like=job, **asked)

    @property
    def is_probability(self) -> bool:
        return self.quantity != "mean_regret"

    @property
    def largest(self) -> float:
        """A bound on the outcome."""
        return 1.0 if self.is_probability else self.horizon * self._gaps.max()

    @property
    def _gaps(self) -> np.ndarray:
        """Of the means as they were typed: 0.8 − 0.3 is 0.5, and not a float32's width more."""
        means = np.asarray(self.problem.means).astype(str).astype(float)
        return means.max() - means

    @property
    def evidence(self) -> float:
        """About the logarithm of the likelihood ratio that the policy asks for."""
        if self.delta is None:
            return math.log(self.horizon)
        return math.log(self.problem.arms) - math.log(self.delta)

    @functools.cached_property
    def comparisons(self) -> Comparisons | None:
        if self.quantity != "error_probability":
            return None
        *sides, level, needed = np.broadcast_arrays(*true_pairs(self.problem, self.question))
        arms = np.stack(sides, axis=1)
        means = np.where(arms == LEVEL, level[:, None], np.asarray(self.problem.means, float)[arms])
        apart = needed & (means[:, 0] - means[:, 1] > (self.tolerance or 0))
        return Comparisons(arms[apart], means[apart]) if apart.any() else None

    @functools.cached_property
    def checkpoints(self) -> np.ndarray:
        """They crowd at both ends, where a few pulls can decide an outcome, and end each phase."""
        arms, half = self.problem.arms, self.horizon / 2
        early = np.geomspace(min(arms, half), half, CHECKPOINTS - _LATE_CHECKPOINTS - 1)
        late = self.horizon - half * np.geomspace(0.75, 0.03, _LATE_CHECKPOINTS)
        grid = np.concatenate([early, late, [self.horizon]])
        if self.delta is not None:  # a run that stops has no last rounds
            grid = np.geomspace(min(arms, self.horizon), self.horizon, CHECKPOINTS)
        ends = self.phases.ends if self.phases else ()
        rounds = grid.round()
        for end in ends:
            distances = np.where(np.isin(rounds, ends), np.inf, abs(np.log(rounds / end)))
            if end not in rounds:
                rounds[distances[:-1].argmin()] = end
        # A float may lie on either side of a long horizon.
        whole = [min(int(t), self.horizon) for t in np.sort(rounds)[:-1]] + [self.horizon]
        if self.leaping is not None:
            whole = _ends_of_batches(whole, self.leaping)
        return np.array(whole, count_dtype())

    def ways(self, totals: np.ndarray) -> np.ndarray:
        """A label for each run, which runs that came to the event alike have in common."""
        best, last = totals[:, :, 0, np.argmax(self.problem.means)], totals[:, -1]
        if self.phases:  # when it dropped the best arm
            return best[:, -1]
        if self.comparisons:  # which pairs it reverses, and which side of each it starves
            arms, means = self.comparisons
            ahead, behind = np.where(arms == LEVEL, means, means_of(last)[:, arms]).T
            one, other = np.where(arms == LEVEL, np.nan, last[:, 0, arms]).T
            starved = 1 * (one > 2 * other) - (other > 2 * one)
            hashes = np.sin(2 + 3 * np.arange(len(one))[:, None] + starved)
            return np.sum(hashes * (ahead < behind), axis=0)
        # How often it has pulled the best arm by half time.
        return np.floor(np.log2(best[:, np.searchsorted(self.checkpoints, self.horizon / 2)] + 0.5))


def _ends_of_batches(rounds: list[int], options: Options) -> list[int]:
    """Of those that are under way in these rounds, of which the last is the horizon."""
    if (ends := batch_ends(options, rounds[-1])) is not None:
        return ends[np.searchsorted(ends, rounds)].tolist()
    return [min(t + -t % int(options.feedback_every), rounds[-1]) for t in rounds]


class _Tilted(Environment):
    """Each arm has another mean from its `first` segment to its `last`. A policy is shown neither.

    Its clock counts segments.
    """

    truth: Family
    means: Any = per_arm()
    first: int = per_arm()
    last: int = per_arm()
    roulette: Roulette = Roulette()

    def at(self, t: Array) -> Family:
        is_tilted = (self.first <= t) & (t <= self.last)
        return with_fields(self.truth, means=jnp.where(is_tilted, self.means, self.truth.means))

    def _outline(self) -> Family:
        return self.truth


class _State(NamedTuple):
    inner: Any
    t: Array  # [lanes], all equal: the round, or with leaps the steps of this segment
    segment: Array  # [lanes], all equal
    log_weights: Array  # [lanes, K]: each arm's part of log p_µ/p_λ, for the roulette alone
    before: Array  # [lanes, 2, K]: the totals when each arm's tilt began
    totals: Array  # [lanes, checkpoints, 2, K]
    factor: Array  # one over the probability of having survived, or 0 once dropped


class _InSegments(tasks.Task):
    """Goes before another task's class, to which a dropped lane has a horizon of 0.

    With leaps, a dropped lane is not valid instead, and the horizon is the end of the segment.
    """

    def leaping(self, leaps: Leaps) -> Leaps:
        return dataclasses.replace(super().leaping(leaps), level=_LEAP_LEVEL)

    def start(self, lanes: Lane, times: Array) -> _State:
        t, segment = jnp.zeros_like(lanes.horizon), jnp.zeros_like(lanes.horizon, COUNT)
        inner = super().start(_stationary(lanes, segment), times[-1:])
        now = _totals(inner)
        totals = jnp.broadcast_to(now[:, None], (len(now), len(times), *now.shape[1:]))
        return _State(inner, t, segment, now[:, 0], now, totals, as_float(t + 1))

    def advance(self, state: Any, lanes: Lane, times: Array, rounds: Array) -> tuple:
        go_on = self._leap_on if isinstance(self.stepper, Leaps) else self._play_on
        go_on = functools.partial(go_on, super().advance, lanes, times)
        start = rounds, state, jnp.zeros((), bool)
        _, state, is_done = jax.lax.while_loop(lambda x: (x[0] > 0) & ~x[2], go_on, start)
        return state, tasks.Progress(is_done.astype(COUNT)[None], jnp.ones(1, COUNT))

    def _play_on(self, play: Callable, lanes: Lane, times: Array, loop: tuple) -> tuple:
        """To the next checkpoint, if so many rounds are left."""
        left, state, _ = loop
        end = times[state.segment[0]]
        now = jnp.minimum(left, end - state.t[0]).astype(COUNT)
        shown = _stationary(lanes, state.segment)
        shown = shown._replace(horizon=jnp.where(state.factor > 0, lanes.horizon, 0))
        inner, progress = play(state.inner, shown, times[-1:], now)
        state = state._replace(inner=inner, t=state.t + now)

        def passed(state: _State) -> _State:
            state = _spun(state, lanes, self._may_drop(state.inner, shown), state.segment)
            return state._replace(segment=state.segment + 1)

        is_due = (state.t[0] == end) & (end < times[-1])
        return left - now, jax.lax.cond(is_due, passed, lambda x: x, state), progress.finished[0]

    def _leap_on(self, play: Callable, lanes: Lane, times: Array, loop: tuple) -> tuple:
        """To the next checkpoint, or to the next spin of the runs that are slow to get there."""
        left, state, _ = loop
        end, whole = times[state.segment[0]], _stationary(lanes, state.segment)
        now = jnp.minimum(left, _STEPS_BETWEEN_SPINS - state.t[0] % _STEPS_BETWEEN_SPINS)
        shown = whole._replace(horizon=jnp.minimum(lanes.horizon, end), planned=lanes.horizon)
        inner, progress = play(state.inner, shown, end[None], now.astype(COUNT))
        is_there = progress.finished[0]
        is_done = is_there & (end == times[-1])
        state = state._replace(inner=inner, t=jnp.where(is_there, 0, state.t + now))

        def spun(state: _State) -> _State:
            runs = _runs(state.inner)
            # A run's spins must not depend on how long the others take.
            is_due = is_there | (self.stepper.time(runs) < end)
            may_drop = is_due & self._may_drop(state.inner, whole)
            state = _spun(state, lanes, may_drop, state.segment + state.t)
            inner = _with_runs(state.inner, runs._replace(valid=runs.valid & (state.factor > 0)))
            return state._replace(inner=inner, segment=state.segment + is_there)

        is_due = (state.t[0] % _STEPS_BETWEEN_SPINS == 0) & ~is_done
        return left - now.astype(COUNT), jax.lax.cond(is_due, spun, lambda x: x, state), is_done

    def finish(self, state: Any, lanes: Lane, times: Array) -> tuple:
        passed = (jnp.arange(len(times)) < state.segment[0])[:, None, None]
        totals = jnp.where(passed, state.totals, _totals(state.inner)[:, None])
        is_tilted = isinstance(lanes.policy, TiltedDraws)
        counted = TiltedDraws.counted(_runs(state.inner).memory) if is_tilted else None
        found = super().finish(state.inner, _stationary(lanes, state.segment), times[-1:])
        return totals, state.factor, counted, *each_lane(self._outcome, found, lanes)

    def _may_drop(self, inner: Any, lanes: Lane) -> Array | bool:
        """The lanes that dropping would spare some steps."""
        if not (isinstance(self.stepper, Leaps | Commitment) and can_commit(lanes.policy)):
            return isinstance(self.stepper, Leaps)
        return each_lane(Commitment().arm, _runs(inner), lanes) < 0

    def _outcome(self, stop: Any, lane: Lane) -> tuple[Array, Array, Array]:
        """Whether the answer is wrong by the true means, the run is valid, and it was capped."""
        truth, ending, answer = lane.problem.truth, stop.ending, stop.answer
        answer = one_hot(ending.recommended, truth.arms) if answer is None else answer
        correct = is_correct(lane.question, answer, truth.means, lane.tolerance)
        return ~correct & stop.stopped, ending.valid, ending.valid & ~stop.stopped


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Budget(_InSegments, tasks.BudgetTask):
    ends_at_commitment: bool  # whether the answer needs no later reward

    def leaping(self, leaps: Leaps) -> Leaps:
        leaps = dataclasses.replace(leaps, ends_at_commitment=self.ends_at_commitment)
        return super().leaping(leaps)


class _Stopping(_InSegments, tasks.StoppingTask):
    def _may_drop(self, inner: Any, lanes: Lane) -> Array:
        return tasks.is_searching(inner, lanes)

    def _outcome(self, stop: Any, lane: Lane) -> tuple[Array, Array, Array]:
        return super()._outcome(jax.tree.map(lambda by_risk: by_risk[0], stop), lane)


class _Regret(_InSegments, tasks.RegretTask):
    """In plain rounds only a policy that commits is cut short, as any other takes no longer."""

    def stepper_for(self, lane: Lane, horizon: int, streaks: bool) -> Stepper:
        # In a user's family too: rewards after a commitment would only add noise to the weights.
        if can_commit(lane.policy):
            return _CommitOrDrop()
        return super().stepper_for(lane._replace(problem=lane.problem.truth), horizon, streaks)

    def _outcome(self, played: Any, lane: Lane) -> tuple[Array, Array, Array]:
        """The pulls, which the host turns into regret in float64."""
        return played.ending.pulls, played.ending.valid, jnp.zeros((), bool)


class _CommitOrDrop(Commitment):
    def arm(self, run: Run, lane: Lane) -> Array:
        return jnp.where(lane.horizon > 0, super().arm(run, lane), 0)


def _spun(state: _State, lanes: Lane, may_drop: Array | bool, number: Array) -> _State:
    """With the totals kept, and the roulette played. No two spins have the same `number`."""

    def spun(
        state: _State, gained: Array, t: Array, number: Array, lane: Lane
    ) -> tuple[Array, Array]:
        tilted, truth, pulls = lane.problem, lane.problem.truth, gained[0]
        means = gained[1] / jnp.maximum(pulls, 1)
        # Rounding here changes only who is dropped, which the factor makes up for.
        by_pull = truth.kl(means, tilted.means) - truth.kl(means, truth.means)
        grows = (pulls > 0) & (tilted.means != truth.means) & (state.segment <= tilted.last)
        logs = jnp.where(grows, pulls * by_pull, state.log_weights)
        key = stream_key(lane.raw_key, _ROULETTE_STREAM, number)
        log_floor, patience = tilted.roulette.log_floor, tilted.roulette.patience
        deserved = jnp.fmin(jnp.exp(jnp.sum(logs) - log_floor), patience / as_float(t))
        p = jnp.clip(deserved * state.factor, _LEAST_SURVIVAL, 1)
        return logs, jnp.where((p == 1) | (uniform(key) < p), state.factor / p, 0)

    now = _totals(state.inner)
    before = jnp.where((state.segment[:, None] < lanes.problem.first)[:, None], now, state.before)
    logs, factor = each_lane(spun, state, now - before, _runs(state.inner).stats.t, number, lanes)
    totals = state.totals.at[:, state.segment[0]].set(now)
    factor = jnp.where(may_drop, factor, state.factor)
    return _State(state.inner, state.t, state.segment, logs, before, totals, factor)


def _stationary(lanes: Lane, segment: Array) -> Lane:
    return lanes._replace(problem=each_lane(_Tilted.at, lanes.problem, segment))


def _runs(inner: Any) -> Run:
    """A task's state is the runs, or starts with them."""
    return inner if isinstance(inner, Run) else inner[0]


def _with_runs(inner: Any, runs: Run) -> Any:
    return runs if isinstance(inner, Run) else type(inner)(runs, *inner[1:])


def _totals(inner: Any) -> Array:
    stats = _runs(inner).stats
    return jnp.stack([as_float(stats.pulls), stats.sums], axis=1)
