"""The trace of the user's code in a job, from one run's calls of it."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxbandit.core.arrays import COUNT, float_dtype
from jaxbandit.core.records import is_built_in
from jaxbandit.engine.batch import Batch
from jaxbandit.engine.round import Lane, Observation, known_means
from jaxbandit.identification.strategy import Strategy
from jaxbandit.policies.player import traits
from jaxbandit.policies.policy import IndexPolicy, Policy, RandomisedPolicy
from jaxbandit.policies.stats import Stats
from jaxbandit.random.streams import from_raw_key
from jaxbandit.solvers.questions import asks_best_arm, checked_tolerance
from jaxbandit.user_code.compiled import following
from jaxbandit.user_code.methods import is_called, one_instance, trace_of_code, users_code
from jaxbandit.user_code.traces import Trace


class Usage(NamedTuple):
    """What decides which of the user's code a job runs, and with what kinds of argument."""

    problem: Any
    policy: Any
    question: Any = None
    delay: Any = None
    observe: Callable[[Observation], Any] | None = None
    has_risk: bool = False
    tolerance: Any = None
    variances: bool = False

    @classmethod
    def of_call(cls, problem: Any, policy: Any, arguments: dict[str, Any]) -> "Usage":
        """With these arguments of `simulate` or `identify`."""
        return cls(
            problem,
            policy,
            question=arguments.get("question"),
            delay=arguments.get("delay"),
            observe=arguments.get("observe"),
            has_risk="delta" in arguments,
            tolerance=arguments.get("tolerance"),
            variances=arguments.get("variances", False),
        )

    def followed(self) -> contextlib.AbstractContextManager:
        """A block in which the job runs the code as it is now."""
        return following(users_code(self), self.trace)

    def trace(self) -> Trace:
        """It depends on no number in a field, on no size of the job, and on no engine."""
        arms, number = self.problem.arms, jax.ShapeDtypeStruct((), float_dtype())
        is_exact = self.tolerance is None or checked_tolerance(self.tolerance) is None
        lane = Lane(
            problem=one_instance(self.problem, arms),
            policy=one_instance(self.policy, arms),
            raw_key=(jax.ShapeDtypeStruct((), "uint32"),) * 2,
            horizon=COUNT(1),
            feedback=None,
            risks=jax.ShapeDtypeStruct((1,), float_dtype()) if self.has_risk else None,
            tolerance=None if is_exact else number,
            question=self.question and one_instance(self.question, arms),
        )
        return trace_of_code(users_code(self), arms, self._calls, lane, COUNT(0), number)

    def _calls(self, lane: Lane, arm: Array, reward: Array) -> list:
        player, key = lane.player, from_raw_key(lane.raw_key)
        policy, setting = player.policy, player.setting
        variances = self.variances or traits(policy, lane.problem).reads_variances
        # Python would settle what it can on constants, and the trace would miss the later rounds.
        stats, memory = jax.lax.optimization_barrier(
            (Stats.empty(setting.arms, variances=variances), player.start())
        )
        state, outputs = player.state(stats, memory), list[Any]()
        if self.observe is not None:
            seen = Observation(stats.t, stats.pulls, known_means(stats), state)
            outputs.append(self.observe(seen))

        # Where it is plain what the library will call, its own work is left out: that takes longer.
        is_strategy = isinstance(policy, Strategy)
        rules = {"threshold": lane.risks, "stopping": lane.risks, "recommendation": key[None]}
        if is_built_in(policy):
            rules = rules if is_strategy else {}
            if not is_called(users_code(x for n, x in vars(policy).items() if n not in rules)):
                return outputs + [
                    rule(setting, stats, last[0])
                    for name, last in rules.items()
                    if users_code([rule := getattr(policy, name)]) and last is not None
                ]
        choose = player.shares_stats and type(policy).choose
        if choose is IndexPolicy.choose:
            outputs.append(policy.argmax_scores(setting, stats, key))
        elif choose is RandomisedPolicy.choose:
            outputs.append(policy.weights(setting, stats))
        else:
            outputs.append(player.choose(stats, memory, key))
        outputs.append(player.learn(memory, arm, reward))
        if not policy.recommends_empirical_best:
            outputs.append(player.recommend(stats, memory, key))
        if is_strategy and lane.risks is not None:
            outputs.append(policy.should_stop(setting, state, lane.risks[0]))
        if is_strategy and not asks_best_arm(lane.question):
            outputs.append(policy.answer(setting, state, key))
        return outputs


def following_code(batch: Batch, observe: Any) -> contextlib.AbstractContextManager:
    """`Usage.followed`, for a batch."""
    problem, policy, question = (*batch.given, None)[:3]
    usage = Usage(
        problem, policy, question, batch.options.delay, observe, variances=batch.variances
    )

    def trace() -> Trace:
        lane = batch.piece(0, 1)
        tolerance = None if lane.tolerance is None else 1.0  # any other than 0 would do
        return usage._replace(has_risk=lane.risks is not None, tolerance=tolerance).trace()

    return following(users_code(usage), trace)
