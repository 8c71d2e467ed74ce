"""Regret policies for linear arms. Both decide from the counts and sums alone.

A fit costs K d², and a rank-one update of it K d. So a simulation remembers its last fit, and
updates that where one arm alone has changed. It fits afresh often enough that float32 cannot drift.
"""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arguments import Condition, is_risk, not_negative, positive
from jaxbandit.core.arrays import COUNT, as_float, at_arm, choose_tree, largest, total
from jaxbandit.core.platforms import cpu_or_accelerator
from jaxbandit.core.records import is_built_in
from jaxbandit.families.linear import linear_family
from jaxbandit.policies.policy import IndexPolicy
from jaxbandit.policies.setting import Setting, known_horizon
from jaxbandit.policies.stats import PolicyState, Stats
from jaxbandit.random.choice import argmax
from jaxbandit.random.samplers import normal
from jaxbandit.solvers.least_squares import combination, ridge, squared_norms

# A fit serves for at most 2¹⁰ rewards, and until a variance may have shrunk by this factor. At
# the default scale only the first applies, so the runs that share a vector all fit at once.
_PERIOD_BITS, _MOST_SHRINKAGE = 10, 2**11


class _Estimate(NamedTuple):
    """The ridge estimate, as a fit and the updates since."""

    top: Array  # the largest x·θ̂, as of the fit. Beside a large one, small updates would be lost
    means: Array  # [K]: x·θ̂ − `top`
    variances: Array  # [K]: xᵀV⁻¹x
    log_det: Array  # of V/λ
    whitened: Array  # [d, K], as of the fit
    matrix: Array  # [d, d]: V⁻¹ among the whitened features, or a root of it. A fit leaves I
    spare_pulls: Array  # before a variance may have shrunk too far

    def updated(self, update: Callable, arm: Array, pulls: Array, gain: Array) -> Self:
        """With so many more pulls of one arm, whose rewards add up to `gain`."""
        matrix, direction, growth = update(self.matrix, at_arm(self.whitened.T, arm), pulls)
        covariances = combination(direction, self.whitened)
        surprise = gain - pulls * self.top - pulls * at_arm(self.means, arm)
        return self._replace(
            means=self.means + surprise / growth * covariances,
            variances=self.variances - pulls / growth * covariances * covariances,
            log_det=self.log_det + jnp.log(growth),
            matrix=matrix,
        )


def _updated_inverse(inverse: Array, x: Array, pulls: Array) -> tuple[Array, Array, Array]:
    """Sherman and Morrison's. With the old V⁻¹x, and the factor by which det V has grown."""
    direction = combination(x, inverse)
    growth = 1 + pulls * (x @ direction)
    return inverse - (pulls / growth * direction)[:, None] * direction, direction, growth


def _updated_root(root: Array, x: Array, pulls: Array) -> tuple[Array, Array, Array]:
    """Carlson's. It keeps the root triangular, so that a draw is the one that a fit would give."""
    own = root @ x
    growths = 1 + jnp.cumsum(pulls * own * own)
    partial = jnp.cumsum(own[:, None] * root, axis=0)
    earlier = jnp.pad(growths[:-1], (1, 0), constant_values=1)
    above = jnp.pad(partial[:-1], ((1, 0), (0, 0)))
    root = root * earlier[:, None] - (pulls * own)[:, None] * above
    return root * jax.lax.rsqrt(earlier * growths)[:, None], partial[-1], growths[-1]


class _Remembered(NamedTuple):
    estimate: _Estimate
    t: Array
    pulls: Array
    sums: Array


class _RidgePolicy(IndexPolicy):
    regularisation: float = 1.0

    _uses_features = True
    _update_matrix: ClassVar[Any]

    def conditions(self) -> Iterator[Condition]:
        yield from positive(regularisation=self.regularisation)

    def has_opening_round(self, setting: Setting) -> bool:
        return False

    def index(self, setting: Setting, stats: Stats, key: Array) -> Array:
        estimate = self._fitted(setting, stats)
        return estimate.top + self._index_of(setting, estimate, key)

    def recommend(self, setting: Setting, state: PolicyState, key: Array) -> Array:
        """The best arm under θ̂, which may be one that was never pulled."""
        return argmax(self._fitted(setting, state.stats).means, key)

    def start(self, setting: Setting) -> Any:
        """A live state holds nothing but its stats, and a subclass may have another index."""
        stats = Stats.empty(setting.arms)
        estimate = self._fitted(setting, stats)
        if setting.tracks_late_rewards or not is_built_in(self):
            return ()
        return _Remembered(estimate, stats.t, stats.pulls, stats.sums)

    def _scores_with(self, setting: Setting, stats: Stats, memory: Any, key: Array) -> tuple:
        if not isinstance(memory, _Remembered) or stats.pulls.dtype != memory.pulls.dtype:
            return super()._scores_with(setting, stats, memory, key)
        estimate = self._updated(setting, stats, memory)
        memory = _Remembered(estimate, stats.t, stats.pulls, stats.sums)
        return self._index_of(setting, estimate, key), memory

    def _index_of(self, setting: Setting, estimate: _Estimate, key: Array) -> Array:
        raise NotImplementedError

    def _sigma(self, setting: Setting) -> Array:
        return largest(linear_family(self, setting.family).sigma)

    def _fitted(self, setting: Setting, stats: Stats) -> _Estimate:
        family = linear_family(self, setting.family)
        pulls, sums = (family._precisions * as_float(x) for x in (stats.pulls, stats.sums))
        means, whitened, log_det = ridge(family.features, pulls, sums, self.regularisation)
        top, variances, eye = largest(means), squared_norms(whitened), jnp.eye(len(whitened))
        spare_pulls = _MOST_SHRINKAGE / largest(family._precisions * variances)
        return _Estimate(top, means - top, variances, log_det, whitened, eye, spare_pulls)

    def _updated(self, setting: Setting, stats: Stats, memory: _Remembered) -> _Estimate:
        pulls, gains = stats.pulls - memory.pulls, stats.sums - memory.sums
        # The last digit of a sum also moves when its compensation is folded in.
        changed = (pulls != 0) | (abs(gains) > 2 * jnp.finfo(gains.dtype).eps * abs(stats.sums))
        gains = jnp.where(changed, gains, 0)
        arm = total(jnp.where(changed, jnp.arange(setting.arms, dtype=COUNT), 0))
        pulls = as_float(total(pulls))
        estimate = memory.estimate._replace(spare_pulls=memory.estimate.spare_pulls - pulls)
        is_sound = (total(changed.astype(COUNT)) <= 1) & (pulls >= 0) & (estimate.spare_pulls >= 0)
        is_sound &= stats.t >> _PERIOD_BITS == memory.t >> _PERIOD_BITS

        def refit(loop: tuple) -> tuple:
            # Stats that depend on the loop keep XLA from moving the fit out of it.
            now = stats._replace(pulls=jnp.where(loop[0], 0, stats.pulls))
            return ~loop[0], self._fitted(setting, now)

        # A loop in place of a branch, of which a map over runs would always take both sides.
        estimate = cpu_or_accelerator(
            lambda: jax.lax.while_loop(lambda loop: ~loop[0], refit, (is_sound, estimate))[1],
            lambda: choose_tree(is_sound, estimate, self._fitted(setting, stats)),
        )
        # The update comes last, or a kernel would copy the fit in every round to keep the old one.
        weight = is_sound * at_arm(linear_family(self, setting.family)._precisions, arm)
        return estimate.updated(self._update_matrix, arm, weight * pulls, weight * total(gains))


class LinUCB(_RidgePolicy):
    """Pulls the arm of largest x·θ̂ + w √(xᵀV⁻¹x), with no opening round.

    V = λI + Σ N x xᵀ, with λ = `regularisation`, and θ̂ is the ridge estimate. w is `width`, or else
    OFUL's σ √(2 log(1/δ) + log det(V/λ)) + √λ `norm` (Abbasi-Yadkori, Pál and Szepesvári, 2011).
    There `norm` is a bound on ‖θ‖, and `delta` defaults to 1/T.

    >>> policy, setting = jb.LinUCB(width=1), jb.Setting(3, jb.Linear([[1], [2], [-1]], sigma=1))
    >>> policy.probabilities(setting, policy.from_totals(setting, [9, 0, 0], [-9, 0, 0])).tolist()
    [0.0, 0.0, 1.0]
    """

    width: float | None = None
    norm: float = 1.0
    delta: float | None = None

    _update_matrix = staticmethod(_updated_inverse)

    def conditions(self) -> Iterator[Condition]:
        yield from super().conditions()
        yield from not_negative(width=self.width, norm=self.norm)
        delta: Any = self.delta
        if delta is not None:
            yield is_risk(delta), "delta must lie strictly between 0 and 1", delta

    def _index_of(self, setting: Setting, estimate: _Estimate, key: Array) -> Array:
        width: Any = self.width
        if width is None:
            delta = 1 / known_horizon(self, setting) if self.delta is None else self.delta
            noise = self._sigma(setting) * jnp.sqrt(estimate.log_det - 2 * jnp.log(delta))
            width = noise + jnp.sqrt(self.regularisation) * self.norm
        return estimate.means + width * jnp.sqrt(estimate.variances)


class LinearThompson(_RidgePolicy):
    """Pulls the best arm under one draw of θ from N(θ̂, `inflation`² σ² V⁻¹), with no opening round.

    V, θ̂ and `regularisation` are those of `LinUCB`. It is after Agrawal and Goyal (2013).

    >>> policy, setting = jb.LinearThompson(), jb.Setting(2, jb.Linear([[1], [-1]], sigma=1))
    >>> state = policy.from_totals(setting, pulls=[3, 0], sums=[2, 0])  # θ is N(1/2, 1/4)
    >>> policy.probabilities(setting, state).round(2).tolist()
    [0.84, 0.16]
    """

    inflation: float = 1.0

    _update_matrix = staticmethod(_updated_root)

    def conditions(self) -> Iterator[Condition]:
        yield from super().conditions()
        yield from not_negative(inflation=self.inflation)

    def _index_of(self, setting: Setting, estimate: _Estimate, key: Array) -> Array:
        noise = self.inflation * self._sigma(setting) * normal(key, (len(estimate.matrix),))
        return estimate.means + combination(combination(noise, estimate.matrix), estimate.whitened)
