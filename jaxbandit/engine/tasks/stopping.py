"""Play until the strategy stops, at each risk of a list in turn.

Lanes that still run are packed into tiles of one fixed size, so that stopped ones cost nothing and
nothing compiles twice.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arguments import is_risk
from jaxbandit.core.arrays import COUNT
from jaxbandit.core.lanes import each_lane, map_own
from jaxbandit.engine.drivers.base import Log, lane_bytes
from jaxbandit.engine.round import Ending, Lane, Run, conclusion, play_round, start_run
from jaxbandit.engine.tasks.base import Progress, Task, repeated
from jaxbandit.identification.evidence import empirical_answer
from jaxbandit.identification.strategy import Strategy
from jaxbandit.random.streams import RECOMMENDATION, stream_key
from jaxbandit.solvers.questions import asks_best_arm, is_correct, suits


class Stop(NamedTuple):
    """A run as it was when it stopped at one risk, or had spent its budget."""

    ending: Ending
    stopping_time: Array
    stopped: Array
    observed: Any
    # For the best arm, both follow from the recommendation.
    answer: Array | None = None
    correct: Array | None = None


class _Search(NamedTuple):
    run: Run
    stops: Array  # at the risk that is next
    reported: Array  # how many risks are in the log, from the largest down
    log: Stop | None  # a run stays as it is after the last risk, so that one has no row


@dataclasses.dataclass(frozen=True, kw_only=True)
class StoppingTask(Task):
    lanes_end_together = False

    def start(self, lanes: Lane, times: Array) -> _Search:
        def start(lane: Lane) -> _Search:
            run = start_run(lane, self.variances)
            is_sound = is_risk(lane.risks).all() & suits(lane.question, lane.problem.arms)
            run = run._replace(valid=run.valid & is_sound)
            search = _Search(run, jnp.zeros((), bool), run.stats.t, None)
            if len(lane.risks) == 1:
                return search
            blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(self._row, search, lane))
            return search._replace(log=repeated(blank, self.driver.log_rows(len(lane.risks) - 1)))

        return self.driver.each(start, lanes)

    def advance(self, state: _Search, lanes: Lane, times: Array, rounds: Array) -> tuple:
        count, risks = lanes.risks.shape
        tile, block = self.driver.tiling(count, lanes.problem.arms)
        # A block copies the state, so it takes rounds enough to outweigh that.
        block = max(block, lane_bytes(state) // (64 * lanes.problem.arms))

        def play_block(loop: tuple) -> tuple:
            left, state = loop
            now = jnp.minimum(left, block)
            if tile == count:
                return left - now, self._play(state, lanes, now)
            live = is_searching(state, lanes)
            (queue,) = jnp.nonzero(live, size=count + tile, fill_value=count)
            state = jax.lax.fori_loop(
                0,
                (jnp.sum(live, dtype=COUNT) + tile - 1) // tile,
                lambda i, state: self._play_tile(
                    state, lanes, jax.lax.dynamic_slice_in_dim(queue, i * tile, tile), now
                ),
                state,
            )
            return left - now, state

        if tile == count and risks == 1:  # there is nothing to do between blocks
            state = self._play(state, lanes, rounds)
        else:
            _, state = jax.lax.while_loop(
                lambda loop: (loop[0] > 0) & is_searching(loop[1], lanes).any(),
                play_block,
                (rounds, state),
            )
        stops = jnp.sum(state.reported + ~is_searching(state, lanes), dtype=COUNT, keepdims=True)
        return state, Progress(stops, jnp.full(1, count * risks, COUNT))

    def finish(self, state: _Search, lanes: Lane, times: Array) -> Stop:
        def rows(search: _Search, lane: Lane) -> Stop:
            last = repeated(self._row(search, lane), 1)
            if search.log is None:
                return last
            earlier = len(lane.risks) - 1
            return jax.tree.map(
                lambda log, x: jnp.concatenate([log[:earlier], x]), search.log, last
            )

        return self.driver.each(rows, state, lanes)

    def _play_tile(self, state: _Search, lanes: Lane, places: Array, rounds: Array) -> _Search:
        """Advance the lanes at `places`. A place past the end is padding."""
        count, risks = lanes.risks.shape
        tile, lanes = map_own(lambda x: x.at[places].get(mode="clip"), (state, lanes))
        padding = places >= count
        tile = tile._replace(
            stops=tile.stops | padding, reported=jnp.where(padding, risks - 1, tile.reported)
        )
        played = self._play(tile, lanes, rounds)
        return jax.tree.map(lambda x, part: x.at[places].set(part, mode="drop"), state, played)

    def _play(self, state: _Search, lanes: Lane, rounds: Array) -> _Search:
        runs, stops = self.driver.repeat(
            _play_and_test,
            (state.run, state.stops),
            lanes if state.log is None else each_lane(_at_risk, lanes, state.reported),
            rounds,
            lambda state, lane: _goes_on(state[0], state[1], lane),
        )
        state = state._replace(run=runs, stops=stops)
        if state.log is None:
            return state
        return self.driver.each(self._logged, state, lanes)._replace(run=runs)

    def _logged(self, search: _Search, lane: Lane) -> _Search:
        """With a row for each risk at which the run has just stopped, and without the run."""
        run = search.run

        def has_ended(now: _Search) -> Array:
            return ~_goes_on(run, now.stops, lane) & (now.reported < len(lane.risks) - 1)

        def report(now: _Search) -> _Search:
            log = Log(now.log).written(now.reported, stop_of(self, run, lane, now.stops)).rows
            # The same round may serve the next risk too.
            again = now.stops & _stops(run, _at_risk(lane, now.reported + 1))
            return now._replace(stops=again, reported=now.reported + 1, log=log)

        rest = search._replace(run=None)  # type: ignore[arg-type]
        return jax.lax.while_loop(has_ended, report, rest)

    def _row(self, search: _Search, lane: Lane) -> Stop:
        return stop_of(self, search.run, lane, search.stops)


def is_searching(searches: _Search, lanes: Lane) -> Array:
    goes_on = _goes_on(searches.run, searches.stops, lanes)
    return goes_on | (searches.reported < lanes.risks.shape[1] - 1)


def stop_of(task: Task, run: Run, lane: Lane, stops: Array) -> Stop:
    ending, answer, correct = conclusion(run, lane), None, None
    if not asks_best_arm(lane.question):
        ending = ending._replace(valid=ending.valid & suits(lane.question, lane.problem.arms))
        answer = _answer(run, lane)
        correct = is_correct(lane.question, answer, lane.problem.means, lane.tolerance)
    return Stop(
        ending, run.stats.t, stops & ending.valid, task.observed(run, lane), answer, correct
    )


def _answer(run: Run, lane: Lane) -> Array:
    player, key = lane.player, stream_key(lane.raw_key, RECOMMENDATION, run.stats.t)
    stats = run.known if lane.has_delay else run.stats  # the end cuts a batch short
    if isinstance(player.policy, Strategy):
        return player.policy.answer(player.setting, player.state(stats, run.memory), key)
    return empirical_answer(player.setting, stats, key)


def _at_risk(lane: Lane, place: Array) -> Lane:
    return lane._replace(risks=jax.lax.dynamic_slice_in_dim(lane.risks, place, 1))


def _play_and_test(state: tuple, lane: Lane) -> tuple:
    run, _ = play_round(state[0], lane)
    return run, _stops(run, lane)


@jax.jit
def _stops(run: Run, lane: Lane) -> Array:
    player = lane.player
    state = player.state(run.known, run.memory)
    stops = player.policy.should_stop(player.setting, state, lane.risks[0])
    # A batch is played to its end, but nobody waits for a delayed reward.
    return stops if lane.has_delay else stops & (run.known.t == run.stats.t)


def _goes_on(run: Run, stops: Array, lane: Lane) -> Array:
    return ~stops & run.valid & (run.stats.t < lane.horizon)
