"""The posteriors' densities, each on a scale where it has one peak and no edge.

All but Student's are log-concave there, and fall from the peak as Chernoff's bound on their tails.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandit.core.arrays import float_dtype, polynomial
from jaxbandit.families import kl
from jaxbandit.random import samplers

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
# Stirling's series is right to 1e-11 from here on.
_STIRLING_FROM, _STIRLING = 8.0, (1 / 12, -1 / 360, 1 / 1260, -1 / 1680)
# The exponential of this is still a float32.
_LARGEST_EXPONENT = 80.0


class Density:
    """One law for each arm, on a common increasing scale. A point z is in widths from the peak.

    A subclass is a pytree of its parameters, which all have one shape.
    """

    @property
    def centres(self) -> Array:
        """Where the peaks are."""
        raise NotImplementedError

    @property
    def widths(self) -> Array:
        """The lengths over which the laws change, near their peaks."""
        raise NotImplementedError

    @property
    def bends(self) -> Array | float:
        """In widths, how far from its peak a law may still change as abruptly as there."""
        return 0.0

    @property
    def log_peaks(self) -> Array | float:
        """The log density of z at 0."""
        raise NotImplementedError

    def log_and_slope(self, z: Array) -> tuple[Array, Array]:
        """The log density at z, less that at 0, and its derivative."""
        raise NotImplementedError

    def reach(self, level: ArrayLike, upper: bool) -> Array:
        """In widths, how far above or below its peak a draw falls with a chance under e^−level."""
        raise NotImplementedError

    def draw(self, key: Array) -> Array:
        """On the common scale."""
        raise NotImplementedError


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Normal(Density):
    means: Array
    deviations: Array

    @property
    def centres(self) -> Array:
        return self.means

    @property
    def widths(self) -> Array:
        """A constant has a width that nothing can notice, but that a small chance can multiply."""
        return jnp.maximum(self.deviations, _tiny() ** 0.7)

    @property
    def log_peaks(self) -> Array | float:
        return -_LOG_ROOT_TWO_PI

    def log_and_slope(self, z: Array) -> tuple[Array, Array]:
        return -z * z / 2, -z

    def reach(self, level: ArrayLike, upper: bool) -> Array:
        return jnp.sqrt(2 * level + jnp.zeros_like(self.means))

    def draw(self, key: Array) -> Array:
        return self.means + self.deviations * samplers.normal(key, self.means.shape)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Student(Normal):
    freedom: Array

    @property
    def log_peaks(self) -> Array:
        half = self.freedom / 2
        remainders = _stirling_remainder(half + 0.5) - _stirling_remainder(half)
        return half * jnp.log1p(1 / self.freedom) - 0.5 + remainders - _LOG_ROOT_TWO_PI

    def log_and_slope(self, z: Array) -> tuple[Array, Array]:
        power = -(self.freedom + 1)
        return power / 2 * jnp.log1p(z * z / self.freedom), power * z / (self.freedom + z * z)

    def reach(self, level: ArrayLike, upper: bool) -> Array:
        return jnp.sqrt(self.freedom * jnp.expm1(2 * level / self.freedom))

    def draw(self, key: Array) -> Array:
        return self.means + self.deviations * samplers.student(key, self.freedom)


class _OnLogScale(Density):
    """Small parameters leave a long tail on one side, and may leave a cliff on the other."""

    @property
    def variances(self) -> Array:
        """Those of the normal laws that fit the peaks."""
        raise NotImplementedError

    @property
    def widths(self) -> Array:
        return jax.lax.rsqrt(2 + 1 / self.variances)

    @property
    def bends(self) -> Array:
        return (2 + jnp.log1p(self.variances)) / self.widths

    @property
    def log_peaks(self) -> Array:
        return self._remainders() - jnp.log1p(2 * self.variances) / 2 - _LOG_ROOT_TWO_PI

    def _remainders(self) -> Array:
        """What Laplace's method misses of the log density at the peak."""
        raise NotImplementedError


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LogGamma(_OnLogScale):
    """The logarithm of `peaks` × (Gamma(shape) / shape)^sign."""

    shapes: Array
    peaks: Array
    sign: int = dataclasses.field(default=1, metadata={"static": True})

    @property
    def centres(self) -> Array:
        return jnp.log(jnp.maximum(self.peaks, _tiny()))

    @property
    def variances(self) -> Array:
        return 1 / self.shapes

    def _remainders(self) -> Array:
        return -_stirling_remainder(self.shapes)

    def log_and_slope(self, z: Array) -> tuple[Array, Array]:
        unit = self.sign * self.widths
        offset = jnp.minimum(unit * z, _LARGEST_EXPONENT)
        growth = jnp.expm1(offset)
        return -self.shapes * kl.phi(growth, offset), -self.shapes * unit * growth

    def reach(self, level: ArrayLike, upper: bool) -> Array:
        return abs(kl.log_ratio_root(level / self.shapes, upper == (self.sign > 0))) / self.widths

    def draw(self, key: Array) -> Array:
        return self.centres + self.sign * jnp.log(samplers.gamma(key, self.shapes) / self.shapes)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LogOdds(_OnLogScale):
    """log(x/(1 − x)), with x drawn from Beta(a, b)."""

    a: Array
    b: Array

    @property
    def centres(self) -> Array:
        return jnp.log(jnp.maximum(self.a / self.b, _tiny()))

    @property
    def variances(self) -> Array:
        return 1 / self.a + 1 / self.b

    def _remainders(self) -> Array:
        whole, first, second = map(_stirling_remainder, (self.a + self.b, self.a, self.b))
        return whole - first - second

    def log_and_slope(self, z: Array) -> tuple[Array, Array]:
        """−(a + b) d(peak, x), seen from the smaller parameter, whose share rounds least."""
        in_order = self.a <= self.b  # at a tie, `minimum` would halve the slope in each
        least, most = jnp.where(in_order, self.a, self.b), jnp.where(in_order, self.b, self.a)
        unit = jnp.where(in_order, 1, -1) * self.widths
        offset, share = unit * z, least / (least + most)
        capped = jnp.minimum(offset, _LARGEST_EXPONENT)
        growth = jnp.expm1(capped)
        log_total = jnp.log1p(share * growth) + (offset - capped)
        change = growth / (1 + share * growth)
        gain, loss = (1 - share) * change, share * change  # as shares of the peak and of 1 − it
        log = -least * kl.phi(gain, offset - log_total) - most * kl.phi(-loss, -log_total)
        return log, -least * unit * gain

    def reach(self, level: ArrayLike, upper: bool) -> Array:
        near, far = (self.a, self.b) if upper else (self.b, self.a)
        y = kl.bernoulli_root(near / far, level / far)
        return (y + jnp.log1p(-jnp.expm1(-y) * far / near)) / self.widths

    def upper_quantile(self, level: Array) -> Array:
        """The log-odds that a draw exceeds with the chance e^−level, at most 1/(a + b − 1) and 1/2.

        The tail's logarithm is concave, so Newton's method on it converges.
        """
        (a, b), widths, log_peaks = (self.a, self.b), self.widths, self.log_peaks
        steps, depth = (3, 8) if float_dtype() == np.float32 else (5, 32)

        def newton(_: Array, z: Array) -> Array:
            log, slope = self.log_and_slope(z)
            odds = jnp.exp(jnp.minimum(self.centres + z * widths, _LARGEST_EXPONENT))
            hazard = widths * _beta_hazard(a, b, odds, -slope / widths, depth)
            return z + (log + log_peaks - jnp.log(hazard) + level) / hazard

        # The part of the spread that comes from a has a short tail, as a Gamma's cube root shows.
        spread = (jnp.sqrt(2 * level) - 0.8) * jnp.sqrt(self.variances) / (a + b)
        start = (3 * jnp.log1p(spread * b / 3) + spread * a) / widths
        return self.centres + widths * jax.lax.fori_loop(0, steps, newton, start)

    def draw(self, key: Array) -> Array:
        return samplers.beta_log_odds(key, self.a, self.b)


def _beta_hazard(a: Array, b: Array, odds: Array, excess: Array, depth: int) -> Array:
    """The log-odds' density over their upper tail, at the x with (a + b) x − a = `excess`.

    It is DiDonato and Morris's (1992) continued fraction, in which nothing cancels.
    """
    rest = 1 / (1 + odds)

    def term(n: int) -> Array:
        shared = (b + n) / (b + 2 * n + 1) * (excess + 1 + n * (1 + odds * rest))
        return shared + n + (n * (a - n) / (b + 2 * n - 1) * rest if n else 0)

    fraction = term(depth)
    for n in range(depth, 0, -1):
        factor = (b + (n - 1)) * (a + b + (n - 1)) / (b + 2 * n - 1) ** 2 * n * (a - n)
        # For a whole a, the fraction ends where n = a.
        fraction = term(n - 1) + jnp.where(n == a, 0, factor * rest * rest / fraction)
    return fraction


def _tiny() -> float:
    return float(np.finfo(float_dtype()).tiny)


def _stirling_remainder(x: Array) -> Array:
    """log Γ(x) − (x − 1/2) log x + x − log √(2π)."""
    small = jnp.minimum(x, _STIRLING_FROM)
    direct = jax.lax.lgamma(small) - (small - 0.5) * jnp.log(small) + small - _LOG_ROOT_TWO_PI
    return jnp.where(x < _STIRLING_FROM, direct, polynomial((1 / x) ** 2, _STIRLING) / x)
