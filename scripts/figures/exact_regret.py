"""Exact regret over the square of two Bernoulli means, with each policy's hardest instance."""

import numpy as np
import xarray
from figure_script import Data, main, panels
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

import jaxbandit as jb

POLICIES = {
    "UCB": jb.UCB(),
    "KL-UCB": jb.KLUCB(),
    "Thompson": jb.Thompson(),
    "MOSS": jb.MOSS(),
    "ε-greedy, ε = 0.1": jb.EpsilonGreedy(),
    "greedy": jb.Greedy(),
}


def compute(quick: bool) -> Data:
    horizon, points, names = (20, 21, [*POLICIES][:2]) if quick else (100, 101, [*POLICIES])
    means = np.linspace(0, 1, points)
    square = np.stack(np.meshgrid(means, means, indexing="ij"), -1)
    regrets, hardest = [], []
    for name in names:
        regrets.append(jb.exact.regret(jb.Bernoulli(square), POLICIES[name], horizon=horizon))
        # A climb from the grid's worst point, within its neighbours. The square is symmetric.
        worst = -np.sort(-square.reshape(-1, 2)[regrets[-1].argmax()])
        lower, upper = np.clip([worst - means[1], worst + means[1]], 0, 1)
        search = {"lower": lower, "upper": upper, "starts": 1, "steps": 60, "progress": False}
        hardest.append(
            jb.hardest_instance(jb.Bernoulli, POLICIES[name], horizon=horizon, exact=True, **search)
        )
    variables = {
        "regret": (("policy", "first", "second"), regrets),
        "hardest_means": (("policy", "arm"), [found.problem.means for found in hardest]),
        "hardest_regret": ("policy", [found.value for found in hardest]),
    }
    coords = {"policy": names, "first": means, "second": means, "horizon": horizon}
    return {"square": xarray.Dataset(variables, coords)}


def draw(data: Data) -> Figure:
    found = data["square"]
    figure, axes = panels(*found.policy.values)
    levels = MaxNLocator(16).tick_values(0, found.regret.max())
    for ax, name in zip(axes, found.policy.values):
        own = found.sel(policy=name)
        colours = ax.contourf(own["first"], own["second"], own.regret.T, levels)
        first, second = own.hardest_means.values
        label = f"hardest: {own.hardest_regret:.2f} at ({first:.2f}, {second:.2f})"
        look = {"mfc": "white", "mec": "black", "ms": 12, "clip_on": False}
        ax.plot([first, second], [second, first], "*", label=label, **look)
        ax.set(xlabel="the first arm's mean", ylabel="the second arm's mean", aspect="equal")
        ax.legend(loc="upper right", fontsize="small")
    figure.colorbar(colours, ax=axes, shrink=0.5, label=f"regret in {found.horizon.item()} rounds")
    return figure


if __name__ == "__main__":
    main(__file__, __doc__, compute, draw)
