"""Play to the horizon, and then answer the question."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jaxbandit.engine.round import Lane, Run, play_round, start_run
from jaxbandit.engine.tasks.base import Progress, Task
from jaxbandit.engine.tasks.stopping import Stop, stop_of


@dataclasses.dataclass(frozen=True, kw_only=True)
class BudgetTask(Task):
    lanes_end_together = True

    def start(self, lanes: Lane, times: Array) -> Run:
        return self.driver.each(lambda lane: start_run(lane, self.variances), lanes)

    def advance(self, state: Run, lanes: Lane, times: Array, rounds: Array) -> tuple:
        played = state.stats.t[0]
        rounds = jnp.minimum(rounds, times[-1] - played)
        state = self.driver.repeat(_play, state, lanes, rounds)
        return state, Progress((played + rounds)[None], times[-1:])

    def finish(self, state: Run, lanes: Lane, times: Array) -> Stop:
        return self.driver.each(lambda run, lane: stop_of(self, run, lane, True), state, lanes)


def _play(run: Run, lane: Lane) -> Run:
    return play_round(run, lane)[0]
