"""All the runs of a call, numbered as lanes: instance by instance, and run by run within each."""

import copy
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arguments import broadcast_named, count, count_array, flag, require
from jaxbandit.core.arrays import COUNT, MAX_COUNT, is_traced
from jaxbandit.core.lanes import map_own, separated
from jaxbandit.core.names import require_same_order
from jaxbandit.core.options import Options
from jaxbandit.core.records import advising, without_names
from jaxbandit.engine.round import Lane
from jaxbandit.environments.base import Problem, reward_limits
from jaxbandit.environments.feedback import checked_feedback
from jaxbandit.families.base import broadcast_fields, is_resolved
from jaxbandit.families.builtin import Gaussian
from jaxbandit.policies.player import check_arm_count, range_conditions, traits
from jaxbandit.policies.policy import Policy
from jaxbandit.policies.wrappers import within_horizon
from jaxbandit.random.streams import run_key, seed_key

_UNRESOLVED = (
    "the best means are so far from 0 that even float64 loses their gaps and their noise: subtract "
    "a constant from them"
)


class Batch:
    """Checks a call's options, and cuts its runs into pieces.

    `risks` is [*outer, D]. Its outer axes come before the batch axes.
    """

    def __init__(
        self,
        problem: Problem,
        policy: Policy,
        options: Options,
        *,
        horizon: int,
        risks: Array | None = None,
        tolerance: Array | None = None,
        question: Any = None,
    ) -> None:
        for name, field in Options.fields().items():
            if field.type is bool:
                flag(name, getattr(options, name))
        self.policy = policy
        self.given, self.options = tuple(filter(None, (problem, policy, question))), options
        self.arms, self.horizon, self.runs = problem.arms, horizon, count("runs", options.runs)
        check_arm_count(policy, self.arms)
        feedback = _feedback(options, policy, horizon, self.arms)
        own = problem.batch_shape
        others = {type(policy).__name__: policy, "the delay": feedback, "the question": question}
        others = {name: record for name, record in others.items() if record is not None}
        with advising(problem, policy):
            inner = broadcast_named(
                {"the problem's batch": own}
                | {f"{name}'s batch": record.batch_shape for name, record in others.items()}
            )
        for record in others.values():
            require_same_order(problem.names, record)
        outer = () if risks is None else risks.shape[:-1]
        self.shape = (*outer, *inner)
        self.lanes = math.prod(self.shape) * self.runs
        if self.lanes == 0:
            raise ValueError(f"the batch is empty: its shape is {self.shape}")
        self.problem = broadcast_fields(problem, inner, self.arms)
        self.variances = bool(options.variances)
        self.first_run = _first_run(options.first_run, self.runs)
        # What is traced cannot be refused now, so it clears `valid`.
        self._sound = (self.first_run >= 0) & (self.first_run <= MAX_COUNT - (self.runs - 1))
        for holds, message, values in range_conditions(policy, *reward_limits(problem)):
            self._sound = self._sound & require(holds, message, values)
        if isinstance(self.problem, Gaussian):
            resolved = is_resolved(self.problem.means, self.problem.sigma)
            self._sound = self._sound & require(resolved, _UNRESOLVED)
        self.places = np.arange(math.prod(own), dtype=COUNT).reshape(own)
        if options._places is not None:
            self.places = options._places
        elif options.common_noise:
            self.places = np.zeros_like(self.places)

        self.places = np.broadcast_to(self.places, inner)
        self._records = [
            None if x is None else broadcast_fields(without_names(x), inner, self.arms)
            for x in (problem, within_horizon(policy, horizon), feedback, question)
        ]
        self._risks, self._tolerance, self._inner = risks, tolerance, inner

        self.seed = seed_key(options.seed)
        self.is_traced = is_traced(self.seed, self._records, self.first_run, risks, tolerance)
        if not self.is_traced:
            self.seed = jax.device_get(self.seed)
            # Once, and not again for every piece.
            own_fields, shared, joined = separated(self._records)
            self._records = joined(own_fields, jax.device_put(shared))

    def concrete(self) -> "Batch":
        """With numbers that suit most fields in place of any tracers, for a test of the kernel."""
        if not self.is_traced:
            return self
        other = copy.copy(self)
        other._records, other._risks, other._tolerance, other.seed, other.first_run = jax.tree.map(
            _stand_in, (self._records, self._risks, self._tolerance, self.seed, self.first_run)
        )
        other._sound, other.is_traced = True, False
        return other

    def piece(self, first: Array, size: int) -> Lane:
        """`size` lanes from `first` on. Those past the end repeat the last."""
        xp = jnp if self.is_traced else np
        lane = xp.minimum(first + xp.arange(size, dtype=COUNT), min(self.lanes - 1, MAX_COUNT))
        cell, run = xp.divmod(lane, self.runs)
        outer, cell = xp.divmod(cell, math.prod(self._inner))
        index = xp.unravel_index(cell, (1, *self._inner))

        def gathered(leaf: Array) -> Array:
            return xp.asarray(leaf)[None][index]

        def shared(leaf: Array) -> Array:
            return xp.broadcast_to(leaf, (size,))

        risks = self._risks
        if risks is not None:
            risks = xp.asarray(risks).reshape(-1, risks.shape[-1])[outer]
        sound = gathered(xp.broadcast_to(self._sound, self._inner))
        horizon = xp.where(sound, self.horizon, 0).astype(COUNT)  # no setting admits 0
        seed, horizon, tolerance = jax.tree.map(shared, (self.seed, horizon, self._tolerance))
        raw_key = run_key(seed, gathered(self.places), (run + self.first_run).astype(COUNT))
        problem, policy, feedback, question = map_own(gathered, self._records)
        return Lane(problem, policy, raw_key, horizon, feedback, risks, tolerance, question)


def _stand_in(leaf: Array) -> Array:
    if not is_traced(leaf):
        return leaf
    if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return jnp.zeros(leaf.shape, leaf.dtype)
    if not jnp.issubdtype(leaf.dtype, jnp.floating):
        return np.ones(leaf.shape, leaf.dtype)
    return np.linspace(0.6, 0.3, leaf.size, dtype=leaf.dtype).reshape(leaf.shape)


def _feedback(options: Options, policy: Policy, horizon: int, arms: int) -> Any:
    feedback = checked_feedback(
        options.feedback_every,
        options.delay,
        options.max_delay,
        horizon=horizon,
        arms=arms,
        one_by_one=traits(policy).learns_one_by_one,
    )
    if feedback is not None and not traits(policy).takes_late_feedback:
        raise ValueError(
            f"{type(policy).__name__} needs each reward at once: feedback_every must be 1, and "
            "delay 0"
        )
    return feedback


def _first_run(first_run: Any, runs: int) -> Array:
    if is_traced(first_run):
        return count_array("first_run", first_run)
    first = count("first_run", first_run, minimum=0)
    require(first + runs - 1 <= MAX_COUNT, f"first_run + runs is past the limit of {MAX_COUNT}")
    return COUNT(first)
