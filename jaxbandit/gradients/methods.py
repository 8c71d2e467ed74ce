"""Which estimator serves which field, and which fields have none."""

import enum
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import COUNT, is_moving
from jaxbandit.core.lanes import map_own
from jaxbandit.core.records import declares
from jaxbandit.engine.round import Lane, start_run
from jaxbandit.environments.base import Environment, arms_at
from jaxbandit.families.base import per_instance
from jaxbandit.gradients.fields import Field, Records, fields_of, in_problem, is_means, with_leaves
from jaxbandit.gradients.jumps import jumping_places, paths_through
from jaxbandit.policies.policy import Policy, RandomisedPolicy
from jaxbandit.user_code.compiled import jit


class Estimator(enum.Enum):
    TOTALS = "the score of each arm's rewards, from their sum"
    REPLAY = "the score of each round's choice or reward, from a second pass"
    DIFFERENCES = "central differences"
    NONE = "NaN, for parameters that act through a jump"


class Methods(NamedTuple):
    """Where the caller asks for a score."""

    means: bool
    policy: bool


def estimator_for(
    records: Records, place: int, scored: Methods, lanes: Callable[[], Lane]
) -> Estimator:
    """`lanes` gives some runs of the call. Their first leaves are those of the records."""
    field = fields_of(records)[place]
    if in_problem(records, place):
        return _for_problem(records, place, field, scored.means)
    if field.axes is not None and not scored.policy:
        return Estimator.DIFFERENCES
    prefix = _drawing_part(records[1])
    if prefix is not None and field.name.startswith(prefix):
        paths = paths_through(_log_chance, lanes())
        if field.axes is not None:
            return Estimator.DIFFERENCES if place in paths.jumping else Estimator.REPLAY
        # Networks compare for many harmless reasons, so a smooth path is taken on trust.
        return Estimator.NONE if place in paths.jumping - paths.smooth else Estimator.REPLAY
    if field.axes is not None and prefix is not None:  # a wrapper's, or a stopping rule's
        return Estimator.DIFFERENCES
    name = type(records[1]).__name__
    if field.axes is not None:
        raise TypeError(
            f"{name}'s choices have no score, which takes a RandomisedPolicy whose weights move "
            'smoothly and that leaves choose as it is: use policy_method="differences"'
        )
    raise TypeError(
        f"{name}'s {field.name} has no gradient: one in parameters() comes from the chances of the "
        "policy's choices, and a deterministic choice has none. Subclass RandomisedPolicy, give "
        "the index over a temperature as its log_weights, and leave choose as it is. Of wrappers, "
        "only SlidingWindow, Discounted, Floor and Strategy pass those chances on"
    )


def _for_problem(records: Records, place: int, field: Field, scored: bool) -> Estimator:
    problem, is_parameter = records[0], field.axes is None
    if field.is_data:
        raise TypeError(
            "there is no derivative in an Empirical's data or means: its means follow from data "
            "that it only resamples, and these have no score. Fit a family, such as Gaussian, and "
            "differentiate that"
        )
    if isinstance(problem, Environment):
        if (scored or is_parameter) and place in jumping_places(problem):  # no score sees a jump
            return Estimator.NONE if is_parameter else Estimator.DIFFERENCES
        if (scored or is_parameter) and _moves_only_scored_means(problem, place, field.value):
            return Estimator.REPLAY
    elif scored and is_means(records, place) and declares(problem, "exponential_family"):
        return Estimator.TOTALS
    if is_parameter:
        raise TypeError(
            f"{type(problem).__name__}'s {field.name} has no gradient: a problem's parameters() "
            "have one only in an Environment, and if they move nothing but the means of an "
            "exponential family. A numeric field has one by differences"
        )
    return Estimator.DIFFERENCES


def _moves_only_scored_means(problem: Environment, place: int, value: Array) -> bool:
    """A policy is told the arms' other fields, so no reward's score covers those."""
    verdicts = []

    @jax.custom_jvp
    def probe(others: list) -> Array:
        return jnp.zeros(())

    def note(primals: tuple, tangents: tuple) -> tuple:
        verdicts.append(not any(map(is_moving, tangents[0])))
        return jnp.zeros(()), jnp.zeros(())

    probe.defjvp(note, symbolic_zeros=True)

    def look(instance: Environment) -> Array:
        arms = arms_at(instance, jnp.zeros((), COUNT))
        verdicts.append(declares(arms, "exponential_family"))
        return probe(jax.tree.leaves(arms.family))

    def moved(x: Array) -> Array:
        return per_instance(look, with_leaves(problem, {place: x}))

    jax.eval_shape(lambda x: jax.jvp(moved, (x,), (x,)), value)
    return all(verdicts)


@jit
def _log_chance(lanes: Lane) -> Array:
    lane = map_own(lambda x: x[0], lanes)
    run = start_run(lane)
    return lane.player.log_probability(run.known, run.memory, COUNT(0)).log


def _drawing_part(policy: Policy) -> str | None:
    """What starts the names of the fields that act only through known chances, if any do."""
    if getattr(policy, "log_probability", None) is None or not policy.shares_stats:
        return None
    if isinstance(policy, RandomisedPolicy):
        return None if policy.smooth is False else ""  # a user's field may have this name
    for name, inner in vars(policy).items():
        if isinstance(inner, Policy) and (prefix := _drawing_part(inner)) is not None:
            return f"{name}.{prefix}"
    return None
