"""What a job does with its runs: when they stop, and what they record."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arguments import is_risk
from jaxbandit.core.arrays import COUNT, as_float, one_hot
from jaxbandit.core.lanes import Shared, each_lane, map_own
from jaxbandit.engine.drivers import Driver, Log, ScanDriver, lane_bytes
from jaxbandit.engine.leaps.base import Leaps
from jaxbandit.engine.round import Ending, Lane, Run, observation, pseudo_regret, start_run
from jaxbandit.engine.steppers import LEAST_HORIZON, Commitment, Stepper, Streaks
from jaxbandit.environments.feedback import Pull
from jaxbandit.identification.stopping import empirical_answer
from jaxbandit.identification.strategy import Strategy
from jaxbandit.random.streams import RECOMMENDATION, stream_key
from jaxbandit.solvers.questions import asks_best_arm, is_correct, suits


class Progress(NamedTuple):
    """Each field has one entry for each device."""

    done: Array
    total: Array

    @property
    def finished(self) -> Array:
        return self.done == self.total


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """What a job does, without its arrays. Equal tasks share their compiled code.

    `make_plan` sets the fields below. Every array in `lanes`, the state and the results has a
    leading lane axis. `times` has none.
    """

    observe: Callable | None = None
    variances: bool = False
    driver: Driver = ScanDriver()
    stepper: Stepper = Stepper()
    records_inside: bool = True  # whether within the driver's loop, or else between its calls

    # Lanes that end at different times are best served from one long queue.
    lanes_end_together: ClassVar[bool] = True

    @property
    def lanes_together(self) -> int:
        """Lanes that `finish` combines, and that must therefore be in one chunk."""
        return 1

    def stepper_for(self, lane: Lane, horizon: int, streaks: bool) -> Stepper:
        """The fastest that shows all that the task records. Only a kernel may take `streaks`."""
        return Stepper()

    def leaping(self, leaps: Leaps) -> Leaps:
        """The batch's way to leap, as this task needs it."""
        return leaps

    def start(self, lanes: Lane, times: Array) -> Any:
        """The state before the first round."""
        return self.driver.each(self._new_run, lanes)

    def advance(self, state: Any, lanes: Lane, times: Array, rounds: Array) -> tuple[Any, Progress]:
        """Play about `rounds` more rounds. How a job is cut into these calls changes no result."""
        raise NotImplementedError

    def finish(self, state: Any, lanes: Lane, times: Array) -> Any:
        """The results of each lane."""
        raise NotImplementedError

    def share(self, progress: Progress) -> Any:
        """Of the work that is done."""
        return self.stepper.share(*progress) if self.lanes_end_together else np.divide(*progress)

    def _new_run(self, lane: Lane) -> Run:
        return self.stepper.start(start_run(lane, self.variances))

    def _new_log(self, row: Any, rows: int) -> Log:
        return Log(repeated(row, max(rows, self.driver.least_log_rows)))

    def _observed(self, run: Run, lane: Lane) -> Any:
        if self.observe is None:
            return None
        seen = observation(run, lane)
        seen = seen._replace(t=self.stepper.time(run), pulls=self.stepper.pulls(run, lane))
        return jax.tree.map(jnp.asarray, self.observe(seen))

    def _launch_end(self, runs: Run, times: Array, rounds: Array) -> Array:
        if self.stepper.counts_steps:
            return times[-1]
        first = self.stepper.time(runs)[0]
        return first + jnp.minimum(rounds, times[-1] - first)

    def _steps_to(self, end: Array, stepper: Stepper, runs: Run, rounds: Array) -> Array:
        return rounds if stepper.counts_steps else end - stepper.time(runs)[0]

    def _progress(self, runs: Run, times: Array, end: Array) -> Progress:
        reached = self.stepper.time(runs).min() if self.stepper.counts_steps else end
        return Progress(reached[None], times[-1:])


def repeated(row: Any, slots: int) -> Any:
    """One lane's log, with `slots` copies of a row."""
    return jax.tree.map(lambda x: jax.lax.broadcast(x, (slots,)), row)


class Row(NamedTuple):
    """One record of a run."""

    regret: Array
    observed: Any
    fixed_arm_regret: Array | None = None  # on arms that change


class Played(NamedTuple):
    ending: Any
    log: Any  # the rows
    trace: tuple[Pull, Array | None] | None  # each round's pull and probabilities


class _Records(NamedTuple):
    due: Array  # the round of the next
    slot: Array
    log: Log


class _Playing(NamedTuple):
    runs: Run
    records: _Records
    trace: Log


@dataclasses.dataclass(frozen=True, kw_only=True)
class RegretTask(Task):
    """Plays to the horizon, records a `row` at each of `times`, and gives each run's `ending`."""

    traced_rounds: int = 0
    traces_probabilities: bool = False

    def stepper_for(self, lane: Lane, horizon: int, streaks: bool) -> Stepper:
        if self.traced_rounds or self.variances:
            return Stepper()
        if self.observe is None and Commitment.suits(lane):
            return Commitment()
        pays = streaks and horizon >= LEAST_HORIZON
        return Streaks() if pays and Streaks.suits(lane) else Stepper()

    def leaping(self, leaps: Leaps) -> Leaps:
        return dataclasses.replace(leaps, ends_at_commitment=self.observe is None)

    def row(self, run: Run, lane: Lane) -> Any:
        observed = self._observed(run, lane)
        if run.losses is not None:
            return Row(run.losses.dynamic_regret, observed, run.losses.fixed_arm_regret)
        return Row(pseudo_regret(lane.problem, self.stepper.pulls(run, lane)), observed)

    def ending(self, run: Run, lane: Lane) -> Any:
        return self.stepper.ending(run, lane)

    def start(self, lanes: Lane, times: Array) -> Any:
        def start(lane: Lane, shared: Shared) -> _Playing:
            run, times, trace = self._new_run(lane), shared.value, Log(None)
            if self.traced_rounds:
                zeros = as_float(0 * run.stats.pulls) if self.traces_probabilities else None
                trace = self._new_log((_no_pull(run), zeros), self.traced_rounds)
            log = self._new_log(self.row(run, lane), len(times))
            return _Playing(run, _next_record((times[0] == 0).astype(COUNT), times, log), trace)

        return self.driver.each(start, lanes, Shared(times))

    def advance(self, state: Any, lanes: Lane, times: Array, rounds: Array) -> tuple[Any, Progress]:
        end = self._launch_end(state.runs, times, rounds)
        if self.records_inside:
            play = functools.partial(self._record_inside, lanes, times, rounds)
        else:
            play = functools.partial(self._record_between, lanes, times)
        runs, logs = self.stepper.schedule(play, state.runs, state[1:], end)
        return _Playing(runs, *logs), self._progress(runs, times, end)

    def finish(self, state: Any, lanes: Lane, times: Array) -> Any:
        return Played(
            self.driver.each(self.ending, state.runs, lanes),
            jax.tree.map(lambda rows: rows[:, : len(times)], state.records.log.rows),
            jax.tree.map(lambda rows: rows[:, : self.traced_rounds], state.trace.rows),
        )

    def _record_inside(
        self,
        lanes: Lane,
        times: Array,
        rounds: Array,
        stepper: Stepper,
        runs: Run,
        logs: tuple,
        end: Array,
    ) -> tuple:
        """One loop of the driver, in which each lane writes its own records."""

        def step(state: tuple, inputs: tuple) -> tuple:
            ((records, trace), before), (lane, shared) = state, inputs
            end, times = shared.value
            run, pull = stepper.step(before, lane, jnp.minimum(records.due, end))
            if self.traced_rounds:
                trace = trace.written(before.stats.t, (pull, self._probabilities(before, lane)))

            def record(now: _Records) -> _Records:
                log = now.log.written(now.slot, self.row(run, lane))
                return _next_record(now.slot + 1, times, log)

            return (self.driver.when(stepper.time(run) == records.due, record, records), trace), run

        def is_early(state: tuple, inputs: tuple) -> Array:
            (_, run), (_, shared) = state, inputs
            return stepper.time(run) < shared.value[0]

        inputs, steps = (lanes, Shared((end, times))), self._steps_to(end, stepper, runs, rounds)
        running = None if stepper.jumps_from is None else is_early
        # With the logs first, LLVM's registers serve streaks on few arms up to 12% better.
        logs, runs = self.driver.repeat(step, (logs, runs), inputs, steps, running)
        return runs, logs

    def _record_between(
        self, lanes: Lane, times: Array, stepper: Stepper, runs: Run, logs: tuple, end: Array
    ) -> tuple:
        """A loop of the driver for each record, which is then written for all lanes at once."""

        def step(state: tuple, lane: Lane) -> tuple:
            return stepper.step(state[0], lane, lane.horizon)

        def to_next_record(loop: tuple) -> tuple:
            t, slot, runs, log, trace = loop
            stop = t + 1 if self.traced_rounds else jnp.minimum(times[slot], end)
            if self.traced_rounds:
                probabilities = each_lane(self._probabilities, runs, lanes)
                runs, pulls = self.driver.repeat(step, (runs, _no_pull(runs)), lanes, stop - t)
                trace = trace.written_in_all(t, (pulls, probabilities))
            else:
                runs = stepper.play_to(stop, self.driver, runs, lanes, stop - t)
            # A row written before its round is written again then.
            log = log.written_in_all(slot, each_lane(self.row, runs, lanes))
            return stop, slot + (stop == times[slot]), runs, log, trace

        records, trace = logs
        loop = stepper.time(runs)[0], records.slot[0], runs, records.log, trace
        _, slot, runs, log, trace = jax.lax.while_loop(lambda x: x[0] < end, to_next_record, loop)
        return runs, (_next_record(jnp.full_like(records.slot, slot), times, log), trace)

    def _probabilities(self, run: Run, lane: Lane) -> Array | None:
        wanted = self.traces_probabilities
        return lane.player.probabilities(run.known, run.memory) if wanted else None


def _next_record(slot: Array, times: Array, log: Log) -> _Records:
    return _Records(times.at[slot].get(mode="clip"), slot, log)


def _no_pull(run: Run) -> Pull:
    return Pull(jnp.zeros_like(run.stats.t, COUNT), jnp.zeros_like(run.stats.t, float))


class Stop(NamedTuple):
    """A run as it was when it stopped at one risk, or had spent its budget."""

    ending: Ending
    stopping_time: Array
    stopped: Array
    observed: Any
    answer: Array | None  # None for the best arm, where it is the recommendation
    correct: Array


def _stop_record(task: Task, run: Run, lane: Lane, stops: Array | bool) -> Stop:
    ending, answer = task.stepper.ending(run, lane), None
    if not asks_best_arm(lane.question):
        ending = ending._replace(valid=ending.valid & suits(lane.question, lane.problem.arms))
        player, key = lane.player, stream_key(lane.raw_key, RECOMMENDATION, run.stats.t)
        stats = run.known if lane.has_delay else run.stats  # the end cuts a batch short
        if isinstance(player.policy, Strategy):
            answer = player.policy.answer(player.setting, player.state(stats, run.memory), key)
        else:
            answer = empirical_answer(player.setting, stats, key)
    chosen = one_hot(ending.recommended, lane.problem.arms) if answer is None else answer
    correct = ending.valid & is_correct(lane.question, chosen, lane.problem.means, lane.tolerance)
    observed = task._observed(run, lane)
    return Stop(ending, run.stats.t, ending.valid & stops, observed, answer, correct)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BudgetTask(Task):
    """Plays to the horizon, and then answers the question."""

    def advance(self, state: Any, lanes: Lane, times: Array, rounds: Array) -> tuple[Any, Progress]:
        end = self._launch_end(state, times, rounds)
        steps = self._steps_to(end, self.stepper, state, rounds)
        runs = self.stepper.play_to(end, self.driver, state, lanes, steps)
        return runs, self._progress(runs, times, end)

    def finish(self, state: Any, lanes: Lane, times: Array) -> Any:
        return self.driver.each(functools.partial(_stop_record, self, stops=True), state, lanes)


class _Search(NamedTuple):
    run: Run
    stops: Array  # at the risk that is next
    reported: Array  # how many risks are in the log, from the largest down
    log: Stop | None  # a run stays as it is after the last risk, so that one has no row


@dataclasses.dataclass(frozen=True, kw_only=True)
class StoppingTask(Task):
    """Plays until the strategy stops, at each risk of a list in turn.

    Lanes that still run are packed into tiles of one fixed size, so that stopped ones cost nothing
    and nothing compiles twice.
    """

    lanes_end_together = False

    def start(self, lanes: Lane, times: Array) -> Any:
        def start(lane: Lane) -> _Search:
            run, log, earlier = self._new_run(lane), None, len(lane.risks) - 1
            is_valid = is_risk(lane.risks).all() & suits(lane.question, lane.problem.arms)
            run = run._replace(valid=run.valid & is_valid)
            if earlier:
                row = jax.eval_shape(functools.partial(_stop_record, self), run, lane, False)
                log = self._new_log(jax.tree.map(jnp.zeros_like, row), earlier).rows
            return _Search(run, jnp.zeros((), bool), jnp.zeros((), COUNT), log)

        return self.driver.each(start, lanes)

    def advance(self, state: Any, lanes: Lane, times: Array, rounds: Array) -> tuple[Any, Progress]:
        count, risks = lanes.risks.shape
        tile, block = self.driver.tiling(count, lanes.problem.arms)
        # A block copies the state, so it takes rounds enough to outweigh that.
        block = max(block, lane_bytes(state) // (64 * lanes.problem.arms))

        def play_block(loop: tuple) -> tuple:
            left, state = loop
            now = jnp.minimum(left, block)
            if tile == count:
                return left - now, self._play(state, lanes, now)
            return left - now, self._play_in_tiles(state, lanes, now, tile)

        def goes_on(loop: tuple) -> Array:
            return (loop[0] > 0) & is_searching(loop[1], lanes).any()

        if tile == count and risks == 1:  # there is nothing to do between blocks
            state = self._play(state, lanes, rounds)
        else:
            _, state = jax.lax.while_loop(goes_on, play_block, (rounds, state))
        stops = jnp.sum(state.reported + ~is_searching(state, lanes), dtype=COUNT, keepdims=True)
        return state, Progress(stops, jnp.full(1, count * risks, COUNT))

    def finish(self, state: Any, lanes: Lane, times: Array) -> Any:
        def rows(search: _Search, lane: Lane) -> Stop:
            last = repeated(_stop_record(self, search.run, lane, search.stops), 1)
            if search.log is None:
                return last
            n = len(lane.risks) - 1
            return jax.tree.map(lambda log, x: jnp.concatenate([log[:n], x]), search.log, last)

        return self.driver.each(rows, state, lanes)

    def _play_in_tiles(self, state: _Search, lanes: Lane, rounds: Array, size: int) -> _Search:
        count, risks = lanes.risks.shape
        live = is_searching(state, lanes)
        (queue,) = jnp.nonzero(live, size=count + size, fill_value=count)

        def play_tile(number: Array, state: _Search) -> _Search:
            places = jax.lax.dynamic_slice_in_dim(queue, number * size, size)
            tile, own = map_own(lambda x: x.at[places].get(mode="clip"), (state, lanes))
            padding = places >= count
            reported = jnp.where(padding, risks - 1, tile.reported)
            tile = tile._replace(stops=tile.stops | padding, reported=reported)
            tile = self._play(tile, own, rounds)
            return jax.tree.map(lambda x, part: x.at[places].set(part, mode="drop"), state, tile)

        tiles = (jnp.sum(live, dtype=COUNT) + size - 1) // size
        return jax.lax.fori_loop(0, tiles, play_tile, state)

    def _play(self, state: _Search, lanes: Lane, rounds: Array) -> _Search:
        def step(state: tuple, lane: Lane) -> tuple:
            run, _ = self.stepper.step(state[0], lane, lane.horizon)
            return run, _may_stop_now(run, lane)

        now = lanes
        if state.log is not None:  # of the result, shared arrays would have a copy for each lane
            now = lanes._replace(risks=each_lane(_at_risk, lanes, state.reported).risks)
        runs, stops = self.driver.repeat(step, state[:2], now, rounds, _goes_on)
        state = state._replace(run=runs, stops=stops)
        if state.log is None:
            return state
        return _Search(runs, *self.driver.each(self._logged, state, lanes))

    def _logged(self, search: _Search, lane: Lane) -> tuple:
        """The fields after the run, with a row for each risk at which it has just stopped."""

        def has_ended(loop: tuple) -> Array:
            return ~_goes_on((search.run, loop[0]), lane) & (loop[1] < len(lane.risks) - 1)

        def report(loop: tuple) -> tuple:
            stops, reported, log = loop
            log = Log(log).written(reported, _stop_record(self, search.run, lane, stops)).rows
            # The same round may serve the next risk too.
            again = stops & _may_stop_now(search.run, _at_risk(lane, reported + 1))
            return again, reported + 1, log

        return jax.lax.while_loop(has_ended, report, search[1:])


def is_searching(searches: _Search, lanes: Lane) -> Array:
    return _goes_on(searches[:2], lanes) | (searches.reported < lanes.risks.shape[1] - 1)


def _at_risk(lane: Lane, place: Array) -> Lane:
    return lane._replace(risks=jax.lax.dynamic_slice_in_dim(lane.risks, place, 1))


@jax.jit
def _may_stop_now(run: Run, lane: Lane) -> Array:
    player = lane.player
    state = player.state(run.known, run.memory)
    stops = player.policy.should_stop(player.setting, state, lane.risks[0])
    # A batch is played to its end, but nobody waits for a delayed reward.
    return stops if lane.has_delay else stops & (run.known.t == run.stats.t)


def _goes_on(state: tuple[Run, Array], lane: Lane) -> Array:
    run, stops = state
    return ~stops & run.valid & (run.stats.t < lane.horizon)
