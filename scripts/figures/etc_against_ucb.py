"""Two Gaussian arms: explore-then-commit's 4/Δ against UCB's 2/Δ, up to a horizon of 10¹⁸."""

import numpy as np
import xarray
from figure_script import Data, log_spaced, main, panels
from matplotlib.figure import Figure

import jaxbandit as jb

GAP = 0.5
PROBLEM = jb.theory.two_gaussians(GAP)
UNKNOWN_GAP = {"adaptive ETC": jb.AdaptiveETC(), "UCB": jb.UCB(), "UCB*": jb.KLUCB(level="star")}


def tuned_etc(horizon: int) -> jb.ExploreThenCommit:
    return jb.ExploreThenCommit(jb.theory.tuned_etc_length(PROBLEM, horizon=horizon))


def compute(quick: bool) -> Data:
    decades, runs = (6, 4000) if quick else (18, 8000)
    horizons = log_spaced(2, decades, per_decade=1)[::2]
    lengths = jb.theory.tuned_etc_length(PROBLEM, horizon=horizons)
    exact = np.asarray(jb.theory.etc_regret(PROBLEM, pulls_per_arm=lengths, horizon=horizons))
    # These policies settle on the wrong arm with a chance of order 1/T, at a cost of TΔ. Plain runs
    # would miss that. Short horizons leap too, so that each policy compiles once.
    options = {"horizon": horizons, "rare": True, "leap": True}
    return {
        "exact": xarray.Dataset(
            {"mean_regret": ("horizon", exact), "stderr": ("horizon", 0 * exact)},
            coords={"horizon": horizons},
        ),
        "tuned": jb.sweep(PROBLEM, {"ETC": tuned_etc}, runs=runs, **options),
        "unknown_gap": jb.sweep(PROBLEM, UNKNOWN_GAP, runs=runs // 2, **options),
    }


def draw(data: Data) -> Figure:
    figure, (curves, constants) = panels(
        f"Unit Gaussian arms, Δ = {GAP}", "Regret in units of log(T)/Δ"
    )
    exact = data["exact"].expand_dims(policy=["tuned ETC, exact"])
    parts = (exact, data["unknown_gap"][["mean_regret", "stderr"]].reset_coords(drop=True))
    regret = xarray.concat(parts, "policy")
    limits = jb.theory.two_gaussian_constants(PROBLEM)
    lines = {
        "4 log(T)/Δ": lambda horizon: limits.best_etc * np.log(horizon),
        "2 log(T)/Δ": lambda horizon: limits.best_policy * np.log(horizon),
    }
    tuned = data["tuned"].squeeze("policy")
    style = {"fmt": "x", "color": "black", "zorder": 3, "label": "tuned ETC, by jb.rare"}
    curves.errorbar(tuned.horizon, tuned.mean_regret, 2 * tuned.stderr, **style)
    jb.plots.regret_curves(regret, bounds=lines, ax=curves)
    curves.set(xscale="log", ylim=(0, None))
    units = GAP / np.log(regret.horizon)
    asymptotes = {"4": GAP * limits.best_etc, "2": GAP * limits.best_policy}
    jb.plots.regret_curves(regret * units, bounds=asymptotes, ax=constants)
    constants.set(xscale="log", ylim=(0, 4.4), ylabel="Δ × mean regret / log T")
    constants.get_legend().remove()
    return figure


if __name__ == "__main__":
    main(__file__, __doc__, compute, draw)
