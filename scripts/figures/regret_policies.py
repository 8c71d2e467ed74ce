"""Six policies against the Lai–Robbins line, on ten Bernoulli arms and up to 10¹⁸ rounds."""

import numpy as np
from figure_script import Data, by_policy, log_spaced, main, panels
from matplotlib.figure import Figure

import jaxbandit as jb

PROBLEM = jb.Bernoulli([0.1, 0.05, 0.05, 0.05, 0.02, 0.02, 0.02, 0.01, 0.01, 0.01])
# With their runs, of which those of UCB take the longest.
POLICIES = {
    "uniform": (jb.Uniform(), 4000),
    "greedy": (jb.Greedy(), 4000),
    "ETC, 200 pulls per arm": (jb.ExploreThenCommit(200), 4000),
    "UCB": (jb.UCB(), 128),
    "KL-UCB": (jb.KLUCB(), 512),
    "Thompson": (jb.Thompson(), 512),
}


def compute(quick: bool) -> Data:
    decades, fewer = (8, 16) if quick else (18, 1)
    rounds = log_spaced(1, decades, per_decade=4)
    results = {
        label: jb.simulate(PROBLEM, policy, horizon=10**decades, runs=runs // fewer, record=rounds)
        for label, (policy, runs) in POLICIES.items()
    }
    return {"regret": by_policy(results).assign(lai_robbins=float(jb.lai_robbins(PROBLEM)))}


def draw(data: Data) -> Figure:
    figure, (whole, close) = panels("Linear and logarithmic regret", "Close to the line")
    for ax in (whole, close):
        jb.plots.regret_curves(data["regret"], lai_robbins=True, ax=ax)
        ax.set_xscale("log")
    whole.set(yscale="log", ylim=(0.3, 1e8))
    whole.get_legend().set_loc("upper right")
    line_end = data["regret"].lai_robbins * np.log(data["regret"].time[-1])
    close.set_ylim(0, 1.2 * float(line_end))
    close.get_legend().remove()
    return figure


if __name__ == "__main__":
    main(__file__, __doc__, compute, draw)
