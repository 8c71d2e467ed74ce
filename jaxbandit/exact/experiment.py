"""A call's arguments, checked, and a pass for each policy of its batch, in float64."""

import math
import operator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxbandit.core.arguments import broadcast_named, flag, require
from jaxbandit.core.arrays import AnyArray, float_dtype, is_traced, namespace
from jaxbandit.core.errors import expecting_nans
from jaxbandit.core.lanes import Shared, map_own
from jaxbandit.core.names import require_same_order
from jaxbandit.core.platforms import full_precision, in_exact_pass, is_tracing
from jaxbandit.core.precision import in_float64, using_64_bits
from jaxbandit.core.records import advising, without_names
from jaxbandit.engine.round import Lane
from jaxbandit.engine.user_code import Usage
from jaxbandit.exact.choices import choice_of
from jaxbandit.exact.forward import Plan, expected_values
from jaxbandit.exact.lattice import checked_lattice
from jaxbandit.exact.transforms import differentiable, stepwise, without_jumps
from jaxbandit.families.base import Family, broadcast_fields, checked_problem
from jaxbandit.families.builtin import Bernoulli
from jaxbandit.policies.player import check_arm_count, range_conditions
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
        records = {self._title: policy, "the question": question}
        shapes = {f"{title}'s batch": x.batch_shape for title, x in records.items() if x}
        with advising(problem, policy):
            self.batch = broadcast_named({"the problem's batch": problem.batch_shape} | shapes)
        if not math.prod(self.batch):
            raise ValueError(f"the batch is empty: its shape is {self.batch}")
        for record in filter(None, records.values()):
            require_same_order(problem.names, record)
        # Instances share a pass along the axes that have size 1 here.
        self._passes = np.broadcast_shapes((1,) * len(self.batch), *shapes.values())

        self.problem = broadcast_fields(in_float64(problem), self.batch, self.arms)
        self._records = [
            x and broadcast_fields(in_float64(without_names(x)), self._passes, self.arms)
            for x in (without_jumps(policy), stepwise("the question")(question))
        ]
        self._tolerance, self._dtype = stepwise("tolerance")(tolerance), float_dtype()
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
        shared = Shared((risks if risk is None else risks.reshape(1), self._tolerance))
        # Of the arrays in `values`, which no instance has to itself, no axis is the batch's.
        own, structure = jax.tree.flatten((self.problem.means, self._records, shared))
        zeros = structure.unflatten([0] * len(own))
        ranks = jax.tree.leaves(map_own(lambda _: len(self.batch), zeros))
        leaves, structure = jax.tree.flatten((structure.unflatten(own), values))
        traced = [place for place, leaf in enumerate(leaves) if is_traced(leaf)]
        of_policy, is_transformed = range(1, len(ranks)), bool(traced) or is_tracing()

        def compute(moving: frozenset, *arrays: Array) -> AnyArray:
            tree = structure.unflatten(
                (dict(enumerate(leaves)) | dict(zip(traced, arrays))).values()
            )
            plan = Plan(size, not any(traced[x] in of_policy for x in moving))
            # A derivative rule may run after the call has returned, so this is entered here.
            with using_64_bits(), full_precision(), expecting_nans():
                found = self._run(plan, *in_float64(tree), times, progress)
                return found.astype(self._dtype) if is_transformed else found

        if is_transformed:
            batch_ranks = [ranks[place] if place < len(ranks) else 0 for place in traced]
            return differentiable(compute, batch_ranks, len(self.batch))(
                *(leaves[x] for x in traced)
            )
        if np.isnan((found := compute(frozenset()))[..., self.arms]).any():
            raise ValueError(
                f"{self._title} chooses no arm at some stats that it can reach: its index or "
                f"weights hold a NaN, a weight is negative, or its arm is not in 0 to {self.arms - 1}"
            )
        return found

    def _run(self, plan: Plan, given: tuple, values: Partial, times: Any, bar: bool) -> AnyArray:
        (means, records, shared), rank, found = given, len(self.batch), []
        order = np.argsort(np.equal(self._passes, 1), kind="stable").tolist()
        means = means.transpose(*order, rank).reshape(math.prod(self._passes), -1, self.arms)
        usage = self._usage(records, shared.value[0] is not None, shared.value[1])
        with usage.followed(), in_exact_pass(True):
            for index, own in zip(np.ndindex(self._passes), means):
                policy, question = map_own(operator.itemgetter(index), records)
                lane = Lane(usage.problem, policy, None, np.int64(self.rounds), None, *shared.value)
                lane = lane._replace(question=question)
                found += [expected_values(plan, self._lattice, lane, values, own, times, bar)]
        whole = namespace(found).stack(found)
        whole = whole.reshape(*(self.batch[axis] for axis in order), *whole.shape[2:])
        return whole.transpose(*np.argsort(order).tolist(), rank, rank + 1)

    def _usage(self, records: list, has_risk: bool, tolerance: Any) -> Usage:
        """On arms whose means no policy sees."""
        arms, (policy, question) = Bernoulli(np.full(self.arms, 0.5)), records
        return Usage(arms, policy, question, None, None, has_risk, tolerance, True)
