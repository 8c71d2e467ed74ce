"""Identification by round robin."""

from jax import Array

from jaxbandit.identification.strategy import Strategy
from jaxbandit.policies.commit import Uniform
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import Stats


class UniformSampling(Strategy):
    """Round robin, for any question. It takes `threshold` and `family`, as every strategy does.

    >>> UniformSampling(threshold="heuristic")
    UniformSampling(threshold='heuristic')
    """

    shift_invariant = True

    def start(self, setting: Setting) -> Array:
        return Uniform().start(setting)

    def choose(self, setting: Setting, stats: Stats, memory: Array, key: Array) -> tuple:
        return Uniform().choose(setting, stats, memory, key)
