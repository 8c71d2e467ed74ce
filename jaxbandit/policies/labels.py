"""What a live state knows beside its numbers: its arms' names, and what its memory was made for."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit.core.arguments import require
from jaxbandit.core.arrays import is_traced, namespace
from jaxbandit.core.errors import name_of
from jaxbandit.core.names import Names
from jaxbandit.core.precision import given_digits
from jaxbandit.core.records import Record, is_built_in, numeric_fields
from jaxbandit.policies.data import reward_families
from jaxbandit.policies.player import policies_in
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import Label, PolicyState
from jaxbandit.user_code.digests import is_ours

# The `memory_terms` that are not fields.
_OF_SETTING = ("setting.delta", "family", "horizon", "range")
# The fields of built-in memories that hold arms' numbers, and the arrays that are not by arm.
_ARM_NUMBERS = {"arm", "committed", "memory", "inner", "strategy"}
_NOT_BY_ARM = {"reward", "multipliers"}


def label_of(state: Any) -> Label:
    return state.label if type(state) is PolicyState else Label()


def labelled(state: Any, label: Label) -> Any:
    """A state of the user's own form has no place for a label."""
    return PolicyState.tree_unflatten(label, state) if type(state) is PolicyState else state


class _Memory(NamedTuple):
    """A memory that is right only for the kind of policy that made it."""

    kind: str
    policy: Any
    terms: tuple[str, ...]
    can_be_reordered: bool


def _memories(policy: Any) -> Iterator[_Memory]:
    for each in policies_in(policy):
        cls = type(each)
        makers = (getattr(cls, name, None) for name in ("init", "start"))
        if not is_built_in(each) and not all(map(is_ours, makers)):  # its form is unknown
            yield _Memory(cls.__name__, each, vars(cls).get("memory_terms") or (), False)
        elif each.memory_terms is not None:
            kind = next(base.__name__ for base in cls.__mro__ if "memory_terms" in vars(base))
            is_round_robin = getattr(each, "_is_round_robin", False)
            yield _Memory(kind, each, each.memory_terms, can_be_reordered=not is_round_robin)


def in_order_of(names: Names, policy: Any, state: Any) -> Any:
    """The state with its arms in this order, if its own are in another."""
    label = label_of(state)
    if names is None or label.names in (None, names):
        return state
    own = label.names or ()
    require(set(own) == set(names), f"the state is of the arms {own}, but the setting has {names}")
    for memory in _memories(policy):
        if not memory.can_be_reordered:
            raise ValueError(
                f"the state has the arms as {own}, and {memory.kind}'s memory cannot be put in "
                f"the setting's order, {names}: give the setting the names in the state's order"
            )
    order = np.array([own.index(name) for name in names])
    numbers = np.append(np.argsort(order), -1)  # the last is for −1, which stands for no arm

    def moved(path: tuple, leaf: Any) -> Any:
        field = path[-1].name
        if field in _ARM_NUMBERS:
            return namespace(leaf).asarray(numbers, leaf.dtype)[leaf]
        return leaf[order] if np.ndim(leaf) and field not in _NOT_BY_ARM else leaf

    return labelled(jax.tree.map_with_path(moved, state), label._replace(names=names))


def setting_terms(policy: Any, setting: Setting) -> tuple[tuple[str, str], ...]:
    """What the memories take from the setting, as far as that is known."""
    terms = {term for memory in _memories(policy) for term in memory.terms}
    if not terms or is_traced(setting):
        return ()
    family = reward_families(policy, setting)[-1]
    values = setting.delta, family, setting.horizon, family.reward_range
    return tuple(
        (term.removeprefix("setting."), _text(value))
        for term, value in zip(_OF_SETTING, values)
        if term in terms and value is not None and not is_traced(value)
    )


def made_for(policy: Any, state: Any) -> dict[str, str]:
    """The `memory_terms` and their values. Saved states hold this text, so it must not change."""
    shown = []
    for kind, each, terms, _ in _memories(policy):
        fields = (f"{x}={_text(getattr(each, x))}" for x in terms if x not in _OF_SETTING)
        shown.append(f"{kind}({', '.join(fields)})")
    if not shown:
        return {}
    return {"policy": " around ".join(shown), **dict(label_of(state).setting_terms)}


def _text(value: Any) -> str:
    if isinstance(value, Record):
        fields = (f"{n}={_text(np.unique(given_digits(x)))}" for n, x, _ in numeric_fields(value))
        return f"{type(value).__name__}({', '.join(fields)})"
    if value is None or isinstance(value, str):
        return str(value)
    if isinstance(value, tuple):
        return f"[{', '.join(map(_text, value))}]"
    if callable(value):
        return name_of(value)
    return " ".join(f"{number:.15g}" for number in given_digits(value).flat)
