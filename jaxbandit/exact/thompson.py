"""Thompson's probabilities under Beta posteriors, for whole tiles at a time.

On two arms, with Beta(a, b) against Beta(c, d) and h = B(a + c, b + d)/(B(a, b) B(c, d)), the first
arm's probability rises by h/a with a success, and falls by h/b with a failure. So does the second's
with its own, and h moves by a ratio. With more arms it is the integral of a polynomial.
"""

import functools
import string
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from jaxbandit.core.arrays import as_float
from jaxbandit.exact.lattice import Lattice, Tiles
from jaxbandit.policies.player import Player
from jaxbandit.policies.stats import Stats


class Duel(NamedTuple):
    first: Array  # the probability of the first arm
    h: Array


def at_the_prior(player: Player, tiles: int) -> Duel:
    (a, c), (b, d) = _prior(player)

    def log_beta(x: Array, y: Array) -> Array:
        return gammaln(x) + gammaln(y) - gammaln(x + y)

    first = 0.5 if player.policy._has_default_prior else player.probabilities(Stats.empty(2), ())[0]
    h = jnp.exp(log_beta(a + c, b + d) - log_beta(a, b) - log_beta(c, d))
    return Duel(jnp.full(tiles, as_float(first)), jnp.full(tiles, h))


def towards_corners(player: Player, duels: Duel, lattice: Lattice, t: Array) -> Duel:
    """One more reward for each tile: those of its corner, and then failures of the second arm.

    So a tile's duel is that of its corner in every round in which it has any states.
    """
    (a, c), (b, d) = _prior(player)
    wins, pulls = lattice.corners[:, 0], lattice.pulls[:, 0]
    others = pulls + lattice.corners[:, 1]
    a, b = a + jnp.minimum(t, wins), b + (jnp.clip(t, wins, pulls) - wins)
    c, d = c + (jnp.clip(t, pulls, others) - pulls), d + jnp.maximum(t - others, 0)
    is_first, is_win = t < pulls, (t < wins) | ((t >= pulls) & (t < others))
    step = duels.h / jnp.where(is_first, jnp.where(is_win, a, b), jnp.where(is_win, c, d))
    ratio = jnp.where(is_win, a + c, b + d) * jnp.where(is_first, a + b, c + d) / (a + b + c + d)
    return Duel(duels.first + jnp.where(is_first == is_win, step, -step), step * ratio)


def from_corners(player: Player, duels: Duel, tiles: Tiles) -> list[Array]:
    """Along the second arm's successes from each corner, and then along the first's."""
    failures = tiles.pulls[..., None] - tiles.successes
    (a, c), (b, d) = _prior(player)
    a, c = a + tiles.successes[0], c + tiles.successes[1]
    b, d = b + jnp.maximum(failures[0], 0), d + jnp.maximum(failures[1], 0)

    def along(duel: Duel, own: tuple, rival: tuple, sign: int) -> Duel:
        """Turn the own arm's failures into successes, one by one."""

        def turned(duel: Duel, own: tuple) -> tuple[Duel, Duel]:
            (a, b, has_failure), (c, d) = (x[:, None] for x in own), rival
            step = jnp.where(has_failure, duel.h / (a * (b + d - 1)), 0)
            return Duel(
                duel.first + sign * (a + b + c + d - 1) * step, (a + c) * (b - 1) * step
            ), duel

        return jax.lax.scan(turned, duel, tuple(x.T for x in own))[1]

    corners = Duel(*(jnp.take(x, tiles.rows, mode="clip")[:, None] for x in duels))
    edges = along(corners, (c, d, failures[1] > 0), (a[:, :1], b[:, :1]), -1)
    found = along(Duel(*(x[..., 0].T for x in edges)), (a, b, failures[0] > 0), (c, d), 1).first
    first = jnp.clip(found.swapaxes(0, 1), 0, 1)
    return [first, 1 - first]


def _prior(player: Player) -> tuple[Array, Array]:
    return player.policy.beta_posterior(Stats.empty(2))


@functools.lru_cache(maxsize=4)
def tables(arms: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """By pulls, successes and Gauss–Legendre node: a density times the weight, and its integral."""
    from scipy import stats  # slow to import

    nodes, weights = np.polynomial.legendre.leggauss((size + arms) // 2)
    pulls, successes = np.indices((size, size))[..., None]
    law = stats.beta(1 + successes, 1 + np.maximum(pulls - successes, 0))
    return law.pdf((nodes + 1) / 2) * weights / 2, law.cdf((nodes + 1) / 2)


def from_tables(both: Any, tiles: Tiles) -> list[Array]:
    """∫ f_a Π F_b, over the other arms b."""
    places = tiles.pulls[..., None], tiles.successes
    densities, below = (jnp.asarray(x).at[places].get(mode="clip") for x in both)
    letters = string.ascii_lowercase[: len(below)]
    formula = ",".join(f"t{x}q" for x in letters) + f"->t{letters}"
    return [
        jnp.einsum(formula, *below[:arm], densities[arm], *below[arm + 1 :])
        for arm in range(len(below))
    ]
