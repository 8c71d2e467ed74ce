"""A trace with more in it than `Trace`, which programs unpack into two."""

from typing import NamedTuple

from jax import Array


class TraceWithChances(NamedTuple):
    """Every pull, in order, with the chance that the policy gave each arm."""

    arms: Array  # [*batch, runs, horizon]
    rewards: Array
    probabilities: Array  # [*batch, runs, horizon, K]
