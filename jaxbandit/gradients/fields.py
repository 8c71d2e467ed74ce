"""The arrays of a problem and a policy, each known by its place among their leaves."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbandit.core.lanes import is_shared
from jaxbandit.core.records import Record, numeric_fields
from jaxbandit.environments.base import Problem
from jaxbandit.environments.empirical import Empirical
from jaxbandit.environments.piecewise import Piecewise
from jaxbandit.families.base import Family

MEANS = 0  # their place, if the problem is a family

Records = tuple[Problem, Any]


class Field(NamedTuple):
    name: str
    value: Array
    # How many last axes hold one instance's numbers. None for parameters, which are no instance's.
    axes: int | None
    is_shared: bool = False  # by all lanes
    is_data: bool = False

    @property
    def own_shape(self) -> tuple[int, ...]:
        return np.shape(self.value)[-self.axes :] if self.axes else ()

    @property
    def length(self) -> int:
        """How many numbers an instance has here."""
        return math.prod(self.own_shape)

    def listed(self, x: Array) -> Array:
        """An array shaped like the value, with an instance's numbers along one last axis."""
        return x.reshape(*x.shape[: x.ndim - len(self.own_shape)], self.length)

    def unlisted(self, x: Array) -> Array:
        return x.reshape((*x.shape[:-1], *self.own_shape))

    def labels(self) -> list[str]:
        if self.length == 1:
            return [self.name]
        return [f"{self.name}{list(index)}" for index in np.ndindex(self.own_shape)]


def fields_of(records: Iterable[Record]) -> list[Field]:
    """The problem's, then the policy's."""
    return [field for record in records for field in _fields(record)]


def in_problem(records: Records, place: Any) -> Any:
    return place < len(jax.tree.leaves(records[0]))


def is_means(records: Records, place: int) -> bool:
    return place == MEANS and isinstance(records[0], Family)


def with_leaves(records: Any, changed: dict[int, Array]) -> Any:
    leaves, structure = jax.tree.flatten(records)
    return jax.tree.unflatten(structure, [changed.get(*leaf) for leaf in enumerate(leaves)])


def _fields(record: Record, prefix: str = "") -> Iterator[Field]:
    by_arm = {name: is_per_arm for name, _, is_per_arm in numeric_fields(record)}
    for (key,), node in jax.tree.leaves_with_path(record, is_leaf=lambda x: x is not record):
        name = prefix + key.name
        if isinstance(node, Record):
            found = list(_fields(node, f"{name}."))
        elif not is_shared(node):
            found = [Field(name, node, int(by_arm[key.name]))]
        elif not isinstance(node.value, Record):
            found = [Field(name, leaf, None, True) for leaf in jax.tree.leaves(node)]
        else:
            # A Piecewise's table has the batch's axes, and then one for the segments.
            is_table = isinstance(record, Piecewise) and not prefix
            found = [
                x._replace(
                    axes=x.axes + 1 if is_table and x.axes is not None else None, is_shared=True
                )
                for x in _fields(node.value, f"{name}.")
            ]
        yield from (x._replace(is_data=True) if isinstance(record, Empirical) else x for x in found)
