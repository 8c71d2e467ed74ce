"""The arms that a [problem] table describes, and what policies may assume of data."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import jaxbandit as jb
from jaxbandit.cli.catalogue import ARMS, PARTS, QUESTIONS, Named, named
from jaxbandit.cli.values import Cell, as_path, choice
from jaxbandit.core.arguments import one_of
from jaxbandit.sweeps.request import noting

# The arguments of `read_data`.
_LAYOUT = ("arm", "reward", "count", "rows", "columns", "decimal_comma")
# Each of these has a meaning only beside another.
_NEEDS = {"starts": "means", "interpolate": "starts", "period": "starts"}
_NEEDS |= dict.fromkeys(_LAYOUT, "data")
PROBLEM_KEYS = ("family", "means", "sigma", "data", *_NEEDS)
_SIGMA_NEEDS_GAUSSIAN = "sigma is for the gaussian family, which you must then name"
# They read no family, unless they must decide when to stop.
_WITHOUT_FAMILY = {
    *("Greedy", "EpsilonGreedy", "Softmax", "ExploreThenCommit", "KnownGap", "Potential"),
    *("Uniform", "UniformSampling", "SequentialHalving", "SuccessiveRejects", "UCBE"),
}
# A true sample of a family overstates a little, by chance.
_MOST_OVERSTATED = 2
_TILTS = np.outer([-1, 1], np.geomspace(0.1, 1e6, 24)).ravel()  # per standard deviation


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
        if "data" in table and "sigma" in table and "family" not in table:
            raise ValueError(_SIGMA_NEEDS_GAUSSIAN)
        self._table, self._read = table, functools.cache(_read_data)
        self.files: dict[str, Path] = {}  # of data, by their names
        self.states_family = "family" in table
        if isinstance(table.get("columns"), list):
            table["columns"] = ",".join(map(str, table["columns"]))
        for key in ("data", *_LAYOUT):
            if isinstance(table.get(key), list | dict):
                raise ValueError(f"{key} must be one value: for several, make it an axis of [grid]")
        for name in axes.get(table["data"], [table["data"]]) if "data" in table else ():
            self.files[name] = as_path("data", name, folder, "a file, as in 'past.csv'")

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
        stated = named(PARTS["family"], self._table["family"]) if self.states_family else None
        data, sigma = self.problem(cell), self._sigma(stated, cell)
        if stated is None:
            if np.isin(data.values, (0, 1)).all():
                return jb.Bernoulli()
            low, high = data.data_range
            return jb.Bounded(low, high) if low < high else jb.Bounded(min(low, 0), max(high, 0))
        family = stated.build(cell)
        if stated.cls is jb.Gaussian:
            sigma = family.sigma if sigma is None and "sigma" in stated.arguments else sigma
            return jb.Gaussian(sigma=_by_name(sigma, data.names))
        if ARMS.find(stated.name) and stated.cls is not jb.Bernoulli:
            require_fit(family, data)
        return family

    def policy(self, policy: Named, stops: bool, cell: Cell) -> jb.Policy:
        """On data, one that names no family gets that which is assumed of its own cell."""
        built = policy.build(cell)
        if self.files and _takes_family(policy, stops or self.states_family):
            return built.replace(family=self.assumed(cell))
        return built

    def question(self, given: Any, cell: Cell) -> jb.Question:
        """A control that is an arm's name becomes its number."""
        question = named(QUESTIONS, given)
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

    def _sigma(self, family: Named | None, cell: Cell) -> Any:
        if "sigma" in self._table and (family is None or family.cls is not jb.Gaussian):
            raise ValueError(_SIGMA_NEEDS_GAUSSIAN)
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
    values = cell.numbers("delay", f"[{listed.strip().strip('[]')}]")
    if choice(family) == "empirical":
        return jb.Empirical([values])
    if not ARMS.find(family):
        one_of("family of delays", family, [*ARMS.names(), "empirical"])
    return named(ARMS, family).build(cell, means=values)


def require_fit(family: Any, data: Any) -> None:
    """Guarantees need the family's divergence to bound each arm's Cramér function."""
    support = data.support()
    for arm, name in enumerate(data.names or ()):
        own = (support.arm == arm) & (support.probabilities > 0)
        values, places = np.unique(np.asarray(support.values[own], float), return_inverse=True)
        if len(values) == 1:
            continue
        weights = np.bincount(places, support.probabilities[own])
        mean = weights @ values
        scores = (values - mean) / np.sqrt(weights @ (values - mean) ** 2)
        means, rates = [], []
        for tilt in _TILTS:
            exponents = tilt * scores - np.max(tilt * scores)
            tilted = weights * np.exp(exponents)
            means.append(tilted @ values / tilted.sum())
            rates.append(tilted @ exponents / tilted.sum() - np.log(tilted.sum()))
        if not np.all(family.kl(np.array(means), mean) <= _MOST_OVERSTATED * np.array(rates)):
            raise ValueError(
                f"the rewards of {name!r} vary more than the {type(family).__name__.lower()} "
                "family allows: leave the family out to assume only the data's range"
            )


def _takes_family(policy: Named, is_needed: bool) -> bool:
    """The default is left out where it changes nothing, since it would enter a store's keys."""
    if "family" in policy.arguments:
        return False
    if is_needed:
        return True
    for part in policy.arguments.keys() & {"policy", "strategy", "sampling"}:
        return _takes_family(policy.arguments[part], is_needed=part == "strategy")
    return "sigma" not in policy.arguments and policy.cls.__name__ not in _WITHOUT_FAMILY


def _by_name(sigma: Any, names: tuple[str, ...]) -> Any:
    """The arms of data are in the alphabet's order, which a plain list may not mean."""
    if sigma is None:
        raise ValueError(
            "the gaussian family needs the rewards' standard deviation: give sigma, or leave the "
            "family out to assume only the data's range"
        )
    if isinstance(sigma, dict) and sigma.keys() == set(names):
        return [sigma[name] for name in names]
    if isinstance(sigma, dict) or len(np.unique(sigma)) > 1:
        example = ",".join(f"{name}=..." for name in names[:20])
        raise ValueError(f"sigma must be one number, or name each arm of the data: {example}")
    return sigma
