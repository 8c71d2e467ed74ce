"""An experiment's description, and the arguments of `sweep` that it stands for.

A description is what a sweep file holds: settings, and the tables grid, problem and policies.
The flags of `regret` and `identify` make one that has no grid.
"""

import re
import tomllib
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import jaxbandit as jb
from jaxbandit.cli import values
from jaxbandit.cli.arms import PROBLEM_KEYS, Arms, drawn_delay
from jaxbandit.cli.catalogue import POLICIES, STRATEGIES, UNDER_BUDGET, named
from jaxbandit.cli.flags import flag_name, plain_options
from jaxbandit.cli.values import Cell, by_arm, choice, number, numbers, whole
from jaxbandit.core.arguments import one_of
from jaxbandit.solvers.questions import asks_best_arm
from jaxbandit.sweeps.request import function_of, noting

# The setting that says how long a run is, and what may then be played.
_CATALOGUES = {"horizon": POLICIES, "delta": STRATEGIES, "budget": UNDER_BUDGET}
_TABLES = ("grid", "problem", "policies", "strategies")
# These are settings even when they stand in [grid].
_SETTINGS_IN_GRID = ("horizon", "delta", "feedback_every", "tolerance")
# The settings that are axes when they are lists. Of equally long ones, a plot takes the first.
AXES = (*_SETTINGS_IN_GRID, "budget", "delay", "above")
# These are refused in [grid]. Never add to them: a file may use any other name as its own axis.
_NO_AXES: tuple[str, ...] = ("runs", "seed", "first_run", "record", "max_rounds", "engine", "store")
_NO_AXES += ("common_noise", "keep_runs")
_MOST_CHARACTERS = 2**20


class Experiment:
    """`arguments` are for `sweep`. Whatever follows the grid is a function of its axes there."""

    def __init__(self, description: dict[str, Any], folder: Path, are_flags: bool = False) -> None:
        _check_places(description)
        description, grid = _without_grid(description)
        objects = {name: x for name, x in description.items() if _describes_objects(name, x)}
        title_of = flag_name if are_flags else str
        others = {name: x for name, x in description.items() if name not in (*objects, *_TABLES)}
        settings = read_settings(others, folder, title_of)
        sizes = [name for name in _CATALOGUES if name in settings] or [*grid.keys() & {"budget"}]
        if len(sizes) != 1:
            raise ValueError(
                "give either horizon for regret, or delta or budget for identification"
            )
        axes = grid | {name: values.as_list(settings[name]) for name in AXES if name in settings}
        self._first = {} if are_flags else {name: x[0] for name, x in axes.items()}
        self._size, self._used = sizes[0], set[str]()
        self.arms = Arms(_table("[problem]", description["problem"]), folder, axes, title_of)
        self.arguments: dict[str, Any] = settings | {"grid": grid}
        self.arguments["problem"] = self._following(self.arms.problem)
        # Of data. In a file it may differ by cell, and only the policies that need it ask for it.
        self.assumed = self.arms.assumed(Cell({})) if are_flags else None
        for name, value in objects.items():
            with noting(title_of(name)):
                self.arguments[name] = self._objects(name, value)
        self.arguments["policies"] = self._policies(description, are_flags)
        # Where nothing else uses an axis of such a name, it is the setting.
        own = {self._size, "delay", "above"} if settings.get("rare") else {self._size, "delay"}
        unused = sorted(grid.keys() - self._used - own)
        _refuse_settings("[grid]", unused, _readers())
        if unused:
            name = unused[0]
            raise ValueError(f'nothing uses the axis {name}: write "{name}" in place of a value')

    def _following(self, make: Callable[[Cell], Any], trials: Iterable[dict] = ({},)) -> Any:
        """What `make` gives, or a function of the axes that it uses.

        Those are found by trying it on the first cell, with each of these changes to its labels.
        """
        used: dict[str, None] = {}
        for labels in trials:
            made = make(cell := Cell(self._first | labels))
            used |= {name: None for name in cell.axes if name in cell.used}
        self._used.update(used)
        return function_of([*used], lambda axes: make(Cell(axes))) if used else made

    def _objects(self, name: str, value: Any) -> Any:
        """A question or a delay. A list of them adds an axis, labelled by their text."""
        make = self.arms.question if name == "question" else drawn_delay
        if not isinstance(value, list):
            return self._following(partial(make, value))
        if name in self.arguments["grid"]:
            raise ValueError(f"{name} is given twice, once in [grid]")
        self.arguments["grid"][name] = labels = values.axis(name, [*map(str, value)])
        by_label, trials = dict(zip(labels, value)), ({name: label} for label in labels)
        return self._following(lambda cell: make(by_label[cell.word(name)], cell), trials)

    def _policies(self, description: dict[str, Any], are_flags: bool) -> dict[str, Any]:
        tables = [description[key] for key in ("policies", "strategies") if key in description]
        if are_flags and not tables:
            tables = [self._default_policies()]
        if len(tables) != 1 or not tables[0]:
            raise ValueError('give one [policies] or [strategies] table, of lines like UCB = "ucb"')
        listed, catalogue, policies = tables[0], _CATALOGUES[self._size], {}
        if isinstance(listed, list) and all(isinstance(item, str) for item in listed):
            listed = dict(zip(listed, listed))
        for label, given in _table("the policies", listed).items():
            with noting(f"{catalogue.noun} {label!r}"):
                if isinstance(given, dict) and "name" not in given:
                    # TOML reads the line ucb-0.5 = "..." as a table ucb-0 with the key 5.
                    raise ValueError('it needs name = "...", and a label with a dot needs quotes')
                make = partial(self.arms.policy, named(catalogue, given), catalogue is STRATEGIES)
                policies[label] = self._following(make)
        return policies

    def _default_policies(self) -> list[str]:
        if self._size == "delta":
            return ["track-and-stop"]
        if self._size == "budget":
            if asks_best_arm(self.arguments.get("question")):
                return ["sequential-halving", "successive-rejects", "uniform"]
            return ["uniform"]
        family = self.arguments["problem"] if self.assumed is None else self.assumed
        is_range = self.assumed is not None and not self.arms.states_family
        if is_range or isinstance(family, jb.UnknownVariance):
            return ["thompson", "uniform"]
        family = family.segments if isinstance(family, jb.Piecewise) else family
        return ["kl-ucb", "thompson", *(["ucb"] if family.scale is not None else [])]


def from_file(path: Path) -> Experiment:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_CHARACTERS + 1)
        if len(text) > _MOST_CHARACTERS:
            raise ValueError(f"the file is past the limit of {_MOST_CHARACTERS} characters")
        description = tomllib.loads(text)
    except UnicodeDecodeError:
        raise ValueError("the file is not UTF-8 text: save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        # Its repr shows what an editor hides, such as a no-break space.
        quoted = ": " + repr(text.split("\n")[int(line[1]) - 1][:80]) if line else ""
        raise ValueError(f"not valid TOML: {error}{quoted}") from None
    except OSError as error:
        raise ValueError(f"cannot read the file: {error.strerror}") from None
    return Experiment(description, path.parent)


def from_flags(flags: dict[str, Any]) -> Experiment:
    """Flags are the file's keys, with lists written as text."""
    description = {name: value for name, value in flags.items() if name in _readers()}
    for name in flags.keys() & {"delta", "budget", "above"}:
        description[name] = list(dict.fromkeys(numbers(flag_name(name), flags[name])))
    if "delay" in flags and ":" not in flags["delay"]:
        with noting("--delay, which may also be drawn, as in poisson:40"):
            description["delay"] = whole("--delay", flags["delay"])
    if "max_delay" in flags and "delay" not in flags:
        raise ValueError("--max-delay needs --delay")
    for name in flags.keys() & {"policy", "strategy"}:
        description["policies"] = [text.strip() for text in flags[name]]
    return Experiment(description | {"problem": _problem_table(flags)}, Path(), are_flags=True)


def _problem_table(flags: dict[str, Any]) -> dict[str, Any]:
    table = {name: value for name, value in flags.items() if name in PROBLEM_KEYS}
    for name in table.keys() & {"sigma", "starts"}:
        table[name] = (by_arm if name == "sigma" else numbers)(flag_name(name), table[name])
    if "means" in table:
        # Segments are separated by semicolons, or each is in its own brackets.
        texts = re.split(r";|(?<=\])\s*,\s*(?=\[)", table["means"].strip().removesuffix(";"))
        rows = [by_arm("--means", text) for text in texts]
        if len(rows) > 1 and "starts" not in table:
            raise ValueError(
                "--means has several segments, so it needs --starts: for one list of means, "
                "separate them by commas"
            )
        table["means"] = rows if "starts" in table else rows[0]
    return table


def read_settings(given: dict[str, Any], folder: Path, title_of: Callable) -> dict[str, Any]:
    """Each as `sweep` takes it. A number may be written as text."""
    settings, readers = {}, _readers()
    for name, value in given.items():
        read = readers[name]
        if name in AXES and isinstance(value, dict):
            value = values.spaced(name, value, is_count=read is whole)
        if name == "store":
            value = values.as_path(name, value, folder, "a folder, as in 'results/gaps'")
        elif read and name in (*AXES, "record") and isinstance(value, list):
            value = values.axis(name, [read(title_of(name), item) for item in value])
        elif read is not None:
            value = read(title_of(name), value)
        settings[name] = value
    return settings


def _without_grid(description: dict[str, Any]) -> tuple[dict[str, Any], dict[str, list]]:
    """The description with the settings that stood in [grid], and the axes that are left there."""
    description = dict(description)
    grid = _table("[grid]", description.pop("grid", {}))
    for name in _SETTINGS_IN_GRID:
        if name in grid and name in description:
            raise ValueError(f"{name} is given twice, once in [grid]")
        if name in grid:
            description[name] = grid.pop(name)
    _refuse_settings("[grid]", grid, _NO_AXES)
    return description, {name: values.axis(name, listed) for name, listed in grid.items()}


def _readers() -> dict[str, Callable[[str, Any], Any] | None]:
    """Every setting, with what reads its value. None leaves the value to `sweep`."""
    by_kind: dict[type, Callable] = {int: whole, float: number, str: lambda _, x: choice(x)}
    own: dict[str, Any] = {"horizon": whole, "budget": whole, "delta": number, "above": number}
    options = {name: by_kind.get(kind) for name, kind in plain_options().items()}
    return own | options | dict.fromkeys(("question", "rare", "keep_runs", "store"))


def _describes_objects(name: str, value: Any) -> bool:
    """As a question does, and a delay that is drawn or follows the grid."""
    texts = [item for item in values.as_list(value) if isinstance(item, str)]
    return name == "question" or (name == "delay" and not all(map(str.isdecimal, texts)))


def _check_places(description: dict[str, Any]) -> None:
    """Before anything is found missing, since it may only be misplaced."""
    settings = _readers()
    for key, table in description.items():
        if key in PROBLEM_KEYS:
            raise ValueError(f"{key} belongs under [problem]")
        one_of("key", key, (*settings, *_TABLES))
        for name, value in table.items() if key in _TABLES[1:] and isinstance(table, dict) else ():
            text = value.get("name") if isinstance(value, dict) else str(value).partition(":")[0]
            if not UNDER_BUDGET.find(text):  # a policy may have a setting's name as its label
                _refuse_settings(f"[{key}]", [name], settings)
    if "problem" not in description:
        raise ValueError("the file needs a [problem] table with a list such as means = [0.9, 0.8]")


def _refuse_settings(where: str, keys: Iterable[str], settings: Collection[str]) -> None:
    """In TOML, a line added at the end of the file belongs to the last table."""
    for key in keys:
        if key in settings:
            raise ValueError(f"{key} stands in {where}: move it above the first [table]")


def _table(where: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{where} must be a table of key = value lines, got {value!r}")
    return dict(value)
