"""Each threshold's true error against δ, beside the samples that its caution costs."""

import xarray
from figure_script import Data, main, panels
from matplotlib.figure import Figure

import jaxbandit as jb

# On two arms of equal σ, round robin is the optimal sampling rule, so only the thresholds differ.
PROBLEM = jb.Gaussian([0, -1])
THRESHOLDS = ["heuristic", "informational", "gaussian", "mixture"]
RISKS = [1e-1, 1e-3, 1e-6, 1e-12, 1e-20, 1e-30]


def compute(quick: bool) -> Data:
    names, risks = (THRESHOLDS[-1:], RISKS[:2]) if quick else (THRESHOLDS, RISKS)
    errors, times = [], []
    for name in names:
        strategy = jb.UniformSampling(threshold=name)
        error = jb.rare.error_probability(PROBLEM, strategy, delta=risks, runs=50_000)
        errors.append(error.to_xarray())
        plain = jb.identify(PROBLEM, strategy, delta=risks, runs=2000)
        times.append(plain.to_xarray().drop_dims("run"))
    return {
        group: xarray.concat(parts, "policy").assign_coords(policy=names)
        for group, parts in {"errors": errors, "times": times}.items()
    }


def draw(data: Data) -> Figure:
    figure, (errors, times) = panels(
        "The true error of round robin on Gaussian (0, −1)", "The samples that it takes"
    )
    jb.plots.error_against_risk(data["errors"], ax=errors)
    jb.plots.stopping_against_risk(data["times"], ax=times)
    return figure


if __name__ == "__main__":
    main(__file__, __doc__, compute, draw)
