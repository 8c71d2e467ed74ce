"""The problem, the policies, the question and the delay: each one object, or one for each cell."""

import collections
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from jaxbandit.core.records import Record
from jaxbandit.sweeps.grid import Axis, make_axis


def is_function(source: Any) -> bool:
    """A class is not one: called, it would quietly take any axis named like one of its fields."""
    return callable(source) and not isinstance(source, Record | type)


def receives(source: Any, axis: str, *, by_name: bool = False) -> bool:
    parameters = inspect.signature(source).parameters.values() if is_function(source) else ()
    return any(x.name == axis or (x.kind is x.VAR_KEYWORD and not by_name) for x in parameters)


def labelled_policies(policies: Any) -> tuple[Axis, list]:
    if not isinstance(policies, Mapping):
        listed = list(policies) if isinstance(policies, list | tuple) else [policies]
        names = [getattr(policy, "__name__", type(policy).__name__) for policy in listed]
        uses = collections.Counter(names)
        labels = [
            name if uses[name] == 1 or callable(policy) else repr(policy)
            for name, policy in zip(names, listed)
        ]
        return make_axis("policy", labels), listed
    return make_axis("policy", list(policies)), list(policies.values())


def labels_and_source(name: str, given: Any) -> tuple[Any, Any]:
    """For an argument that may hold objects: the values of its own axis, if any, and its source.

    The source is None where those values are the argument's.
    """
    if callable(given) or isinstance(given, Record):
        return None, given
    if isinstance(given, Mapping):
        return list(given), _lookup(name, given)
    if isinstance(given, list | tuple) and any(isinstance(x, Record | type) for x in given):
        labels = list(map(repr, given))
        return labels, _lookup(name, dict(zip(labels, given)))
    return given, None


def function_of(axes: list[str], make: Callable[[Mapping[str, Any]], Any]) -> Callable[..., Any]:
    """A function that names these axes, and gives `make` their values."""

    def in_cell(**cell: Any) -> Any:
        return make(cell)

    # `sweep` reads only the names, and only this kind of parameter may be called `lambda`.
    named = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in axes]
    in_cell.__signature__ = inspect.Signature(named)  # type: ignore[attr-defined]
    return in_cell


def _lookup(name: str, by_label: Mapping) -> Callable[..., Any]:
    return function_of([name], lambda cell: by_label[cell[name]])
