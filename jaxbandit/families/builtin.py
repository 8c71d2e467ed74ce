"""The four one-parameter exponential families."""

import math
from collections.abc import Iterator
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit import random
from jaxbandit.core.arguments import Condition
from jaxbandit.core.records import per_arm, static
from jaxbandit.families.base import Family
from jaxbandit.families.divergence import bernoulli_kl, exponential_kl, gaussian_kl, poisson_kl
from jaxbandit.families.solvers import solved_by
from jaxbandit.families.solvers.builtin import (
    BernoulliSolvers,
    ExponentialSolvers,
    GaussianSolvers,
    PoissonSolvers,
)
from jaxbandit.random.streams import RARE


class Bernoulli(Family):
    """Rewards of 0 or 1. `means`, of shape [*batch, K], are the chances of a 1.

    >>> import jaxbandit as jb
    >>> jb.Bernoulli([0.6, 0.4]).arms
    2
    """

    reward_range = (0.0, 1.0)
    exponential_family = True

    def sample(self, key: Array) -> Array:
        return random.bernoulli(key, self.means)

    @solved_by(BernoulliSolvers)
    def kl(self, p: Array, q: Array) -> Array:
        return bernoulli_kl(p, q)

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    @property
    def _noise(self) -> Array:
        return 0.5

    def _key_revision(self) -> int:
        return self.means is not None and _any_rare(np.minimum(self.means, 1 - self.means))


class _Unstated(float):
    """A default, told apart from the same number when the user states it."""


class Gaussian(Family):
    """Gaussian rewards with `means`, [*batch, K], and a known standard deviation `sigma`.

    `sigma` is one number or one for each arm. An arm with σ = 0 is constant. It is 1 by default,
    except as an assumption about data, where it must be stated.

    >>> import jaxbandit as jb
    >>> jb.Gaussian([0.0, 0.5], sigma=[1, 2])
    Gaussian(means=[0, 0.5], sigma=[1, 2])
    """

    sigma: Array = per_arm(default=_Unstated(1))
    _lacks_sigma: bool = static(default=False, kw_only=True, repr=False)

    exponential_family = True
    _has_default_sigma = False

    def sample(self, key: Array) -> Array:
        return self.means + self.sigma * random.normal(key)

    @solved_by(GaussianSolvers)
    def kl(self, p: Array, q: Array) -> Array:
        return gaussian_kl(q - p, self.sigma)

    def variance(self, mean: Array) -> Array:
        return self.sigma**2 + jnp.zeros_like(mean)

    @property
    def scale(self) -> Array:
        return self.sigma

    @property
    def _noise(self) -> Array:
        return self.sigma

    def conditions(self) -> Iterator[Condition]:
        yield from super().conditions()
        yield (
            (self.sigma >= 0) & (self.sigma < math.inf),
            "sigma is a standard deviation, so it must be finite and not negative",
            self.sigma,
        )

    def replace(self, **changes: Any) -> Self:
        lacks_sigma = self._lacks_sigma and not changes.keys() & {"means", "sigma"}
        return super().replace(**changes, _lacks_sigma=lacks_sigma)

    def _convert_fields(self) -> None:
        is_unstated = type(self) is Gaussian and isinstance(self.sigma, _Unstated)
        super()._convert_fields()
        if is_unstated:  # a problem's is no field, so that it compiles as with sigma=1
            vars(self)["_lacks_sigma" if self.means is None else "_has_default_sigma"] = True


class Poisson(Family):
    """Counts, with `means` of shape [*batch, K].

    >>> import jaxbandit as jb
    >>> jb.Poisson([[1, 2], [1, 3], [1, 4]]).batch_shape
    (3,)
    """

    reward_range = (0.0, math.inf)
    exponential_family = True

    def sample(self, key: Array) -> Array:
        return random.poisson(key, self.means)

    @solved_by(PoissonSolvers)
    def kl(self, p: Array, q: Array) -> Array:
        return poisson_kl(p, q, q - p)

    def variance(self, mean: Array) -> Array:
        return mean

    @property
    def _noise(self) -> Array:
        return abs(self.means) ** 0.5

    def _key_revision(self) -> int:
        return self.means is not None and _any_rare(self.means)


class Exponential(Family):
    """Exponential rewards, given by their `means`, of shape [*batch, K], not by their rates.

    >>> import jaxbandit as jb
    >>> jb.Exponential([2.0, 0.5]).variance(2.0)
    4.0
    """

    reward_range = (0.0, math.inf)
    exponential_family = True

    def sample(self, key: Array) -> Array:
        return self.means * random.exponential(key)

    @solved_by(ExponentialSolvers)
    def kl(self, p: Array, q: Array) -> Array:
        return exponential_kl(p, q, q - p)

    def variance(self, mean: Array) -> Array:
        return mean**2

    @property
    def _noise(self) -> Array:
        return self.means

    def admits(self, mean: Array) -> Array:
        return super().admits(mean) & (mean > 0)

    def _admitted(self) -> str:
        return "finite and positive, not NaN"


def _any_rare(chances: Array) -> bool:
    return bool(np.any((chances > 0) & (chances < RARE)))


FAMILIES: dict[str, type[Family]] = {
    "bernoulli": Bernoulli,
    "gaussian": Gaussian,
    "poisson": Poisson,
    "exponential": Exponential,
}
