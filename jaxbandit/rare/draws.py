"""Tilting a policy's own draws, where their chances are known.

In each round the likeliest arm is the favourite, and any other choice is a departure. A proposal
multiplies the chance of each departure by a rate, and then divides all chances by their new sum.
An arm has a rate for each kind of departure to it: with a small chance, with a large one, and
forced by a `Floor`. The last may be to the favourite too, since it holds the inner policy back.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import kl_div

from jaxbandit.core.arrays import (
    COUNT,
    as_float,
    at_arm,
    choose_tree,
    first_best,
    one_hot,
    some,
    total,
)
from jaxbandit.core.lanes import each_lane
from jaxbandit.core.platforms import inner_jaxprs
from jaxbandit.core.records import is_built_in, per_arm, with_fields
from jaxbandit.engine.round import Lane, start_run
from jaxbandit.identification.fixed_confidence import TopTwo
from jaxbandit.identification.strategy import Strategy
from jaxbandit.policies.player import Player, policies_in, traits
from jaxbandit.policies.policy import Policy, RandomisedPolicy, unless_overridden
from jaxbandit.policies.randomised import Exp3
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import PolicyState, Stats, Sum
from jaxbandit.policies.wrappers import Floor, SlidingWindow, Wrapped, Wrapper
from jaxbandit.random import uniform
from jaxbandit.random.choice import draw_arm
from jaxbandit.random.streams import plain_threefry, stream_key, to_raw_key

KINDS = 3
_LEAST = 1e-6  # divisor, which rounding could take below 0
_FEWEST = 1 / 4  # what a count of 0 is taken for
# Times 1/K. A rate that lifts a tiny chance must not also act on an even one, as in a tie.
_SMALL = 1 / 4
_STREAM_STEP = -200  # apart from the streams of the arms, the engine and the roulette
_RANDOM_BITS = {"random_bits", "random_gamma", plain_threefry.__name__}


class Draws(NamedTuple):
    """What a run's draws did. An axis of 2 is for rounds that favour the best arm, and the rest."""

    departures: Any  # [..., KINDS, K]
    expected: Any  # [..., 2, KINDS, K]: the sum of their true chances
    rounds: Any  # [..., 2]: in which there was a choice
    kept: Any  # [..., 2]: those without a departure

    @classmethod
    def none(cls, shape: tuple[int, ...], arms: int) -> "Draws":
        tails = (KINDS, arms), (2, KINDS, arms), (2,), (2,)
        return cls(*(np.broadcast_to(0.0, shape + tail) for tail in tails))

    def of(self, runs: Any) -> "Draws":
        return Draws(*(x[runs] for x in self))

    def log_divisors(self, log_rates: np.ndarray) -> np.ndarray:
        """Σ over rounds of log Σ chance × rate, at the mean chances: by concavity, an upper bound.

        The rates are [..., J, KINDS, K], and the result [..., J].
        """
        size = KINDS * log_rates.shape[-1]
        gains = np.expm1(log_rates).reshape(*log_rates.shape[:-2], size).swapaxes(-1, -2)
        added = self.expected.reshape(*self.rounds.shape, size) @ gains
        logs = np.log(np.maximum(1 + added / np.maximum(self.rounds, 1)[..., None], _LEAST))
        return (self.rounds[..., None, :] @ logs)[..., 0, :]

    def log_ratios(self, log_rates: np.ndarray) -> np.ndarray:
        """[runs, J]: how much likelier, at least, the runs' draws are at each proposal's rates."""
        gained = np.tensordot(self.departures, log_rates, ((1, 2), (1, 2)))
        return gained - self.log_divisors(log_rates)

    def likeliest_log_rates(self, noise: np.ndarray) -> np.ndarray:
        """Of runs along one axis. A rate stays at 1 unless its χ² is above the run's `noise`."""
        seen, expected = self.departures, self.expected.sum(axis=1)
        due = np.maximum(self.rounds - self.expected.sum(axis=(2, 3)), _FEWEST)
        exposure = np.einsum("rg,rgca->rca", np.maximum(self.kept, _FEWEST) / due, self.expected)
        staying = due.sum(axis=1) / np.maximum(self.rounds.sum(axis=1), 1)
        is_clear = 2 * kl_div(seen, expected) > (noise * staying[:, None])[..., None]
        with np.errstate(divide="ignore", invalid="ignore"):
            log_rates = np.log(np.maximum(seen, _FEWEST * np.minimum(expected, 1)) / exposure)
        return np.where(is_clear & np.isfinite(log_rates), log_rates, 0)


class _Rounds(NamedTuple):
    """The sums over those that favour the best arm, or over the rest."""

    expected: tuple[Sum, ...]
    rounds: Array
    kept: Array

    def plus(self, counts: Array, chances: tuple, is_kept: Array) -> "_Rounds":
        sums = (x.plus(jnp.where(counts, p, 0)) for x, p in zip(self.expected, chances))
        return _Rounds(tuple(sums), self.rounds + counts, self.kept + (counts & is_kept))


class _Counts(NamedTuple):
    departures: tuple[Array, ...]
    groups: tuple[_Rounds, _Rounds]
    log_divisors: Sum


class TiltedDraws(Wrapper, Strategy):
    """`policy`, with its departures at other rates. It stops and answers as `policy` does."""

    best: int
    small_rates: Array = per_arm()
    large_rates: Array = per_arm()
    forced_rates: Array = per_arm()

    def start(self, setting: Setting) -> Wrapped:
        zero, sums = jnp.zeros((), COUNT), Sum.zeros(setting.arms)
        group = _Rounds((sums, sums, Sum.zeros()), zero, zero)
        counts = _Counts((jnp.zeros(setting.arms, COUNT),) * KINDS, (group, group), Sum.zeros())
        return Wrapped(Player(self.policy, setting).start(), counts)

    def choose(self, setting: Setting, stats: Stats, memory: Wrapped, key: Array) -> tuple:
        lottery = _lottery(Player(self.policy, setting), stats, memory.inner, key)
        chances, floor = lottery.chances, as_float(lottery.floor)
        favourite = one_hot(likeliest := first_best(chances), setting.arms)
        is_small = chances < _SMALL / setting.arms
        rates = jnp.where(favourite, 1, jnp.where(is_small, self.small_rates, self.large_rates))
        forced = floor * self.forced_rates
        weights = chances * rates + forced
        arm = draw_arm(weights, key := _apart(key))
        lot = uniform(key := _apart(key)) * at_arm(weights, arm) / at_arm(self.forced_rates, arm)
        is_forced = (lot <= lottery.floor) & (lottery.floor > 0)

        pulled, counts = one_hot(arm, setting.arms), memory.own
        small, large = ~favourite & is_small, ~favourite & ~is_small
        made = small & ~is_forced, large & ~is_forced, is_forced
        due = jnp.where(small, chances, 0), jnp.where(large, chances, 0), floor
        added = chances * (rates - 1) + floor * (self.forced_rates - 1)
        is_open, is_kept = some(sum(due) > 0), (arm == likeliest) & ~is_forced
        on_best, elsewhere = counts.groups
        counts = _Counts(
            tuple(n + (pulled & kind) for n, kind in zip(counts.departures, made)),
            (
                on_best.plus(is_open & (likeliest == self.best), due, is_kept),
                elsewhere.plus(is_open & (likeliest != self.best), due, is_kept),
            ),
            counts.log_divisors.plus(jnp.log1p(total(added))),
        )
        return arm, Wrapped(lottery.memory(lot), counts)

    def should_stop(self, setting: Setting, state: PolicyState, delta: Array = None) -> Array:
        player = Player(self.policy, setting)
        return player.policy.should_stop(player.setting, _inner(state), delta)

    def answer(self, setting: Setting, state: PolicyState, key: Array) -> Array:
        if not isinstance(self.policy, Strategy):
            return super().answer(setting, state, key)
        player = Player(self.policy, setting)
        return player.policy.answer(player.setting, _inner(state), key)

    def recommend(self, setting: Setting, state: PolicyState, key: Array) -> Array:
        return Player(self.policy, setting).recommend(*_inner(state), key)

    def learn(self, setting: Setting, memory: Wrapped, arm: Array, reward: Array) -> Wrapped:
        return memory._replace(inner=Player(self.policy, setting).learn(memory.inner, arm, reward))

    learns_one_by_one = unless_overridden("learn", value=False)


def counted_draws(policy: Policy, memory: Any) -> tuple[Draws, Array] | None:
    """Of some lanes, with the exact sum that `Draws.log_divisors` bounds."""
    if not isinstance(policy, TiltedDraws):
        return None
    departures, groups, log_divisors = memory.own
    (small, large, forced), rounds, kept = jax.tree.map(lambda *x: jnp.stack(x, axis=1), *groups)
    expected = jnp.broadcast_arrays(small.value, large.value, forced.value[..., None])
    draws = Draws(jnp.stack(departures, axis=1), jnp.stack(expected, axis=2), rounds, kept)
    return draws, log_divisors.value


def has_known_chances(policy: Any) -> bool:
    if _chooses_as(policy, Strategy):
        return has_known_chances(policy.sampling)
    if _chooses_as(policy, TopTwo):
        return not isinstance(policy.beta, str)
    return _chooses_as(policy, Floor) or _only_draws(policy)


def hides_draws(lanes: Lane) -> bool:
    """Whether users' code draws random numbers other than to break ties, so that none is tilted."""

    def choices(lane: Lane) -> tuple:
        run, key = start_run(lane), jax.random.key(0)
        chances = _lottery(lane.player, run.stats, run.memory, key).chances
        return chances, lane.player.recommend(run.stats, run.memory, key)

    def draws(jaxpr: Any) -> bool:
        return any(
            {step.primitive.name, step.params.get("name")} & _RANDOM_BITS
            or any(map(draws, inner_jaxprs(step)))
            for step in jaxpr.eqns
        )

    if all(map(is_built_in, policies_in(lanes.policy))):
        return False
    return draws(jax.make_jaxpr(lambda: each_lane(choices, lanes))().jaxpr)


class _Lottery(NamedTuple):
    """Given whatever else the policy draws from its key, an arm's chance is the sum of two."""

    chances: Array
    memory: Callable[[Array], Any]  # the next, from a uniform lot below the drawn arm's chance
    floor: Array = 0.0


def _lottery(player: Player, stats: Stats, memory: Any, key: Array) -> _Lottery:
    policy, setting = player.policy, player.setting

    def chosen(**fields: float) -> tuple[Array, Any]:
        arm, after = Player(with_fields(policy, **fields), setting).choose(stats, memory, key)
        is_arm = (arm >= 0) & (arm < setting.arms)
        return jnp.where(is_arm, as_float(one_hot(arm, setting.arms)), jnp.nan), after

    if not has_known_chances(policy):
        chances, after = chosen()
        return _Lottery(chances, lambda lot: after)
    if _only_draws(policy):
        return _Lottery(player.probabilities(stats, memory), lambda lot: chosen()[1])
    if _chooses_as(policy, Strategy):
        return _lottery(Player(policy.sampling, setting), stats, memory, key)
    if _chooses_as(policy, TopTwo):
        (leader, after), (challenger, _) = chosen(beta=1.0), chosen(beta=0.0)
        chances = policy.beta * leader + (1 - policy.beta) * challenger
        return _Lottery(chances, lambda lot: after)

    inner = _lottery(Player(policy.policy, setting), stats, memory.inner, key)
    asks = jnp.maximum(1 - setting.arms * as_float(policy.floor), 0)

    def following(lot: Array) -> Wrapped:
        is_forced = (lot <= policy.floor) & (policy.floor > 0)
        asked = inner.memory((lot - policy.floor) / asks)
        return Wrapped(choose_tree(is_forced, memory.inner, asked), is_forced)

    return _Lottery(asks * inner.chances, following, policy.floor + asks * inner.floor)


def _only_draws(policy: Any) -> bool:
    """It has a formula for its chances, and its next memory is the same whichever arm it draws."""
    if _chooses_as(policy, SlidingWindow):  # and so does `Discounted`
        return _only_draws(policy.policy)
    return _chooses_as(policy, RandomisedPolicy) or _chooses_as(policy, Exp3)


def _chooses_as(policy: Any, kind: Any) -> bool:
    return policy.shares_stats and type(policy).choose is kind.choose


def _inner(state: PolicyState) -> PolicyState:
    return PolicyState(state.stats, state.memory.inner)


def _apart(key: Array) -> Array:
    return stream_key(to_raw_key(key), _STREAM_STEP, 0)
