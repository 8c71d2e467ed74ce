"""Leaps for a policy that draws its arm, by thinning.

Over a block of the leader's pulls, the chance that another arm takes a round has a bound. Rounds
are marked with that chance, so the wait for a mark is geometric, and the leader gets the rounds
before it. A marked round is then decided in the way that restores the true chances.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import (
    AnyArray,
    as_float,
    at_arm,
    first_best,
    namespace,
    one_hot,
    smallest,
    total,
)
from jaxbandit.engine.leaps.base import (
    Job,
    Leap,
    Leaps,
    exploring_pulls,
    mean_bound,
    reward_variances,
    whole_rounds,
)
from jaxbandit.engine.round import Lane, Run, pulled
from jaxbandit.families.base import gaps, one_arm
from jaxbandit.families.densities import Density
from jaxbandit.policies.bounded_regret import Potential
from jaxbandit.policies.player import Player
from jaxbandit.policies.policy import opening_or
from jaxbandit.policies.stats import Stats, all_seen
from jaxbandit.policies.thompson import Thompson
from jaxbandit.random.choice import argmax, draw_arm
from jaxbandit.random.streams import SELECTION, random_bits, stream_key, to_uniform
from jaxbandit.user_code.overrides import overridden

# A block is about so many waits long. A longer one has a looser bound.
_WAITS = 3.0
# A mean is lowered by this share, which is more than rounding can move it.
_ROUNDING = 2.0**-50
# The `draw` numbers of a key that the policies' own samplers leave free.
_WAIT, _PROPOSAL = 2, 3
# In widths. No mass lies beyond, and its square is still a number.
_FURTHEST = 1e100


class Block(NamedTuple):
    """The leader's next pulls, `more` of them and then one round."""

    leader: Array
    more: Array
    lowest: Array  # of its running mean

    def worst(self, stats: Stats, later: Array | int = 0) -> Stats:
        """With the leader at its lowest mean, after so many of its pulls."""
        own = one_hot(self.leader, len(stats.pulls))
        pulls = stats.pulls + jnp.where(own, later, 0)
        sums = jnp.where(own, self.lowest * as_float(pulls), stats.sums)
        return Stats(stats.t + later, pulls, sums, None)


class _Marks(NamedTuple):
    """Each round gets each kind of mark independently."""

    chances: Array  # [kinds]
    choose: Callable[[Stats, Array, Array], Array]  # the arm, from the stats, the marks and a key


class _Thinning(Leaps):
    policy: ClassVar[type]
    # The methods from which the bound was derived.
    relies_on: ClassVar[tuple[str, ...]]

    @classmethod
    def serves(cls, job: Job) -> bool:
        is_prompt = not (job.has_batches or job.has_delay)
        return isinstance(job.policy, cls.policy) and is_prompt and not job.stops

    @classmethod
    def obstacle(cls, job: Job) -> str | None:
        kind = type(job.policy)
        hooks = {"init", "select", "update", "choose", "learn", *cls.relies_on}
        if own := sorted(overridden(kind) & hooks):
            return (
                f"{kind.__name__} has its own {own[0]}, and only {cls.policy.__name__}'s is known"
            )
        return None

    def leader(self, player: Player, stats: Stats) -> Array:
        """Any arm gives the right law. The one that is pulled most often gives long waits."""
        raise NotImplementedError

    def marks(self, player: Player, stats: Stats, block: Block) -> _Marks:
        """A round of the block that has none of them is the leader's."""
        raise NotImplementedError

    def tuning(self, run: Run) -> Array:
        """The length of the next block."""
        return as_float(run.stats.t)

    def leap(self, run: Run, lane: Lane, tuning: Array, room: Array) -> Leap:
        player, stats = lane.player, run.stats
        key, leader = stream_key(lane.raw_key, SELECTION, stats.t), self.leader(player, stats)
        pulls, mean = at_arm(stats.pulls, leader), at_arm(stats.means, leader)
        more = whole_rounds(tuning, jnp.minimum(pulls, lane.horizon - stats.t - 1))
        lowest = mean_bound(one_arm(lane.problem, leader), mean, pulls, more, self.level)
        lowest = jnp.maximum(
            lowest - _ROUNDING * abs(lowest), player.setting.family.reward_range[0]
        )
        chances, choose = self.marks(player, stats, Block(leader, more, lowest))

        rates = jnp.maximum(-jnp.log1p(-jnp.minimum(chances, 1)), 1e-300)
        waits = whole_rounds(_rounded(_exponentials(key, len(rates), _WAIT)[0] / rates), more + 1)
        wait = jnp.minimum(smallest(waits), more)
        run = pulled(run, lane, leader, wait)
        run = pulled(run, lane, choose(run.stats, waits == wait, key), jnp.ones_like(wait))

        length = jnp.clip(_rounded(_WAITS / total(rates)), tuning / 4, 2 * tuning + 1)
        first = jnp.where(one_hot(leader, len(stats.pulls)), room, 0)
        return Leap(run, jnp.minimum(length, as_float(run.stats.t)), first)


class ThompsonLeaps(_Thinning):
    """A bar lies below all the leader's draws, and an arm's mark says that its draw may pass it.

    The posteriors are log-concave, so above the bar each lies under the exponential that touches it
    there. A mark has the chance of that envelope's mass, and proposes a draw from it.
    """

    policy = Thompson
    relies_on = ("index", "argmax_scores", "beta_posterior", "_posterior")

    @classmethod
    def obstacle(cls, job: Job) -> str | None:
        if "posterior" in overridden(kind := type(job.family)):
            return f"{kind.__name__} has its own posterior, whose tails are not known"
        return super().obstacle(job)

    def steps(self, job: Job, rounds: AnyArray) -> AnyArray:
        """Most are single rounds, before the leader's posterior is narrow beside the gaps."""
        pulls = exploring_pulls(job)
        return namespace(pulls).minimum(4 * pulls.sum(-1), rounds)

    def leader(self, player: Player, stats: Stats) -> Array:
        laws = _posteriors(player, stats)
        return first_best(laws.centres - (2 * self.level) ** 0.5 * laws.widths)

    def marks(self, player: Player, stats: Stats, block: Block) -> _Marks:
        laws, own = _posteriors(player, stats), one_hot(block.leader, len(stats.pulls))
        opened = all_seen(stats) if player.policy.has_opening_round(player.setting) else True
        start = jnp.clip(
            (self._bar(player, stats, block) - laws.centres) / laws.widths, 0, _FURTHEST
        )
        log, slope = laws.log_and_slope(start)
        masses = jnp.exp(log + laws.log_peaks) / -slope
        # Any other arm is marked in every round, and draws as usual.
        is_thinned = opened & ~own & (slope < 0) & (masses < 1)

        def choose(stats: Stats, marked: Array, key: Array) -> Array:
            fall, allowed = _exponentials(key, len(marked), _PROPOSAL)
            proposed = start - fall / slope
            is_above = marked & (log - fall - laws.log_and_slope(proposed)[0] < allowed)
            thinned = jnp.where(is_above, laws.centres + proposed * laws.widths, -jnp.inf)
            draws = jnp.where(is_thinned, thinned, _posteriors(player, stats).draw(key))
            return argmax(opening_or(opened, stats, draws), key)

        chances = jnp.where(is_thinned, masses, jnp.where(own & opened, 0, 1))
        return _Marks(chances, choose)

    def _bar(self, player: Player, stats: Stats, block: Block) -> Array:
        """Chernoff's exponent is a weight, the count with the prior's, times a divergence.

        The weight is least at the block's start. As the prior fades, the peak moves one way, so it
        is lowest at one of the ends. At the far end, a higher level undoes the gain in weight.
        """

        def lowest_draw(later: Array | int, level: Array) -> Array:
            laws = _posteriors(player, block.worst(stats, later))
            law = jax.tree.map(lambda values: at_arm(values, block.leader), laws)
            # By concavity, a Newton step from anywhere lands beyond the level.
            guess = -jnp.sqrt(2 * level)
            log, slope = law.log_and_slope(guess)
            return law.centres + (guess - (log + level) / slope) * law.widths

        more = as_float(block.more)
        level, growth = self.level + jnp.log1p(more), more / at_arm(stats.divisors, block.leader)
        return jnp.minimum(lowest_draw(0, level), lowest_draw(block.more, level * (1 + growth)))


class PotentialLeaps(_Thinning):
    """The other arms' share never rises with the leader's mean, so it is largest at the lowest."""

    policy = Potential
    relies_on = ("weights", "arm_probabilities")

    @classmethod
    def obstacle(cls, job: Job) -> str | None:
        if callable(job.policy.potential):
            return "a potential of your own is not known to rise with the distance"
        return super().obstacle(job)

    def steps(self, job: Job, rounds: AnyArray) -> AnyArray:
        """Unless a mean clears the bar, every arm keeps a share. So do constants that tie."""
        problem, xp = job.problem, namespace(job.problem, job.policy)
        by_arm, variances = gaps(problem), reward_variances(problem)
        distances = xp.asarray(job.policy.best_mean)[..., None] - problem.means
        is_below = 2 * distances >= xp.asarray(job.policy.epsilon)[..., None]
        is_worse, all_below = is_below & (by_arm > 0), is_below.all(-1, keepdims=True)
        shares = (1 - by_arm / xp.where(is_worse, distances, 1)) ** 2 * (is_worse & all_below)
        tied = (by_arm == 0) & (all_below | (variances == 0))
        others = shares.sum(-1) + xp.maximum(tied.sum(-1) - 1, 0)
        exploring = (variances / xp.where(is_worse, distances, xp.inf) ** 2).sum(-1)
        return xp.minimum(exploring + rounds * others / (1 + others), rounds)

    def leader(self, player: Player, stats: Stats) -> Array:
        return first_best(stats.means)

    def marks(self, player: Player, stats: Stats, block: Block) -> _Marks:
        own = one_hot(block.leader, len(stats.pulls))

        def others(stats: Stats) -> Array:
            return jnp.where(own, 0, player.probabilities(stats, ()))

        bound = total(others(block.worst(stats)))

        def choose(stats: Stats, marked: Array, key: Array) -> Array:
            chances = others(stats)
            weights = jnp.where(own, jnp.maximum(bound - total(chances), 0), chances)
            return jnp.where(marked[0], draw_arm(weights, key), block.leader)

        return _Marks(bound[None], choose)


def _posteriors(player: Player, stats: Stats) -> Density:
    posterior: Any = player.policy._posterior(player.setting, stats)
    return posterior.density()


def _exponentials(key: Array, size: int, draw: int) -> list[Array]:
    """Two independent arrays."""
    return [-jnp.log(to_uniform(bits)) for bits in random_bits(key, (size,), draw)]


def _rounded(rounds: Array) -> Array:
    """To 24 bits. The engines differ in the last ones, and a round more would be another run."""
    bits = jax.lax.bitcast_convert_type(rounds, jnp.int64)
    return jax.lax.bitcast_convert_type((bits + 2**28) & -(2**29), rounds.dtype)
