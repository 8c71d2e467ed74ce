"""A live state as plain data, which JSON can hold."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit.core.arguments import require
from jaxbandit.core.arrays import MAX_COUNT
from jaxbandit.core.names import SortedNames, as_names
from jaxbandit.policies.assumptions import reward_families
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.states import in_order_of, label_of, labelled, policy_terms
from jaxbandit.policies.stats import PolicyState, Stats, settled
from jaxbandit.policies.totals import check_range
from jaxbandit.policies.traits import policies_in

# The entries that are no arrays. Each is left out where it would be empty.
_NAMES, _SORTED, _MADE_FOR = "arm names", "arm names were sorted", "made for"


def as_dict(policy: Any, state: Any) -> dict[str, Any]:
    data = {name: _as_lists(_numbers(leaf)) for name, leaf in _named(state).items()}
    names = label_of(state).names or ()
    notes = {
        _NAMES: list(names),
        _SORTED: isinstance(names, SortedNames),
        _MADE_FOR: _terms(policy, state),
    }
    return data | {name: note for name, note in notes.items() if note}


def from_dict(policy: Any, setting: Setting, data: Any) -> Any:
    if not isinstance(data, Mapping):
        raise TypeError(
            f"data must be the dict that state_to_dict gave, got {type(data).__name__}: read JSON "
            "text with json.loads first"
        )
    data, form = dict(data), policy.init(setting)
    names = _names(data.pop(_NAMES, None), data.pop(_SORTED, False), setting)
    _check_terms(data.pop(_MADE_FOR, {}), _terms(policy, form))
    leaves = _named(form)
    for name in sorted(leaves.keys() ^ data.keys()):
        # Earlier releases kept no count of the choices that await a reward.
        if name in data or ".waiting" not in name:
            found = "lacks" if name in leaves else "has an unknown entry"
            raise ValueError(f"the data {found} {name!r}: was it saved by another kind of policy?")
    restored = [_restored(n, data[n], leaf) if n in data else leaf for n, leaf in leaves.items()]
    state = jax.tree.unflatten(jax.tree.structure(form), restored)
    if not isinstance(state, PolicyState) or not isinstance(state.stats, Stats):
        return state
    state = state._replace(stats=settled(state.stats))
    _check_numbers(policy, setting, state)
    if names is None:
        return state
    state = labelled(state, label_of(state)._replace(names=names))
    return in_order_of(setting.names or names, policy, state)


def _terms(policy: Any, state: Any) -> dict[str, str]:
    own = policy_terms(policy)
    return {"policy": own, **dict(label_of(state).setting_terms)} if own else {}


def _check_terms(saved: Any, own: dict[str, str]) -> None:
    require(isinstance(saved, Mapping), f"the data's {_MADE_FOR!r} must be a dict")
    for word, value in saved.items():
        found = own.get(word, "another kind of policy" if word == "policy" else value)
        if found != value:
            raise ValueError(
                f"the state was saved for the {word} {value}, and its memory does not suit {found}:"
                " load it as it was saved, or give update the log"
            )


def _names(saved: Any, were_sorted: bool, setting: Setting) -> tuple[str, ...] | None:
    if saved is None:
        return None
    if np.ndim(saved) != 1 or not len(saved) == len(set(saved)) == setting.arms:
        raise ValueError(
            f"the data's {_NAMES!r} must name each of the setting's {setting.arms} arms once, got "
            f"{saved!r:.60}"
        )
    return as_names(saved, is_written=not were_sorted)


def _check_numbers(policy: Any, setting: Setting, state: PolicyState) -> None:
    """They can show a misfit, even in a state that does not say what it was made for."""
    if not policy._borrows_stats():
        return
    stats, leaves = state.stats, _named(state)
    is_sound = (stats.pulls >= 0).all() and stats.pulls.sum() == stats.t
    require(is_sound, "the data's 'stats.pulls' must not be negative, and must sum to 'stats.t'")
    for family in reward_families(policy, setting):
        check_range(family, stats.pulls, stats.totals, None)
    for name in (name for name in leaves if name.endswith(".own.lap.t")):
        window = next(each.window for each in policies_in(policy) if hasattr(each, "window"))
        lap, held = leaves[name], leaves[name.removesuffix("lap.t") + "recent.t"]
        require(
            lap < window and held in (lap, window),
            f"the state was saved with another window than {window}: it holds {held} rewards",
        )


def _named(state: Any) -> dict[str, Any]:
    paths = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in paths}


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _numbers(leaf: Any) -> np.ndarray:
    return np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)


def _as_lists(array: np.ndarray) -> Any:
    """JSON has no infinity or NaN, so they become text."""
    if np.isfinite(array).all():
        return array.tolist()
    return np.where(np.isfinite(array), array.astype(object), array.astype(str)).tolist()


def _restored(name: str, saved: Any, leaf: Any) -> Any:
    form = _numbers(leaf)
    is_float = jnp.issubdtype(form.dtype, jnp.floating)
    try:
        values = np.asarray(saved, float if is_float else None)
    except (TypeError, ValueError):
        raise ValueError(f"the data's {name!r} must be numbers, got {saved!r:.60}") from None
    if values.shape != form.shape:
        raise ValueError(
            f"the data's {name!r} has shape {values.shape}, but this policy and setting need "
            f"{form.shape}"
        )
    if form.dtype == np.int32 and values.dtype.kind == "i" and (abs(values) > MAX_COUNT).any():
        form = form.astype(np.int64)
    if not is_float:
        message = f"the data's {name!r} must be whole numbers that fit in {form.dtype}"
        require(values.dtype.kind in "biuf", message)
        with np.errstate(invalid="ignore"):
            require(values.astype(form.dtype) == values, message, values)
    array: Any = values.astype(form.dtype)[()]
    return (
        jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf)) if _is_key(leaf) else array
    )
