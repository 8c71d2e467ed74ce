"""The arms, the question and the delay of a sweep file, as they follow the grid."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxbandit.cli.assumptions import assumed_family, described_family, takes_family
from jaxbandit.cli.catalogue import (
    PARTS,
    QUESTIONS,
    STRATEGIES,
    Catalogue,
    Description,
    checked,
    with_control,
)
from jaxbandit.cli.grid_values import Axes, GridValues, Reader
from jaxbandit.cli.problems import (
    COLUMN_KEYS,
    PROBLEM_KEYS,
    check_kind,
    make_delay,
    make_piecewise,
    make_problem,
)
from jaxbandit.cli.sweep_settings import as_path, as_table, check_keys
from jaxbandit.cli.values import noted

PolicyReader = Callable[[GridValues, Catalogue, Description], Reader]
Protect = Callable[[str, Path], None]


def read_problem(
    table: Any, axes: Axes, folder: Path, protect: Protect
) -> tuple[Callable, PolicyReader]:
    """The problem as a function of the axes, and how to make a policy for it."""
    if table is None:
        raise ValueError("the file needs a [problem] table with a list such as means = [0.9, 0.8]")
    table, following = as_table("[problem]", table), GridValues(axes)
    check_keys("[problem]", table, PROBLEM_KEYS)
    with noted("in [problem]"):
        check_kind(table)
    if "data" in table:
        data = _data(table, following, folder, protect)
        return following.function(data), _assuming(table, data, following.named)
    return following.function(_stated(table, following)), GridValues.built


def read_question(problem: Callable) -> Callable[[GridValues, Any], Reader]:
    """The problem gives the names, by one of which a control may be given."""
    axes = list(inspect.signature(problem).parameters)

    def read(following: GridValues, value: Any) -> Reader:
        description = checked(QUESTIONS, value)
        if description["name"] != "beats-control":
            return following.built(QUESTIONS, description)
        controls = {key: following.word(key, x) for key, x in description.items() if key != "name"}
        following.named.update(axes)

        def in_cell(cell: Any) -> Any:
            arms = problem(**{axis: cell[axis] for axis in axes})
            given = description | {key: read(cell) for key, read in controls.items()}
            return following.built(QUESTIONS, with_control(given, arms))(cell)

        return in_cell

    return read


def read_delay(following: GridValues, value: Any) -> Reader:
    family, colon, listed = str(value).partition(":")
    if not colon:
        return following.number("delay", value)
    values = following.numbers("delay", f"[{listed.strip().strip('[]')}]")
    return lambda cell: make_delay(family, values(cell))


def _stated(table: dict[str, Any], following: GridValues) -> Reader:
    def optional(key: str, read: Callable[[str, Any], Reader]) -> Reader:
        return read(key, table[key]) if key in table else lambda cell: None

    family, sigma = optional("family", following.word), optional("sigma", following.by_arm)
    given, is_changing = table["means"], "starts" in table
    rows = given if is_changing and isinstance(given, list) else [given]
    if not rows or not all(isinstance(row, list | dict) for row in rows):
        example = "[[0.5, 0.3], [0.2, 0.6]], a row for each start" if is_changing else "[0.9, 0.8]"
        raise ValueError(f"[problem] needs a list such as means = {example}")
    if any(isinstance(item, list) for item in rows[0]):
        raise ValueError("means has a row for each of several segments, so it needs starts")
    means = [following.by_arm("means", row) for row in rows]
    if not is_changing:
        return lambda cell: make_problem(family(cell), means[0](cell), sigma(cell))
    starts, period = optional("starts", following.numbers), optional("period", following.number)
    return lambda cell: make_piecewise(
        family(cell),
        [row(cell) for row in means],
        sigma(cell),
        starts(cell),
        table.get("interpolate", False),
        period(cell),
    )


def _assuming(table: dict[str, Any], data: Reader, data_axes: set[str]) -> PolicyReader:
    """Policies get the family that is assumed of their own cell's data."""
    described = described_family(table.get("family"), table.get("sigma"))

    def read(following: GridValues, catalogue: Catalogue, description: Description) -> Reader:
        policy = following.built(catalogue, description)
        if not takes_family(description, described is not None, catalogue is STRATEGIES):
            return policy
        following.named.update(data_axes)
        stated = following.built(PARTS["family"], described) if described else lambda cell: None
        sigma = following.by_arm("sigma", table["sigma"]) if "sigma" in table else lambda cell: None
        return lambda cell: policy(cell).replace(
            family=assumed_family(data(cell), stated(cell), sigma(cell))
        )

    return read


def _data(table: dict[str, Any], following: GridValues, folder: Path, protect: Protect) -> Reader:
    from jaxbandit.cli.data_file import read_data  # pandas is slow to load

    if isinstance(table.get("columns"), list):
        table["columns"] = ",".join(map(str, table["columns"]))
    readers = {
        key: following.word(key, table[key]) for key in ("data", *COLUMN_KEYS) if key in table
    }

    @functools.cache
    def arms(data: Any, **layout: Any) -> Any:
        with noted(f"in the data {data}"):
            return read_data(paths[data], **layout)

    for key in readers:
        if isinstance(table[key], list | dict):
            raise ValueError(f"{key} must be one value: for several, make it an axis of [grid]")
    paths = {
        name: as_path("data", name, folder, "a file, as in 'past.csv'")
        for name in following.axes.get(table["data"], [table["data"]])
    }
    for path in paths.values():
        protect("the data file", path)
    return lambda cell: arms(**{key: read(cell) for key, read in readers.items()})
