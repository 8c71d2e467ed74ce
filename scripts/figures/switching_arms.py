"""Policies that remember, forget or assume nothing, on three arms of which one switches twice."""

import numpy as np
import xarray
from figure_script import Data, by_policy, main, panels
from matplotlib.figure import Figure

import jaxbandit as jb
from jaxbandit.plots import drawing

MEANS = np.array([[0.5, 0.3, 0.4], [0.5, 0.3, 0.8], [0.5, 0.3, 0.2]])
STARTS, HORIZON = [0, 600, 1200], 2000
PROBLEM = jb.Piecewise(jb.Bernoulli(MEANS), starts=STARTS)
POLICIES = {
    "UCB": jb.UCB(),
    "Thompson": jb.Thompson(),
    "UCB, window 300": jb.SlidingWindow(jb.UCB(), window=300),
    "Thompson, discount 0.995": jb.Discounted(jb.Thompson(), discount=0.995),
    "Tsallis-INF": jb.TsallisINF(),
}


def compute(quick: bool) -> Data:
    memories, runs = ([300], 64) if quick else ([10, 20, 40, 80, 150, 300, 600, 1200, 2000], 1000)

    def play(policy: jb.Policy) -> jb.RegretResult:
        return jb.simulate(PROBLEM, policy, horizon=HORIZON, runs=runs)

    def by_memory(policies: list[jb.Policy]) -> xarray.Dataset:
        results = {memory: play(policy) for memory, policy in zip(memories, policies)}
        return by_policy(results).isel(time=-1).rename(policy="memory")

    results = {label: play(policy) for label, policy in POLICIES.items()}
    fixed = {label: result.against_best_fixed_arm() for label, result in results.items()}
    return {
        "dynamic": by_policy(results),
        "fixed_arm": by_policy(fixed),
        "window": by_memory([jb.SlidingWindow(jb.UCB(), window=rounds) for rounds in memories]),
        "discount": by_memory([jb.Discounted(jb.UCB(), 1 - 1 / rounds) for rounds in memories]),
    }


def draw(data: Data) -> Figure:
    figure, (means, dynamic, fixed, memory) = panels(
        "The arms' means",
        "Regret against each round's best arm",
        "Regret against the best fixed arm so far",
        "How much UCB should remember",
    )
    for arm, levels in enumerate(MEANS.T):
        look = {"color": "black", "linestyle": drawing.dashes(arm), "linewidth": 1.5}
        means.stairs(levels, [*STARTS, HORIZON], baseline=None, label=f"arm {arm}", **look)
    means.set(xlabel="round", ylabel="mean reward", ylim=(0, 1))
    means.legend(fontsize="small", edgecolor="none")
    for ax, name in ((dynamic, "dynamic"), (fixed, "fixed_arm")):
        jb.plots.regret_curves(data[name], ax=ax)
        for start in STARTS[1:]:
            ax.axvline(start, color="0.85", linewidth=1, zorder=0)
    fixed.get_legend().remove()
    forgetting = {"sliding window": data["window"], "discount γ": data["discount"]}
    plain = {"no forgetting": data["dynamic"].mean_regret.sel(policy="UCB")[-1].item()}
    memory.set_prop_cycle(color=[drawing.COLOURS[2], drawing.COLOURS[6]])
    jb.plots.regret_against_gap(forgetting, axis="memory", bounds=plain, ax=memory)
    memory.set(xlabel="the window, or 1/(1 − γ) (rounds)", ylim=(0, None))
    return figure


if __name__ == "__main__":
    main(__file__, __doc__, compute, draw)
