"""Values as people write them: numbers, axes, expressions such as "0.5 - gap/2", and objects.

An object is written as in `kl-ucb:level=plus`: a class that `jaxbandit` exports, and its fields.
"""

import dataclasses
import decimal
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxbandit as jb
from jaxbandit.core.arguments import count, one_of, suggestion
from jaxbandit.families.builtin import FAMILIES
from jaxbandit.sweeps.request import noting

_MOST_VALUES = 100_000
_POWER = re.compile(r"(\d{1,2})(?:\*\*|\^)(\d{1,2})([-+]\d+)?")  # as in 2**63-1
# One step of an expression: an operator, and a number or an axis.
_STEP = re.compile(r"\s*([-+*/])\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[^\W\d]\w*)\s*")


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def number(name: str, value: Any, kind: str = "a number such as 0.5 or 1e-3") -> int | float:
    """Digits alone stay an integer, so that a long seed keeps them all."""
    text = str(value).strip().replace("−", "-")
    if power := _POWER.fullmatch(text):
        return int(power[1]) ** int(power[2]) + int(power[3] or 0)
    try:
        return int(text) if text.lstrip("+-").isdecimal() else unrounded(text)
    except ValueError:
        raise ValueError(f"{name} must be {kind}, got {value!r}") from None


def unrounded(text: str) -> int | float:
    """A float, unless that would change a count of rounds."""
    if not 2**53 <= abs(found := float(text)) <= 2**63:
        return found
    exact = decimal.Decimal(text)
    return int(exact) if exact == int(exact) != found else found


def whole(name: str, value: Any) -> int:
    kind = "a whole number such as 10000 or 1e4"
    found = number(name, value, kind)
    if isinstance(found, float) and not found.is_integer():
        raise ValueError(f"{name} must be {kind}, got {value!r}")
    return int(found)


def _small_count(name: str, value: Any, minimum: int = 1) -> int:
    if (found := count(name, value, minimum)) > _MOST_VALUES:
        raise ValueError(f"{name} is past the limit of {_MOST_VALUES}, got {found}")
    return found


def numbers(name: str, text: str) -> list[int | float]:
    """A list separated by commas, or else by spaces. It may keep its brackets."""
    inner = text.strip().strip("[]()").strip().removesuffix(",")
    items = inner.split(",") if "," in inner else inner.split()
    if not items:
        raise ValueError(f"{name} is empty: give numbers separated by commas")
    return [number(f"each of {name}", item) for item in items]


def spacing(name: str, text: str) -> dict[str, Any]:
    """The table of a range, from text such as start=1,stop=1e6,count=7,scale=log."""
    with noting(name):
        table = _parsed(f":{text.strip().strip('{}')}")
    del table["name"]
    return {key: x if key == "scale" else number(f"{key} in {name}", x) for key, x in table.items()}


def by_arm(name: str, text: str) -> list[int | float] | dict[str, int | float]:
    """`numbers`, or `name=number` for each arm."""
    if "=" not in text:
        return numbers(name, text)
    named = {}
    for item in text.strip().removesuffix(",").split(","):
        arm, _, value = map(str.strip, item.rpartition("="))
        if not arm:
            raise ValueError(f"{name} names some arms, so write each as name=number, got {item!r}")
        if arm in named:
            raise ValueError(f"{name} has the arm {arm!r} twice")
        named[arm] = number(f"{arm} in {name}", value)
    return named


def choice(text: Any) -> str:
    """One of a few names, in any case."""
    return str(text).strip().lower()


def as_path(name: str, value: Any, folder: Path, example: str) -> Path:
    # In double quotes, the \n of "results\new" is a line break.
    if not (isinstance(value, str) and value.strip()) or min(value) < " ":
        raise ValueError(f"{name} must name {example}, got {value!r}")
    return folder / Path(value).expanduser()


def as_list(value: Any) -> list:
    return value if isinstance(value, list) else [value]


def axis(name: str, values: Any) -> list:
    values = spaced(name, values) if isinstance(values, dict) else as_list(values)
    if not name.isidentifier():
        raise ValueError(f"an axis's name has only letters, digits and underscores, got {name!r}")
    if name == "curve":
        raise ValueError("the output has its own 'curve', so give that axis another name")
    if not values:
        raise ValueError(f"the axis {name} is empty")
    if not (all(map(is_number, values)) or all(isinstance(value, str) for value in values)):
        raise ValueError(f"the axis {name} must hold only numbers or only text, got {values!r}")
    return values


def spaced(name: str, spacing: dict[str, Any], is_count: bool = False) -> list[float]:
    for key in spacing:
        one_of(f"key in {name}", key, ("start", "stop", "count", "scale"))
    ends = [spacing.get(key, np.nan) for key in ("start", "stop")]
    if not all(is_number(end) and abs(end) < 1e300 for end in ends):
        raise ValueError(f"{name} needs numbers, as in {{ start = 0.1, stop = 1, count = 10 }}")
    scale, (start, stop) = choice(spacing.get("scale", "linear")), map(float, ends)
    one_of("scale", scale, ("linear", "log"))
    count = _small_count(f"{name}'s count", spacing.get("count"))
    if scale == "linear":
        values = np.linspace(start, stop, count)
        values[abs(values) < 1e-14 * abs(stop - start)] = 0
    elif min(start, stop) > 0:
        values = np.geomspace(start, stop, count)
    else:
        raise ValueError(f"{name} has a log scale, so its start and stop must be positive")
    # 0.3, not 0.30000000000000004, so that a longer grid finds its cells in the store.
    found = [float(f"{x:.12g}") for x in (values.round() if is_count else values)]
    if is_count:  # the ends keep all their digits
        found[-1], found[0] = (round(number(name, end)) for end in ends[::-1])
    return list(dict.fromkeys(found))


class Cell:
    """Evaluates a description's values at one place of the grid. Flags have no axes.

    `used` gathers the axes that those values named.
    """

    def __init__(self, axes: Mapping[str, Any]) -> None:
        self.axes, self.used = axes, set[str]()

    def word(self, value: Any) -> Any:
        """The value of the axis that it names, or else itself."""
        if isinstance(value, str) and value in self.axes:
            self.used.add(value)
            return self.axes[value]
        return value

    def number(self, name: str, value: Any) -> float:
        """A number, or a sum of products of numbers and axes. Nothing in the text is run."""
        if is_number(value):
            return float(value)
        if not self.axes:
            return number(name, value)
        text = value.strip().replace("−", "-") if isinstance(value, str) else ""
        text = text if text.startswith(("+", "-")) else f"+{text}"
        if _STEP.sub("", text):
            raise ValueError(
                f"{name} must be a number, or numbers and axes joined by + - * / as in "
                f'"0.5 - gap/2", got {value!r}'
            )
        terms: list[decimal.Decimal] = []
        # In decimals, 0.3 - 3*0.1 is 0 and 0.07*100 is whole.
        with decimal.localcontext(decimal.Context(traps=[])):
            for operator, operand in _STEP.findall(text):
                found = decimal.Decimal(str(self._operand(name, operand)))
                if operator in "+-":
                    terms.append(found if operator == "+" else -found)
                elif operator == "*":
                    terms[-1] *= found
                elif found == 0:
                    raise ValueError(f"{value!r} divides by zero")
                else:
                    terms[-1] /= found
            return float(sum(terms))

    def numbers(self, name: str, value: Any) -> Any:
        """One number or a list, in which { value = ..., count = ... } repeats a number."""
        if isinstance(value, str) and value.startswith("["):
            value = value.strip("[]").split(",") if self.axes else numbers(name, value)
        if not isinstance(value, list):
            return self.number(name, value)
        found = []
        for item in value:
            item = item if isinstance(item, dict) else {"value": item}
            for key in item:
                one_of(f"key in {name}", key, ("value", "count"))
            title = f"a count in {name}"
            times = _small_count(title, self.number(title, item.get("count", 1)), 0)
            found += [self.number(f"each of {name}", item.get("value"))] * times
        return found

    def by_arm(self, name: str, value: Any) -> Any:
        """As `numbers`, or a table of arms' names and their numbers. None stays None."""
        if isinstance(value, dict):
            return {arm: self.number(f"{arm} in {name}", item) for arm, item in value.items()}
        return None if value is None else self.numbers(name, value)

    def _operand(self, name: str, text: str) -> float:
        if not text.isidentifier():
            return float(text)
        if text not in self.axes:
            raise ValueError(f"{name} names an unknown axis {text!r}{suggestion(text, self.axes)}")
        if not is_number(self.axes[text]):
            raise ValueError(f"{name} needs numbers, but the axis {text} holds text")
        return self.word(text)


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
        if name.startswith("Lin"):  # no text gives the arms' features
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
# By the setting that says how long a run is: what may then be played.
PLAYED = {"horizon": POLICIES, "delta": STRATEGIES, "budget": UNDER_BUDGET}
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
