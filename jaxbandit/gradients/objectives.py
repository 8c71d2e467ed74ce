"""The quantities whose expectations can be differentiated."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arguments import count
from jaxbandit.core.arrays import COUNT, along, as_float, float_dtype, is_traced, namespace, one_hot
from jaxbandit.core.errors import expecting_nans
from jaxbandit.core.lanes import map_own
from jaxbandit.core.options import Options
from jaxbandit.core.platforms import full_precision
from jaxbandit.core.records import declares, with_fields
from jaxbandit.engine import scores
from jaxbandit.engine.batch import Batch
from jaxbandit.engine.execute import run
from jaxbandit.engine.round import Lane
from jaxbandit.engine.tasks import RegretTask, StoppingTask, Task
from jaxbandit.environments.base import Problem, last_arms
from jaxbandit.families.base import Family, broadcast_fields, checked_problem, gaps
from jaxbandit.families.builtin import Gaussian
from jaxbandit.gradients.fields import Records
from jaxbandit.gradients.jumps import paths_through
from jaxbandit.gradients.rare_rewards import Alteration, AlteredBatch, least_odds
from jaxbandit.gradients.replay import replayed_change
from jaxbandit.gradients.second_pass import Moves, Outcomes
from jaxbandit.policies.policy import Policy, checked_policy
from jaxbandit.results.estimate import average
from jaxbandit.results.lock_ins import LockIn, Seen, least_error, lock_in
from jaxbandit.results.simulated import played_stats
from jaxbandit.results.warnings import warn_of_invalid_runs
from jaxbandit.simulation.api import identify, simulate
from jaxbandit.solvers.questions import checked_tolerance, question_for
from jaxbandit.user_code.compiled import jit


class Inputs(NamedTuple):
    """The arguments that may be traced."""

    problem: Any
    policy: Any
    options: dict[str, Any]
    closed_over: tuple = ()  # further arguments of the statistic

    @property
    def records(self) -> Records:
        return self.problem, self.policy


class Runs(NamedTuple):
    outcomes: Array  # [*batch, runs]: NaN for a run that is invalid or capped
    pulls: Array  # [*batch, runs, K]
    means: Array  # [*batch, runs, K]: empirical, over the rounds that were played
    plain: Array  # [*batch, runs]: the regret or the stopping time, before any statistic


class LockIns(NamedTuple):
    """How a policy can lock in, on which arms, and until when."""

    how: LockIn
    arms: Family
    horizon: Array  # [1]

    def least_error(self, mean: Array, runs: float, pooled: bool = False) -> Array:
        """That of `simulate`, for so many runs on each instance."""
        (how, arms, horizon), shape = self, self.arms.batch_shape
        if pooled:
            how, arms = map_own(lambda x: x.reshape(-1, *x.shape[len(shape) :]), (how, arms))
            runs *= math.prod(shape)
        none = np.zeros(mean.shape, mean.dtype)
        bound: Any = _compiled_least_error if is_traced(self, mean) else least_error
        seen = Seen(mean[..., None], none, none)
        return bound(how, arms, horizon, seen, runs=runs, pooled=pooled)[..., 0]

    def apart(self) -> list["LockIns"]:
        """On the first arms and on the last, if they change."""
        how = self.how._replace(first_arms=None)
        return [LockIns(how, x, self.horizon) for x in (self.how.first_arms, self.arms) if x]


_compiled_least_error = jit(least_error, static_argnames="pooled")


@dataclasses.dataclass(frozen=True)
class Objective:
    """A number from each run, and the arguments that are never traced."""

    statistic: Callable[..., Array] | None
    options: dict[str, Any]
    step: float = 0.1  # over which a statistic that jumps has its trend

    def __post_init__(self) -> None:
        if self.statistic is not None and not callable(self.statistic):
            raise TypeError(f"statistic must be a function of one number, got {self.statistic!r}")

    def runs(self, inputs: Inputs, judged_on: Problem | None = None) -> Runs:
        """Regret is counted with the gaps of `judged_on`, if those are given and fixed."""
        raise NotImplementedError

    def scored_runs(self, inputs: Inputs) -> tuple[Runs, Array]:
        """The runs, and an unbiased estimate of their mean outcome's gradient: [*batch, K]."""
        raise NotImplementedError

    def replayed_change(self, inputs: Inputs, runs: Runs, moves: Moves) -> Array:
        """The change in the mean outcome, by the scores of a second pass over `runs`."""
        raise NotImplementedError

    def altered_outcomes(self, inputs: Inputs, alterations: Alteration) -> Array:
        """The outcomes of the same runs, with one reward of each altered."""
        raise NotImplementedError

    def direct_slopes(self, inputs: Inputs, runs: Runs) -> Array:
        """The mean outcome's slopes in the means, with the pulls as they are: [*batch, K]."""
        return 0.0

    @property
    def rounds(self) -> int:
        """The most that a run may play."""
        name = "horizon" if "horizon" in self.options else "max_rounds"
        return count(name, self.options[name])

    def first_lane(self, inputs: Inputs) -> Lane:
        return self._batch(inputs, 1).chunk(0, 1)

    def shape(self, inputs: Inputs) -> tuple[int, ...]:
        """Of the mean outcome."""
        return self._batch(_constant(inputs), 1).shape

    def lock_ins(self, inputs: Inputs) -> LockIns | None:
        return None

    def least_error(self, inputs: Inputs, mean: Array, runs: float, pooled: bool = False) -> Array:
        """That of the mean outcome, which lock-ins too rare for so many runs allow."""
        inputs, mean = _constant((inputs, mean))
        if (lock_ins := self.lock_ins(inputs)) is None:
            return 0.0
        xp = namespace(lock_ins, mean)
        mean = xp.asarray(mean)
        if self.statistic is None:
            return lock_ins.least_error(mean, runs, pooled)
        # The same share of runs, if each has the most regret that a run can.
        error = lock_ins.least_error(0 * mean, runs, pooled)
        worst = self.rounds * xp.asarray(gaps(lock_ins.arms)).max(None if pooled else -1)
        change = _constant(abs(self._measured(inputs, worst, True) - mean))
        with expecting_nans():
            return jnp.where(error > 0, error / jnp.asarray(worst) * change, 0)

    def least_odds(self, inputs: Inputs) -> float:
        return least_odds(count("runs", self.options["runs"]), self.rounds, inputs.problem.arms)

    def through_gaps(self, inputs: Inputs, pulls: Array, direction: Array, reach: Array) -> Array:
        """Each run's slope as the means move in `direction` and its pulls stay as they are.

        It is the average over the first axis of `pulls` and `reach`, the lengths of the moves.
        """
        return 0.0

    @full_precision()
    def explicit(self) -> tuple["Objective", tuple]:
        """With the traced values that the statistic closes over turned into its arguments."""
        if self.statistic is None:
            return self, ()
        # A new function each time: the conversion is cached, and a global may have changed.
        fresh = functools.partial(self.statistic)
        statistic, closed_over = jax.closure_convert(fresh, as_float(0))
        return dataclasses.replace(self, statistic=statistic), tuple(closed_over)

    def trend(self, function: Callable[[Array], Array], x: Array) -> Array:
        """The slope of a function that jumps. At 0 no step has a scale, so a jump gives NaN."""
        reach = jnp.maximum(self.step * jnp.abs(x), np.finfo(float_dtype()).eps * (x == 0))
        change = function(x + reach) - function(x - reach)
        with expecting_nans():
            return along(jnp.where(x == 0, jnp.nan, 0.5 / reach), change)

    def remeasured(self, inputs: Inputs, runs: Runs) -> Array:
        """The mean outcome of the same runs, with other values in the statistic."""
        return average(
            self._measured(inputs, runs.plain, True), ~jnp.isnan(runs.outcomes), -1
        ).value

    def _batch(self, inputs: Inputs, runs: int, kind: type[Batch] = Batch) -> Any:
        """The call's own batch, with another number of runs."""
        raise NotImplementedError

    def _altered(self, task: Task, inputs: Inputs, alterations: Alteration) -> Any:
        batch = self._batch(inputs, self.options["runs"], AlteredBatch).altered(alterations)
        return run(task, batch, np.array([batch.horizon], COUNT))[0]

    @full_precision()
    def _measure(self, inputs: Inputs, value: Array) -> Array:
        if self.statistic is None:
            return value
        measured = as_float(self.statistic(value, *inputs.closed_over))
        if measured.shape:
            raise ValueError(f"statistic must give one number for a run, got {measured.shape}")
        return measured

    def _measured(self, inputs: Inputs, values: Array, sound: Array) -> Array:
        if self.statistic is not None:
            values = jnp.vectorize(functools.partial(self._measure, inputs))(as_float(values))
        xp = namespace(values, sound)
        with expecting_nans():
            return xp.where(sound, xp.asarray(values, float_dtype()), np.nan)


class Regret(Objective):
    def runs(self, inputs: Inputs, judged_on: Problem | None = None) -> Runs:
        out = self._simulate(inputs)
        regret = (
            _regret(judged_on, out.pulls) if isinstance(judged_on, Family) else out.regret[..., 0]
        )
        outcomes = self._measured(inputs, regret, out.valid)
        return Runs(outcomes, out.pulls, played_stats(out)[1], regret)

    def replayed_change(self, inputs: Inputs, runs: Runs, moves: Moves) -> Array:
        slopes, is_causal = self._slopes(inputs, runs), self.statistic is None
        outcomes = Outcomes(runs.outcomes, slopes, self.rounds, self.least_odds(inputs))
        return replayed_change(functools.partial(self._batch, inputs), outcomes, moves, is_causal)

    def altered_outcomes(self, inputs: Inputs, alterations: Alteration) -> Array:
        ending, log, _ = self._altered(RegretTask(), inputs, alterations)
        return self._measured(inputs, log.regret[..., 0], ending.valid)

    def direct_slopes(self, inputs: Inputs, runs: Runs) -> Array:
        problem = broadcast_fields(inputs.problem, runs.outcomes.shape[:-1], inputs.problem.arms)
        return _through_the_gaps(problem, runs.pulls, self._slopes(inputs, runs))

    def through_gaps(self, inputs: Inputs, pulls: Array, direction: Array, reach: Array) -> Array:
        regret, slope, change = _linear_regret(inputs.problem, pulls, direction, reach)
        if self.statistic is not None:
            # A difference, since the trend of a statistic with jumps is in its jumps.
            before, after = (self._measured(inputs, x, True) for x in (regret, regret + change))
            slope = slope * (after - before) / change
        return slope.mean(axis=0)

    def scored_runs(self, inputs: Inputs) -> tuple[Runs, Array]:
        estimator = self._causal_score if self.statistic is None else self._terminal_score
        runs, gradient = estimator(inputs)
        if _ignores_shifts(inputs.problem, inputs.policy):
            gradient = _best_arm_by_shift(inputs.problem.means, gradient)
        return runs, gradient

    def lock_ins(self, inputs: Inputs) -> LockIns | None:
        batch = self._batch(_constant(inputs), 1)  # its checks have no derivative
        batch.problem = broadcast_fields(inputs.problem, batch.shape, batch.arms)
        if (how := lock_in(inputs.policy, batch)) is None:
            return None
        arms = last_arms(batch.problem, self.rounds) or batch.problem
        return LockIns(how, arms, np.array([self.rounds], COUNT))

    def _simulate(self, inputs: Inputs) -> Any:
        problem, policy, options, _ = inputs
        return simulate(problem, policy, record=1, **options, **self.options)

    def _batch(self, inputs: Inputs, runs: int, kind: type[Batch] = Batch) -> Any:
        options = Options.among(inputs.options | self.options)
        return kind(*inputs.records, options.replace(runs=runs), horizon=self.rounds)

    def _slopes(self, inputs: Inputs, runs: Runs) -> Array:
        """Of each run's outcome in its regret."""
        if self.statistic is None:
            return 1.0
        measure = functools.partial(self._measure, inputs)
        if not paths_through(measure, as_float(0)).jumping:
            return jnp.vectorize(jax.grad(measure))(runs.plain)
        return jnp.where(runs.plain == 0, 0, self.trend(jnp.vectorize(measure), runs.plain))

    def _causal_score(self, inputs: Inputs) -> tuple[Runs, Array]:
        runs = count("runs", self.options["runs"])
        group = scores.baseline_group(runs)
        # The checks are for values that were traced when the call began.
        checked = inputs._replace(
            problem=checked_problem(inputs.problem), policy=checked_policy(inputs.policy)
        )
        batch = self._batch(checked, runs + -runs % group)
        task = scores.CausalScoreTask(group=group)
        found, _ = run(task, batch, scores.checkpoints(batch.horizon))
        valid = found.valid[..., :runs]
        warn_of_invalid_runs(valid)
        regret = found.regret[..., :runs]
        outcomes = self._measured(inputs, regret, valid)
        pulls, means = found.pulls[..., :runs, :], found.means[..., :runs, :]
        # NumPy's own mean would add the runs up one by one in float32, and drift.
        return Runs(outcomes, pulls, means, regret), average(found.gradient, True, -2).value

    def _terminal_score(self, inputs: Inputs) -> tuple[Runs, Array]:
        out = self._simulate(inputs)
        regret = out.regret[..., 0]
        outcomes = self._measured(inputs, regret, out.valid)
        runs = Runs(outcomes, out.pulls, played_stats(out)[1], regret)
        gradient = _terminal_score(out.problem, *played_stats(out), outcomes)
        return runs, gradient + self.direct_slopes(inputs, runs)


class StoppingTime(Objective):
    """A list of risks puts its axis before the batch's."""

    def runs(self, inputs: Inputs, judged_on: Problem | None = None) -> Runs:
        return self._identify(inputs)[1]

    def scored_runs(self, inputs: Inputs) -> tuple[Runs, Array]:
        problem, runs = self._identify(inputs)
        return runs, _terminal_score(problem, runs.pulls, runs.means, runs.outcomes)

    def replayed_change(self, inputs: Inputs, runs: Runs, moves: Moves) -> Array:
        outcomes = Outcomes(runs.outcomes, 0.0, runs.plain)
        return replayed_change(functools.partial(self._batch, inputs), outcomes, moves, False)

    def altered_outcomes(self, inputs: Inputs, alterations: Alteration) -> Array:
        stop = self._altered(StoppingTask(), inputs, alterations)
        return self._measured(inputs, stop.stopping_time[..., 0], stop.stopped[..., 0])

    def _batch(self, inputs: Inputs, runs: int, kind: type[Batch] = Batch) -> Any:
        options = Options.among(others := inputs.options | self.options)
        return kind(
            *inputs.records,
            options.replace(runs=runs),
            horizon=self.rounds,
            risks=others["delta"][..., None],
            tolerance=checked_tolerance(others["tolerance"]),
            question=question_for(inputs.problem, others["question"]),
        )

    def _identify(self, inputs: Inputs) -> tuple[Family, Runs]:
        out = identify(inputs.problem, inputs.policy, **inputs.options, **self.options)
        outcomes = self._measured(inputs, out.stopping_time, out.stopped)
        runs = Runs(outcomes, out.pulls, out.means, out.stopping_time)
        if out.delta.ndim:
            runs = Runs(*(jnp.moveaxis(x, len(out.batch_shape) + 1, 0) for x in runs))
        return out.problem, runs


def _constant(tree: Any) -> Any:
    return jax.lax.stop_gradient(tree) if is_traced(tree) else tree


def difference(after: Array, before: Array) -> Array:
    """Of outcomes, in which rounding alone counts as no change."""
    is_same = jnp.abs(after - before) <= 4 * np.finfo(float_dtype()).eps * jnp.abs(before)
    return jnp.where(is_same, 0, after - before)


@jax.jit
def _regret(problem: Family, pulls: Array) -> Array:
    return jnp.sum(gaps(problem)[..., None, :] * as_float(pulls), axis=-1)


@jax.jit
def _linear_regret(problem: Family, pulls: Array, direction: Array, reach: Array) -> tuple:
    """Each run's regret, its exact slope, and its change over `reach`, kept clear of rounding."""
    regret, slope = jax.jvp(
        lambda means: _regret(with_fields(problem, means=means), pulls),
        (problem.means,),
        (jnp.broadcast_to(direction, problem.means.shape),),
    )
    change = slope * reach
    least = jnp.where(regret > 0, regret / 1024, 2.0**-20)
    return regret, slope, jnp.where(change < 0, -1, 1) * jnp.maximum(jnp.abs(change), least)


@jit
def _terminal_score(problem: Family, pulls: Array, means: Array, outcomes: Array) -> Array:
    batch = problem.means.ndim - 1
    by_run = map_own(lambda leaf: jnp.expand_dims(leaf, batch), problem)
    terms = scores.surprise(outcomes, -1)[..., None] * scores.score(by_run, pulls, means)
    return terms.mean(-2)


@jax.jit
def _through_the_gaps(problem: Family, pulls: Array, slopes: Array) -> Array:
    return scores.regret_slope(problem, jnp.mean(jnp.expand_dims(slopes, -1) * pulls, axis=-2))


def _ignores_shifts(problem: Family, policy: Policy) -> bool:
    assumed = problem if policy.family is None else policy.family
    return type(problem) is type(assumed) is Gaussian and declares(policy, "shift_invariant")


@jax.jit
def _best_arm_by_shift(means: Array, gradient: Array) -> Array:
    """The components add up to 0, so the noisiest follows from the others."""
    best = one_hot(jnp.argmax(means, axis=-1, keepdims=True), gradient.shape[-1])
    inferred = -jnp.sum(jnp.where(best, 0, gradient), axis=-1, keepdims=True)
    return jnp.where(best & ~jnp.isnan(inferred), inferred, gradient)
