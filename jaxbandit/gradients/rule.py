"""The derivative rule of a mean over runs: it simulates, and scales the tangents by an estimate."""

import functools

import jax
import jax.numpy as jnp

from jaxbandit.core.arrays import Array, is_traced
from jaxbandit.core.cautions import expecting_nans
from jaxbandit.core.derivatives import is_moving
from jaxbandit.engine.guards import differentiable_once
from jaxbandit.engine.tasks.scores import warn_of_unseen_rewards
from jaxbandit.gradients.differences import Differences, central_differences, report
from jaxbandit.gradients.fields import MEANS, Records, fields_of, in_problem
from jaxbandit.gradients.linear import change_along
from jaxbandit.gradients.methods import Estimator, Methods, estimator_for
from jaxbandit.gradients.numbers import is_inside
from jaxbandit.gradients.objectives import Inputs, Objective, Runs
from jaxbandit.gradients.search import Verdict
from jaxbandit.results.estimate import average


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
    for place, move in enumerate(jax.tree.leaves(tangent.records)):
        if is_moving(move):
            served[estimator_for(records, place, scored)][place] = move

    slopes = {}
    if served[Estimator.TOTALS]:
        runs, slopes[MEANS] = objective.scored_runs(inputs)
        warn_of_unseen_rewards(inputs.problem, runs.pulls)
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
        moves = {place: _unless_at_edge(records, place, x, how) for place, x in moves.items()}
        changes.append(objective.replayed_change(inputs, runs, moves))
    changes += _through_the_statistic(objective, inputs, tangent.closed_over)
    return value, sum(changes[1:], changes[0]) if changes else jnp.zeros_like(value)


_expectation.defjvp(_estimate, symbolic_zeros=True)


def _unless_at_edge(records: Records, place: int, move: Array, how: Differences) -> Array:
    """At an edge, such as ε = 0, a move gives chances to arms that no run has drawn."""
    field = fields_of(records)[place]
    if in_problem(records, place) or field.axes is None:
        return move
    inside = is_inside(records, place)
    report([field.name], jnp.where(inside, Verdict.SOUND, Verdict.AT_EDGE), how)
    return move * jnp.where(inside, 1, jnp.nan)


def _through_the_statistic(objective: Objective, inputs: Inputs, tangents: tuple) -> list:
    """The statistic's own variables leave the runs as they are, so plain calculus is right."""
    moves = {place: tangent for place, tangent in enumerate(tangents) if is_moving(tangent)}
    if not moves:
        return []
    values = dict(enumerate(inputs.closed_over))

    def mean(moved: dict) -> Array:
        closed_over = tuple((values | moved).values())
        return _mean(objective.runs(inputs._replace(closed_over=closed_over)))

    return [jax.jvp(mean, ({place: values[place] for place in moves},), (moves,))[1]]


def _mean(runs: Runs) -> Array:
    return average(runs.outcomes, True, -1).value
