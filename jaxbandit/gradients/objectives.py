"""What is averaged over runs: regret or a stopping time, or a statistic of either."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandit.core.arguments import one_of, real_array, require, risks, round_count
from jaxbandit.core.arrays import along, as_float, float_dtype, is_traced, linear_along, namespace
from jaxbandit.core.errors import expecting_nans
from jaxbandit.core.options import Options
from jaxbandit.core.platforms import full_precision
from jaxbandit.core.precision import present_precision
from jaxbandit.engine.batch import Batch
from jaxbandit.engine.leaps.base import Job
from jaxbandit.engine.leaps.choice import leaps_for
from jaxbandit.environments.changing import checked_any_problem
from jaxbandit.families.base import Family, checked_problem, gaps
from jaxbandit.gradients.fields import Moves, Records, paths_through, with_leaves
from jaxbandit.identification.strategy import checked_strategy
from jaxbandit.policies.policy import checked_policy
from jaxbandit.results.estimate import average
from jaxbandit.results.simulated import played_stats
from jaxbandit.simulation.api import identify, simulate
from jaxbandit.solvers.questions import checked_tolerance, question_for

# The options that keep more of a run than its outcome.
NOT_AVERAGED = ("record", "trace", "probabilities", "observe", "variances")
_OWN_OPTIONS = ("statistic", "method", "policy_method", "step")


class Runs(NamedTuple):
    """[*batch, runs] or [*batch, runs, K]. A list of risks puts its axis before the batch's."""

    outcomes: Array  # NaN for a run that is invalid or capped
    pulls: Array
    plain: Array  # the regret or the stopping time, before any statistic
    draws: Array  # the pulls whose rewards were drawn, which end at a commitment
    means: Array  # of those rewards

    @property
    def mean(self) -> Array:
        return average(self.outcomes, True, -1).value


@dataclasses.dataclass(frozen=True, eq=False)
class Objective:
    """One call of `expected_regret` or `expected_stopping_time`."""

    problem: Any
    policy: Any
    arguments: dict[str, Any]  # the keywords of `simulate` or `identify`
    statistic: Any = None  # a function of a run's regret or stopping time
    method: str | None = None
    policy_method: str = "differences"
    step: float = 0.1
    closed_over: tuple = ()  # further arguments of the statistic
    # An optimiser averages over its steps, so it can use a slope that is mostly noise.
    for_descent: bool = False
    precision: Callable = dataclasses.field(default_factory=present_precision)

    @classmethod
    def of(cls, problem: Any, policy: Any, **arguments: Any) -> Self:
        """From the arguments of that call, checked."""
        own = {name: arguments.pop(name) for name in _OWN_OPTIONS if name in arguments}
        if "horizon" in arguments:
            problem, policy = checked_any_problem(problem), checked_policy(policy)
        else:
            problem, policy = checked_problem(problem), checked_strategy(policy)
            arguments["delta"] = risks(arguments["delta"])
        given = cls(problem, policy, arguments, **own)
        if given.statistic is not None and not callable(given.statistic):
            raise TypeError(f"statistic must be a function of one number, got {given.statistic!r}")
        if given.method is not None:
            one_of("method", given.method, ("score", "differences"))
        one_of("policy_method", given.policy_method, ("score", "differences"))
        step = real_array("step", given.step)
        if is_traced(step) or step.ndim:
            raise TypeError("step must be one concrete number")
        require((step > 0) & (step < 1), "step must lie strictly between 0 and 1", step)
        return given.replace(step=float(step))

    @property
    def is_regret(self) -> bool:
        return "horizon" in self.arguments

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @property
    def records(self) -> Records:
        return self.problem, self.policy

    @property
    def inputs(self) -> tuple[Records, dict[str, Any], tuple]:
        """What may be traced. Concrete arguments stay out, since jit would make tracers of them."""
        traced = {name: x for name, x in self.arguments.items() if is_traced(x)}
        return self.records, traced, self.closed_over

    def with_inputs(self, inputs: tuple) -> Self:
        (problem, policy), traced, closed_over = inputs
        changes = {"arguments": self.arguments | traced, "closed_over": closed_over}
        return self.replace(problem=problem, policy=policy, **changes)

    @property
    def options(self) -> Options:
        return Options.among(self.arguments)

    @property
    def rounds(self) -> int:
        """The most that a run may play."""
        if self.is_regret:
            return round_count("horizon", self.arguments["horizon"])
        return round_count("max_rounds", self.options.max_rounds)

    @property
    def leaps(self) -> bool:
        question = self.arguments.get("question")
        job = Job(*self.records, self.options, self.rounds, not self.is_regret, question)
        return leaps_for(job)[0] is not None

    def round_by_round(self, obstacle: str) -> Self:
        """With no leap before a commitment. Its batch refuses `leap=True`, and a job of days."""
        if not self.leaps:
            return self
        return self.replace(arguments=self.arguments | {"_needs_rounds": obstacle})

    def batch(self, runs: int, kind: type[Batch] = Batch) -> Any:
        """That of the call, with another number of runs."""
        options, asked = self.options.replace(runs=runs), dict[str, Any]()
        if not self.is_regret:
            asked["risks"] = self.arguments["delta"][..., None]
            asked["tolerance"] = checked_tolerance(options.tolerance)
            asked["question"] = question_for(self.problem, self.arguments.get("question"))
        return kind(*self.records, options, horizon=self.rounds, **asked)

    def simulated(self, judged_on: Any = None) -> Runs:
        """Regret is counted with the gaps of `judged_on`, if those are given and fixed."""
        if self.is_regret:
            out = simulate(*self.records, record=1, **self.arguments)
            is_judged = isinstance(judged_on, Family)
            regret: Any = regret_of(judged_on, out.pulls) if is_judged else out.regret[..., 0]
            return Runs(self.outcomes(regret, out.valid), out.pulls, regret, *played_stats(out))
        found = identify(self.problem, self.policy, **self.arguments)
        time, pulls = found.stopping_time, found.pulls
        runs = Runs(self.outcomes(time, found.stopped), pulls, time, pulls, found.means)
        if self.arguments["delta"].ndim:
            runs = Runs(*(jnp.moveaxis(x, len(found.batch_shape) + 1, 0) for x in runs))
        return runs

    def outcomes(self, values: Any, valid: ArrayLike = True) -> Array:
        """The statistic of each regret or stopping time, if there is one."""
        if self.statistic is not None:
            values = jnp.vectorize(self._statistic)(as_float(values))
        xp = namespace(values, valid)
        with expecting_nans():
            return xp.where(valid, xp.asarray(values, float_dtype()), np.nan)

    @full_precision()
    def _statistic(self, value: Array) -> Array:
        found = as_float(self.statistic(value, *self.closed_over))
        if found.shape:
            raise ValueError(f"statistic must give one number for a run, got {found.shape}")
        return found

    @full_precision()
    def closure_converted(self) -> Self:
        """With the traced values that the statistic closes over turned into its arguments."""
        # A new function each time: the conversion is cached, and a global may have changed.
        statistic, values = jax.closure_convert(functools.partial(self.statistic), as_float(0))
        return self.replace(statistic=statistic, closed_over=tuple(values))

    def slopes_in_regret(self, runs: Runs) -> ArrayLike:
        """Of each run's outcome, with its pulls as they are."""
        if self.statistic is None or not self.is_regret:
            return float(self.is_regret)
        if not paths_through(self._statistic, as_float(0)).jumping:
            return jnp.vectorize(jax.grad(self._statistic))(runs.plain)
        return jnp.where(runs.plain == 0, 0, self._trend(self.outcomes, runs.plain))

    def changes_in_statistic(self, runs: Runs, moves: Moves) -> Iterator[Array]:
        """Of the mean outcome, along moves of `closed_over`. They change no run: no score."""
        values = {place: jnp.asarray(self.closed_over[place]) for place in moves}

        def mean(moved: Moves) -> Array:
            other = self.replace(closed_over=with_leaves(self.closed_over, moved))
            return average(other.outcomes(runs.plain), ~jnp.isnan(runs.outcomes), -1).value

        def trend(place: int, i: Array) -> Array:
            flat, shape = values[place].ravel(), values[place].shape
            return self._trend(lambda x: mean({place: flat.at[i].set(x).reshape(shape)}), flat[i])

        places = sorted(values)  # the order of a dict's leaves
        for place in [places[i] for i in sorted(paths_through(mean, values).jumping)]:
            slopes = jax.lax.map(functools.partial(trend, place), jnp.arange(values[place].size))
            yield change_along(runs.mean, jnp.moveaxis(slopes, 0, -1), moves[place].ravel())
            del values[place]
        if values:
            smooth, shape = {place: moves[place] for place in values}, runs.outcomes.shape[:-1]
            yield in_this_precision(lambda x: jax.jvp(mean, (values,), (x,))[1], smooth, shape)

    def _trend(self, function: Callable[[Array], Array], x: Array) -> Array:
        """The slope of a function that jumps. At 0 no step has a scale, so a jump gives NaN."""
        reach = jnp.maximum(self.step * jnp.abs(x), np.finfo(float_dtype()).eps * (x == 0))
        change = function(x + reach) - function(x - reach)
        with expecting_nans():
            return along(jnp.where(x == 0, jnp.nan, 0.5 / reach), change)


@jax.jit
def regret_of(problem: Family, pulls: Array) -> Array:
    """Σ gap × pulls, of pulls [*batch, runs, K]."""
    return jnp.sum(gaps(problem)[..., None, :] * as_float(pulls), axis=-1)


def difference(after: Array, before: Array) -> Array:
    """Of outcomes, in which rounding alone counts as no change."""
    is_same = jnp.abs(after - before) <= 4 * np.finfo(float_dtype()).eps * jnp.abs(before)
    return jnp.where(is_same, 0, after - before)


def linear_map(forward: Callable, transpose: Callable, moves: Any, shape: tuple) -> Array:
    """`forward(moves)`, of this shape. JAX takes a linear solver's transpose on trust."""
    # A solver's matrix is square, so each side gets a part that stands for the other.
    unused = jnp.broadcast_to(as_float(jax.tree.leaves(moves)[0].sum()), shape)
    return jax.lax.custom_linear_solve(
        lambda x: x,  # only second derivatives would read this, and they are refused
        (moves, unused),
        lambda _, x: (jax.tree.map(jnp.zeros_like, x[0]), forward(x[0])),
        lambda _, x: (transpose(x[1]), jnp.zeros_like(x[1])),
    )[1]


def in_this_precision(linear: Callable, moves: Moves, shape: tuple) -> Array:
    """`linear(moves)`, transposed now. Once a call in float64 has returned, JAX could not."""
    if float_dtype() == np.float32:
        return linear(moves)

    @jax.jit  # JAX 0.7 would round the numbers that pass between separate operations
    def whole(moves: Moves) -> Array:
        return linear_map(linear, lambda y: jax.linear_transpose(linear, moves)(y)[0], moves, shape)

    return whole(moves)


@jax.jit
def change_along(value: Array, slopes: Array, moves: Array) -> Array:
    """Σ slope × move over the last axis; NaN where `value` is."""
    slopes = jnp.where(jnp.isnan(value)[..., None], jnp.nan, slopes)
    return linear_along(slopes, moves).sum(axis=-1)
