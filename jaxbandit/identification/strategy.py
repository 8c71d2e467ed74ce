"""A sampling rule, a stopping rule and a recommendation, as one policy."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arguments import require, risks
from jaxbandit.core.arrays import one_hot
from jaxbandit.core.errors import described, explained, name_of
from jaxbandit.core.platforms import full_precision
from jaxbandit.core.records import declares
from jaxbandit.identification.evidence import empirical_answer, empirical_claims, leading_arm
from jaxbandit.identification.stopping import LikelihoodStopping, Margin, ThresholdRule
from jaxbandit.identification.thresholds import Threshold, check_threshold
from jaxbandit.policies.player import (
    Player,
    as_seen,
    assumed_families,
    checked_arm,
    is_scalar,
    policies_in,
    traits,
)
from jaxbandit.policies.policy import Policy, StatsPolicy, checked_policy, unless_overridden
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import PolicyState, Stats, all_seen, check_state
from jaxbandit.solvers.questions import (
    Question,
    asks_best_arm,
    check_question_under,
    checked_question,
)
from jaxbandit.user_code.compiled import jit


class Strategy(StatsPolicy):
    """An identification strategy.

    `sampling` is any policy; a subclass writes `choose` instead. `stopping(setting, stats, delta)`
    defaults to the likelihood ratio against `threshold`, and `recommendation(setting, stats, key)`
    to the empirical best. `family` makes it assume another family than the true one.

    >>> import jaxbandit as jb
    >>> strategy = Strategy(sampling=jb.Uniform(), family=jb.UnknownVariance())
    """

    _: KW_ONLY
    sampling: Policy | None = None
    stopping: Callable[[Setting, Stats, Array], Array] | None = None
    recommendation: Callable[[Setting, Stats, Array], Array] | None = None
    threshold: Threshold = None

    # True refuses every question but the best arm.
    best_arm_only: ClassVar[bool] = False
    # True refuses `delta`, for a strategy that plans for a budget.
    needs_budget: ClassVar[bool] = False
    _default_stopping: ClassVar[Any] = LikelihoodStopping

    def start(self, setting: Setting) -> Any:
        return () if self.sampling is None else Player(self.sampling, setting).start()

    def choose(self, setting: Setting, stats: Stats, memory: Any, key: Array) -> tuple[Array, Any]:
        assert self.sampling is not None
        return Player(self.sampling, setting).choose(stats, memory, key)

    def should_stop(self, setting: Setting, state: PolicyState, delta: Array = None) -> Array:
        """Whether the evidence suffices at risk `delta`, which defaults to the setting's."""
        return _should_stop(self, setting, state, _risk("should_stop", setting, delta))

    def evidence(self, setting: Setting, state: PolicyState, delta: Array = None) -> Margin:
        """The `statistic` and `threshold` of the weakest pair, and its arms `ahead` and `behind`.

        `should_stop` is true once the statistic exceeds the threshold.
        """
        if self.needs_budget or not isinstance(self._stopping_rule(), ThresholdRule):
            raise TypeError(
                f"{type(self).__name__}'s stopping rule has no statistic and threshold to show: "
                "read jaxbandit.likelihood_ratio(setting, state.stats)"
            )
        return _evidence(self, setting, state, _risk("evidence", setting, delta))

    @full_precision()
    def answer(self, setting: Setting, state: PolicyState, key: Array) -> Array:
        """For each arm, whether it is in the present answer to the setting's question."""
        if asks_best_arm(checked_question(setting.question, setting.arms)):
            return one_hot(self.recommend(setting, state, key), setting.arms)
        check_state(state, setting)
        return empirical_answer(setting, state.stats, key)

    @full_precision()
    def recommend(self, setting: Setting, state: PolicyState, key: Array) -> Array:
        strategy, setting = as_seen(self, setting)
        check_state(state, setting)
        if strategy.recommendation is None:
            return strategy._leader(setting, state, key)
        source = f"the recommendation {name_of(self.recommendation)}"
        return checked_arm(strategy.recommendation(setting, state.stats, key), source)

    def _leader(self, setting: Setting, state: PolicyState, key: Array) -> Array:
        return leading_arm(state.stats, key)

    def _stops(self, setting: Setting, state: PolicyState, delta: Array) -> Array:
        return self._stopping_rule()(setting, state.stats, delta)

    def _margin(self, setting: Setting, state: PolicyState, delta: Array) -> Margin:
        pairs = empirical_claims(setting, state.stats)
        return self._stopping_rule().margin(setting, state.stats, delta, pairs)

    def _least_budget(self, arms: int) -> int:
        return arms

    def _check_budget(self, arms: int, budget: Array) -> None:
        _require_budget(self, arms, budget, self._least_budget(arms))

    @unless_overridden("choose")
    def arm_probabilities(self, setting: Setting, stats: Stats, memory: Any) -> Array:
        assert self.sampling is not None
        return Player(self.sampling, setting).probabilities(stats, memory)

    @unless_overridden("choose")
    def log_probability(self, setting: Setting, stats: Stats, memory: Any, arm: Array) -> Any:
        assert self.sampling is not None
        return Player(self.sampling, setting).log_probability(stats, memory, arm)

    def _stopping_rule(self) -> Any:
        return self._default_stopping(self.threshold) if self.stopping is None else self.stopping

    def learn(self, setting: Setting, memory: Any, arm: Array, reward: Array) -> Any:
        if self.sampling is None:
            return memory
        return Player(self.sampling, setting).learn(memory, arm, reward)

    learns_one_by_one = unless_overridden("learn", value=False)

    def _check(self) -> None:
        name = type(self).__name__
        check_threshold(self.threshold)
        for field in ("stopping", "recommendation"):
            rule = getattr(self, field)
            if isinstance(rule, type):
                raise TypeError(f"{name}'s {field} is a class: write {rule.__name__}()")
            if not (rule is None or callable(rule)):
                raise TypeError(f"{name}'s {field} must be a function, got {rule!r}")
        if self.stopping is not None and self.threshold is not None and not self.reads_delta:
            raise ValueError(f"{name} would ignore threshold: give it to the stopping rule instead")
        samples_itself = any(
            getattr(type(self), method) is not getattr(Strategy, method)
            for method in ("choose", "select")
        )
        if samples_itself and self.sampling is not None:
            raise ValueError(f"{name} is its own sampling rule: use Strategy(sampling=...)")
        if not samples_itself:
            checked_policy(self.sampling, f"{name}'s sampling")
            _require_no_answer_of_its_own(self.sampling, name)
        super()._check()


def _require_no_answer_of_its_own(sampling: Any, name: str) -> None:
    for each in policies_in(sampling):
        if getattr(each, "needs_budget", False):
            raise ValueError(
                f"{type(each).__name__} plans a budget and gives its own answer, which would be "
                f"lost as {name}'s sampling: pass it to identify itself, with a budget"
            )


def checked_strategy(strategy: Any) -> Strategy:
    strategy = checked_policy(strategy, "strategy")
    if not isinstance(strategy, Strategy):
        raise TypeError(
            f"strategy {type(strategy).__name__} has no stopping rule: wrap it, as in "
            f"Strategy(sampling={type(strategy).__name__}()), or give identify a budget"
        )
    if strategy.needs_budget:
        raise ValueError(
            f"{type(strategy).__name__} spends a fixed budget and promises no risk: give identify "
            "budget in place of delta"
        )
    return strategy


def checked_for(strategy: Any, arms: int, question: Any, budgets: list[int] | None) -> Any:
    """The strategy, if it can answer the question within each budget, or at a risk if None."""
    strategy = (
        checked_strategy(strategy) if budgets is None else checked_policy(strategy, "strategy")
    )
    question = checked_question(question, arms)
    for each in policies_in(strategy):
        check_question(each, question)
    for family in assumed_families(strategy):
        check_question_under(family, question)
    if budgets is None:
        return strategy
    if traits(strategy).reads_delta and isinstance(strategy, Strategy):
        raise ValueError(
            f"{type(strategy).__name__} samples according to the risk, so it takes no budget"
        )
    for each in policies_in(strategy):
        least = each._least_budget(arms) if isinstance(each, Strategy) else arms
        _require_budget(each, arms, min(budgets), least)
    return strategy


def check_question(policy: Policy, question: Question | None) -> None:
    if getattr(policy, "best_arm_only", False) and not asks_best_arm(question):
        raise ValueError(
            f"{policy!r} finds only the best arm, so it cannot serve the question {question!r}: "
            'take TrackAndStop(), TopTwo(beta="adaptive") or UniformSampling()'
        )


def _require_budget(policy: Policy, arms: int, budget: Array, least: int) -> None:
    name = type(policy).__name__
    message = f"the budget is too small: {name} needs at least {least} rounds for {arms} arms"
    require(budget >= least, message, budget)


def _risk(call: str, setting: Setting, delta: Array) -> Array:
    checked_question(setting.question, setting.arms)
    if delta is None and setting.delta is None:
        raise ValueError(f"{call} needs delta, as an argument or in the Setting")
    return risks(setting.delta if delta is None else delta)


def one_trajectory_serves_all_risks(strategy: Strategy) -> bool:
    rule = strategy._stopping_rule()
    return (
        not traits(strategy).reads_delta
        and type(strategy).should_stop is Strategy.should_stop
        and declares(rule, "monotone")
        and not callable(getattr(rule, "threshold", None))
    )


@jit
@explained()
def _should_stop(strategy: Strategy, setting: Setting, state: PolicyState, delta: Array) -> Array:
    strategy, setting = as_seen(strategy, setting)
    check_state(state, setting)

    def stops(delta: Array) -> Array:
        answer = strategy._stops(setting, state, delta)
        if not is_scalar(answer, jnp.bool_):
            raise TypeError(
                f"a stopping rule must return one boolean, got {described(answer)} from "
                + name_of(strategy._stopping_rule())
            )
        return all_seen(state.stats) & answer

    return jnp.vectorize(stops)(delta)


@jit
@explained()
def _evidence(strategy: Strategy, setting: Setting, state: PolicyState, delta: Array) -> Margin:
    strategy, setting = as_seen(strategy, setting)
    check_state(state, setting)
    return Margin(*jnp.vectorize(lambda risk: tuple(strategy._margin(setting, state, risk)))(delta))
