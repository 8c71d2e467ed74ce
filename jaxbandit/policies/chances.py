"""The chance that a policy's next choice is each arm."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import COUNT, as_float, one_hot, total
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import Stats
from jaxbandit.random.streams import SELECTION, run_key, seed_key, stream_key

# 2²⁰ trials have a standard error below 5e-4.
_BATCHES, _BATCH = 2**10, 2**10


def chances_of(policy: Any, setting: Setting, stats: Any, memory: Any) -> Array:
    """The memory of a policy that does not borrow its stats is its whole state."""
    if not policy._borrows_stats():
        return by_trials(lambda key: policy.select(setting, memory, key)[0], setting.arms)
    # A formula holds for the `choose` of its own class, not for a subclass's.
    owner = next(vars(c) for c in type(policy).__mro__ if {"_chances", "choose"} & vars(c).keys())
    if "_chances" in owner:
        return policy._chances(setting, stats, memory)
    return of_choose(policy, setting, stats, memory)


def of_choose(policy: Any, setting: Setting, stats: Stats, memory: Any) -> Array:
    return by_trials(lambda key: policy.choose(setting, stats, memory, key)[0], setting.arms)


def by_trials(choose: Callable[[Array], Array], arms: int) -> Array:
    """NaN if some trial gives no arm."""
    if not uses_key(choose):
        return shares(one_hot(choose(jax.random.key(0)), arms))
    raw_key = run_key(seed_key(0), 0, 0)

    def tally(batch: Array, counts: Array) -> Array:
        trials = batch * _BATCH + jnp.arange(_BATCH, dtype=COUNT)
        chosen = jax.vmap(lambda trial: choose(stream_key(raw_key, SELECTION, trial)))(trials)
        return counts + jax.vmap(lambda arm: one_hot(arm, arms))(chosen).sum(0, dtype=COUNT)

    counts = jax.lax.fori_loop(COUNT(0), COUNT(_BATCHES), tally, jnp.zeros(arms, COUNT))
    return jnp.where(total(counts) == _BATCHES * _BATCH, shares(counts), jnp.nan)


def uses_key(function: Callable[[Array], Any]) -> bool:
    jaxpr = jax.make_jaxpr(function)(jax.random.key(0)).jaxpr
    return any(operand is jaxpr.invars[0] for step in jaxpr.eqns for operand in step.invars)


def shares(weights: Array) -> Array:
    weights = as_float(weights)
    return weights / total(weights)
