"""A call's arguments, checked, and its runs numbered as lanes: by instance, and then by run."""

import copy
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arguments import broadcast_named, count, count_array, flag, require
from jaxbandit.core.arrays import COUNT, MAX_COUNT, AnyArray, count_dtype, is_traced
from jaxbandit.core.lanes import map_own, separated
from jaxbandit.core.names import require_same_order
from jaxbandit.core.options import Options
from jaxbandit.core.records import advising, without_names
from jaxbandit.engine.duration import Search, require_playable
from jaxbandit.engine.leaps.base import Job
from jaxbandit.engine.leaps.choice import leaps_for
from jaxbandit.engine.round import Lane
from jaxbandit.engine.user_code import Usage
from jaxbandit.environments.changing import Problem, reward_limits
from jaxbandit.environments.feedback import checked_feedback
from jaxbandit.families.base import Family, broadcast_fields
from jaxbandit.families.builtin import Gaussian
from jaxbandit.families.precision import is_resolved
from jaxbandit.policies.player import check_arm_count, histogram_grid, range_conditions, traits
from jaxbandit.policies.policy import Policy
from jaxbandit.policies.wrappers import within_horizon
from jaxbandit.random.streams import run_key, seed_key

_UNRESOLVED = (
    "the best means are so far from 0 that even float64 loses their gaps and their noise: subtract "
    "a constant from them"
)


class Batch:
    """All the runs of a call, of shape [*shape, runs].

    `risks` is [*outer, D]. Its outer axes come before the batch axes. `like` is a job of one
    instance that says how these runs leap and how long they take, if their own records cannot.
    """

    def __init__(
        self,
        problem: Problem,
        policy: Policy,
        options: Options,
        *,
        horizon: int,
        risks: AnyArray | None = None,
        tolerance: AnyArray | None = None,
        question: Any = None,
        like: Job | None = None,
    ) -> None:
        _check_options(options)
        self.options, self.variances = options, bool(options.variances)
        self.given = tuple(filter(None, (problem, policy, question)))
        code = problem, policy, question, options.delay, options.observe
        self.usage = Usage(*code, risks is not None, tolerance, self.variances)
        self.arms, self.horizon, self.runs = problem.arms, horizon, count("runs", options.runs)
        check_arm_count(policy, self.arms)
        feedback = _feedback(options, policy, horizon, self.arms)
        job = like or Job(problem, policy, options, horizon, risks is not None, question)
        self.leaps, obstacle = leaps_for(job)

        own = problem.batch_shape
        others = {"the delay": feedback, "the question": question}
        self._inner = inner = common_batch(problem, policy, others)
        self.shape = (*(() if risks is None else risks.shape[:-1]), *inner)
        self.lanes = math.prod(self.shape) * self.runs
        if self.lanes == 0:
            raise ValueError(f"the batch is empty: its shape is {self.shape}")
        self.problem: Any = broadcast_fields(problem, inner, self.arms)

        # What is traced cannot be refused now, so it clears `valid`.
        self.first_run, self._valid = _first_run(options.first_run, self.runs)
        for holds, message, values in range_conditions(policy, *reward_limits(problem)):
            self._valid = self._valid & require(holds, message, values)
        histogram_grid(policy)  # which refuses parts that disagree
        if isinstance(self.problem, Gaussian):
            resolved = is_resolved(self.problem.means, self.problem.sigma)
            self._valid = self._valid & require(resolved, _UNRESOLVED)
        job = like or job._replace(problem=self.problem)
        search = Search(risks, tolerance, question)
        self._valid = self._valid & require_playable(job, self.leaps, obstacle, self.lanes, search)

        # An instance's place decides its noise.
        places = np.arange(math.prod(own), dtype=COUNT).reshape(own)
        places = np.zeros_like(places) if options.common_noise else places
        self.places = np.broadcast_to(places if options._places is None else options._places, inner)
        self.seed, self._risks, self._tolerance = seed_key(options.seed), risks, tolerance
        played = problem._for_sums() if self.leaps and isinstance(problem, Family) else problem
        self._records = [
            None if x is None else broadcast_fields(without_names(x), inner, self.arms)
            for x in (played, within_horizon(policy, horizon), feedback, question)
        ]
        self.is_traced = is_traced(self.seed, self._records, self.first_run, risks, tolerance)
        if not self.is_traced:  # once, and not again for every chunk
            own_fields, shared, joined = separated(self._records)
            self._records = joined(own_fields, jax.device_put(shared))
            self.seed = jax.device_get(self.seed)

    def concrete(self) -> "Batch":
        """With numbers that suit most fields in place of any tracers, for a test of the kernel."""
        other = copy.copy(self)
        if self.is_traced:
            for name in ("_records", "_risks", "_tolerance", "seed", "first_run"):
                setattr(other, name, jax.tree.map(_stand_in, getattr(self, name)))
            other._valid, other.is_traced = True, False
        return other

    def chunk(self, first: Any, size: int) -> Lane:
        """`size` lanes from `first` on. Those past the end repeat the last."""
        xp: Any = jnp if self.is_traced else np
        lane = xp.minimum(first + xp.arange(size, dtype=COUNT), min(self.lanes - 1, MAX_COUNT))
        cell, run = xp.divmod(lane, self.runs)
        outer, cell = xp.divmod(cell, math.prod(self._inner))
        index = xp.unravel_index(cell, (1, *self._inner))

        def gathered(leaf: AnyArray) -> Array:
            return xp.asarray(leaf)[None][index]

        risks = self._risks
        if risks is not None:
            risks = xp.asarray(risks).reshape(-1, risks.shape[-1])[outer]
        valid = gathered(xp.broadcast_to(self._valid, self._inner))
        horizon = xp.where(valid, count_dtype()(self.horizon), 0).astype(
            count_dtype()
        )  # no setting admits 0
        common = self.seed, self._tolerance
        seed, tolerance = jax.tree.map(lambda x: xp.broadcast_to(x, size), common)
        key = run_key(seed, gathered(self.places), (run + self.first_run).astype(COUNT))
        problem, policy, feedback, question = map_own(gathered, self._records)
        return Lane(problem, policy, key, horizon, feedback, risks, tolerance, question)


def common_batch(problem: Problem, policy: Policy, others: dict[str, Any]) -> tuple[int, ...]:
    """The shape to which a call's records broadcast. `others` are by title, and may be None."""
    records = {type(policy).__name__: policy} | {n: x for n, x in others.items() if x is not None}
    with advising(problem, policy):
        shapes = {f"{name}'s batch": record.batch_shape for name, record in records.items()}
        batch = broadcast_named({"the problem's batch": problem.batch_shape} | shapes)
    for record in records.values():
        require_same_order(problem.names, record)
    return batch


def _check_options(options: Options) -> None:
    for name, field in Options.fields().items():
        if field.type is bool:
            flag(name, getattr(options, name))
    if options.observe is not None and not callable(options.observe):
        raise TypeError(f"observe must be a function of the run, got {options.observe!r}")


def _stand_in(leaf: Array) -> AnyArray:
    if not is_traced(leaf):
        return leaf
    if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return jnp.zeros(leaf.shape, leaf.dtype)
    if not jnp.issubdtype(leaf.dtype, jnp.floating):
        return np.ones(leaf.shape, leaf.dtype)
    return np.linspace(0.6, 0.3, leaf.size, dtype=leaf.dtype).reshape(leaf.shape)


def _feedback(options: Options, policy: Policy, horizon: int, arms: int) -> Any:
    needs = traits(policy)
    found = checked_feedback(
        options, horizon=horizon, arms=arms, one_by_one=needs.learns_one_by_one
    )
    if found is not None and not needs.takes_late_feedback:
        raise ValueError(
            f"{type(policy).__name__} needs each reward at once: feedback_every must be 1, and "
            "delay 0, with no feedback_at"
        )
    return found


def _first_run(given: Any, runs: int) -> tuple[Any, Any]:
    """The number, and whether it is within its limits."""
    is_known = not is_traced(given)
    first = COUNT(count("first_run", given, 0)) if is_known else count_array("first_run", given)
    fits = (first >= 0) & (first <= MAX_COUNT - (runs - 1))
    return first, require(fits, f"first_run + runs is past the limit of {MAX_COUNT}")
