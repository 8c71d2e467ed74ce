"""w* and T* for any pairs, by a multiplicative ascent of the dual problem.

With N = T w, the game is to minimise Σ N subject to 1/c ≤ 1 for each pair's cost c. Near any N,
1/c is α/N_a + β/N_b, exactly so for Gaussian arms. Multipliers λ then give N_a = √(Σ λ α) over the
arm's pairs, and multiplying each λ by 1/c² raises the dual.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import COUNT, every, float_dtype, largest, total
from jaxbandit.core.records import Record
from jaxbandit.families.base import Family
from jaxbandit.solvers.likelihood import pair_costs
from jaxbandit.solvers.pairs import Pairs, listed, sides, summed_by_arm
from jaxbandit.solvers.questions import Question, claims

# The share of the multipliers that is spread evenly, from which a pair that comes to matter grows.
_FLOOR_IN_A_RUN, _FLOOR = 1e-4, 1e-14
_STEPS_A_FIT = 64
# Nearly slack pairs are slow without momentum. Without a limit, one that revives overshoots.
_MOMENTUM, _MOST_MOMENTUM = 0.95, 0.1


class Game(Record):
    problem: Family
    question: Question
    tolerance: float | None = None

    @property
    def arms(self) -> int:
        return self.problem.arms

    @property
    def pairs(self) -> Pairs:
        return claims(self.question, self.problem.means, jnp.zeros(self.arms, COUNT))


class Play(NamedTuple):
    """Both sum to 1."""

    weights: Array  # [K]
    multipliers: Array  # one for each pair


class _Fit(NamedTuple):
    """α/w_a and β/w_b at the weights w, scaled so that the largest 1/c is 1."""

    own: Array
    other: Array


def even_play(pairs: Pairs, arms: int) -> Play:
    shapes = (arms,), pairs.shape
    return Play(*(jnp.full(shape, 1 / np.prod(shape), float_dtype()) for shape in shapes))


def improve_play(
    family: Family, means: Array, pairs: Pairs, play: Play, tolerance: Array | None
) -> Play:
    """One step towards w*(means); even where w* is not defined."""
    fit = _fitted(family, means, pairs, play.weights, tolerance)
    grown = play.multipliers * (fit.own + fit.other) ** 2
    return _or_even(pairs, _response(pairs, fit, play.weights, grown, _FLOOR_IN_A_RUN))


def refit(family: Family, means: Array, pairs: Pairs, play: Play, tolerance: Array | None) -> Play:
    """One fit, and many steps on it, which need no divergence and so are cheap."""
    fit = _fitted(family, means, pairs, play.weights, tolerance)

    def step(_: Array, loop: tuple) -> tuple:
        now, pace = loop
        own, other = sides(pairs, play.weights / now.weights, 0.0)
        loads = fit.own * own + fit.other * other
        loads = loads / jnp.sum(now.multipliers * loads)
        kept = jnp.clip(_MOMENTUM * pace, -_MOST_MOMENTUM, _MOST_MOMENTUM)
        pace = 2 * jnp.log(jnp.clip(loads, 1e-3, 1e3)) + kept
        return _response(pairs, fit, play.weights, now.multipliers * jnp.exp(pace), _FLOOR), pace

    start = _response(pairs, fit, play.weights, play.multipliers, _FLOOR), 0 * play.multipliers
    return _or_even(pairs, jax.lax.fori_loop(0, _STEPS_A_FIT, step, start)[0])


def solution(game: Game) -> tuple[Array, Array, Array, Array]:
    """w*, T*, the relative gap between the primal and dual values, and whether a pair ties."""
    play = _optimal_play(game)
    time, loads = _time(game, play), _loads(*jax.lax.stop_gradient((game, play.weights)))
    worst = jnp.max(loads)
    residual = jnp.abs(1 - jax.lax.stop_gradient(time) / jnp.where(worst > 0, worst, 1))
    return play.weights, time, jnp.where(worst > 0, residual, 0), worst == jnp.inf


def _fitted(
    family: Family, means: Array, pairs: Pairs, weights: Array, tolerance: Array | None
) -> _Fit:
    costs, own, other = pair_costs(family, means, weights, pairs, tolerance)
    inverse = 1 / costs
    scale, matters = inverse * (1 / largest(listed(pairs, inverse))), inverse != 0
    return _Fit(*(jnp.where(matters, term * inverse * scale, 0) for term in (own, other)))


def _response(pairs: Pairs, fit: _Fit, fitted_at: Array, grown: Array, floor: float) -> Play:
    """The best weights against these multipliers."""
    multipliers = jnp.maximum(grown * (1 / jnp.sum(grown)), floor / grown.size)
    flows = summed_by_arm(pairs, multipliers * fit.own, multipliers * fit.other, len(fitted_at))
    weights = jnp.sqrt(fitted_at * flows)
    # An arm that no pair needs must still have a weight to divide by.
    return Play(jnp.maximum(weights * (1 / total(weights)), 1e-12), multipliers)


def _or_even(pairs: Pairs, play: Play) -> Play:
    is_sound, even = every(play.weights > 0), even_play(pairs, len(play.weights))
    return Play(*(jnp.where(is_sound, new, default) for new, default in zip(play, even)))


def _loads(game: Game, pulls: Array) -> Array:
    """1/c for each pair."""
    problem, pairs = game.problem, game.pairs
    return 1 / pair_costs(problem.family, problem.means, pulls, pairs, game.tolerance)[0]


@jax.custom_jvp
def _optimal_play(game: Game) -> Play:
    problem, pairs = game.problem, game.pairs
    return jax.lax.fori_loop(
        0,
        16 if float_dtype() == np.float32 else 128,
        lambda _, play: refit(problem.family, problem.means, pairs, play, game.tolerance),
        even_play(pairs, game.arms),
    )


@_optimal_play.defjvp
def _optimal_play_jvp(primals: tuple, tangents: tuple) -> tuple[Play, Play]:
    """The implicit function theorem, with a stiff spring in place of each binding constraint."""
    (game,) = primals
    play = weights, multipliers = _optimal_play(game)
    time, stiffness = _time(game, play), np.finfo(float_dtype()).eps ** -0.5

    def conditions(game: Game, growth: Array) -> tuple[Array, Array]:
        """The Lagrangian's slope in each log-weight, and the loads."""
        problem, pairs, pulls = game.problem, game.pairs, weights * jnp.exp(growth)
        costs, *terms = pair_costs(problem.family, problem.means, pulls, pairs, game.tolerance)
        loads = 1 / (costs * time)
        held = multipliers * (1 + stiffness * (loads - jax.lax.stop_gradient(loads)))
        # By the envelope theorem, a cost's slope in an arm's log-weight is that arm's term.
        own, other = (held * loads / costs * jnp.where(loads != 0, x, 0) for x in terms)
        return pulls - summed_by_arm(pairs, own, other, game.arms), loads

    unmoved = jnp.zeros_like(weights)
    _, (moved, loads_moved) = jax.jvp(lambda game: conditions(game, unmoved), primals, tangents)
    curvature, load_slopes = jax.jacfwd(conditions, 1)(game, unmoved)
    units = jax.lax.rsqrt(jnp.diagonal(curvature))
    growth = -units * jnp.linalg.solve(curvature * units * units[:, None], units * moved)
    stretch = stiffness * (loads_moved + jnp.sum(load_slopes * growth, axis=-1))
    return play, Play(*(x * (y - jnp.sum(x * y)) for x, y in zip(play, (growth, stretch))))


def _dual_value(game: Game, play: Play) -> Array:
    return jnp.sum(play.multipliers * _loads(game, play.weights))


@jax.custom_jvp
def _time(game: Game, play: Play) -> Array:
    return _dual_value(game, play)


@_time.defjvp
def _time_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """By the envelope theorem, the play does not move the value to first order."""
    game, play = primals
    return jax.jvp(lambda game: _dual_value(game, play), (game,), tangents[:1])
