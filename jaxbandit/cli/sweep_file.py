"""Reading a TOML file into the arguments of `sweep`."""

import inspect
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxbandit.cli.catalogue import POLICIES, STRATEGIES, UNDER_BUDGET, Catalogue, checked
from jaxbandit.cli.grid_values import Axes, GridValues
from jaxbandit.cli.problems import PROBLEM_KEYS
from jaxbandit.cli.sweep_problem import (
    PolicyReader,
    Protect,
    read_delay,
    read_problem,
    read_question,
)
from jaxbandit.cli.sweep_settings import (
    AXIS_SETTINGS,
    SETTINGS,
    as_list,
    as_table,
    describes_objects,
    read_settings,
    refuse_settings,
)
from jaxbandit.cli.values import noted
from jaxbandit.core.arguments import one_of

_CATALOGUES = {"horizon": POLICIES, "delta": STRATEGIES, "budget": UNDER_BUDGET}
_MOST_CHARACTERS = 2**20


def read_sweep(path: Path, protect: Protect = lambda title, path: None) -> dict[str, Any]:
    """`protect` is told of each file that the sweep reads."""
    protect("the sweep file", path)
    content = _load(path)
    for key in content:
        if key in PROBLEM_KEYS:
            raise ValueError(f"{key} belongs under [problem]")
        one_of("key", key, (*SETTINGS, "grid", "problem", "policies", "strategies"))
    settings, grid = read_settings(content, path.parent)
    described = {n: settings.pop(n) for n in list(settings) if describes_objects(n, settings[n])}
    axes = grid | {name: as_list(settings[name]) for name in AXIS_SETTINGS if name in settings}
    # Before anything is found missing, since it may only be misplaced.
    for name in ("problem", "policies", "strategies"):
        if isinstance(content.get(name), dict):
            refuse_settings(f"[{name}]", content[name])
            refuse_settings(f"[{name}]", _not_policies(content[name]), SETTINGS)
    sizes = [name for name in _CATALOGUES if name in settings] or ["budget"] * ("budget" in grid)
    if len(sizes) != 1:
        raise ValueError(
            "give either horizon, for regret, or one of the risk delta and budget, for "
            "identification"
        )
    problem, read_policy = read_problem(content.get("problem"), axes, path.parent, protect)
    policies = _policies(content, _CATALOGUES[sizes[0]], axes, read_policy)
    for name, value in described.items():
        read = read_question(problem) if name == "question" else read_delay
        with noted(f"in {name}"):
            settings[name] = _objects(name, value, read, axes, grid)
    functions = [problem, *policies.values(), *map(settings.get, described)]
    used = {name for f in functions for name in inspect.signature(f).parameters}  # type: ignore[arg-type]
    # Where nothing else uses an axis of such a name, it is the setting.
    unused = grid.keys() - used - {*sizes, "delay", *(["above"] * bool(settings.get("rare")))}
    refuse_settings("[grid]", unused, SETTINGS)
    for name in unused:
        raise ValueError(f'nothing uses the axis {name}: write "{name}" in place of a value')
    return {"problem": problem, "policies": policies, "grid": grid, **settings}


def _load(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_CHARACTERS + 1)
        if len(text) > _MOST_CHARACTERS:
            raise ValueError(f"the file is past the limit of {_MOST_CHARACTERS} characters")
        return tomllib.loads(text)
    except UnicodeDecodeError:
        raise ValueError("the file is not UTF-8 text: save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        # Its repr shows what an editor hides, such as a no-break space.
        quoted = ": " + repr(text.split("\n")[int(line[1]) - 1][:80]) if line else ""
        raise ValueError(f"not valid TOML: {error}{quoted}") from None
    except OSError as error:
        raise ValueError(f"cannot read the file: {error.strerror}") from None


def _objects(name: str, value: Any, read: Callable, axes: Axes, grid: dict) -> Callable[..., Any]:
    """A question or a delay. A list of them adds an axis to `grid`, labelled by their text."""
    following = GridValues(axes)
    if not isinstance(value, list):
        return following.function(read(following, value))
    if name in grid:
        raise ValueError(f"{name} is given twice, once in [grid]")
    grid[name] = list(map(str, value))
    readers = {str(item): read(following, item) for item in value}
    return following.function(lambda cell: readers[cell[name]](cell), name)


def _not_policies(table: dict[str, Any]) -> list[str]:
    names = {
        key: value.get("name") if isinstance(value, dict) else str(value).partition(":")[0]
        for key, value in table.items()
    }
    return [key for key, name in names.items() if not UNDER_BUDGET.find(name)]


def _policies(
    content: dict[str, Any], catalogue: Catalogue, axes: Axes, read: PolicyReader
) -> dict[str, Callable[..., Any]]:
    keys = [key for key in ("policies", "strategies") if key in content]
    if len(keys) != 1 or not content[keys[0]]:
        raise ValueError(
            'the file needs one [policies] or [strategies] table, with lines such as UCB = "ucb"'
        )
    where, listed = f"[{keys[0]}]", content[keys[0]]
    if isinstance(listed, list) and all(isinstance(item, str) for item in listed):
        listed = dict(zip(listed, listed))
    policies = {}
    for label, description in as_table(where, listed).items():
        with noted(f"in {where} {label!r}"):
            if isinstance(description, dict) and "name" not in description:
                # TOML reads the line ucb-0.5 = "..." as a table ucb-0 with the key 5.
                raise ValueError(
                    f'a {catalogue.noun} needs name = "...", and a label with a dot in it needs '
                    "quotes"
                )
            following = GridValues(axes)
            policy = read(following, catalogue, checked(catalogue, description))
            policies[label] = following.function(policy)
    return policies
