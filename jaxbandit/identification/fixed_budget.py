"""Strategies that spend a fixed number of rounds, T, and then name the best arm."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arguments import Condition, not_negative
from jaxbandit.core.arrays import (
    COUNT,
    FEW_ARMS,
    MAX_COUNT,
    choose_tree,
    count_dtype,
    smallest,
    total,
)
from jaxbandit.core.platforms import in_kernel
from jaxbandit.identification.strategy import Strategy, check_budget
from jaxbandit.policies.policy import IndexPolicy
from jaxbandit.policies.setting import Setting, known_horizon
from jaxbandit.policies.stats import PolicyState, Stats, empirical_best, seen_means
from jaxbandit.random.choice import argmax, tie_bits
from jaxbandit.random.streams import scramble


class _FixedBudget(Strategy):
    needs_budget = best_arm_only = True

    def __post_init__(self) -> None:
        for field in ("stopping", "threshold"):
            if getattr(self, field) is not None:
                raise ValueError(f"{type(self).__name__} spends a budget, and would ignore {field}")

    def should_stop(self, setting: Setting, state: PolicyState, delta: Any = None) -> Array:
        """Whether the budget, which is the setting's horizon, is spent."""
        return state.stats.t >= self._budget(setting)

    def _budget(self, setting: Setting) -> Any:
        known_horizon(self, setting)  # which would round it to a float
        return setting.horizon


class UCBE(IndexPolicy, _FixedBudget):
    """Pulls the arm of largest m + √(a/N), and recommends the empirical best.

    From Audibert, Bubeck and Munos (2010). For rewards in [0, 1], `a` is best near the budget
    over Σ 1/gap².

    >>> jb.identify(jb.Bernoulli([1, 0]), jb.UCBE(a=4.0), budget=30, runs=1).pulls.tolist()
    [[27, 3]]
    """

    a: float = 2.0

    shift_invariant = True

    def conditions(self) -> Iterator[Condition]:
        yield from not_negative(a=self.a)

    def index(self, setting: Setting, stats: Stats, key: Array) -> Array:
        return stats.means + jnp.sqrt(self.a / stats.divisors)

    def _leader(self, setting: Setting, state: PolicyState, key: Array) -> Array:
        return empirical_best(state.stats, key)


class _Phase(NamedTuple):
    active: Array  # [K]
    quota: Array  # the pulls at which an active arm has done its part
    earlier: Array | None  # [K]: the sums of earlier phases, where those do not count
    # From the latest choice, so that a tie ends alike whether or not another round follows.
    tie_bits: Array


class _Elimination(_FixedBudget):
    """Round robin in phases, after each of which the worst arms are dropped."""

    # A phase could not end on time.
    takes_late_feedback = False

    def start(self, setting: Setting) -> _Phase:
        super().start(setting)
        check_budget(self, setting.arms, self._budget(setting))
        quota = self._quota(setting, *(jnp.asarray(x, count_dtype()) for x in (0, setting.arms)))
        return _Phase(jnp.ones(setting.arms, bool), quota, None, jnp.zeros((), jnp.uint32))

    def choose(self, setting: Setting, stats: Stats, memory: _Phase, key: Array) -> tuple:
        phase = self._current(setting, stats, memory)._replace(tie_bits=tie_bits(key, draw=1))
        arm = argmax(jnp.where(phase.active, -stats.pulls, -_most_pulls()), key)
        # A traced budget cannot be refused.
        is_enough = self._budget(setting) >= self._least_budget(setting.arms)
        return jnp.where(is_enough, arm, setting.arms), phase

    def _leader(self, setting: Setting, state: PolicyState, key: Array) -> Array:
        active = self._current(setting, state.stats, state.memory).active
        return argmax(jnp.where(active, seen_means(state.stats), -jnp.inf), key)

    def _budget(self, setting: Setting) -> Any:
        budget = super()._budget(setting)
        if not jnp.issubdtype(budget.dtype, jnp.integer):
            name = type(self).__name__
            raise ValueError(f"outside a simulation, {name}'s budget must not exceed {MAX_COUNT}")
        return budget.astype(count_dtype())

    def _current(self, setting: Setting, stats: Stats, phase: _Phase) -> _Phase:
        """The next phase, if this one is done."""
        pulls = smallest(jnp.where(phase.active, stats.pulls, _most_pulls())).astype(count_dtype())
        is_done = pulls >= phase.quota

        def advanced() -> _Phase:
            left = self._survivors(setting, pulls, total(phase.active.astype(pulls.dtype)))
            scores = stats.means if phase.earlier is None else stats.sums - phase.earlier
            following = _Phase(
                best_few(scores, phase.active, left, phase.tie_bits),
                jnp.where(left > 1, self._quota(setting, pulls, left), _most_pulls()),
                None if phase.earlier is None else stats.sums,
                phase.tie_bits,
            )
            return choose_tree(is_done, following, phase)

        # Only a fused kernel can jump over work. XLA would pay for both the test and the work.
        return jax.lax.cond(is_done, advanced, lambda: phase) if in_kernel.value else advanced()

    def _quota(self, setting: Setting, pulls: Array, arms: Array) -> Array:
        """For a phase of this many arms, which begin it with these pulls."""
        raise NotImplementedError

    def _survivors(self, setting: Setting, pulls: Array, arms: Array) -> Array:
        """How many of this many arms stay, once they have these pulls."""
        raise NotImplementedError


class SuccessiveRejects(_Elimination):
    """Drops the arm of lowest mean after each of K − 1 phases. It has no parameter.

    From Audibert, Bubeck and Munos (2010). With L = 1/2 + Σ_{i=2..K} 1/i, the phase of n arms
    brings each to ⌈(T − K)/(L n)⌉ pulls. The budget T must exceed K.

    >>> arms = jb.Gaussian([1, 2, 0], sigma=0.01)
    >>> jb.identify(arms, jb.SuccessiveRejects(), budget=30, runs=1).pulls.tolist()
    [[11, 12, 7]]
    """

    shift_invariant = True
    memory_terms = ("horizon",)

    def _least_budget(self, arms: int) -> int:
        return arms + 1

    def _quota(self, setting: Setting, pulls: Array, arms: Array) -> Array:
        return _divided_up(_pulls_in_a_phase(self._budget(setting), setting.arms), arms)

    def _survivors(self, setting: Setting, pulls: Array, arms: Array) -> Array:
        # Phases that would add no pull end together.
        in_a_phase = _pulls_in_a_phase(self._budget(setting), setting.arms)
        still_short = _divided_up(in_a_phase, jnp.maximum(pulls, 1)) - 1
        return jnp.maximum(still_short, 1)


class SequentialHalving(_Elimination):
    """Keeps the better half after each of ⌈log₂ K⌉ phases. It has no parameter.

    From Karnin, Koren and Somekh (2013). A phase of n arms pulls each ⌊T/(n ⌈log₂ K⌉)⌋ times, and
    judges them by those rewards alone. The budget T must be at least K ⌈log₂ K⌉.

    >>> arms = jb.Gaussian([1, 2, 0], sigma=0.01)
    >>> jb.identify(arms, jb.SequentialHalving(), budget=30, runs=1).pulls.tolist()
    [[12, 13, 5]]
    """

    shift_invariant = True
    memory_terms = ("horizon",)

    def start(self, setting: Setting) -> _Phase:
        return super().start(setting)._replace(earlier=jnp.zeros(setting.arms))

    def _least_budget(self, arms: int) -> int:
        return arms * _halvings(arms)

    def _quota(self, setting: Setting, pulls: Array, arms: Array) -> Array:
        return pulls + jax.lax.div(self._budget(setting), arms * _halvings(setting.arms))

    def _survivors(self, setting: Setting, pulls: Array, arms: Array) -> Array:
        return (arms + 1) >> 1


def _most_pulls() -> int:
    return int(np.iinfo(count_dtype()).max)


def _halvings(arms: int) -> int:
    return max((arms - 1).bit_length(), 1)


def _pulls_in_a_phase(budget: Array, arms: int) -> Array:
    """⌈(T − K)/L⌉, by long multiplication: float32 would round a large budget's across a pull."""
    harmonic = math.fsum([0.5, *(1 / i for i in range(2, arms + 1))])
    inverse = int(Fraction(2**60) / Fraction(max(harmonic, 1))) - 2**10  # just below 1/L
    rounds = jnp.maximum(budget - arms, 0).astype(f"u{budget.dtype}")
    high, low, product = rounds >> 15, rounds & 0x7FFF, jnp.zeros_like(rounds)
    for shift in (0, 15, 30, 45):
        digit = np.uint32(inverse >> shift & 0x7FFF)
        product = high * digit + ((low * digit + product) >> 15)
    return product.astype(budget.dtype) + 1


def _divided_up(number: Array, divisor: Array) -> Array:
    return jax.lax.div(number - 1, divisor) + 1


def best_few(scores: Array, among: Array, number: Array, bits: Array) -> Array:
    """The `number` arms of largest score `among` some. The random `bits` break ties."""
    lots = scramble(bits + jnp.arange(len(scores), dtype=jnp.uint32))  # all distinct
    losses = ~_in_order(scores)
    worst = _nth_smallest(losses, among, number)
    safe, tied = among & (losses < worst), among & (losses == worst)
    return safe | (tied & (lots <= _nth_smallest(lots, tied, number - _count(safe))))


def _nth_smallest(keys: Array, among: Array, number: Array) -> Array:
    """Of unsigned keys. Many are searched bit by bit, since a kernel would unroll their sort."""
    top = ~jnp.zeros((), keys.dtype)
    keys = jnp.where(among, keys, top)
    if len(keys) <= FEW_ARMS:
        return jnp.sort(keys)[number - 1]

    def narrow(_: Array, search: tuple) -> tuple:
        bound, bit = search
        return jnp.where(_count(keys <= bound - bit) >= number, bound - bit, bound), bit >> 1

    return jax.lax.fori_loop(0, 8 * keys.dtype.itemsize, narrow, (top, top - (top >> 1)))[0]


def _in_order(values: Array) -> Array:
    """Unsigned integers in the order of these floats."""
    width = 8 * values.dtype.itemsize
    size = jax.lax.bitcast_convert_type(abs(values), f"uint{width}")
    middle = jnp.ones((), size.dtype) << (width - 1)
    return jnp.where(values < 0, middle - size, middle + size)


def _count(flags: Array) -> Array:
    return total(flags.astype(COUNT))
