"""Linear arms: optimism against the Graves–Lai constant, and what features save Track-and-Stop."""

import numpy as np
from figure_script import Data, log_spaced, main, panels
from matplotlib.figure import Figure

import jaxbandit as jb

EPSILON, ALPHA, DELTA = 0.005, 0.5, 0.05
TRAP = jb.Linear([[1, 0], [0, 1], [1 - EPSILON, 8 * ALPHA * EPSILON]], theta=[1, 0])
INDEPENDENT = jb.Gaussian(sigma=1)
# The family that each assumes.
STRATEGIES = {"with the features": None, "without them": INDEPENDENT}


def close_arms(angle: float) -> jb.Linear:
    return jb.Linear([[1, 0], [0, 1], [np.cos(angle), np.sin(angle)]], theta=[2, 0])


def compute(quick: bool) -> Data:
    decades, runs, least = (6, 32, 0.3) if quick else (7, 256, 0.1)
    policies = {"LinUCB": jb.LinUCB(), "linear Thompson": jb.LinearThompson()}
    regret = jb.sweep(TRAP, policies, horizon=log_spaced(3, decades, 2), runs=runs)
    constants = {
        "graves_lai": float(jb.lai_robbins(TRAP)),
        "lai_robbins": float(jb.lai_robbins(TRAP, family=INDEPENDENT)),
    }
    angles = np.geomspace(least, 0.8, 7)
    strategies = {name: jb.TrackAndStop(family=family) for name, family in STRATEGIES.items()}
    options = {"delta": DELTA, "runs": runs, "max_rounds": 10**8}
    stopping = jb.sweep(close_arms, strategies, grid={"angle": angles}, **options)
    bounds = [
        [jb.theory.sample_complexity(close_arms(x), DELTA, family=family) for x in angles]
        for family in STRATEGIES.values()
    ]
    stopping = stopping.assign(lower_bound=(("policy", "angle"), np.array(bounds)))
    return {"regret": regret.assign(constants), "stopping": stopping}


def draw(data: Data) -> Figure:
    figure, (left, right) = panels(
        f"Regret on e₁, e₂ and (1 − ε, {8 * ALPHA:g}ε), with ε = {EPSILON}",
        f"Track-and-Stop on e₁, e₂ and (cos ω, sin ω), at δ = {DELTA}",
    )
    regret, stopping = data["regret"], data["stopping"]
    constants = {"Graves–Lai": regret.graves_lai.item(), "Lai–Robbins": regret.lai_robbins.item()}
    lines = {
        f"{name}, {c:.0f} log T": lambda t, c=c: c * np.log(t) for name, c in constants.items()
    }
    jb.plots.regret_curves(regret, bounds=lines, ax=left)
    left.set(xscale="log", yscale="log")
    bounds = {
        f"lower bound {name}": lambda _, name=name: stopping.lower_bound.sel(policy=name).values
        for name in STRATEGIES
    }
    jb.plots.stopping_against_gap(stopping, axis="angle", bounds=bounds, ax=right)
    right.set(xscale="log", yscale="log", xlabel="angle ω (radians)")
    right.xaxis.set_major_formatter("{x:g}")
    right.xaxis.set_minor_formatter("{x:g}")
    return figure


if __name__ == "__main__":
    main(__file__, __doc__, compute, draw)
