"""The promises of a family of arms."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.contract.promises import (
    RUNS,
    expect,
    expect_pure,
    expect_subclass,
    reporting,
    require_one_instance,
)
from jaxbandit.core.arguments import count
from jaxbandit.core.arrays import COUNT, as_float, float_dtype
from jaxbandit.core.platforms import full_precision
from jaxbandit.core.precision import precise
from jaxbandit.core.records import declares
from jaxbandit.families.base import Family, broadcast_fields, checked_problem, one_arm
from jaxbandit.random.streams import run_key, seed_key, stream_key
from jaxbandit.user_code.compiled import jit

EXPONENTIAL = "exponential_family"
_STANDARD_ERRORS = 5
# The textbook formulas cancel to about this in float32.
_KL_ROUNDING = 1e-5


@precise
@full_precision()
def check_family(problem: Any, *, draws: int = 100_000, seed: Any = 0) -> None:
    """Raise `ContractError`, naming the promise, unless each arm of `problem` keeps the contract.

    It takes `draws` rewards of each from `seed`, and checks `kl` and `variance` where defined.

    >>> class Biased(jb.Family):
    ...     def sample(self, key): return self.means + 1
    >>> jb.check_family(Biased([0.0]), draws=1000)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    jaxbandit.contract.promises.ContractError: broken promise "mean": ... averages 1 over ...
    """
    expect_subclass(problem, Family)
    problem, draws = checked_problem(problem), count("draws", draws, minimum=1000)
    require_one_instance("problem", problem)
    problem = jax.tree.map(jnp.asarray, broadcast_fields(problem, (), problem.arms))
    raw_key = run_key(seed_key(seed), 0, 0)
    keys_of = jax.jit(jax.vmap(lambda arm, n: stream_key(raw_key, arm, n), (None, 0)))
    sample = jit(jax.vmap(type(problem).sample, (None, 0)))
    for number in range(problem.arms):
        arm, keys = one_arm(problem, number), keys_of(number, jnp.arange(draws, dtype=COUNT))
        with reporting(RUNS, "sample must draw one reward of a single arm"):
            rewards = np.asarray(sample(arm, keys), float)
        expect(rewards.ndim == 1, RUNS, f"sample must draw one reward, not {rewards.shape[1:]}")
        if number == 0:
            expect_pure("sample", type(problem).sample, [(arm, keys[n]) for n in range(8)])
        _check_rewards(arm, rewards)
        if _defines(arm, "kl"):
            _check_divergence(arm, problem.means, rewards)


def _check_rewards(arm: Family, rewards: np.ndarray) -> None:
    low, high = np.asarray(arm.reward_range, float_dtype())
    wrong = ~(np.isfinite(rewards) & (rewards >= low) & (rewards <= high))
    drew = f"{arm!r} drew {rewards[wrong.argmax()]:g}"
    expect(~wrong, "rewards in range", f"{drew}, but reward_range is [{low:g}, {high:g}]")
    _expect_moment(arm, rewards, 1, 0.0, "mean")
    if arm.scale is not None:
        # A sub-Gaussian scale is at least the standard deviation.
        excess, allowed = _excess(arm, rewards, 2, float(arm.scale) ** 2)
        expect(excess <= allowed, "scale", f"{arm!r} has a standard deviation above its scale")
    if _defines(arm, "variance") or declares(arm, "exponential_family"):
        with reporting("variance", "variance fails"):
            variance = float(jit(type(arm).variance)(arm.family, arm.means))
        _expect_moment(arm, rewards, 2, variance, "variance")
        if declares(arm, "exponential_family") and variance > 0:
            _check_cumulants(arm, rewards, variance)


def _check_cumulants(arm: Family, rewards: np.ndarray, variance: float) -> None:
    """The score is (x − µ)/V(µ) only if each cumulant is V times the slope of the one before."""
    family = arm.family

    def following(cumulant: Callable) -> Callable:
        return lambda mean: family.variance(mean) * jax.grad(cumulant)(mean)

    third = following(lambda mean: as_float(family.variance(mean)))
    with reporting(EXPONENTIAL, "variance must be differentiable in the mean"):
        cumulants = [float(cumulant(arm.means)) for cumulant in (third, following(third))]
    _expect_moment(arm, rewards, 3, cumulants[0], EXPONENTIAL)
    _expect_moment(arm, rewards, 4, cumulants[1] + 3 * variance**2, EXPONENTIAL)


def _expect_moment(arm: Family, rewards: Any, power: int, expected: float, promise: str) -> None:
    excess, allowed = _excess(arm, rewards, power, expected)
    expect(
        abs(excess) <= allowed,
        promise,
        f"for {arm!r}, (reward − mean){'' if power == 1 else f'**{power}'} averages "
        f"{expected + excess:.4g} over {len(rewards)} draws, where {expected:.4g} was promised",
    )


def _excess(arm: Family, rewards: Any, power: int, expected: float) -> tuple[float, float]:
    """How far a central moment is above `expected`, and how far noise and rounding can put it."""
    mean = float(arm.means)
    deviations = rewards - mean
    reach = np.abs(deviations).max() if np.ptp(rewards) else max(abs(mean), 1)
    terms = deviations**power
    noise = _STANDARD_ERRORS * terms.std() / np.sqrt(len(terms))
    # A reward too rare to have been drawn is not in the standard error.
    unseen = 10 * reach**power / len(terms)
    rounding = np.finfo(float_dtype()).eps * (abs(mean) + reach) * power * reach ** (power - 1)
    return terms.mean() - expected, noise + unseen + rounding


def _check_divergence(arm: Family, means: Array, rewards: np.ndarray) -> None:
    # One reward is an empirical mean, so policies do ask at the edges: 0 and 1 for Bernoulli.
    seen = np.quantile(rewards, np.linspace(0, 1, 9), method="nearest")
    points = np.unique(np.concatenate([means, seen]).astype(float_dtype()))
    p, q = np.meshgrid(points, points, indexing="ij")
    with reporting("kl", "kl must work elementwise, under jit"):
        d = np.asarray(jit(type(arm).kl)(arm.family, p, q))
    expect(d.shape == p.shape, "kl", f"kl must work elementwise, but {p.shape} became {d.shape}")

    def expect_all(holds: np.ndarray, rule: str) -> None:
        at = np.unravel_index(holds.argmin(), holds.shape)
        expect(holds, "kl", f"kl({p[at]:g}, {q[at]:g}) is {d[at]:g}, but {rule}")

    expect_all(d >= -_KL_ROUNDING, "it must not be negative or NaN")
    expect_all((p != q) | (d <= _KL_ROUNDING), "it must be zero on the diagonal")
    nearer = np.where(q > p, np.roll(d, 1, axis=1), np.roll(d, -1, axis=1))
    grows = d >= nearer * (1 - _KL_ROUNDING) - _KL_ROUNDING
    expect_all((p == q) | grows, "it must grow as q moves away from p")


def _defines(arm: Family, method: str) -> bool:
    return getattr(type(arm), method) is not getattr(Family, method)
