"""Finding the user's code in a call, and compiling again when it or what it reads has changed.

JAX knows a function by its identity, and keeps its first trace. Here the digest of a new trace of
the user's code is made part of JAX's cache key.
"""

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbandit.core.arrays import count_dtype, float_dtype
from jaxbandit.core.names import ARM
from jaxbandit.core.platforms import full_precision
from jaxbandit.core.records import R, Record, arm_counts, instance_shape, is_ours, map_fields
from jaxbandit.user_code.digests import (
    Inspection,
    Trace,
    code_version,
    fingerprint,
    library_name,
    trace_of,
)
from jaxbandit.user_code.overrides import overridden

# Marks, among an environment's outputs, arms whose code only the call can trace.
_NEEDS_CALL = "needs the call"
# Live calls come once for every observation, so a policy object keeps its traces.
_live_traces: weakref.WeakKeyDictionary[Record, dict[tuple, Trace]] = weakref.WeakKeyDictionary()


def following(code: list, trace: Callable[[], Trace]) -> contextlib.AbstractContextManager:
    """A block in which to run this `users_code`. An inner one for the same code traces nothing."""
    outer, parts = code_version.value, {type(x) if isinstance(x, Record) else x for x in code}
    known = outer if isinstance(outer, frozenset) else frozenset()
    return contextlib.nullcontext() if parts <= known else code_version(known | parts | {trace()})


def jit(function: Callable, static_argnums: Any = (), static_argnames: Any = ()) -> Callable:
    """`jax.jit`, for a function whose arguments may bring a user's code.

    That is found in records, in functions given as static arguments, and in tuples of these.
    Its matrix products have full precision, as they do in a simulation.
    """
    names = list(inspect.signature(function).parameters)
    places = jax.tree.leaves((static_argnums, static_argnames))
    static = sorted(names.index(x) if isinstance(x, str) else x for x in places)

    def jitted() -> Callable:
        return jax.jit(full_precision()(function), static_argnums=static)

    compiled, static_keys = jitted(), [*static, *(names[place] for place in static)]

    def trace(code: list, args: tuple, kwargs: dict) -> Trace:
        given = dict(enumerate(args)) | kwargs
        traced = [key for key in given if key not in static_keys]

        def call(*values: Any) -> Any:
            now = given | dict(zip(traced, values))
            return function(*map(now.get, range(len(args))), **{key: now[key] for key in kwargs})

        values = [given[key] for key in traced]
        if not (policies := [x for x in args if _role(type(x)) == "Policy"]):
            return trace_of_code(code, _arms_in(values), call, *values)
        leaves, structure = jax.tree.flatten(values)
        form = (function, structure, *map(given.get, static_keys), *map(jax.typeof, leaves))
        known = _live_traces.setdefault(policies[0], {})
        found = known.get(form) or trace_of_code(code, _arms_in(values), call, *values)
        if not found.tracers:
            known[form] = found
        return found

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not (code := users_code((*args, *kwargs.values()))):
            return compiled(*args, **kwargs)
        if isinstance(code_version.value, Inspection):
            return jitted()(*args, **kwargs)
        with following(code, lambda: trace(code, args, kwargs)):
            return compiled(*args, **kwargs)

    return call


def users_code(values: Iterable) -> list:
    """The records of users' classes, and the functions, in these values and inside them."""
    found: list = []
    for value in values:
        if not (role := _role(type(value))):
            continue
        if role == "tuple":
            found += users_code(value)
        elif role == "function":
            found += [] if library_name(value) else [value]
        else:
            found += [] if is_ours(type(value)) else [value]
            inner = users_code([x for name, x in vars(value).items() if name != "_leaf_names"])
            # The functions in a family's fields are in the traces of its methods.
            found += [x for x in inner if isinstance(x, Record) or role not in _TRACED_ALONE]
    return found


def trace_of_code(code: list, arms: int, call: Callable, *arguments: Any) -> Trace:
    """Of the `users_code` that `call(*arguments)` runs.

    Methods that take only arrays are traced alone, and the solver or the policy around them is not.
    Other code is traced as the call uses it.
    """
    records = [one_instance(x, arms) for x in code if isinstance(x, Record)]
    calls = any(map(_needs_call, code))
    means = jax.ShapeDtypeStruct((arms,), float_dtype())
    # A call that is given no random bits, such as a solver's, draws no reward.
    key = _key() if any(map(_is_random, jax.tree.leaves(arguments))) else None

    def run(records: list, inputs: _Inputs, arguments: tuple) -> tuple:
        outputs = [_outputs(x, inputs) for x in records]
        is_needed = calls or any(x is _NEEDS_CALL for x in jax.tree.leaves(outputs))
        return outputs, call(*arguments) if is_needed else None

    may_call = calls or any(_role(type(x)) == "Environment" for x in code)
    inputs = _Inputs(means, means, count_dtype()(0), key)
    return trace_of(run, records, inputs, arguments if may_call else ())


def is_called(code: list) -> bool:
    """Whether some of this `users_code` can be traced only as a call uses it."""
    arms = [x._outline() for x in code if _role(type(x)) == "Environment"]
    return any(map(_needs_call, code + users_code(arms)))


def _needs_call(code: Any) -> bool:
    if (role := _role(kind := type(code))) not in _TRACED_ALONE:
        return True
    others = overridden(kind) - {*_TRACED_ALONE[role], "conditions"}
    return any(callable(getattr(kind, name)) for name in others)


def one_instance(record: R, arms: int) -> R:
    """As shapes, and without batch axes."""
    return map_fields(
        lambda _, x, axes: jax.ShapeDtypeStruct(instance_shape(x, axes, arms), x.dtype), record
    )


class _Inputs(NamedTuple):
    means: Any
    others: Any
    t: Any
    key: Any


def _elementwise(family: Any, name: str, *means: Array) -> Array:
    """A formula may take only all the arms, as policies give them, or only one, as solvers do."""
    try:
        return getattr(family, name)(*means)
    except Exception:
        return getattr(_first_arm(family), name)(*(x[0] for x in means))


def _sample(family: Any, inputs: _Inputs, name: str = "sample", *count: Array) -> Array | None:
    can_draw = family.means is not None and inputs.key is not None
    return getattr(_first_arm(family), name)(inputs.key, *count) if can_draw else None


def _first_arm(family: Any) -> Any:
    return map_fields(lambda _, x, axes: x[0] if ARM in axes and x.ndim else x, family)


def _with_their_code(arms: Any, inputs: _Inputs) -> tuple:
    """The arms that an environment gives may be of a user's family too."""
    form, code = fingerprint(jax.tree.map(lambda _: 0, arms)), users_code([arms])
    mark = _NEEDS_CALL if any(map(_needs_call, code)) else None
    return arms, form, [_outputs(x, inputs) for x in code], mark


# How to call each method that is traced alone, by the name of the base class in a higher layer.
_TRACED_ALONE: dict[Any, dict[str, Callable[[Any, _Inputs], Any]]] = {
    "Family": {
        "sample": _sample,
        "sample_sum": lambda it, x: _sample(it, x, "sample_sum", x.t),
        "kl": lambda it, x: _elementwise(it, "kl", x.means, x.others),
        "variance": lambda it, x: _elementwise(it, "variance", x.means),
        "admits": lambda it, x: it.admits(x.means),
    },
    "Question": {
        "answer": lambda it, x: it.answer(x.means),
        "pairs": lambda it, x: it.pairs(x.means > 0),
        "pair_count": lambda it, x: it.pair_count(len(x.means)),
    },
    "Environment": {"at": lambda it, x: _with_their_code(it.at(x.t), x)},
}


def _outputs(record: Any, inputs: _Inputs) -> dict[str, Any]:
    """Of the methods, properties and constants that a user's class gives in place of its bases'."""
    kind, outputs = type(record), dict[str, Any]()
    methods = _TRACED_ALONE.get(_role(kind), {})
    for name in sorted(overridden(kind)):
        with contextlib.suppress(Exception):  # whoever needs the method gets the error
            if name == "conditions":
                outputs[name] = [holds for holds, _, _ in record.conditions()]
            elif name in methods or not callable(getattr(kind, name)):
                value = methods[name](record, inputs) if name in methods else getattr(record, name)
                outputs[name] = (value, name in vars(kind))  # no subclass inherits a promise
    return outputs


def _role_of(kind: type) -> str | None:
    """The name of a record's base class, or "tuple" or "function". None if it holds no code."""
    if issubclass(kind, Record):
        bases = [base.__name__ for base in kind.__mro__ if is_ours(base)]
        return next(name for name in (*_TRACED_ALONE, "Policy", "Record") if name in bases)
    if issubclass(kind, tuple | list):
        return "tuple"
    return "function" if any("__call__" in vars(base) for base in kind.__mro__) else None


_role: Callable[[type], str | None] = functools.lru_cache(maxsize=1024)(_role_of)


def _arms_in(values: Any) -> int:
    """The number that the problems and the settings among these have, or else 1."""
    sizes = [1]
    for x in jax.tree.leaves(values, is_leaf=lambda x: isinstance(x, Record)):
        if isinstance(x, Record):
            sizes += arm_counts(x)
            sizes += [vars(x)["arms"]] if type(vars(x).get("arms")) is int else []
    return max(sizes)


@functools.cache
def _key() -> jax.ShapeDtypeStruct:
    return jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))


def _is_random(leaf: Any) -> bool:
    kinds = (np.uint32, jax.dtypes.prng_key)
    return any(jax.dtypes.issubdtype(getattr(leaf, "dtype", float), kind) for kind in kinds)
