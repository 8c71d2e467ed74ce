"""The calls of live use. They are compiled, because each may come once for every observation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arguments import count, count_array, real_array, require, unmasked
from jaxbandit.core.arrays import COUNT, is_traced
from jaxbandit.core.errors import explained
from jaxbandit.core.names import arm_number
from jaxbandit.core.platforms import is_tracing
from jaxbandit.policies.assumptions import as_seen, checked_rewards
from jaxbandit.policies.chances import chances_of
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import PolicyState, check_state
from jaxbandit.policies.totals import with_log
from jaxbandit.policies.traits import policies_in, traits
from jaxbandit.user_code.compiled import jit

# A log is replayed in parts of one length, so that a new length compiles nothing.
_ROWS = 2**16


@jit
@explained()
def choose(policy: Any, setting: Setting, state: PolicyState, key: Array) -> tuple:
    policy, setting = as_seen(policy, setting)
    check_state(state, setting)
    if key is None or not (jnp.issubdtype(key.dtype, jax.dtypes.prng_key) or key.shape == (2,)):
        raise TypeError("key must be a JAX key, such as jax.random.fold_in(jax.random.key(0), t)")
    return policy.choose(setting, state.stats, state.memory, key)


@jit
@explained()
def probabilities(policy: Any, setting: Setting, state: Any) -> Array:
    policy, setting = as_seen(policy, setting)
    if not policy._borrows_stats():
        return chances_of(policy, setting, None, state)
    check_state(state, setting)
    chances = chances_of(policy, setting, state.stats, state.memory)
    return chances / chances.sum()  # a memory or a floor may have been through float32


def update(policy: Any, setting: Setting, state: PolicyState, arm: Any, reward: Any) -> PolicyState:
    if isinstance(arm, str):
        arm = arm_number("arm", arm, setting.names)
    is_log = np.ndim(unmasked("arm", arm)) > 0 if not is_traced(arm) else jnp.asarray(arm).size != 1
    if is_log or np.shape(reward) == np.shape(arm) == (1,):
        return _update_from_log(policy, setting, state, arm, reward)
    if not is_traced(arm):
        arm = int(arm) if type(arm) in (int, COUNT) and arm >= 0 else count("arm", arm, minimum=0)
        require(arm < setting.arms, f"arm must be below {setting.arms}", arm)
    reward = real_array("reward", reward)
    if np.ndim(reward):
        raise ValueError(
            f"reward must be one number, got shape {np.shape(reward)}: for a log, give an arm for "
            "each reward"
        )
    return _update(policy, setting, state, arm, checked_rewards(policy, setting, reward))


def _update_from_log(
    policy: Any, setting: Setting, state: PolicyState, arms: Any, rewards: Any
) -> PolicyState:
    seen, _ = as_seen(policy, setting)
    check_state(state, setting)
    _require_same_rows(arms, rewards)
    arms, rewards = _arms_of_log(arms, setting), real_array("reward", rewards)
    if arms.ndim != 1 or arms.shape != rewards.shape:
        raise ValueError(
            f"a log is one list of arms and one of rewards, equally long, but arm has shape "
            f"{arms.shape} and reward {rewards.shape}"
        )
    rewards = checked_rewards(seen, setting, rewards)
    if is_tracing():
        return _replay(policy, setting, state, arms, rewards, len(arms)) if len(arms) else state
    stats = with_log(state.stats, arms, rewards)
    for first in range(len(arms) - _rows_to_replay(policy, len(arms)), len(arms), _ROWS):
        part = [column[first : first + _ROWS] for column in (arms, rewards)]
        padded = [np.pad(column, (0, _ROWS - len(column))) for column in part]
        state = _replay(policy, setting, state, *padded, COUNT(len(part[0])))
    return PolicyState(stats, state.memory)


def _rows_to_replay(policy: Any, rows: int) -> int:
    """The innermost policy that learns one by one is the reason why those around it do."""
    learners = [each for each in policies_in(policy) if traits(each).learns_one_by_one]
    return learners[-1]._rows_remembered(rows) if learners else 0


def _require_same_rows(arms: Any, rewards: Any) -> None:
    """A log's order matters, so of two orders neither is taken for the right one."""
    if all(hasattr(column, "reindex") for column in (arms, rewards)) and len(arms) == len(rewards):
        rows, others = arms.index, rewards.index
        if not rows.equals(others) and rows.isin(others).all():
            raise ValueError(
                "arm and reward have the same rows in different orders: take both from one frame, "
                "or pair them by position with to_numpy()"
            )


def _arms_of_log(arms: Any, setting: Setting) -> Array:
    if is_traced(arms):
        return count_array("arm", arms)
    arms = np.asarray(arms)
    if arms.dtype.kind in "OU" and any(isinstance(arm, str) for arm in arms.flat):
        rows = arms.ravel().tolist()
        numbers = {name: arm_number("arm", str(name), setting.names) for name in set(rows)}
        arms = np.fromiter(map(numbers.__getitem__, rows), COUNT).reshape(arms.shape)
    elif setting.names and all(map(str.isdecimal, setting.names)):
        _require_no_names(arms, setting.names)
    arms = arms if arms.dtype.kind == "i" else count_array("arm", arms)
    require((arms >= 0) & (arms < setting.arms), f"arm must be in 0 to {setting.arms - 1}", arms)
    return arms.astype(COUNT, copy=False)


def _require_no_names(arms: np.ndarray, names: tuple[str, ...]) -> None:
    """Where the names are themselves numbers."""
    found = [f"{arm:.0f}" for arm in np.unique(count_array("arm", arms))]
    if set(found) <= set(names) and any(names.index(arm) != int(arm) for arm in found):
        raise ValueError(
            f"arm may hold the arms' numbers or their names, which are {names}: give the names, "
            "as text"
        )


@jit
@explained()
def _update(
    policy: Any, setting: Setting, state: PolicyState, arm: Array, reward: Array
) -> PolicyState:
    policy, setting = as_seen(policy, setting)
    check_state(state, setting)
    memory = policy._learn(setting, state.memory, arm, reward)
    return PolicyState(state.stats.add(arm, reward), memory)


@jit
def _replay(
    policy: Any, setting: Setting, state: PolicyState, arms: Array, rewards: Array, rows: Array
) -> PolicyState:
    return jax.lax.fori_loop(
        0, rows, lambda row, state: _update(policy, setting, state, arms[row], rewards[row]), state
    )
