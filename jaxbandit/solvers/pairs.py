"""The comparisons that an answer claims, and how values pass between arms and pairs."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import COUNT, FEW_ARMS, at_arm, one_hot
from jaxbandit.core.records import map_fields, static
from jaxbandit.families.base import Family
from jaxbandit.solvers.challengers import with_leader, without_leader

LEVEL = -1  # stands for the level, where an arm is expected


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AllBut:
    """The K − 1 arms other than one. They are read by a shift, which is cheaper than a gather."""

    arm: Array
    arms: int = static()

    @property
    def shape(self) -> tuple[int]:
        return (self.arms - 1,)


class Pairs(NamedTuple):
    """The claims that make up an answer. The entries broadcast together, one for each pair.

    Each says that `arm` is above, or below if `ahead` is false, either the arm `other` or the
    number `level`. Where both are given, an `other` of −1 means the level. Pairs that are not
    `needed` are padding, which lets their number differ between answers.
    """

    arm: Any
    other: Any = None
    level: Array = None
    ahead: Array = True
    needed: Array = True

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of an array with one entry for each pair."""
        return np.broadcast_shapes(*(np.shape(part) for part in self))

    def flat(self) -> tuple[Array, Array, Array, Array]:
        """Lists of the arm ahead, the arm behind, the level and `needed`. −1 is the level."""
        other = LEVEL if self.other is None else _indices(self.other)
        level = jnp.nan if self.level is None else self.level
        parts = (*ordered(self, _indices(self.arm), other), level, self.needed)
        ahead, behind, level, needed = (listed(self, part) for part in parts)
        return ahead, behind, level, needed


def listed(pairs: Pairs, values: Array) -> Array:
    return jnp.ravel(jnp.broadcast_to(values, pairs.shape))


def where_needed(pairs: Pairs, values: Array, padding: Any) -> Array:
    return values if pairs.needed is True else jnp.where(pairs.needed, values, padding)


def one_pair(pairs: Pairs, place: Array) -> Pairs:
    """The pair at this place of the list."""

    def entry(part: Any) -> Any:
        if isinstance(part, AllBut) and len(pairs.shape) == 1:
            return place + (place >= part.arm)
        return at_arm(listed(pairs, _indices(part)), place) if np.shape(part) else part

    return Pairs(*map(entry, pairs))


def ordered(pairs: Pairs, own: Any, other: Any) -> tuple[Any, Any]:
    """From the order (arm, other) to the order (ahead, behind), or back."""
    if pairs.ahead is True:
        return own, other

    def chosen(first: Any, second: Any) -> Any:
        return jax.tree.map(lambda a, b: jnp.where(pairs.ahead, a, b), first, second)

    return chosen(own, other), chosen(other, own)


def by_kind(pairs: Pairs, between_arms: Any, against_level: Any) -> Any:
    """Each pair's value, from the one of two functions of no argument that suits it."""
    if pairs.other is None:
        return against_level()
    if pairs.level is None:
        return between_arms()
    is_level = _indices(pairs.other) == LEVEL
    return jax.tree.map(lambda a, b: jnp.where(is_level, a, b), against_level(), between_arms())


def sides(pairs: Pairs, values: Array, at_level: Array) -> tuple[Array, Array]:
    """From a value for each arm to those of each pair's `arm` and `other`."""
    other = by_kind(pairs, lambda: taken(values, pairs.other), lambda: at_level)
    return taken(values, pairs.arm), other


def leads(pairs: Pairs, means: Array, tolerance: Array | None) -> Array:
    """By how much each claim holds, the tolerance included."""
    ahead, behind = ordered(pairs, *sides(pairs, means, pairs.level))
    return ahead - behind if tolerance is None else ahead - behind + tolerance


def taken(values: Array, index: Any) -> Array:
    if isinstance(index, AllBut):
        return without_leader(values, index.arm)
    return (
        jnp.asarray(values).at[index].get(mode="clip") if np.ndim(index) else at_arm(values, index)
    )


def family_of(family: Family, index: Any) -> Family:
    return map_fields(lambda _, x, by_arm: taken(x, index) if by_arm and np.ndim(x) else x, family)


def summed_by_arm(pairs: Pairs, own: Array, other: Array, arms: int) -> Array:
    """From values for each pair's two sides to their sum for each arm."""
    sums = _summed(jnp.broadcast_to(own, pairs.shape), pairs.arm, arms)
    if pairs.other is None:
        return sums
    return sums + _summed(jnp.broadcast_to(other, pairs.shape), pairs.other, arms)


def _summed(values: Array, index: Any, arms: int) -> Array:
    # First along the axes over which the arm stays the same.
    shape = (1,) * (values.ndim - len(np.shape(index))) + np.shape(index)
    values = jnp.ravel(values.sum([axis for axis, size in enumerate(shape) if size == 1]))
    if isinstance(index, AllBut):
        return with_leader(values, index.arm, 0)
    index = jnp.ravel(index)
    if len(index) > FEW_ARMS:
        sums = jnp.zeros(arms, values.dtype)
        return sums.at[index].add(values, mode="drop", wrap_negative_indices=False)
    return jnp.where(one_hot(index[:, None], arms), values[:, None], 0).sum(axis=0)


def _indices(index: Any) -> Array:
    if isinstance(index, AllBut):
        return without_leader(jnp.arange(index.arms, dtype=COUNT), index.arm)
    return index
