"""Whether the rewards of a user's family average the means that it declares.

Adaptive sampling biases each run's empirical mean, but not the sum of (reward − mean) over all
pulls (Wald's identity), so that sum is what is tested.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.errors import ResultWarning, expecting_nans
from jaxbandit.families.base import Family, per_instance
from jaxbandit.families.builtin import FAMILIES, Gaussian

_FALSE_ALARMS = 1e-6  # in a call
# A heavy tail hides from the standard error, but not by this many times the wildest run,
# once this many rewards are in.
_WILDEST_RUNS, _ENOUGH_REWARDS = 50, 300


def contradicted_means(problem: Family, pulls: Array, means: Array) -> Iterator[ResultWarning]:
    """`pulls` and `means` are [..., runs, K]."""
    pulls, declared = pulls.astype(float), problem.means.astype(float)
    means, count = np.where(pulls > 0, means, 0), pulls.sum(axis=-2)
    with np.errstate(all="ignore"):
        pooled = np.sum(pulls * means, axis=-2) / count
        drift = count * abs(pooled - declared)
        rounding = 16 * np.spacing(abs(problem.means))
        far = abs(pooled - declared) > np.ptp(declared, axis=-1, keepdims=True) / 100 + rounding

        runs, residues = np.count_nonzero(pulls, axis=-2), means - pooled[..., None, :]
        spread = np.sum(pulls * residues**2, axis=-2) / (runs - 1)
        wildest = np.max(pulls * abs(residues), axis=-2)
        errors = drift / np.sqrt(count * spread)
        far &= (runs < 8) | ~(errors < 4)
        if not far.any():
            return

        from scipy.special import rel_entr, stdtrit  # slow to import

        level = _FALSE_ALARMS / far.size
        # Rewards that never varied may be waiting for a rare one, of any size if they were 0.
        unseen = np.where(pooled == 0, np.inf, np.maximum(abs(pooled), abs(declared)))
        wildest = np.where(wildest > 0, wildest, unseen)
        found = (errors > -stdtrit(runs - 1, level)) & (drift > _WILDEST_RUNS * wildest)
        if (variances := declared_variances(problem)) is None:
            found &= count >= _ENOUGH_REWARDS
        else:
            promised = drift / np.sqrt(count * variances)
            chebyshev = 100 * np.sqrt(far.size)
            found = (found & (promised > 6)) | ((promised > chebyshev) & ~(errors < 4))
        low, high = problem.reward_range
        p, q = (pooled - low) / (high - low), (declared - low) / (high - low)
        chernoff = count * (rel_entr(p, q) + rel_entr(1 - p, 1 - q))
        found = far & (found | (np.isfinite(chernoff) & (chernoff > 10 - np.log(level))))
    if found.any():
        at = np.unravel_index(np.argmax(np.where(found, drift, 0)), found.shape)
        yield ResultWarning(
            f"{count[at]:.0f} rewards of arm {at[-1]} average {pooled[at]:.4g}, but its mean is "
            f"{np.broadcast_to(declared, found.shape)[at]:.4g}, from which regret and errors are "
            f"counted: the expectation of {type(problem).__name__}.sample must be means. See "
            "check_family",
            "means",
        )


def declared_variances(problem: Family) -> np.ndarray | None:
    """[*batch, K], or a bound on them from the family's scale."""
    if type(problem) in FAMILIES.values():  # in NumPy, so that nothing compiles
        return (
            problem.sigma**2 if isinstance(problem, Gaussian) else problem.variance(problem.means)
        )
    for variances in (_variances, _squared_scales):
        # Neither need be defined, and a check must not lose a finished result.
        with contextlib.suppress(Exception), expecting_nans():
            return np.asarray(per_instance(variances, problem), float)
    return None


def _variances(instance: Family) -> Array:
    return jnp.broadcast_to(instance.variance(instance.means), instance.means.shape)


def _squared_scales(instance: Any) -> Array:
    return jnp.broadcast_to(instance.scale**2, instance.means.shape)
