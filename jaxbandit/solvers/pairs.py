"""The comparisons that an answer claims, and the cost of reversing each."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandit.core.arrays import (
    COUNT,
    FEW_ARMS,
    T,
    at_arm,
    choose_tree,
    one_hot,
    with_leader,
    without_leader,
)
from jaxbandit.core.records import static
from jaxbandit.families.base import Family, either, one_arm

LEVEL = -1  # stands for the level, where an arm is expected


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AllBut:
    """The K − 1 arms other than one. They are read by a shift, which is cheaper than a gather."""

    arm: ArrayLike
    arms: int = static()

    @property
    def shape(self) -> tuple[int]:
        return (self.arms - 1,)


class Pairs(NamedTuple):
    """The claims that make up an answer. The entries broadcast together, one for each pair.

    Each says that `arm` is above, or below if `ahead` is false, either the arm `other` or the
    number `level`. Where both are given, an `other` of −1 means the level. Pairs that are not
    `needed` are padding, which lets their number differ between answers.

    >>> jb.Pairs(0, jnp.array([1, 2])).leads(jnp.array([1.0, 0.75, 0.5])).tolist()
    [0.25, 0.5]
    """

    arm: Any  # numbers of arms, or an AllBut
    other: Any = None
    level: Any = None
    ahead: Array | bool = True
    needed: Array | bool = True

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of an array with one entry for each pair."""
        return np.broadcast_shapes(*map(np.shape, self))

    def listed(self, values: Any, padding: ArrayLike | None = None) -> Array:
        """A value for each pair as a flat list, with `padding` for those that are not needed."""
        values = values if padding is None else self.padded(values, padding)
        return jnp.ravel(jnp.broadcast_to(values, self.shape))

    def padded(self, values: Array, padding: ArrayLike) -> Array:
        return values if self.needed is True else jnp.where(self.needed, values, padding)

    def flat(self) -> tuple[Array, ...]:
        """Lists of the arm ahead, the arm behind, the level and `needed`. −1 is the level."""
        arms = self.ordered(
            _indices(self.arm), LEVEL if self.other is None else _indices(self.other)
        )
        level = jnp.nan if self.level is None else self.level
        return tuple(map(self.listed, (*arms, level, self.needed)))

    def arms(self) -> tuple[Array, Array]:
        """Lists of the arm ahead and the arm behind. An arm against a level is both."""
        ahead, behind = (arms.astype(COUNT) for arms in self.flat()[:2])
        return jnp.where(ahead == LEVEL, behind, ahead), jnp.where(behind == LEVEL, ahead, behind)

    def at(self, place: Array) -> "Pairs":
        """The pair at this place of the list."""

        def entry(part: Any) -> Any:
            if isinstance(part, AllBut) and len(self.shape) == 1:
                return place + (place >= part.arm)
            return at_arm(self.listed(_indices(part)), place) if np.shape(part) else part

        return Pairs(*map(entry, self))

    def ordered(self, own: T, other: T) -> tuple[T, T]:
        """From the order (arm, other) to the order (ahead, behind), or back."""
        if self.ahead is True:
            return own, other
        return choose_tree(self.ahead, (own, other), (other, own))

    def by_kind(self, between_arms: Callable[[], T], against_level: Callable[[], T]) -> T:
        """Each pair's value, from the function that suits it."""
        if self.other is None:
            return against_level()
        if self.level is None:
            return between_arms()
        return choose_tree(_indices(self.other) == LEVEL, against_level(), between_arms())

    def sides(self, values: Array, at_level: Any) -> tuple[Array, Array]:
        """From a value for each arm to those of each pair's `arm` and `other`."""
        other = self.by_kind(lambda: taken(values, self.other), lambda: at_level)
        return taken(values, self.arm), other

    def summed_by_arm(self, own: Array, other: Array, arms: int) -> Array:
        """From values for each pair's `arm` and `other` to their sum for each arm."""
        sums = _summed(jnp.broadcast_to(own, self.shape), self.arm, arms)
        if self.other is None:
            return sums
        return sums + _summed(jnp.broadcast_to(other, self.shape), self.other, arms)

    def leads(self, means: Array, tolerance: ArrayLike | None = None) -> Array:
        """By how much each claim holds, the tolerance included."""
        ahead, behind = self.ordered(*self.sides(means, self.level))
        return ahead - behind if tolerance is None else ahead - behind + tolerance

    def listed_leads(self, means: Array, tolerance: ArrayLike | None = None) -> Array:
        """The leads as a flat list, in which padding is never the closest."""
        return self.listed(self.leads(means, tolerance), jnp.inf)

    def divergences(
        self, family: Family, means: Array, own_weight: Any, other_weight: Array, tolerance: Any
    ) -> tuple[Array, Array]:
        """Those of each pair's `arm` and `other` where they meet, at the least weighted sum."""
        own = one_arm(family, self.arm, taken), taken(means, self.arm)

        def between_arms() -> tuple[Array, Array]:
            other = one_arm(family, self.other, taken), taken(means, self.other)
            ahead, behind = own[0], other[0]
            if self.ahead is not True:
                ahead, behind = either(self.ahead, ahead, behind), either(self.ahead, behind, ahead)
            top, bottom = self.ordered(own[1], other[1])
            top_weight, weight = self.ordered(own_weight, other_weight)
            return self.ordered(
                *ahead.pair_cost(behind, top, bottom, weight / top_weight, tolerance)
            )

        def against_level() -> tuple[Array, Array]:
            (arm, mean), level, (low, high) = own, self.level, family.reward_range
            if tolerance is not None:
                level = level - jnp.where(self.ahead, tolerance, -tolerance)
            is_reached = (level >= low) & (level <= high)
            found = jnp.where(is_reached, arm.kl(mean, jnp.where(is_reached, level, mean)), jnp.inf)
            return found, jnp.zeros_like(found)

        return self.by_kind(between_arms, against_level)

    def costs(
        self, family: Family, means: Array, pulls: Array, tolerance: Any
    ) -> tuple[Array, Array, Array]:
        """The least N_a d(m_a, u) + N_b d(m_b, u + ε), a ahead, and the terms of `arm` and `other`.

        The cost is 0 for a pair that is in the wrong order, and infinite for padding.
        """
        own_pulls, other_pulls = self.sides(pulls, jnp.ones((), pulls.dtype))
        own, other = self.divergences(family, means, own_pulls, other_pulls, tolerance)
        own, other = own_pulls * own, other_pulls * other
        costs = jnp.where(self.leads(means, tolerance) <= 0, 0, own + other)
        return self.padded(costs, jnp.inf), own, other


def against_the_rest(leader: Array, arms: int) -> Pairs:
    return Pairs(leader, AllBut(leader, arms))


def taken(values: Array, index: Any) -> Array:
    if isinstance(index, AllBut):
        return without_leader(values, index.arm)
    if np.ndim(index) == 0:
        return at_arm(values, index)
    return jnp.asarray(values).at[index].get(mode="clip")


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


def _indices(index: Any) -> Any:
    if isinstance(index, AllBut):
        return without_leader(jnp.arange(index.arms, dtype=COUNT), index.arm)
    return index
