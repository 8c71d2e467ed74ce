"""What the command's policies assume of arms from data."""

from typing import Any

import numpy as np

import jaxbandit as jb
from jaxbandit.cli.values import Named
from jaxbandit.identification.stopping import HISTOGRAM_THRESHOLDS
from jaxbandit.policies.player import policies_in

# They read no family, unless they must decide when to stop.
_WITHOUT_FAMILY = {
    *("Greedy", "EpsilonGreedy", "Softmax", "ExploreThenCommit", "KnownGap", "Potential"),
    *("Uniform", "UniformSampling", "SequentialHalving", "SuccessiveRejects", "UCBE"),
}
# More save few rounds, and cost time and Thompson's regret: see docs/performance.md.
_MOST_BINS = 16
# A true sample of a family overstates a little, by chance.
_MOST_OVERSTATED = 2
_TILTS = np.outer([-1, 1], np.geomspace(0.1, 1e6, 24)).ravel()  # per standard deviation


def default_family(data: Any, must_leap: bool) -> jb.Family:
    """The narrowest range that holds the data, with a histogram unless that would bar a leap."""
    if np.isin(data.values, (0, 1)).all():
        return jb.Bernoulli()
    low, high = data.data_range
    if low == high:
        return jb.Bounded(min(low, 0), max(high, 0))
    return jb.Bounded(low, high, 2 if must_leap else _bins(np.unique(data.values)))


def _bins(values: np.ndarray) -> int:
    """The fewest whose grid holds all of these sorted values, as 5 do for ratings from 1 to 5."""
    shares = (values.astype(float) - values[0]) / (float(values[-1]) - float(values[0]))
    for bins in range(len(values), _MOST_BINS):
        if np.allclose(places := shares * (bins - 1), places.round(), rtol=0, atol=1e-4):
            return bins
    return _MOST_BINS


def can_read_histograms(policy: jb.Policy) -> bool:
    """Whether some part of it gains by more than two bins, and no part refuses them."""

    def refuses(part: Any) -> bool:
        if isinstance(part, jb.Strategy):
            thresholds = {part.threshold, getattr(part.stopping, "threshold", None)}
            return not thresholds <= {*HISTOGRAM_THRESHOLDS}
        has_prior = isinstance(part, jb.Thompson) and not part._has_default_prior
        return has_prior or type(part) in (
            jb.BayesUCB,
            jb.InformationDirected,
            jb.MultinomialThompson,
        )

    parts = policies_in(policy)
    gains = any(isinstance(x, jb.Strategy | jb.KLUCB | jb.IMED | jb.Thompson) for x in parts)
    return gains and not any(map(refuses, parts))


def require_fit(family: Any, data: Any) -> None:
    """Guarantees need the family's divergence to bound each arm's Cramér function."""
    support = data.support()
    for arm, name in enumerate(data.names or ()):
        own = (support.arm == arm) & (support.probabilities > 0)
        rewards, places = np.unique(np.asarray(support.values[own], float), return_inverse=True)
        if len(rewards) == 1:
            continue
        weights = np.bincount(places, support.probabilities[own])
        mean = weights @ rewards
        scores = (rewards - mean) / np.sqrt(weights @ (rewards - mean) ** 2)
        means, rates = [], []
        for tilt in _TILTS:
            exponents = tilt * scores - np.max(tilt * scores)
            tilted = weights * np.exp(exponents)
            means.append(tilted @ rewards / tilted.sum())
            rates.append(tilted @ exponents / tilted.sum() - np.log(tilted.sum()))
        if not np.all(family.kl(np.array(means), mean) <= _MOST_OVERSTATED * np.array(rates)):
            raise ValueError(
                f"the rewards of {name!r} vary more than the {type(family).__name__.lower()} "
                "family allows: leave the family out to assume only the data's range"
            )


def takes_family(policy: Named, is_needed: bool) -> bool:
    """The default is left out where it changes nothing, since it would enter a store's keys."""
    if "family" in policy.arguments:
        return False
    if is_needed:
        return True
    for part in policy.arguments.keys() & {"policy", "strategy", "sampling"}:
        return takes_family(policy.arguments[part], is_needed=part == "strategy")
    return "sigma" not in policy.arguments and policy.cls.__name__ not in _WITHOUT_FAMILY


def sigma_by_name(sigma: Any, names: tuple[str, ...]) -> Any:
    """The arms of data are in the alphabet's order, which a plain list may not mean."""
    if sigma is None:
        raise ValueError(
            "the gaussian family needs the rewards' standard deviation: give sigma, or leave the "
            "family out to assume only the data's range"
        )
    if isinstance(sigma, dict) and sigma.keys() == set(names):
        return [sigma[name] for name in names]
    if isinstance(sigma, dict) or len(np.unique(sigma)) > 1:
        example = ",".join(f"{name}=..." for name in names[:20])
        raise ValueError(f"sigma must be one number, or name each arm of the data: {example}")
    return sigma
