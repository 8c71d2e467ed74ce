"""A live state between calls: the order of its arms, what it was made for, and saving it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit.core.arguments import require
from jaxbandit.core.arrays import MAX_COUNT, is_traced, namespace
from jaxbandit.core.errors import name_of
from jaxbandit.core.names import Names, SortedNames, as_names
from jaxbandit.core.precision import given_digits
from jaxbandit.core.records import Record, is_built_in, is_ours, numeric_fields
from jaxbandit.policies.data import check_range, reward_families
from jaxbandit.policies.player import histogram_grid, policies_in
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import Label, PolicyState, Stats, settled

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


# The entries of a saved state that are not arrays. Each is left out where it would be empty.
_NAMES, _SORTED, _MADE_FOR = "arm names", "arm names were sorted", "made for"
_LOW, _HIGH = "stats.histogram.low", "stats.histogram.high"


def state_to_dict(policy: Any, state: Any) -> dict[str, Any]:
    """The state as numbers and lists, for `json.dumps`, with the names of its arms."""
    data = {path: _as_lists(plain_numbers(leaf)) for path, leaf in _leaves_by_path(state).items()}
    names, terms = label_of(state).names or (), made_for(policy, state)
    notes = {_NAMES: list(names), _SORTED: isinstance(names, SortedNames), _MADE_FOR: terms}
    return data | {name: note for name, note in notes.items() if note}


def state_from_dict(policy: Any, setting: Setting, data: Any) -> Any:
    """The state that `state_to_dict` was given, with its arms in the setting's order."""
    if not isinstance(data, Mapping):
        raise TypeError(
            f"data must be the dict that state_to_dict gave, got {type(data).__name__}: read JSON "
            "text with json.loads first"
        )
    data, form = dict(data), policy.init(setting)
    names = _checked_names(data.pop(_NAMES, None), data.pop(_SORTED, False), setting)
    _check_terms(data.pop(_MADE_FOR, {}), made_for(policy, form))
    leaves = _leaves_by_path(form)
    _move_histograms(data, leaves)
    for path in sorted(leaves.keys() ^ data.keys()):
        if ".histogram." in path:
            held = "no histogram, which this policy reads" if path in leaves else "a histogram"
            raise ValueError(
                f"the state was saved with {held}: load it with the bins that it was saved with, "
                "or give update the log"
            )
        # Earlier releases kept no count of the choices that await a reward.
        if path in data or ".waiting" not in path:
            found = "lacks" if path in leaves else "has an unknown entry"
            raise ValueError(f"the data {found} {path!r}: was it saved by another kind of policy?")
    restored = [_restored(n, data[n], leaf) if n in data else leaf for n, leaf in leaves.items()]
    state = jax.tree.unflatten(jax.tree.structure(form), restored)
    if not isinstance(state, PolicyState) or not isinstance(state.stats, Stats):
        return state
    state = state._replace(stats=settled(state.stats))
    if policy.shares_stats:
        _check_numbers(policy, setting, state)
    if names is not None:
        state = labelled(state, label_of(state)._replace(names=names))
    return in_order_of(setting.names, policy, state)


def _move_histograms(data: dict[str, Any], leaves: dict[str, Any]) -> None:
    """Earlier releases saved `MultinomialThompson`'s as its memory, and without the range."""
    for root in [x.removesuffix(_LOW) for x in leaves.keys() - data.keys() if x.endswith(_LOW)]:
        for old in data.keys() - leaves.keys():
            if found := re.fullmatch(
                re.escape(root) + r"memory(\.inner|\.strategy)*\.(value|residue)", old
            ):
                data[f"{root}stats.histogram.sums.{found[2]}"] = data.pop(old)
                data |= {root + end: leaves[root + end] for end in (_LOW, _HIGH)}


def _checked_names(saved: Any, were_sorted: bool, setting: Setting) -> Names:
    if saved is None:
        return None
    if np.ndim(saved) != 1 or not len(saved) == len(set(saved)) == setting.arms:
        raise ValueError(
            f"the data's {_NAMES!r} must name each of the setting's {setting.arms} arms once, got "
            f"{saved!r:.60}"
        )
    return as_names(saved, is_written=not were_sorted)


def _check_terms(saved: Any, own: dict[str, str]) -> None:
    require(isinstance(saved, Mapping), f"the data's {_MADE_FOR!r} must be a dict")
    for term, value in saved.items():
        found = own.get(term, "another kind of policy" if term == "policy" else value)
        if found != value:
            raise ValueError(
                f"the state was saved for the {term} {value}, and its memory does not suit {found}:"
                " load it as it was saved, or give update the log"
            )


def _check_numbers(policy: Any, setting: Setting, state: PolicyState) -> None:
    """They can show a misfit, even in a state that does not say what it was made for."""
    stats, leaves = state.stats, _leaves_by_path(state)
    is_sound = (stats.pulls >= 0).all() and stats.pulls.sum() == stats.t
    require(is_sound, "the data's 'stats.pulls' must not be negative, and must sum to 'stats.t'")
    if grid := histogram_grid(policy, setting.family):
        counts = stats.histogram_on(grid).counts
        require(counts >= 0, "the data's histogram must have no negative count", counts)
    for family in reward_families(policy, setting):
        check_range(family, stats.pulls, stats.totals)
    for path in (path for path in leaves if path.endswith(".own.lap.t")):
        window = next(each.window for each in policies_in(policy) if hasattr(each, "window"))
        lap, held = leaves[path], leaves[path.removesuffix("lap.t") + "recent.t"]
        message = f"the state was saved with another window than {window}: it holds {held} rewards"
        require(lap < window and held in (lap, window), message)


def _leaves_by_path(state: Any) -> dict[str, Any]:
    """In the saved format, stats with a spread have it and their residues under "residues"."""

    def as_saved(part: Any) -> Any:
        if not isinstance(part, Stats) or part.spread is None:
            return part
        both = {"residues": part.residues, "spread": part.spread}
        return part._replace(residues=both, spread=None)  # type: ignore[arg-type]

    state = jax.tree.map(as_saved, state, is_leaf=lambda part: isinstance(part, Stats))
    paths = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in paths}


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def plain_numbers(leaf: Any) -> np.ndarray:
    return np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)


def _as_lists(array: np.ndarray) -> Any:
    """JSON has no infinity or NaN, so they become text."""
    if np.isfinite(array).all():
        return array.tolist()
    return np.where(np.isfinite(array), array.astype(object), array.astype(str)).tolist()


def _restored(path: str, saved: Any, leaf: Any) -> Any:
    form, title = plain_numbers(leaf), f"the data's {path!r}"
    is_float = jnp.issubdtype(form.dtype, jnp.floating)
    try:
        values = np.asarray(saved, float if is_float else None)
    except (TypeError, ValueError):
        raise ValueError(f"{title} must be numbers, got {saved!r:.60}") from None
    message = f"{title} has shape {values.shape}, but this policy and setting need {form.shape}"
    require(values.shape == form.shape, message)
    if form.dtype == np.int32 and values.dtype.kind == "i" and (abs(values) > MAX_COUNT).any():
        form = form.astype(np.int64)
    if not is_float:
        message = f"{title} must be whole numbers that fit in {form.dtype}"
        require(values.dtype.kind in "biuf", message)
        with np.errstate(invalid="ignore"):
            require(values.astype(form.dtype) == values, message, values)
    array: Any = values.astype(form.dtype)[()]
    if _is_key(leaf):
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf))
    return array
