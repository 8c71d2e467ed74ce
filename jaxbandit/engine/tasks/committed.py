"""The rounds after a policy has committed, which are not played.

Their pulls and regret follow from the arm. Only the empirical means need their rewards, so these
are drawn if someone asks.
"""

from typing import Any, NamedTuple

from jax import Array

from jaxbandit.core.arrays import one_hot
from jaxbandit.engine.round import Lane
from jaxbandit.families.base import Family, one_arm
from jaxbandit.families.builtin import FAMILIES
from jaxbandit.policies.stats import Stats
from jaxbandit.random.streams import RawKey


class Remainder(NamedTuple):
    """What it takes to draw a run's skipped rewards."""

    stats: Stats  # of the rounds that were played
    arm: Array  # negative if the policy never committed
    single_arm: Family
    raw_key: RawKey
    horizon: Array


def committed_arm(memory: Any, lane: Lane) -> Array | None:
    """None if no round may be skipped. A user's family could give a reward that is not valid."""
    return lane.player.committed(memory) if type(lane.problem) in FAMILIES.values() else None


def pulls_at(t: Array, stats: Stats, arm: Array) -> Array:
    return stats.pulls + one_hot(arm, len(stats.pulls)) * (t - stats.t)


def remainder(stats: Stats, arm: Array, lane: Lane) -> Remainder:
    return Remainder(stats, arm, one_arm(lane.problem, arm), lane.raw_key, lane.horizon)
