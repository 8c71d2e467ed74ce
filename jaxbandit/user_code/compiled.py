"""Compiling again when a user's code, or anything that it reads, has changed.

JAX knows a function by its identity, and keeps its first trace. Here the digest of a new trace of
the user's code is made part of JAX's cache key.
"""

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any

import jax

from jaxbandit.core.platforms import full_precision
from jaxbandit.core.records import Record
from jaxbandit.user_code.methods import arms_of, trace_of_code, users_code
from jaxbandit.user_code.traces import Inspection, Trace, code_version

__all__ = ["code_version", "following", "jit"]

# Live calls come once for every observation, so a policy object keeps its traces.
_live_traces: weakref.WeakKeyDictionary[Record, dict[tuple, Trace]] = weakref.WeakKeyDictionary()


def following(code: list, trace: Callable[[], Trace]) -> contextlib.AbstractContextManager:
    """A block in which to run this `users_code`. An inner one for the same code traces nothing."""
    outer, parts = code_version.value, {type(x) if isinstance(x, Record) else x for x in code}
    known = outer if isinstance(outer, frozenset) else frozenset()
    if parts <= known:
        return contextlib.nullcontext()
    return code_version(known | parts | {trace()})


def jit(function: Callable, static_argnums: Any = (), static_argnames: Any = ()) -> Callable:
    """`jax.jit`, for a function whose arguments may bring a user's code.

    That is found in records, in functions given as static arguments, and in tuples of these.
    Its matrix products have full precision, as they do in a simulation.
    """
    names = list(inspect.signature(function).parameters)
    places = jax.tree.leaves((static_argnums, static_argnames))
    static = {*(names.index(x) if isinstance(x, str) else x for x in places)}

    def jitted() -> Callable:
        return jax.jit(full_precision()(function), static_argnums=sorted(static))

    compiled, static_keys = jitted(), static | {names[place] for place in static}

    def trace(code: list, args: tuple, kwargs: dict) -> Trace:
        given = dict(enumerate(args)) | kwargs
        traced = [key for key in given if key not in static_keys]

        def call(*values: Any) -> Any:
            now = given | dict(zip(traced, values))
            return function(*map(now.get, range(len(args))), **{key: now[key] for key in kwargs})

        values = [given[key] for key in traced]
        policy = next((x for x in args if hasattr(x, "shares_stats")), None)
        if policy is None:
            return trace_of_code(code, arms_of(values), call, *values)
        leaves, structure = jax.tree.flatten(values)
        form = (function, structure, *map(given.get, static_keys), *map(jax.typeof, leaves))
        known = _live_traces.setdefault(policy, {})
        found = known.get(form) or trace_of_code(code, arms_of(values), call, *values)
        if not found.tracers:
            known[form] = found
        return found

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        code = users_code((*args, *kwargs.values()))
        if not code:
            return compiled(*args, **kwargs)
        if isinstance(code_version.value, Inspection):
            return jitted()(*args, **kwargs)
        with following(code, lambda: trace(code, args, kwargs)):
            return compiled(*args, **kwargs)

    return call
