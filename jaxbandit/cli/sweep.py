"""`jaxbandit sweep`"""

import sys
from collections.abc import Iterator, Sequence
from json import loads
from typing import TYPE_CHECKING, Any

import numpy as np

import jaxbandit as jb
from jaxbandit.cli import commands, text
from jaxbandit.cli.comparison import pulls_by_name
from jaxbandit.cli.output import Output
from jaxbandit.cli.sweep_file import read_sweep
from jaxbandit.cli.values import choice, noted, whole
from jaxbandit.results.quantities import FEW_LOCK_INS
from jaxbandit.results.text import as_text
from jaxbandit.sweeps.summary import STOPPING_QUANTILES

if TYPE_CHECKING:
    import xarray

_ROWS_SHOWN = 200
_CURVE = ("mean_regret", "stderr", "mean_fixed_arm_regret")


def sweep(given: commands.Sweep) -> None:
    output = Output(given.json, given.plot, given.csv, given.curves)
    with noted(f"in {given.file}"):
        arguments = read_sweep(given.file.expanduser(), output.protect)
    replaced = {
        "runs": None if given.runs is None else whole("--runs", given.runs),
        "seed": None if given.seed is None else whole("--seed", given.seed),
        "engine": None if given.engine is None else choice(given.engine),
        "store": given.store and given.store.expanduser(),
    }
    arguments |= {name: value for name, value in replaced.items() if value is not None}
    if store := arguments.get("store"):
        for path in (store, *store.glob("cells-*.nc"), *store.glob("sweep-*.json")):
            output.protect("the store at", path)
    if given.plot is None and given.plot_axis is not None:
        raise ValueError("--plot-axis needs --plot FILE")
    if given.curves and not _has_curves(arguments):
        raise ValueError("--curves is for a sweep of regret, with one horizon or with record = N")
    draw = None
    if given.plot is not None:
        from jaxbandit.cli.sweep_plot import planned_plot  # matplotlib is slow to load

        draw = planned_plot(arguments, given.plot_axis)
    try:
        data = jb.sweep(**arguments, progress=not given.quiet)
    except KeyboardInterrupt as interrupt:
        if "store" in arguments:
            print("jaxbandit:", *getattr(interrupt, "__notes__", ()), file=sys.stderr)
        raise
    cells = _cells(data)
    times = {"times": data["time"].to_numpy()} if "time" in data.dims else {}
    output.deliver(
        _report(data, cells),
        {**data.attrs, "policies": loads(data.attrs["policies"]), **times, "results": cells},
        _curves(data) if given.curves else cells,
        lambda ax: draw and draw(data, ax=ax),
    )


def _has_curves(arguments: dict[str, Any]) -> bool:
    horizon = arguments.get("horizon")
    if arguments.get("rare") or "above" in arguments:
        return False
    return "record" in arguments if isinstance(horizon, list) else horizon is not None


def _cells(data: "xarray.Dataset") -> list[dict[str, Any]]:
    """Each cell's labels, and then its averages at its horizon."""
    dims = [str(dim) for dim in data["done"].dims]
    final = data.sel(time=data["horizon"]).drop_vars("time") if "time" in data.dims else data
    averages = [str(name) for name in final if "run" not in final[name].dims]
    # Last, so that no CSV column moves.
    averages.sort(key=lambda x: (x == "stop_rate", x in (*STOPPING_QUANTILES, FEW_LOCK_INS)))
    cells = list(_rows(final, dims, [*averages, "arm_name"]))
    if "time" in data.dims:
        for cell, row in zip(cells, _rows(data, dims, _CURVE)):
            cell["curve"] = {name: row[name] for name in _CURVE if name in row}
    if "arm_name" in data.coords and "mean_pulls" in data:
        for cell in cells:
            cell |= pulls_by_name(cell, cell["arm_name"])
    return cells


def _curves(data: "xarray.Dataset") -> Iterator[dict[str, Any]]:
    dims = [str(dim) for dim in data["stderr"].dims]
    rows = _rows(data, dims, _CURVE)
    # Horizons share one axis of rounds, and each recorded only its own.
    return (row for row in rows if row["time"] == row["horizon"] or np.isfinite(row["mean_regret"]))


def _rows(
    data: "xarray.Dataset", dims: list[str], names: Sequence[str]
) -> Iterator[dict[str, Any]]:
    """One for each place on `dims`. Any other dimension stays inside its value."""
    fixed = [str(name) for name, labels in data.coords.items() if not labels.ndim]
    columns, places = {}, data["stderr" if "time" in dims else "done"]
    for name in (*dims, *fixed, *(name for name in names if name in data.variables)):
        values = data[name].broadcast_like(places).transpose(*dims, ...).to_numpy()
        columns[name] = values.reshape(-1, *values.shape[len(dims) :])
    return (dict(zip(columns, values)) for values in zip(*columns.values()))


def _report(data: "xarray.Dataset", cells: list[dict[str, Any]]) -> str:
    axes = [str(dim) for dim in data["done"].dims]
    rows = [
        {axis: _label(cell[axis]) for axis in axes} | _beside(axes, text.columns(cell))
        for cell in cells[:_ROWS_SHOWN]
    ]
    fixed = [f"{name} {_label(at.item())}" for name, at in data.coords.items() if not at.ndim]
    others = {name: value for name, value in data.attrs.items() if name not in data.coords}
    sizes = {"runs": data.attrs["runs"], "seed": data.attrs["seed"], **others}
    arms = f"{data.attrs['family']} arms"
    if "arm_name" in data.coords and data["arm_name"].ndim == 1:
        arms += f" ({', '.join(data['arm_name'].to_numpy())})"
    heading = ", ".join([arms, *fixed, text.settings(sizes)])
    ending = f"{data.attrs['simulated_cells']} of {len(cells)} cells simulated now."
    ending += f" Engine: {data.attrs['engine']}." if "engine" in data.attrs else ""
    if len(cells) > _ROWS_SHOWN:
        ending += f" The table has the first {_ROWS_SHOWN}; --csv and --json give them all."
    return f"{heading}\n\n{as_text(rows)}\n\n{ending}"


def _beside(axes: list[str], columns: dict[str, str]) -> dict[str, str]:
    """An axis may be called median too."""
    return {f"{title} " if title in axes else title: cell for title, cell in columns.items()}


def _label(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float | np.floating) else str(value)
