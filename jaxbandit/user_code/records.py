"""What a record gives to a fingerprint. Users' stores rest on it, so it never changes.

A built-in class may move, and may gain fields: one that `_FIRST_FIELDS` does not list counts only
away from its default. A built-in whose results are corrected defines `_key_revision()`, which
returns a number above 0 for the arguments that were wrong.
"""

import copy
import copyreg
import dataclasses
import functools
import inspect
from typing import Any

import jax
import numpy as np

from jaxbandit.core.arrays import is_traced
from jaxbandit.core.records import R, Record
from jaxbandit.user_code.origin import is_ours

# Never add to this. Subclasses inherit their bases' entries.
_FIRST_FIELDS = {
    "Family": ("means",),
    "Gaussian": ("sigma",),
    "Setting": ("arms", "family", "horizon", "delta", "tolerance"),
    "Policy": ("family",),
    "ExploreThenCommit": ("pulls_per_arm",),
    "AdaptiveETC": ("sigma",),
    "SequentialETC": ("gap", "sigma"),
    "EpsilonGreedy": ("epsilon",),
    "Softmax": ("temperature",),
    "Thompson": ("alpha", "beta"),
    "UCB": ("sigma",),
    "MOSS": ("sigma",),
    "KLUCB": ("level", "c"),
    "KnownGap": ("best_mean", "gap"),
    "Potential": ("best_mean", "epsilon", "potential"),
    "IdentifyThenCommit": ("strategy", "delta"),
    "Strategy": ("sampling", "stopping", "recommendation", "threshold"),
    "TopTwo": ("variant", "beta"),
    "TrackAndStop": ("exploration", "tracking"),
    "BestChallenger": ("exploration",),
    "LikelihoodStopping": ("threshold",),
    "ConfidenceStopping": ("threshold",),
}
# Labels change no number.
_LABELS = {"names"}


def record_parts(record: Record) -> tuple:
    """The layout is that of `__reduce_ex__`, as for any other object."""
    kind, record = type(record), without_later_defaults(record)
    state = {name: value for name, value in vars(record).items() if _counts(record, name)}
    return ("object", kind, copyreg.__newobj__, (kind,), state, [], [])  # type: ignore[attr-defined]


def without_later_defaults(record: R) -> R:
    """A later numeric field that holds its default leaves the tree."""
    kind: Any = type(record)
    defaults, changes, gone = _later_defaults(kind), {}, set()
    for name in record._leaf_names:
        value = vars(record)[name]
        if name in defaults and _holds(value, defaults[name]):
            changes[name] = defaults[name]
            gone.add(name)
        elif isinstance(value, Record) and (inner := without_later_defaults(value)) is not value:
            changes[name] = inner
    if not changes:
        return record
    record = copy.copy(record)
    vars(record).update(changes, _leaf_names=tuple(n for n in record._leaf_names if n not in gone))
    return record


@functools.lru_cache(maxsize=256)
def _first(cls: Any) -> tuple[str, ...]:
    """The fields that always count: the user's own, and the first ones of the built-ins."""
    names: list[str] = []
    for base in reversed(cls.__mro__):
        if is_ours(base.__module__):
            names += _FIRST_FIELDS.get(base.__name__, ())
        elif "__dataclass_fields__" in vars(base):
            names += inspect.get_annotations(base)
    return tuple(name for name in dict.fromkeys(names) if name in cls.__dataclass_fields__)


@functools.lru_cache(maxsize=256)
def _later_defaults(cls: Any) -> dict[str, Any]:
    return {f.name: f.default for f in dataclasses.fields(cls) if f.name not in _first(cls)}


def _counts(record: Record, name: str) -> bool:
    kind: Any = type(record)
    if name in ("_leaf_names", *_first(kind), *record._leaf_names):
        return True
    defaults = _later_defaults(kind)
    return name in defaults and name not in _LABELS and vars(record)[name] != defaults[name]


def _holds(value: Any, default: Any) -> bool:
    if isinstance(value, Record):
        leaves, forms = zip(*map(jax.tree.flatten, (value, default)))
        return forms[0] == forms[1] and all(map(_holds, *leaves))
    return (
        isinstance(default, int | float | np.ndarray)
        and hasattr(value, "dtype")
        and not is_traced(value)
        and np.array_equal(value, np.asarray(default).astype(value.dtype))
    )
