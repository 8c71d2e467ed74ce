"""How does optimal identification followed by commitment compare with the best regret policy?

The ratio ρ of their constants over many instances, and its extremes by gradient ascent.
"""

import itertools

import jax
import numpy as np
import optax
import xarray
from figure_script import Data, main, panels
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jaxbandit as jb
from jaxbandit.plots.drawing import COLOURS

FAMILIES = {"Gaussian": jb.Gaussian, "Bernoulli": jb.Bernoulli}
# The means stay in a box, and the best stays apart: ρ is not defined at a tie.
LOWEST, HIGHEST, LEAST_GAP = 0.01, 0.99, 0.01
STARTS = 32


def means_at(point: jax.Array) -> jax.Array:
    """Maps the unit cube onto the instances in the box whose first arm is the best."""
    room = (HIGHEST - LOWEST - LEAST_GAP) * point[..., :1]
    shares = point.at[..., 0].set(1)
    return LOWEST + room * shares + LEAST_GAP * (np.arange(point.shape[-1]) == 0)


def explore(family: type[jb.Family], arms: int, samples: int, steps: int) -> xarray.Dataset:
    """ρ at random points, and where descent and ascent lead from the most extreme of them."""

    def ratio(points: jax.Array) -> jax.Array:
        return jb.theory.commitment_ratio(family(means_at(points)))

    points = jax.random.uniform(jax.random.key(arms), (samples, arms))
    sampled = np.asarray(jax.jit(ratio)(points))
    order = np.argsort(sampled)
    starts = points[np.stack([order[:STARTS], order[-STARTS:]])]
    signs = np.array([[1], [-1]])
    optimiser = optax.adam(optax.cosine_decay_schedule(0.03, steps))

    def step(carry: tuple, _: None) -> tuple:
        points, state = carry
        values, pullback = jax.vjp(ratio, points)
        (gradient,) = pullback(signs * jax.numpy.ones_like(values))
        updates, state = optimiser.update(gradient, state)
        moved = optax.projections.projection_box(points + updates, 0, 1)
        return (moved, state), (values, means_at(points))

    _, history = jax.lax.scan(step, (starts, optimiser.init(starts)), length=steps)
    values, means = (np.asarray(x[-1]) for x in history)
    winners = ([0, 1], np.argmin(signs * values, axis=1))
    return xarray.Dataset(
        {
            "sampled": ("sample", sampled),
            "sampled_means": (("sample", "arm"), np.asarray(means_at(points))),
            "extreme": ("end", values[winners]),
            "extreme_means": (("end", "arm"), means[winners]),
        },
        coords={"end": ["least", "greatest"]},
        attrs={"family": family.__name__},
    )


def compute(quick: bool) -> Data:
    arm_counts, samples, steps = ([3], 200, 60) if quick else ([2, 3, 5, 10], 5000, 300)
    return {
        f"{name}_{arms}_arms": explore(family, arms, samples, steps)
        for (name, family), arms in itertools.product(FAMILIES.items(), arm_counts)
    }


def draw_ratios(ax: Axes, found: list[xarray.Dataset]) -> None:
    places = np.arange(len(found))
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, found[0].sizes["sample"])
    for place, part in zip(places, found):
        label = "" if place else "random instances"
        ax.plot(
            place + jitter, part.sampled, ".", ms=1, color=COLOURS[5], label=label, rasterized=True
        )
    least, greatest = np.array([part.extreme for part in found]).T
    ax.plot(places, greatest, "v", color=COLOURS[1], label="greatest, by ascent")
    ax.plot(places, least, "^", color=COLOURS[8], label="least, by descent")
    ax.axhline(1, color="black", linestyle=":", linewidth=1)
    ax.set_xticks(places, [str(part.sizes["arm"]) for part in found])
    ax.set(xlabel="arms", ylabel="ρ", ylim=(0.9, None))
    ax.legend(fontsize="small", edgecolor="none")


def draw(data: Data) -> Figure:
    figure, axes = panels(*(f"ρ on {name} arms" for name in FAMILIES))
    for ax, name in zip(axes, FAMILIES):
        draw_ratios(ax, [part for key, part in data.items() if key.startswith(name)])
    return figure


if __name__ == "__main__":
    main(__file__, __doc__, compute, draw)
