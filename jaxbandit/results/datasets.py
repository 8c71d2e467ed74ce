"""Results, sweeps and dicts of them, all read as labelled Datasets, for tables and plots."""

import ast
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas
import xarray

from jaxbandit.core.arguments import one_of
from jaxbandit.core.arrays import is_traced
from jaxbandit.core.names import ARM
from jaxbandit.core.records import map_fields, numeric_fields
from jaxbandit.environments.empirical import Empirical
from jaxbandit.families.base import Assumption, Family
from jaxbandit.families.builtin import FAMILIES, as_family
from jaxbandit.families.linear import FEATURE, Linear
from jaxbandit.results import quantities
from jaxbandit.results.quantities import FEW_COMMITMENTS, QUANTITIES, Quantity
from jaxbandit.results.result import POOLED, Result
from jaxbandit.results.text import label_of
from jaxbandit.solvers.questions import AboveThreshold, BeatsControl, BestArm, TopArms

Results = Result | xarray.Dataset | Mapping[Any, Result | xarray.Dataset]

MOST_SERIES = 40
CHANGING = "the arms change, so they have no fixed means or gaps"
_UNKNOWN = (
    "this Dataset does not say what its arms are: pass family=, as in family=Gaussian(sigma=2)"
)
_NO_FAMILY = (
    "arms that resample data have bounds only under a family. With the result itself, pass one "
    "such as family=Bounded(0, 5, bins=6). A Dataset does not hold the data, so give it bounds="
)
_QUESTIONS = {kind.__name__: kind for kind in (AboveThreshold, BeatsControl, BestArm, TopArms)}

# An axis in a table or a legend, and along the side of a plot.
AXIS_TITLES = {"delta": "δ", "batch_0": "instance"}
_LABELS = {
    "above": "regret (reward units)",
    "budget": "budget (pulls)",
    "delay": "delay (rounds)",
    "delta": "risk δ",
    "gap": "gap Δ (reward units)",
    "horizon": "horizon T (rounds)",
    "time": "round",
}


class Series(NamedTuple):
    """A result or a part of one, with its name in a table or a legend."""

    label: str
    data: xarray.Dataset
    task: str  # what made it
    problem: Any  # None if it is not known
    question: Any  # None where only the Dataset can tell
    assumed: Family | None = None  # the family under which its bounds are drawn, if not its own

    @property
    def headline(self) -> Quantity:
        return quantities.headline(self.task)

    @property
    def is_done(self) -> bool:
        """False where an unfinished sweep has none of this series' cells."""
        return bool(np.any(self.data.coords.get("done", True)))

    @property
    def instances(self) -> int:
        """How many were pooled."""
        return self.data.sizes.get(POOLED, 1)

    def along(self, name: str, *dims: str) -> np.ndarray:
        """A variable, with its axes in the given order."""
        return self.data[name].transpose(*dims).to_numpy()

    def reliability(self, name: str) -> xarray.DataArray:
        """False for an unreliable rare estimate, and for a stored error that is too small."""
        data, reliable = self.data, xarray.ones_like(self.data[name], bool)
        if name not in (self.headline.name, "value", "log_value"):
            return reliable
        return reliable & (data.get("reliable", 1) != 0) & (data.get(FEW_COMMITMENTS, 0) != 1)

    def at_horizon(self) -> "Series":
        """The last recorded round, which in a sweep over horizons is each one's own."""
        if "time" not in (data := self.data).dims:
            return self
        has_own = "horizon" in data.coords and data["horizon"].isin(data["time"]).all()
        return self._replace(data=data.sel(time=data["horizon"]) if has_own else data.isel(time=-1))

    def with_axis(self, axis: str) -> "Series":
        """Sorted along `axis`, which may be a single value or the instances' own gap."""
        data = self.data
        if axis == "gap" and "gap" not in data.coords and "true_means" in data:
            data = _along_gap(data)
        places = [str(name) for name, at in data.coords.items() if name in data.dims or not at.ndim]
        one_of("axis", axis, [x for x in places if x not in ("arm", "run", "done", POOLED)])
        data = data if axis in data.dims else data.expand_dims(axis)
        return self._replace(data=data.sortby(axis) if data[axis].dtype.kind in "iuf" else data)

    def split(self, keep: str = "") -> Iterator["Series"]:
        """One series for each place on the result's axes other than `keep`."""
        sizes = self.data[self.headline.name].sizes
        dims = [str(dim) for dim in sizes if dim != keep]
        if math.prod(sizes[dim] for dim in dims) > MOST_SERIES:
            raise ValueError(
                f"more than {MOST_SERIES} series along {', '.join(dims)} cannot be told apart: "
                "make a batch one sample with result.pool(), or select some, as in data.sel(...) "
                "or result.to_xarray().isel(...)"
            )
        for index in np.ndindex(*(sizes[dim] for dim in dims)):
            data = _without_padding(self.data.isel(dict(zip(dims, index))))
            names = [_place_name(data, dim, at) for dim, at in zip(dims, index) if sizes[dim] > 1]
            if "policy" in data.coords and sizes.get("policy", 1) == 1 and not self.label:
                names.insert(0, str(data["policy"].item()))
            yield self._replace(label=", ".join(filter(None, [self.label, *names])), data=data)

    # The methods below need a series of one problem, as `split` gives, or of one pooled batch.

    @property
    def tolerance(self) -> float:
        return float(self.data.coords.get("tolerance", self.data.attrs.get("tolerance", 0)))

    @property
    def has_theory(self) -> bool:
        if self._obstacle():
            return False
        return type(self.assumed or self.problem).kl is not Family.kl and self.data.sizes["arm"] > 1

    def family(self) -> Family:
        """Its kind of arms, with no means."""
        if self.problem is None:
            raise ValueError(_UNKNOWN)
        return self._as_recorded("true_", self.problem.family)

    def solved(self, solve: Callable[..., Any], what: str) -> Any:
        """A function of its problem, and of its question and tolerance if it has any."""
        if reason := self._obstacle():
            raise ValueError(f"cannot draw {what}: {reason}")
        options = {"question": self._question(), "tolerance": self.tolerance or None}
        options["family"] = self.assumed
        if isinstance(self.problem, Empirical):
            problem = self._as_recorded("true_", self.problem)
        else:
            family, fields = self.family(), self._recorded("true_")
            if family._parameter not in fields:
                raise ValueError(f"cannot draw {what}: the arms have no {family._parameter}")
            problem = family.replace(**{x: fields[x] for x in ("means", family._parameter)})
        return solve(problem, **{name: x for name, x in options.items() if x is not None})

    def constant(self, solve: Callable[..., Any], what: str) -> float:
        """The mean of that over pooled instances; NaN for a cell that a sweep has not reached."""
        return float(np.mean(np.asarray(self.solved(solve, what)))) if self.is_done else np.nan

    def _obstacle(self) -> str | None:
        """Why theory says nothing of its problem, if so."""
        if "true_means" not in self.data:
            return CHANGING if self.is_done else "its cell is not computed yet"
        is_data = Empirical.__name__ in str(self.data.attrs.get("family")).split(", ")
        if (is_data or isinstance(self.problem, Empirical)) and self.assumed is None:
            return _NO_FAMILY
        if isinstance(question := self._question(), str):
            return f"this Dataset has only the name of its question, {question}: pass question="
        return _UNKNOWN if self.problem is None else None

    def _question(self) -> Any:
        """The given one, or the built-in that a Dataset names. Of any other, only its text."""
        if self.question is not None:
            return self._as_recorded("question_", self.question)
        data = self.data
        text = data["question"].item() if "question" in data.coords else data.attrs.get("question")
        name, _, arguments = (text or "").partition("(")
        if name not in _QUESTIONS or not arguments:
            return text
        call: Any = ast.parse(str(text), mode="eval").body
        options = {option.arg: ast.literal_eval(option.value) for option in call.keywords}
        options |= self._recorded("question_")
        return _QUESTIONS[name](*map(ast.literal_eval, call.args), **options)

    def _as_recorded(self, prefix: str, record: Any) -> Any:
        fields = self._recorded(prefix)
        return map_fields(lambda name, given, _: fields.get(name, given), record)

    def _recorded(self, prefix: str) -> dict[str, np.ndarray]:
        """The fields of the problem or of the question, by their names."""
        fields = self.data[[name for name in self.data if str(name).startswith(prefix)]]
        # A sweep repeats them along a curve's axis, where they may also vary.
        curve = [dim for dim in fields.dims if dim in self.data[self.headline.name].dims]
        if any((x.max(curve) > x.min(curve)).any() for x in fields.values()):
            raise ValueError(f"the problem varies along {curve[0]}, so it has no one reference")
        return {str(name).removeprefix(prefix): x.max(curve).values for name, x in fields.items()}


def sources(
    results: Results, family: Family | None = None, question: Any = None, means: bool = False
) -> list[Series]:
    """Each result as a whole. The empirical `means` can be costly."""
    if isinstance(results, xarray.Dataset) or not isinstance(results, Mapping):
        results = {"": results}
    if not results:
        raise ValueError("results is empty, so there is nothing to show")
    return [_source(str(label), one, family, question, means) for label, one in results.items()]


def axis_label(name: str, values: xarray.DataArray | None = None) -> str:
    label = QUANTITIES[name].axis_label if name in QUANTITIES else _LABELS.get(name, name)
    return label if values is None else values.attrs.get("long_name", label)


def _source(label: str, given: Any, family: Family | None, question: Any, means: bool) -> Series:
    if isinstance(given, xarray.Dataset):
        data, problem = given, _named_family(given)
    elif not isinstance(given, Result):
        raise TypeError(
            "results must be what simulate, identify or sweep returns, or a dict of those by "
            f"label, got {type(given).__name__}"
        )
    elif is_traced(given):
        raise TypeError("cannot show a traced result: return it from jit or vmap first")
    else:
        data, problem = given.to_xarray(means=means), given.problem
        question = getattr(given, "question", None) if question is None else question
    task = _task_of(data)
    if data[name := quantities.headline(task).name].size == 0:
        raise ValueError("the selection is empty, so there is nothing to show")
    if {"value", "reliable"} <= set(data):  # under its own name, an unreliable estimate is NaN
        data = data.assign({name: data["value"]})
    family = None if family is None else as_family(family)
    if not isinstance(problem, Empirical):
        if isinstance(family, Assumption) and isinstance(problem, Family):
            return Series(label, data, task, problem, question, family)
        return Series(label, data, task, family or problem, question)
    # These say which of the data are an arm's, so that a series can find its own.
    places = {
        f"true_{name}": (data["true_means"].dims, np.asarray(x))
        for name, x, _ in numeric_fields(problem)
    }
    origin = getattr(given, "_origin", None)
    return Series(
        label, data.assign(places), task, problem, question, family or (origin and origin.family)
    )


def _task_of(data: xarray.Dataset) -> str:
    """From its variables, since xarray's operations may drop its attributes."""
    regret = quantities.RARE_REGRET if "reliable" in data else quantities.REGRET
    search = [] if "budget" in data.coords else [quantities.AT_RISK]
    tasks = [quantities.RARE_ERROR, quantities.RARE_TAIL, regret, *search, quantities.BUDGET]
    names = [quantities.headline(task).name for task in tasks]
    for task, name in zip(tasks, names):
        if name in data:
            return task
    raise TypeError(
        "expected the result of simulate, identify or sweep, but got a Dataset with none of "
        + ", ".join(names)
    )


def _named_family(data: xarray.Dataset) -> Family | None:
    """The built-in that a Dataset names, if it holds all of its numbers."""
    if (name := str(data.attrs.get("family")).lower()) not in (*FAMILIES, "linear"):
        return None
    family = as_family(name) if name in FAMILIES else Linear([[0]], [0])  # for its fields alone
    names = ["means", *(field for field, _, _ in numeric_fields(family))]
    return family if all(f"true_{field}" in data for field in names) else None


def _without_padding(data: xarray.Dataset) -> xarray.Dataset:
    """A sweep pads its shorter instances with NaN. A cell not yet computed is all NaN."""
    names = ["true_means", "mean_pulls", "pulls", *(x for x in data if str(x).startswith("true_"))]
    for axis in (ARM, FEATURE):
        variable = next((data[x] for x in names if x in data and axis in data[x].dims), None)
        if variable is not None:
            exists = variable.notnull().any([dim for dim in variable.dims if dim != axis])
            data = data.isel({axis: exists}) if exists.any() and not exists.all() else data
    return data


def _along_gap(data: xarray.Dataset) -> xarray.Dataset:
    """Turns the one axis along which the two best means' gap varies into that gap."""
    means = data["true_means"].transpose(..., "arm")
    top_two = -np.sort(-means.to_numpy(), axis=-1)[..., :2]  # a sweep's padding, NaN, sorts last
    gaps = means.isel(arm=0, drop=True).copy(data=np.ptp(top_two, axis=-1))
    gaps = gaps.mean(POOLED) if POOLED in gaps.dims else gaps
    varying = [dim for dim in gaps.dims if (gaps.max([dim]) > gaps.min([dim])).any()]
    if not varying:
        raise ValueError(
            "the gap does not vary: simulate a batch, as in Gaussian([[0, -0.1], [0, -0.2]]), or "
            "name an axis of the sweep"
        )
    if len(varying) > 1:
        raise ValueError(
            f"the gap varies along {', '.join(map(str, varying))}: keep one of them, with "
            "result.pool(axis=...) or .isel(...)"
        )
    gaps = gaps.max([dim for dim in gaps.dims if dim not in varying])
    gaps.attrs["long_name"] = "mean " * (POOLED in means.dims) + _LABELS["gap"]
    return data.assign_coords(gap=gaps).swap_dims({varying[0]: "gap"})


def _place_name(data: xarray.Dataset, dim: str, index: int) -> str:
    title = AXIS_TITLES.get(dim, dim)
    if dim not in data.coords:
        return f"{title} {index}"
    value = label_of(data[dim].item())
    return value if dim in ("policy", "question") else f"{title} = {value}"


def frame_of_runs(data: xarray.Dataset) -> pandas.DataFrame:
    """A row for each run of a result's Dataset, as it ended. Other axes spread over columns."""
    data = data.drop_dims("round", errors="ignore").isel(time=-1, missing_dims="ignore")
    rows = [str(dim) for dim in data["valid"].dims]
    instance, run = np.divmod(data["run"], data.sizes["run"] // data.sizes.get(POOLED, 1))
    places = {dim: data[dim] for dim in rows} | {"run": run + data.attrs.get("first_run", 0)}
    if POOLED in data.dims:
        data, places = data.isel({POOLED: instance}), {POOLED: instance, **places}
    places |= {str(name): at for name, at in data.coords.items() if not at.ndim}
    by_run = {str(name): x for name, x in data.items() if "run" in x.dims}
    truth = {str(n): x for n, x in data.items() if str(n).startswith(("true_", "question_"))}
    arms = data.get("arm_name", data["arm"]).to_numpy()
    columns = {}
    for name, variable in (places | by_run | truth).items():
        own = [dim for dim in variable.dims if dim not in rows]
        sizes = {dim: data.sizes[dim] for dim in (*rows, *own)}
        values = variable.variable.set_dims(sizes).to_numpy()
        for index in np.ndindex(values.shape[len(rows) :]):
            labels = (arms[at] if dim == "arm" else at for dim, at in zip(own, index))
            columns["_".join(map(str, [name, *labels]))] = values[(..., *index)].ravel()
    return pandas.DataFrame(columns)
