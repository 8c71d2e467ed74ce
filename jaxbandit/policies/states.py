"""What a live state knows beside its numbers: its arms' names, and what it was made for."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jaxbandit.core.arrays import COUNT, MAX_COUNT, is_traced, namespace
from jaxbandit.core.errors import name_of
from jaxbandit.core.names import Names
from jaxbandit.core.precision import given_digits
from jaxbandit.core.records import Record, is_built_in, numeric_fields
from jaxbandit.policies.assumptions import reward_families
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import PolicyState
from jaxbandit.policies.traits import policies_in

# The built-in policies whose memory is right only for them: their fields that it depends on, and
# what it takes from the setting. Stats suit any policy, and so does the memory of those not listed.
# Saved states hold these words.
_TERMS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "SlidingWindow": (("window",), ()),
    "Discounted": (("discount",), ()),
    "MultinomialThompson": (("bins",), ("range",)),
    "Exp3": (("rate",), ("range",)),
    "TsallisINF": ((), ("range",)),
    "Uniform": ((), ()),
    "KnownGap": ((), ()),
    "KLLUCB": ((), ()),
    "Racing": (("threshold",), ("family", "delta")),
    "ExploreThenCommit": (("pulls_per_arm",), ()),
    "AdaptiveETC": (("sigma",), ("family", "horizon")),
    "SequentialETC": (("gap", "sigma"), ("family", "horizon")),
    "IdentifyThenCommit": (("delta",), ("family", "horizon")),
    "SuccessiveRejects": ((), ("horizon",)),
    "SequentialHalving": ((), ("horizon",)),
}
# These may be part of the way through the arms, in their order.
_IN_TURN = {"ExploreThenCommit", "AdaptiveETC", "SequentialETC", "KnownGap"}
# The fields of built-in memories that hold arms' numbers, and the arrays that are not by arm.
_ARM_NUMBERS = {"arm", "committed", "memory", "inner", "strategy"}
_NOT_BY_ARM = {"reward", "multipliers"}


class Label(NamedTuple):
    names: Names = None
    setting_terms: tuple[tuple[str, str], ...] = ()
    needs_64_bits: bool = False  # `jit` would wrap such counts round without a word


@jax.tree_util.register_pytree_with_keys_class
class LabelledState(PolicyState):
    """The label is part of the tree's structure, so it passes through `jit` and `scan`."""

    label: Label

    @property
    def names(self) -> Names:
        return self.label.names

    def _replace(self, **changes: Any) -> Self:  # type: ignore[misc]
        return labelled(PolicyState(*self)._replace(**changes), self.label)

    def tree_flatten_with_keys(self) -> tuple[list, Label]:
        return [*zip(map(jax.tree_util.GetAttrKey, self._fields), self)], self.label

    @classmethod
    def tree_unflatten(cls, label: Label, fields: Any) -> Self:
        state = cls(*fields)
        state.label = label
        return state


def label_of(state: Any) -> Label:
    return state.label if isinstance(state, LabelledState) else Label()


def labelled(state: Any, label: Label) -> Any:
    """A state of the user's own form has no place for a label."""
    if type(state) not in (PolicyState, LabelledState):
        return state
    if _known_count(getattr(state.stats, "t", None)) > MAX_COUNT:
        label = label._replace(needs_64_bits=True)
    return LabelledState.tree_unflatten(label, state) if any(label) else PolicyState(*state)


def count_dtype(t: Array) -> type:
    """As in a simulation, until the counts come near that limit."""
    return COUNT if _known_count(t) <= MAX_COUNT // 2 else np.int64


def _known_count(t: Array) -> int:
    return 0 if isinstance(t, jax.core.Tracer) or getattr(t, "ndim", None) != 0 else int(t)


def policy_terms(policy: Any) -> str:
    """The policies within this one that have a memory of their own, as text."""
    shown = []
    for name, each in _remembering(policy):
        fields = _TERMS[name][0] if name in _TERMS and _is_as_built(each) else ()
        shown.append(f"{name}({', '.join(f'{n}={_text(getattr(each, n))}' for n in fields)})")
    return " around ".join(shown)


def setting_terms(policy: Any, setting: Setting) -> tuple[tuple[str, str], ...]:
    """What the memory takes from the setting, as far as that is known."""
    words = {word for name, _ in _remembering(policy) for word in _TERMS.get(name, ((), ()))[1]}
    if not words or is_traced(setting):
        return ()
    family = reward_families(policy, setting)[-1]
    values = {"range": family.reward_range, "family": family} | {
        word: getattr(setting, word) for word in ("delta", "horizon")
    }
    known = [word for word in sorted(words) if not is_traced(values[word])]
    return tuple((word, _text(values[word])) for word in known if values[word] is not None)


def in_order_of(names: tuple[str, ...], policy: Any, state: Any) -> Any:
    """The state with its arms in this order, if its own are in another."""
    label = label_of(state)
    if label.names is None or label.names == names:
        return state
    if sorted(label.names) != sorted(names):
        raise ValueError(f"the state is of the arms {label.names}, but the setting has {names}")
    for name, each in _remembering(policy):
        if name in _IN_TURN or not _is_as_built(each):
            raise ValueError(
                f"the state has the arms as {label.names}, and {name}'s memory cannot be put in "
                f"the setting's order, {names}: give the setting the names in the state's order"
            )
    order = np.array([label.names.index(name) for name in names])
    # The last entry is for −1, which stands for no arm.
    numbers = np.append(np.argsort(order), -1)

    def moved(path: tuple, leaf: Array) -> Array:
        field = path[-1].name
        if field in _ARM_NUMBERS:
            return namespace(leaf).asarray(numbers, leaf.dtype)[leaf]
        return leaf[order] if np.ndim(leaf) and field not in _NOT_BY_ARM else leaf

    return labelled(jax.tree.map_with_path(moved, state), label._replace(names=names))


def _remembering(policy: Any) -> Iterator[tuple[str, Any]]:
    for each in policies_in(policy):
        if not _is_as_built(each):
            yield type(each).__name__, each
        elif name := next((c.__name__ for c in type(each).__mro__ if c.__name__ in _TERMS), None):
            yield name, each


def _is_as_built(policy: Any) -> bool:
    """Whether its state has a built-in policy's form."""
    methods = (getattr(type(policy), name, None) for name in ("init", "start"))
    return is_built_in(policy) or all(
        method is not None and method.__module__.startswith("jaxbandit.") for method in methods
    )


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
