"""How a run advances: by a round, by a streak of pulls of one arm, or past a commitment.

All three give the same runs. Rewards are counter-based, so they can be drawn early or late. The
steppers in `leaps/` give other runs, of the same law.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core import arrays
from jaxbandit.core.arrays import COUNT, AnyArray, as_float, at_arm, is_traced, one_hot, wide_counts
from jaxbandit.core.records import declares, is_built_in
from jaxbandit.engine import machine
from jaxbandit.engine.drivers import Driver, scan_driver
from jaxbandit.engine.kernels import FusedDriver, again_if_a_kernel_fails, reason_to_distrust
from jaxbandit.engine.round import (
    Ending,
    Lane,
    Run,
    conclusion,
    draw_reward,
    if_pulled,
    play_round,
    pulled,
)
from jaxbandit.environments.feedback import Pull
from jaxbandit.families.base import Family, one_arm
from jaxbandit.families.builtin import FAMILIES
from jaxbandit.policies.index import IMED
from jaxbandit.policies.player import Player, more_than_sums
from jaxbandit.policies.stats import Stats
from jaxbandit.random.streams import RawKey

# A shorter run gains less from streaks than their kernel takes to compile.
LEAST_HORIZON = 2**15
# Draws in one turn of a streak's loop, so that a core has independent work.
_TOGETHER = 2
# A streak's worst case is made worse by these shares of the means and of the count, which is far
# more than rounding can move an index.
_MEAN_MARGIN, _COUNT_MARGIN_BITS = 16, 15
_DRAWS_BETWEEN_INTERRUPTS = 2**26


@dataclasses.dataclass(frozen=True)
class Stepper:
    """Plays one round in each step. A subclass keeps what it needs in `Run.stepping`."""

    # The round from which a step may be longer, so that lanes drift apart. None for never.
    jumps_from: ClassVar[int | None] = None
    # Whether a launch takes so many steps, wherever they lead, and not so many rounds.
    counts_steps: ClassVar[bool] = False

    def start(self, run: Run) -> Run:
        return run

    def time(self, run: Run) -> Array:
        """The round that the run has reached."""
        return run.stats.t

    def step(self, run: Run, lane: Lane, until: Array) -> tuple[Run, Pull]:
        """Advance one run by at least a round, but not past `until`. Gives its first pull too."""
        played, pull = play_round(run._replace(stepping=None), lane)  # the same trace for all
        return played._replace(stepping=run.stepping), pull

    def play_to(self, end: Array, driver: Driver, runs: Run, lanes: Lane, steps: Array) -> Run:
        """Advance all lanes from one round to another, with nothing to record on the way."""
        return driver.repeat(_played, runs, lanes, steps)

    def schedule(self, play: Callable, runs: Run, logs: Any, end: Array) -> tuple[Run, Any]:
        """Advance all lanes to `end`, by calls of `play(stepper, runs, logs, end)` that record."""
        return play(self, runs, logs, end)

    def share(self, rounds: AnyArray, horizon: AnyArray) -> AnyArray:
        """Of a run's work, for the progress bar."""
        return rounds / horizon

    def pulls(self, run: Run, lane: Lane) -> Array:
        return run.stats.pulls

    def ending(self, run: Run, lane: Lane) -> Ending:
        return conclusion(run, lane)


def _played(run: Run, lane: Lane) -> Run:
    return Stepper().step(run, lane, lane.horizon)[0]


class _Tuning(NamedTuple):
    length: Array  # of the next streak to try
    cost: Array  # of those so far, in plain rounds


class Streaks(Stepper):
    """After a round, takes more pulls of its arm, where an index policy provably makes them all.

    The run draws the arm's next rewards. If the arm would lead even with its lowest running mean
    and its count at their end, a monotone index chooses it every time.
    """

    jumps_from: ClassVar[int] = 2**12

    @staticmethod
    def suits(lane: Lane) -> bool:
        policy, problem = lane.policy, lane.problem
        return (
            has_monotone_index(policy)
            and isinstance(problem, Family)
            # A user's divergence may round too coarsely for the margins.
            and (is_built_in(policy.family or problem) or not is_built_in(policy))
            # IMED does not read the histogram of an arm while its mean is the best.
            and (not more_than_sums(policy, problem) or type(policy) is IMED)
            and lane.feedback is None
            and lane.alteration is None
        )

    def start(self, run: Run) -> Run:
        # Between launches, `stepping` is the round from which to try streaks.
        return run._replace(stepping=run.stats.t + self.jumps_from)

    def step(self, run: Run, lane: Lane, until: Array) -> tuple[Run, Pull]:
        run, pull = super().step(run, lane, until)
        stats, arm, single_arm = run.stats, pull.arm, one_arm(lane.problem, pull.arm)
        first, arms = _stats_of_arm(stats, arm), len(stats.pulls)
        # Longer streaks fail more often, and shorter ones spend more on their proofs.
        longest = jnp.sqrt(as_float(stats.t) * (arms / 256)).astype(stats.t.dtype)
        most = np.iinfo(stats.t.dtype).max
        wanted = jnp.clip(run.stepping.length, _TOGETHER, longest)
        room = jnp.minimum(until, most - (most >> _COUNT_MARGIN_BITS) - 1) - stats.t
        turns = jnp.minimum(jnp.minimum(wanted, room), first.pulls[0] >> 6) // _TOGETHER
        mean = first.means[0]

        def draw(_turn: Array, loop: tuple) -> tuple:
            own, surplus, deepest = loop
            for _ in range(_TOGETHER):
                deepest = jnp.minimum(deepest, surplus)
                own, reward = _pulled_again(own, single_arm, lane.raw_key, arm)
                surplus += as_float(reward) - mean
            return own, surplus, deepest

        last, surplus, deepest = jax.lax.fori_loop(0, turns, draw, (first, 0 * mean, 0 * mean))
        lowest = mean + deepest / as_float(first.pulls[0])
        is_safe = jnp.isfinite(surplus) & _leads(lane.player, stats, arm, lowest, last.t - stats.t)
        is_safe &= run.valid & (arrays.smallest(stats.pulls) > 0)
        # An arm that has few pulls says nothing of the leader's next streak.
        length = jnp.where(
            turns * _TOGETHER * 2 > wanted, jnp.where(is_safe, wanted * 4, wanted // 4), wanted
        )
        stats = _with_arm(stats, arrays.choose_tree(is_safe, last, first), arm)
        # Lanes draw together, so each pays for the longest streak. A draw costs about one index.
        cost = run.stepping.cost + 2 + as_float(longest) / arms
        return run._replace(stats=stats, stepping=_Tuning(length, cost)), pull

    def schedule(self, play: Callable, runs: Run, logs: Any, end: Array) -> tuple[Run, Any]:
        """Streaks go on for ever longer periods while they pay, and else are tried again later."""

        def is_due(since: Array, runs: Run) -> Array:
            return (since <= runs.stats.t[0]) & (runs.stats.t[0] < end)

        def period(loop: tuple) -> tuple:
            since, runs, logs = loop
            t = runs.stats.t[0]
            rounds = jnp.minimum(jnp.maximum(t // 16, t - since), end - t) * is_due(since, runs)
            tuning = _Tuning(runs.stats.t, jnp.zeros_like(runs.stats.t, float))
            runs, logs = play(self, runs._replace(stepping=tuning), logs, t + rounds)
            # A short period tells nothing.
            pays = (runs.stepping.cost.mean() < rounds) | (rounds < t // 64)
            later = jnp.maximum(3 * jnp.minimum(t + rounds, np.iinfo(t.dtype).max // 3), t + rounds)
            return jnp.where(pays, since, later), runs._replace(stepping=None), logs

        def plain_then_streaks(loop: tuple) -> tuple:
            since, runs, logs = loop
            runs, logs = play(Stepper(), runs, logs, jnp.clip(since, runs.stats.t[0], end))
            # A loop in place of a branch, of which an outer vmap would take both sides.
            return jax.lax.while_loop(lambda x: is_due(*x[:2]), period, (since, runs, logs))

        first = runs.stepping[0], runs._replace(stepping=None), logs
        since, runs, logs = jax.lax.while_loop(
            lambda loop: loop[1].stats.t[0] < end, plain_then_streaks, first
        )
        return runs._replace(stepping=jnp.full_like(runs.stats.t, since)), logs


def has_monotone_index(policy: Any) -> bool:
    chooses_by_index = policy.shares_stats and policy.chooses_by == "index"
    return declares(policy, "monotone_index") and bool(chooses_by_index)


def _leads(player: Player, stats: Stats, arm: Array, mean: Array, pulls: Array) -> Array:
    """Whether the arm alone has the largest index with this mean, after so many more pulls."""
    pulls += 1 + ((at_arm(stats.pulls, arm) + pulls) >> _COUNT_MARGIN_BITS)
    margin = _MEAN_MARGIN * np.finfo(mean.dtype).eps * arrays.largest(jnp.abs(stats.means))
    mean = jnp.maximum(mean - margin, player.setting.family.reward_range[0])
    return lead_after(player, stats, arm, mean, pulls) > 0


def lead_after(player: Player, stats: Stats, arm: Array, mean: Array, pulls: Array) -> Array:
    """The `lead` of an index policy's arm, if it had this mean after so many more pulls."""
    own, count = one_hot(arm, len(stats.pulls)), at_arm(stats.pulls, arm) + pulls
    sums = jnp.where(own, mean * as_float(count), stats.sums)
    later = Stats(stats.t + pulls, jnp.where(own, count, stats.pulls), sums, None)
    if histogram := stats.histogram:  # the arm's own is not known, so an index that reads it fails
        counts = histogram.sums._replace(value=jnp.where(own[:, None], jnp.nan, histogram.counts))
        later = later._replace(histogram=histogram._replace(sums=counts))
    return lead(player.policy.argmax_scores(player.setting, later, jax.random.key(COUNT(0))), arm)


def lead(scores: Array, arm: Array) -> Array:
    """By how much the arm's score is above every other."""
    scores = as_float(scores)
    others = jnp.where(one_hot(arm, len(scores)), -jnp.inf, scores)
    return at_arm(scores, arm) - arrays.largest(others)


class Commitment(Stepper):
    """Skips the rounds after a policy has committed, whose pulls follow from the arm.

    The stats then stand still, and `stepping` is the round reached. Only the empirical means need
    the skipped rewards, so the ending has a `Remainder` in their place.
    """

    jumps_from = 0

    @staticmethod
    def suits(lane: Any) -> bool:
        # A user's family could give a reward that is not valid.
        return can_commit(lane.policy) and type(lane.problem) in FAMILIES.values()

    def arm(self, run: Run, lane: Lane) -> Any:
        """Negative until the policy commits."""
        return lane.player.committed(run.memory)

    def start(self, run: Run) -> Run:
        return run._replace(stepping=run.stats.t)

    def time(self, run: Run) -> Array:
        return run.stepping

    def step(self, run: Run, lane: Lane, until: Array) -> tuple[Run, Pull]:
        played, pull = super().step(run._replace(stepping=run.stepping + 1), lane, until)
        skipped = run._replace(stepping=until)
        return arrays.choose_tree(self.arm(run, lane) < 0, played, skipped), pull

    def play_to(self, end: Array, driver: Driver, runs: Run, lanes: Lane, steps: Array) -> Run:
        runs = driver.repeat(_played, runs, lanes, steps, lambda *own: self.arm(*own) < 0)
        return runs._replace(stepping=runs.stepping + steps)

    def pulls(self, run: Run, lane: Lane) -> Array:
        skipped = run.stepping - run.stats.t
        return run.stats.pulls + one_hot(self.arm(run, lane), len(run.stats.pulls)) * skipped

    def ending(self, run: Run, lane: Lane) -> Ending:
        arm, pulls = self.arm(run, lane), self.pulls(run, lane)
        if wide_counts.value:  # too many to draw one by one
            return ending_after_commitment(run, lane, arm)
        stats = run.stats._replace(histogram=None)
        rest = Remainder(stats, arm, one_arm(lane.problem, arm), lane.raw_key, lane.horizon)
        return conclusion(run, lane)._replace(pulls=pulls, means=rest, variances=None)


def ending_after_commitment(run: Run, lane: Lane, arm: Array) -> Ending:
    """The rounds up to the horizon go to `arm` in one draw, unless it is negative."""
    stats = run.stats
    rest = jnp.where(arm < 0, 0, jnp.maximum(lane.horizon - stats.t, 0))
    last = pulled(run, lane, arm, rest).stats
    ending = conclusion(run, lane)._replace(variances=None, played=(stats.pulls, stats.means))
    valid = ending.valid & jnp.isfinite(last.sums).all()
    return ending._replace(pulls=last.pulls, means=if_pulled(last, last.means), valid=valid)


def can_commit(policy: Any) -> bool:
    return policy.shares_stats and declares(policy, "may_commit")


class Remainder(NamedTuple):
    """What it takes to draw a run's skipped rewards."""

    stats: Stats  # of the rounds that were played
    arm: Array  # negative if the policy never committed
    single_arm: Family
    raw_key: RawKey
    horizon: Array


@again_if_a_kernel_fails
def final_means(rest: Remainder, engine: str) -> AnyArray:
    """The empirical means at the horizon, for runs along any number of axes."""
    device, shape, lanes = machine.devices()[0], rest.arm.shape, rest.arm.size
    driver, rounds = scan_driver(device), max(_DRAWS_BETWEEN_INTERRUPTS // lanes, 1)
    # The result may have been made elsewhere, so only this process can vouch for the kernel.
    if engine == "fused" and reason_to_distrust(device) is None:
        driver = FusedDriver.on(device, threads=machine.cores(), self_test=True)
    if machine.kernel_target(device) == "cuda":
        rounds = machine.rounds_in_a_launch(device, lanes, arms=1)

    def draw(loop: tuple) -> tuple:
        return _draw_some(driver, loop[0], COUNT(rounds))

    loop = draw((jax.tree.map(lambda x: x.reshape(lanes, *x.shape[len(shape) :]), rest),))
    while not (is_traced(loop) or loop[2]):
        loop = draw(loop)
    if is_traced(loop):
        return jax.lax.while_loop(lambda loop: ~loop[2], draw, loop)[1].reshape(*shape, -1)
    # A float64 result is in NumPy, since JAX would round it.
    return (np.asarray(loop[1]) if type(rest.arm) is np.ndarray else loop[1]).reshape(*shape, -1)


@functools.partial(jax.jit, static_argnums=0)
def _draw_some(driver: Driver, rest: Remainder, rounds: Array) -> tuple:
    own = driver.repeat(
        lambda own, rest: _pulled_again(own, rest.single_arm, rest.raw_key, rest.arm)[0],
        jax.vmap(_stats_of_arm)(rest.stats, rest.arm),
        rest._replace(stats=None),  # type: ignore[arg-type]
        rounds,
        lambda own, rest: own.t < rest.horizon,
    )
    stats = jax.vmap(_with_arm)(rest.stats, own, rest.arm)
    is_done = jnp.all(stats.t >= rest.horizon)  # a run with invalid arguments has a horizon of 0
    return rest._replace(stats=stats), if_pulled(stats, stats.means), is_done


def _stats_of_arm(stats: Stats, arm: Array) -> Stats:
    """Of one arm alone, which are cheaper to update."""
    return jax.tree.map(lambda x: at_arm(x, arm)[None] if x.ndim else x, stats)


def _pulled_again(own: Stats, single_arm: Family, key: RawKey, arm: Array) -> tuple[Stats, Array]:
    """With the reward that a full round would draw."""
    reward = draw_reward(single_arm, key, arm, own.pulls[0])
    return own.add(jnp.zeros((), COUNT), reward), reward


def _with_arm(stats: Stats, own: Stats, arm: Array) -> Stats:
    pulled = one_hot(arm, len(stats.pulls))
    return jax.tree.map(lambda x, y: jnp.where(pulled, x.T, y.T).T if x.ndim else x, own, stats)
