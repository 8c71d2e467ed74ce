"""Users' policies for the exact tests, and a plain pass that lists states in a dict."""

import collections
import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from scipy import integrate, special

import jaxbandit as jb

REFERENCE = json.loads((Path(__file__).parent / "reference/exact.json").read_text())


class Cooling(jb.RandomisedPolicy):
    rate: float = 1.0

    def weights(self, setting, stats):
        return jnp.exp(self.rate * jnp.sqrt(stats.t) * (stats.means - stats.means.max()))


class BreaksTies(jb.StatsPolicy):
    def choose(self, setting, stats, memory, key):
        return jb.argmax(2 * stats.sums - stats.pulls, key), memory


class Fewest(jb.StatsPolicy):
    def choose(self, setting, stats, memory, key):
        return jnp.argmin(stats.pulls + stats.sums), memory


class Rival(jb.IndexPolicy):
    """Each arm's index reads another arm."""

    def index(self, setting, stats, key):
        return stats.sums - 2 * jnp.roll(stats.sums, 1) - stats.pulls


def listed(means, horizon, probabilities):
    """The probability of each (pulls, successes), for `probabilities(pulls, successes)`."""
    arms = len(means)
    law, one = {((0,) * arms,) * 2: 1.0}, np.eye(arms, dtype=int)
    for _ in range(horizon):
        after = collections.defaultdict(float)
        for (pulls, wins), mass in law.items():
            for arm, p in enumerate(probabilities(np.array(pulls), np.array(wins))):
                if p > 0:
                    more = tuple(pulls + one[arm])
                    after[more, tuple(wins + one[arm])] += mass * p * means[arm]
                    after[more, wins] += mass * p * (1 - means[arm])
        law = after
    return law


def listed_regret(means, horizon, probabilities):
    gaps = max(means) - np.array(means)
    return sum(p * gaps @ pulls for (pulls, _), p in listed(means, horizon, probabilities).items())


def largest(index, opens=True):
    def probabilities(pulls, wins):
        scores = 1.0 * (pulls == 0) if opens and not pulls.all() else index(pulls, wins)
        tied = scores >= scores.max() - 1e-12
        return tied / tied.sum()

    return probabilities


def imed(pulls, wins):
    means, best = wins / pulls, max(wins / pulls)
    divergence = special.rel_entr(means, best) + special.rel_entr(1 - means, 1 - best)
    return -(pulls * divergence + np.log(pulls))


def thompson(alpha, beta):
    def probabilities(pulls, wins):
        a, b = alpha + wins, beta + pulls - wins

        def at_quantile(u):
            below = special.betainc(a, b, special.betaincinv(a, b, u)[:, None])
            return np.where(np.eye(len(a)), 1, below).prod(1)

        return integrate.quad_vec(at_quantile, 0, 1, epsabs=1e-10)[0]

    return probabilities
