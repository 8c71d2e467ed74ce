"""Policies for arms that change, which show another policy the recent rewards only."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arguments import Condition, count, require
from jaxbandit.core.arrays import (
    COUNT,
    FEW_ARMS,
    as_float,
    at_arm,
    choose_tree,
    float_dtype,
    one_hot,
    total,
)
from jaxbandit.core.precision import given_digits
from jaxbandit.core.records import is_built_in, static, with_fields
from jaxbandit.policies.base import Chance
from jaxbandit.policies.player import Player
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import Stats, assembled, counting, fine_parts
from jaxbandit.policies.sums import Spread, Sum
from jaxbandit.policies.traits import traits
from jaxbandit.policies.wrapper import Wrapped, Wrapper

LONGEST_WINDOW = 2**24
# An arm whose discounted count has sunk to this is unseen again.
_FORGOTTEN = 1e-9
# In float32, a smaller 1 − discount could be off by over 0.4%.
_LEAST_FORGETTING = 2**-17


class _Forgetting(Wrapper):
    def start(self, setting: Setting) -> Wrapped:
        variances = traits(self, setting.family).reads_variances
        return Wrapped(Player(self.policy, setting).start(), self._empty(setting.arms, variances))

    def choose(self, setting: Setting, stats: Stats, memory: Wrapped, key: Array) -> tuple:
        player = Player(self.policy, setting)
        arm, inner = player.choose(self._shown(player, stats, memory.own), memory.inner, key)
        return arm, Wrapped(inner, memory.own)

    def _chances(self, setting: Setting, stats: Stats, memory: Wrapped) -> Array:
        player = Player(self.policy, setting)
        return player.probabilities(self._shown(player, stats, memory.own), memory.inner)

    def _chance(self, setting: Setting, stats: Stats, memory: Wrapped, arm: Array) -> Chance:
        player = Player(self.policy, setting)
        return player.chance(self._shown(player, stats, memory.own), memory.inner, arm)

    def _shown(self, player: Player, stats: Stats, own: Any) -> Stats:
        # Rounding could carry a mean out of its range, where a divergence is NaN.
        recent = self._recent(own)
        totals, pulls = recent.totals, as_float(recent.pulls)
        for edge, clip in zip(player.setting.family.reward_range, (jnp.maximum, jnp.minimum)):
            if not (isinstance(edge, float) and math.isinf(edge)):
                totals = clip(totals, edge * pulls)
        return recent._replace(totals=totals)

    def _learn(self, setting: Setting, memory: Wrapped, arm: Array, reward: Array) -> Wrapped:
        return Wrapped(memory.inner, self._added(memory.own, arm, reward))

    def _learns_one_by_one(self) -> bool:
        return True

    def _empty(self, arms: int, variances: bool) -> Any:
        raise NotImplementedError

    def _added(self, own: Any, arm: Array, reward: Array) -> Any:
        raise NotImplementedError

    def _recent(self, own: Any) -> Stats:
        raise NotImplementedError

    def _check(self) -> None:
        super()._check()
        if traits(self.policy).learns_one_by_one:
            raise TypeError(
                f"{type(self).__name__} needs a policy that decides from its stats, but "
                f"{type(self.policy).__name__} keeps its own record of the rewards, and would "
                "forget nothing"
            )


class _Pulls(NamedTuple):
    arm: Array
    reward: Array


class _Window(NamedTuple):
    ring: _Pulls  # the first `window` places are used
    # Read ahead, after the write: XLA would copy a ring that a round reads and then writes.
    oldest: _Pulls
    recent: Stats
    # Of the rewards since the ring last came round. It then replaces `recent`, and with it the
    # rounding errors of all the subtractions.
    lap: Stats


class SlidingWindow(_Forgetting):
    """Shows `policy` the stats of the last `window` rewards (Garivier and Moulines, 2011).

    `policy` is any that decides from its stats. An arm with no reward in the window is unseen
    again. A new `window` compiles again.

    >>> import jaxbandit as jb
    >>> jb.SlidingWindow(jb.UCB(), window=300)
    SlidingWindow(policy=UCB(), window=300)
    """

    window: int = static()

    def __post_init__(self) -> None:
        window = count("SlidingWindow's window", self.window)
        require(
            window <= LONGEST_WINDOW,
            f"each run stores its window, which must not exceed {LONGEST_WINDOW} rewards",
            window,
        )
        vars(self)["window"] = window

    def _empty(self, arms: int, variances: bool) -> _Window:
        stats = Stats.empty(arms, variances=variances)
        # An odd number of cache lines, so that the rings of neighbouring runs share no cache set.
        length = 16 * (math.ceil(max(self.window, FEW_ARMS + 1) / 16) | 1)
        oldest = _Pulls(jnp.zeros((), COUNT), jnp.zeros((), float_dtype()))
        return _Window(jax.tree.map(lambda x: jnp.full(length, x), oldest), oldest, stats, stats)

    def _added(self, own: _Window, arm: Array, reward: Array) -> _Window:
        ring, oldest, recent, lap = own
        newest = _Pulls(jnp.asarray(arm, COUNT), reward)
        ring = jax.tree.map(lambda column, x: column.at[lap.t].set(x, mode="drop"), ring, newest)
        recent = choose_tree(recent.t == self.window, _without(recent, *oldest), recent)
        recent, lap = counting(recent, arm, reward), counting(lap, arm, reward)
        restarted = (lap, jax.tree.map(jnp.zeros_like, lap))
        recent, lap = choose_tree(lap.t == self.window, restarted, (recent, lap))
        oldest = jax.tree.map(lambda column: column.at[lap.t].get(mode="clip"), ring)
        return _Window(ring, oldest, recent, lap)

    def _rows_remembered(self, rows: int) -> int:
        return min(rows, 2 * self.window + rows % self.window)

    def _recent(self, own: _Window) -> Stats:
        return own.recent


def within_horizon(policy: Any, horizon: int) -> Any:
    """The same decisions, with no window far longer than the run. A user's class may read it."""
    if type(policy) is SlidingWindow:
        # Horizons that are alike share a compilation.
        return with_fields(policy, window=min(policy.window, 1 << max(horizon.bit_length(), 12)))
    if isinstance(policy, Wrapper) and is_built_in(policy):
        return with_fields(policy, policy=within_horizon(policy.policy, horizon))
    return policy


def _without(stats: Stats, arm: Array, reward: Array) -> Stats:
    """One reward less. Where only rounding errors would remain, nothing does."""
    less = counting(stats, arm, reward, sign=-1)
    (residues, spread), before = fine_parts(less), fine_parts(stats)[1]
    if spread is not None and before is not None:
        noise = 128 * np.finfo(float_dtype()).eps * before.squares.value
        is_flat = (spread.squares.value <= noise) | (less.pulls == 1)
        spread = spread._replace(squares=_cleared(is_flat, spread.squares))
    return assembled(
        less.t, less.pulls, *_cleared(less.pulls == 0, (less.totals, residues, spread))
    )


def _cleared(where: Array, tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.where(where, 0, leaf), tree)


class _Faded(NamedTuple):
    pulls: Sum
    totals: Sum
    spread: Spread | None


class Discounted(_Forgetting):
    """Shows `policy` counts and sums that are multiplied by `discount` as each reward arrives.

    `policy` is any that decides from its stats, whose `pulls` and `t` are then floats. An arm is
    unseen while its count is at most 1e-9.

    >>> import jaxbandit as jb
    >>> jb.Discounted(jb.Thompson(), discount=0.995)
    Discounted(policy=Thompson(), discount=0.995)
    """

    discount: float

    def conditions(self) -> Iterator[Condition]:
        yield (
            (self.discount > 0) & (self.discount <= 1),
            "discount must be in (0, 1]",
            self.discount,
        )

    def _is_blurred(self) -> bool:
        forgetting = 1 - given_digits(self.discount)
        return bool(np.any((forgetting > 0) & (forgetting < _LEAST_FORGETTING)))

    def _empty(self, arms: int, variances: bool) -> _Faded:
        return _Faded(Sum.zeros(arms), Sum.zeros(arms), Spread.zeros(arms) if variances else None)

    def _added(self, own: _Faded, arm: Array, reward: Array) -> _Faded:
        pulled, spread = one_hot(arm, len(own.pulls.value)), own.spread
        pulls = own.pulls.scaled(self.discount).plus(as_float(pulled))
        totals = own.totals.scaled(self.discount).plus(jnp.where(pulled, reward, 0))
        if spread is not None:
            spread = spread._replace(squares=spread.squares.scaled(self.discount))
            spread = spread.counting(pulled, reward, jnp.maximum(at_arm(pulls.value, arm), 1))
        return _Faded(pulls, totals, spread)

    def _rows_remembered(self, rows: int) -> int:
        # After these, a reward's weight is below the least normal float32.
        return rows if self.discount == 1 else min(rows, int(88 / (1 - float(self.discount))))

    def _recent(self, own: _Faded) -> Stats:
        pulls, totals, spread = _cleared(own.pulls.value <= _FORGOTTEN, own)
        return assembled(total(pulls.value), pulls.value, totals.value, totals.residue, spread)
