"""The family that a policy assumes, and whether the rewards fit it."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jax import Array

from jaxbandit.core.arguments import Condition, require
from jaxbandit.core.arrays import is_traced
from jaxbandit.core.names import require_same_order
from jaxbandit.core.records import with_fields
from jaxbandit.families.base import Family, broadcast_fields
from jaxbandit.families.builtin import Bounded, Poisson
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.traits import policies_in
from jaxbandit.solvers.questions import check_question_under

# The share by which a number that has been through float32 may pass its limit.
ROUNDING = 1e-6


def as_seen(policy: Any, setting: Setting) -> tuple[Any, Setting]:
    """One run's policy, with per-arm fields broadcast, and the setting that it assumes."""
    if not isinstance(setting, Setting):
        raise TypeError(f"setting must be a jaxbandit.Setting, got {type(setting).__name__}")
    require_same_order(setting.names, policy)
    name = type(policy).__name__
    if policy.batch_shape:
        raise ValueError(
            f"this call is for one run, but {name} has batch {policy.batch_shape}"
            + policy._batch_advice()
        )
    policy = broadcast_fields(policy, (), setting.arms)
    if policy.family is None:
        return policy, setting
    if _exceeds(setting.family, policy.family):
        raise ValueError(
            f"{_assumption(policy)}, but {type(setting.family).__name__} arms give rewards outside "
            "that range"
        )
    family = policy.family if setting._is_simulated else policy.family.on_data()
    return policy, with_fields(setting, family=family)


def assuming(policy: Any, method: Callable) -> Callable:
    """The method, with the assumed family in any setting that it is given."""

    def seen(value: Any) -> Any:
        is_unseen = isinstance(value, Setting) and value.family is not policy.family
        return as_seen(policy, value)[1] if is_unseen else value

    @functools.wraps(method)
    def call(*args: Any, **options: Any) -> Any:
        return method(*map(seen, args), **{name: seen(value) for name, value in options.items()})

    return call


def range_conditions(policy: Any, lowest: Array, highest: Array) -> Iterator[Condition]:
    """That every range assumed within the policy holds these rewards. Batch axes broadcast."""
    for each in _assuming_a_range(policy):
        low, high = each.family.reward_range
        message = f"{_assumption(each)}, but the arms give rewards outside that range"
        yield lowest >= low, message, lowest
        yield highest <= high, message, highest


def _assuming_a_range(policy: Any) -> Iterator[Any]:
    """A policy with its own `update` may transform the rewards that it passes on."""
    if policy.family is not None:
        yield policy
    if policy._borrows_stats():
        for inner in vars(policy).values():
            if hasattr(inner, "_borrows_stats") and not isinstance(inner, type):
                yield from _assuming_a_range(inner)


def check_arm_count(policy: Any, arms: int) -> None:
    for each in policies_in(policy):
        for holds, message, values in each._conditions_for(arms):
            require(holds, f"{type(each).__name__}: {message}", values)


def assumed_families(policy: Any) -> list[Family]:
    """From the outermost policy's to the innermost's."""
    return [each.family for each in _assuming_a_range(policy)]


def check_question_is_possible(policy: Any, setting: Setting) -> None:
    for family in assumed_families(policy):
        check_question_under(family, setting.question)


def reward_families(policy: Any, setting: Setting) -> list[Family]:
    """Those whose ranges bind in live use: the setting's, unless the policy assumes another.

    The last is the one by which the innermost policy decides.
    """
    assumed = assumed_families(policy)
    return assumed if policy.family is not None else [setting.family, *assumed]


def checked_rewards(policy: Any, setting: Setting, rewards: Array) -> Array:
    """Those that only rounding has taken out of their range are put back in it."""
    if is_traced(rewards):
        return rewards
    for family in reward_families(policy, setting):
        (low, high), name = family.reward_range, type(family).__name__
        if is_traced(low, high):
            continue
        kept = np.minimum(np.maximum(rewards, low), high)
        slack = np.minimum(abs(kept) / 10, high - low) * ROUNDING
        if not (np.isfinite(rewards).all() and (abs(rewards - kept) <= slack).all()):
            require(
                np.isfinite(rewards) & (rewards >= low - slack) & (rewards <= high + slack),
                f"a {name} reward must be finite and in the range {range_text(family)}",
                rewards,
            )
        rewards = kept
    if isinstance(setting.family, Poisson) and policy.family is None:
        require(rewards % 1 == 0, "a Poisson reward is a count, so it must be whole", rewards)
    return rewards


def _exceeds(true: Family, assumed: Family) -> bool:
    """As far as is known without the traced numbers, which `range_conditions` sees to."""
    if true.range_is_unknown:
        return False
    (low, high), (true_low, true_high) = assumed.reward_range, true.reward_range
    if not is_traced(low, high, true_low, true_high):
        return bool(true_low < low or true_high > high)
    is_unbounded = not is_traced(true_low, true_high) and math.isinf(true_high - true_low)
    return is_unbounded and isinstance(assumed, Bounded)


def _assumption(policy: Any) -> str:
    family = type(policy.family).__name__
    return f"{type(policy).__name__} assumes {family} rewards in {range_text(policy.family)}"


def range_text(family: Family) -> str:
    low, high = family.reward_range
    if is_traced(low, high) or np.ndim(low) or np.ndim(high):
        return "[low, high]"
    return f"[{low:g}, {high:g}]"
