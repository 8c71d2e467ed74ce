"""The derivative rule of a mean over runs: it simulates, and scales the tangents by an estimate."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import along, as_float, is_moving, is_traced
from jaxbandit.core.errors import expecting_nans
from jaxbandit.engine.batch import differentiable_once
from jaxbandit.engine.user_code import Usage
from jaxbandit.environments.base import means_at
from jaxbandit.gradients import rare_rewards
from jaxbandit.gradients.differences import Differences, central_differences, report
from jaxbandit.gradients.fields import MEANS, fields_of, in_problem, with_leaves
from jaxbandit.gradients.jumps import paths_through
from jaxbandit.gradients.linear import change_along
from jaxbandit.gradients.methods import Estimator, Methods, estimator_for
from jaxbandit.gradients.numbers import is_inside
from jaxbandit.gradients.objectives import Inputs, Objective, Runs, difference
from jaxbandit.gradients.search import Verdict
from jaxbandit.results.estimate import average

# Of the choices that an argument beside its edge allows, in all the runs, for it to have a score.
_FEWEST_DRAWS = 16
# The rare rewards that all the runs together should draw at one pull, for a mean to have a score.
_FEWEST_REWARDS = 0.5


def expectation(objective: Objective, inputs: Inputs, scored: Methods, how: Differences) -> Array:
    """The mean outcome. The rule belongs here: on single runs it would give wrong gradients."""
    if not is_traced(inputs):
        return _mean(objective.runs(inputs))
    objective, closed_over = objective.explicit()
    return _expectation(objective, scored, how, inputs._replace(closed_over=closed_over))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _expectation(objective: Objective, scored: Methods, how: Differences, inputs: Inputs) -> Array:
    return _mean(objective.runs(inputs))


@expecting_nans()
def _estimate(
    objective: Objective, scored: Methods, how: Differences, primals: tuple, tangents: tuple
) -> tuple[Array, Array]:
    inputs, (tangent,) = differentiable_once(primals[0]), tangents
    for name, option in tangent.options.items():
        if any(map(is_moving, jax.tree.leaves(option))):
            raise TypeError(
                f"there is no derivative in the {name}: give a batch of them, and compare"
            )
    records, fields = inputs.records, fields_of(inputs.records)
    served: dict[Estimator, dict[int, Array]] = {estimator: {} for estimator in Estimator}
    lanes = functools.cache(functools.partial(objective.first_lane, inputs))
    for place, move in enumerate(jax.tree.leaves(tangent.records)):
        if is_moving(move):
            served[estimator_for(records, place, scored, lanes)][place] = move

    slopes = {}
    if served[Estimator.TOTALS]:
        runs, slopes[MEANS] = objective.scored_runs(inputs)
        slopes[MEANS] = _with_rare_means(objective, inputs, runs, slopes[MEANS], how)
    else:
        runs = objective.runs(inputs)
    if places := list(served[Estimator.DIFFERENCES]):
        slopes |= central_differences(objective, inputs, runs, places, how)
    value = _mean(runs)
    changes = [
        change_along(value, slopes[place], fields[place].listed(move))
        for place, move in (served[Estimator.TOTALS] | served[Estimator.DIFFERENCES]).items()
    ]
    if moves := served[Estimator.REPLAY]:
        moves = {
            place: _where_scored(objective, inputs, runs, place, move, how)
            for place, move in moves.items()
        }
        changes.append(objective.replayed_change(inputs, runs, moves))
        changes += _through_rare_rewards(objective, inputs, runs, moves)
    for place, move in served[Estimator.NONE].items():
        report([fields[place].name], np.array([Verdict.JUMPS]), how)
        changes.append(change_along(value, jnp.full(move.size, jnp.nan), move.reshape(-1)))
    changes += _through_the_statistic(objective, inputs, runs, tangent.closed_over)
    return value, sum(changes[1:], changes[0]) if changes else jnp.zeros_like(value)


@functools.partial(_expectation.defjvp, symbolic_zeros=True)
def _with_one_trace(*arguments: Any) -> tuple[Array, Array]:
    """One trace of the user's code serves all of a gradient's passes."""
    inputs = arguments[-2][0]
    with Usage.of_call(inputs.problem, inputs.policy, inputs.options).followed():
        return _estimate(*arguments)


def _where_scored(
    objective: Objective, inputs: Inputs, runs: Runs, place: int, move: Array, how: Differences
) -> Array:
    """At or beside an edge, such as ε = 0, a move gives chances to arms that no run has drawn."""
    field = fields_of(inputs.records)[place]
    if in_problem(inputs.records, place) or field.axes is None:
        return move
    choices = as_float(runs.pulls).sum(axis=(-2, -1)).min()
    inside = is_inside(inputs.records, place, jnp.minimum(_FEWEST_DRAWS / choices, 2.0**-7))
    report([field.name], jnp.where(inside, Verdict.SOUND, Verdict.AT_EDGE), how)
    return move * jnp.where(inside, 1, jnp.nan)


def _with_rare_means(
    objective: Objective, inputs: Inputs, runs: Runs, slopes: Array, how: Differences
) -> Array:
    """The scores' slopes, replaced for the arms whose score rests on a rare reward."""
    least = objective.least_odds(inputs)
    if not rare_rewards.may_have_rare_rewards(inputs.problem, least):
        return slopes
    if is_traced(inputs.problem) and not how.for_descent:
        # Compiling the altered runs would double the first call of every such gradient.
        least = min(least, _FEWEST_REWARDS / runs.outcomes.shape[-1])
        return jnp.where(rare_rewards.is_rare(inputs.problem, least), jnp.nan, slopes)
    rare = rare_rewards.is_rare(inputs.problem, least)

    def replaced(slopes: Array) -> Array:
        alteration, weights, _ = _picked(objective, inputs, runs)
        found = _altered_slopes(objective, inputs, runs, alteration, weights).sum(axis=-2)
        return jnp.where(rare, found + objective.direct_slopes(inputs, runs), slopes)

    return _if(rare.any(), replaced, slopes)


def _through_rare_rewards(objective: Objective, inputs: Inputs, runs: Runs, moves: dict) -> list:
    """What the replay of an environment leaves out."""
    problem, fields = inputs.problem, fields_of(inputs.records)
    moves = {place: move for place, move in moves.items() if in_problem(inputs.records, place)}
    if not moves or not rare_rewards.may_have_rare_rewards(problem, objective.least_odds(inputs)):
        return []
    alteration, weights, rounds = _picked(objective, inputs, runs)
    slopes = _if(
        (alteration.arm >= 0).any(),
        lambda _: _altered_slopes(objective, inputs, runs, alteration, weights),
        jnp.zeros(runs.pulls.shape, weights.dtype),
    )
    if not is_traced(slopes) and not np.any(slopes):
        return []
    point = {place: fields[place].value for place in moves}
    _, moved = jax.jvp(lambda x: means_at(with_leaves(problem, x), rounds), (point,), (moves,))
    return [change_along(_mean(runs), *(x.reshape(*x.shape[:-2], -1) for x in (slopes, moved)))]


def _picked(objective: Objective, inputs: Inputs, runs: Runs) -> tuple:
    options = inputs.options | objective.options
    numbering = options["seed"], options["first_run"]
    least = objective.least_odds(inputs)
    return rare_rewards.picked(inputs.problem, runs.pulls, *numbering, objective.rounds, least)


def _altered_slopes(
    objective: Objective, inputs: Inputs, runs: Runs, alteration: Any, weights: Array
) -> Array:
    """[*batch, runs, K]: each run's part in the slopes."""
    change = difference(objective.altered_outcomes(inputs, alteration), runs.outcomes)
    return along(change[..., None] / change.shape[-1], weights)


def _if(holds: Array, function: Callable[[Array], Array], x: Array) -> Array:
    """A loop in place of a branch, of which an outer vmap would always take both sides."""
    if not is_traced(holds):
        return function(x) if holds else x

    def once(state: tuple) -> tuple:
        # Without the branch, XLA would move the work out of the loop.
        return ~state[0], jax.lax.cond(state[0], function, lambda x: x, state[1])

    return jax.lax.while_loop(lambda state: state[0], once, (holds, x))[1]


def _through_the_statistic(
    objective: Objective, inputs: Inputs, runs: Runs, tangents: tuple
) -> list:
    """The statistic's own variables leave the runs as they are, so they need no score."""
    moves = {place: tangent for place, tangent in enumerate(tangents) if is_moving(tangent)}
    if not moves:
        return []
    values = dict(enumerate(inputs.closed_over))

    def mean(moved: dict) -> Array:
        closed_over = tuple((values | moved).values())
        return objective.remeasured(inputs._replace(closed_over=closed_over), runs)

    def trend(place: int) -> Array:
        flat = values[place].reshape(-1)

        def slope(entry: Array) -> Array:
            def moved(x: Array) -> Array:
                return mean({place: flat.at[entry].set(x).reshape(values[place].shape)})

            return objective.trend(moved, flat[entry])

        slopes = jnp.moveaxis(jax.lax.map(slope, jnp.arange(len(flat))), 0, -1)
        return change_along(_mean(runs), slopes, moves[place].reshape(-1))

    jumping = paths_through(lambda x: mean(dict(enumerate(x))), inputs.closed_over).jumping
    changes = [trend(place) for place in moves if place in jumping]
    if smooth := {place: move for place, move in moves.items() if place not in jumping}:
        changes.append(jax.jvp(mean, ({place: values[place] for place in smooth},), (smooth,))[1])
    return changes


def _mean(runs: Runs) -> Array:
    return average(runs.outcomes, True, -1).value
