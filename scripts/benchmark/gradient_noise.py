"""How many runs give a gradient in the means with a standard error of 5%."""

import functools
from collections.abc import Callable

import jax
from jobs import TEN_ARMS

import jaxbandit as jb

# The expectation, the problem, and the arms to report.
CASES = {
    "UCB, Bernoulli (0.2, 0.7), horizon 100": (
        functools.partial(jb.expected_regret, policy=jb.UCB(), horizon=100),
        jb.Bernoulli([0.2, 0.7]),
        (1,),
    ),
    "UCB, Gaussian (0, −0.5), horizon 10,000": (
        functools.partial(jb.expected_regret, policy=jb.UCB(), horizon=10_000),
        jb.Gaussian([0, -0.5]),
        (0,),
    ),
    "UCB, Gaussian (0, −0.5), horizon 10¹⁸": (
        functools.partial(jb.expected_regret, policy=jb.UCB(), horizon=10**18),
        jb.Gaussian([0, -0.5]),
        (0,),
    ),
    "KL-UCB, ten arms, horizon 10,000": (
        functools.partial(jb.expected_regret, policy=jb.KLUCB(), horizon=10_000),
        TEN_ARMS,
        (0, 1),
    ),
    "stopping time, Gaussian (0, −0.5)": (
        functools.partial(jb.expected_stopping_time, strategy=jb.TrackAndStop(), delta=0.01),
        jb.Gaussian([0, -0.5]),
        (0,),
    ),
}


def measure(quick: bool) -> dict[str, float]:
    figures = {}
    for name, (expected, problem, arms) in list(CASES.items())[: 1 if quick else None]:
        # Differences cost two simulations for each arm, and need far fewer runs.
        for method, runs in (("score", 16 if quick else 256), ("differences", 16)):
            options = {"runs": runs, "method": method, "progress": False}
            mean = _of_the_means(functools.partial(expected, **options), problem)
            repeats = 8 if quick else 256
            found = jax.device_get(jb.estimate_gradient(mean, problem.means, repeats=repeats))
            needed = runs * repeats * (found.stderr / found.gradient / 0.05) ** 2
            for arm in arms:
                figures[f"{name}, arm {arm}, {method}: gradient"] = float(found.gradient[arm])
                figures[f"{name}, arm {arm}, {method}: runs"] = float(needed[arm])
    return figures


def _of_the_means(expected: Callable, problem: jb.Family) -> Callable:
    return lambda means, seed: expected(problem.replace(means=means), seed=seed)
