"""The labels that come with a dict, a Series or a frame, and the names that they give arms."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from jaxbandit.core.arguments import broadcast_named, is_table, real_array, suggestion
from jaxbandit.core.arrays import AnyArray, namespace

Names = tuple[str, ...] | None
ARM = "arm"  # the name of an axis that runs over the arms


class SortedNames(tuple[str, ...]):
    """Names whose order may be only that of the alphabet, so the first is no more than that."""


def names_of(record: Any) -> Names:
    """A user's own field called `names` is left alone."""
    return None if "names" in record.__dataclass_fields__ else vars(record).get("names")


def labels_of(table: Any) -> tuple:
    """A dict's keys, a Series' index or a frame's columns. pandas' default numbers are none."""
    keys: Any = table.keys() if hasattr(table, "keys") else ()
    is_default = type(keys).__name__ == "RangeIndex" and (keys.start, keys.step) == (0, 1)
    return () if is_default else tuple(keys)


def are_arm_numbers(labels: Sequence) -> bool:
    is_whole = all(type(label) is int or isinstance(label, np.integer) for label in labels)
    return is_whole and sorted(labels) == list(range(len(labels)))


def as_names(labels: Sequence, *, is_written: bool) -> tuple[str, ...]:
    """A list or a dict is in the order that the user wrote. pandas and NumPy sort their groups."""
    names = _text(labels)
    if is_written or names == _text(range(len(names))):
        return names
    is_rising = all(isinstance(x, Real) for x in labels) and list(labels) == sorted(labels)
    return SortedNames(names) if is_rising or list(names) == sorted(names) else names


def arm_number(title: str, name: str, names: Names) -> int:
    if names is None:
        raise ValueError(
            f"{title} is {name!r}, but the arms have no names: give its number, or name them, as "
            f"in Setting([{name!r}, ...], family) or Bernoulli({{{name!r}: 0.5, ...}})"
        )
    if name not in names:
        raise ValueError(f"{title} is {name!r}, which is no arm's name{suggestion(name, names)}")
    return names.index(name)


def in_order(
    title: str, table: Any, order: Sequence, *, key: Callable = str, fill: float | None = None
) -> AnyArray:
    """Labelled values, with their last axis in this order of labels, which `key` compares.

    Labels that differ from those are refused, unless some are only missing and there is a `fill`.
    """
    labels = labels_of(table)
    own, wanted = [*map(key, labels)], [*map(key, order)]
    if key is str and set(own) != set(wanted) and are_arm_numbers(labels):
        wanted = [*map(str, range(len(order)))]
    places = {label: place for place, label in enumerate(own)}
    repeats = own != wanted and (len(places) < len(own) or len(set(wanted)) < len(wanted))
    if repeats or places.keys() - set(wanted) or (fill is None and len(own) != len(wanted)):
        what = "arms" if key is str else "values"
        raise ValueError(
            f"{title} must name the {what} {_text(order)}, each once, got {_text(labels)}"
        )
    values = _stacked(title, table) if isinstance(table, Mapping) else np.asarray(table)
    if own == wanted:
        return values
    found = np.array([places.get(label, -1) for label in wanted])
    chosen = values[..., found]
    return chosen if fill is None else namespace(values).where(found < 0, fill, chosen)


def labelled_parts(value: Any) -> Iterator[Any]:
    """The value if it has labels, or else those in its lists that have."""
    if isinstance(value, list | tuple):
        for item in value:
            if type(item) not in (float, int):
                yield from labelled_parts(item)
    elif labels_of(value):
        yield value


def map_labelled(function: Callable[[Any], AnyArray], value: Any) -> Any:
    """Apply a function to each of the `labelled_parts`."""
    if isinstance(value, list | tuple):
        return [map_labelled(function, item) for item in value]
    return function(value) if labels_of(value) else value


def labelled_rows(table: Any) -> tuple[Names, Any]:
    """The arms' names, and what each arm holds."""
    if not hasattr(table, "keys"):
        return None, table
    labels = labels_of(table)
    if labels and are_arm_numbers(labels):
        return _text(sorted(labels)), [table[arm] for arm in sorted(labels)]
    return names_in(table), [row for _, row in table.items()]


def take_names(record: Any) -> None:
    """Name a new record's arms after its first per-arm field that has labels, if they have none.

    Its other fields are put in that order.
    """
    names = names_of(record)
    for name, title in _per_arm_fields(record).items():
        value = getattr(record, name)
        if isinstance(value, Mapping) and not value:
            raise ValueError(f"{title} must name the arms, got none")
        if own := _first_names(value):
            names = names or own
            if not (is_table(value) and own == names):  # a frame's shape may yet earn a warning
                vars(record)[name] = _arranged(title, value, names)
    if names and "names" not in record.__dataclass_fields__:
        vars(record)["names"] = names


def in_own_order(record: Any, changes: dict[str, Any]) -> dict[str, Any]:
    """A record's new values, in the order of its named arms, unless they are for other arms."""
    names, fields = names_of(record), _per_arm_fields(record)
    given = {n: own for n in fields if n in changes and (own := _first_names(changes[n]))}
    if not names or not given:
        return changes
    first, own = next(iter(given.items()))
    keeps_values = any(np.ndim(getattr(record, n)) for n in fields if n not in changes)
    is_renamed = first == next(iter(fields)) and set(own).isdisjoint(names)
    is_matched = set(own) in (set(names), set(_text(range(len(names)))))
    if not is_matched and (is_renamed or not keeps_values):
        return changes
    return changes | {n: _arranged(fields[n], changes[n], names) for n in given}


def require_same_order(names: Names, other: Any) -> None:
    """For a record whose per-arm values are meant for arms of these names."""
    own = names_of(other)
    if names and own and own != names and len(own) == len(names) and set(own) & set(names):
        raise ValueError(
            f"{type(other).__name__} names the arms {own}, but the problem has them as {names}: "
            "give the same names in the same order"
        )
    for name in other._leaf_names:
        if hasattr(inner := vars(other)[name], "_leaf_names"):
            require_same_order(names, inner)


def _per_arm_fields(record: Any) -> dict[str, str]:
    """Each with its title in an error."""
    return {
        field.name: f"{type(record).__name__}'s {field.name}"
        for field in dataclasses.fields(record)
        if field.metadata.get("axes") == (ARM,)
    }


def _text(labels: Sequence) -> tuple[str, ...]:
    return tuple(map(str, labels))


def names_in(table: Any) -> Names:
    labels, is_dict = labels_of(table), isinstance(table, Mapping)
    # A sorted Series keeps its order, so that it still lines up with its frame's plain arrays.
    names = as_names(
        sorted(labels) if is_dict and are_arm_numbers(labels) else labels, is_written=is_dict
    )
    if len(set(names)) == len(names):
        return names or None
    if is_dict:
        raise ValueError(f"the arms' names must differ as text, got {names}")
    return None  # pandas lets labels repeat


def _first_names(value: Any) -> Names:
    return next(filter(None, map(names_in, labelled_parts(value))), None)


def _arranged(title: str, value: Any, names: tuple[str, ...]) -> Any:
    """pandas' labels that have nothing to do with the names leave their values by position."""

    def arranged(table: Any) -> AnyArray:
        own = names_in(table) or ()
        is_numbered = len(own) == len(names) and are_arm_numbers(labels_of(table))
        if isinstance(table, Mapping) or is_numbered or set(own) & set(names):
            return in_order(title, table, names)
        return np.asarray(table)

    return map_labelled(arranged, value)


def _stacked(title: str, table: Mapping) -> AnyArray:
    rows = list(table.values())
    if batch := _first_names(rows):
        rows = _arranged(f"each entry of {title}", rows, batch)
    checked = [real_array(title, row) for row in rows]
    broadcast_named({f"{title}[{arm}]": row.shape for arm, row in enumerate(checked)})
    xp = namespace(checked)
    # In the precision given, so that a gap lost to rounding is noticed.
    return xp.stack(xp.broadcast_arrays(*map(xp.asarray, rows)), -1)
