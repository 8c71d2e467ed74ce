"""Play to the horizon, recording on the way."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import as_float, choose_tree, float_dtype
from jaxbandit.core.lanes import Shared, each_lane, map_own
from jaxbandit.engine import streaks
from jaxbandit.engine.drivers.base import Log
from jaxbandit.engine.round import (
    Ending,
    Lane,
    Run,
    conclusion,
    play_round,
    pseudo_regret,
    start_run,
)
from jaxbandit.engine.tasks.base import Progress, Task, repeated
from jaxbandit.engine.tasks.committed import committed_arm, pulls_at, remainder
from jaxbandit.environments.feedback import Pull
from jaxbandit.policies.policy import Policy


class Row(NamedTuple):
    """One record of a run."""

    regret: Array
    observed: Any
    fixed_arm_regret: Array | None = None  # on arms that change


class Traced(NamedTuple):
    """One round of a trace."""

    pull: Pull
    chances: Array | None  # [K]


class Played(NamedTuple):
    ending: Ending  # where rounds were skipped, its `means` is a `Remainder`
    log: Row
    trace: Traced | None


class _Record(NamedTuple):
    """A lane's next record."""

    t: Array
    slot: Array
    log: Log  # of P rows


class _State(NamedTuple):
    t: Array  # [lanes], all equal. A run's own count stands still once it has committed
    runs: Run
    following: _Record
    trace: Log  # of a row for each round, or none
    streaks_from: Array  # [lanes], all equal: the round in which to try streaks


@dataclasses.dataclass(frozen=True, kw_only=True)
class RegretTask(Task):
    traced_rounds: int = 0
    traces_chances: bool = False

    lanes_end_together = True

    def gains_from_streaks(self, policy: Policy, horizon: int) -> bool:
        return not self.traced_rounds and streaks.may_pay(policy, horizon)

    def start(self, lanes: Lane, times: Array) -> _State:
        def start(lane: Lane, shared: Shared) -> _State:
            run, times = start_run(lane, self.variances), shared.value
            t, rows, trace = run.stats.t, self.driver.log_rows, None
            if self.traced_rounds:
                chances = as_float(0 * run.stats.pulls) if self.traces_chances else None
                trace = repeated(Traced(_no_pulls(run), chances), rows(self.traced_rounds))
            log = Log(repeated(self._row(t, run, lane), rows(len(times))))
            following = _record_in(t + (times[0] == 0), times, log)
            return _State(t, run, following, Log(trace), t + streaks.FIRST_ROUND)

        return self.driver.each(start, lanes, Shared(times))

    def advance(self, state: _State, lanes: Lane, times: Array, rounds: Array) -> tuple:
        first, horizon = state.t[0], times[-1]
        last = first + jnp.minimum(rounds, horizon - first)
        if not self.driver.records_inside:
            state = self._recording_between(state, lanes, times, last)
        elif self._takes_streaks(state, lanes):
            state = streaks.by_the_faster_step(
                lambda state, end, pace: self._recording_inside(state, lanes, times, end, pace),
                state,
                last,
            )
        else:
            state, _ = self._recording_inside(state, lanes, times, last)
        return state, Progress(last[None], times[-1:])

    def finish(self, state: _State, lanes: Lane, times: Array) -> Any:
        return Played(
            self.driver.each(self._conclusion, state.runs, lanes),
            jax.tree.map(lambda rows: rows[:, : len(times)], state.following.log.rows),
            jax.tree.map(lambda rows: rows[:, : self.traced_rounds], state.trace.rows),
        )

    def _recording_inside(
        self, state: _State, lanes: Lane, times: Array, last: Array, pace: Any = None
    ) -> tuple[_State, Any]:
        def step(loop: tuple, inputs: tuple) -> tuple:
            (t, run, following, trace, pace), (lane, shared) = loop, inputs
            last, times = shared.value
            until, committed = jnp.minimum(following.t, last), self._committed(run, lane)
            played, pull = play_round(run, lane)
            if self.traced_rounds:
                trace = trace.written(t, Traced(pull, self._chances(run, lane)))
            if pace is not None:
                played, pace = streaks.with_streak(played, lane, pull.arm, pace, until)
            if committed is None:
                t, run = played.stats.t, played
            else:  # a committed run goes straight to its next record
                t, run = choose_tree(committed < 0, (t + 1, played), (until, run))

            def record(due: _Record) -> _Record:
                log = due.log.written(due.slot, self._row(t, run, lane))
                return _record_in(due.slot + 1, times, log)

            return t, run, self.driver.when(t == following.t, record, following), trace, pace

        jumps = pace is not None or self._skips(state, lanes)
        t, runs, following, trace, pace = self.driver.repeat(
            step,
            (state.t, state.runs, state.following, state.trace, pace),
            (lanes, Shared((last, times))),
            last - state.t[0],
            (lambda loop, inputs: loop[0] < inputs[1].value[0]) if jumps else None,
        )
        return _State(t, runs, following, trace, state.streaks_from), pace

    def _recording_between(self, state: _State, lanes: Lane, times: Array, last: Array) -> _State:
        def undecided(run: Run, lane: Lane) -> Array:
            arm: Array = self._committed(run, lane)
            return arm < 0

        def to_next_record(loop: tuple) -> tuple:
            t, slot, runs, log, trace = loop
            if trace is None:
                stop = jnp.minimum(times[slot], last)
                runs = self.driver.repeat(
                    lambda run, lane: play_round(run, lane)[0],
                    runs,
                    lanes,
                    stop - t,
                    undecided if self._skips(state, lanes) else None,
                )
            else:
                stop, chances = t + 1, each_lane(self._chances, runs, lanes)
                runs, pulls = self.driver.repeat(
                    lambda state, lane: play_round(state[0], lane),
                    (runs, _no_pulls(runs)),
                    lanes,
                    stop - t,
                )
                trace = _written(trace, t, Traced(pulls, chances))
            now = jnp.full_like(state.t, stop)
            # A row written before its round is written again then.
            log = _written(log, slot, each_lane(self._row, now, runs, lanes))
            return stop, slot + (stop == times[slot]), runs, log, trace

        following = state.following
        _, slot, runs, log, trace = jax.lax.while_loop(
            lambda loop: loop[0] < last,
            to_next_record,
            (state.t[0], following.slot[0], state.runs, following.log.rows, state.trace.rows),
        )
        following = _record_in(jnp.full_like(state.t, slot), times, Log(log))
        return _State(jnp.full_like(state.t, last), runs, following, Log(trace), state.streaks_from)

    def _takes_streaks(self, state: _State, lanes: Lane) -> bool:
        return self.driver.streaks and streaks.allows_streaks(
            *map_own(lambda x: x[0], (state.runs, lanes))
        )

    def _skips(self, state: _State, lanes: Lane) -> bool:
        return each_lane(self._committed, state.runs, lanes) is not None

    def _committed(self, run: Run, lane: Lane) -> Array | None:
        watched = self.observe is not None or self.traced_rounds > 0 or self.variances
        return None if watched else committed_arm(run.memory, lane)

    def _chances(self, run: Run, lane: Lane) -> Array | None:
        return lane.player.probabilities(run.known, run.memory) if self.traces_chances else None

    def _row(self, t: Array, run: Run, lane: Lane) -> Any:
        if (losses := run.losses) is not None:
            return Row(losses.dynamic_regret, self.observed(run, lane), losses.fixed_arm_regret)
        arm = self._committed(run, lane)
        pulls = run.stats.pulls if arm is None else pulls_at(t, run.stats, arm)
        return Row(pseudo_regret(lane.problem, pulls), self.observed(run, lane))

    def _conclusion(self, run: Run, lane: Lane) -> Ending:
        found, arm = conclusion(run, lane), self._committed(run, lane)
        if arm is None:
            return found
        pulls = pulls_at(lane.horizon, run.stats, arm)
        return found._replace(pulls=pulls, means=remainder(run.stats, arm, lane), variances=None)


def _record_in(slot: Array, times: Array, log: Log) -> _Record:
    return _Record(times.at[slot].get(mode="clip"), slot, log)


def _no_pulls(runs: Run) -> Pull:
    return Pull(jnp.zeros_like(runs.stats.t), jnp.zeros_like(runs.stats.t, float_dtype()))


def _written(log: Any, slot: Array, rows: Any) -> Any:
    return jax.tree.map(
        lambda a, row: jax.lax.dynamic_update_index_in_dim(a, row, slot, 1), log, rows
    )
