"""Saving a live state as plain data, which JSON can hold, and loading it again."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit.core.arguments import require
from jaxbandit.core.arrays import MAX_COUNT
from jaxbandit.core.names import Names, SortedNames, as_names
from jaxbandit.policies.data import check_range, reward_families
from jaxbandit.policies.labels import in_order_of, label_of, labelled, made_for
from jaxbandit.policies.player import policies_in
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import PolicyState, Stats, settled

# The entries of a saved state that are not arrays. Each is left out where it would be empty.
_NAMES, _SORTED, _MADE_FOR = "arm names", "arm names were sorted", "made for"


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
    for path in sorted(leaves.keys() ^ data.keys()):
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
