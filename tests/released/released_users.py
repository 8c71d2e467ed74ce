"""Users' code, as it was when the fixtures were made."""

import dataclasses
import functools
from typing import ClassVar

import jax.numpy as jnp
import numpy as np

import jaxbandit as jb
from jaxbandit import argmax, kl_upper, random

WIDTH = 2.0
OPTIONS = {"floor": 0.05, "weights": np.array([1.0, 0.5])}
INNER = jb.UCB(sigma=0.5)


def bonus(stats):
    return jnp.sqrt(WIDTH * jnp.log(stats.t) / stats.pulls)


def threshold(setting, stats, delta):
    return jnp.log((1 + jnp.log(stats.t)) / delta)


def first_pulls(seen):
    return {"first": seen.pulls[0]}


def enough(setting, stats, delta):
    return stats.t >= -4 * jnp.log(delta)


def most_pulled(setting, stats, key):
    return argmax(stats.pulls, key)


class Optimist(jb.IndexPolicy):
    c: float = 1.0
    style: str = "plain"

    def index(self, setting, stats, key):
        return stats.means + self.c * bonus(stats)


class Bolder(Optimist):
    extra: int
    shift_invariant: ClassVar[bool] = True

    def index(self, setting, stats, key):
        return super().index(setting, stats, key) + self.extra / stats.pulls


class Wider(jb.KLUCB):
    def index(self, setting, stats, key):
        return kl_upper(setting.family.replace(means=stats.means), bonus(stats) ** 2)


class Borrower(jb.IndexPolicy):
    other: jb.Policy = jb.MOSS(sigma=2)
    sizes: tuple = jb.static(default=(1, 2))
    tilt: float = jb.per_arm(default=0.0)
    made: float = dataclasses.field(default_factory=float)

    def __post_init__(self):
        assert self.sizes

    def index(self, setting, stats, key):
        return INNER.index(setting, stats, key) + self.other.index(setting, stats, key) + self.tilt


class Floored(jb.RandomisedPolicy):
    @staticmethod
    def floor():
        return OPTIONS["floor"]

    @classmethod
    def tilt(cls):
        return OPTIONS["weights"]

    def weights(self, setting, stats):
        return self.floor() + self.tilt() * (stats.means == stats.means.max())


class Alternate(jb.Policy):
    def init(self, setting):
        return jnp.int32(0)

    def select(self, setting, state, key):
        return state % setting.arms, state + 1

    def update(self, setting, state, arm, reward):
        return state


class Fewest(jb.Strategy):
    def choose(self, setting, stats, memory, key):
        return jb.argmax(-stats.pulls, key), memory


class AfterSome(jb.StoppingRule):
    rounds: int = 10

    def __call__(self, setting, stats, delta):
        return stats.t >= self.rounds


class Box(jb.Family):
    width: float = jb.per_arm(default=1.0)

    @property
    def scale(self):
        return self.width / 2

    def sample(self, key):
        return self.means + self.width * (random.uniform(key) - 0.5)


def scaled(factor):
    square = functools.partial(lambda x, power: x**power, power=2)
    return lambda x: factor * square(x)
