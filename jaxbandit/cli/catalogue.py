"""Policies, families and questions by name, as in `kl-ucb:level=plus`.

A name is that of any class that `jaxbandit` exports, and the arguments are the class's fields.
"""

import dataclasses
import re
from typing import Any, NamedTuple

import jaxbandit as jb
from jaxbandit.cli.values import Cell, choice
from jaxbandit.core.arguments import one_of, suggestion
from jaxbandit.families.builtin import FAMILIES

_CLASSES = {name.lower(): name for name in dir(jb) if name[0].isupper()}
_SHORT_NAMES = {
    "etc": "ExploreThenCommit",
    "likelihood": "LikelihoodStopping",
    "confidence": "ConfidenceStopping",
}
# Where a name takes a hyphen: between words, and in acronyms such as KL-UCB and UCB-V.
_HYPHEN = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=^KL)(?=[A-Z])|(?<=^UCB)(?=[A-Z])")


class Catalogue(NamedTuple):
    """The exported subclasses of `base`, without those of `excluded`."""

    noun: str
    base: type
    excluded: tuple[type, ...] = ()
    short_names: dict[str, str] = _SHORT_NAMES

    def find(self, typed: Any) -> Any:
        """The class, or None. Case, hyphens and underscores do not count: KLUCB is kl-ucb."""
        bare = re.sub(r"[-_\s]", "", str(typed).lower())
        name = self.short_names.get(bare, _CLASSES.get(bare, ""))
        # These are there to be subclassed, or need more than a text can give.
        if name.endswith(("Policy", "Family", "Question", "Rule", "Empirical")):
            return None
        cls: Any = getattr(jb, name) if name else FAMILIES.get(choice(typed))
        is_held = isinstance(cls, type) and issubclass(cls, self.base)
        return cls if is_held and not issubclass(cls, self.excluded) else None

    def names(self) -> list[str]:
        """For an error. It imports every exported class."""
        listed = [_HYPHEN.sub("-", name).lower() for name in _CLASSES.values()]
        return sorted(filter(self.find, {*listed, *self.short_names, *FAMILIES}))


_AS_STRATEGIES = _SHORT_NAMES | {"uniform": "UniformSampling"}
POLICIES = Catalogue("policy", jb.Policy, (jb.Strategy,))
STRATEGIES = Catalogue("strategy", jb.Strategy, short_names=_AS_STRATEGIES)
# Nothing need stop, so any policy may sample.
UNDER_BUDGET = Catalogue("strategy", jb.Policy, short_names=_AS_STRATEGIES)
QUESTIONS = Catalogue("question", jb.Question)
ARMS = Catalogue("family", jb.Family, (jb.Bounded, jb.UnknownVariance))
# The arguments that are named in their turn.
PARTS = {
    "family": Catalogue("family", jb.Family),
    "policy": POLICIES,
    "sampling": POLICIES,
    "strategy": STRATEGIES,
    "stopping": Catalogue("stopping rule", jb.StoppingRule),
}


class Named(NamedTuple):
    """A class, and its arguments as they were written. One of `PARTS` is itself a `Named`."""

    name: str
    cls: Any
    arguments: dict[str, Any]

    def build(self, cell: Cell, **fixed: Any) -> Any:
        """The object in this cell. `fixed` are further arguments, which are taken as they are."""
        for key, value in self.arguments.items():
            if key in PARTS:
                value = value.build(cell)
            elif not is_word(self.cls, key, value):
                value = cell.numbers(key, value)
            elif isinstance(value := cell.word(value), str):
                value = choice(value).upper() if key == "tracking" else choice(value)
            fixed.setdefault(key, value)
        built = self.cls(**fixed)
        if built.batch_shape and "means" not in fixed:
            raise ValueError(f"{self.name} takes one number where it was given a list")
        return built


def named(catalogue: Catalogue, given: Any) -> Named:
    """From a text, or a table of "name" and the arguments. None may be unknown or missing."""
    table = _parsed(given) if isinstance(given, str) else given
    if not isinstance(table, dict) or "name" not in table:
        raise ValueError(f"a {catalogue.noun} needs a name, such as {catalogue.names()[0]!r}")
    name, arguments = table["name"], {key: x for key, x in table.items() if key != "name"}
    if (cls := catalogue.find(name)) is None:
        raise ValueError(_why_unknown(catalogue, str(name)))
    fields = _fields(cls)
    for key, value in arguments.items():
        if not fields:
            raise ValueError(f"{name} takes no arguments, got {key!r}")
        one_of(f"argument of {name}", key, fields)
        arguments[key] = named(PARTS[key], value) if key in PARTS else value
    if missing := [key for key in fields if fields[key] and key not in arguments]:
        example = ",".join(f"{key}=..." for key in missing)
        raise ValueError(f"{name} needs {' and '.join(missing)}, as in {name}:{example}")
    return Named(name, cls, arguments)


def is_word(cls: type, key: str, value: Any) -> bool:
    """By the field's type and, where that allows a number too, by the value."""
    allowed = next(str(field.type) for field in dataclasses.fields(cls) if field.name == key)
    is_number = re.match(r"float|int", allowed) and not str(value).isidentifier()
    return bool(re.search(r"\b(str|Literal)\b", allowed)) and not is_number


def _parsed(text: str) -> dict[str, Any]:
    """Read `name:key=value,part=name,part.key=value`. A per-arm list goes in brackets."""
    name, _, listed = text.partition(":")
    if "=" in name:
        raise ValueError(f"a colon must follow the name, as in kl-ucb:level=plus, got {text!r}")
    table: dict[str, Any] = {"name": name.strip()}
    for item in filter(str.strip, re.split(r",(?![^\[]*\])", listed)):
        path, equals, value = map(str.strip, item.partition("="))
        if not (path and equals and value):
            raise ValueError(f"an argument is key=value, and a list [1,2], but got {item!r}")
        keys = path.replace("-", "_").split(".")
        *parts, key = [*keys, "name"] if keys[-1] in PARTS else keys
        place = table
        for part in parts:
            one_of("part", part, PARTS)
            place = place.setdefault(part, {})
        if key in place:
            raise ValueError(f"{path} is given twice")
        place[key] = value
    return table


def _fields(cls: type) -> dict[str, bool]:
    """The arguments that a text can give, and whether each is required."""
    hidden = {"means", "recommendation"} | ({"sampling"} if cls is not jb.Strategy else set())
    return {
        field.name: field.default is dataclasses.MISSING or field.name == "sampling"
        for field in sorted(dataclasses.fields(cls), key=lambda field: field.kw_only is True)
        if field.name not in hidden and field.init
    }


def _why_unknown(catalogue: Catalogue, name: str) -> str:
    if catalogue is POLICIES and STRATEGIES.find(name):
        wrapped = f"identify-then-commit:strategy={name}"
        return f"{name} identifies the best arm: for its regret, write {wrapped}"
    if catalogue is STRATEGIES and POLICIES.find(name):
        wrapped = f"strategy:sampling={name}"
        return f"{name} never stops: to sample by it, write {wrapped}, or give a budget"
    if all(map(catalogue.find, re.split(r"[,\s]+", name))):
        return f"{name!r} is a list: give each {catalogue.noun} on its own"
    return f"unknown {catalogue.noun} {name!r}{suggestion(name, catalogue.names())}"
