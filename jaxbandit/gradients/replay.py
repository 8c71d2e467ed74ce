"""Scores that a run's totals do not give, from a replay of the same runs.

    ∇ E[X] = E Σ_t [(X_t − b) ∇ log π(A_t) + (X_{t+1} − b) (x_t − µ(t)) / Var ∇µ(t) + ∇ gap(t)]

X_t is the regret from round t on, or for any other outcome the whole of it, and b is its mean in
other runs. The first pass gave each run's outcome, and the streams give its rounds again. Reverse
mode adds the terms up across the runs as it goes, so it keeps nothing for each round, and no
parameters for each run. That sum crosses lanes, which a driver's step cannot do.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import (
    COUNT,
    MAX_COUNT,
    along,
    as_float,
    compensated_sum,
    count_dtype,
    one_hot,
)
from jaxbandit.core.lanes import map_own, separated
from jaxbandit.engine import machine
from jaxbandit.engine.drivers import BLOCK_ROUNDS, LANE_GROUP, masked_by
from jaxbandit.engine.layout import map_last
from jaxbandit.engine.round import Lane, Run, play_round, start_run
from jaxbandit.engine.tasks import RegretTask
from jaxbandit.environments.changing import arms_at
from jaxbandit.environments.feedback import Pull
from jaxbandit.gradients import scores
from jaxbandit.gradients.fields import Moves, fields_of, with_leaves
from jaxbandit.gradients.objectives import Objective, Runs, in_this_precision, linear_map
from jaxbandit.user_code.compiled import jit

# Lanes times arms in a chunk. On a CPU, a network's activations should stay in the cache.
_CHUNK_ON_CPU, _CHUNK_ELSEWHERE = 2**10, 2**18


class _FirstPass(NamedTuple):
    """What is known of each run."""

    outcome: Array
    slope: Any  # of the outcome in the run's regret
    rounds: Any  # 0 for padding
    least_odds: Any  # of a reward that takes the score


class _Layout(NamedTuple):
    shape: tuple[int, ...]  # [*batch, runs], with the runs padded to whole groups
    size: int  # of a chunk
    group: int  # lanes that serve as each other's baselines
    is_causal: bool
    on_cpu: bool


def replayable(objective: Objective) -> Objective:
    """The call with plain runs, whose rounds can be played again."""
    obstacle = "this gradient takes the score of each round, in a replay"
    if objective.is_regret and objective.rounds > MAX_COUNT:  # it skips not even a commitment
        raise ValueError(
            f"the horizon must be at most {MAX_COUNT}, because {obstacle}, which cannot leap. A "
            'numeric field has a gradient at any horizon, with "differences" as its method'
        )
    return objective.round_by_round(obstacle)


def replayed_change(objective: Objective, runs: Runs, moves: Moves) -> Array:
    """[*batch]: the change in the mean outcome along these moves."""
    count = runs.outcomes.shape[-1]
    group = 1 if count == 1 else scores.baseline_group(count)
    batch = objective.batch(count + -count % group)
    if batch.lanes == math.prod(objective.problem.batch_shape) and not batch.options.common_noise:
        group = LANE_GROUP  # of single runs, whose neighbours are independent too
    on_cpu = machine.devices()[0].platform == "cpu"
    chunks = math.ceil(batch.lanes * batch.arms / (_CHUNK_ON_CPU if on_cpu else _CHUNK_ELSEWHERE))
    size = math.ceil(batch.lanes / (chunks * LANE_GROUP)) * LANE_GROUP
    is_causal = objective.is_regret and objective.statistic is None
    layout = _Layout((*batch.shape, batch.runs), size, group, is_causal, on_cpu)
    rounds = objective.rounds if objective.is_regret else runs.plain
    odds = scores.least_odds(objective)
    known = _FirstPass(runs.outcomes, objective.slopes_in_regret(runs), rounds, odds)
    lanes = batch.chunk(0, batch.lanes + -batch.lanes % size)
    return in_this_precision(lambda x: _change(lanes, known, x, layout), moves, batch.shape)


@functools.partial(jit, static_argnames="layout")
def _change(lanes: Lane, known: _FirstPass, moves: Moves, layout: _Layout) -> Array:
    fields, (*batch, runs), length = fields_of(lanes[:2]), known.outcome.shape, len(lanes.horizon)

    def in_chunks(x: Array) -> Array:
        return jnp.moveaxis(x.reshape(length // layout.size, layout.size, *x.shape[1:]), 1, -1)

    def spread(x: Array, own: tuple[int, ...] = ()) -> Array:
        """From [*batch, runs, *own] to [chunks, *own, size], with 0 in the padding."""
        x, rest = jnp.broadcast_to(x, (*batch, runs, *own)), [(0, 0)] * len(own)
        x = jnp.pad(x, [(0, 0)] * len(batch) + [(0, layout.shape[-1] - runs), *rest])
        x = x.reshape(-1, *own)
        return in_chunks(jnp.pad(x, [(0, length - len(x)), *rest]))

    def for_each_run(move: Array, own: tuple[int, ...]) -> Array:
        return spread(jnp.expand_dims(jnp.broadcast_to(move, (*batch, *own)), len(batch)), own)

    shared = {p: move for p, move in moves.items() if fields[p].is_shared}
    own = {p: for_each_run(x, fields[p].own_shape) for p, x in moves.items() if p not in shared}
    lanes_own, lanes_shared, joined = separated(lanes)
    chunks = [*map(in_chunks, lanes_own)], jax.tree.map(spread, known)

    def replay(chunk: tuple) -> _Replay:
        return _Replay(joined(chunk[0], lanes_shared), chunk[1], list(moves), layout)

    def forward(moves: tuple[Moves, Moves]) -> Array:
        found = jax.lax.map(lambda x: replay(x[0]).changes(moves[0] | x[1]), (chunks, moves[1]))
        return found.reshape(length)

    def transpose(weights: Array) -> tuple[Moves, Moves]:
        def add_chunk(total: Moves, row: tuple) -> tuple[Moves, Moves]:
            found = replay(row[0]).slopes(row[1])
            return {p: total[p] + found[p] for p in shared}, {p: found[p] for p in own}

        zeros = {p: jnp.zeros_like(fields[p].value) for p in shared}
        return jax.lax.scan(add_chunk, zeros, (chunks, in_chunks(weights)))

    changes = linear_map(forward, transpose, (shared, own), (length,))
    return changes[: math.prod(layout.shape)].reshape(layout.shape).sum(axis=-1) / runs


class _Term(NamedTuple):
    """One round's Σ factors × ∇ values, in the fields at `places`."""

    values: Callable  # of one lane's `inputs`: [n]
    inputs: tuple  # the lanes, their runs before the pull, and the pulls
    places: list[int]
    factors: Array  # [n, lanes]
    counts: Array  # [lanes]


@dataclasses.dataclass
class _Replay:
    """Of one chunk, in either mode. Arrays that are not shared have their lanes last."""

    lanes: Lane  # whose first leaves are the problem's and the policy's
    known: _FirstPass
    places: list[int]
    layout: _Layout

    def changes(self, moves: Moves) -> Array:
        """[lanes]: each run's estimate of how its outcome changes."""

        def add(gain: Array, term: _Term) -> Array:
            change = along(term.factors, self._jvp(term, moves)).sum(axis=0)
            return gain + jnp.where(term.counts, change, 0)

        return self._sum_over_rounds(add, jnp.zeros_like(self.known.outcome))

    def slopes(self, weights: Array) -> Moves:
        """The transpose of `changes`. A shared field's slope is summed over the lanes."""
        fields = fields_of(self.lanes[:2])
        zeros = {place: jnp.zeros_like(fields[place].value) for place in self.places}

        def pulled_back(term: _Term) -> Moves:
            _, pull_back = jax.vjp(functools.partial(self._jvp, term), zeros)
            (found,) = pull_back(along(jnp.where(term.counts, term.factors, 0), weights))
            return {
                p: jnp.where(term.counts.any() if fields[p].is_shared else term.counts, found[p], 0)
                for p in term.places
            }

        def add(gain: Moves, term: _Term) -> Moves:
            def guarded() -> Moves:
                # In the opening round the weights may be NaN, and 0 × NaN would spoil a sum over
                # the lanes. So each lane that does not count takes the inputs of one that does.
                i = jax.lax.argmax(term.counts, 0, COUNT)
                inputs = map_own(lambda x: jnp.where(term.counts, x, x[..., i, None]), term.inputs)
                return pulled_back(term._replace(inputs=inputs))

            if term.values is _means or not any(fields[p].is_shared for p in term.places):
                return gain | pulled_back(term)
            if not self.layout.on_cpu:  # where a branch would make the host wait in each round
                return gain | guarded()
            # Only where need be, since with its own inputs the round has done half the work.
            found = pulled_back(term)
            is_finite = jnp.isfinite(sum(x.sum() for x in found.values()))
            return gain | jax.lax.cond(is_finite, lambda: found, guarded)

        return self._sum_over_rounds(add, zeros)

    def _sum_over_rounds(self, add: Callable[[Any, _Term], Any], zero: Any) -> Any:
        of_problem = [place for place in self.places if fields_of(self.lanes[:2])[place].in_problem]
        of_policy = [place for place in self.places if place not in of_problem]

        def step(t: Array, loop: tuple) -> tuple:
            runs, total, residue = loop
            played, pulls = self._each(play_round, runs, self.lanes)
            inputs, goes_on, gain = (self.lanes, runs, pulls), t < self.known.rounds, zero
            if of_policy:
                counts = goes_on & self._each(_choice, *inputs).is_drawn
                factors, log = self._advantage(runs)[None], lambda *one: _choice(*one).log[None]
                gain = add(gain, _Term(log, inputs, of_policy, factors, counts))
            if of_problem:
                factors = self._each(_mean_slopes, *inputs, self._advantage(played), self.known)
                gain = add(gain, _Term(_means, inputs, of_problem, factors, goes_on))
            sums = jax.tree.map(compensated_sum, total, residue, gain)
            return played, *jax.tree.transpose(jax.tree.structure(zero), None, sums)

        def block(number: Array, loop: tuple) -> tuple:
            def masked(offset: Array, loop: tuple) -> tuple:
                t = number * BLOCK_ROUNDS + offset
                return masked_by(t < rounds, step(t, loop), loop)

            return jax.lax.fori_loop(0, BLOCK_ROUNDS, masked, loop)

        start = self._each(start_run, self.lanes), zero, zero
        first, rounds = count_dtype()(0), self.known.rounds.max().astype(count_dtype())
        if self.layout.on_cpu:
            return jax.lax.fori_loop(first, rounds, step, start)[1]
        # The host then waits once a block, and not in each round.
        return jax.lax.fori_loop(first, -(-rounds // BLOCK_ROUNDS), block, start)[1]

    def _advantage(self, runs: Run) -> Array:
        """[lanes]: X_t − b. Padding and invalid runs are in no baseline."""
        past = self._each(RegretTask().row, runs, self.lanes).regret if self.layout.is_causal else 0
        ahead, group = self.known.outcome - past, self.layout.group
        counts = ((self.known.rounds > 0) & jnp.isfinite(ahead)).reshape(-1, group)
        own = jnp.where(counts, ahead.reshape(-1, group), 0)
        others = jnp.maximum(counts.sum(axis=1, keepdims=True) - 1, 1)
        return ahead - ((own.sum(axis=1, keepdims=True) - own) / others).reshape(-1)

    def _jvp(self, term: _Term, moves: Moves) -> Array:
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

        if self.layout.on_cpu:
            return map_last(of_lane, as_float(self.known.rounds >= 0), own)
        return jax.vmap(of_lane, -1, -1)(own)


def _choice(lane: Lane, run: Run, pull: Pull) -> Any:
    return lane.player.log_probability(run.known, run.memory, pull.arm)


def _means(lane: Lane, run: Run, pull: Pull) -> Array:
    return arms_at(lane.problem, run.stats.t).means


def _mean_slopes(lane: Lane, run: Run, pull: Pull, advantage: Array, known: _FirstPass) -> Array:
    """[K]: through this round's reward, unless a rare one has its own estimator, and its gap."""
    arms = arms_at(lane.problem, run.stats.t)
    pulled = as_float(one_hot(pull.arm, arms.arms))
    through_reward = advantage * scores.score(arms, pulled, pull.reward)
    is_rare = scores.has_rare_reward(arms, known.least_odds)
    return jnp.where(is_rare, 0, through_reward) + known.slope * scores.regret_slope(arms, pulled)
