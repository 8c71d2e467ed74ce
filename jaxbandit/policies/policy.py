"""The contract of a policy."""

import dataclasses
import inspect
from collections.abc import Iterator
from types import MethodType
from typing import TYPE_CHECKING, Any, ClassVar

import jax
from jax import Array

from jaxbandit.core.arguments import Condition
from jaxbandit.core.errors import explained
from jaxbandit.core.records import Record
from jaxbandit.families.base import Family
from jaxbandit.policies import live, saving
from jaxbandit.policies.assumptions import assuming
from jaxbandit.policies.calls import LIVE_CALLS, live_call
from jaxbandit.policies.setting import Setting, as_family
from jaxbandit.policies.stats import (
    Stats,
    check_arms,
    empirical_best,
)
from jaxbandit.policies.totals import by_arm, stats_of_totals
from jaxbandit.policies.traits import policies_in, traits


class Policy(Record):
    """An immutable pytree with pure methods, each written for one run.

    `family=` makes a policy assume another family than the true one.
    """

    family: Family | None = dataclasses.field(default=None, kw_only=True)

    # False refuses a `delay`, and `feedback_every` above 1.
    takes_late_feedback: ClassVar[bool] = True
    # True, for a sampling rule that reads `setting.delta`.
    reads_delta: ClassVar[bool] = False
    # True, for a policy that reads `stats.variances`.
    reads_variances: ClassVar[bool] = False
    # True if adding a constant to all Gaussian rewards changes no choice. It is not inherited.
    shift_invariant: ClassVar[bool] = False
    # The methods that a subclass writes. Whoever calls them, they see the assumed family.
    _written: ClassVar[tuple[str, ...]] = ("init", "select", "update", "recommend")

    if not TYPE_CHECKING:  # which would otherwise accept any attribute

        def __getattribute__(self, name: str) -> Any:
            value = object.__getattribute__(self, name)
            if name in LIVE_CALLS and inspect.ismethod(value) and value.__self__ is self:
                return MethodType(live_call(value.__func__, name), self)
            if name in type(self)._written and inspect.ismethod(value) and self.family is not None:
                return assuming(self, value)
            return value

    def init(self, setting: Setting) -> Any:
        """The state before the first round: any pytree of arrays."""
        raise TypeError(f"{type(self).__name__} must define init(self, setting)")

    def select(self, setting: Setting, state: Any, key: Array) -> tuple[Array, Any]:
        """The arm to pull, and the next state."""
        raise TypeError(f"{type(self).__name__} must define select(self, setting, state, key)")

    def update(self, setting: Setting, state: Any, arm: Array, reward: Array) -> Any:
        """The state once a reward has arrived."""
        raise TypeError(
            f"{type(self).__name__} must define update(self, setting, state, arm, reward)"
        )

    def recommend(self, setting: Setting, state: Any, key: Array) -> Array:
        """The policy's pick for best arm; by default the empirical best."""
        stats = state if isinstance(state, Stats) else getattr(state, "stats", None)
        if not isinstance(stats, Stats):
            raise TypeError(
                f"{type(self).__name__}'s state holds no Stats, so live use needs it to define "
                "recommend(self, setting, state, key)"
            )
        check_arms(stats, setting.arms)
        return empirical_best(stats, key)

    def probabilities(self, setting: Setting, state: Any) -> Array:
        """The chance that `select` returns each arm, to within 2e-3."""
        return live.probabilities(self, setting, state)

    def from_totals(self, setting: Setting, pulls: Any, sums: Any, variances: Any = None) -> Any:
        """The state that `update` gives, from each arm's number of rewards and their sum.

        `variances`, which divide by the pulls, are for a policy that reads them. Dicts and Series
        are matched to the arms' names; arms that have none take the labels, in the order given.
        """
        name = type(self).__name__
        if traits(self).learns_one_by_one:
            raise ValueError(
                f"totals cannot restore {name}, which keeps more of the rewards than its stats: "
                "give update the rewards in order, or use state_from_dict"
            )
        if any(hasattr(policy, "_commits") for policy in policies_in(self)):
            raise ValueError(
                f"totals cannot restore {name}, since they do not say whether it has committed: "
                "use state_from_dict"
            )
        setting, totals = by_arm(setting, pulls=pulls, sums=sums, variances=variances)
        return self.init(setting)._replace(stats=stats_of_totals(self, setting, *totals))

    def state_to_dict(self, state: Any) -> dict[str, Any]:
        """The state as numbers and lists, for `json.dumps`, with the names of its arms."""
        return saving.as_dict(self, state)

    def state_from_dict(self, setting: Setting, data: dict[str, Any]) -> Any:
        """The state that `state_to_dict` was given, with its arms in the setting's order."""
        return saving.from_dict(self, setting, data)

    def _conditions_for(self, arms: int) -> Iterator[Condition]:
        """The requirements on its fields that depend on the number of arms."""
        return iter(())

    def _rows_remembered(self, rows: int) -> int:
        """How many of a log's last rows leave the same memory as all of them."""
        return rows

    def _borrows_stats(self) -> bool:
        """Whether whoever plays it may keep its stats for it."""
        return False

    def _recommender(self) -> str:
        """What to blame for a recommendation that is not an arm."""
        return f"{type(self).__name__}.recommend"

    def _convert_fields(self) -> None:
        if self.family is not None:
            vars(self)["family"] = as_family(self.family)
        super()._convert_fields()


def checked_policy(policy: Any, name: str = "policy") -> Policy:
    if isinstance(policy, type) and issubclass(policy, Policy):
        raise TypeError(f"{name} is the class {policy.__name__}: write {policy.__name__}()")
    if not isinstance(policy, Policy):
        raise TypeError(f"{name} must be a jaxbandit.Policy such as KLUCB(), got {policy!r}")
    # A pytree operation, such as an optimiser's update, rebuilds it without its checks.
    return policy.replace()


@jax.jit
@explained()
def first_choice(policy: Policy, setting: Setting) -> Any:
    """Tracing this raises whatever the policy has against the setting."""
    return policy.select(setting, policy.init(setting), jax.random.key(0))
