"""What surrounds every live call: float64 unless it is traced, and arms that go by their names."""

import functools
import inspect
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import MAX_COUNT, float_dtype
from jaxbandit.core.names import names_of
from jaxbandit.core.platforms import is_tracing
from jaxbandit.core.precision import in_float64, using_float64
from jaxbandit.core.records import Record
from jaxbandit.policies.assumptions import assuming, check_question_is_possible
from jaxbandit.policies.setting import Setting, with_names
from jaxbandit.policies.states import (
    Label,
    count_dtype,
    in_order_of,
    label_of,
    labelled,
    setting_terms,
)
from jaxbandit.policies.stats import PolicyState, Stats, settled
from jaxbandit.policies.traits import Switch, policies_in

_MAKING = ("init", "from_totals", "state_from_dict")
# The built-in methods of these names are compiled, so they take NumPy arrays as they are.
_COMPILED = ("select", "update", "should_stop", "evidence")
LIVE_CALLS = frozenset({*_MAKING, *_COMPILED, "probabilities", "recommend", "answer"})

# Within this, live calls keep JAX's precision and get the very state, as a check of code needs.
as_written = Switch()
# Each record with all its digits, since a call may come for every reward.
_in_float64: weakref.WeakKeyDictionary[Record, Record] = weakref.WeakKeyDictionary()


@functools.lru_cache(maxsize=1024)
def live_call(method: Callable, name: str) -> Callable:
    """For a method of a policy that takes a setting and then, unless it makes one, a state."""
    takes_numpy = name in _COMPILED and method.__module__.startswith("jaxbandit.")
    leading = ("setting",) if name in _MAKING else ("setting", "state")

    def assumed(policy: Any, *args: Any, **options: Any) -> Any:
        if name in policy._written and policy.family is not None:
            return assuming(policy, MethodType(method, policy))(*args, **options)
        return method(policy, *args, **options)

    @functools.wraps(method)
    def call(policy: Any, *args: Any, **options: Any) -> Any:
        for word in leading[len(args) :]:
            args += (options.pop(word),) if word in options else ()
        if len(args) < len(leading) or not isinstance(args[0], Setting):
            return assumed(policy, *args, **options)
        setting, rest = args[0], args[len(leading) :]
        states: tuple = ()
        if name in _MAKING:
            setting = _named(setting, _names_within(policy))
            label = Label(setting.names, setting_terms(policy, setting))
        else:
            setting = _named(setting, label_of(args[1]).names)
            state = in_order_of(setting.names, policy, args[1]) if setting.names else args[1]
            label = label_of(state)._replace(names=setting.names)
            states = (PolicyState(*state) if any(label_of(state)) else state,)
        if setting.question is not None:
            check_question_is_possible(policy, setting)
        if label.needs_64_bits and float_dtype() != np.float64 and is_tracing():
            raise ValueError(
                f"the state counts more than {MAX_COUNT} rewards, which a traced call holds only "
                "with jax_enable_x64"
            )
        result = _precisely(assumed, (policy, setting), states, rest, options, takes_numpy)
        if name == "select" and type(result) is tuple and len(result) == 2:
            return result[0], labelled(result[1], label)
        return result if any(label_of(result)) else labelled(result, label)

    return call


def on_live_stats(function: Callable) -> Callable:
    """For a function or a method of a setting and stats, which a user may call by itself."""
    names = list(inspect.signature(function).parameters)
    place = names.index("stats")

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        args += tuple(options.pop(name) for name in names[len(args) : place + 1] if name in options)
        records, states, rest = args[:place], args[place : place + 1], args[place + 1 :]
        return _precisely(function, records, states, rest, options, False)

    return call


def _named(setting: Setting, names: tuple[str, ...] | None) -> Setting:
    is_for_them = names and not setting.names and len(names) == setting.arms
    return with_names(setting, names) if names and is_for_them else setting


def _names_within(policy: Any) -> tuple[str, ...] | None:
    records = [x for each in policies_in(policy) for x in (each, each.family) if x is not None]
    return next(filter(None, map(names_of, records)), None)


def _precisely(
    function: Callable, records: tuple, states: tuple, rest: tuple, options: dict, takes_numpy: bool
) -> Any:
    """Unless JAX itself is set to float64, it would round the results, so they are NumPy's."""
    if as_written.is_on:
        return function(*records, *states, *rest, **options)
    if is_tracing():
        return function(*records, *jax.tree.map(_for_jax, states), *rest, **options)
    is_set = float_dtype() == np.float64
    with using_float64():
        states = tuple(map(_widened, states))
        states = states if takes_numpy else jax.tree.map(_for_jax, states)
        result = function(*map(_with_all_digits, records), *states, *rest, **options)
        if is_set:
            return jax.tree.map(_for_jax, _widened(result))
    return _widened(jax.tree.map(_for_numpy, result))


def _with_all_digits(record: Record) -> Record:
    if (wide := _in_float64.get(record)) is None:
        wide = _in_float64[record] = in_float64(record)
    return wide


def _widened(state: Any) -> Any:
    """In float64, and in int64 too once its counts are large."""
    stats = state if isinstance(state, Stats) else getattr(state, "stats", None)
    wider: dict = {np.dtype(np.float32): np.float64}
    if isinstance(stats, Stats) and count_dtype(stats.t) is np.int64:
        wider[np.dtype(np.int32)] = np.int64
    if not any(getattr(leaf, "dtype", None) in wider for leaf in jax.tree.leaves(state)):
        return state

    def widened(part: Any) -> Any:
        if isinstance(part, Stats):
            wide = jax.tree.map(widened, part)
            return settled(wide) if getattr(part.totals, "dtype", None) == np.float32 else wide
        if isinstance(part, jax.core.Tracer) or getattr(part, "dtype", None) not in wider:
            return part
        return np.asarray(part, wider[part.dtype])[()]

    return jax.tree.map(widened, state, is_leaf=lambda part: isinstance(part, Stats))


def _for_jax(leaf: Array) -> Array:
    return jnp.asarray(leaf) if isinstance(leaf, np.ndarray | np.generic) else leaf


def _for_numpy(leaf: Array) -> Array:
    """NumPy has no keys."""
    is_plain = isinstance(leaf, jax.Array) and isinstance(leaf.dtype, np.dtype)
    return np.asarray(leaf)[()] if is_plain and not isinstance(leaf, jax.core.Tracer) else leaf
