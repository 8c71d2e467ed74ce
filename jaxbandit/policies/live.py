"""What surrounds the live calls of any policy: float64, named arms, and saving a state."""

import functools
import inspect
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit.core.arguments import require
from jaxbandit.core.arrays import MAX_COUNT, float_dtype, is_traced, namespace
from jaxbandit.core.errors import name_of
from jaxbandit.core.names import Names, SortedNames, as_names, names_of
from jaxbandit.core.platforms import is_tracing
from jaxbandit.core.precision import given_digits, in_float64, using_float64
from jaxbandit.core.records import Record, is_built_in, numeric_fields
from jaxbandit.policies.data import check_range, count_dtype, known_count, reward_families
from jaxbandit.policies.player import as_seen, assumed_families, policies_in
from jaxbandit.policies.setting import Setting, with_names
from jaxbandit.policies.stats import Label, PolicyState, Stats, check_state
from jaxbandit.solvers.questions import check_question_under

C = TypeVar("C", bound=type)

_MAKING = ("init", "from_totals", "state_from_dict")
# The library's own methods of these names are compiled: they take NumPy arrays and any setting.
_COMPILED = ("select", "update", "should_stop", "evidence")
_LIVE = (*_MAKING, *_COMPILED, "probabilities", "recommend", "answer")
_HOOKS = ("start", "choose", "learn", "index", "weights", "log_weights")
_ASSUMING = (*_HOOKS, "init", "select", "update", "recommend")

# Within `as_written(True)`, live calls keep JAX's precision and copy no state, for checks of code.
as_written = jax.make_user_context(False)
# Each record with all its digits, since a call may come for every reward.
_in_float64: weakref.WeakKeyDictionary[Record, Record] = weakref.WeakKeyDictionary()


def with_live_calls(cls: C) -> C:
    """Decorate a policy's methods, so that a direct call of one works as the docs promise.

    It sees the assumed family. A live call also runs in float64, and matches the arms by name.
    """
    for name in (*_LIVE, *_HOOKS):
        method = inspect.getattr_static(cls, name, None)
        if inspect.isfunction(method) and not hasattr(method, "is_prepared"):
            setattr(cls, name, _prepared(method, name))
    return cls


def _prepared(method: Callable, name: str) -> Callable:
    is_compiled = name in _COMPILED and method.__module__.startswith("jaxbandit.")

    def assuming(policy: Any, /, *args: Any, **options: Any) -> Any:
        def seen(value: Any) -> Any:
            is_unseen = isinstance(value, Setting) and value.family is not policy.family
            return as_seen(policy, value)[1] if is_unseen else value

        if policy.family is None or is_compiled or name not in _ASSUMING:
            return method(policy, *args, **options)
        return method(policy, *map(seen, args), **{k: seen(x) for k, x in options.items()})

    @functools.wraps(method)
    def call(policy: Any, /, *args: Any, **options: Any) -> Any:
        if getattr(type(policy), name, None) is not call:  # from an override, through super()
            return method(policy, *args, **options)
        if name in _HOOKS:
            return assuming(policy, *args, **options)
        return _live_call(assuming, name, is_compiled, policy, args, options)

    vars(call)["is_prepared"] = True
    return call


def _live_call(
    method: Callable, name: str, takes_numpy: bool, policy: Any, args: tuple, options: dict
) -> Any:
    leading = ("setting",) if name in _MAKING else ("setting", "state")
    args += tuple(options.pop(key) for key in leading[len(args) :] if key in options)
    if len(args) < len(leading) or not isinstance(args[0], Setting):
        return method(policy, *args, **options)
    setting, states, rest = args[0], args[1 : len(leading)], args[len(leading) :]
    if states:
        if policy.shares_stats:
            check_state(states[0], setting)
        setting = with_names(setting, _label_of(states[0]).names)
        state = _in_order_of(setting.names, policy, states[0])
        label, states = _label_of(state)._replace(names=setting.names), (_labelled(state, Label()),)
    else:
        records = (x for each in policies_in(policy) for x in (each, each.family) if x is not None)
        setting = with_names(setting, next(filter(None, map(names_of, records)), None))
        label = Label(setting.names, _setting_terms(policy, setting))
    for family in assumed_families(policy) if setting.question is not None else ():
        check_question_under(family, setting.question)
    if label.needs_64_bits and float_dtype() != np.float64 and is_tracing():
        raise ValueError(
            f"the state counts more than {MAX_COUNT} rewards, which a traced call holds only "
            "with jax_enable_x64"
        )
    result = _precisely(method, (policy, setting), states, rest, options, takes_numpy)
    is_pair = name == "select" and type(result) is tuple and len(result) == 2
    state = result[1] if is_pair else result
    if type(state) is PolicyState:
        label = state.label if name in _MAKING and any(state.label) else label
        is_large = label.needs_64_bits or known_count(getattr(state.stats, "t", None)) > MAX_COUNT
        state = _labelled(state, label._replace(needs_64_bits=is_large))
    return (result[0], state) if is_pair else state


def on_live_stats(function: Callable) -> Callable:
    """Run a function of a setting and stats in float64, as a live call is."""
    names = list(inspect.signature(function).parameters)
    place = names.index("stats")

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        args += tuple(options.pop(name) for name in names[len(args) : place + 1] if name in options)
        records, states, rest = args[:place], args[place : place + 1], args[place + 1 :]
        return _precisely(function, records, states, rest, options, False)

    return call


def _precisely(
    function: Callable, records: tuple, states: tuple, rest: tuple, options: dict, takes_numpy: bool
) -> Any:
    """Unless JAX itself is set to float64, it would round the results, so they are NumPy's."""
    if as_written.value:
        return function(*records, *states, *rest, **options)
    if is_tracing():
        return function(*records, *jax.tree.map(_for_jax, states), *rest, **options)
    is_set = float_dtype() == np.float64
    with using_float64():
        for record in records:
            if record not in _in_float64:
                _in_float64[record] = in_float64(record)
        states = tuple(map(_widened, states))
        states = states if takes_numpy else jax.tree.map(_for_jax, states)
        result = function(*(_in_float64[x] for x in records), *states, *rest, **options)
        if is_set:
            return jax.tree.map(_for_jax, _widened(result))
    return _widened(jax.tree.map(_for_numpy, result))


def stats_in(state: Any) -> Stats | None:
    stats = state if isinstance(state, Stats) else getattr(state, "stats", None)
    return stats if isinstance(stats, Stats) else None


def _widened(state: Any) -> Any:
    """In float64, and in int64 too once its counts are large."""
    stats = stats_in(state)
    wider: dict = {np.dtype(np.float32): np.float64}
    if stats is not None and count_dtype(stats.t) is np.int64:
        wider[np.dtype(np.int32)] = np.int64
    if not any(getattr(leaf, "dtype", None) in wider for leaf in jax.tree.leaves(state)):
        return state

    def widened(part: Any) -> Any:
        if isinstance(part, Stats):
            wide = jax.tree.map(widened, part)
            return _settled(wide) if getattr(part.totals, "dtype", None) == np.float32 else wide
        if isinstance(part, jax.core.Tracer) or getattr(part, "dtype", None) not in wider:
            return part
        return np.asarray(part, wider[part.dtype])[()]

    return jax.tree.map(widened, state, is_leaf=lambda part: isinstance(part, Stats))


def _settled(stats: Stats) -> Stats:
    """Totals that were float32 take in their residues. Smaller residues are float64's own."""
    if stats.residues is None:
        return stats
    moved = np.where(abs(stats.residues) > 1e-14 * abs(stats.totals), stats.residues, 0)
    return stats._replace(totals=stats.totals + moved, residues=stats.residues - moved)


def _for_jax(leaf: Any) -> Any:
    return jnp.asarray(leaf) if isinstance(leaf, np.ndarray | np.generic) else leaf


def _for_numpy(leaf: Any) -> Any:
    """NumPy has no keys."""
    is_plain = isinstance(leaf, jax.Array) and isinstance(leaf.dtype, np.dtype)
    return np.asarray(leaf)[()] if is_plain and not isinstance(leaf, jax.core.Tracer) else leaf


def _label_of(state: Any) -> Label:
    return state.label if type(state) is PolicyState else Label()


def _labelled(state: Any, label: Label) -> Any:
    """A state of the user's own form has no place for a label."""
    return PolicyState.tree_unflatten(label, state) if type(state) is PolicyState else state


class _Memory(NamedTuple):
    """One that is right only for the kind of policy that made it."""

    kind: str
    policy: Any
    terms: tuple[str, ...]
    can_be_reordered: bool


def _memories(policy: Any) -> Iterator[_Memory]:
    for each in policies_in(policy):
        cls = type(each)
        makers = (getattr(cls, name, None) for name in ("init", "start"))
        if not is_built_in(each) and not all(
            getattr(maker, "__module__", "").startswith("jaxbandit.") for maker in makers
        ):
            yield _Memory(cls.__name__, each, vars(cls).get("memory_terms") or (), False)
        elif each.memory_terms is not None:
            kind = next(base.__name__ for base in cls.__mro__ if "memory_terms" in vars(base))
            yield _Memory(kind, each, each.memory_terms, not getattr(each, "goes_in_turn", False))


def _in_order_of(names: Names, policy: Any, state: Any) -> Any:
    """The state with its arms in this order, if its own are in another."""
    label = _label_of(state)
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
        """The fields of built-in memories hold arms' numbers, or arrays by arm, or neither."""
        field = path[-1].name
        if field in ("arm", "committed", "memory", "inner", "strategy"):
            return namespace(leaf).asarray(numbers, leaf.dtype)[leaf]
        return leaf[order] if np.ndim(leaf) and field not in ("reward", "multipliers") else leaf

    return _labelled(jax.tree.map_with_path(moved, state), label._replace(names=names))


def _setting_terms(policy: Any, setting: Setting) -> tuple[tuple[str, str], ...]:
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


# The `memory_terms` that are not fields.
_OF_SETTING = ("setting.delta", "family", "horizon", "range")
# The entries of a saved state that are not arrays. Each is left out where it would be empty.
_NAMES, _SORTED, _MADE_FOR = "arm names", "arm names were sorted", "made for"


def _made_for(policy: Any, state: Any) -> dict[str, str]:
    """Saved states hold this text, so it must not change."""
    shown = []
    for kind, each, terms, _ in _memories(policy):
        fields = (f"{x}={_text(getattr(each, x))}" for x in terms if x not in _OF_SETTING)
        shown.append(f"{kind}({', '.join(fields)})")
    return (
        {"policy": " around ".join(shown), **dict(_label_of(state).setting_terms)} if shown else {}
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


def state_to_dict(policy: Any, state: Any) -> dict[str, Any]:
    """The state as numbers and lists, for `json.dumps`, with the names of its arms."""
    data = {}
    for path, leaf in _leaves_by_path(state).items():
        array = plain_numbers(leaf)
        # JSON has no infinity or NaN, so they become text.
        data[path] = np.where(np.isfinite(array), array.astype(object), array.astype(str)).tolist()
    names, terms = _label_of(state).names or (), _made_for(policy, state)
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
    names, were_sorted = data.pop(_NAMES, None), data.pop(_SORTED, False)
    if names is not None and not (
        np.ndim(names) == 1 and len(names) == len({*names}) == setting.arms
    ):
        raise ValueError(
            f"the data's {_NAMES!r} must name each of the setting's {setting.arms} arms once, got "
            f"{names!r:.60}"
        )
    saved, own = data.pop(_MADE_FOR, {}), _made_for(policy, form)
    require(isinstance(saved, Mapping), f"the data's {_MADE_FOR!r} must be a dict")
    for term, value in saved.items():
        found = own.get(term, "another kind of policy" if term == "policy" else value)
        if found != value:
            raise ValueError(
                f"the state was saved for the {term} {value}, and its memory does not suit {found}:"
                " load it as it was saved, or give update the log"
            )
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
    state = state._replace(stats=_settled(state.stats))
    if policy.shares_stats:
        _check_numbers(policy, setting, state)
    if names is not None:
        names = as_names(names, is_written=not were_sorted)
        state = _labelled(state, _label_of(state)._replace(names=names))
    return _in_order_of(setting.names, policy, state)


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
