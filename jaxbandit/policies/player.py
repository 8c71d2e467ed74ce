"""Playing any policy: the setting that it assumes, what it needs, and its checked calls.

The engine, the wrappers and the strategies all drive a policy through a `Player`.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arguments import Condition, require
from jaxbandit.core.arrays import (
    COUNT,
    AnyArray,
    as_float,
    float_dtype,
    is_traced,
    one_hot,
    strongly_typed,
    total,
)
from jaxbandit.core.errors import described, explained, name_of
from jaxbandit.core.names import require_same_order
from jaxbandit.core.platforms import in_exact_pass
from jaxbandit.core.records import Record, declares, with_fields
from jaxbandit.families.base import Family, broadcast_fields
from jaxbandit.families.bounded import Bounded, Grid
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import PolicyState, Stats, empirical_best
from jaxbandit.random.choice import mean_over_ties
from jaxbandit.random.streams import SELECTION, run_key, seed_key, stream_key
from jaxbandit.user_code.overrides import overridden

# 2²⁰ trials have a standard error below 5e-4.
_BATCHES, _BATCH = 2**10, 2**10


class LogProbability(NamedTuple):
    """Of the arm that was chosen."""

    log: Array
    is_drawn: Array  # false while the weights have no say, as in the opening round


class Player:
    """A policy in its setting. The caller keeps the stats, and the policy only its memory."""

    def __init__(self, policy: Any, setting: Setting) -> None:
        self.policy, self.setting = as_seen(policy, setting)
        self._hooks: Any = self.policy if policy.shares_stats else _OwnState(self.policy)
        self._name = type(policy).__name__

    @explained()
    def start(self) -> Any:
        # A loop's carry cannot be weakly typed.
        return jax.tree.map(strongly_typed, self._hooks.start(self.setting))

    @explained()
    def choose(self, stats: Stats, memory: Any, key: Array) -> tuple[Array, Any]:
        chosen = self._hooks.choose(self.setting, stats, memory, key)
        if not (isinstance(chosen, tuple) and len(chosen) == 2):
            raise TypeError(f"{self._name} must return a pair (arm, state) when it selects")
        return checked_arm(chosen[0], self._name), in_same_form(memory, chosen[1], self._name)

    @explained()
    def learn(self, memory: Any, arm: Array, reward: Array) -> Any:
        learnt = self._hooks.learn(self.setting, memory, arm, reward)
        return in_same_form(memory, learnt, self._name)

    @explained()
    def recommend(self, stats: Stats, memory: Any, key: Array) -> Array:
        if self.policy.recommends_empirical_best:  # for which a state need hold no stats
            return self.committed_or_best(stats, memory, key)
        arm = self.policy.recommend(self.setting, self.state(stats, memory), key)
        return checked_arm(arm, f"{self._name}.recommend")

    @explained()
    def probabilities(self, stats: Stats, memory: Any) -> Array:
        return self._hooks.arm_probabilities(self.setting, stats, memory)

    def log_probability(self, stats: Stats, memory: Any, arm: Array) -> LogProbability:
        return LogProbability(*self._hooks.log_probability(self.setting, stats, memory, arm))

    def committed(self, memory: Any) -> Array | None:
        """None for a policy that never commits."""
        if not declares(self._hooks, "may_commit"):
            return None
        return checked_arm(self._hooks.committed_arm(memory), f"{self._name}.committed_arm")

    def committed_or_best(self, stats: Stats, memory: Any, key: Array) -> Array:
        best, committed = empirical_best(stats, key), self.committed(memory)
        return best if committed is None else jnp.where(committed < 0, best, committed)

    def state(self, stats: Stats, memory: Any) -> Any:
        """The state that the policy's live calls take."""
        return PolicyState(stats, memory) if self.policy.shares_stats else memory

    def user_calls(self, stats: Stats, memory: Any, key: Array, arm: Array, reward: Array) -> list:
        """The outputs of every hook that a job can run, for the trace of a user's code."""
        policy, setting = self.policy, self.setting
        # Where the choice is the library's own, it is left out: it takes longer to trace.
        if policy.shares_stats and policy.chooses_by == "index":
            outputs = [policy.argmax_scores(setting, stats, key), policy.has_opening_round(setting)]
        elif policy.shares_stats and policy.chooses_by == "weights":
            outputs = [policy.weights(setting, stats), policy.has_opening_round(setting)]
        else:
            outputs = [self.choose(stats, memory, key)]
        outputs += [self.learn(memory, arm, reward), self.committed(memory)]
        if not policy.recommends_empirical_best:
            outputs.append(self.recommend(stats, memory, key))
        written = set().union(*(overridden(type(each)) for each in policies_in(policy)))
        if written & {"arm_probabilities", "argmax_probabilities"}:
            outputs.append(self.probabilities(stats, memory))
        if "log_probability" in written and getattr(self._hooks, "log_probability", None):
            outputs.append(self.log_probability(stats, memory, arm))
        return outputs


class _OwnState:
    """The hooks of a policy that writes `init`, `select` and `update`. Its state is the memory."""

    def __init__(self, policy: Any) -> None:
        self.policy, self.start, self.learn = policy, policy.init, policy.update

    def choose(self, setting: Setting, stats: Stats, state: Any, key: Array) -> tuple[Array, Any]:
        return self.policy.select(setting, state, key)

    def arm_probabilities(self, setting: Setting, stats: Stats, state: Any) -> Array:
        if self.policy.chooses_by:  # only its `init` or `update` is its own
            return self.policy.arm_probabilities(setting, state.stats, state.memory)
        return choice_probabilities(
            lambda key: self.choose(setting, stats, state, key)[0],
            setting.arms,
            name_of(self.policy),
        )


def checked_arm(arm: Any, source: str) -> Array:
    if not is_scalar(arm, jnp.integer):
        raise TypeError(f"{source} must give its arm as one integer, got {described(arm)}")
    return jnp.asarray(arm).astype(COUNT)


def is_scalar(value: Any, kind: Any) -> bool:
    if not isinstance(value, int | float) and not hasattr(value, "dtype"):
        return False
    return jnp.ndim(value) == 0 and jnp.issubdtype(jnp.result_type(value), kind)


def in_same_form(before: Any, after: Any, name: str) -> Any:
    def as_wide(old: Array, new: Array) -> Array:
        """Code that is written for 32 bits also runs in live calls, which mix them with 64."""
        kinds = {str(getattr(leaf, "dtype", None)) for leaf in (old, new)}
        is_mixed = kinds in ({"float32", "float64"}, {"int32", "int64"})
        return new.astype(old.dtype) if is_mixed else new

    after = jax.tree.map(strongly_typed, after)
    forms: list[Any] = [jax.tree.structure(before), jax.tree.structure(after)]
    if float_dtype().itemsize == 8 and forms[0] == forms[1]:
        after = jax.tree.map(as_wide, before, after)
    old, new = jax.tree.map(described, (before, after))
    if jax.tree.flatten(old) != jax.tree.flatten(new):
        raise TypeError(
            f"{name}'s state must keep its structure, shapes and dtypes, but {old} became {new}"
        )
    return after


def choice_probabilities(choose: Callable[[Array], Array], arms: int, source: str) -> Array:
    """That `choose(key)` gives each arm, by trials if need be. NaN if some key gives no arm."""
    if (found := exact_mean(lambda key: one_hot(choose(key), arms), arms)) is not None:
        return jnp.where(total(found) > 1 - 1e-4, found, jnp.nan)
    if in_exact_pass.value:
        raise ValueError(
            f"{source} uses its key for more than a plain tie-break, so its probabilities are "
            "known only by trials, and no result can be exact: simulate it"
        )
    raw_key = run_key(seed_key(0), 0, 0)

    def count(batch: Array, counts: Array) -> Array:
        trials = batch * _BATCH + jnp.arange(_BATCH, dtype=COUNT)
        chosen = jax.vmap(lambda trial: choose(stream_key(raw_key, SELECTION, trial)))(trials)
        return counts + jax.vmap(lambda arm: one_hot(arm, arms))(chosen).sum(0, dtype=COUNT)

    counts = jax.lax.fori_loop(COUNT(0), COUNT(_BATCHES), count, jnp.zeros(arms, COUNT))
    return jnp.where(total(counts) == _BATCHES * _BATCH, normalised(counts), jnp.nan)


def exact_mean(function: Callable[[Array], Array], arms: int) -> Array | None:
    """Of a vector over all keys. None if it draws more than a tie-break."""
    if not uses_key(function):
        return as_float(function(jax.random.key(COUNT(0))))
    return mean_over_ties(function, arms)


def uses_key(function: Callable[[Array], Any]) -> bool:
    jaxpr = jax.make_jaxpr(function)(jax.random.key(0)).jaxpr
    return any(operand is jaxpr.invars[0] for step in jaxpr.eqns for operand in step.invars)


def normalised(weights: Array) -> Array:
    weights = as_float(weights)
    return weights / total(weights)


class Traits(NamedTuple):
    """What a policy needs, with everything inside it taken into account."""

    reads_delta: bool
    reads_variances: bool
    takes_late_feedback: bool
    learns_one_by_one: bool  # late rewards must then be kept and replayed


def traits(policy: Any, family: Family | None = None) -> Traits:
    """`family` is the setting's, which may itself ask for variances."""
    policies = policies_in(policy)
    return Traits(
        any(each.reads_delta for each in policies),
        any(getattr(part, "reads_variances", False) for part in (family, *_parts(policy))),
        all(each.takes_late_feedback for each in policies),
        any(not each.shares_stats or each.learns_one_by_one for each in policies),
    )


def histogram_grid(policy: Any, family: Family | None = None) -> Grid | None:
    """That of the histogram which the policy or its parts read. `family` is the setting's."""
    first, *others = [*_grids(policy, family)] or [None]
    for other in others:
        if not first.matches(other):
            raise ValueError(
                f"{type(policy).__name__}'s parts share one histogram, but assume {first} and "
                f"{other}: give the family once, to the outermost"
            )
        first = first._replace(low=first.low_if_like(other))
    return first


def _grids(policy: Any, family: Family | None) -> Iterator[Any]:
    if not hasattr(policy, "_grid_under"):  # it is no StatsPolicy, and keeps any stats itself
        return
    if (family := policy.family or family) and (grid := policy._grid_under(family)):
        yield grid
    for inner in vars(policy).values():
        yield from _grids(inner, family)


def empty_stats(
    policy: Any, family: Family, arms: int, dtype: Any = float, variances: bool = False
) -> Stats:
    """With all that the policy reads. `family` is the setting's, and `dtype` the rewards'."""
    variances = variances or traits(policy, family).reads_variances
    return Stats.empty(arms, dtype, variances, histogram_grid(policy, family))


def more_than_sums(policy: Any, family: Family | None) -> str | None:
    """What the policy reads of its rewards, if their sums do not give it."""
    if histogram_grid(policy, family):
        return "a histogram"
    return "variances" if traits(policy, family).reads_variances else None


def policies_in(policy: Any) -> list[Any]:
    """The policy and those inside it, at any depth, from the outside in."""
    return [part for part in _parts(policy) if hasattr(part, "shares_stats")]


def _parts(value: Any) -> Iterator[Any]:
    """Policies, rules, families, and plain functions, which may have attributes too."""
    if isinstance(value, Record):
        yield value
        for inner in vars(value).values():
            yield from _parts(inner)
    elif callable(value) and not isinstance(value, type):
        yield value


def check_arm_count(policy: Any, arms: int) -> None:
    for each in policies_in(policy):
        for holds, message, values in each.conditions_for(arms):
            require(holds, f"{type(each).__name__}: {message}", values)


def as_seen(policy: Any, setting: Setting) -> tuple[Any, Setting]:
    """One run's policy, with per-arm fields broadcast, and the setting that it assumes."""
    if not isinstance(setting, Setting):
        raise TypeError(f"setting must be a jaxbandit.Setting, got {type(setting).__name__}")
    require_same_order(setting.names, policy)
    if policy.batch_shape:
        raise ValueError(
            f"this call is for one run, but {type(policy).__name__} has batch {policy.batch_shape}"
            + policy._batch_advice()
        )
    policy = broadcast_fields(policy, (), setting.arms)
    if policy.family is None:
        return policy, setting
    if _exceeds(setting.family, policy.family):
        raise ValueError(_out_of_range(policy, f"{type(setting.family).__name__} arms"))
    family = policy.family if setting._is_simulated else policy.family._on_data()
    return policy, with_fields(setting, family=family)


def range_conditions(policy: Any, lowest: AnyArray, highest: AnyArray) -> Iterator[Condition]:
    """That every range assumed within the policy holds these rewards. Batch axes broadcast."""
    for each in _assuming(policy):
        (low, high), message = each.family.reward_range, _out_of_range(each, "the arms")
        yield lowest >= low, message, lowest
        yield highest <= high, message, highest


def assumed_families(policy: Any) -> list[Family]:
    """From the outermost policy's to the innermost's."""
    return [each.family for each in _assuming(policy)]


def _assuming(policy: Any) -> Iterator[Any]:
    """A policy with its own `update` may transform the rewards that it passes on."""
    if policy.family is not None:
        yield policy
    for inner in vars(policy).values() if policy.shares_stats else ():
        if isinstance(inner, Record) and hasattr(inner, "shares_stats"):
            yield from _assuming(inner)


def _exceeds(true: Family, assumed: Family) -> bool:
    """As far as is known without the traced numbers, which `range_conditions` checks."""
    if true.range_is_unknown:
        return False
    (low, high), (true_low, true_high) = assumed.reward_range, true.reward_range
    if not is_traced(low, high, true_low, true_high):
        return bool(true_low < low or true_high > high)
    is_unbounded = not is_traced(true_low, true_high) and math.isinf(true_high - true_low)
    return is_unbounded and isinstance(assumed, Bounded)


def _out_of_range(policy: Any, arms: str) -> str:
    return (
        f"{type(policy).__name__} assumes {type(policy.family).__name__} rewards in "
        f"{range_text(policy.family)}, but {arms} give rewards outside that range"
    )


def range_text(family: Family) -> str:
    low, high = family.reward_range
    if is_traced(low, high) or np.ndim(low) or np.ndim(high):
        return "[low, high]"
    return f"[{low:g}, {high:g}]"
