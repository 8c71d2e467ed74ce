"""An experiment's description, and the arguments of `sweep` that it stands for.

A description is what a sweep file holds: settings, and the tables grid, problem and policies.
The flags of `regret` and `identify` make one that has no grid.
"""

import itertools
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxbandit as jb
from jaxbandit.cli import values
from jaxbandit.cli.assumptions import (
    can_read_histograms,
    default_family,
    require_fit,
    sigma_by_name,
    takes_family,
)
from jaxbandit.cli.flags import flag_name, plain_options
from jaxbandit.cli.values import ARMS, Cell, Named, by_arm, choice, named, number, numbers, whole
from jaxbandit.core.arguments import one_of
from jaxbandit.solvers.questions import as_question, asks_best_arm
from jaxbandit.sweeps.request import function_of, noting

_TABLES = ("grid", "problem", "policies", "strategies")
# These are settings even when they stand in [grid].
_SETTINGS_IN_GRID = ("horizon", "delta", "feedback_every", "tolerance")
# The settings that are axes when they are lists. Of equally long ones, a plot takes the first.
AXES = (*_SETTINGS_IN_GRID, "budget", "delay", "above")
# These may be a list of rounds, or a range.
_ROUNDS = ("record", "feedback_at")
# These are refused in [grid]. Never add to them: a file may use any other name as its own axis.
_NO_AXES: tuple[str, ...] = ("runs", "seed", "first_run", "record", "max_rounds", "engine", "store")
_NO_AXES += ("common_noise", "keep_runs")
_MOST_CHARACTERS = 2**20
# The arguments of `read_data`.
_LAYOUT = ("arm", "reward", "count", "rows", "columns", "decimal_comma")
# Each of these has a meaning only beside another.
_NEEDS = {"starts": "means", "interpolate": "starts", "period": "starts"}
_NEEDS |= dict.fromkeys(_LAYOUT, "data")
PROBLEM_KEYS = ("family", "means", "sigma", "data", *_NEEDS)


class Arms:
    """`title_of` gives a key's name in errors, which may be a flag. Paths start from `folder`."""

    def __init__(
        self, table: dict[str, Any], folder: Path, axes: Mapping[str, list], title_of: Callable
    ) -> None:
        for key in table:
            one_of("key in [problem]", key, PROBLEM_KEYS)
        if ("means" in table) == ("data" in table):
            raise ValueError(
                f"give the arms either as {title_of('means')}, a list such as 0.9, 0.8, or as "
                f"{title_of('data')}, a file of rewards"
            )
        for key, needed in _NEEDS.items():
            if key in table and needed not in table:
                raise ValueError(f"{title_of(key)} needs {title_of(needed)}")
        if "sigma" in table and "family" not in table:
            raise ValueError("sigma is for the gaussian family, which you must then name")
        self._table, self._read = table, cache(_read_data)
        self.files: dict[str, Path] = {}  # of data, by their names
        self.states_family = "family" in table
        self.must_leap = False
        if isinstance(table.get("columns"), list):
            table["columns"] = ",".join(map(str, table["columns"]))
        for key in ("data", *_LAYOUT):
            if isinstance(table.get(key), list | dict):
                raise ValueError(f"{key} must be one value: for several, make it an axis of [grid]")
        for name in axes.get(table["data"], [table["data"]]) if "data" in table else ():
            self.files[name] = values.as_path("data", name, folder, "a file, as in 'past.csv'")

    def problem(self, cell: Cell) -> Any:
        table = self._table
        if self.files:
            layout = {key: cell.word(table[key]) for key in _LAYOUT if key in table}
            return self._read(self.files[cell.word(table["data"])], **layout)
        means, changes = table["means"], "starts" in table
        rows = means if changes and isinstance(means, list) else [means]
        if not rows or not all(isinstance(row, list | dict) for row in rows):
            example = "[[0.5, 0.3], [0.2, 0.6]], a row for each start" if changes else "[0.9, 0.8]"
            raise ValueError(f"[problem] needs a list such as means = {example}")
        if any(isinstance(item, list) for item in rows[0]):
            raise ValueError("means has a row for each of several segments, so it needs starts")
        rows = [cell.by_arm("means", row) for row in rows]
        for place, row in enumerate(rows, 1):
            if len(row) != len(rows[0]):
                raise ValueError(f"segment {place} has {len(row)} means, not {len(rows[0])}")
            if isinstance(row, dict) and row.keys() != set(rows[0]):
                raise ValueError(f"segment {place} must name the same arms as the first")
        family = named(ARMS, str(cell.word(table.get("family", "bernoulli"))))
        if "sigma" in table and "sigma" in family.arguments:
            raise ValueError("sigma is given twice, once with the family")
        sigma = self._sigma(family, cell)
        if isinstance(sigma, list) and len(sigma) not in (1, len(rows[0])):
            raise ValueError(f"sigma has {len(sigma)} values, but there are {len(rows[0])} arms")
        spread = {} if sigma is None else {"sigma": sigma}
        with noting(f"the family, which is {family.name} unless you name another"):
            arms = family.build(cell, means=rows if changes else rows[0], **spread)
        if not changes:
            return arms
        starts = cell.numbers("starts", table["starts"])
        period: Any = cell.number("period", table["period"]) if "period" in table else None
        return jb.Piecewise(arms, starts, table.get("interpolate", False), period)

    def assumed(self, cell: Cell) -> jb.Family | None:
        """Of data: the stated family if it fits, or else the narrowest range that holds them."""
        if not self.files:
            return None
        data = self.problem(cell)
        if not self.states_family:
            return default_family(data, self.must_leap)
        stated = named(values.PARTS["family"], self._table["family"])
        family, sigma = stated.build(cell), self._sigma(stated, cell)
        if stated.cls is jb.Gaussian:
            sigma = family.sigma if sigma is None and "sigma" in stated.arguments else sigma
            return jb.Gaussian(sigma=sigma_by_name(sigma, data.names))
        if ARMS.find(stated.name) and stated.cls is not jb.Bernoulli:
            require_fit(family, data)
        return family

    def policy(self, policy: Named, stops: bool, cell: Cell) -> jb.Policy:
        """On data, one that names no family gets that which is assumed of its own cell."""
        built = policy.build(cell)
        if not (self.files and takes_family(policy, stops or self.states_family)):
            return built
        family = self.assumed(cell)
        if isinstance(family, jb.Bounded) and not can_read_histograms(built):
            family = family.replace(bins=2)
        return built.replace(family=family)

    def question(self, given: Any, cell: Cell) -> jb.Question:
        """A control that is an arm's name becomes its number."""
        question = named(values.QUESTIONS, given)
        if question.cls is jb.BeatsControl and (names := self.problem(cell).names):
            control = cell.word(question.arguments.get("control"))
            if control is not None and str(control) in names:
                return jb.BeatsControl(names.index(str(control)))
            if isinstance(control, str) and not control.isdecimal():
                one_of("arm", control, names)
            if self.files:  # whose order is only the alphabet's
                raise ValueError(
                    "say by name which arm is the control, as in beats-control:control=NAME. The "
                    f"choices are {', '.join(names)}"
                )
        return question.build(cell)

    def _sigma(self, family: Named, cell: Cell) -> Any:
        if "sigma" in self._table and family.cls is not jb.Gaussian:
            raise ValueError(f"sigma is for the gaussian family, but the family is {family.name}")
        return cell.by_arm("sigma", self._table.get("sigma"))


def _read_data(path: Path, **layout: Any) -> jb.Empirical:
    from jaxbandit.cli.data_file import read_data  # pandas is slow to load

    with noting(f"the data {path}"):
        return read_data(path, **layout)


def drawn_delay(given: Any, cell: Cell) -> Any:
    """A number of rounds, or arms to draw it from, as in poisson:40."""
    family, colon, listed = str(given).partition(":")
    if not colon:
        return cell.number("delay", given)
    means = cell.numbers("delay", f"[{listed.strip().strip('[]')}]")
    if choice(family) == "empirical":
        return jb.Empirical([means])
    if not ARMS.find(family):
        one_of("family of delays", family, [*ARMS.names(), "empirical"])
    return named(ARMS, family).build(cell, means=means)


class Experiment:
    """`arguments` are for `sweep`. Whatever follows the grid is a function of its axes there."""

    def __init__(self, description: dict[str, Any], folder: Path, are_flags: bool = False) -> None:
        _check_places(description)
        description, grid = _without_grid(description)
        objects = {name: x for name, x in description.items() if _describes_objects(name, x)}
        title_of = flag_name if are_flags else str
        others = {name: x for name, x in description.items() if name not in (*objects, *_TABLES)}
        settings = read_settings(others, folder, title_of)
        sizes = [name for name in values.PLAYED if name in settings] or [*grid.keys() & {"budget"}]
        if len(sizes) != 1:
            raise ValueError("give either horizon, for regret, or delta or budget, to identify")
        axes = grid | {name: values.as_list(settings[name]) for name in AXES if name in settings}
        self._first = {} if are_flags else {name: x[0] for name, x in axes.items()}
        self._size, self._used = sizes[0], set[str]()
        self.arms = Arms(_table("[problem]", description["problem"]), folder, axes, title_of)
        self.arms.must_leap = settings.get("leap") is True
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

    @property
    def family_of_bounds(self) -> jb.Family | None:
        """Data have bounds under a family that sees their whole law, and can ask the question."""
        family, question = self.assumed, as_question(self.arguments.get("question"))
        if family is None or not all(x[0] for x in question._conditions_under(family)):
            return None
        has_two_values = len(np.unique(self.arguments["problem"].values)) <= 2
        is_exact = has_two_values and not self.arms.states_family
        return family if is_exact or family._histogram_grid else None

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
        listed, catalogue, policies = tables[0], values.PLAYED[self._size], {}
        if isinstance(listed, list) and all(isinstance(item, str) for item in listed):
            listed = dict(zip(listed, listed))
        for label, given in _table("the policies", listed).items():
            with noting(f"{catalogue.noun} {label!r}"):
                if isinstance(given, dict) and "name" not in given:
                    # TOML reads the line ucb-0.5 = "..." as a table ucb-0 with the key 5.
                    raise ValueError('it needs name = "...", and a label with a dot needs quotes')
                make = partial(self.arms.policy, named(catalogue, given), self._size == "delta")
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
        description = tomllib.loads(text, parse_float=values.unrounded)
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
    for name in flags.keys() & _ROUNDS:
        if "=" in flags[name]:
            description[name] = values.spacing(flag_name(name), flags[name])
        elif name == "feedback_at":
            description[name] = rounds = numbers("--feedback-at", flags[name])
            if any(a >= b for a, b in itertools.pairwise([0, *rounds])):  # as 1,000 would
                raise ValueError(f"--feedback-at must rise from 1 or more, got {flags[name]!r}")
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
        if name in (*AXES, *_ROUNDS) and isinstance(value, dict):
            value = values.spaced(name, value, is_count=read is whole)
        if name == "store":
            value = values.as_path(name, value, folder, "a folder, as in 'results/gaps'")
        elif read and name in (*AXES, *_ROUNDS) and isinstance(value, list):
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
    options["feedback_at"] = whole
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
            if not values.UNDER_BUDGET.find(text):  # a policy's label may be a setting's name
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
