"""Values as people write them: numbers, lists, axes, and expressions such as "0.5 - gap/2"."""

import decimal
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxbandit.core.arguments import count, one_of, suggestion

_MOST_VALUES = 100_000
# One step of an expression: an operator, and a number or an axis.
_STEP = re.compile(r"\s*([-+*/])\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[^\W\d]\w*)\s*")


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def number(name: str, value: Any, kind: str = "a number such as 0.5 or 1e-3") -> int | float:
    """Digits alone stay an integer, so that a long seed keeps them all."""
    text = str(value).strip().replace("−", "-")
    try:
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    except ValueError:
        raise ValueError(f"{name} must be {kind}, got {value!r}") from None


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
    return list(dict.fromkeys(float(f"{x:.12g}") for x in (values.round() if is_count else values)))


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
