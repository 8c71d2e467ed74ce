"""The family that policies assume of data, for the command line and the sweep file alike."""

from typing import Any

import numpy as np

from jaxbandit.cli.catalogue import PARTS, Description, checked
from jaxbandit.environments.empirical import Empirical
from jaxbandit.families.base import Family
from jaxbandit.families.builtin import Bernoulli, Bounded, Exponential, Gaussian, Poisson

# They read no family, unless they must decide when to stop.
_WITHOUT_FAMILY = {
    *("greedy", "epsilon-greedy", "softmax", "etc", "explore-then-commit"),
    *("known-gap", "potential"),
    *("uniform", "uniform-sampling", "sequential-halving", "successive-rejects", "ucb-e"),
}
# A true sample of a family overstates a little, by chance.
_MOST_OVERSTATED = 2
_TILTS = np.outer([-1, 1], np.geomspace(0.1, 1e6, 24)).ravel()  # per standard deviation


def described_family(family: Any, sigma: Any) -> Description | None:
    """What a problem's `family` means beside data."""
    described = None if family is None else checked(PARTS["family"], family)
    if described is None or described["name"] != "gaussian":
        if sigma is not None:
            raise ValueError("sigma is for the gaussian family")
    elif sigma is None and "sigma" not in described:
        raise ValueError(
            "the gaussian family needs the rewards' standard deviation: give sigma, or leave the "
            "family out to assume only the data's range"
        )
    return described


def assumed_family(data: Empirical, stated: Family | None, sigma: Any) -> Family:
    """The stated family, if it fits the data. By default, the narrowest range that holds them."""
    if stated is None:
        if np.isin(data.values, (0, 1)).all():
            return Bernoulli()
        low, high = data.data_range
        return Bounded(low, high) if low < high else Bounded(min(low, 0), max(high, 0))
    names: tuple[str, ...] = data.names or ()
    if isinstance(stated, Gaussian):
        return Gaussian(sigma=_by_name(stated.sigma if sigma is None else sigma, names))
    if isinstance(stated, Poisson | Exponential):
        for arm, name in enumerate(names):
            if not _fits(stated, *_law(data, arm)):
                raise ValueError(
                    f"the rewards of {name!r} vary more than the {type(stated).__name__.lower()} "
                    "family allows: leave the family out to assume only the data's range"
                )
    return stated


def takes_family(policy: Description, is_stated: bool, stops: bool) -> bool:
    """The default is left out where it changes nothing, since it would enter a store's keys."""
    if "family" in policy:
        return False
    if is_stated or stops:
        return True
    for part in policy.keys() & {"policy", "strategy", "sampling"}:
        return takes_family(policy[part], is_stated=False, stops=part == "strategy")
    return "sigma" not in policy and policy["name"] not in _WITHOUT_FAMILY


def _by_name(sigma: Any, names: tuple[str, ...]) -> Any:
    """The arms of data are in the alphabet's order, which a plain list may not mean."""
    if isinstance(sigma, dict) and sigma.keys() == set(names):
        return [sigma[name] for name in names]
    if isinstance(sigma, dict) or len(np.unique(sigma)) > 1:
        example = ",".join(f"{name}=..." for name in names[:20])
        raise ValueError(f"sigma must be one number, or name each arm of the data: {example}")
    return sigma


def _law(data: Empirical, arm: int) -> tuple[np.ndarray, np.ndarray]:
    """The rewards that an arm can draw, and their probabilities."""
    if data.cutoffs is None:
        rewards = data.values[np.asarray(data.first)[arm] :][: np.asarray(data.size)[arm]]
        values, weights = np.unique(rewards, return_counts=True)
    else:
        values, weights = data.values, np.diff(data.cutoffs[arm].astype(int), append=2**32 - 1)
    return values[weights > 0].astype(float), weights[weights > 0] / weights.sum()


def _fits(family: Family, values: np.ndarray, weights: np.ndarray) -> bool:
    """Whether the family's divergence bounds the law's Cramér function, as guarantees need."""
    if len(values) == 1:
        return True
    mean = weights @ values
    scores = (values - mean) / np.sqrt(weights @ (values - mean) ** 2)
    means, rates = [], []
    for tilt in _TILTS:
        exponents = tilt * scores - np.max(tilt * scores)
        tilted = weights * np.exp(exponents)
        means.append(tilted @ values / tilted.sum())
        rates.append(tilted @ exponents / tilted.sum() - np.log(tilted.sum()))
    return bool(np.all(family.kl(np.array(means), mean) <= _MOST_OVERSTATED * np.array(rates)))
