"""Results that have changed for a policy on some problems only, which its own key cannot say."""

from collections.abc import Iterator
from typing import Any

from jaxbandit.core.arrays import FEW_ARMS
from jaxbandit.environments.base import last_arms
from jaxbandit.families.builtin import Gaussian, UnknownVariance
from jaxbandit.identification.confidence_bounds import KLLUCB
from jaxbandit.identification.strategy import Strategy
from jaxbandit.identification.top_two import TopTwo
from jaxbandit.identification.tracking import BestChallenger, TrackAndStop
from jaxbandit.policies.policy import Policy
from jaxbandit.policies.thompson import Thompson
from jaxbandit.sweeps.tasks import Task


def cell_revisions(task: Task, problem: Any, policy: Policy) -> tuple[str, ...]:
    """They enter the cell's key, so that a store computes it again. Never reword one."""
    arms: Any = last_arms(problem, 1) or problem
    found = _revisions(policy, arms, arms.arms, stops=task.size == "delta")
    return (*found, *["rare events, revision 1"] * task.is_rare)


def _revisions(policy: Policy, family: Any, arms: int, stops: bool) -> Iterator[str]:
    family = policy.family or family
    if isinstance(policy, Strategy) and isinstance(family, Gaussian):
        rules = [policy._stopping_rule()] * stops + [policy] * policy.reads_delta
        if any(getattr(rule, "threshold", "none") is None for rule in rules):
            yield "the Gaussian threshold by default"
    tracks = isinstance(policy, TrackAndStop | BestChallenger)
    if tracks and arms > FEW_ARMS:
        yield "the same steps of the solver under both engines"
    reads_variances = tracks or isinstance(policy, TopTwo | KLLUCB | Thompson)
    if reads_variances and isinstance(family, UnknownVariance):
        yield "no starved arms"
    for inner in vars(policy).values():
        if isinstance(inner, Policy):  # a policy that commits heeds its strategy's stopping rule
            yield from _revisions(inner, family, arms, stops=not isinstance(policy, Strategy))
