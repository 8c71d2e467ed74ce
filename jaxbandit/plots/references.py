"""What theory says of the problem on which a series was measured, where it says anything."""

import ast
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxbandit import identification
from jaxbandit.core.arguments import flag
from jaxbandit.core.records import map_fields, numeric_fields
from jaxbandit.environments.empirical import Empirical
from jaxbandit.families.base import Family
from jaxbandit.families.builtin import FAMILIES
from jaxbandit.plots.series import Series
from jaxbandit.policies.setting import as_family
from jaxbandit.results.quantities import POOLED

CHANGING = "the arms change, so they have no fixed means or gaps"
_UNKNOWN = (
    "this Dataset does not say what its arms are: pass family=, as in family=Gaussian(sigma=2)"
)
_QUESTIONS = ("AboveThreshold", "BeatsControl", "BestArm", "TopArms")


def wanted(name: str, choice: bool | None, series: list[Series]) -> bool:
    """Whether to draw a reference: as asked, or by default if every series has one."""
    return all(map(_is_known, series)) if choice is None else flag(name, choice)


def each_instance(series: Series, quantity: Callable[..., Any], what: str) -> Any:
    """A quantity of the problem, with a leading axis for the instances that were pooled.

    It receives the series' question and tolerance, if it has any.
    """
    if reason := _obstacle(series):
        raise ValueError(f"cannot draw {what}: {reason}")
    options = {"question": _question(series), "tolerance": tolerance(series) or None}
    means = _recorded(series, "true_")["means"]
    problem = assumed_family(series).replace(means=means[..., _exists(means)])
    return quantity(problem, **{k: x for k, x in options.items() if x is not None})


def tolerance(series: Series) -> float:
    data = series.data
    return float(data.coords.get("tolerance", data.attrs.get("tolerance", 0)))


def constant(series: Series, quantity: Callable[..., Any], what: str) -> float:
    """Its mean over pooled instances; NaN for a cell that a sweep has not reached."""
    if not series.is_done:
        return np.nan
    return float(np.mean(np.asarray(each_instance(series, quantity, what))))


def assumed_family(series: Series) -> Family:
    """The kind of arms of a series' one problem, or of the batch that it pools, with no means."""
    family = _family(series)
    if family is None:
        raise ValueError(_UNKNOWN)
    truth = _recorded(series, "true_")
    exists = _exists(truth["means"])

    def recorded(name: str, default: np.ndarray, by_arm: bool) -> np.ndarray:
        return truth[name][..., exists] if by_arm and name in truth else truth.get(name, default)

    return map_fields(recorded, family.family)


def _exists(means: np.ndarray) -> np.ndarray:
    """A sweep pads its shorter instances with NaN."""
    return np.isfinite(np.atleast_2d(means)[0])


def _recorded(series: Series, prefix: str) -> dict[str, np.ndarray]:
    """The fields of the problem or of the question, by their names."""
    fields = series.data[[name for name in series.data if str(name).startswith(prefix)]]
    # A sweep repeats them along a curve's axis, where they may also vary.
    curve = [dim for dim in fields.dims if dim not in ("arm", POOLED)]
    if any((x.max(curve) > x.min(curve)).any() for x in fields.values()):
        raise ValueError(f"the problem varies along {curve[0]}, so it has no one reference")
    return {str(name).removeprefix(prefix): x.max(curve).to_numpy() for name, x in fields.items()}


def _obstacle(series: Series) -> str | None:
    if "true_means" not in series.data:
        return CHANGING if series.is_done else "its cell is not computed yet"
    is_data = Empirical.__name__ in str(series.data.attrs.get("family")).split(", ")
    if is_data or isinstance(series.problem, Empirical):
        return "arms that resample data belong to no family, so they have no divergence"
    if isinstance(question := _question(series), str):
        return f"this Dataset has only the name of its question, {question}: pass question="
    return _UNKNOWN if _family(series) is None else None


def _is_known(series: Series) -> bool:
    family = _family(series)
    if family is None or _obstacle(series):
        return False
    return type(family).kl is not Family.kl and series.data.sizes["arm"] > 1


def _family(series: Series) -> Family | None:
    """The given one, or the built-in that a Dataset names, if it holds all of its numbers."""
    if series.problem is not None:
        return series.problem
    name = str(series.data.attrs.get("family")).lower()
    if name not in FAMILIES:
        return None
    names = ["means", *(field for field, _, _ in numeric_fields(as_family(name)))]
    return as_family(name) if all(f"true_{field}" in series.data for field in names) else None


def _question(series: Series) -> Any:
    """The given one, or the built-in that a Dataset names. Of any other, only its text is known."""
    data = series.data
    text = data["question"].item() if "question" in data.coords else data.attrs.get("question")
    question, fields = series.question, _recorded(series, "question_")
    if question is not None:
        return map_fields(lambda name, given, _: fields.get(name, given), question)
    if text is None:
        return None
    name, _, arguments = text.partition("(")
    if name not in _QUESTIONS or not arguments:
        return text
    call: Any = ast.parse(text, mode="eval").body
    options = {option.arg: ast.literal_eval(option.value) for option in call.keywords}
    return getattr(identification, name)(*map(ast.literal_eval, call.args), **options | fields)
