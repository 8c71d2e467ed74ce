"""The kinds of field that a record has, and the checks of how a class declares them."""

import dataclasses
import inspect
import re
from typing import Any

import jax
import numpy as np

from jaxbandit.core.arguments import count_array, is_table, real_array
from jaxbandit.core.arrays import COUNT, Array, float_dtype, is_traced
from jaxbandit.core.cautions import warn
from jaxbandit.core.digits import has_more_digits
from jaxbandit.core.lanes import is_array_part

# Annotations may be types or, under `from __future__ import annotations`, text.
_ANNOTATION = r"<class '{0}'>|{0}( \| None)?|(typing\.)?Optional\[{0}\]"
_INTEGER_ANNOTATION = re.compile(_ANNOTATION.format("int"))
_NUMBER_ANNOTATION = re.compile(_ANNOTATION.format("(int|float)"))


def static(default: Any = dataclasses.MISSING, **options: Any) -> Any:
    """Declare a field that stays a Python value. Each new value compiles again."""
    return dataclasses.field(default=default, metadata={"static": True}, **options)


def per_arm(default: Any = dataclasses.MISSING, **options: Any) -> Any:
    """Declare a numeric field whose last axis runs over the arms. One number serves them all."""
    return dataclasses.field(default=default, metadata={"per_arm": True}, **options)


def parameters(default: Any = dataclasses.MISSING, **options: Any) -> Any:
    """Declare a field for any pytree of arrays, such as a table or a network's weights.

    It is traced, so new values compile nothing. It is never a batch: every run sees the whole of
    it, and it is stored once.
    """
    return dataclasses.field(default=default, metadata={"parameters": True}, **options)


def converted_number(name: str, field: dataclasses.Field, value: Any) -> Array:
    is_integer = _INTEGER_ANNOTATION.fullmatch(str(field.type))
    number = (count_array if is_integer else real_array)(name, value)
    if field.metadata.get("per_arm"):
        _warn_of_single_column(name, value)
    return number


def converted_parameters(name: str, tree: Any) -> Any:
    """A list of numbers is one array. Floats take the working precision; integers stay whole."""

    def is_numbers(node: Any) -> bool:
        return isinstance(node, list) and all(np.isscalar(x) or is_numbers(x) for x in node)

    def is_record(node: Any) -> bool:
        return hasattr(node, "_leaf_names")  # it has chosen its own precision

    def converted(leaf: Any) -> Any:
        if is_record(leaf) or not is_array_part(leaf) or is_traced(leaf):
            return leaf
        is_own = type(leaf) is np.ndarray and leaf.base is None and not leaf.flags.writeable
        is_fixed = isinstance(leaf, jax.Array) or is_own or has_more_digits(leaf)
        if is_fixed and leaf.dtype in (float_dtype(), COUNT):
            return leaf  # large data are checked at every call, and need no new copy
        if isinstance(leaf, jax.Array) and not jax.dtypes.issubdtype(leaf.dtype, np.floating):
            return leaf
        floats = real_array(name, leaf)
        kind = np.asarray(leaf).dtype
        if kind.kind == "f":
            return floats
        return count_array(name, leaf) if kind.itemsize == 8 else np.array(leaf)

    return jax.tree.map(
        converted, tree, is_leaf=lambda node: is_record(node) or bool(is_numbers(node) and node)
    )


def _warn_of_single_column(name: str, value: Any) -> None:
    if is_table(value) and np.shape(value)[0] > 1 and np.shape(value)[1:] == (1,):
        message = (
            f"{name} is a table of shape {np.shape(value)}, whose columns are the arms and whose "
            "rows are a batch: for one value an arm, give the column itself, as in table[name]"
        )
        warn(RuntimeWarning(message))


def fields_of(record: Any) -> tuple[dataclasses.Field, ...]:
    return dataclasses.fields(record)


def prepare_fields(cls: type) -> None:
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


def check_overrides(cls: type) -> None:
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


def is_structure(value: Any) -> bool:
    return value is None or isinstance(value, str | bool | np.bool_) or callable(value)


def check_structure(name: str, field: dataclasses.Field, value: Any) -> None:
    if isinstance(value, type) and hasattr(value, "batch_shape"):
        raise TypeError(f"{name} is the class {value.__name__}: write {value.__name__}()")
    is_numeric = field.metadata.get("per_arm") or _NUMBER_ANNOTATION.fullmatch(str(field.type))
    is_unset = value is None and field.default is None
    if is_numeric and not is_unset and not field.metadata.get("static"):
        raise TypeError(f"{name} must be a number, got {value!r}")
    try:
        hash(value)
    except TypeError:
        raise TypeError(f"{name} is static, so it must be hashable: use a tuple") from None
