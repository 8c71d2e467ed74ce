"""What histograms cost in a round, what they save, and what the further baselines cost."""

import functools
import warnings

import numpy as np
from timing import best_rates, rate

import jaxbandit as jb

BINS = (2, 4, 8, 16, 32, 64)


def measure(quick: bool) -> dict[str, float]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* reached max_rounds")
        costs = _costs(quick)
    return costs | _savings(quick)


def _costs(quick: bool) -> dict[str, float]:
    runs, horizon = (64, 200) if quick else (256, 10_000)
    options = {"runs": runs, "engine": "fused", "progress": False}

    def regret(problem: jb.Family, policy: jb.Policy) -> object:
        return jb.simulate(problem, policy, horizon=horizon, **options).regret

    def long_regret(problem: jb.Family, policy: jb.Policy) -> object:
        return jb.simulate(problem, policy, horizon=100 * horizon, **options | {"runs": 32}).regret

    def search(problem: jb.Family, strategy: jb.Strategy) -> object:
        # No run stops this soon, so all play as many rounds.
        return jb.identify(problem, strategy, delta=1e-30, max_rounds=horizon // 4, **options).pulls

    def over_first(play: object, problem: jb.Family, policies: list) -> list[float]:
        calls = {x: rate(1, functools.partial(play, problem, x)) for x in policies}
        first, *others = best_rates(calls, quick, turns=3).values()
        return [first / speed for speed in others]

    figures = {}
    for arms in (3,) if quick else (3, 10):
        data = _revenue(np.linspace(0.3, 0.2, arms))
        for kind in (jb.IMED, jb.KLUCB, jb.Thompson, jb.TrackAndStop):
            policies = [kind(family=jb.Bounded(*data.data_range, bins)) for bins in (2, 16)]
            (cost,) = over_first(search if kind is jb.TrackAndStop else regret, data, policies)
            figures[f"{kind.__name__} on {arms} arms, a round with 16 bins over 2"] = cost
        policies = [jb.IMED(family=jb.Bounded(*data.data_range, bins)) for bins in (2, 16)]
        (cost,) = over_first(long_regret, data, policies)
        figures[f"IMED on {arms} arms, the same at 100 times the horizon"] = cost
    coins = jb.Bernoulli([0.1, 0.05, 0.05, 0.05, 0.02, 0.02, 0.02, 0.01, 0.01, 0.01])
    baselines = [jb.BayesUCB(), jb.InformationDirected(), jb.Restarted(jb.KLUCB())]
    for policy, cost in zip(baselines, over_first(regret, coins, [jb.KLUCB(), *baselines])):
        figures[f"{type(policy).__name__}'s cost, over KL-UCB's"] = cost
    return figures


def _savings(quick: bool) -> dict[str, float]:
    rng, figures = np.random.default_rng(0), {}
    data = {
        "revenue": _revenue([0.3, 0.2, 0.15]),
        "durations": jb.Empirical([rng.gamma(2, scale, 5000) for scale in (1.2, 1, 0.9)]),
        "scores": jb.Empirical([rng.normal(mean, 1, 5000) for mean in (0.3, 0.1, 0)]),
    }
    options = {"runs": 16 if quick else 256, "progress": False}
    for name, arms in data.items():
        found = {}
        for bins in (2, 16) if quick else BINS:
            family = jb.Bounded(*arms.data_range, bins)
            search = jb.identify(arms, jb.TrackAndStop(family=family), delta=0.05, **options)
            played = jb.simulate(
                arms, jb.Thompson(family=family), horizon=10_000, record=1, **options
            )
            found[bins] = np.array([search.mean_stopping_time, played.mean_regret[-1]])
        for place, what in enumerate(("Track-and-Stop's rounds", "Thompson's regret")):
            for bins in list(found)[1:]:
                ratio = found[bins][place] / found[2][place]
                figures[f"{name}: {what} with {bins} bins over 2"] = float(ratio)
    return figures


def _revenue(buyers: list[float]) -> jb.Empirical:
    """Of 5,000 visitors, these shares spend a log-normal amount."""
    rng = np.random.default_rng(0)
    return jb.Empirical([(rng.random(5000) < x) * rng.lognormal(0, 1, 5000) for x in buyers])
