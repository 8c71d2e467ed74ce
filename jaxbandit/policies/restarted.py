"""A policy that starts again when a likelihood-ratio test finds that an arm has changed."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import COUNT, as_float, at_arm, choose_tree, count_dtype, entry, one_hot
from jaxbandit.core.platforms import in_kernel
from jaxbandit.families.base import Family, one_arm
from jaxbandit.families.bounded import Bounded
from jaxbandit.families.builtin import Bernoulli, Gaussian, Poisson
from jaxbandit.policies.player import LogProbability, Player, assumed_families, empty_stats, traits
from jaxbandit.policies.setting import Setting, known_horizon
from jaxbandit.policies.stats import Stats, Sum, with_reward
from jaxbandit.policies.wrappers import Wrapped, Wrapper, unless_forced

# In an arm's rewards: how often it is tested, and how far apart its splits are.
_TEST_EVERY, _SPLIT_EVERY = 10, 5
# Level ℓ keeps the latest splits whose numbers are odd multiples of 2^ℓ. So one of them is always
# near a change, within about a sixteenth of the way back to it, up to 40 million rewards ago.
_PLACES, _PER_LEVEL = 160, 8
# Their divergences are at most (p − q)²/variance(q), which takes no logarithm.
_BELOW_CHI_SQUARE = (Bernoulli, Bounded, Gaussian, Poisson)


class _Episode(NamedTuple):
    number: Array  # from 1
    asked: Array  # its rounds, whether or not their rewards have arrived
    stats: Stats
    splits: Sum  # [K, places]: each arm's sum at each of its splits


class Restarted(Wrapper):
    """Starts `policy` afresh whenever an arm's mean has changed (Besson et al., 2022).

    After each 10 of an arm's N rewards it tries splits s, which are multiples of 5. All arms
    restart if s d(m_before, m) + (N − s) d(m_after, m) > log(N^1.5 √T). So that any change is seen,
    episode k begins every ⌊K/α⌋ rounds with one pull of each arm, where α = √(k K log T / T).

    >>> arms = jb.Piecewise(jb.Bernoulli([[1, 0], [0, 1]]), starts=[0, 500])
    >>> options = {"record": [500], "observe": lambda run: run.policy.memory.own.number}
    >>> out = jb.simulate(arms, jb.Restarted(jb.KLUCB()), horizon=1000, runs=1, **options)
    >>> out.observed.tolist()  # the episode
    [[1, 2]]
    """

    memory_terms = ("family", "horizon")

    def start(self, setting: Setting) -> Wrapped:
        known_horizon(self, setting)
        splits, zero = Sum.zeros(setting.arms, _PLACES), jnp.zeros((), count_dtype())
        stats = empty_stats(self, setting.family, setting.arms)
        episode = _Episode(jnp.ones((), COUNT), zero, stats, splits)
        return Wrapped(Player(self.policy, setting).start(), episode)

    def choose(self, setting: Setting, stats: Stats, memory: Wrapped, key: Array) -> tuple:
        arm, asked = super().choose(setting, stats, memory, key)
        turn, is_forced = self._turn(setting, memory.own)
        episode = memory.own._replace(asked=_rounds(memory.own) + 1)
        inner = unless_forced(is_forced, memory.inner, asked.inner)
        return jnp.where(is_forced, turn, arm), Wrapped(inner, episode)

    def learn(self, setting: Setting, memory: Wrapped, arm: Array, reward: Array) -> Wrapped:
        player, episode = Player(self.policy, setting), memory.own
        stats = with_reward(episode.stats, arm, reward)
        episode = _with_split(episode._replace(stats=stats), arm)
        family = one_arm([setting.family, *assumed_families(player.policy)][-1], arm)
        has_changed = _has_changed(family, episode, arm, known_horizon(self, setting))
        inner, asked, stats = choose_tree(
            has_changed,
            (player.start(), 0 * episode.asked, empty_stats(self, setting.family, setting.arms)),
            (player.learn(memory.inner, arm, reward), episode.asked, stats),
        )
        return Wrapped(inner, _Episode(episode.number + has_changed, asked, stats, episode.splits))

    def arm_probabilities(self, setting: Setting, stats: Stats, memory: Wrapped) -> Array:
        turn, is_forced = self._turn(setting, memory.own)
        asked = super().arm_probabilities(setting, stats, memory)
        return jnp.where(is_forced, one_hot(turn, setting.arms), asked)

    def log_probability(self, setting: Setting, stats: Stats, memory: Wrapped, arm: Array) -> Any:
        log, is_drawn = super().log_probability(setting, stats, memory, arm)
        return LogProbability(log, is_drawn & ~self._turn(setting, memory.own)[1])

    def _shown(self, player: Player, stats: Stats, memory: Wrapped) -> Stats:
        return memory.own.stats

    def _turn(self, setting: Setting, episode: _Episode) -> tuple[Array, Array]:
        """The round's place in its period, and whether that is an arm."""
        arms, horizon = setting.arms, jnp.maximum(known_horizon(self, setting), 2)
        share = jnp.sqrt(as_float(episode.number) * arms * jnp.log(horizon) / horizon)
        turn = _rounds(episode) % jnp.maximum(arms / share, arms).astype(episode.asked.dtype)
        return jnp.minimum(turn, arms).astype(COUNT), turn < arms

    def _check(self) -> None:
        super()._check()
        if not traits(self.policy).takes_late_feedback:
            raise TypeError(
                f"Restarted makes some pulls itself, and {type(self.policy).__name__} would take "
                "their rewards for those of its own choices"
            )


def _rounds(episode: _Episode) -> Array:
    return jnp.maximum(episode.asked, episode.stats.t)  # live use may report rewards unasked


def _own(stats: Stats, arm: Array) -> tuple[Array, Sum]:
    sums: Any = stats.totals, stats.residues
    return jax.tree.map(lambda x: at_arm(x, arm), (stats.pulls, Sum(*sums)))


def _with_split(episode: _Episode, arm: Array) -> _Episode:
    pulls, sums = _own(episode.stats, arm)
    number = pulls // _SPLIT_EVERY
    level = jax.lax.population_count((number & -number) - 1)
    place = level * _PER_LEVEL + (number >> (level + 1)) % _PER_LEVEL
    place = jnp.where(pulls == number * _SPLIT_EVERY, place, _PLACES).astype(COUNT)
    splits = (x.at[arm, place].set(y, mode="drop") for x, y in zip(episode.splits, sums))
    return episode._replace(splits=Sum(*splits))


def _splits_after(pulls: Array) -> Array:
    """The count of rewards at which each place was last written. It is negative if none was."""
    level, turn = np.divmod(np.arange(_PLACES, dtype=pulls.dtype), _PER_LEVEL)
    latest = (((pulls // _SPLIT_EVERY) >> level) - 1) >> 1
    return _SPLIT_EVERY * ((2 * (latest - ((latest - turn) & (_PER_LEVEL - 1))) + 1) << level)


def _has_changed(family: Family, episode: _Episode, arm: Array, horizon: Array) -> Array:
    pulls, sums = _own(episode.stats, arm)
    n = as_float(pulls)
    mean, threshold = sums.value / n, 1.5 * jnp.log(n) + jnp.log(horizon) / 2

    def sides() -> list[tuple[Array, Array]]:
        """For each split, the count and the sum of the rewards before it, and after."""
        s, (value, residue) = _splits_after(pulls), (entry(x, arm) for x in episode.splits)
        after = (sums.value - value) + (sums.residue - residue)
        found = [(as_float(s), value), (as_float(pulls - s), after)]
        # In place of a split that is none, two sides that are alike.
        return choose_tree((s > 0) & (s < pulls), found, [(as_float(1), mean)] * 2)

    def by_likelihood() -> Array:
        low, high = family.reward_range
        means = ((count, jnp.clip(total / count, low, high)) for count, total in sides())
        return jnp.any(sum(count * family.kl(m, mean) for count, m in means) > threshold)

    def by_chi_square() -> Array:
        (before, _), (after, total) = sides()
        bar = threshold * family.variance(mean) / n
        return jnp.any((total - after * mean) ** 2 > 0.9 * bar * before * after)

    def only_if(is_needed: Array, test: Any) -> Array:
        return jax.lax.cond(is_needed, test, lambda: jnp.asarray(False))

    is_due = pulls % _TEST_EVERY == 0
    if not in_kernel.value:  # only a fused kernel can jump over work
        return is_due & by_likelihood()
    if type(family) in _BELOW_CHI_SQUARE:
        is_due = only_if(is_due, by_chi_square)
    return only_if(is_due, by_likelihood)
