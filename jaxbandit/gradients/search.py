"""Widening a step until enough runs feel it.

A run feels a step if its pulls differ on the two sides. Its regret would be no test, since that
moves with the gaps although no decision does.
"""

import enum
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import float_dtype
from jaxbandit.gradients.objectives import Runs, difference
from jaxbandit.gradients.scales import Steps
from jaxbandit.results.estimate import average

_MOST_GROWTH = 8


class Verdict(enum.IntEnum):
    SOUND = 0
    AT_EDGE = 1
    INVALID = 2
    UNFELT = 3
    JUMPS = 4


class Trial(NamedTuple):
    step: Array
    moves: Array  # [2, ...]: how far up and down there was room to go
    shifts: Array  # [2, ...]: of the two sides. Beside an edge, both are inwards
    jumps: Array  # whether the number makes the arms jump


class Search(NamedTuple):
    """The arrays have the shape of the mean outcome, unless they say otherwise."""

    wanted: Array  # the next step; infinite once the search has ended
    width: Array  # between the last two sides
    felt: Array  # how many runs felt that
    has_mattered: Array  # whether any step has changed any run
    slopes: Array  # [..., runs]
    settled: Array  # [..., runs]
    verdict: Array


@jax.jit
def begin(steps: Steps, centre: Runs) -> Search:
    slopes = jnp.zeros(centre.outcomes.shape, float_dtype())
    zero = slopes[..., 0]
    # An instance without a value has no slope to look for.
    has_value = ~jnp.isnan(centre.outcomes).any(axis=-1)
    wanted = jnp.where(has_value, steps.first, jnp.inf)
    verdict = jnp.where(has_value, Verdict.UNFELT, Verdict.SOUND).astype(jnp.int8)
    return Search(wanted, zero, zero, zero > 0, slopes, slopes > 0, verdict)


def is_retry(search: Search) -> Array:
    return search.width.max() > 0


def may_be_uneven(search: Search, steps: Steps, step: Array) -> Array:
    """Where one side may go further than the other, which an edge holds back."""
    return jnp.where(steps.is_natural, is_retry(search) & (step <= steps.safe), step > steps.last)


@jax.jit
def judged(
    search: Search,
    steps: Steps,
    trial: Trial,
    centre: Runs,
    sides: Runs,
    through_gaps: Array,
) -> Search:
    """After one trial."""
    step, moves, (first, second) = trial.step, trial.moves, trial.shifts[..., None]
    runs, width = centre.outcomes.shape[-1], moves.sum(axis=0)
    enough = math.sqrt(runs) / 2
    plenty = min(max(runs / 16, 4 * enough), runs / 2)
    is_one_sided, changes = first * second > 0, difference(sides.outcomes, centre.outcomes)
    other = jnp.where(is_one_sided[..., None], centre.pulls, sides.pulls[1])
    changed = (sides.pulls[0] != other).any(axis=-1)
    # Without a smooth effect on the gaps, any change in the regret is that of a jump.
    changed |= trial.jumps & ~steps.is_natural[..., None] & (changes != 0).any(axis=0)
    felt = changed.sum(axis=-1, dtype=float_dtype())
    up, down = (sides.pulls != centre.pulls).any(axis=-1).sum(axis=-1, dtype=float_dtype())
    slopes = through_gaps + jnp.where(
        is_one_sided,  # the slope of the parabola through the three outcomes
        (changes[1] * (first / second) - changes[0] * (second / first)) / (first - second),
        (sides.outcomes[0] - sides.outcomes[1]) / width[..., None],
    )
    is_valid = ~jnp.isnan(slopes).any(axis=-1)

    is_open, is_first = search.wanted < jnp.inf, search.width == 0
    is_safe = step <= steps.safe
    is_probe = ~is_safe & (step > steps.last)
    is_stuck = width <= search.width
    # Where the effect is straight, the two sides change as many runs, in proportion to the step.
    is_lopsided = jnp.abs(up - down) > 4 * jnp.sqrt(up + down) + (up + down) / 8
    is_sudden = felt * search.width > 4 * width * (search.felt + 3)
    is_bent = ~is_first & ~(is_safe & steps.is_natural) & (is_lopsided | is_sudden)
    is_abrupt = trial.jumps & _is_mostly_on_one_side(changes)
    is_usable = is_open & is_valid & ~is_bent & ~is_abrupt & ~is_probe

    is_held_back = is_first & steps.is_natural & (width < 1.5 * step)
    is_last_safe = is_safe & ((step == steps.safe) | is_stuck) & ~is_held_back
    is_low_bar = is_first | is_last_safe | (moves[0] > 2 * moves[1]) | (moves[1] > 2 * moves[0])
    # A run that chose its own step would bias the slope, so each half chooses for the other.
    convinced = _felt_by_other_half(changed) >= jnp.where(is_low_bar, enough, plenty)[..., None]
    bar = jnp.where(steps.is_natural & (step == steps.last), enough, plenty)
    is_plain = is_usable & ~is_safe & (felt >= bar)
    takes = ((is_usable & is_safe) | is_plain)[..., None] & ~search.settled
    settled = search.settled | takes & (convinced | is_plain[..., None])
    is_done = settled.all(axis=-1) | is_last_safe & settled.any(axis=-1)

    has_mattered = search.has_mattered | (up + down > 0) | ~is_valid
    grown = jnp.where(is_first, width / 2, step) * jnp.clip(2 * plenty / felt, 2, _MOST_GROWTH)
    wanted = jnp.where(
        is_safe & ~is_last_safe, jnp.minimum(grown, steps.safe), jnp.maximum(grown, steps.resume)
    )
    can_reach_last = (step < steps.last) & (steps.resume <= steps.last)
    wanted = jnp.where(can_reach_last, jnp.minimum(wanted, steps.last), wanted)
    is_spent = ~is_safe & is_stuck | (wanted > jnp.maximum(steps.last, steps.safe))
    # If even the ends of its range change no run, the number is ignored and its slope is 0.
    probes = is_spent & ~is_probe & ~has_mattered & ~steps.is_natural
    is_edge = is_first & (moves.min(axis=0) == 0)
    is_flat = trial.jumps & is_last_safe & (felt == 0)  # any jump is too far away to count
    ends = is_done | is_edge | is_flat | ~is_usable | is_spent & ~probes
    is_sound = settled.any(axis=-1) | is_flat | steps.is_natural | is_probe & ~has_mattered
    verdict = jnp.select(
        [
            is_edge,
            is_safe & ~is_valid & (is_first | steps.is_natural),
            is_safe & is_abrupt,
            is_sound,
        ],
        [Verdict.AT_EDGE, Verdict.INVALID, Verdict.JUMPS, Verdict.SOUND],
        Verdict.UNFELT,
    )
    return Search(
        jnp.where(is_open & ~ends, jnp.where(probes, 8 * steps.last, wanted), jnp.inf),
        jnp.broadcast_to(width, felt.shape),
        felt,
        has_mattered,
        jnp.where(takes, slopes, search.slopes),
        settled,
        jnp.where(is_open, verdict.astype(jnp.int8), search.verdict),
    )


def _is_mostly_on_one_side(changes: Array) -> Array:
    """As it is if the step passes a lone jump, whose height over the step is no trend."""
    mean, stderr = average(changes, True, -1)
    size, noise = jnp.abs(mean), 4 * jnp.nan_to_num(stderr)
    return (size - noise).max(axis=0) > 4 * (size + noise).min(axis=0)


def _felt_by_other_half(changed: Array) -> Array:
    """[..., runs], doubled to stand for all the runs."""
    runs = changed.shape[-1]
    if runs == 1:
        return changed
    even, odd = (changed[..., half::2].sum(axis=-1, keepdims=True) for half in (0, 1))
    return 2 * jnp.where(jnp.arange(runs) % 2 == 0, odd, even)
