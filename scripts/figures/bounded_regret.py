"""Bounded regret (Bubeck, Perchet and Rigollet, 2013) on two unit Gaussian arms.

Regret up to 10¹⁸ rounds and against Δ and ε with Theorems 1 to 3, the price of a misjudged Δ or µ*,
and the instances of Theorems 5, 6 and 8.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray
from figure_script import Data, by_policy, log_spaced, main, panels
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jaxbandit as jb
from jaxbandit import theory
from jaxbandit.plots import drawing

GAP = 0.5
PROBLEM = theory.two_gaussians(GAP)
# Every experiment has this many cells, so that each policy compiles once.
CELLS = 8
GAPS = np.geomspace(0.1, 1, CELLS)

KNOWN_GAP = jb.KnownGap(best_mean=0.0, gap=GAP)
ONLY_MEAN = jb.Potential(best_mean=0.0, epsilon=0.0)
UCB = jb.UCB(sigma=1.0)

# A policy keeps its colour in every panel, and an upper bound has that of its policy.
COLOURS = dict(zip(["known gap", "square", "log", "UCB", "ε = 0"], drawing.COLOURS))


def potentials(epsilon: Any) -> dict[str, jb.Policy]:
    return {
        f"{name} potential": jb.Potential(best_mean=0.0, epsilon=epsilon, potential=name)
        for name in ("square", "log")
    }


def compute(quick: bool) -> Data:
    decades, runs = (3, 16) if quick else (4, 1000)
    horizon = 2 * 10**decades
    rounds = 2 * log_spaced(0, decades, per_decade=4)

    def play(problem: jb.Family, policy: jb.Policy, share: int = 1) -> jb.RegretResult:
        """Fewer instances each get the runs of a `share` of the cells."""
        options = {"horizon": horizon, "record": rounds, "common_noise": True}
        return jb.simulate(problem, policy, runs=share * runs, **options)

    def along(axis: str, values: Any, problem: jb.Family, policies: dict) -> xarray.Dataset:
        results = {label: play(problem, policy) for label, policy in policies.items()}
        return by_policy(results).rename(batch_0=axis).assign_coords({axis: values})

    def with_all_runs(problem: jb.Family, policies: dict) -> xarray.Dataset:
        share = CELLS // int(np.prod(problem.batch_shape))
        return by_policy({name: play(problem, policy, share) for name, policy in policies.items()})

    epsilons = GAP * np.geomspace(0.01, 1, CELLS)
    believed_gaps = GAP * np.array([0.125, 0.25, 0.5, 1, 1.5, 2, 2.5, 4])
    believed_means = GAP * np.array([-1, -0.75, -0.5, -0.25, 0, 0.25, 0.5, 1])
    informed = {"known gap": KNOWN_GAP, **potentials(GAP), "square, ε = 0": ONLY_MEAN, "UCB": UCB}
    by_gap = {"known gap": jb.KnownGap(0.0, GAPS), **potentials(GAPS), "UCB": UCB}
    far = {"horizon": 10**18, "record": log_spaced(0, 18, per_decade=4), "runs": CELLS * runs}
    data = {
        "horizon": by_policy({n: jb.simulate(PROBLEM, x, **far) for n, x in informed.items()}),
        # Flat by a sample's luck, or flat with the rare runs too?
        "rare": jb.rare.mean_regret(PROBLEM, KNOWN_GAP, horizon=10**18, runs=8000).to_xarray(),
        "gap": along("gap", GAPS, theory.two_gaussians(GAPS), by_gap),
        "epsilon": along("epsilon", epsilons, PROBLEM, potentials(epsilons)),
        "believed_gap": along(
            "believed", believed_gaps, PROBLEM, {"known gap": jb.KnownGap(0.0, believed_gaps)}
        ),
        "believed_mean": along(
            "believed", believed_means, PROBLEM, {"known gap": jb.KnownGap(believed_means, GAP)}
        ),
        "theorem_5": with_all_runs(
            theory.mean_and_gap_instances(GAP), {"known gap": KNOWN_GAP, "UCB": UCB}
        ),
        "theorem_6": with_all_runs(
            theory.only_gap_instances(GAP), {"known gap, sure that µ* = 0": KNOWN_GAP, "UCB": UCB}
        ),
    }
    hard = theory.only_mean_instances(GAPS[1:])
    results = {"square, ε = 0": play(hard, ONLY_MEAN), "UCB": play(hard, UCB)}
    sides = [theory.only_mean_left_side(result) for result in results.values()]
    data["theorem_8"] = by_policy(results).assign(left_side=(("policy", "time"), np.array(sides)))
    return data


def worse_instance(pair: xarray.Dataset) -> xarray.Dataset:
    """The lower bounds hold on at least one instance of a pair."""
    return pair[["mean_regret", "stderr"]].isel(batch_0=pair.mean_regret.argmax("batch_0"))


def epsilon_bounds() -> dict[str, Callable]:
    theorems = {"Theorem 2": theory.potential_bound, "Theorem 3": theory.general_potential_bound}
    return {
        f"{theorem}, {name}": lambda x, bound=bound, name=name: bound(
            PROBLEM, epsilon=x, potential=name
        )
        for theorem, bound in theorems.items()
        for name in ("square", "log")
    }


def colour_of(label: str) -> str:
    return next(colour for word, colour in reversed(COLOURS.items()) if word in label)


def draw_policies(ax: Axes, plot: Callable, regret: xarray.Dataset, **options: Any) -> None:
    ax.set_prop_cycle(color=[colour_of(label) for label in regret.policy.values])
    plot(regret, ax=ax, **options)
    for line in (*ax.lines, *ax.get_legend().get_lines()):
        if line.get_label().startswith(("Theorem 1", "Theorem 2", "Theorem 3")):
            line.set_color(colour_of(line.get_label()))


def draw(data: Data) -> Figure:
    rounds = data["gap"].time.to_numpy()
    figure, axes = panels(
        f"Against the horizon, at Δ = {GAP}",
        f"Against Δ, at T = {rounds[-1]:,} and ε = Δ",
        f"Against ε, at T = {rounds[-1]:,} and Δ = {GAP}",
        f"Known gap, with Δ misjudged (it is {GAP})",
        "Known gap, with µ* misjudged (it is 0)",
        "Theorem 5's worse instance: µ* and Δ known",
        "Theorem 6's worse instance: only Δ known",
        "Theorem 8's instances: only µ* known",
    )
    by_time, by_gap, by_epsilon, wrong_gap, wrong_mean, fifth, sixth, eighth = axes
    in_time = {
        "Theorem 1, known gap": theory.known_gap_bound(PROBLEM),
        "Theorem 2, square": theory.potential_bound(PROBLEM, epsilon=GAP),
        "Theorem 2, ε = 0": lambda t: theory.potential_bound(PROBLEM, epsilon=0, horizon=t),
    }
    in_gap = {
        "Theorem 1, known gap": lambda gap: theory.known_gap_bound(theory.two_gaussians(gap)),
        "Theorem 2, square": lambda x: theory.potential_bound(theory.two_gaussians(x), epsilon=x),
    }
    curves, against = jb.plots.regret_curves, jb.plots.regret_against_gap
    # A regret of 0, as in the first round, has no place on a logarithmic axis.
    draw_policies(by_time, curves, data["horizon"].sel(time=slice(2, None)), bounds=in_time)
    draw_policies(by_gap, against, data["gap"], bounds=in_gap)
    draw_policies(by_epsilon, against, data["epsilon"], axis="epsilon", bounds=epsilon_bounds())
    for ax, name in ((wrong_gap, "believed_gap"), (wrong_mean, "believed_mean")):
        at_two_horizons = {f"T = {t:,}": data[name].sel(time=t) for t in rounds[[-5, -1]]}
        ax.set_prop_cycle(color=[drawing.COLOURS[5], COLOURS["known gap"]])
        against(at_two_horizons, axis="believed", ax=ax)
    lower = {"Theorem 5": lambda t: theory.mean_and_gap_lower_bound(GAP, horizon=t)}
    draw_policies(fifth, curves, worse_instance(data["theorem_5"]), bounds=lower)
    lower = {"Theorem 6": lambda t: theory.only_gap_lower_bound(GAP, horizon=t)}
    draw_policies(sixth, curves, worse_instance(data["theorem_6"]), bounds=lower)
    for number, side in enumerate(data["theorem_8"].left_side):
        look = {"marker": drawing.marker(number), "ms": 4, "linestyle": drawing.dashes(number)}
        eighth.plot(
            rounds, side, color=colour_of(side.policy.item()), label=side.policy.item(), **look
        )
    eighth.legend(fontsize="small", edgecolor="none")

    for ax in axes:
        ax.set(xscale="log", yscale="log")
    by_time.get_legend().set_loc("lower right")
    by_time.set_ylim(0.015, None)
    by_gap.get_legend().set_loc("lower left")
    by_gap.set_ylim(0.3, None)
    by_epsilon.get_legend().set_loc("lower left")
    by_epsilon.set(xlabel="ε", ylim=(0.1, None))
    wrong_gap.set_xlabel("the Δ that the policy is given")
    wrong_mean.set(xscale="linear", xlabel="the µ* that the policy is given")
    sixth.set(
        yscale="linear", ylim=(0, 1.5 * data["theorem_6"].mean_regret.sel(policy="UCB").max())
    )
    eighth.set(
        yscale="linear",
        xlabel="round",
        ylabel=r"largest of $R(\nu_0)$ and each $\Delta R(\nu_\Delta)$",
    )
    return figure


if __name__ == "__main__":
    main(__file__, __doc__, compute, draw)
