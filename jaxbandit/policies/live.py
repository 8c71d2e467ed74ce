"""What surrounds a direct call of a policy's method.

The method sees the family that the policy assumes. A live call also runs in float64, and matches
the arms of the state to those of the setting by their names.
"""

import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit.core.arrays import MAX_COUNT, float_dtype
from jaxbandit.core.names import names_of
from jaxbandit.core.platforms import is_tracing
from jaxbandit.core.precision import in_float64, using_float64
from jaxbandit.core.records import Record, is_ours
from jaxbandit.families.bounded import Grid
from jaxbandit.policies.data import known_count, live_count_dtype
from jaxbandit.policies.player import as_seen, assumed_families, histogram_grid, policies_in
from jaxbandit.policies.setting import Setting, with_names
from jaxbandit.policies.states import in_order_of, label_of, labelled, setting_terms
from jaxbandit.policies.stats import Label, PolicyState, Stats, check_state, settled, stats_in
from jaxbandit.solvers.questions import check_question_under
from jaxbandit.user_code.overrides import is_method

C = TypeVar("C", bound=type[Any])

# The live calls that make a state. The others take one.
_MAKING = ("init", "from_totals", "from_counts", "state_from_dict")
# The library's own methods of these names are compiled: they take NumPy arrays and any setting.
_COMPILED = ("select", "update", "should_stop", "evidence")
_LIVE = (*_MAKING, *_COMPILED, "probabilities", "recommend", "answer")

# Within `as_written(True)`, live calls keep JAX's precision and copy no state, for checks of code.
as_written = jax.make_user_context(False)
# Each record with all its digits, since a call may come for every reward.
_in_float64: weakref.WeakKeyDictionary[Record, Record] = weakref.WeakKeyDictionary()
_wrappers: weakref.WeakSet[Callable] = weakref.WeakSet()


def with_live_calls(cls: C) -> C:
    """Wrap those methods of a policy's class that are not yet wrapped."""
    for name in {*_LIVE, *cls._written}:
        method = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
        if is_method(method) and method not in _wrappers:
            own = method if name in vars(cls) else _inherited(cls, name, method)
            setattr(cls, name, _wrapped(own, name))
    return cls


def _inherited(cls: Any, name: str, method: Any) -> Callable:
    """A mixin's method is looked up at each call, since a copy would miss a later edit."""

    @functools.wraps(method)
    def call(policy: Any, /, *args: Any, **options: Any) -> Any:
        return getattr(super(cls, policy), name)(*args, **options)

    return call


def _wrapped(method: Any, name: str) -> Callable:
    is_compiled = name in _COMPILED and is_ours(method)

    def assuming(policy: Any, /, *args: Any, **options: Any) -> Any:
        def seen(value: Any) -> Any:
            is_unseen = isinstance(value, Setting) and value.family is not policy.family
            return as_seen(policy, value)[1] if is_unseen else value

        if policy.family is None or is_compiled or name not in policy._written:
            return method(policy, *args, **options)
        return method(policy, *map(seen, args), **{k: seen(x) for k, x in options.items()})

    @functools.wraps(method)
    def call(policy: Any, /, *args: Any, **options: Any) -> Any:
        if getattr(type(policy), name, None) is not call:  # from an override, through super()
            return method(policy, *args, **options)
        if name not in _LIVE:
            return assuming(policy, *args, **options)
        return _live_call(assuming, name, is_compiled, policy, args, options)

    _wrappers.add(call)
    return call


def _live_call(
    method: Callable, name: str, takes_numpy: bool, policy: Any, args: tuple, options: dict
) -> Any:
    """The method gets the state without its label, which goes on the state that it returns."""
    leading = ("setting",) if name in _MAKING else ("setting", "state")
    args += tuple(options.pop(key) for key in leading[len(args) :] if key in options)
    if len(args) < len(leading) or not isinstance(args[0], Setting):
        return method(policy, *args, **options)
    setting, rest = args[0], args[len(leading) :]
    states: tuple = ()
    if name in _MAKING:
        records = (x for each in policies_in(policy) for x in (each, each.family) if x is not None)
        setting = with_names(setting, next(filter(None, map(names_of, records)), None))
        label = Label(setting.names, setting_terms(policy, setting))
    else:
        if policy.shares_stats:
            check_state(args[1], setting)
        setting = with_names(setting, label_of(args[1]).names)
        state = in_order_of(setting.names, policy, args[1])
        if policy.shares_stats:
            state = _with_checked_histogram(state, histogram_grid(policy, setting.family), name)
        label = label_of(state)._replace(names=setting.names)
        states = (labelled(state, Label()),)
    if setting.question is not None:
        for family in assumed_families(policy):
            check_question_under(family, setting.question)
    if label.needs_64_bits and float_dtype() != np.float64 and is_tracing():
        raise ValueError(
            f"the state counts more than {MAX_COUNT} rewards, which a traced call holds only "
            "with jax_enable_x64"
        )
    result = _precisely(method, (policy, setting), states, rest, options, takes_numpy)
    if name == "select" and type(result) is tuple and len(result) == 2:
        return result[0], _relabelled(result[1], label)
    # Totals and saved data may have named the arms themselves.
    has_own_label = name in _MAKING and any(label_of(result))
    return _relabelled(result, label_of(result) if has_own_label else label)


def _with_checked_histogram(state: Any, grid: Grid | None, call: str) -> Any:
    """A policy that needs none may read such a state, but its rewards may lie off the grid."""
    if grid is not None:
        return state._replace(stats=state.stats._replace(histogram=state.stats.histogram_on(grid)))
    if call == "update" and state.stats.histogram is not None:
        raise ValueError(
            f"the state keeps a histogram of {state.stats.histogram.grid}: update it under the "
            "family that it was made with"
        )
    return state


def _relabelled(state: Any, label: Label) -> Any:
    if type(state) is PolicyState and known_count(getattr(state.stats, "t", None)) > MAX_COUNT:
        label = label._replace(needs_64_bits=True)
    return labelled(state, label)


def on_live_stats(function: Callable) -> Callable:
    """Run a function of a setting and stats in float64, as a live call is."""
    names = list(inspect.signature(function).parameters)
    place = names.index("stats")

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        args += tuple(options.pop(name) for name in names[len(args) : place + 1] if name in options)
        records, states, rest = args[:place], args[place : place + 1], args[place + 1 :]
        return _precisely(function, records, states, rest, options, False)

    return call


def _precisely(
    function: Callable, records: tuple, states: tuple, rest: tuple, options: dict, takes_numpy: bool
) -> Any:
    """Unless JAX itself is set to float64, it would round the results, so they are NumPy's."""
    if as_written.value:
        return function(*records, *states, *rest, **options)
    if is_tracing():
        return function(*records, *jax.tree.map(_for_jax, states), *rest, **options)
    is_set = float_dtype() == np.float64
    with using_float64():
        for record in records:
            if record not in _in_float64:
                _in_float64[record] = in_float64(record)
        states = tuple(map(_widened, states))
        states = states if takes_numpy else jax.tree.map(_for_jax, states)
        result = function(*(_in_float64[x] for x in records), *states, *rest, **options)
        if is_set:
            return jax.tree.map(_for_jax, _widened(result))
    return _widened(jax.tree.map(_for_numpy, result))


def _widened(state: Any) -> Any:
    """In float64, and in int64 too once its counts are large."""
    stats = stats_in(state)
    wider: dict = {np.dtype(np.float32): np.float64}
    if stats is not None and live_count_dtype(stats.t) is np.int64:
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


def _for_jax(leaf: Any) -> Any:
    return jnp.asarray(leaf) if isinstance(leaf, np.ndarray | np.generic) else leaf


def _for_numpy(leaf: Any) -> Any:
    """NumPy has no keys."""
    is_plain = isinstance(leaf, jax.Array) and isinstance(leaf.dtype, np.dtype)
    return np.asarray(leaf)[()] if is_plain and not isinstance(leaf, jax.core.Tracer) else leaf
