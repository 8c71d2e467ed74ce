"""A batch of each built-in sampling rule. None has a starved arm, since none reads variances."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import COUNT, as_float, at_arm, first_best, one_hot, smallest, total
from jaxbandit.engine.leaps.shares import (
    as_pulls,
    at_random,
    for_each,
    lowest_first,
    tied_for_first,
)
from jaxbandit.identification.fixed_confidence import LEADERS, cost_shares
from jaxbandit.identification.stopping import costs_of, empirical_claims
from jaxbandit.identification.track_and_stop import (
    Tracker,
    clipped_weights,
    forced_pulls,
    least_weight,
    solver_step,
)
from jaxbandit.policies.commit import UNDECIDED
from jaxbandit.policies.player import Player, normalised
from jaxbandit.policies.stats import Stats, after_opening, all_seen, seen_means
from jaxbandit.policies.thompson import Thompson
from jaxbandit.random.choice import tie_bits
from jaxbandit.solvers.pairs import Pairs, against_the_rest
from jaxbandit.solvers.questions import asks_best_arm, claims, leader_scores

# The solver stops once a step raises nothing by more than this many pulls in t, or this share.
_SETTLED_PULLS, _SETTLED_SHARE = 1 / 16, 2.0**-24
# Only a nearly slack pair takes so many. The next batch goes on from there.
_MOST_SOLVER_STEPS = 1024
# A piece is a sixteenth of the rounds left, so that later ones make up for the order within it.
_PIECE_BITS = 4


def track_and_stop(
    player: Player, stats: Stats, memory: Tracker, key: Array, rounds: Array
) -> tuple:
    memory = _with_settled_weights(player, stats, memory, rounds)
    if player.policy.tracking == "D":
        all_forced, lacking = _forced(player, stats, memory, rounds)
        targets = jnp.where(all_forced, 0, _last_round(memory, rounds) * memory.weights)
        among, left = memory.explored(True, ~all_forced), rounds - total(lacking)
        pulls = lowest_first(memory.asked + lacking, left, key, targets, among) + lacking
        return pulls, memory._replace(asked=memory.asked + pulls)
    owed = memory.owed + _owed_for(memory, rounds)
    is_open = memory.is_open(stats)
    counts, targets = jnp.where(is_open, 0, memory.asked), owed * is_open
    pulls = lowest_first(counts, rounds, key, targets, memory.explored(True, is_open))
    return pulls, memory._replace(asked=memory.asked + pulls, owed=owed - as_float(pulls))


def best_challenger(
    player: Player, stats: Stats, memory: Tracker, key: Array, rounds: Array
) -> tuple:
    """Tied pairs are drawn at random, and may share an arm. So they take turns, in pieces."""
    memory, setting = _with_settled_weights(player, stats, memory, rounds), player.setting
    all_forced, lacking = _forced(player, stats, memory, rounds)
    lacking += lowest_first(memory.asked, jnp.where(all_forced, rounds, 0), key)
    has_leader = asks_best_arm(setting.question)
    leaders = _empirical_leaders(stats) if has_leader else jnp.ones(1, bool)

    def cheapest(leader: Array) -> tuple[Pairs, Array]:
        pairs = against_the_rest(leader, setting.arms)
        pairs = pairs if has_leader else empirical_claims(setting, stats)
        return pairs, tied_for_first(-pairs.listed(costs_of(setting, stats, pairs)[0]))

    def play_piece(loop: tuple) -> tuple:
        number, left, asked = loop
        piece = jnp.where(is_tied, jnp.maximum(left >> _PIECE_BITS, 1), left)
        piece_key = jax.random.fold_in(key, number)

        def against(asked: Array, leader: Array, count: Array) -> Array:
            pairs, tied = cheapest(leader)
            counts = at_random(tied, count, jax.random.fold_in(piece_key, leader))
            return for_each(
                counts, asked, lambda x, place, n: _duel(x, memory.weights, pairs.at(place), n)
            )

        counts = at_random(leaders, piece, jax.random.fold_in(piece_key, setting.arms))
        return number + 1, left - piece, for_each(counts, asked, against)

    is_tied = (leaders.sum() > 1) | (cheapest(first_best(leaders.astype(COUNT)))[1].sum() > 1)
    start = COUNT(0), rounds - total(lacking), memory.asked + lacking
    asked = jax.lax.while_loop(lambda loop: loop[1] > 0, play_piece, start)[2]
    return asked - memory.asked, memory._replace(asked=asked)


def _duel(counts: Array, weights: Array, pair: Pairs, rounds: Array) -> Array:
    """The counts after rounds that each go to the leader if it has under its share of the pair."""
    arms = [arm[0] for arm in pair.arms()]
    (own, other), shares = ([at_arm(x, arm) for arm in arms] for x in (counts, weights))
    target = jnp.ceil((as_float(own + other) + as_float(rounds - 1)) * (shares[0] / sum(shares)))
    first = jnp.clip(as_pulls(target) - own, 0, rounds)
    leader, challenger = (one_hot(arm, len(counts)) for arm in arms)
    return counts + leader * first + challenger * (rounds - first)


def _forced(player: Player, stats: Stats, memory: Tracker, rounds: Array) -> tuple[Array, Array]:
    """Whether every round goes to the least pulled arm, and if not, the pulls that do."""

    def lacking_in(t: Array) -> Array:
        least = forced_pulls(player.policy.exploration, jnp.maximum(t, 0), memory)
        return memory.explored(jnp.maximum(as_pulls(least) - memory.asked, 0), 0)

    # After the least count has risen, the arms below it catch up one in each round.
    last = _last_round(memory, rounds)
    is_lacking = as_float(lacking_in(last) > 0)
    lacking = lacking_in(last - (jnp.cumsum(is_lacking) - is_lacking))
    all_forced = ~memory.is_open(stats) | (total(lacking) >= rounds)
    return all_forced, jnp.where(all_forced, 0, lacking)


def _last_round(memory: Tracker, rounds: Array) -> Array:
    return as_float(jnp.maximum(total(memory.asked) + (rounds - 1), 0))


def _with_settled_weights(player: Player, stats: Stats, memory: Tracker, rounds: Array) -> Tracker:
    """The solver's steps of all these rounds, as far as they change anything."""
    memory = memory._replace(asked=jnp.maximum(memory.asked, stats.pulls))
    steps = rounds if memory.multipliers is None else rounds - (rounds >> 1)
    steps = jnp.minimum(steps, _MOST_SOLVER_STEPS)
    steps = jnp.where(memory.is_open(stats), steps, 0).astype(COUNT)
    growth = 1 + jnp.maximum(_SETTLED_PULLS / _last_round(memory, rounds), _SETTLED_SHARE)

    def step(loop: tuple) -> tuple:
        left, old = loop
        new = solver_step(
            player.setting, stats, memory._replace(weights=old[0], multipliers=old[1])
        )
        grown = jax.tree.leaves(jax.tree.map(lambda a, b: jnp.any(a > growth * b), new, old))
        return jnp.where(grown[0] | grown[-1], left - 1, 0), new

    start = steps, (memory.weights, memory.multipliers)
    _, (weights, multipliers) = jax.lax.while_loop(lambda loop: loop[0] > 0, step, start)
    return memory._replace(weights=weights, multipliers=multipliers)


def _owed_for(memory: Tracker, rounds: Array) -> Array:
    """Σ `clipped_weights`, by the midpoint rule. Pieces of t^(3/4) rounds err by under a pull."""
    weights, first = memory.weights, total(memory.asked)

    def add(loop: tuple) -> tuple:
        done, owed = loop
        t, left = as_float(first + done), rounds - done
        is_clipped = smallest(weights) < least_weight(t, len(weights))
        piece = jnp.sqrt((t + 1) * jnp.sqrt(t + 1)).astype(rounds.dtype)
        piece = jnp.where(is_clipped, jnp.minimum(piece, left), left)
        middle = t + (as_float(piece) - 1) / 2
        return done + piece, owed + as_float(piece) * clipped_weights(memory, middle)

    return jax.lax.while_loop(lambda x: x[0] < rounds, add, (0 * rounds, 0 * weights))[1]


def top_two(player: Player, stats: Stats, memory: Any, key: Array, rounds: Array) -> tuple:
    return at_random(
        after_opening(stats, _top_two_chances(player, stats, key)), rounds, key
    ), memory


def _top_two_chances(player: Player, stats: Stats, key: Array) -> Array:
    strategy, setting, leading = player.policy, player.setting, LEADERS[player.policy.variant]
    is_adaptive = isinstance(strategy.beta, str)
    if leading is Thompson:
        leaders = Player(Thompson(), setting).probabilities(stats, ())
    else:
        indices = seen_means(stats) if leading is None else leading().index(setting, stats, key)
        if is_adaptive:
            return _pair_chances(player, stats, claims(setting.question, indices, stats.pulls))
        leaders = _empirical_leaders(stats) if leading is None else tied_for_first(indices)

    def add(sums: Array, leader: Array, chance: Array) -> Array:
        if is_adaptive:
            pairs = against_the_rest(leader, setting.arms)
            return sums + chance * _pair_chances(player, stats, pairs)
        challengers = tied_for_first(-strategy._challenger_costs(setting, stats, leader))
        own = strategy.beta * one_hot(leader, setting.arms)
        return sums + chance * (own + (1 - strategy.beta) * normalised(challengers))

    return for_each(normalised(leaders), jnp.zeros(setting.arms), add)


def _pair_chances(player: Player, stats: Stats, pairs: Pairs) -> Array:
    """Each arm's, if one of the cheapest pairs is drawn, and then an arm by its share."""
    costs, own, other = player.policy._pair_costs(player.setting, stats, pairs)
    drawn = normalised(tied_for_first(-costs)).reshape(pairs.shape)
    own, other = cost_shares(stats, pairs, own, other)
    share: Any = pairs.by_kind(
        lambda: jnp.where(own < jnp.inf, own / (own + other), 1), lambda: 1.0
    )
    share = jnp.clip(share, 0, 1)  # a term may have been rounded to below 0
    own, other = (jnp.where(drawn == 0, 0, drawn * part) for part in (share, 1 - share))
    return pairs.summed_by_arm(own, other, len(stats.pulls))


def kl_lucb(player: Player, stats: Stats, memory: Array, key: Array, rounds: Array) -> tuple:
    """The rival that is due, then whole pairs, and then perhaps the leader of one more."""
    arms, is_open = len(stats.pulls), all_seen(stats)
    is_due = (memory != UNDECIDED) & (rounds > 0)
    rest = rounds - is_due
    whole_pairs = jnp.where(is_open, rest >> 1, 0)

    def with_rivals(pulls: Array, leader: Array, count: Array) -> Array:
        rivals = tied_for_first(player.policy._rivals(player.setting, stats, leader))
        return pulls + at_random(rivals, count, jax.random.fold_in(key, arms + leader))

    # In the opening round each pull is a leader's, with no rival.
    leaders = after_opening(stats, _empirical_leaders(stats))
    leaders = at_random(leaders, jnp.where(is_open, whole_pairs, rest), jax.random.fold_in(key, 0))
    pulls = for_each(leaders * is_open, leaders, with_rivals)
    last, rival = player.choose(stats, jnp.full_like(memory, UNDECIDED), jax.random.fold_in(key, 1))
    is_odd = is_open & (rest & 1 == 1)
    pulls = pulls + (is_due & one_hot(memory, arms)) + (is_odd & one_hot(last, arms))
    return pulls, jnp.where(is_odd, rival, UNDECIDED)


def racing(player: Player, stats: Stats, memory: Any, key: Array, rounds: Array) -> tuple:
    race = player.policy._current(player.setting, stats, memory)
    pulls = lowest_first(race.asked, rounds, key, among=race.active)
    return pulls, race._replace(asked=race.asked + pulls)


def within_a_phase(player: Player, stats: Stats, memory: Any, key: Array, rounds: Array) -> tuple:
    """Unlike the others, it stands for rounds whose rewards arrive at once."""
    phase = player.policy._current(player.setting, stats, memory)
    pulls = lowest_first(stats.pulls, rounds, key, among=phase.active)
    return pulls, phase._replace(tie_bits=tie_bits(key, draw=1))


def _empirical_leaders(stats: Stats) -> Array:
    return tied_for_first(leader_scores(seen_means(stats), stats.pulls))
