"""The trace of the user's code in a job, from one run's calls of it."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxbandit.core.arrays import COUNT, count_dtype, float_dtype
from jaxbandit.core.records import is_built_in
from jaxbandit.engine.round import Lane, Observation, if_pulled
from jaxbandit.identification.strategy import Strategy
from jaxbandit.policies.player import empty_stats
from jaxbandit.random.streams import from_raw_key
from jaxbandit.solvers.questions import asks_best_arm, checked_tolerance
from jaxbandit.user_code.compiled import (
    following,
    is_called,
    one_instance,
    trace_of_code,
    users_code,
)
from jaxbandit.user_code.digests import Trace


class Usage(NamedTuple):
    """What decides which of the user's code a job runs, and with what kinds of argument."""

    problem: Any
    policy: Any
    question: Any
    delay: Any
    observe: Callable[[Observation], Any] | None
    has_risk: bool
    tolerance: Any
    variances: bool

    @classmethod
    def of_call(cls, problem: Any, policy: Any, arguments: dict[str, Any]) -> "Usage":
        """With these keywords of `simulate` or `identify`."""
        names = "question", "delay", "observe", "tolerance", "variances"
        given: Any = {name: arguments.get(name) for name in names}
        return cls(problem, policy, has_risk="delta" in arguments, **given)

    def followed(self) -> contextlib.AbstractContextManager:
        """A block in which the job runs the code as it is now."""
        return following(users_code(self), self.trace)

    def trace(self) -> Trace:
        """It depends on no number in a field, on no size of the job, and on no engine."""
        reward, arms = jax.ShapeDtypeStruct((), float_dtype()), self.problem.arms
        return trace_of_code(users_code(self), arms, self._calls, self.lane(), COUNT(0), reward)

    def lane(self) -> Any:
        """The shapes of one run."""
        arms, number = self.problem.arms, jax.ShapeDtypeStruct((), float_dtype())
        is_exact = self.tolerance is None or checked_tolerance(self.tolerance) is None
        bits = jax.ShapeDtypeStruct((), "uint32")
        risks = jax.ShapeDtypeStruct((1,), float_dtype()) if self.has_risk else None
        problem, policy, question = (x and one_instance(x, arms) for x in self[:3])
        shapes: Any = {"raw_key": (bits, bits), "horizon": count_dtype()(1), "risks": risks}
        shapes["tolerance"] = None if is_exact else number
        return Lane(problem, policy, question=question, **shapes)

    def _calls(self, lane: Lane, arm: Array, reward: Array) -> list:
        player, key = lane.player, from_raw_key(lane.raw_key)
        policy, setting = player.policy, player.setting
        stats = empty_stats(policy, setting.family, setting.arms, float, self.variances)
        # Python would settle what it can on constants, and the trace would miss the later rounds.
        stats, memory = jax.lax.optimization_barrier((stats, player.start()))
        state, outputs = player.state(stats, memory), list[Any]()
        if self.observe is not None:
            seen = Observation(stats.t, stats.pulls, if_pulled(stats, stats.means), state)
            outputs.append(self.observe(seen))

        # Where it is plain what the library will call, its own work is left out: that takes longer.
        is_strategy = isinstance(policy, Strategy)
        rules = {"threshold": lane.risks, "stopping": lane.risks, "recommendation": key[None]}
        if is_built_in(policy):
            rules = rules if is_strategy else {}
            fields = [x for name, x in vars(policy).items() if name not in rules]
            if not is_called(users_code([self.problem, self.question, *fields])):
                return outputs + [
                    rule(setting, stats, last[0])
                    for name, last in rules.items()
                    if users_code([rule := getattr(policy, name)]) and last is not None
                ]
        outputs += player.user_calls(stats, memory, key, arm, reward)
        if is_strategy and lane.risks is not None:
            outputs.append(policy.should_stop(setting, state, lane.risks[0]))
        if is_strategy and not asks_best_arm(lane.question):
            outputs.append(policy.answer(setting, state, key))
        return outputs
