"""What a user's subclass overrides, and the built-in shortcuts that then no longer hold."""

import dataclasses
from typing import Any

from jaxbandit.core.records import is_ours


@dataclasses.dataclass
class _UnlessOverridden:
    methods: tuple[str, ...]
    value: Any
    name: str = ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, kind: type) -> Any:
        value = self._general(kind) if self._is_overridden(kind) else self.value
        return value.__get__(instance, kind) if is_method(value) else value

    def _is_overridden(self, kind: type) -> bool:
        for members in map(vars, kind.__mro__):
            if self.name in members:
                return False
            if any(method in members for method in self.methods):
                return True
        return False

    def _general(self, kind: type) -> Any:
        bases = [base for base in kind.__mro__ if is_ours(base) and self.name in vars(base)]
        general = vars(bases[-1])[self.name]
        return None if general is self else general


def unless_overridden(*methods: str, value: Any) -> Any:
    """Declare a class attribute whose `value` is right only for this class's `methods`.

    A subclass that overrides one of them gets the value of the most general base, or else None.
    """
    return _UnlessOverridden(methods, value)


def mark_shortcuts(cls: type, method: str, *shortcuts: str) -> None:
    """The `shortcuts` that this class writes beside `method` hold unless that is overridden.

    `Bernoulli.invert_kl` suits only `Bernoulli.kl`: a new `kl` gets `Family.invert_kl` again.
    """
    members = vars(cls)
    for name in shortcuts:
        if method in members and is_method(members.get(name)):
            setattr(cls, name, _UnlessOverridden((method,), members[name], name))


def overridden(kind: type) -> set[str]:
    """The names of the library's members that a user's class replaces."""
    ours = {name for base in kind.__mro__ if is_ours(base) for name in vars(base)}
    theirs = {name for base in kind.__mro__ if not is_ours(base) for name in vars(base)}
    return {name for name in ours & theirs if not name.startswith("__")}


def is_method(member: Any) -> bool:
    """Whether a member of a class is given the instance, as a plain or a jitted function is."""
    return callable(member) and hasattr(member, "__get__") and not isinstance(member, staticmethod)
