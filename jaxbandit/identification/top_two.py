"""Sampling rules that choose between the two arms of the cheapest pair."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arguments import Condition, one_of
from jaxbandit.core.arrays import at_arm, one_hot
from jaxbandit.core.records import with_fields
from jaxbandit.identification.evidence import (
    cheapest,
    costs_against,
    costs_of,
    estimated_family,
    leading_arm,
    starved_first,
)
from jaxbandit.identification.strategy import Strategy, check_question
from jaxbandit.policies.index import KLUCB
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import Stats, after_opening, seen_means
from jaxbandit.policies.thompson import Thompson
from jaxbandit.random.choice import argmax
from jaxbandit.random.streams import random_bits, to_uniform
from jaxbandit.solvers.pairs import LEVEL, listed, one_pair, sides
from jaxbandit.solvers.questions import claims

# The index that picks each variant's leader, if the means do not.
_LEADERS = {"eb-tci": None, "eb-tc": None, "t3c": Thompson, "ttucb": KLUCB}


class TopTwo(Strategy):
    """Pulls a leader with probability `beta`, and otherwise its cheapest challenger.

    `variant="eb-tci"` (Jourdan et al., 2022) leads with the empirical best and adds log N to a
    challenger's cost, and "eb-tc" adds nothing. "t3c" (Shang et al., 2020) draws its leader by
    Thompson sampling, and "ttucb" (after Jourdan and Degenne, 2023) takes KL-UCB's arm.

    `beta="adaptive"` (You, Qin, Wang and Yang, 2023) pulls each arm of the cheapest pair with the
    probability of its share of that cost. It attains T*, and serves every question.

    >>> TopTwo(beta="adaptive")
    TopTwo(variant='eb-tci', beta='adaptive')
    """

    variant: str = "eb-tci"
    beta: float | str = 0.5

    shift_invariant = True

    def __post_init__(self) -> None:
        one_of("variant", self.variant, _LEADERS)
        if isinstance(self.beta, str | bool | None) and self.beta != "adaptive":
            raise TypeError(f"TopTwo's beta must be a number or 'adaptive', got {self.beta!r}")

    @property
    def best_arm_only(self) -> bool:  # type: ignore[override]
        """A fixed share and an optimistic leader both presume one leader."""
        return not isinstance(self.beta, str) or self.variant == "ttucb"

    def conditions(self) -> Iterator[Condition]:
        if not isinstance(self.beta, str):
            yield (self.beta > 0) & (self.beta < 1), "beta must lie between 0 and 1", self.beta

    def start(self, setting: Setting) -> Any:
        check_question(self, setting.question)
        return ()

    def choose(self, setting: Setting, stats: Stats, memory: Any, key: Array) -> tuple:
        coin = to_uniform(random_bits(key, draw=2)[0])
        scores_of = self._adaptive_scores if isinstance(self.beta, str) else self._fixed_scores
        scores = scores_of(setting, stats, coin, key)
        scores = starved_first(setting, stats, stats.pulls, scores)
        return argmax(after_opening(stats, scores), key), memory

    def _fixed_scores(self, setting: Setting, stats: Stats, coin: Array, key: Array) -> Array:
        indices = self._indices(setting, stats, key)
        leader = leading_arm(stats, key) if indices is None else argmax(indices, key, draw=1)
        costs = costs_against(setting, stats, leader)
        if self.variant == "eb-tci":
            costs = costs + jnp.log(stats.divisors)
        return jnp.where(coin < self.beta, one_hot(leader, setting.arms), -costs)

    def _adaptive_scores(self, setting: Setting, stats: Stats, coin: Array, key: Array) -> Array:
        indices = self._indices(setting, stats, key)
        pairs = claims(
            setting.question, seen_means(stats) if indices is None else indices, stats.pulls
        )
        costs, own, other = costs_of(setting, stats, pairs)
        if self.variant == "eb-tci":  # of the less pulled arm, which is the one that may be stuck
            costs = costs + jnp.minimum(*sides(pairs, jnp.log(stats.divisors), jnp.inf))
        place = cheapest(listed(pairs, costs), key)
        pair, (own, other) = one_pair(pairs, place), (listed(pairs, x) for x in (own, other))
        own, other = at_arm(own, place), at_arm(other, place)
        # Level means have no cost to share. This is the limit as they meet.
        own_pulls, other_pulls = sides(pair, stats.divisors, 1.0)
        is_level = ~(own + other > 0)
        own, other = jnp.where(is_level, other_pulls, own), jnp.where(is_level, own_pulls, other)
        arm = pair.arm
        if pair.other is not None:
            arm = jnp.where((pair.other == LEVEL) | (coin * (own + other) <= own), arm, pair.other)
        return jnp.where(place < len(listed(pairs, costs)), one_hot(arm, setting.arms), jnp.nan)

    def _indices(self, setting: Setting, stats: Stats, key: Array) -> Array | None:
        if (policy := _LEADERS[self.variant]) is None:
            return None
        setting = with_fields(setting, family=estimated_family(setting, stats))
        return policy().index(setting, stats, key)
