"""The immutable pytree that families, policies and stopping rules are made of."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Container, Iterator
from typing import Any, Self, TypeVar, dataclass_transform

import jax
import numpy as np
from jax import Array

from jaxbandit.core.arguments import (
    Condition,
    broadcast_named,
    count_array,
    is_table,
    real_array,
    require,
)
from jaxbandit.core.arrays import (
    COUNT,
    MAX_COUNT,
    AnyArray,
    count_dtype,
    float_dtype,
    is_traced,
    known_value,
    wide_counts,
)
from jaxbandit.core.errors import warn
from jaxbandit.core.lanes import Shared, is_array_part, map_own
from jaxbandit.core.names import ARM, in_own_order, names_of, take_names
from jaxbandit.core.precision import given_digits, has_more_digits, in_float64, rounded

# Annotations may be types or, under `from __future__ import annotations`, text.
_ANNOTATION = r"<class '{0}'>|{0}( \| None)?|(typing\.)?Optional\[{0}\]"
_INTEGER_ANNOTATION = re.compile(_ANNOTATION.format("int"))
_NUMBER_ANNOTATION = re.compile(_ANNOTATION.format("(int|float)"))

# The names of a field's axes that follow the batch's. That of the arms comes first.
Axes = tuple[str, ...]


def static(default: Any = dataclasses.MISSING, **options: Any) -> Any:
    """Declare a field that stays a Python value, such as a size. Each new value compiles again.

    `default` and `options` are those of `dataclasses.field`.

    >>> class Warm(jb.UCB):
    ...     rounds: int = jb.static(3)
    >>> len(jax.tree.leaves(Warm(sigma=1)))  # sigma alone is traced
    1
    """
    return dataclasses.field(default=default, metadata={"static": True}, **options)


def per_arm(default: Any = dataclasses.MISSING, **options: Any) -> Any:
    """Declare a numeric field whose last axis runs over the arms. One number serves them all.

    `default` and `options` are those of `dataclasses.field`.

    >>> class Tilted(jb.UCB):
    ...     tilt: float = jb.per_arm(0.0)
    >>> Tilted(tilt=np.zeros((5, 3))).batch_shape  # five policies, on three arms
    (5,)
    """
    return dataclasses.field(default=default, metadata={"axes": (ARM,)}, **options)


def with_axes(*axes: str, **options: Any) -> Any:
    """Declare a numeric field of the shape [*batch, *axes]."""
    return dataclasses.field(metadata={"axes": axes}, **options)


def parameters(default: Any = dataclasses.MISSING, **options: Any) -> Any:
    """Declare a field for any pytree of arrays, such as a table or a network's weights.

    It is traced, so new values compile nothing. It is never a batch: every run sees the whole of
    it, and it is stored once. `default` and `options` are those of `dataclasses.field`.

    >>> class Tabulated(jb.UCB):
    ...     widths: jax.Array = jb.parameters()
    >>> Tabulated(widths=np.ones((5, 3))).batch_shape
    ()
    """
    return dataclasses.field(default=default, metadata={"parameters": True}, **options)


def long_count(default: Any = dataclasses.MISSING) -> Any:
    """Declare an `int` field that counts rounds, and so may need more than 32 bits."""
    return dataclasses.field(default=default, metadata={"long_count": True})


R = TypeVar("R", bound="Record")


@dataclass_transform(
    frozen_default=True,
    field_specifiers=(static, per_arm, with_axes, parameters, long_count, dataclasses.field),
)
class Record:
    """A frozen dataclass and a pytree; subclasses need no decorator.

    Numeric fields are the leaves: int32 if annotated `int`, otherwise floats, so that `1` and
    `1.0` share a compilation. Strings, booleans, functions, None and `static()` fields belong to
    the tree's structure.
    """

    _leaf_names: tuple[str, ...]
    # Whether float32 would make other numbers of its own. A transformation keeps this.
    _lost_in_float32 = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _prepare_fields(cls)
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        _check_overrides(cls)
        generated_init = cls.__init__

        def initialise(self: Record, *args: Any, **kwargs: Any) -> None:
            generated_init(self, *args, **kwargs)
            take_names(self)
            self._convert_fields()
            self._check()

        initialise.__wrapped__ = generated_init  # type: ignore[attr-defined]
        cls.__init__ = initialise  # type: ignore[assignment, method-assign]
        # register_dataclass lets jit confuse two classes that hold the same fields.
        jax.tree_util.register_pytree_with_keys(cls, cls._flatten, cls._unflatten)

    def conditions(self) -> Iterator[Condition]:
        """Yield `(holds, message, values)` for each requirement on the numeric fields.

        Concrete values that fail raise `ValueError`; traced ones clear a run's `valid`.
        """
        return iter(())

    def replace(self, **changes: Any) -> Self:
        """A checked copy with other values. Named arms keep their order."""
        changed = dataclasses.replace(self, **in_own_order(self, changes))  # type: ignore[type-var]
        names = names_of(self)
        if names and not names_of(changed) and max(arm_counts(changed), default=0) == len(names):
            vars(changed)["names"] = names
        return changed

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape to which the batch axes of all numeric fields broadcast."""
        shapes = {
            f"{name}'s batch": np.shape(leaf)[: -len(axes) or None]
            for name, leaf, axes in numeric_fields(self)
        }
        with advising(self):
            return broadcast_named(shapes)

    def __repr__(self) -> str:
        shown = [
            f"{field.name}={_show(getattr(self, field.name))}"
            for field in sorted(fields_of(self), key=lambda field: field.kw_only is True)
            if getattr(self, field.name) is not None and field.repr
        ]
        shown += [f"names={names}"] if (names := names_of(self)) else []
        return f"{type(self).__name__}({', '.join(shown)})"

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __getstate__(self) -> dict[str, Any]:
        """NumPy would pickle a rounded array without its given digits."""
        given = {name: given_digits(x) for name, x in vars(self).items() if has_more_digits(x)}
        return vars(self) | {"_given": given}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for name, given in vars(self).pop("_given", {}).items():
            vars(self)[name] = rounded(given, np.float32)

    def _convert_fields(self) -> None:
        for name in vars(self).keys() - {field.name for field in fields_of(self)} - {"names"}:
            raise TypeError(
                f"{type(self).__name__}.{name} is not a field, so it would be lost under jit: "
                "make it a property"
            )
        leaf_names = []
        for field in fields_of(self):
            value = getattr(self, field.name)
            name = f"{type(self).__name__}'s {field.name}"
            if isinstance(value, Record) and not field.metadata.get("static"):
                leaf_names.append(field.name)
            elif field.metadata.get("parameters") and value is not None:
                vars(self)[field.name] = _converted_parameters(name, value)
                leaf_names.append(field.name)
            elif field.metadata.get("static") or _is_structure(value):
                _check_structure(name, field, value)
            else:
                vars(self)[field.name] = _converted_number(name, field, value)
                leaf_names.append(field.name)
        vars(self)["_leaf_names"] = tuple(leaf_names)

    def _check(self) -> None:
        """Raise for bad concrete fields. Built-in subclasses add checks of their options."""
        if float_dtype() == np.float32 and not is_traced(self) and self._is_blurred():
            vars(self).update(vars(in_float64(self)))
        known = map_own(known_value, self)
        for holds, message, values in known.conditions():
            require(holds, f"{type(self).__name__}: {message}", values)
        for name, leaf, _ in numeric_fields(known):
            require(leaf == leaf, f"{type(self).__name__}: {name} must not be NaN")
        _ = self.batch_shape

    def _is_blurred(self) -> bool:
        """Whether float32 is too coarse for these concrete numbers, which then stay in float64."""
        return False

    def _needs_float64(self) -> bool:
        """Whether a call with this record must run in float64."""
        return any(getattr(leaf, "dtype", None) == "f8" for leaf in jax.tree.leaves(self))

    def _batch_advice(self, among: Container[str] | None = None) -> str:
        """A sentence to append to an error, if a user's field has batch axes, perhaps unintended.

        `among` has the names that the failed code reads, and only those fields are suspected.
        """
        shapes = {
            name: np.shape(leaf)
            for name, leaf, axes in numeric_fields(self)
            if np.ndim(leaf) > len(axes) and name != "means" and not is_built_in(self)
        }
        if not any(among is None or name.rpartition(".")[2] in among for name in shapes):
            inner = (x for x in vars(self).values() if isinstance(x, Record))
            return "".join(record._batch_advice(among) for record in inner)
        listed = " and ".join(f"{name} has shape {shape}" for name, shape in shapes.items())
        return (
            f". In {type(self).__name__}, {listed}. A numeric field's axes are batch axes, so each "
            "run sees one entry. For a table or a matrix that a run sees whole, declare the field "
            "`= jaxbandit.parameters()`. For a value for each arm, declare it "
            "`= jaxbandit.per_arm()`"
        )

    def _flatten(self) -> tuple[list[Any], Any]:
        names, shared = self._leaf_names, _parameter_names(type(self))  # type: ignore[arg-type]
        leaves = [
            (jax.tree_util.GetAttrKey(n), Shared(vars(self)[n]) if n in shared else vars(self)[n])
            for n in names
        ]
        rest = [(f.name, getattr(self, f.name)) for f in fields_of(self) if f.name not in names]
        rest += [("names", labels)] if (labels := names_of(self)) else []
        rest += [("_lost_in_float32", True)] * self._lost_in_float32
        return leaves, (names, tuple(rest))

    @classmethod
    def _unflatten(cls, structure: Any, leaves: Any) -> Self:
        names, rest = structure
        record = object.__new__(cls)
        values = (leaf.value if type(leaf) is Shared else leaf for leaf in leaves)
        vars(record).update(rest, _leaf_names=names, **dict(zip(names, values)))
        return record


def fields_of(record: Any) -> tuple[dataclasses.Field, ...]:
    return dataclasses.fields(record)


def numeric_fields(record: Record) -> Iterator[tuple[str, Array, Axes]]:
    """`(name, value, axes)` of each leaf that can have batch axes, nested ones included."""
    for name, value, field in _leaf_fields(record):
        if not field.metadata.get("parameters"):
            yield name, value, field.metadata.get("axes", ())


def instance_shape(leaf: Any, axes: Axes, arms: int) -> tuple[int, ...]:
    """That of a field in one instance, once it is broadcast over the arms."""
    return tuple(arms if x == ARM else np.shape(leaf)[i] for i, x in enumerate(axes, -len(axes)))


def described_fields(record: Record) -> Iterator[tuple[str, Array, Axes]]:
    """The numeric fields that say what a problem is, and not how it is stored."""
    hidden = {name for name, _, field in _leaf_fields(record) if not field.repr}
    return (field for field in numeric_fields(record) if field[0] not in hidden)


def parameter_fields(record: Record) -> Iterator[tuple[str, Any]]:
    """`(name, value)` of each `parameters()` field, nested ones included."""
    return ((n, x) for n, x, field in _leaf_fields(record) if field.metadata.get("parameters"))


def _leaf_fields(record: Record, place: str = "") -> Iterator[tuple[str, Any, dataclasses.Field]]:
    for field in fields_of(record):
        if field.name in record._leaf_names:
            value = getattr(record, field.name)
            if isinstance(value, Record) and not field.metadata.get("parameters"):
                yield from _leaf_fields(value, f"{place}{field.name}.")
            else:
                yield place + field.name, value, field


@functools.lru_cache(maxsize=1024)
def _parameter_names(cls: type) -> frozenset[str]:
    return frozenset(field.name for field in fields_of(cls) if field.metadata.get("parameters"))


def per_arm_shapes(record: Record) -> dict[str, tuple[int, ...]]:
    """Of the fields that have one number for each arm."""
    return {name: np.shape(x) for name, x, axes in numeric_fields(record) if axes == (ARM,)}


def arm_counts(record: Record) -> list[int]:
    """The length of each field's axis of arms, unless it is one number for all."""
    return [x.shape[-len(axes)] for _, x, axes in numeric_fields(record) if ARM in axes and x.ndim]


def map_fields(function: Callable[[str, Array, Axes], Any], record: R) -> R:
    """Apply `function(name, value, axes)` to each numeric field, without any checks."""
    changed = (function(*field) for field in numeric_fields(record))
    return map_own(lambda _: next(changed), record)


def without_names(record: R) -> R:
    """Names change no number, so they must compile nothing."""
    inner = {
        n: without_names(x)
        for n, x in vars(record).items()
        if isinstance(x, Record) and n in record._leaf_names
    }
    changed = with_fields(record, **inner)
    if names_of(changed):
        del vars(changed)["names"]
    return changed


def with_fields(record: R, **changes: Any) -> R:
    """`replace` without conversions or checks. A leaf set to None leaves the tree."""
    changed = copy.copy(record)
    names = tuple(name for name in record._leaf_names if changes.get(name, name) is not None)
    vars(changed).update(changes, _leaf_names=names)
    return changed


def conditions_hold(record: Record) -> Array | bool:
    """Whether one unbatched record, and those inside it, meet all their conditions."""
    result: Array | bool = True
    for holds, _, _ in record.conditions():
        result = result & jax.numpy.all(holds)
    for name in record._leaf_names:
        if isinstance(getattr(record, name), Record):
            result = result & conditions_hold(getattr(record, name))
    return result


def declares(instance: Any, name: str) -> bool:
    """A promise made by the instance's own class. A subclass may break it, so none inherits it."""
    return bool(vars(type(instance)).get(name, False))


def is_ours(kind: Any) -> bool:
    """Whether a class or a function is jaxbandit's."""
    return str(getattr(kind, "__module__", "")).startswith("jaxbandit.")


def is_built_in(instance: Any) -> bool:
    return is_ours(type(instance))


@contextlib.contextmanager
def advising(*records: Record) -> Iterator[None]:
    """For a check of shapes, which a table given as a field would fail."""
    try:
        yield
    except ValueError as error:
        raise ValueError(str(error) + "".join(x._batch_advice() for x in records)) from None


def _converted_number(name: str, field: dataclasses.Field, value: Any) -> AnyArray:
    if field.metadata.get("long_count"):
        return as_long_count(name, value)
    is_integer = _INTEGER_ANNOTATION.fullmatch(str(field.type))
    number = (count_array if is_integer else real_array)(name, value)
    if field.metadata.get("axes") == (ARM,):
        _warn_of_single_column(name, value)
    return number


def as_long_count(name: str, value: Any) -> AnyArray:
    """Outside a call with wide counts a large one is a float, which `jit` rounds but can't wrap."""
    if is_traced(value):
        is_float = wide_counts.value and jax.numpy.result_type(value).kind == "f"
        return value if is_float else count_array(name, value, count_dtype())
    number = count_array(name, value, np.int64)
    if wide_counts.value or np.all(np.abs(number) <= MAX_COUNT):
        return number.astype(count_dtype())
    return np.array(np.minimum(number, 2**63 - 1024), float)  # larger ones would round to 2⁶³


def _converted_parameters(name: str, tree: Any) -> Any:
    """A list of numbers is one array. Floats take the working precision; integers stay whole."""

    def is_numbers(node: Any) -> bool:
        return isinstance(node, list) and all(np.isscalar(x) or is_numbers(x) for x in node)

    def converted(leaf: Any) -> Any:
        # A record has chosen its own precision.
        if isinstance(leaf, Record) or not is_array_part(leaf) or is_traced(leaf):
            return leaf
        is_own = type(leaf) is np.ndarray and leaf.base is None and not leaf.flags.writeable
        is_fixed = isinstance(leaf, jax.Array) or is_own or has_more_digits(leaf)
        if is_fixed and leaf.dtype in (float_dtype(), COUNT, count_dtype()):
            return leaf  # large data are checked at every call, and need no new copy
        if isinstance(leaf, jax.Array) and not jax.dtypes.issubdtype(leaf.dtype, np.floating):
            return leaf
        floats = real_array(name, leaf)
        kind = np.asarray(leaf).dtype
        if kind.kind == "f":
            return floats
        return count_array(name, leaf) if kind.itemsize == 8 else np.array(leaf)

    return jax.tree.map(
        converted,
        tree,
        is_leaf=lambda node: isinstance(node, Record) or bool(is_numbers(node) and node),
    )


def _warn_of_single_column(name: str, value: Any) -> None:
    if is_table(value) and np.shape(value)[0] > 1 and np.shape(value)[1:] == (1,):
        message = (
            f"{name} is a table of shape {np.shape(value)}, whose columns are the arms and whose "
            "rows are a batch: for one value an arm, give the column itself, as in table[name]"
        )
        warn(RuntimeWarning(message))


def _prepare_fields(cls: type) -> None:
    if "__init__" in vars(cls):
        raise TypeError(
            f"{cls.__name__} must not define __init__: list its arguments as annotated fields, "
            "as in `c: float = 2.0`"
        )
    # A dataclass refuses a required field after an optional one, and a family's means is optional.
    inherited = fields_of(cls) if hasattr(cls, "__dataclass_fields__") else ()
    if any(not f.kw_only and f.default is not dataclasses.MISSING for f in inherited):
        for name, annotation in inspect.get_annotations(cls).items():
            if not hasattr(cls, name) and "ClassVar" not in str(annotation):
                setattr(cls, name, dataclasses.field(kw_only=True))
            field = vars(cls).get(name)
            if isinstance(field, dataclasses.Field) and field.default is field.default_factory:
                field.kw_only = True  # both are missing


def _check_overrides(cls: type) -> None:
    """An annotation decides what is a field, and a dataclass says nothing when one is misplaced."""
    annotated, names = inspect.get_annotations(cls), {field.name for field in fields_of(cls)}
    for name in (names & vars(cls).keys()) - annotated.keys():
        raise TypeError(
            f"{cls.__name__}.{name} would be ignored: a field's new default needs an annotation, "
            f"as in `{name}: float = ...`"
        )
    for base in filter(dataclasses.is_dataclass, cls.__bases__):
        constants = base.__dataclass_fields__.keys() - {f.name for f in dataclasses.fields(base)}
        for name in names & constants:
            raise TypeError(f"{cls.__name__}.{name} is not a field: set it with no annotation")


def _is_structure(value: Any) -> bool:
    return value is None or isinstance(value, str | bool | np.bool_) or callable(value)


def _check_structure(name: str, field: dataclasses.Field, value: Any) -> None:
    if isinstance(value, type) and hasattr(value, "batch_shape"):
        raise TypeError(f"{name} is the class {value.__name__}: write {value.__name__}()")
    is_numeric = field.metadata.get("axes") or _NUMBER_ANNOTATION.fullmatch(str(field.type))
    is_unset = value is None and field.default is None
    if is_numeric and not is_unset and not field.metadata.get("static"):
        raise TypeError(f"{name} must be a number, got {value!r}")
    try:
        hash(value)
    except TypeError:
        raise TypeError(f"{name} is static, so it must be hashable: use a tuple") from None


def _show(value: Any) -> str:
    if isinstance(value, np.ndarray | jax.Array) and not is_traced(value):
        # Outside x64 mode, float64 marks numbers that differ in their late digits.
        digits = "{:.15g}" if value.dtype == np.float64 != float_dtype() else "{:g}"
        text = np.array2string(
            np.asarray(value), separator=", ", threshold=20, formatter={"all": digits.format}
        )
        return " ".join(text.split())
    if isinstance(value, dict | list | tuple) and any(map(np.ndim, jax.tree.leaves(value))):
        return f"<{sum(map(np.size, jax.tree.leaves(value)))} numbers>"
    return repr(value) if isinstance(value, Record) else getattr(value, "__name__", repr(value))
