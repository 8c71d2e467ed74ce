"""Playing some lanes again, and adding up their rounds' derivatives in either mode.

Arrays that are not shared have their lanes last.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import COUNT, along, as_float, compensated_sum
from jaxbandit.core.lanes import map_own, separated
from jaxbandit.engine.drivers import BLOCK_ROUNDS, masked_by
from jaxbandit.engine.layout import map_last
from jaxbandit.engine.round import Lane, play_round, start_run
from jaxbandit.gradients import credits
from jaxbandit.gradients.fields import fields_of, in_problem, with_leaves

# By the field's place. A lane's first leaves are its problem's and its policy's.
Moves = dict[int, Array]


class Outcomes(NamedTuple):
    """What the first pass found of each run."""

    value: Array
    slope: Array  # of the value in the run's regret
    rounds: Array  # 0 for padding
    least_odds: Array = 0.0  # of a reward that takes the score


class _Term(NamedTuple):
    values: Callable  # of one lane's `inputs`: [n]
    inputs: tuple  # (lanes, runs, pulls)
    places: list[int]
    credits: Array  # [n, lanes]
    counts: Array  # [lanes]


@dataclasses.dataclass
class SecondPass:
    lanes: Lane
    outcomes: Outcomes
    group: int  # lanes that serve as each other's baselines
    is_causal: bool
    on_cpu: bool

    def changes(self, moves: Moves) -> Array:
        """[lanes]: each run's estimate of how its outcome changes."""

        def add(gain: Array, term: _Term) -> Array:
            change = along(term.credits, self._changes(term, moves)).sum(axis=0)
            return gain + jnp.where(term.counts, change, 0)

        return self._over_rounds(list(moves), add, jnp.zeros_like(self.outcomes.value))

    def slopes(self, places: list[int], weights: Array) -> Moves:
        """The transpose of `changes`. A shared field's slope is summed over the lanes."""
        fields = fields_of(self.lanes[:2])
        zeros = {place: jnp.zeros_like(fields[place].value) for place in places}

        def pulled_back(term: _Term) -> Moves:
            _, pull_back = jax.vjp(functools.partial(self._changes, term), zeros)
            (found,) = pull_back(along(jnp.where(term.counts, term.credits, 0), weights))
            return {
                p: jnp.where(term.counts.any() if fields[p].is_shared else term.counts, found[p], 0)
                for p in term.places
            }

        def add(gain: Moves, term: _Term) -> Moves:
            def guarded() -> Moves:
                return pulled_back(_with_stand_ins(term))

            is_shared = any(fields[p].is_shared for p in term.places)
            if term.values is not credits.log_chance or not is_shared:
                return gain | pulled_back(term)
            if not self.on_cpu:  # where a branch would make the host wait in each round
                return gain | guarded()
            # Only where need be, since with its own inputs the round has done half the work.
            found = pulled_back(term)
            is_finite = jnp.isfinite(sum(x.sum() for x in found.values()))
            return gain | jax.lax.cond(is_finite, lambda: found, guarded)

        return self._over_rounds(places, add, zeros)

    def _over_rounds(self, places: list[int], add: Callable[[Any, _Term], Any], zero: Any) -> Any:
        of_problem = [place for place in places if in_problem(self.lanes[:2], place)]
        of_policy = [place for place in places if place not in of_problem]

        def step(t: Array, loop: tuple) -> tuple:
            runs, total, residue = loop
            played, pulls = self._each(play_round, runs, self.lanes)
            inputs, goes_on, gain = (self.lanes, runs, pulls), t < self.outcomes.rounds, zero
            if of_policy:
                counts = goes_on & self._each(credits.chance, *inputs).is_drawn
                credit = self._credit(runs)[None]
                gain = add(gain, _Term(credits.log_chance, inputs, of_policy, credit, counts))
            if of_problem:
                credit = self._credit(played)
                _, slope, _, least_odds = self.outcomes
                credit = self._each(credits.credits_of_means, *inputs, credit, slope, least_odds)
                gain = add(gain, _Term(credits.means_now, inputs, of_problem, credit, goes_on))
            sums = jax.tree.map(compensated_sum, total, residue, gain)
            return played, *jax.tree.transpose(jax.tree.structure(zero), None, sums)

        start = self._each(start_run, self.lanes), zero, zero
        rounds = self.outcomes.rounds.max().astype(COUNT)
        if self.on_cpu:
            return jax.lax.fori_loop(COUNT(0), rounds, step, start)[1]
        return _in_blocks(rounds, step, start)[1]

    def _credit(self, runs: Any) -> Array:
        past = self._each(credits.regret_so_far, runs, self.lanes) if self.is_causal else 0
        return credits.less_baseline(
            self.outcomes.value - past, self.outcomes.rounds > 0, self.group
        )

    def _changes(self, term: _Term, moves: Moves) -> Array:
        """[n, lanes]: the changes in the term's values, linear in the moves."""

        def of_lane(moved: Lane, lane: Lane, *others: Any) -> Array:
            point, move = ({p: jax.tree.leaves(x)[p] for p in term.places} for x in (lane, moved))
            values, pull_back = jax.vjp(lambda x: term.values(with_leaves(lane, x), *others), point)
            # Unlike jvp, this takes a custom_vjp. Neither leaves a rule that the layout would drop.
            return jax.linear_transpose(pull_back, values)((move,))[0]

        return self._each(of_lane, with_leaves(self.lanes, moves), *term.inputs)

    def _each(self, function: Callable, *arguments: Any) -> Any:
        own, shared, joined = separated(arguments)

        def of_lane(own: list) -> Any:
            return function(*joined(own, shared))

        if self.on_cpu:
            return map_last(of_lane, as_float(self.outcomes.rounds >= 0), own)
        return jax.vmap(of_lane, -1, -1)(own)


def _in_blocks(rounds: Array, step: Callable[[Array, Any], Any], start: Any) -> Any:
    """`fori_loop`, for which the host waits once a block, as it does for `BlockDriver`."""

    def block(number: Array, loop: Any) -> Any:
        def masked(offset: Array, loop: Any) -> Any:
            t = number * BLOCK_ROUNDS + offset
            return masked_by(t < rounds, step(t, loop), loop)

        return jax.lax.fori_loop(0, BLOCK_ROUNDS, masked, loop)

    return jax.lax.fori_loop(COUNT(0), -(-rounds // BLOCK_ROUNDS), block, start)


def _with_stand_ins(term: _Term) -> _Term:
    """In the opening round the weights may be NaN, and 0 × NaN would spoil a sum over the lanes.

    So each lane that does not count takes the inputs of one that does.
    """
    sound = jnp.argmax(term.counts)
    inputs = map_own(lambda x: jnp.where(term.counts, x, x[..., sound, None]), term.inputs)
    return term._replace(inputs=inputs)
