"""What a policy asks of whoever plays it, with everything inside it taken into account."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxbandit.core.records import Record


class Switch:
    """Off, but within a `with switch():` block of the same thread."""

    def __init__(self) -> None:
        self._value = contextvars.ContextVar("switch", default=False)

    @property
    def is_on(self) -> bool:
        return self._value.get()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        token = self._value.set(True)
        try:
            yield
        finally:
            self._value.reset(token)


# On while a live state is started, whose memory must keep track of choices that await a reward. A
# simulation refuses late rewards where that would matter, and is spared the cost.
expecting_late_rewards = Switch()


class Traits(NamedTuple):
    reads_delta: bool
    reads_variances: bool
    takes_late_feedback: bool
    # Whether late rewards must be kept and replayed, since the stats alone do not carry them.
    learns_one_by_one: bool


def traits(policy: Any, family: Any = None) -> Traits:
    """`family` is the setting's, which may itself ask for variances."""
    policies = policies_in(policy)
    return Traits(
        reads_delta=any(each.reads_delta for each in policies),
        reads_variances=any(
            getattr(part, "reads_variances", False) for part in (family, *_parts(policy))
        ),
        takes_late_feedback=all(each.takes_late_feedback for each in policies),
        learns_one_by_one=_learns_one_by_one(policy),
    )


def policies_in(policy: Any) -> list[Any]:
    """The policy and those inside it, at any depth."""
    return [part for part in _parts(policy) if hasattr(part, "_borrows_stats")]


def _learns_one_by_one(policy: Any) -> bool:
    return not policy._borrows_stats() or policy._learns_one_by_one()


def _parts(value: Any) -> Iterator[Any]:
    """Policies, rules, families, and plain functions, which may have attributes too."""
    if isinstance(value, Record):
        yield value
        for inner in vars(value).values():
            yield from _parts(inner)
    elif callable(value) and not isinstance(value, type):
        yield value
