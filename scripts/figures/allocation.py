"""How KL-UCB and Track-and-Stop allocate their pulls on one instance."""

import numpy as np
import xarray
from figure_script import Data, log_spaced, main, panels
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jaxbandit as jb
from jaxbandit.plots import drawing

PROBLEM = jb.Bernoulli([0.6, 0.5, 0.45, 0.35])
RISKS = [1e-1, 1e-2, 1e-4, 1e-8, 1e-12, 1e-16, 1e-20, 1e-25, 1e-30]
SHOWN_RISK = 1e-4


def pulls_of(run: jb.Observation) -> object:
    return run.pulls


def compute(quick: bool) -> Data:
    decades, runs = (4, 64) if quick else (6, 1000)
    tracking = jb.identify(PROBLEM, jb.TrackAndStop(), delta=RISKS, runs=runs).to_xarray()
    budget = round(tracking.mean_stopping_time.sel(delta=SHOWN_RISK).item())
    rounds = log_spaced(1, decades, per_decade=4)
    # The two calls have one shape, so they share a compilation.
    options = {"runs": runs, "observe": pulls_of}
    same_budget = jb.simulate(PROBLEM, jb.KLUCB(), horizon=budget, record=len(rounds), **options)
    long = jb.simulate(PROBLEM, jb.KLUCB(), horizon=10**decades, record=rounds, **options)
    growth = xarray.Dataset(
        {
            "mean_pulls": (("time", "arm"), np.mean(np.asarray(long.observed), axis=0)),
            "lai_robbins_pulls": ("arm", np.asarray(jb.theory.lai_robbins_pulls(PROBLEM))),
        },
        coords={"time": rounds},
    )
    return {
        "track_and_stop": tracking.assign(weights=("arm", np.asarray(jb.optimal_weights(PROBLEM)))),
        "kl_ucb": same_budget.to_xarray(),
        "kl_ucb_growth": growth,
    }


def draw_by_arm(ax: Axes, x: np.ndarray, measured: np.ndarray, limits: np.ndarray) -> None:
    """Each arm's measured curve, and its limit as a dashed line of the same colour."""
    for arm, (curve, limit) in enumerate(zip(measured.T, limits.T)):
        colour, label = drawing.COLOURS[arm], f"arm {arm}" if np.isfinite(curve).any() else ""
        ax.plot(x, curve, marker=drawing.marker(arm), markersize=4, color=colour, label=label)
        ax.plot(x, limit, "--", linewidth=1, color=colour)
    ax.legend(fontsize="small", edgecolor="none")


def draw(data: Data) -> Figure:
    tracking, growth = data["track_and_stop"], data["kl_ucb_growth"]
    budget = data["kl_ucb"].time[-1].item()
    figure, (shares, intervals, regret_limit, stopping_limit) = panels(
        "Shares of the pulls",
        "One run's confidence intervals, at level log T",
        "KL-UCB's pulls, and log t / d(µ, µ*) dashed",
        "Track-and-Stop's shares, and w* dashed",
    )
    pair = {
        f"KL-UCB, T = {budget:,}": data["kl_ucb"],
        f"Track-and-Stop, δ = {SHOWN_RISK:g}": tracking.sel(delta=SHOWN_RISK),
    }
    jb.plots.pull_shares(pair, ax=shares)
    jb.plots.confidence_intervals(pair, level=np.log(budget), ax=intervals)

    rounds = growth.time.to_numpy()
    limits = np.outer(np.log(rounds), growth.lai_robbins_pulls)
    worse = limits > 0
    pulls = np.where(worse, growth.mean_pulls, np.nan)
    draw_by_arm(regret_limit, rounds, pulls, np.where(worse, limits, np.nan))
    regret_limit.set(xscale="log", xlabel="round", ylabel="mean pulls")

    pulls = tracking.pulls.mean("run")
    measured = (pulls / pulls.sum("arm")).to_numpy()
    weights = np.broadcast_to(tracking.weights, measured.shape)
    draw_by_arm(stopping_limit, -np.log(tracking.delta), measured, weights)
    stopping_limit.set(xlabel="log(1/δ) (nats)", ylabel="share of pulls", ylim=(0, None))
    return figure


if __name__ == "__main__":
    main(__file__, __doc__, compute, draw)
