"""A call's arguments, checked, and a pass for each policy of its batch, in float64."""

import math
import operator
from collections.abc import Collection
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from jaxbandit.core.arguments import flag, require
from jaxbandit.core.arrays import AnyArray, is_traced, namespace
from jaxbandit.core.errors import expecting_nans
from jaxbandit.core.lanes import Shared, map_own
from jaxbandit.core.platforms import full_precision, in_exact_pass, is_tracing
from jaxbandit.core.precision import in_float64, using_64_bits
from jaxbandit.core.records import without_names
from jaxbandit.engine.batch import common_batch
from jaxbandit.engine.round import Lane
from jaxbandit.engine.user_code import Usage
from jaxbandit.exact.choices import choice_of
from jaxbandit.exact.forward import Plan, expected_values
from jaxbandit.exact.lattice import checked_lattice
from jaxbandit.exact.transforms import stepwise, transformed, without_jumps
from jaxbandit.families.base import Family, broadcast_fields, checked_problem
from jaxbandit.families.builtin import Bernoulli
from jaxbandit.policies.player import check_arm_count, histogram_grid, range_conditions
from jaxbandit.policies.policy import Policy


def checked_arms(problem: Any) -> Family:
    if hasattr(problem, "at") or type(problem := checked_problem(problem)) is not Bernoulli:
        raise TypeError(
            f"exact results are for Bernoulli arms, whose states can be listed, but the problem is "
            f"{type(problem).__name__}: simulate it"
        )
    return problem


class Experiment:
    """A policy on Bernoulli arms for so many `rounds`, which the argument `name` sets."""

    def __init__(
        self,
        problem: Family,
        policy: Policy,
        name: str,
        rounds: int,
        question: Any = None,
        tolerance: Any = None,
    ) -> None:
        self.arms, self.rounds, self._title = problem.arms, rounds, type(policy).__name__
        check_arm_count(policy, self.arms)
        for holds, message, values in range_conditions(policy, np.zeros(()), np.ones(())):
            require(holds, message, values)
        if histogram_grid(policy, problem):
            raise ValueError(
                f"{self._title} reads a histogram, and exact results need a policy that decides "
                "from counts and sums, which say as much of Bernoulli arms: simulate it"
            )
        self.batch = common_batch(problem, policy, {"the question": question})
        if not math.prod(self.batch):
            raise ValueError(f"the batch is empty: its shape is {self.batch}")
        # Instances share a pass along the axes that have size 1 here.
        shapes = (x.batch_shape for x in (policy, question) if x)
        self._passes = np.broadcast_shapes((1,) * len(self.batch), *shapes)

        self.problem = broadcast_fields(in_float64(problem), self.batch, self.arms)
        self._records = [
            x and broadcast_fields(in_float64(without_names(x)), self._passes, self.arms)
            for x in (without_jumps(policy), stepwise("the question")(question))
        ]
        self._tolerance = in_float64(stepwise("tolerance")(tolerance))
        turns: list[bool] = []
        with using_64_bits(), in_exact_pass(True):
            lane = self._usage(self._records, name == "max_rounds", self._tolerance).lane()
            jax.eval_shape(lambda lane: turns.append(choice_of(lane.player).in_turn), lane)
        self._lattice = checked_lattice(self.arms, rounds, turns[0] or self.arms == 1, name)

    def averages(
        self, values: Partial, size: int, times: Any, progress: bool, risk: Any = None
    ) -> AnyArray:
        """`expected_values`, with the batch's axes in place of the instances'."""
        progress, risks = flag("progress", progress), stepwise("delta")(risk)
        shared = Shared((risks if risk is None else risks.reshape(1), self._tolerance, values))
        given = self.problem.means, self._records, shared
        of_policy = range(1, 1 + len(jax.tree.leaves(self._records)))

        def run(given: tuple, moving: Collection[int]) -> AnyArray:
            plan = Plan(size, skips_zeros=not any(place in of_policy for place in moving))
            # A derivative rule may run after the call has returned, so this is entered here.
            with using_64_bits(), full_precision(), expecting_nans():
                return self._run(plan, in_float64(given), times, progress)

        if is_tracing() or is_traced(given):
            return transformed(run, given, len(self.batch))
        if np.isnan((found := run(given, ()))[..., self.arms]).any():
            raise ValueError(
                f"{self._title} chooses no arm at some stats that it can reach: its index or "
                "weights hold a NaN, a weight is negative, or its arm is not in 0 to "
                f"{self.arms - 1}"
            )
        return found

    def _run(self, plan: Plan, given: tuple, times: Any, bar: bool) -> AnyArray:
        (means, records, shared), rank, found = given, len(self.batch), []
        risks, tolerance, values = shared.value
        order = np.argsort(np.equal(self._passes, 1), kind="stable").tolist()
        means = means.transpose(*order, rank).reshape(math.prod(self._passes), -1, self.arms)
        usage = self._usage(records, risks is not None, tolerance)
        fixed: Any = {"raw_key": None, "horizon": np.int64(self.rounds), "risks": risks}
        with usage.followed(), in_exact_pass(True):
            for index, own in zip(np.ndindex(self._passes), means):
                policy, question = map_own(operator.itemgetter(index), records)
                lane = Lane(usage.problem, policy, **fixed, tolerance=tolerance, question=question)
                found.append(expected_values(plan, self._lattice, lane, values, own, times, bar))
        whole = namespace(found).stack(found)
        whole = whole.reshape(*(self.batch[axis] for axis in order), *whole.shape[2:])
        return whole.transpose(*np.argsort(order).tolist(), rank, rank + 1)

    def _usage(self, records: list, has_risk: bool, tolerance: Any) -> Usage:
        """On any arms, since no policy sees their means."""
        means: Any = np.full(self.arms, 0.5)
        policy, question = records
        return Usage(Bernoulli(means), policy, question, None, None, has_risk, tolerance, True)
