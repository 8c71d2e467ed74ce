"""Track-and-Stop at δ = 1/T and then its arm for good, against KL-UCB and ρ, up to T = 10¹⁸."""

import numpy as np
import xarray
from figure_script import Data, log_spaced, main, panels
from matplotlib.figure import Figure

import jaxbandit as jb

INSTANCES = [(0.9, 0.8), (0.5, 0.45, 0.43, 0.4)]
HEURISTIC = jb.IdentifyThenCommit(jb.TrackAndStop(threshold="heuristic"))
COMMITTING = {"commit, proven threshold": jb.IdentifyThenCommit(), "commit, heuristic": HEURISTIC}


def race(problem: jb.Family, horizons: np.ndarray, runs: int) -> xarray.Dataset:
    # KL-UCB is not told the horizon, so one run serves them all.
    played = jb.simulate(problem, jb.KLUCB(), horizon=horizons[-1], record=horizons, runs=runs)
    anytime = played.to_xarray(means=False).rename(time="horizon").expand_dims(policy=["KL-UCB"])
    parts = anytime, jb.sweep(problem, COMMITTING, horizon=horizons, runs=runs, leap=True)
    parts = [x[["mean_regret", "stderr"]].reset_coords(drop=True) for x in parts]
    return xarray.concat(parts, "policy", combine_attrs="drop").assign(
        rho=float(jb.theory.commitment_ratio(problem)), lai_robbins=float(jb.lai_robbins(problem))
    )


def compute(quick: bool) -> Data:
    decades, runs = (8, 32) if quick else (18, 400)
    horizons = log_spaced(4, decades, per_decade=1)[::2]
    data = {f"{len(x)}_arms": race(jb.Bernoulli(x), horizons, runs) for x in INSTANCES}
    # No run above commits wrongly, which would cost TΔ. Only the proven threshold promises that
    # this has a chance below 1/T, so the other is checked.
    asked = {"horizon": 10**decades, "runs": 2000}
    data["rare"] = jb.rare.mean_regret(jb.Bernoulli(INSTANCES[0]), HEURISTIC, **asked).to_xarray()
    return data


def draw(data: Data) -> Figure:
    titles = [f"Bernoulli {means}" for means in INSTANCES]
    figure, axes = panels(*titles, *(f"{title}, over the Lai–Robbins line" for title in titles))
    for curves, ratios, means in zip(axes[:2], axes[2:], INSTANCES):
        found = data[f"{len(means)}_arms"]
        regret, rho, constant = found[["mean_regret", "stderr"]], found.rho, found.lai_robbins
        limits = {"Lai–Robbins": 1, f"ρ = {rho.item():.3f} times that": rho.item()}
        slopes = {label: constant.item() * limit for label, limit in limits.items()}
        lines = {label: lambda t, slope=slope: slope * np.log(t) for label, slope in slopes.items()}
        jb.plots.regret_curves(regret, bounds=lines, ax=curves)
        curves.set(xscale="log", ylim=(0, 1.4 * regret.mean_regret.max()))
        curves.get_legend().set_loc("upper left")
        relative = regret / (constant * np.log(regret.horizon))
        jb.plots.regret_curves(relative, bounds=limits, ax=ratios)
        ratios.set(xscale="log", ylim=(0, None), ylabel="mean regret / Lai–Robbins line")
        ratios.get_legend().remove()
    return figure


if __name__ == "__main__":
    main(__file__, __doc__, compute, draw)
