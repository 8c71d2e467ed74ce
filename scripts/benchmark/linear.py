"""Linear arms: the policies beside the plain JAX program, Track-and-Stop, and the solver of T*."""

import functools
import runpy

import baselines
import numpy as np
from jobs import YARDSTICKS
from timing import best_rates, rate

import jaxbandit as jb

TEXTBOOK = runpy.run_path(str(YARDSTICKS / "textbook_linear.py"))
POLICIES = {"LinUCB": (jb.LinUCB(), "lin_ucb"), "Thompson": (jb.LinearThompson(), "thompson")}
# Arms, dimensions, runs and rounds.
SIZES = [(20, 5, 1024, 10_000), (1000, 50, 8, 10_000)]
QUICK_SIZES = [(20, 5, 64, 200)]


def random_arms(*shape: int) -> jb.Linear:
    """θ and each arm have a norm near 0.75."""
    *batch, arms, dimensions = shape
    points = np.random.default_rng(0).normal(size=(*batch, arms + 1, dimensions))
    points = np.float32(points * 0.75 / dimensions**0.5)
    return jb.Linear(points[..., :-1, :], points[..., -1, :], sigma=0.5)


def measure(quick: bool) -> dict[str, float]:
    found = {
        f"K = {size[0]}, d = {size[1]}: {label}": value
        for size in (QUICK_SIZES if quick else SIZES)
        for label, value in _regret(*size, quick).items()
    }
    return found | _identification(quick)


def _regret(arms: int, dimensions: int, runs: int, horizon: int, quick: bool) -> dict[str, float]:
    problem, rates = random_arms(arms, dimensions), {}

    def regret(policy: jb.Policy) -> object:
        return jb.simulate(problem, policy, horizon=horizon, runs=runs, progress=False).regret

    for name, (policy, index) in POLICIES.items():
        plain = TEXTBOOK["simulator"](TEXTBOOK[index], runs, horizon)
        plain = functools.partial(plain, problem.features, problem.theta, problem.sigma)
        rates[f"{name}, jaxbandit"] = rate(runs * horizon, functools.partial(regret, policy))
        rates[f"{name}, textbook"] = rate(runs * horizon, plain)
    found = best_rates(rates, quick, turns=3)
    return baselines.labelled(found) | baselines.over(found, ("jaxbandit", "textbook"))


def _identification(quick: bool) -> dict[str, float]:
    count = 16 if quick else 1024
    problem, batch = random_arms(20, 5), random_arms(count, 20, 5)

    def stopping_times() -> np.ndarray:
        options = {"delta": 0.05, "runs": count, "progress": False}
        return np.asarray(jb.identify(problem, jb.TrackAndStop(), **options).stopping_time)

    rates = {
        "Track-and-Stop, rounds a second": rate(float(stopping_times().sum()), stopping_times),
        "solves of T* a second": rate(count, lambda: jb.characteristic_time(batch)),
    }
    return {f"K = 20, d = 5: {label}": x for label, x in best_rates(rates, quick, turns=3).items()}
