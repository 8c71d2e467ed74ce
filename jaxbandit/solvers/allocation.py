"""The optimal weights w* and the characteristic time T* of Garivier and Kaufmann (2016).

`game` solves them for any pairs. The best arm's pairs all share one arm, which allows a direct way.
For each challenger a, with x_a = w_a / w_best, let g_a = D_1 + x_a D_a be the cost of making it
meet the best. At the optimum all g_a are equal and Σ D_1/D_a = 1.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import (
    at_arm,
    every,
    first_best,
    float_dtype,
    largest,
    smallest,
    total,
    without_slopes,
)
from jaxbandit.core.precision import precise
from jaxbandit.families.base import Family, checked_problem, per_instance
from jaxbandit.solvers.challengers import with_leader, without_leader
from jaxbandit.solvers.game import Game, solution
from jaxbandit.solvers.pair_costs import pair_divergences
from jaxbandit.solvers.questions import (
    Question,
    against_the_rest,
    as_question,
    asks_best_arm,
    checked_tolerance,
    question_for,
    suits,
)
from jaxbandit.user_code.compiled import jit

_WARM_STEPS = 2


class Allocation(NamedTuple):
    """The solution of an instance's identification game."""

    weights: Array  # [*batch, K]
    characteristic_time: Array  # [*batch]
    residual: Array  # [*batch]: the relative violation of the optimality conditions


@precise
def optimal_allocation(
    problem: Family, *, question: Question | None = None, tolerance: Any = 0
) -> Allocation:
    """w*, T* and the solver's residual. A tied pair gives uniform weights and an infinite T*.

    They are for proving the exact answer to `question`, by default the best arm, to within
    `tolerance`.
    """
    problem, tolerance = checked_problem(problem), checked_tolerance(tolerance)
    question = question_for(problem, question)
    if asks_best_arm(question) and tolerance is None:
        return _allocations(problem)
    return _game_allocations(Game(problem, as_question(question), tolerance))


def optimal_weights(
    problem: Family, *, question: Question | None = None, tolerance: Any = 0
) -> Array:
    """w*, the shares of pulls that answer `question` soonest: [*batch, K]."""
    return optimal_allocation(problem, question=question, tolerance=tolerance).weights


def characteristic_time(
    problem: Family, *, question: Question | None = None, tolerance: Any = 0
) -> Array:
    """T*, the rounds that answering `question` needs per unit of log(1/δ): [*batch].

    >>> from jaxbandit import Gaussian
    >>> round(float(characteristic_time(Gaussian([0.0, -0.5]))), 3)
    32.0
    """
    return optimal_allocation(problem, question=question, tolerance=tolerance).characteristic_time


def improve_weights(
    family: Family, means: Array, weights: Array, tolerance: Array | None = None
) -> Array:
    """One step from `weights` towards w*(means); uniform where w* is not defined."""
    leader = first_best(means)
    x = without_leader(weights, leader) / at_arm(weights, leader)
    improved = _weights(_improve(family, means, leader, x, tolerance, _WARM_STEPS), leader)
    return jnp.where(every(improved > 0), improved, 1 / len(means))


def _weights(x: Array, leader: Array) -> Array:
    return with_leader(x, leader, 1) / (1 + total(x))


def _improve(
    family: Family, means: Array, leader: Array, x: Array, tolerance: Array | None, steps: int
) -> Array:
    """Fit g_a(x) ≈ A x/(B + x), which is exact for Gaussians, and solve the fitted game."""
    pairs = against_the_rest(leader, len(means))
    first, second = pair_divergences(family, means, pairs, 1, x, tolerance)
    second = x * second
    cost = first + second
    # On the edge of a family's range, a tolerance can put the whole cost on one arm.
    over_first = 1 / jnp.maximum(first, 1e-20 * cost)
    ceiling = cost * (cost * over_first)
    b = x * jnp.maximum(second * over_first, 1e-20)
    # The common cost is min(A)/(1 + v). Working in v keeps A z − 1 exact where it is tiny.
    least = smallest(ceiling)
    offset = (ceiling - least) / least
    slope = 1 + offset

    def newton(_: Array, v: Array) -> Array:
        inverse = 1 / (offset + slope * v)
        terms = b * inverse * inverse
        f = total(terms)
        return v + (jnp.sqrt(f) - 1) * f / total(terms * (slope * inverse))

    start = largest((jnp.sqrt(b) - offset) / slope)
    v = jax.lax.fori_loop(0, steps, newton, start, unroll=steps == _WARM_STEPS)
    return b / (offset + slope * v)


@jit
def _costs(problem: Family, x: Array) -> tuple[Array, Array]:
    """D_1 and D_a."""
    pairs = against_the_rest(first_best(problem.means), problem.arms)
    return pair_divergences(problem.family, problem.means, pairs, 1, x)


def _conditions(problem: Family, x: Array) -> tuple[Array, Array]:
    """log g_a and D_1/D_a."""
    first, second = _costs(problem, x)
    return jnp.log(first + x * second), first / second


@jax.custom_jvp
def _optimal_ratios(problem: Family) -> Array:
    leader = first_best(problem.means)
    fits, steps = (14, 8) if float_dtype() == np.float32 else (32, 12)
    return jax.lax.fori_loop(
        0,
        fits,
        lambda _, x: _improve(problem.family, problem.means, leader, x, None, steps),
        jnp.ones_like(problem.means[1:]),
    )


@_optimal_ratios.defjvp
def _optimal_ratios_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Each x_a enters its own equation and one sum, so the linear system has a closed form."""
    (problem,) = primals
    x = _optimal_ratios(problem)
    first, second = _costs(problem, x)
    cost_slope = x * second / (first + x * second)
    _, (_, sum_slope) = jax.jvp(lambda x: _conditions(problem, x), (x,), (x,))
    _, (cost_moved, sum_moved) = jax.jvp(lambda p: _conditions(p, x), primals, tangents)
    weight = sum_slope / cost_slope
    common = jnp.sum(weight * cost_moved - sum_moved) / jnp.sum(weight)
    return x, x * (common - cost_moved) / cost_slope


def _multipliers(problem: Family, x: Array) -> Array:
    _, second = _costs(problem, x)
    shares = jnp.min(second) / second
    return shares / jnp.sum(shares)


def _game_value(problem: Family, x: Array, multipliers: Array) -> Array:
    first, second = _costs(problem, x)
    return jnp.sum(multipliers * (first + x * second)) / (1 + jnp.sum(x))


@jax.custom_jvp
def _time(problem: Family, x: Array) -> Array:
    return 1 / _game_value(problem, x, _multipliers(problem, x))


@_time.defjvp
def _time_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """By the envelope theorem, neither x nor the multipliers move the value to first order."""
    problem, x = primals
    time, multipliers = _time(problem, x), _multipliers(problem, x)
    _, moved = jax.jvp(lambda p: _game_value(p, x, multipliers), (problem,), tangents[:1])
    return time, -time * (time * moved)


def _allocation(problem: Family) -> Allocation:
    tied = jnp.sum(problem.means == jnp.max(problem.means)) > 1
    x = _optimal_ratios(problem)
    log_costs, ratios = _conditions(*jax.lax.stop_gradient((problem, x)))
    weights = jnp.where(tied, 1 / problem.arms, _weights(x, first_best(problem.means)))
    residual = jnp.maximum(jnp.ptp(log_costs), jnp.abs(jnp.sum(ratios) - 1))
    return _reported(problem, weights, _time(problem, x), residual, tied)


def _reported(
    problem: Family, weights: Array, time: Array, residual: Array, tied: Array
) -> Allocation:
    """With NaN for each derivative that is infinite, or that a floor in the solver hides."""
    found = [weights, jnp.where(tied, jnp.inf, time)]
    for field, is_singular in problem._singular_fields():
        found = [without_slopes(x, field, is_singular | tied) for x in found]
    return Allocation(found[0], found[1], jnp.where(tied, 0, residual))


@jit
def _allocations(problem: Family) -> Allocation:
    return per_instance(_allocation, problem)


def _game_allocation(game: Game) -> Allocation:
    found = _reported(game.problem, *solution(game))
    return Allocation(*(jnp.where(suits(game.question, game.arms), x, jnp.nan) for x in found))


@jit
def _game_allocations(game: Game) -> Allocation:
    return per_instance(_game_allocation, game)  # type: ignore[arg-type]
