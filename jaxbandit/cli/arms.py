"""The arms that a command's options describe."""

from typing import Any, NamedTuple

from jaxbandit.cli.assumptions import assumed_family, described_family
from jaxbandit.cli.catalogue import PARTS, build
from jaxbandit.cli.options import ArmOptions
from jaxbandit.cli.problems import COLUMN_KEYS, check_kind, make_piecewise, make_problem
from jaxbandit.cli.values import by_arm, noted, numbers, segments, whole
from jaxbandit.environments.base import Problem
from jaxbandit.families.base import Family


class Arms(NamedTuple):
    problem: Problem
    assumed: Family | None = None  # on data, the family of each policy that names none
    is_stated: bool = False  # whether the user gave that family


def typed_arms(typed: ArmOptions) -> Arms:
    given = {name: value for name, value in vars(typed).items() if value not in (None, False)}
    sigma, data, family = typed.sigma, typed.data, typed.family
    check_kind(given, lambda name: "--" + name.replace("_", "-"))
    sigmas = None if sigma is None else by_arm("--sigma", sigma)
    if data is not None:
        from jaxbandit.cli.data_file import read_data  # pandas is slow to load

        described = described_family(family, sigmas)
        stated = None if described is None else build(PARTS["family"], described)
        layout: dict[str, Any] = {key: given[key] for key in COLUMN_KEYS if key in given}
        with noted(f"in --data {data}"):
            problem = read_data(data.expanduser(), **layout)
            return Arms(problem, assumed_family(problem, stated, sigmas), stated is not None)
    rows = segments("--means", given["means"])
    if typed.starts is None:
        if len(rows) > 1:
            raise ValueError(
                "--means has several segments, so it needs --starts: for one list of means, "
                "separate them by commas"
            )
        return Arms(make_problem(family, rows[0], sigmas))
    cycle = None if typed.period is None else whole("--period", typed.period)
    starts = numbers("--starts", typed.starts)
    return Arms(make_piecewise(family, rows, sigmas, starts, typed.interpolate, cycle))
