"""Tilting a policy's own draws, where their probabilities are known.

In each round the likeliest arm is the favourite, and any other choice is a departure. A proposal
multiplies the probability p of each departure by a rate, so that a run's likelihood ratio is

    log Π rate / (Σ p × rate) = Σ over departures of log rate − Σ over rounds of log Σ p × rate.

An arm has a rate for each kind of departure to it: with a small p, with a large one, and forced by
a `Floor`. The last may be to the favourite too, since it holds the inner policy back.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import kl_div

from jaxbandit.core import arrays
from jaxbandit.core.arrays import COUNT, as_float, at_arm, choose_tree, first_best, one_hot
from jaxbandit.core.lanes import each_lane
from jaxbandit.core.platforms import inner_jaxprs
from jaxbandit.core.records import is_built_in, per_arm, with_fields
from jaxbandit.engine.round import Lane, start_run
from jaxbandit.identification.fixed_confidence import TopTwo
from jaxbandit.identification.strategy import Strategy
from jaxbandit.policies.player import Player, policies_in
from jaxbandit.policies.policy import Policy
from jaxbandit.policies.randomised import Exp3
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import PolicyState, Stats, Sum
from jaxbandit.policies.wrappers import Floor, SlidingWindow, Wrapped, Wrapper
from jaxbandit.random.choice import draw_arm
from jaxbandit.random.samplers import uniform
from jaxbandit.random.streams import plain_threefry, stream_key, to_raw_key
from jaxbandit.user_code.overrides import unless_overridden

KINDS = 3
_LEAST = 1e-6  # divisor, which rounding could take below 0
_FEWEST = 1 / 4  # what a count of 0 is taken for
_SMALL = 1 / 4  # times 1/K. A rate that lifts a tiny p must not also act on an even one, as a tie's
_STREAM = -200  # apart from the streams of the arms, the engine and the roulette
_RANDOM_BITS = {"random_bits", "random_gamma", plain_threefry.__name__}


class Draws(NamedTuple):
    """What a run's draws did. An axis of 2 is for rounds that favour the best arm, and the rest."""

    departures: np.ndarray  # [..., KINDS, K]
    expected: np.ndarray  # [..., 2, KINDS, K]: the sum of their true probabilities
    rounds: np.ndarray  # [..., 2]: in which there was a choice
    kept: np.ndarray  # [..., 2]: those without a departure

    @classmethod
    def none(cls, shape: tuple[int, ...], arms: int) -> "Draws":
        tails = (KINDS, arms), (2, KINDS, arms), (2,), (2,)
        return cls(*(np.broadcast_to(0.0, shape + tail) for tail in tails))

    def of(self, runs: Any) -> "Draws":
        return Draws(*(x[runs] for x in self))

    def log_divisors(self, log_rates: np.ndarray) -> np.ndarray:
        """Σ over rounds of log Σ p × rate, at the mean p: by concavity, an upper bound.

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
    """Sums over the rounds that favour the best arm, or over the rest."""

    expected: tuple[Sum, ...]  # by kind
    rounds: Array
    kept: Array

    def plus(self, counts: Array, probabilities: tuple, is_kept: Array) -> "_Rounds":
        sums = (x.plus(jnp.where(counts, p, 0)) for x, p in zip(self.expected, probabilities))
        return _Rounds(tuple(sums), self.rounds + counts, self.kept + (counts & is_kept))


class TiltedDraws(Wrapper, Strategy):
    """`policy`, with its departures at other rates. It stops and answers as `policy` does."""

    best: int
    small_rates: Array = per_arm()
    large_rates: Array = per_arm()
    forced_rates: Array = per_arm()

    learns_one_by_one = unless_overridden("learn", value=False)

    def start(self, setting: Setting) -> Wrapped:
        zero, sums = jnp.zeros((), COUNT), Sum.zeros(setting.arms)
        departures = (jnp.zeros(setting.arms, COUNT),) * KINDS
        groups = (_Rounds((sums, sums, Sum.zeros()), zero, zero),) * 2
        return Wrapped(Player(self.policy, setting).start(), (departures, groups, Sum.zeros()))

    def choose(self, setting: Setting, stats: Stats, memory: Wrapped, key: Array) -> tuple:
        p, next_memory, floor = _lottery(Player(self.policy, setting), stats, memory.inner, key)
        likeliest, floor = first_best(p), as_float(floor)
        favourite = one_hot(likeliest, setting.arms)
        is_small = p < _SMALL / setting.arms
        rates = jnp.where(favourite, 1, jnp.where(is_small, self.small_rates, self.large_rates))
        weights = p * rates + floor * self.forced_rates
        arm_key = stream_key(to_raw_key(key), _STREAM, 0)
        arm = draw_arm(weights, arm_key)
        # A uniform place within the arm's weight says whether it was the floor that drew it.
        lot = uniform(stream_key(to_raw_key(arm_key), _STREAM, 0))
        lot = lot * at_arm(weights, arm) / at_arm(self.forced_rates, arm)
        is_forced = (lot <= floor) & (floor > 0)

        departures, (on_best, elsewhere), log_divisors = memory.own
        pulled = one_hot(arm, setting.arms)
        small, large = ~favourite & is_small, ~favourite & ~is_small
        made = small & ~is_forced, large & ~is_forced, is_forced
        departures = tuple(n + (pulled & kind) for n, kind in zip(departures, made))
        due = jnp.where(small, p, 0), jnp.where(large, p, 0), floor
        is_open, is_kept = arrays.some(due[0] + due[1] + floor > 0), (arm == likeliest) & ~is_forced
        on_best = on_best.plus(is_open & (likeliest == self.best), due, is_kept)
        elsewhere = elsewhere.plus(is_open & (likeliest != self.best), due, is_kept)
        added = arrays.total(p * (rates - 1) + floor * (self.forced_rates - 1))
        counts = departures, (on_best, elsewhere), log_divisors.plus(jnp.log1p(added))
        return arm, Wrapped(next_memory(lot), counts)

    @staticmethod
    def counted(memory: Wrapped) -> tuple[tuple, Array]:
        """The fields of some lanes' `Draws`, and the exact sum that its `log_divisors` bounds."""
        departures, groups, log_divisors = memory.own
        (small, large, forced), *rounds = jax.tree.map(lambda *x: jnp.stack(x, axis=1), *groups)
        expected = jnp.broadcast_arrays(small.value, large.value, forced.value[..., None])
        return (jnp.stack(departures, 1), jnp.stack(expected, 2), *rounds), log_divisors.value

    def learn(self, setting: Setting, memory: Wrapped, arm: Array, reward: Array) -> Wrapped:
        return memory._replace(inner=Player(self.policy, setting).learn(memory.inner, arm, reward))

    def should_stop(self, setting: Setting, state: PolicyState, delta: Any = None) -> Array:
        player, inner = Player(self.policy, setting), state._replace(memory=state.memory.inner)
        return player.policy.should_stop(player.setting, inner, delta)

    def answer(self, setting: Setting, state: PolicyState, key: Array) -> Array:
        player, inner = Player(self.policy, setting), state._replace(memory=state.memory.inner)
        if not isinstance(player.policy, Strategy):
            return super().answer(setting, state, key)
        return player.policy.answer(player.setting, inner, key)


def has_known_probabilities(policy: Any) -> bool:
    """Whether `_lottery` can make its choice for it.

    `arm_probabilities` is not enough: it may be approximate, and does not give the next memory.
    """
    if _chooses_as(policy, Strategy):
        return has_known_probabilities(policy.sampling)
    if _chooses_as(policy, TopTwo):
        return not isinstance(policy.beta, str)
    return _chooses_as(policy, Floor) or _only_draws(policy)


def obstacle_to_leaps(policy: Any) -> str | None:
    if isinstance(policy, Policy) and has_known_probabilities(policy):
        return f"jaxbandit.rare tilts {type(policy).__name__}'s own draws round by round"
    return None


def _only_draws(policy: Any) -> bool:
    """Whether it has exact probabilities, and the same next memory whichever arm it draws."""
    if _chooses_as(policy, SlidingWindow):  # and so does `Discounted`
        return _only_draws(policy.policy)
    return _chooses_as(policy, Exp3) or (policy.shares_stats and policy.chooses_by == "weights")


def _chooses_as(policy: Any, kind: Any) -> bool:
    return policy.shares_stats and type(policy).choose is kind.choose


def _lottery(player: Player, stats: Stats, memory: Any, key: Array) -> tuple[Array, Callable, Any]:
    """`(p, next_memory, floor)`. Given the key's other draws, an arm's probability is p + floor.

    `next_memory` takes a uniform lot below the drawn arm's probability.
    """
    policy, setting = player.policy, player.setting

    def chosen(**fields: float) -> tuple[Array, Any]:
        arm, after = Player(with_fields(policy, **fields), setting).choose(stats, memory, key)
        is_arm = (arm >= 0) & (arm < setting.arms)
        return jnp.where(is_arm, as_float(one_hot(arm, setting.arms)), jnp.nan), after

    if not has_known_probabilities(policy):
        p, after = chosen()
        return p, lambda lot: after, 0.0
    if _only_draws(policy):
        return player.probabilities(stats, memory), lambda lot: chosen()[1], 0.0
    if _chooses_as(policy, Strategy):
        return _lottery(Player(policy.sampling, setting), stats, memory, key)
    if _chooses_as(policy, TopTwo):
        (leader, after), (challenger, _) = chosen(beta=1.0), chosen(beta=0.0)
        return policy.beta * leader + (1 - policy.beta) * challenger, lambda lot: after, 0.0

    p, inner_memory, floor = _lottery(Player(policy.policy, setting), stats, memory.inner, key)
    asks = jnp.maximum(1 - setting.arms * as_float(policy.floor), 0)

    def next_memory(lot: Array) -> Wrapped:
        is_forced = (lot <= policy.floor) & (policy.floor > 0)
        asked = inner_memory((lot - policy.floor) / asks)
        return Wrapped(choose_tree(is_forced, memory.inner, asked), is_forced)

    return asks * p, next_memory, policy.floor + asks * floor


def hides_draws(lanes: Lane) -> bool:
    """Whether users' code draws random numbers other than to break ties, so that none is tilted."""

    def choices(lane: Lane) -> tuple:
        run, key = start_run(lane), jax.random.key(0)
        p, _, _ = _lottery(lane.player, run.stats, run.memory, key)
        return p, lane.player.recommend(run.stats, run.memory, key)

    def draws(jaxpr: Any) -> bool:
        return any(
            {step.primitive.name, step.params.get("name")} & _RANDOM_BITS
            or any(map(draws, inner_jaxprs(step)))
            for step in jaxpr.eqns
        )

    is_users = not all(map(is_built_in, policies_in(lanes.policy)))
    return is_users and draws(jax.make_jaxpr(lambda: each_lane(choices, lanes))().jaxpr)
