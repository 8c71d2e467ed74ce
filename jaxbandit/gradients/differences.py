"""Central differences on common random numbers, for whatever has no score."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import is_traced, map_rows
from jaxbandit.core.errors import silenced, warn
from jaxbandit.families.base import Family
from jaxbandit.gradients import numbers
from jaxbandit.gradients.fields import MEANS, Records, fields_of, is_means, with_leaves
from jaxbandit.gradients.numbers import Number
from jaxbandit.gradients.objectives import Inputs, Objective, Runs
from jaxbandit.gradients.scales import Steps, means_in, own_gaps, sampled_rounds, steps_for
from jaxbandit.gradients.search import (
    Search,
    Trial,
    Verdict,
    begin,
    is_retry,
    judged,
    may_be_uneven,
)
from jaxbandit.results.estimate import average
from jaxbandit.user_code.compiled import jit

_REASONS = {
    Verdict.AT_EDGE: "the value is at the edge of its range, or too near it to move both ways: "
    "move it inside",
    Verdict.INVALID: "a step to one side gave runs that are invalid or reach max_rounds: lower "
    "step, or raise max_rounds",
    Verdict.UNFELT: "too few runs change a decision within any step that is small enough to trust: "
    "raise runs, or compare simulations at values further apart",
    Verdict.JUMPS: "it acts through a jump, such as a comparison or a floor. Only a numeric field "
    "whose jumps lie close together on both sides has a trend",
}


class Differences(NamedTuple):
    step: float
    # An optimiser averages over its steps, so it can use a slope that is mostly noise.
    for_descent: bool


def central_differences(
    objective: Objective, inputs: Inputs, centre: Runs, places: Sequence[int], how: Differences
) -> dict[int, Array]:
    """The slopes in the fields at `places`: [*batch, n], for an instance's n numbers there."""
    looked_at = sampled_rounds(objective.rounds), objective.rounds
    each = _numbers_and_steps(inputs.records, tuple(places), looked_at, centre.means, how.step)
    slope = functools.partial(_slope, objective, inputs, centre, how.step)
    slopes, verdicts = _reported(*map_rows(lambda row: slope(*row), each), how.for_descent)

    fields = [fields_of(inputs.records)[place] for place in places]
    report([label for field in fields for label in field.labels()], verdicts, how)
    ends = np.cumsum([field.length for field in fields])
    return dict(zip(places, jnp.split(slopes, ends[:-1], axis=-1)))


def report(names: list[str], verdicts: Array, how: Differences) -> None:
    """Warn of each NaN derivative. The verdicts are [names, *batch]."""
    if how.for_descent:
        return
    if not is_traced(verdicts):
        _explain(names, verdicts)
    elif _has_cpu():
        jax.debug.callback(functools.partial(_explain, names), verdicts)


def _has_cpu() -> bool:
    """JAX's callbacks fail without the CPU platform, which JAX_PLATFORMS may leave out."""
    try:
        return bool(jax.local_devices(backend="cpu"))
    except RuntimeError:
        return False


def _slope(
    objective: Objective, inputs: Inputs, centre: Runs, share: float, number: Number, steps: Steps
) -> tuple[Array, Array]:
    """One number's slope in every instance, and the verdicts."""

    def side(leaves: dict[int, Array]) -> Runs:
        problem, policy = with_leaves(inputs.records, leaves)
        with silenced():  # warnings would speak of values that the user never gave
            moved = inputs._replace(problem=problem, policy=policy)
            return objective.runs(moved, judged_on=inputs.problem)._replace(means=None)

    def attempt(search: Search) -> Search:
        trial, moved = _both_sides(inputs.records, number, steps, search)
        sides, through_gaps = map_rows(side, moved), 0.0
        if any(is_means(inputs.records, place) for place in number.direction):
            direction = number.direction[MEANS]
            reach = _reach(inputs.problem, direction, share, trial.moves, centre.outcomes)
            # The sides' pulls make the sum a plain difference. Wider sides would only add bias.
            pulls = jnp.where(is_retry(search), centre.pulls, sides.pulls)
            through_gaps = objective.through_gaps(inputs, pulls, direction, reach)
        return judged(search, steps, trial, centre._replace(means=None), sides, through_gaps)

    search = begin(steps, centre._replace(means=None))
    if is_traced(search, inputs):
        search = jax.lax.while_loop(_goes_on, attempt, search)
    else:
        while _goes_on(jax.device_get(search)):
            search = attempt(search)
    return average(search.slopes, True, -1).value, search.verdict


def _goes_on(search: Search) -> Array:
    return (search.wanted < np.inf).any()


@functools.partial(jit, static_argnames="places")
def _numbers_and_steps(
    records: Records,
    places: tuple[int, ...],
    looked_at: tuple[Array, int],
    empirical: Array,
    share: float,
) -> tuple[Number, Steps]:
    found = numbers.numbers_at(records, places)
    return found, steps_for(records, found, *looked_at, empirical, share)


@jit
def _both_sides(records: Records, number: Number, steps: Steps, search: Search) -> tuple:
    """The next trial, and its moved leaves, stacked."""
    step = numbers.agreed(records, number, search.wanted)
    step = jnp.where(step < jnp.inf, step, steps.first)
    # A number that is compared with the round then passes as many jumps as it moves.
    length = jnp.where(number.jumps & (step > 0.5), jnp.round(step), step)
    up, down = numbers.room(records, number, length, may_be_uneven(search, steps, step))
    # Uneven sides would give the slope between them, so both go where there is room.
    inwards = jnp.where(up > down, up, -down)
    is_one_sided = steps.is_natural & (up != down)
    shifts = jnp.where(is_one_sided, jnp.stack([inwards, inwards / 2]), jnp.stack([up, -down]))
    moved = jax.vmap(functools.partial(numbers.shifted, records, number))(shifts)

    def as_rounded(shifts: Array) -> Array:
        # The barrier keeps XLA from simplifying the rounding away.
        return jax.lax.optimization_barrier(number.value + shifts) - number.value

    moves = jnp.abs(as_rounded(jnp.stack([up, -down])))
    return Trial(step, moves, as_rounded(shifts), number.jumps), moved


@jax.jit
def _reach(problem: Family, direction: Array, share: float, moves: Array, outcomes: Array) -> Array:
    """[2, ..., runs]: a mean's signed moves, cut short of where the best arm would change."""
    up, down = jnp.minimum(
        moves, share * jnp.sum(own_gaps(means_in(problem, None)[..., 0, :]) * direction, axis=-1)
    )
    return jnp.stack([jnp.broadcast_to(x[..., None], outcomes.shape) for x in (up, -down)])


@jax.jit
def _reported(slopes: Array, verdicts: Array, for_descent: bool) -> tuple[Array, Array]:
    stands = (verdicts == Verdict.SOUND) | for_descent & (verdicts == Verdict.UNFELT)
    return jnp.moveaxis(jnp.where(stands, slopes, jnp.nan), 0, -1), verdicts


def _explain(names: list[str], verdicts: Array) -> None:
    by_number = np.asarray(verdicts).reshape(len(names), -1)
    for verdict, reason in _REASONS.items():
        if (struck := by_number == verdict).any():
            which = ", ".join(np.array(names)[struck.any(axis=1)])
            where = f" for {struck.any(axis=0).sum()} of {struck.shape[1]} instances"
            where *= struck.shape[1] > 1
            warn(RuntimeWarning(f"the derivative in {which} is NaN{where}, since {reason}"))
