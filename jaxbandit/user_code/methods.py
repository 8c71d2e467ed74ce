"""Finding the user's code among a call's arguments, and tracing it."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbandit.core.arrays import COUNT, float_dtype
from jaxbandit.core.records import R, Record, map_fields, numeric_fields
from jaxbandit.user_code.fingerprint import fingerprint
from jaxbandit.user_code.origin import is_ours, library_name
from jaxbandit.user_code.traces import Trace, trace_of


class _Inputs(NamedTuple):
    """For the methods that are traced alone."""

    means: Array
    others: Array
    t: Array
    key: Array | None


def users_code(values: Iterable) -> list:
    """The records of users' classes, and the functions, in these values and inside them."""
    found: list = []
    for value in values:
        kind: Any = type(value)
        if not (role := _role(kind)):
            continue
        if role == "record":
            found += [] if is_ours(kind.__module__) else [value]
            inner = users_code([x for name, x in vars(value).items() if name != "_leaf_names"])
            # The functions in a family's fields are in the traces of its methods.
            found += [x for x in inner if isinstance(x, Record) or not _methods_of(kind)]
        elif role == "tuple":
            found += users_code(value)
        elif not library_name(value):
            found.append(value)
    return found


def trace_of_code(code: list, arms: int, call: Callable, *arguments: Any) -> Trace:
    """Of the `users_code` that `call(*arguments)` runs.

    A family, a question or an environment takes only arrays, so its methods are traced alone, and
    the solver or the policy around them is not. Other code is traced as the call uses it.
    """
    records, calls = [one_instance(x, arms) for x in code if isinstance(x, Record)], is_called(code)
    means = jax.ShapeDtypeStruct((arms,), float_dtype())
    # A call that is given no random bits, such as a solver's, draws no reward.
    key = _key() if any(map(_is_random, jax.tree.leaves(arguments))) else None

    def run(records: list, inputs: _Inputs, arguments: tuple) -> tuple:
        return [_outputs(x, inputs) for x in records], call(*arguments) if calls else None

    inputs = _Inputs(means, means, COUNT(0), key)
    return trace_of(run, records, inputs, arguments if calls else ())


def is_called(code: list) -> bool:
    """Whether some of this code can be traced only as a call uses it."""
    return not all(_methods_of(type(x)) for x in code)


def one_instance(record: R, arms: int) -> R:
    """As shapes, and without batch axes."""
    return map_fields(lambda _, x, by_arm: jax.ShapeDtypeStruct((arms,) * by_arm, x.dtype), record)


def arms_of(values: Any) -> int:
    """The number that the problems and the settings among these have, or else 1."""
    sizes = [1]
    for x in jax.tree.leaves(values, is_leaf=lambda x: isinstance(x, Record)):
        if isinstance(x, Record):
            sizes += (y.shape[-1] for _, y, by_arm in numeric_fields(x) if by_arm and y.ndim)
            sizes += [vars(x)["arms"]] if type(vars(x).get("arms")) is int else []
    return max(sizes)


def _outputs(record: Any, inputs: _Inputs) -> dict[str, Any]:
    """Of the methods, properties and constants that a user's class gives in place of its bases'."""
    kind = type(record)
    ways: dict[str, list[Callable]] = _methods_of(kind)(record, inputs) if _methods_of(kind) else {}
    ways["conditions"] = [lambda: [holds for holds, _, _ in record.conditions()]]
    outputs: dict[str, Any] = {}
    for name in _overridden(kind):
        is_method = callable(getattr(kind, name))
        for way in ways.get(name, [] if is_method else [functools.partial(getattr, record, name)]):
            with contextlib.suppress(Exception):  # whoever needs the method gets the error
                outputs[name] = (way(), name in vars(kind))  # no subclass inherits a promise
                break
    return outputs


def _family(family: Any, x: _Inputs) -> dict[str, list[Callable]]:
    """A formula may take only all the arms, as policies give them, or only one, as solvers do."""

    def arm() -> Any:
        return map_fields(lambda _, y, by_arm: y[..., 0] if by_arm and y.ndim else y, family)

    return {
        "sample": [] if family.means is None or x.key is None else [lambda: arm().sample(x.key)],
        "kl": [lambda: family.kl(x.means, x.others), lambda: arm().kl(x.means[0], x.others[0])],
        "variance": [lambda: family.variance(x.means), lambda: arm().variance(x.means[0])],
        "admits": [lambda: family.admits(x.means)],
    }


def _question(question: Any, x: _Inputs) -> dict[str, list[Callable]]:
    return {
        "answer": [lambda: question.answer(x.means)],
        "pairs": [lambda: question.pairs(x.means > 0)],
        "pair_count": [lambda: question.pair_count(len(x.means))],
    }


def _environment(problem: Any, x: _Inputs) -> dict[str, list[Callable]]:
    def at() -> tuple:
        arms = problem.at(x.t)
        form = fingerprint(jax.tree.map(lambda _: 0, arms))
        return arms, form, [_outputs(each, x) for each in users_code([arms])]

    return {"at": [at]}


_METHODS = {"Family": _family, "Question": _question, "Environment": _environment}


def _methods_of(kind: type) -> Any:
    names = (base.__name__ for base in kind.__mro__ if is_ours(base.__module__))
    return next((_METHODS[name] for name in names if name in _METHODS), None)


def _overridden(kind: type) -> list[str]:
    ours, theirs = set[str](), set[str]()
    for base in kind.__mro__:
        (ours if is_ours(base.__module__) else theirs).update(vars(base))
    return sorted(name for name in ours & theirs if not name.startswith("__"))


@functools.cache
def _key() -> jax.ShapeDtypeStruct:
    return jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))


def _is_random(leaf: Any) -> bool:
    kinds = (np.uint32, jax.dtypes.prng_key)
    return any(jax.dtypes.issubdtype(getattr(leaf, "dtype", float), kind) for kind in kinds)


@functools.lru_cache(maxsize=1024)
def _role(kind: type) -> str | None:
    if issubclass(kind, Record):
        return "record"
    if issubclass(kind, tuple | list):
        return "tuple"
    return "function" if any("__call__" in vars(base) for base in kind.__mro__) else None
