"""The built-in families. An arm has N rewards, with sum S, mean m and variance V."""

import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandit.core.arguments import Condition, one_of
from jaxbandit.core.arrays import as_float, largest, total
from jaxbandit.core.names import names_of, require_same_order
from jaxbandit.core.records import per_arm, with_fields
from jaxbandit.families import kl, posteriors
from jaxbandit.families.base import Assumption, Family, checked_problem
from jaxbandit.families.posteriors import Posterior, beta_parameters
from jaxbandit.families.tails import BennettTail, Tail, bounded_tail
from jaxbandit.random import samplers
from jaxbandit.user_code.overrides import unless_overridden

# A constant arm is given this share of the other arm's variance, to keep divergences finite.
_LEAST_VARIANCE_SHARE = 1e-12
DEFAULT_SIGMA = float("1")  # an object of its own, so that `is` tells it from a stated 1


class Bernoulli(Family):
    """Rewards of 0 or 1. `means`, of shape [*batch, K], are the probabilities of a 1.

    d(p, q) = p log(p/q) + (1 − p) log((1 − p)/(1 − q)). The posterior is Beta(1 + S, 1 + N − S).

    >>> round(float(jb.Bernoulli().kl(0.5, 0.25)), 4)
    0.1438
    """

    reward_range = (0.0, 1.0)
    whole_rewards = exponential_family = True
    has_beta_prior = unless_overridden("posterior", value=True)
    default_threshold = "informational"
    _noise = 0.5

    def sample(self, key: Array) -> Array:
        return samplers.bernoulli(key, self.means)

    def sample_sum(self, key: Array, count: ArrayLike) -> Array:
        return samplers.binomial(key, self._counts(count), self.means)

    def _tail(self, upper: bool) -> Tail:
        means = self.means
        return bounded_tail(means * (1 - means), 1 - means if upper else means)

    def kl(self, p: Array, q: Array) -> Array:
        return kl.bernoulli_kl(p, q)

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def posterior(
        self, stats: Any, parameters: Callable = beta_parameters, at_least_one: bool = True
    ) -> Posterior:
        a, b = parameters(stats)
        return posteriors.beta(a, b, at_least_one)

    def invert_kl(self, mean: Array, level: Array, upper: bool) -> Array:
        near, far = (mean, 1 - mean) if upper else (1 - mean, mean)
        y = kl.bernoulli_distance(near, far, level)
        return mean - far * jnp.expm1(-y) if upper else mean * jnp.exp(-y)

    def upper_scores(self, means: Array, levels: Array) -> Array:
        return kl.upper_bound_scores(means, levels)

    def _kl_step(self, mean: Array, step: Array) -> Array:
        return kl.poisson_step(mean, step) + kl.poisson_step(1 - mean, -step)

    def _histograms(self, grid: Any) -> Array:
        means = self.means[..., None]
        return (1 - means) * grid.shares(0.0) + means * grid.shares(1.0)


class Gaussian(Family):
    """Gaussian rewards with `means`, [*batch, K], and a known standard deviation `sigma`.

    `sigma` is one number or one for each arm. An arm with σ = 0 is constant. Left out it is 1,
    except as an assumption about data, where it must be stated. d(p, q) = (p − q)²/(2σ²), and the
    posterior is N(m, σ²/N).

    >>> jb.kl(jb.Gaussian([0.0, 0.0], sigma=[1, 2]), 2.0).tolist()
    [2.0, 0.5]
    """

    sigma: Array = per_arm(default=DEFAULT_SIGMA)

    exponential_family = True
    default_threshold = "gaussian"
    # Whether σ was left out. That makes no difference to a simulation.
    _lacks_sigma = False

    def sample(self, key: Array) -> Array:
        return self.means + self.sigma * samplers.normal(key)

    def sample_sum(self, key: Array, count: ArrayLike) -> Array:
        n = as_float(self._counts(count))
        return n * self.means + self.sigma * jnp.sqrt(n) * samplers.normal(key, n.shape)

    def _tail(self, upper: bool) -> Tail:
        return Tail(self.sigma**2, 0.0, math.inf)

    def kl(self, p: Array, q: Array) -> Array:
        is_constant = self.sigma == 0
        divergence = 0.5 * ((q - p) / jnp.where(is_constant, 1, self.sigma)) ** 2
        return jnp.where(is_constant & (divergence > 0), jnp.inf, divergence)

    def variance(self, mean: Array) -> Array:
        return self.sigma**2 + jnp.zeros_like(mean)

    def posterior(self, stats: Any) -> Posterior:
        return posteriors.gaussian(stats.means, self.sigma, stats.divisors)

    def invert_kl(self, mean: Array, level: Array, upper: bool) -> Array:
        width = self.sigma * jnp.sqrt(2 * level)
        width = jnp.where(jnp.isposinf(level) & (self.sigma == 0), 0, width)
        return mean + width if upper else mean - width

    def pair_cost(
        self, other: Self, mean: Array, other_mean: Array, ratio: Array, tolerance: Array | None
    ) -> tuple[Array, Array]:
        gap = mean - other_mean if tolerance is None else mean - other_mean + tolerance
        # In units of the pair's larger σ, so that no scale of rewards underflows when squared.
        unit = jax.lax.stop_gradient(jnp.maximum(self.sigma, other.sigma))
        over_unit = 1 / jnp.where(unit > 0, unit, 1)
        ahead, behind = (self.sigma * over_unit) ** 2, (other.sigma * over_unit) ** 2
        gap = gap * over_unit
        floor = _LEAST_VARIANCE_SHARE * jnp.where(unit > 0, 1, gap**2 + 1e-20)
        ahead, behind = jnp.maximum(ahead, floor), jnp.maximum(behind, floor)
        pull = gap / (ahead * ratio + behind)
        return 0.5 * (pull * ratio * ahead) * (pull * ratio), 0.5 * (pull * behind) * pull

    @property
    def scale(self) -> Array:
        return self.sigma

    _noise = scale

    def conditions(self) -> Iterator[Condition]:
        yield from super().conditions()
        message = "sigma is a standard deviation, so it must be finite and not negative"
        yield (self.sigma >= 0) & (self.sigma < math.inf), message, self.sigma

    def _singular_fields(self) -> Iterator[tuple[Array, Array]]:
        yield from super()._singular_fields()
        yield self.sigma, self.sigma < _LEAST_VARIANCE_SHARE**0.5 * self.sigma.max()

    def _on_data(self) -> Family:
        return GaussianWithoutSigma() if self._lacks_sigma else self

    @property
    def family(self) -> Self:
        """A problem whose σ was left out has σ = 1."""
        return with_fields(super().family, _lacks_sigma=self._lacks_sigma and self.means is None)

    def replace(self, **changes: Any) -> Self:
        keeps_mark = self._lacks_sigma and self.means is None and not changes
        return self if keeps_mark else super().replace(**changes)

    def _convert_fields(self) -> None:
        is_left_out = type(self) is Gaussian and self.sigma is DEFAULT_SIGMA
        super()._convert_fields()
        if is_left_out:
            vars(self)["_lacks_sigma"] = True

    def _flatten(self) -> tuple[list[Any], Any]:
        """A problem drops the mark, so that it compiles as with sigma=1."""
        leaves, (names, rest) = super()._flatten()
        mark = (("_lacks_sigma", True),) if self._lacks_sigma and self.means is None else ()
        return leaves, (names, rest + mark)


class GaussianWithoutSigma(Gaussian):
    """What `Gaussian()` says of data. It serves any decision that does not read σ."""

    sigma: ClassVar[Any]  # type: ignore[misc]
    conditions = Family.conditions

    @property  # type: ignore[no-redef]
    def sigma(self) -> NoReturn:
        raise ValueError(
            "this decision needs the rewards' standard deviation, and Gaussian() does not state "
            "it: give it, as in Gaussian(sigma=30), or give their range with Bounded(low, high), "
            "or learn it with UnknownVariance()"
        )


class Poisson(Family):
    """Counts, with `means` of shape [*batch, K].

    d(p, q) = q − p + p log(p/q), and the posterior is Gamma(1 + S)/N.

    >>> float(jb.Poisson().kl(0.0, 2.0))
    2.0
    """

    reward_range = (0.0, math.inf)
    whole_rewards = exponential_family = True

    def sample(self, key: Array) -> Array:
        return samplers.poisson(key, self.means)

    def sample_sum(self, key: Array, count: ArrayLike) -> Array:
        return samplers.poisson(key, as_float(self._counts(count)) * self.means)

    def _tail(self, upper: bool) -> Tail:
        means = self.means
        return BennettTail(means, 1 / 3, math.inf) if upper else Tail(means, 0.0, means)

    def kl(self, p: Array, q: Array) -> Array:
        return kl.poisson_kl(p, q, q - p)

    def variance(self, mean: Array) -> Array:
        return mean

    def posterior(self, stats: Any) -> Posterior:
        return posteriors.gamma(1 + stats.sums, stats.divisors)

    def invert_kl(self, mean: Array, level: Array, upper: bool) -> Array:
        tiny = kl.TINY
        relative = jnp.clip(level / kl.at_least(mean, tiny), tiny**2, 1e30)
        s = kl.log_ratio_root(relative, upper)
        return mean + level + mean * s if upper else mean * jnp.exp(s)

    def _kl_step(self, mean: Array, step: Array) -> Array:
        return kl.poisson_step(mean, step)

    @property
    def _noise(self) -> Array:
        return abs(self.means) ** 0.5


class Exponential(Family):
    """Exponential rewards, given by their `means`, of shape [*batch, K], not by their rates.

    d(p, q) = p/q − 1 − log(p/q), and the posterior is S/Gamma(N).

    >>> round(float(jb.Exponential().kl(2.0, 1.0)), 4)
    0.3069
    """

    reward_range = (0.0, math.inf)
    exponential_family = True

    def sample(self, key: Array) -> Array:
        return self.means * samplers.exponential(key)

    def sample_sum(self, key: Array, count: ArrayLike) -> Array:
        n = as_float(self._counts(count))
        sums = self.means * samplers.gamma(key, jnp.maximum(n, 1), at_least_one=True)
        return jnp.where(n == 0, 0, sums)

    def _tail(self, upper: bool) -> Tail:
        means = self.means
        return Tail(means**2, means, math.inf) if upper else Tail(means**2, 0.0, means)

    def kl(self, p: Array, q: Array) -> Array:
        return kl.exponential_kl(p, q, q - p)

    def variance(self, mean: Array) -> Array:
        return mean**2

    def posterior(self, stats: Any) -> Posterior:
        is_discounted = stats.pulls.dtype.kind == "f"  # so some shapes may be below 1
        return posteriors.inverse_gamma(stats.divisors, stats.sums, not is_discounted)

    def invert_kl(self, mean: Array, level: Array, upper: bool) -> Array:
        return mean * jnp.exp(-kl.log_ratio_root(jnp.minimum(level, 1e30), not upper))

    def _kl_step(self, mean: Array, step: Array) -> Array:
        return kl.exponential_kl(mean, kl.moved(mean, step), step)

    @property
    def _noise(self) -> Array:
        return self.means

    def admits(self, mean: Any) -> Array:
        return super().admits(mean) & (mean > 0)

    def _admitted(self) -> str:
        return "finite and positive, not NaN"


class UnknownVariance(Assumption):
    """Assumes Gaussian rewards, and learns each arm's variance from them. It takes no `means`.

    It has neither a divergence nor a scale. Its posterior, from three rewards on, is
    m + T √(V/(N − 2)), with T Student's on N − 2 degrees of freedom (Honda and Takemura, 2014).

    >>> setting, policy = jb.Setting(2, jb.UnknownVariance()), jb.Thompson()
    >>> state = policy.from_totals(setting, pulls=[50, 50], sums=[0, 20], variances=[4, 4])
    >>> policy.probabilities(setting, state).round(1).tolist()
    [0.2, 0.8]
    """

    reads_variances = variance_is_unknown = range_is_unknown = True

    def kl(self, p: Array, q: Array) -> Array:
        raise TypeError(
            "UnknownVariance has no divergence between two means, which this use needs: assume a "
            "range with Bounded(low, high), or take a policy that learns the variance, such as "
            "Thompson(family=UnknownVariance())"
        )

    def _fitted(self, stats: Any) -> Family:
        return Gaussian(sigma=jnp.sqrt(stats.variances))

    def posterior(self, stats: Any) -> Posterior:
        """An arm that looks steady may not yet have shown a rare reward, and then never would.

        So it borrows the variance of all rewards: in full if its own are all equal, and else as a
        floor that rises as the arm falls behind the others.
        """
        pulls, means, own = as_float(stats.pulls), stats.means, stats.variances
        shares = pulls / jnp.maximum(total(pulls), 1)
        # Measured from one of them, equal means differ by exactly nothing.
        offsets = means - largest(means)
        overall = total(shares * (own + (offsets - total(shares * offsets)) ** 2))
        floor = overall * jnp.where(own > 0, 0.5 - pulls / largest(stats.divisors), 1)
        freedom, improper = jnp.maximum(pulls - 2, 1), pulls < 3
        scales = jnp.sqrt(jnp.maximum(own, floor) / freedom)
        return posteriors.student(means, scales, freedom, improper)


# The names that `Setting`, `family=` and the command take.
FAMILIES = {kind.__name__.lower(): kind for kind in (Bernoulli, Gaussian, Poisson, Exponential)}


def as_family(family: Any) -> Family:
    if isinstance(family, str):
        one_of("family", family.lower(), FAMILIES)
        family = FAMILIES[family.lower()]
    if isinstance(family, type) and issubclass(family, Family):
        family = family()
    if not isinstance(family, Family):
        raise TypeError(f"family must be one such as jaxbandit.Bernoulli(), got {family!r}")
    if family.means is not None and np.ndim(family.means) == 0:
        raise ValueError(
            f"{family!r} has one mean, which a family would drop: give parameters by name, as in "
            "Gaussian(sigma=2)"
        )
    return family.family


def assumed_problem(problem: Any, family: Any) -> Family:
    """The checked problem, as it looks to a policy that assumes the `family`, if there is one."""
    problem = checked_problem(problem)
    if family is None and problem.range_is_unknown and type(problem).kl is Family.kl:
        raise TypeError(
            f"{type(problem).__name__} arms have no divergence of their own: for their bounds, "
            "assume one, as in family=Bounded(low, high, bins=16)"
        )
    if family is None:
        return problem
    require_same_order(names_of(problem), family := as_family(family))
    return family._assumed_of(problem)
