"""The quantities whose expectations can be differentiated."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit.core.arguments import count
from jaxbandit.core.arms import one_hot
from jaxbandit.core.arrays import Array, as_float, float_dtype, namespace
from jaxbandit.core.cautions import expecting_nans
from jaxbandit.core.lanes import map_own
from jaxbandit.core.pytree import declares, with_fields
from jaxbandit.core.targets import full_precision
from jaxbandit.engine.batch import Batch, Options
from jaxbandit.engine.tasks import scores
from jaxbandit.environments import Problem
from jaxbandit.families import Family, Gaussian
from jaxbandit.families.base import gaps
from jaxbandit.families.batching import checked_problem
from jaxbandit.gradients.fields import Records
from jaxbandit.gradients.replay import replayed_change
from jaxbandit.gradients.second_pass import Moves, Outcomes
from jaxbandit.policies.base import Policy, checked_policy
from jaxbandit.results.base import warn_of_invalid_runs
from jaxbandit.results.estimate import average
from jaxbandit.results.regret import played_stats
from jaxbandit.simulation.identify import identify
from jaxbandit.simulation.run import run
from jaxbandit.simulation.simulate import simulate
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


@dataclasses.dataclass(frozen=True)
class Objective:
    """A number from each run, and the arguments that are never traced."""

    statistic: Callable[..., Array] | None
    options: dict[str, Any]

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

    def _batch(self, inputs: Inputs, runs: int) -> Batch:
        """The call's own batch, with another number of runs."""
        raise NotImplementedError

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
        is_causal, horizon = self.statistic is None, count("horizon", self.options["horizon"])
        outcomes = Outcomes(
            runs.outcomes, 1.0 if is_causal else self._slopes(inputs, runs), horizon
        )
        return replayed_change(functools.partial(self._batch, inputs), outcomes, moves, is_causal)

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

    def _simulate(self, inputs: Inputs) -> Any:
        problem, policy, options, _ = inputs
        return simulate(problem, policy, record=1, **options, **self.options)

    def _batch(self, inputs: Inputs, runs: int) -> Batch:
        options, others = Options.taken_from(inputs.options | self.options)
        horizon = count("horizon", others["horizon"])
        return Batch(*inputs.records, options._replace(runs=runs), horizon=horizon)

    def _slopes(self, inputs: Inputs, runs: Runs) -> Array:
        return jnp.vectorize(jax.grad(functools.partial(self._measure, inputs)))(runs.plain)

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
        return runs, gradient + _through_the_gaps(
            out.problem, out.pulls, self._slopes(inputs, runs)
        )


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

    def _batch(self, inputs: Inputs, runs: int) -> Batch:
        options, others = Options.taken_from(inputs.options | self.options)
        return Batch(
            *inputs.records,
            options._replace(runs=runs),
            horizon=count("max_rounds", others["max_rounds"]),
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
    return scores.regret_slope(problem, jnp.mean(slopes[..., None] * pulls, axis=-2))


def _ignores_shifts(problem: Family, policy: Policy) -> bool:
    assumed = problem if policy.family is None else policy.family
    return type(problem) is type(assumed) is Gaussian and declares(policy, "shift_invariant")


@jax.jit
def _best_arm_by_shift(means: Array, gradient: Array) -> Array:
    """The components add up to 0, so the noisiest follows from the others."""
    best = one_hot(jnp.argmax(means, axis=-1, keepdims=True), gradient.shape[-1])
    inferred = -jnp.sum(jnp.where(best, 0, gradient), axis=-1, keepdims=True)
    return jnp.where(best & ~jnp.isnan(inferred), inferred, gradient)
