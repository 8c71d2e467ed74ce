"""Round robin, and the policies that leave it for one arm."""

from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import xlogy

from jaxbandit.core.arguments import Condition, not_negative, positive
from jaxbandit.core.arrays import COUNT, as_float, count_dtype, smallest
from jaxbandit.core.records import long_count
from jaxbandit.policies.index import log_plus
from jaxbandit.policies.policy import StatsPolicy
from jaxbandit.policies.setting import Setting, known_horizon, require_two_arms, sub_gaussian_scale
from jaxbandit.policies.stats import PolicyState, Stats, all_seen, empirical_best

UNDECIDED = -1


class Uniform(StatsPolicy):
    """Round robin: pulls arms 0 to K − 1 in turn.

    >>> jb.simulate(jb.Bernoulli([0.5, 0.2]), jb.Uniform(), horizon=9, runs=1).pulls.tolist()
    [[5, 4]]
    """

    shift_invariant = True
    memory_terms = ()

    def start(self, setting: Setting) -> Array:
        return jnp.zeros((), COUNT)

    def choose(self, setting: Setting, stats: Stats, memory: Array, key: Array) -> tuple:
        return memory, _next_in_turn(memory, setting)


class _Schedule(NamedTuple):
    turn: Array
    sweeps: Array  # finished rounds of round robin
    committed: Array


class _RoundRobinThenCommit(StatsPolicy):
    """Decides after each sweep, on the rewards that have arrived, whether to commit."""

    _is_round_robin = True  # so a live state cannot be put in another order

    def _has_explored(self, setting: Setting, stats: Stats, sweeps: Array) -> Array:
        raise NotImplementedError

    def start(self, setting: Setting) -> _Schedule:
        return _Schedule(
            jnp.zeros((), COUNT), jnp.zeros((), count_dtype()), jnp.asarray(UNDECIDED, COUNT)
        )

    def choose(self, setting: Setting, stats: Stats, memory: _Schedule, key: Array) -> tuple:
        turn, sweeps, committed = memory
        due = (committed == UNDECIDED) & (turn == 0) & self._has_explored(setting, stats, sweeps)
        committed = jnp.where(due, empirical_best(stats, key), committed)
        exploring = committed == UNDECIDED
        following = jnp.where(exploring, _next_in_turn(turn, setting), turn)
        sweeps = sweeps + (exploring & (following == 0)).astype(COUNT)
        return jnp.where(exploring, turn, committed), _Schedule(following, sweeps, committed)

    def recommend(self, setting: Setting, state: PolicyState, key: Array) -> Array:
        committed = state.memory.committed
        return jnp.where(committed == UNDECIDED, empirical_best(state.stats, key), committed)

    def committed_arm(self, memory: _Schedule) -> Array:
        return memory.committed


class ExploreThenCommit(_RoundRobinThenCommit):
    """`pulls_per_arm` rounds of round robin, then the empirical best for good.

    If no reward at all has arrived by then, round robin goes on until one has.

    >>> jb.simulate(jb.Bernoulli([1, 0]), jb.ExploreThenCommit(3), horizon=9, runs=1).pulls.tolist()
    [[6, 3]]
    """

    pulls_per_arm: int = long_count()

    shift_invariant = True
    may_commit = True
    memory_terms = ("pulls_per_arm",)

    def conditions(self) -> Iterator[Condition]:
        yield self.pulls_per_arm >= 1, "pulls_per_arm must be at least 1", self.pulls_per_arm

    def _has_explored(self, setting: Setting, stats: Stats, sweeps: Array) -> Array:
        return (sweeps >= self.pulls_per_arm) & (stats.t > 0)


class AdaptiveETC(_RoundRobinThenCommit):
    """Two arms in turn until |m₁ − m₂| > σ √(4 log(T/(2n)) / n) with n pulls each, then commits.

    From Garivier, Kaufmann and Lattimore (2016). `sigma` defaults to the family's scale.

    >>> jb.simulate(jb.Bernoulli([1, 0]), jb.AdaptiveETC(), horizon=100, runs=1).pulls.tolist()
    [[97, 3]]
    """

    sigma: float | None = None

    shift_invariant = True
    may_commit = True
    memory_terms = ("sigma", "family", "horizon")

    def conditions(self) -> Iterator[Condition]:
        yield from not_negative(sigma=self.sigma)

    def _has_explored(self, setting: Setting, stats: Stats, sweeps: Array) -> Array:
        n, distance, variance = _two_arm_evidence(self, setting, stats)
        level = log_plus(known_horizon(self, setting) / (2 * n))
        return all_seen(stats) & (distance > jnp.sqrt(4 * variance * level / n))


class SequentialETC(_RoundRobinThenCommit):
    """Two arms of known `gap` Δ in turn until n Δ |m₁ − m₂|/σ² ≥ log(TΔ²/σ²), then commits.

    From Garivier, Kaufmann and Lattimore (2016). `sigma` defaults to the family's scale.

    >>> jb.simulate(jb.Bernoulli([1, 0]), jb.SequentialETC(1), horizon=100, runs=1).pulls.tolist()
    [[98, 2]]
    """

    gap: float
    sigma: float | None = None

    shift_invariant = True
    may_commit = True
    memory_terms = ("gap", "sigma", "family", "horizon")

    def conditions(self) -> Iterator[Condition]:
        yield from positive(gap=self.gap)
        yield from not_negative(sigma=self.sigma)

    def _has_explored(self, setting: Setting, stats: Stats, sweeps: Array) -> Array:
        n, distance, variance = _two_arm_evidence(self, setting, stats)
        level = xlogy(variance, known_horizon(self, setting) * self.gap**2 / variance)
        return all_seen(stats) & (n * self.gap * distance >= level)


def _next_in_turn(turn: Array, setting: Setting) -> Array:
    return jnp.where(turn + 1 == setting.arms, 0, turn + 1)


def _two_arm_evidence(policy: StatsPolicy, setting: Setting, stats: Stats) -> tuple:
    """Pulls of each arm, |m₁ − m₂|, and σ², which for unequal arms is their mean variance."""
    require_two_arms(policy, setting)
    variance = jnp.mean(as_float(sub_gaussian_scale(policy, setting)) ** 2)
    n = as_float(jnp.maximum(smallest(stats.pulls), 1))
    return n, jnp.abs(stats.means[0] - stats.means[1]), variance
