"""The forward pass, which carries the weight V of every state from round to round.

A state has the probability V Π_a Binomial(s_a; n_a, µ_a), and V is free of the means. It is 1 at
the start. A pull of probability p passes V p on, times (s + 1)/(n + 1) to a success and the rest
to a failure. So V stays in [0, 1], and one pass serves all instances and all derivatives in them.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arguments import is_risk
from jaxbandit.core.arrays import COUNT, AnyArray, as_float, entry
from jaxbandit.core.platforms import is_tracing
from jaxbandit.core.records import conditions_hold
from jaxbandit.engine.execute import progress_bar
from jaxbandit.engine.machine import devices, require_memory
from jaxbandit.engine.round import Lane
from jaxbandit.exact.choices import Choice, choice_of
from jaxbandit.exact.lattice import Lattice, Tiles, state_counts, tile_width
from jaxbandit.policies.player import policies_in, range_conditions
from jaxbandit.policies.stats import Stats

# The states that are moved together: what a core's cache holds, or enough to fill a GPU.
_CHUNK_ON_CPU, _CHUNK_ELSEWHERE = 2**14, 2**20
# Between launches, a call can be interrupted.
_CHUNKS_IN_A_LAUNCH = 2**9


class Plan(NamedTuple):
    """What decides the compiled code."""

    size: int  # of the vector that is averaged
    # A weight of 0 may still have a derivative in the policy's numbers.
    skips_zeros: bool


class _Pass(NamedTuple):
    weights: Array  # flat, so that XLA changes them in place
    is_live: Array  # [tiles]: false only where they are all 0
    sums: Array  # [records, instances, ...]
    kept: Any = None


def expected_values(
    plan: Plan, lattice: Lattice, lane: Lane, values: Callable, means: Array, times: Any, bar: bool
) -> AnyArray:
    """For `means` [instances, K], and each of the `times`: [instances, times, K + 1 + size].

    That is the mean of the pulls, of 1, and of `values(player, stats, memory)`, a `Partial`. At a
    risk, only the runs that end in that round count, and all but the pulls come twice: the second
    time without the runs that are capped.
    """
    (count, arms), rounds = means.shape, int(times[-1]) + 1
    tiles, states = len(lattice.pulls), tile_width(arms) ** arms
    chunk = _CHUNK_ON_CPU if devices()[0].platform == "cpu" else _CHUNK_ELSEWHERE
    copies = 1 if lane.risks is None else 2
    # Calls of nearly as many records share their shapes.
    shape = (1 << (len(times) - 1).bit_length(), count, arms + (1 + plan.size) * copies)
    require_memory(8 * math.prod(shape), "the exact result")
    records = np.full(len(lattice.log_factorials), -1, COUNT)
    records[times] = np.arange(len(times))

    work = state_counts(arms, lattice.in_turn)[:rounds].cumsum()
    state = _Pass(
        jnp.zeros(tiles * states), jnp.zeros(tiles, bool), jnp.zeros(shape), _start(lattice, lane)
    )
    size, inputs = min(max(chunk // states, 1), tiles), (lattice, lane, values, means, records)
    if is_tracing():
        state = _play_traced(plan, size, state, *inputs, COUNT(0), COUNT(rounds))
        return state.sums[: len(times)].swapaxes(0, 1)

    cuts = 1 + np.flatnonzero(np.diff(work // (chunk * _CHUNKS_IN_A_LAUNCH)))
    inputs = jax.device_put(inputs)
    with progress_bar(bar, total=work[-1], unit="state", unit_scale=True) as shown:
        for first, end in itertools.pairwise(np.array([0, *cuts, rounds], COUNT)):
            state = jax.block_until_ready(_play_in_place(plan, size, state, *inputs, first, end))
            shown.update(work[end - 1] - shown.n)
    return np.asarray(state.sums)[: len(times)].swapaxes(0, 1)


@jax.jit
def _start(lattice: Lattice, lane: Lane) -> Any:
    return choice_of(lane.player).start(lattice)


def _play(
    plan: Plan,
    size: int,
    state: _Pass,
    lattice: Lattice,
    lane: Lane,
    values: Callable,
    means: Array,
    records: Array,
    first: Array,
    end: Array,
) -> _Pass:
    choice, empty = choice_of(lane.player), len(lattice.pulls) - 1
    shape = (size, *[tile_width(choice.arms)] * choice.arms)

    player, risk = choice.player, None if lane.risks is None else lane.risks[0]

    def stops_at(stats: Stats) -> Array:
        state = player.state(stats, choice.memory(stats.t))
        return player.policy.should_stop(player.setting, state, risk) & (stats.t > 0)

    def play_round(t: Array, state: _Pass) -> _Pass:
        # From the last row to the first, so that a tile has moved on before anything reaches it.
        is_live, record = _in_any_of_a_batch(state.is_live[:empty]), entry(records, t)
        order = jnp.nonzero(is_live[::-1], size=empty + size, fill_value=-1)[0].astype(COUNT)

        def play_chunk(number: Array, state: _Pass) -> _Pass:
            rows = empty - 1 - jax.lax.dynamic_slice_in_dim(order, number * size, size)
            tiles = lattice.tiles(t, rows)
            table = state.weights.reshape(empty + 1, -1)  # whose rows are copied fastest
            weights = tiles.stored(lambda: jnp.take(table, rows, 0, mode="clip")).reshape(shape)
            counted, is_due = [weights], record >= 0
            if risk is not None:
                stops, is_last = tiles.at_states(stops_at), t == lane.horizon
                counted = [jnp.where(x, weights, 0) for x in (stops | is_last, stops)]
                is_due = _in_any_of_a_batch(stops.any()) | is_last
                weights = jnp.where(stops, 0, weights)

            def averages() -> Array:
                found = tiles.at_states(lambda stats: values(player, stats, choice.memory(t)))
                terms = [y for x in counted for y in (x[None], _weighted(x, found))]
                return _averages(jnp.concatenate(terms), tiles, lattice, means)

            sums = jax.lax.cond(is_due, averages, lambda: jnp.zeros_like(state.sums))
            state = _moved(state, weights, choice, tiles, lattice, plan.skips_zeros)
            return state._replace(sums=state.sums + sums)

        chunks = (is_live.sum(dtype=COUNT) + size - 1) // size
        now = state._replace(
            is_live=jnp.zeros_like(state.is_live), sums=jnp.zeros_like(state.sums[0])
        )
        now = jax.lax.fori_loop(COUNT(0), chunks, play_chunk, now)
        sums = state.sums.at[jnp.where(record < 0, len(state.sums), record)].set(
            now.sums, mode="drop"
        )
        return now._replace(sums=sums, kept=choice.advance(state.kept, lattice, t))

    weights = state.weights.at[0].add(jnp.where(_is_valid(lane), first == 0, jnp.nan))
    is_live = state.is_live.at[0].max(first == 0)
    return jax.lax.fori_loop(
        first, end, play_round, state._replace(weights=weights, is_live=is_live)
    )


# Under a transformation the weights change shape, and their buffer could not be used again.
_play_traced = jax.jit(_play, static_argnums=(0, 1))
_play_in_place = jax.jit(_play, static_argnums=(0, 1), donate_argnums=2)


def _moved(
    state: _Pass, weights: Array, choice: Choice, tiles: Tiles, lattice: Lattice, skips_zeros: bool
) -> _Pass:
    """With these tiles' weights passed on to the next round."""
    (arms, size, width), (stored, is_live, *_) = tiles.successes.shape, state
    children = jnp.take(lattice.children, tiles.rows, 0, mode="clip")
    probabilities, places = choice.probabilities(tiles, state.kept), np.arange(width**arms)
    flows = tiles.stored(lambda: [_weighted(weights, x) for x in probabilities])
    for arm in reversed(range(arms)):
        pulls, successes = tiles.pulls[arm][:, None] + 1.0, tiles.successes[arm]
        won = flows[arm] * tiles.along((successes + 1) / pulls, arm)
        lost = flows[arm] * tiles.along((pulls - successes) / pulls, arm)
        shift = [(1, -1, 0) if axis == 1 + arm else (0, 0, 0) for axis in range(1 + arms)]
        inside = lost + jax.lax.pad(won, 0.0, shift)
        # A pull of the last arm stays in its tile, and so replaces what was there.
        child = stored.reshape(-1, *weights.shape[1:]).at[children[:, arm, 0]]
        stored = (child.set if arm == arms - 1 else child.add)(inside, mode="promise_in_bounds")
        edge = places.reshape([width] * arms).take(0, arm).ravel().astype(COUNT)
        beyond = (children[:, arm, 1, None] * len(places) + edge).ravel()
        past_edge = jax.lax.index_in_dim(won, width - 1, 1 + arm).ravel()
        stored = stored.ravel().at[beyond].add(past_edge, mode="promise_in_bounds")
    # The empty tile pads chunks, and has taken what left the lattice in the last round.
    stored = stored.at[-len(places) :].set(0)
    if skips_zeros:  # by slices first, since XLA's reductions are slow on a CPU
        sums = (sum(jnp.split(flow.reshape(size, -1), width, 1)) for flow in flows)
        has_weight = jnp.stack([jnp.sum(x, 1) != 0 for x in sums], 1)
    else:
        has_weight = (tiles.successes[..., 0] <= tiles.pulls).all(0)[:, None]
    is_live = is_live.at[children].max(has_weight[..., None])
    return state._replace(weights=stored, is_live=is_live)


def _weighted(weights: Array, values: Array) -> Array:
    """A state that is never reached may have any value."""
    return weights * jnp.where((weights == 0) & ~jnp.isfinite(values), 0, values)


def _is_valid(lane: Lane) -> Array:
    """What is traced could not be refused."""
    arms, records = lane.problem.arms, (lane.policy, lane.player.setting)
    holds: list[Any] = [*map(conditions_hold, records)]
    holds += [x[0] for each in policies_in(lane.policy) for x in each.conditions_for(arms)]
    holds += [x[0] for x in range_conditions(lane.policy, np.zeros(()), np.ones(()))]
    holds += [] if lane.risks is None else [is_risk(lane.risks)]
    return jnp.array([*map(jnp.all, holds)]).all()


def _averages(values: Array, tiles: Tiles, lattice: Lattice, means: Array) -> Array:
    """Σ x Π_a Binomial(s_a; n_a, µ_a), for x the first value times each n_a, then each value."""

    def of_instance(means: Array) -> Array:
        sums = values
        for arm in reversed(range(len(means))):
            counts = tiles.pulls[arm][:, None], tiles.successes[arm]
            sums = jnp.einsum("vt...s,ts->vt...", sums, binomial(means[arm], *counts, lattice))
        return jnp.append(as_float(tiles.pulls) @ sums[0], sums.sum(1))

    return jax.lax.map(of_instance, means, batch_size=min(16 * values.shape[-1], len(means)))


@jax.custom_jvp
def binomial(mean: Array, n: Array, s: Array, lattice: Lattice) -> Array:
    """The probability of s successes in n pulls. All its derivatives are right at 0 and 1 too."""
    whole, won, lost = (entry(as_float(lattice.log_factorials), x) for x in (n, s, n - s))
    # No exponential tells this from −∞, and 0 times it is 0.
    success, failure = (jnp.maximum(x, -1e5) for x in (jnp.log(mean), jnp.log1p(-mean)))
    log = (whole - won - lost) + s * success + (n - s) * failure
    return jnp.where((s >= 0) & (s <= n), jnp.exp(log), 0)


@binomial.defjvp
def _binomial_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    mean, n, s, lattice = primals
    slope = n * (binomial(mean, n - 1, s - 1, lattice) - binomial(mean, n - 1, s, lattice))
    return binomial(*primals), slope * tangents[0]


@jax.custom_batching.custom_vmap
def _in_any_of_a_batch(flags: Array) -> Array:
    """Under vmap, a loop whose length varied would copy all the weights at each step."""
    return flags


@_in_any_of_a_batch.def_vmap
def _in_any(size: int, batched: list, flags: Array) -> tuple[Array, bool]:
    return _in_any_of_a_batch(flags.any(0) if batched[0] else flags), False
