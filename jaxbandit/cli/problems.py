"""Problems and delays from plain values, for the command line and the sweep file alike."""

from collections.abc import Callable, Collection
from typing import Any

from jaxbandit.cli.values import choice, noted, numbers, whole
from jaxbandit.core.arguments import one_of
from jaxbandit.environments.empirical import Empirical
from jaxbandit.environments.piecewise import Piecewise
from jaxbandit.families.base import Family
from jaxbandit.families.builtin import FAMILIES, Bernoulli, Gaussian

# A number for each arm, perhaps by its name.
ByArm = list | dict[str, Any]

# The arguments of `read_data`, as options and keys name them.
COLUMN_KEYS = ("arm", "reward", "count", "rows", "columns", "decimal_comma")
# Each of these has a meaning only beside another.
_NEEDS = {
    "starts": "means",
    **dict.fromkeys(("interpolate", "period"), "starts"),
    **dict.fromkeys(COLUMN_KEYS, "data"),
}
PROBLEM_KEYS = ("family", "means", "sigma", "data", *_NEEDS)


def check_kind(given: Collection[str], spelled: Callable[[str], str] = str) -> None:
    if ("means" in given) == ("data" in given):
        raise ValueError(
            f"give the arms either as {spelled('means')}, a list such as 0.9, 0.8, or as "
            f"{spelled('data')}, a file of rewards"
        )
    for key, needed in _NEEDS.items():
        if key in given and needed not in given:
            raise ValueError(f"{spelled(key)} needs {spelled(needed)}")


def make_problem(family: Any, means: ByArm, sigma: Any) -> Family:
    """`family` is a name, or None for Bernoulli. `sigma` is None, a number or one for each arm."""
    name = "bernoulli" if family is None else choice(family)
    one_of("family", name, FAMILIES)
    if FAMILIES[name] is Gaussian and sigma is not None:
        is_table = isinstance(means, list) and means and isinstance(means[0], list)
        arms = len(means[0] if is_table else means)  # type: ignore[index]
        if isinstance(sigma, list) and len(sigma) not in (1, arms):
            raise ValueError(f"sigma has {len(sigma)} values, but there are {arms} arms")
        return Gaussian(means, sigma=sigma)
    if sigma is not None:
        raise ValueError(f"sigma is for the gaussian family, but the family is {name}")
    if family is not None:
        return FAMILIES[name](means)
    with noted("the family is bernoulli unless you name another"):
        return Bernoulli(means)


def make_piecewise(
    family: Any, segments: list[ByArm], sigma: Any, starts: Any, interpolate: Any, period: Any
) -> Piecewise:
    """The first segment may name the arms for all of them."""
    first, rows = segments[0], []
    for number, means in enumerate(segments, 1):
        if len(means) != len(first):
            raise ValueError(
                f"segment {number} has {len(means)} means, but the first has {len(first)}"
            )
        if isinstance(means, dict):
            if not isinstance(first, dict) or means.keys() != first.keys():
                raise ValueError(f"segment {number} must name the same arms as the first")
            means = [means[name] for name in first]
        rows.append(means)
    table = dict(zip(first, zip(*rows))) if isinstance(first, dict) else rows
    return Piecewise(make_problem(family, table, sigma), starts, interpolate, period)


def make_delay(family: str, values: list) -> Family:
    name = choice(family)
    one_of("family of delays", name, [*FAMILIES, "empirical"])
    return Empirical([values]) if name == "empirical" else FAMILIES[name](values)


def typed_delay(text: str) -> int | Family:
    family, colon, values = text.partition(":")
    if colon:
        return make_delay(family, numbers("--delay", values))
    with noted("to draw a delay, write --delay poisson:40"):
        return whole("--delay", text)
