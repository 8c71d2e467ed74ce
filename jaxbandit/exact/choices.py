"""The probability with which a policy pulls each arm, at all the states of some tiles."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import COUNT, as_float, at_arm, float_dtype, one_hot
from jaxbandit.core.errors import explained
from jaxbandit.core.platforms import inner_jaxprs
from jaxbandit.exact import thompson
from jaxbandit.exact.lattice import Lattice, Tiles, unknown_stats
from jaxbandit.families.builtin import Bernoulli
from jaxbandit.identification.fixed_confidence import UniformSampling
from jaxbandit.identification.strategy import Strategy
from jaxbandit.policies.commit import Uniform
from jaxbandit.policies.player import Player, normalised, uses_key
from jaxbandit.policies.policy import IndexPolicy, _per_arm
from jaxbandit.policies.stats import Stats, after_opening
from jaxbandit.policies.thompson import Thompson
from jaxbandit.policies.wrappers import Floor
from jaxbandit.user_code.overrides import overridden

_CHOOSING = {"init", "select", "update", "start", "choose", "learn", "arm_probabilities"}
_DRAWING = {"index", "has_opening_round", "beta_posterior"}
# Indices that differ by less than this share of their size tie.
_ROUNDING = 1e-13
_CALLS = {"jit", "custom_jvp_call", "cond"}
_ELEMENTWISE = """abs add and clamp convert_element_type div eq erf erf_inv exp expm1 ge gt
    integer_pow is_finite le lgamma log log1p logistic lt max min mul ne neg not or pow
    reduce_precision rsqrt select_n sign sqrt square stop_gradient sub tanh"""


class Choice:
    """By the policy's own `arm_probabilities`. A subclass is faster, or knows its memory."""

    in_turn = False

    def __init__(self, player: Player) -> None:
        self.player, self.arms = player, player.setting.arms

    def memory(self, t: Array) -> Any:
        """The policy's, after t rounds."""
        return self.player.start()

    def start(self, lattice: Lattice) -> Any:
        """What `probabilities` needs to be kept from round to round."""
        return None

    def advance(self, kept: Any, lattice: Lattice, t: Array) -> Any:
        return kept

    def probabilities(self, tiles: Tiles, kept: Any) -> Any:
        """For each arm, an array over the states. It is NaN where the policy gives no arm."""
        player = self.player

        def at_state(stats: Stats) -> Array:
            found = player.probabilities(stats, player.start())
            return _per_arm(player.policy, "arm_probabilities", found, player.setting)

        found = tiles.at_states(at_state)
        return normalised(jnp.where(found < 0, jnp.nan, found))


class _InTurn(Choice):
    in_turn = True

    def memory(self, t: Array) -> Any:
        return t % self.arms

    def probabilities(self, tiles: Tiles, kept: Any) -> Any:
        return as_float(one_hot(tiles.t % self.arms, self.arms))


class _Wrapping(Choice):
    """A strategy around its sampling rule, or a floor around its policy."""

    def __init__(self, player: Player) -> None:
        super().__init__(player)
        self._inner, self._is_floor = choice_of(_inner(player)), isinstance(player.policy, Floor)
        self.in_turn = self._inner.in_turn
        if self._is_floor and self.in_turn:  # its turn waits while the floor chooses
            raise _memory_error(player)

    def memory(self, t: Array) -> Any:
        return self.player.start() if self._is_floor else self._inner.memory(t)

    def start(self, lattice: Lattice) -> Any:
        return self._inner.start(lattice)

    def advance(self, kept: Any, lattice: Lattice, t: Array) -> Any:
        return self._inner.advance(kept, lattice, t)

    def probabilities(self, tiles: Tiles, kept: Any) -> Any:
        found, player = self._inner.probabilities(tiles, kept), self.player
        if not self._is_floor:
            return found
        return [player.policy._floored(player.setting, each) for each in found]


class _ByIndex(Choice):
    """Indices within rounding of each other tie, as IMED's log 3 and d(0, 2/3) should."""

    def probabilities(self, tiles: Tiles, kept: Any) -> Any:
        def opened(stats: Stats) -> Array:
            found = _scores(self.player, stats, jax.random.key(0))
            has_opening = self.player.policy.has_opening_round(self.player.setting)
            return after_opening(stats, found) if has_opening else found

        if _is_arm_by_arm(self.player):  # W indices then serve a whole tile
            tables = tiles.stored(lambda: [*tiles.at_diagonals(opened)])
            scores = [tiles.along(tables[arm], arm) for arm in range(self.arms)]
        else:
            scores = [*tiles.at_states(opened)]
        lowered = (x * jnp.where(x > 0, 1 - _ROUNDING, 1 + _ROUNDING) for x in scores)
        bar = functools.reduce(jnp.maximum, lowered)
        wins = [x >= bar for x in scores]
        shares: Any = np.array([math.nan, *(1 / np.arange(1, self.arms + 1))])
        count = sum(x.astype(COUNT) for x in wins)
        share = at_arm(shares, count)  # faster than a division
        return [jnp.where(x | (count == 0), share, 0) for x in wins]


class _TwoArmThompson(Choice):
    def start(self, lattice: Lattice) -> Any:
        return thompson.at_the_prior(self.player, len(lattice.pulls))

    def advance(self, kept: Any, lattice: Lattice, t: Array) -> Any:
        return thompson.towards_corners(self.player, kept, lattice, t)

    def probabilities(self, tiles: Tiles, kept: Any) -> Any:
        return thompson.from_corners(self.player, kept, tiles)


class _UniformThompson(Choice):
    def start(self, lattice: Lattice) -> Any:
        return thompson.tables(self.arms, len(lattice.log_factorials))

    def probabilities(self, tiles: Tiles, kept: Any) -> Any:
        return thompson.from_tables(kept, tiles)


def choice_of(player: Player) -> Choice:
    """Raises for a policy that needs more than its stats."""
    policy, setting = player.policy, player.setting
    written = overridden(type(policy))
    if not written & _CHOOSING:
        if isinstance(policy, Uniform | UniformSampling):
            return _InTurn(player)
        if isinstance(policy, Floor) or (isinstance(policy, Strategy) and policy._plays_sampling):
            return _Wrapping(player)
    if not _keeps_its_memory(player):
        raise _memory_error(player)
    if written & {*_CHOOSING - {"start"}, "argmax_probabilities"}:
        return Choice(player)
    if isinstance(policy, Thompson) and "argmax_scores" in written and "index" not in written:
        raise ValueError(
            f"{type(policy).__name__} has argmax_scores of its own, whose probabilities are known "
            "only by trials, and no result can be exact: simulate it"
        )
    if isinstance(policy, Thompson) and not written & _DRAWING:
        if type(setting.family) is Bernoulli and setting.arms == 2:
            return _TwoArmThompson(player)
        if type(setting.family) is Bernoulli and setting.arms > 2 and policy._has_default_prior:
            return _UniformThompson(player)
    if isinstance(policy, IndexPolicy):
        stats = Stats.empty(setting.arms, variances=True)
        if not uses_key(lambda key: _scores(player, stats, key)):
            return _ByIndex(player)
    return Choice(player)


def _inner(player: Player) -> Player:
    policy = player.policy
    return Player(policy.policy if isinstance(policy, Floor) else policy.sampling, player.setting)


@explained()
def _scores(player: Player, stats: Stats, key: Array) -> Array:
    found = player.policy.argmax_scores(player.setting, stats, key)
    return as_float(_per_arm(player.policy, "index", found, player.setting))


def _is_arm_by_arm(player: Player) -> bool:
    """Whether the trace of the index shows that no arm's depends on another arm."""

    def is_elementwise(jaxpr: Any) -> bool:
        return all(
            all(map(is_elementwise, inner_jaxprs(step)))
            if step.primitive.name in _CALLS
            else step.primitive.name in _ELEMENTWISE.split()
            for step in jaxpr.eqns
            if any(operand.aval.shape for operand in step.invars)
        )

    stats, key = unknown_stats(player.setting.arms), jax.random.key(0)
    return is_elementwise(jax.make_jaxpr(functools.partial(_scores, player))(stats, key).jaxpr)


def _keeps_its_memory(player: Player) -> bool:
    """Whether a round gives back the very memory that it was given, if there is any."""

    def play(memory: Any, stats: Stats, key: Array, reward: Array) -> Any:
        arm, memory = player.choose(stats, memory, key)
        return player.learn(memory, arm, reward)

    if not jax.tree.leaves(memory := player.start()):
        return True
    inputs = unknown_stats(player.setting.arms), jax.random.key(0), jnp.zeros((), float_dtype())
    jaxpr = jax.make_jaxpr(play)(memory, *inputs).jaxpr
    return all(new is old for new, old in zip(jaxpr.outvars, jaxpr.invars))


def _memory_error(player: Player) -> ValueError:
    return ValueError(
        f"{type(player.policy).__name__} keeps a memory, and exact results need a policy that "
        "decides from its stats alone: simulate it"
    )
