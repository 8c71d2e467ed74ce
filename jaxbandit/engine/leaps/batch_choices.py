"""What a policy does with a whole batch of rounds, during which it learns nothing."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import as_float, choose_tree, one_hot
from jaxbandit.engine.leaps import batch_strategies
from jaxbandit.engine.leaps.shares import at_random, in_turn, tied_for_first, turn_after
from jaxbandit.families.posteriors import Posterior
from jaxbandit.identification.fixed_budget import _Elimination
from jaxbandit.identification.fixed_confidence import (
    KLLUCB,
    LEADERS,
    IdentifyThenCommit,
    Racing,
    TopTwo,
    UniformSampling,
)
from jaxbandit.identification.strategy import Strategy
from jaxbandit.identification.track_and_stop import BestChallenger, TrackAndStop
from jaxbandit.policies.bounded_regret import KnownGap
from jaxbandit.policies.commit import UNDECIDED, ExploreThenCommit, Uniform, _RoundRobinThenCommit
from jaxbandit.policies.player import Player, policies_in, traits, uses_key
from jaxbandit.policies.policy import IndexPolicy, RandomisedPolicy, _per_arm
from jaxbandit.policies.stats import Stats, after_opening, empirical_best
from jaxbandit.policies.thompson import Thompson
from jaxbandit.policies.wrappers import Floor
from jaxbandit.solvers.questions import asks_best_arm
from jaxbandit.user_code.overrides import overridden

# A user's subclass may write these, and still choose as the built-in does.
_NO_PART_IN_CHOICES = {"recommend", "answer", "evidence", "conditions", "conditions_for"}


def choose_batch(player: Player, stats: Stats, memory: Any, key: Array, rounds: Array) -> tuple:
    """The pulls and the memory that so many calls of `choose` would give on these stats, in law.

    Where `choose` would give no arm, the pulls fall short of the rounds. `obstacle` must be None.
    """
    pulls, after = _RULES[_writer_of_choose(player.policy)](player, stats, memory, key, rounds)
    return pulls, choose_tree(rounds > 0, after, memory)


def may_take_a_pull_back(policy: Any) -> bool:
    """With one key and more rounds, as the rounding of shares can. No other choice does."""
    return any(isinstance(x, TrackAndStop | BestChallenger | KLLUCB) for x in policies_in(policy))


def needs_quadrature(policy: Any) -> bool:
    leaders = (
        LEADERS[x.variant] if isinstance(x, TopTwo) else type(x) for x in policies_in(policy)
    )
    return any(kind is not None and issubclass(kind, Thompson) for kind in leaders)


def exploring_rounds(player: Player, stats: Stats, memory: Any, rounds: Array) -> Array:
    """Those of the batch that come before a commitment."""
    policy, arms, writer = player.policy, player.setting.arms, _writer_of_choose(player.policy)
    if writer is IdentifyThenCommit:
        stops = policy._stops(_inner(player), stats, memory)
        return jnp.where(stops | (memory.committed != UNDECIDED), 0, rounds)
    if writer is not _RoundRobinThenCommit:
        return rounds
    # Only `ExploreThenCommit` counts sweeps. The others commit after this one, or not at all.
    turn, sweeps, committed = memory
    due = sweeps + (turn > 0)
    if isinstance(policy, ExploreThenCommit):
        due = jnp.maximum(due, policy.pulls_per_arm)
    # The sweeps that end before the last round, in an order in which no sum overflows.
    ended = (rounds - 1) // arms + ((rounds - 1) % arms + turn >= arms)
    commits = (due - sweeps <= ended) & policy._has_explored(player.setting, stats, due)
    exploring = jnp.where(commits, (due - sweeps) * arms - turn, rounds)
    return jnp.where(committed == UNDECIDED, exploring, 0)


def obstacle(player: Player) -> str | None:
    """Why `choose_batch` does not serve this policy."""
    policy, name = player.policy, type(player.policy).__name__
    writer = _writer_of_choose(policy)
    if traits(policy).learns_one_by_one:
        return f"{name} learns from its rewards one by one"
    if writer not in _RULES:
        return f"{name} has a choose of its own, which must be called in every round"
    if writer is RandomisedPolicy:
        return None
    if writer is IndexPolicy:
        return _obstacle_of_draws(player) if _draws_its_index(player) else None
    if changed := _changed_methods(policy) - {"should_stop"}:
        return f"{name} has a {min(changed)} of its own, which may change its choices"
    if writer is TopTwo and LEADERS[policy.variant] is Thompson:
        if not asks_best_arm(player.setting.question):
            return "the chances of the answers that T3C draws are known only for the best arm"
        return _obstacle_of_draws(Player(Thompson(), player.setting))
    if writer is IdentifyThenCommit and not policy.strategy._stops_by_its_rule:
        return f"{type(policy.strategy).__name__} has a should_stop of its own"
    return None if (inner := _inner(player)) is None else obstacle(inner)


def _writer_of_choose(policy: Any) -> Any:
    return next((base for base in type(policy).__mro__ if "choose" in vars(base)), None)


def _changed_methods(policy: Any) -> set[str]:
    names = overridden(type(policy)) - _NO_PART_IN_CHOICES - set(vars(policy))
    return {name for name in names if callable(getattr(policy, name))}


def _inner(player: Player) -> Any:
    """The player that a wrapper asks, or None."""
    policy, setting = player.policy, player.setting
    if isinstance(policy, IdentifyThenCommit):
        return policy._player(setting)
    inner = policy.policy if isinstance(policy, Floor) else getattr(policy, "sampling", None)
    return None if inner is None else Player(inner, setting)


def _draws_its_index(player: Player) -> bool:
    policy, setting = player.policy, player.setting
    return uses_key(lambda key: policy.argmax_scores(setting, Stats.empty(setting.arms), key))


def _obstacle_of_draws(player: Player) -> str | None:
    policy, setting, kinds = player.policy, player.setting, list[type]()
    if not isinstance(policy, Thompson) or _changed_methods(policy):
        return f"{type(policy).__name__}'s index uses its key, so its chances are not known exactly"
    jax.eval_shape(
        lambda: kinds.append(type(policy._posterior(setting, Stats.empty(setting.arms))))
    )
    if not issubclass(kinds[0], Posterior):
        return f"the chances of {type(setting.family).__name__}'s posterior are not known exactly"
    return None


def _by_index(player: Player, stats: Stats, memory: Any, key: Array, rounds: Array) -> tuple:
    if _draws_its_index(player):
        return at_random(player.probabilities(stats, memory), rounds, key), memory
    policy, setting = player.policy, player.setting
    scores = _per_arm(policy, "index", policy.argmax_scores(setting, stats, key), setting)
    wins = tied_for_first(as_float(scores))
    if policy.has_opening_round(setting):
        wins = after_opening(stats, wins)
    return at_random(wins, rounds, key), memory


def _by_weights(player: Player, stats: Stats, memory: Any, key: Array, rounds: Array) -> tuple:
    return at_random(player.policy._opened_weights(player.setting, stats), rounds, key), memory


def _round_robin(player: Player, stats: Stats, memory: Array, key: Array, rounds: Array) -> tuple:
    arms = player.setting.arms
    return in_turn(memory, rounds, arms), turn_after(memory, rounds, arms)


def _then_commit(player: Player, stats: Stats, memory: Any, key: Array, rounds: Array) -> tuple:
    arms, exploring = player.setting.arms, exploring_rounds(player, stats, memory, rounds)
    commits = (memory.committed == UNDECIDED) & (exploring < rounds)
    committed = jnp.where(commits, empirical_best(stats, key), memory.committed)
    pulls, turn = _round_robin(player, stats, memory.turn, key, exploring)
    sweeps = memory.sweeps + pulls[-1]
    memory = memory._replace(turn=turn, sweeps=sweeps, committed=committed)
    return pulls + one_hot(committed, arms) * (rounds - exploring), memory


def _known_gap(player: Player, stats: Stats, memory: Array, key: Array, rounds: Array) -> tuple:
    """After the first round, its choices repeat every other round."""
    pulls, memories = jnp.zeros_like(stats.pulls), [memory]
    for count in (jnp.minimum(rounds, 1), rounds >> 1, jnp.maximum(rounds - 1, 0) >> 1):
        arm, memory = player.choose(stats, memory, key)
        pulls, memories = pulls + one_hot(arm, 2) * count, [*memories, memory]
    return pulls, jnp.where(rounds & 1 == 1, memories[1], memories[2])


def _by_sampling(player: Player, stats: Stats, memory: Any, key: Array, rounds: Array) -> tuple:
    return choose_batch(_inner(player), stats, memory, key, rounds)


def _identifying(player: Player, stats: Stats, memory: Any, key: Array, rounds: Array) -> tuple:
    inner = _inner(player)
    committed = player.policy._commitment(inner, stats, memory, key)
    searching = jnp.where(committed == UNDECIDED, rounds, 0)
    pulls, strategy = choose_batch(inner, stats, memory.strategy, key, searching)
    explored = memory.explored + searching
    memory = memory._replace(strategy=strategy, committed=committed, explored=explored)
    return pulls + one_hot(committed, len(pulls)) * (rounds - searching), memory


def _floored(player: Player, stats: Stats, memory: Any, key: Array, rounds: Array) -> tuple:
    policy, arms = player.policy, player.setting.arms
    own_key, inner_key = (jax.random.fold_in(key, number) for number in (0, 1))
    weights = jnp.append(jnp.full(arms, policy.floor), jnp.maximum(1 - arms * policy.floor, 0))
    counts = at_random(weights * policy._fits(arms), rounds, own_key)
    pulls, inner = choose_batch(_inner(player), stats, memory.inner, inner_key, counts[-1])
    return pulls + counts[:-1], memory._replace(inner=inner)


# By the class that writes `choose`.
_RULES: dict[type, Callable[[Player, Stats, Any, Array, Array], tuple]] = {
    IndexPolicy: _by_index,
    RandomisedPolicy: _by_weights,
    Uniform: _round_robin,
    UniformSampling: _round_robin,
    _RoundRobinThenCommit: _then_commit,
    KnownGap: _known_gap,
    Strategy: _by_sampling,
    IdentifyThenCommit: _identifying,
    Floor: _floored,
    TrackAndStop: batch_strategies.track_and_stop,
    BestChallenger: batch_strategies.best_challenger,
    TopTwo: batch_strategies.top_two,
    KLLUCB: batch_strategies.kl_lucb,
    Racing: batch_strategies.racing,
    _Elimination: batch_strategies.within_a_phase,
}
