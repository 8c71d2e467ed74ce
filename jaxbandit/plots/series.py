"""Results, dicts of them and sweeps, all brought to one form: labelled series."""

import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray

from jaxbandit.core.arguments import one_of
from jaxbandit.families.base import Family
from jaxbandit.plots import drawing
from jaxbandit.policies.setting import as_family
from jaxbandit.results import datasets
from jaxbandit.results.datasets import Results, headline
from jaxbandit.results.quantities import POOLED
from jaxbandit.results.text import label_of

MOST_SERIES = 40

_MISSING = {
    "mean_regret": "regret, from simulate or a sweep with horizon=",
    "mean_stopping_time": "stopping times, from identify or a sweep with delta=",
}


class Series(NamedTuple):
    """Part of a result, with its name in the legend."""

    label: str
    data: xarray.Dataset
    # These two are None where only the Dataset can tell.
    problem: Any
    question: Any

    @property
    def is_done(self) -> bool:
        """False where an unfinished sweep has none of this series' cells."""
        return bool(np.any(self.data.coords.get("done", True)))

    def along(self, name: str, *dims: str) -> np.ndarray:
        """A variable, with its axes in the given order."""
        return self.data[name].transpose(*dims).to_numpy()

    def at_horizon(self) -> "Series":
        return self._replace(data=datasets.at_horizon(self.data))

    def split(self, keep: Collection[str]) -> Iterator["Series"]:
        """One series for each place on the result's axes other than `keep`."""
        sizes = self.data[headline(self.data)].sizes
        dims = [str(dim) for dim in sizes if dim not in keep]
        if math.prod(sizes[dim] for dim in dims) > MOST_SERIES:
            raise ValueError(
                f"more than {MOST_SERIES} series along {', '.join(dims)} cannot be told apart: "
                "make a batch one sample with result.pool(), or select some, as in data.sel(...) "
                "or result.to_xarray().isel(...)"
            )
        for index in np.ndindex(*(sizes[dim] for dim in dims)):
            place = dict(zip(dims, index))
            data = self.data.isel(place)
            names = [_place_name(data, dim, place[dim]) for dim in dims if sizes[dim] > 1]
            if "policy" in data.coords and sizes.get("policy", 1) == 1 and not self.label:
                names.insert(0, str(data["policy"].item()))
            yield self._replace(label=", ".join(filter(None, [self.label, *names])), data=data)


def sources(
    results: Results,
    needs: str | None = None,
    family: Family | None = None,
    question: Any = None,
    means: bool = False,
) -> list[Series]:
    """Each result as a whole, checked to have the headline `needs`."""
    whole = []
    for label, data, given in datasets.sources(results, means=means):
        if needs not in (None, headline(data)):
            raise TypeError(
                f"this plot draws {_MISSING[str(needs)]}, but got {type(given).__name__} without it"
            )
        known = {} if isinstance(given, xarray.Dataset) else vars(given)
        problem, asked = known.get("problem"), known.get("question")
        problem = problem if family is None else as_family(family)
        whole.append(Series(label, data, problem, asked if question is None else question))
    return whole


def split_all(whole: list[Series], keep: Collection[str]) -> list[Series]:
    return [series for source in whole for series in source.split(keep)]


def require_runs(whole: list[Series], *names: str) -> None:
    for name in names:
        if any(name not in series.data for series in whole):
            raise ValueError(f"this plot needs each run's {name}: sweep with keep_runs=True")


def with_axis(series: Series, axis: str) -> Series:
    """`series` sorted along `axis`, which may be a single value or the instances' own gap."""
    data = series.data
    if axis == "gap" and "gap" not in data.coords and "true_means" in data:
        data = _along_gap(data)
    places = [name for name, values in data.coords.items() if name in data.dims or not values.ndim]
    inner = ("arm", "run", "done", POOLED)
    one_of("axis", axis, [str(name) for name in places if name not in inner])
    data = data if axis in data.dims else data.expand_dims(axis)
    return series._replace(data=data.sortby(axis) if is_numeric(data[axis]) else data)


def axis_name(values: xarray.DataArray) -> str:
    return values.attrs.get("long_name", drawing.axis_name(str(values.name)))


def is_numeric(values: xarray.DataArray) -> bool:
    return values.dtype.kind in "iuf"


def _along_gap(data: xarray.Dataset) -> xarray.Dataset:
    """Turns the one axis along which the two best means' gap varies into that gap."""
    means = data["true_means"].transpose(..., "arm")
    # A sweep pads its shorter instances with NaN, which sorts last.
    top_two = -np.sort(-means.to_numpy(), axis=-1)[..., :2]
    gaps = means.isel(arm=0, drop=True).copy(data=np.ptp(top_two, axis=-1))
    is_pooled = POOLED in gaps.dims
    gaps = gaps.mean(POOLED) if is_pooled else gaps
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
    gaps.attrs["long_name"] = "mean " * is_pooled + drawing.axis_name("gap")
    return data.assign_coords(gap=gaps).swap_dims({varying[0]: "gap"})


def _place_name(data: xarray.Dataset, dim: str, index: int) -> str:
    if dim not in data.coords:
        return f"{datasets.axis_title(dim)} {index}"
    value = label_of(data[dim].item())
    return value if dim in ("policy", "question") else f"{datasets.axis_title(dim)} = {value}"
