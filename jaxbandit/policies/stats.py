"""The counts and means of a run."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandit.core.arguments import count_array, require, unmasked
from jaxbandit.core.arrays import COUNT, as_float, at_arm, is_traced, one_hot, quotient, smallest
from jaxbandit.core.platforms import enable_x64, is_tracing
from jaxbandit.policies.sums import Spread, Sum
from jaxbandit.random.choice import argmax


class WithSpread(NamedTuple):
    """The fourth field of stats that keep variances. Programs unpack four, so there is no fifth."""

    residues: Array | None
    spread: Spread


class Stats(NamedTuple):
    """What the rewards received so far say. Read `t`, `pulls`, `means`, `sums` and `variances`."""

    t: Array  # the number of rewards
    pulls: Array  # [K]
    totals: Array  # [K]: integers if the rewards are booleans
    residues: Any  # [K]: what rounding has kept out of float totals. Or None, or a WithSpread

    @classmethod
    def empty(cls, arms: int, reward_dtype: DTypeLike = float, variances: bool = False) -> "Stats":
        """No rewards yet. With `variances`, those are kept too."""
        t, pulls = jnp.zeros((), COUNT), jnp.zeros(arms, COUNT)
        totals, residues = (pulls, None) if reward_dtype == jnp.bool_ else Sum.zeros(arms)
        return assembled(t, pulls, totals, residues, Spread.zeros(arms) if variances else None)

    @property
    def sums(self) -> Array:
        """The sum of each arm's rewards."""
        return self.totals if _is_live(self) else as_float(self.totals)

    @property
    def means(self) -> Array:
        """The empirical means; 0 for an arm with no reward."""
        if _is_live(self):
            return self.totals / np.maximum(self.pulls, 1)
        return quotient(self.sums, divisors(self))

    @property
    def variances(self) -> Array:
        """The mean squared deviations, which divide by N; 0 for an arm with no reward."""
        spread = fine_parts(self)[1]
        if spread is None:
            raise ValueError(
                "these stats keep no variances: set `reads_variances = True` in the class of the "
                "policy or rule that reads them, or pass variances=True"
            )
        if _is_live(self):
            return np.maximum(spread.squares.value, 0) / np.maximum(self.pulls, 1)
        return jnp.maximum(spread.squares.value, 0) / divisors(self)

    def add(self, arm: Array, reward: Array) -> "Stats":
        """Count one more reward."""
        self._check_pull(arm, reward)
        if not _is_live(self):
            return counting(self, arm, reward)
        if is_tracing():
            return counting(jax.tree.map(jnp.asarray, self), arm, reward)
        with enable_x64(True):
            return jax.device_get(counting(self, arm, reward))

    def _check_pull(self, arm: Array, reward: Array) -> None:
        if self.pulls.ndim != 1:
            raise ValueError(f"add is for one run's stats, but pulls has shape {self.pulls.shape}")
        for name, value in (("arm", arm), ("reward", reward)):
            if np.size(unmasked(name, value)) != 1:
                raise ValueError(
                    f"add counts one reward of one arm, but {name} has shape {np.shape(value)}: "
                    "call it once for each reward"
                )
        if not is_traced(arm):
            arm, arms = count_array("arm", arm), len(self.pulls)
            require((arm >= 0) & (arm < arms), f"arm must be in 0 to {arms - 1}", arm)
        if fine_parts(self)[0] is None and not is_traced(reward):
            require(np.isin(reward, (0, 1)), "stats of boolean rewards take only 0 and 1", reward)


class PolicyState(NamedTuple):
    """The state of a `StatsPolicy`."""

    stats: Stats
    memory: Any

    @property
    def names(self) -> tuple[str, ...] | None:
        """The arms' names, if they have any."""
        return None


def _is_live(stats: Stats) -> bool:
    """Live calls give NumPy arrays of float64, which JAX by itself would round."""
    is_numpy = type(stats.totals) is np.ndarray and type(stats.pulls) is np.ndarray
    return is_numpy and stats.totals.dtype == np.float64 and stats.pulls.dtype.kind == "i"


def settled(stats: Stats) -> Stats:
    """For stats that were float32, and are now float64: the totals take in their residues."""
    residues, spread = fine_parts(stats)
    if residues is None:
        return stats
    # Smaller ones are float64's own, and stay where they are.
    moved = np.where(abs(residues) > 1e-14 * abs(stats.totals), residues, 0)
    return assembled(stats.t, stats.pulls, stats.totals + moved, residues - moved, spread)


def fine_parts(stats: Stats) -> tuple[Array | None, Spread | None]:
    """The totals' residues, and the spread."""
    return stats.residues if isinstance(stats.residues, WithSpread) else (stats.residues, None)


def assembled(
    t: Array, pulls: Array, totals: Array, residues: Array | None, spread: Spread | None
) -> Stats:
    return Stats(t, pulls, totals, residues if spread is None else WithSpread(residues, spread))


def keeps_variances(stats: Stats) -> bool:
    return fine_parts(stats)[1] is not None


def counting(stats: Stats, arm: Array, reward: Array, sign: int = 1) -> Stats:
    """With one reward more, or one less if `sign` is −1."""
    residues, spread = fine_parts(stats)
    pulled = one_hot(arm, len(stats.pulls))
    gained = jnp.where(pulled, jnp.asarray(reward).astype(stats.totals.dtype), 0)
    pulls, gained = pulled.astype(stats.pulls.dtype), gained if sign == 1 else -gained
    pulls = stats.pulls + pulls if sign == 1 else stats.pulls - pulls
    if residues is None:
        totals = stats.totals + gained
    else:
        totals, residues = Sum(stats.totals, residues).plus(gained)
    if spread is not None:
        own = jnp.maximum(at_arm(pulls, jnp.reshape(arm, ())), 1)
        spread = spread.counting(pulled, as_float(reward), as_float(own), sign)
    return assembled(stats.t + sign, pulls, totals, residues, spread)


def check_state(state: Any, setting: Any) -> None:
    if not isinstance(getattr(state, "stats", None), Stats):
        raise TypeError(
            f"state must come from the policy's own calls, got {type(state).__name__}: select "
            "returns the pair (arm, state)"
        )
    check_arms(state.stats, setting.arms)


def check_arms(stats: Stats, arms: int) -> None:
    if len(stats.pulls) != arms:
        raise ValueError(f"the state has {len(stats.pulls)} arms, but the setting has {arms}")


def divisors(stats: Stats) -> Array:
    """The pulls as floats, with 1 for an arm that has none."""
    if is_discounted(stats):
        return jnp.where(stats.pulls == 0, 1, stats.pulls)
    return as_float(jnp.maximum(stats.pulls, 1))


def is_discounted(stats: Stats) -> bool:
    """Whether the pulls are floats, and so may lie between 0 and 1."""
    return jnp.issubdtype(jnp.result_type(stats.pulls), jnp.floating)


def all_seen(stats: Stats) -> Array:
    return smallest(stats.pulls) != 0


def after_opening(stats: Stats, scores: Array) -> Array:
    """`scores` once every arm has a reward. Until then 1 for those without one, and 0 otherwise."""
    return jnp.where(all_seen(stats), scores, stats.pulls == 0)


def seen_means(stats: Stats) -> Array:
    return jnp.where(stats.pulls > 0, stats.means, -jnp.inf)


def empirical_best(stats: Stats, key: Array) -> Array:
    return argmax(seen_means(stats), key)
