"""What a run's stats say about its answer: the pieces from which rules are written."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import COUNT, as_float, at_arm, first_best, one_hot, smallest, some
from jaxbandit.core.records import with_fields
from jaxbandit.families.base import Family
from jaxbandit.families.builtin import Gaussian, UnknownVariance
from jaxbandit.policies.live import on_live_stats
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import Stats, all_seen, check_arms, seen_means
from jaxbandit.random.choice import argmax
from jaxbandit.solvers.allocation import improve_weights
from jaxbandit.solvers.challengers import leader_of, with_leader
from jaxbandit.solvers.game import even_play, refit
from jaxbandit.solvers.likelihood import pair_costs
from jaxbandit.solvers.pairs import LEVEL, Pairs, listed, one_pair
from jaxbandit.solvers.questions import against_the_rest, answer_to, asks_best_arm, claims


class Evidence(NamedTuple):
    """The likelihood ratio Z, and the pair that attains it. An arm against a level is both."""

    statistic: Array
    leader: Array
    challenger: Array
    costs: Array  # [K]: the least cost of each arm's pairs; infinite for a sole best arm


@on_live_stats
def likelihood_ratio(setting: Setting, stats: Stats, key: Array | None = None) -> Evidence:
    """Z, the least cost of a pair of the empirical answer to the setting's question.

    With a ahead of b, that is the least N_a d(m_a, u) + N_b d(m_b, u + ε). Ties go to the first
    arm, or at random if there is a `key`. Z is 0 while an arm has no reward.
    """
    check_arms(stats, setting.arms)
    if asks_best_arm(setting.question):
        leader = leading_arm(stats, key)
        costs = costs_against(setting, stats, leader)
        challenger = cheapest(costs, key)
    else:
        pairs = empirical_claims(setting, stats)
        by_pair = listed(pairs, costs_of(setting, stats, pairs)[0])
        leader, challenger = arms_of(one_pair(pairs, cheapest(by_pair, key)))
        costs = jnp.full(setting.arms, jnp.inf, by_pair.dtype)
        for arms in _without_levels(*pairs.flat()[:2]):
            costs = costs.at[arms].min(by_pair)
    return Evidence(jnp.where(all_seen(stats), smallest(costs), 0), leader, challenger, costs)


@on_live_stats
def weights_step(setting: Setting, stats: Stats, weights: Array) -> Array:
    """One solver step from `weights` towards w* of the empirical means.

    Start from uniform weights and pass each round's result to the next. The result is uniform
    while a pair of the empirical answer is tied, or an arm has no reward.
    """
    check_arms(stats, setting.arms)
    family, means = estimated_family(setting, stats), stats.means
    if asks_best_arm(setting.question):
        improved = improve_weights(family, means, weights, setting.tolerance)
    else:  # the caller keeps no multipliers, so they are found afresh
        pairs = empirical_claims(setting, stats)
        play = even_play(pairs, setting.arms)._replace(weights=weights)
        improved = refit(family, means, pairs, play, setting.tolerance).weights
    return jnp.where(all_seen(stats), improved, 1 / setting.arms)


def estimated_family(setting: Setting, stats: Stats) -> Family:
    """The family whose divergences the costs use."""
    if isinstance(setting.family, UnknownVariance):
        return Gaussian(sigma=jnp.sqrt(stats.variances))
    return setting.family


def unmeasured(setting: Setting, stats: Stats) -> Array:
    """The arms of which nothing can be said yet: equal rewards show no variance."""
    if isinstance(setting.family, UnknownVariance):
        return stats.variances == 0
    return stats.pulls == 0


def starved(setting: Setting, stats: Stats, pulls: Array) -> Array:
    """Under an unknown variance, the arms to pull before any other. `pulls` may count late ones.

    An arm may look steady only because it has not yet shown a rare reward, as a noisier one has.
    So it keeps up with half of that arm's pulls, unless it has half of Z even with that variance.
    """
    noisiest = first_best(stats.divisors * stats.variances)
    alike = with_fields(setting, family=Gaussian(sigma=jnp.sqrt(at_arm(stats.variances, noisiest))))
    doubted = likelihood_ratio(alike, stats)
    costs = jnp.where(one_hot(doubted.leader, setting.arms), doubted.statistic, doubted.costs)
    # The t-test makes little of a few rewards, however far off they lie.
    costs = jnp.minimum(costs, as_float(pulls))
    is_weak = 2 * costs < likelihood_ratio(setting, stats).statistic
    is_behind, lacking = pulls < at_arm(pulls, noisiest) // 2, unmeasured(setting, stats)
    return jnp.where(some(lacking), lacking, is_weak & is_behind)


def starved_first(setting: Setting, stats: Stats, pulls: Array, scores: Array) -> Array:
    """A sampling rule's scores, unless an arm is `starved`: then the least pulled one leads."""
    if not isinstance(setting.family, UnknownVariance):
        return scores
    needy = starved(setting, stats, pulls)
    return jnp.where(some(needy), jnp.where(needy, -as_float(pulls), -jnp.inf), scores)


def empirical_answer(setting: Setting, stats: Stats, key: Array) -> Array:
    return answer_to(setting.question, seen_means(stats), stats.pulls, key)


def empirical_claims(setting: Setting, stats: Stats) -> Pairs:
    return claims(setting.question, seen_means(stats), stats.pulls)


def leading_arm(stats: Stats, key: Array | None = None) -> Array:
    return leader_of(seen_means(stats), stats.pulls, key)


def costs_of(setting: Setting, stats: Stats, pairs: Pairs) -> tuple[Array, Array, Array]:
    family = estimated_family(setting, stats)
    return pair_costs(family, stats.means, stats.divisors, pairs, setting.tolerance)


def costs_against(setting: Setting, stats: Stats, leader: Array) -> Array:
    """For each arm, the evidence that the leader beats it; infinite for the leader."""
    costs, _, _ = costs_of(setting, stats, against_the_rest(leader, setting.arms))
    return with_leader(costs, leader, jnp.inf)


def cheapest(costs: Array, key: Array | None) -> Array:
    return first_best(-costs) if key is None else argmax(-costs, key, draw=2)


def arms_of(pair: Pairs) -> tuple[Array, Array]:
    """One pair's arm ahead and its arm behind. An arm against a level is both."""
    ahead, behind = _without_levels(*pair.flat()[:2])
    return ahead[0].astype(COUNT), behind[0].astype(COUNT)


def _without_levels(ahead: Array, behind: Array) -> tuple[Array, Array]:
    return jnp.where(ahead == LEVEL, behind, ahead), jnp.where(behind == LEVEL, ahead, behind)
