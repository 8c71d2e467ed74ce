"""Values in a sweep file that follow the grid, turned into the functions that `sweep` takes."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxbandit.cli.catalogue import PARTS, Catalogue, Description, build, is_word
from jaxbandit.cli.quantity import read_quantity
from jaxbandit.core.arguments import count, one_of
from jaxbandit.sweeps.request import function_of

Axes = Mapping[str, list]
# The value of something in one cell of the grid.
Reader = Callable[[Mapping[str, Any]], Any]

_MOST_VALUES = 100_000


class GridValues:
    """Makes readers, and notes which axes they name."""

    def __init__(self, axes: Axes) -> None:
        self.axes, self.named = axes, set[str]()

    def number(self, name: str, value: Any) -> Reader:
        quantity = read_quantity(name, value, self.axes)
        self.named.update(quantity.axes)
        return quantity.at

    def numbers(self, name: str, value: Any) -> Reader:
        """One number or a list, in which { value = ..., count = ... } repeats a number."""
        if isinstance(value, str) and value.startswith("["):
            value = value.strip("[]").split(",")
        if not isinstance(value, list):
            return self.number(name, value)
        repeats = []
        for item in value:
            item = item if isinstance(item, dict) else {"value": item}
            for key in item:
                one_of(f"key in {name}", key, ("value", "count"))
            times = self.number(f"a count in {name}", item.get("count", 1))
            repeats.append((self.number(f"each of {name}", item.get("value")), times))
        return lambda cell: [
            number
            for read, times in repeats
            for number in [read(cell)] * small_count(f"a count in {name}", times(cell), 0)
        ]

    def by_arm(self, name: str, value: Any) -> Reader:
        """As `numbers`, or a table of arms' names and their numbers."""
        if not isinstance(value, dict):
            return self.numbers(name, value)
        readers = {arm: self.number(f"{arm} in {name}", item) for arm, item in value.items()}
        return lambda cell: {arm: read(cell) for arm, read in readers.items()}

    def word(self, name: str, value: Any) -> Reader:
        if isinstance(value, str) and value in self.axes:
            self.named.add(value)
            return lambda cell: cell[value]
        return lambda cell: value

    def built(self, catalogue: Catalogue, description: Description) -> Reader:
        readers = self._readers(catalogue, description)
        return lambda cell: build(catalogue, readers, lambda read: read(cell))

    def function(self, make: Reader, *more_axes: str) -> Callable[..., Any]:
        return function_of([*(name for name in self.axes if name in self.named), *more_axes], make)

    def _readers(self, catalogue: Catalogue, description: Description) -> Description:
        """The description, with a reader in place of each argument."""
        readers, kind = dict(description), catalogue.classes[description["name"]]
        for key in readers.keys() - {"name"}:
            if key in PARTS:
                readers[key] = self._readers(PARTS[key], readers[key])
            else:
                read = self.word if is_word(kind, key, readers[key]) else self.numbers
                readers[key] = read(key, readers[key])
        return readers


def small_count(name: str, value: Any, minimum: int = 1) -> int:
    number = count(name, value, minimum)
    if number > _MOST_VALUES:
        raise ValueError(f"{name} is past the limit of {_MOST_VALUES}, got {number}")
    return number
