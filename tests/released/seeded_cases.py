"""Calls whose runs a seed fixes. Run as a script, this writes what they give to runs.json."""

import json
from functools import partial
from pathlib import Path

import jax
import numpy as np

import jaxbandit as jb

FILE = Path(__file__).with_name("runs.json")

COINS, NORMALS = jb.Bernoulli([0.3, 0.7, 0.5]), jb.Gaussian([-0.5, 0.0])
COUNTS, WAITS = jb.Poisson([1.0, 2.0]), jb.Exponential([1.0, 2.0])
DATA = jb.Empirical([[0, 0, 3, 1], [1, 2, 0]])
SWITCHING = jb.Piecewise(jb.Bernoulli([[0.3, 0.7], [0.7, 0.3]]), [0, 99])
SMALL = {"runs": 6, "seed": 3, "engine": "scan", "progress": False}


def regret(problem, policy, **options):
    out = jb.simulate(problem, policy, **SMALL | {"horizon": 300, "record": 2} | options)
    return [out.pulls, out.recommended, out.regret, out.means.sum(-1)]


def answers(problem, strategy, **options):
    goal = {} if "budget" in options else {"delta": 0.1}
    out = jb.identify(problem, strategy, **SMALL | goal | options)
    return [out.pulls, out.correct, out.stopping_time]


def gradient(family, policy, means, **options):
    mean = partial(jb.expected_regret, **{"horizon": 50, "runs": 512, "seed": 3} | options)
    return jax.value_and_grad(lambda means: mean(family(means), policy))(np.float32(means))


def rare_error():
    found = jb.rare.error_probability(NORMALS, jb.UniformSampling(), budget=400, runs=2000, seed=3)
    return [found.value, found.stderr]


REGRET = {
    "Uniform": (COINS, jb.Uniform()),
    "Greedy on data": (DATA, jb.Greedy()),
    "UCB": (NORMALS, jb.UCB()),
    "MOSS": (COINS, jb.MOSS()),
    "KLUCB": (COINS, jb.KLUCB()),
    "KLUCB+ on waits": (WAITS, jb.KLUCB(level="plus", c=3)),
    "KLUCB on 40 arms": (jb.Bernoulli(np.linspace(0.1, 0.9, 40)), jb.KLUCB()),
    "KLUCB, bounded": (DATA, jb.KLUCB(family=jb.Bounded(0, 3))),
    "IMED": (COUNTS, jb.IMED()),
    "Thompson": (COINS, jb.Thompson(alpha=2.0)),
    "Thompson, Gaussian": (NORMALS, jb.Thompson()),
    "Thompson, Poisson": (COUNTS, jb.Thompson()),
    "Thompson, exponential": (WAITS, jb.Thompson()),
    "Thompson, bounded": (DATA, jb.Thompson(family=jb.Bounded(0, 3))),
    "Thompson, unknown variance": (NORMALS, jb.Thompson(family=jb.UnknownVariance())),
    "EpsilonGreedy": (COINS, jb.EpsilonGreedy()),
    "Softmax": (COINS, jb.Softmax()),
    "ExploreThenCommit": (COINS, jb.ExploreThenCommit(10)),
    "AdaptiveETC": (NORMALS, jb.AdaptiveETC()),
    "SequentialETC": (NORMALS, jb.SequentialETC(0.5)),
    "IdentifyThenCommit": (NORMALS, jb.IdentifyThenCommit(delta=0.1)),
    "KnownGap": (NORMALS, jb.KnownGap(0.0, 0.5)),
    "Potential": (NORMALS, jb.Potential(0.0, 0.25)),
    "SlidingWindow": (COINS, jb.SlidingWindow(jb.UCB(), 40)),
    "Discounted": (SWITCHING, jb.Discounted(jb.UCB(), 0.9)),
    "Floor": (COINS, jb.Floor(jb.Thompson(), 0.1)),
    "Floor of Exp3": (COINS, jb.Floor(jb.Exp3(), 0.1)),
    "Exp3": (COINS, jb.Exp3()),
    "TsallisINF": (COINS, jb.TsallisINF()),
    "UCBV": (COINS, jb.UCBV()),
    "MultinomialThompson": (COINS, jb.MultinomialThompson(bins=3)),
}
OPTIONS = {
    "batches": (COINS, jb.Thompson(), {"feedback_every": 7}),
    "delay": (COINS, jb.SlidingWindow(jb.UCB(), 40), {"delay": 5}),
    "drawn delay": (COINS, jb.KLUCB(), {"delay": jb.Poisson([3.0]), "max_delay": 9}),
    "later runs": (jb.Bernoulli([[0.3, 0.7], [0.5, 0.4]]), jb.UCB(), {"first_run": 11}),
    "streaks": (COINS, jb.KLUCB(), {"horizon": 40_000, "engine": "fused"}),
    "commitment": (NORMALS, jb.AdaptiveETC(), {"horizon": 40_000, "engine": "fused"}),
}
IDENTIFICATION = {
    "TrackAndStop": (COINS, jb.TrackAndStop(), {}),
    "C-tracking": (NORMALS, jb.TrackAndStop(tracking="C"), {"delta": [0.1, 0.01]}),
    "two arms of three": (COINS, jb.TrackAndStop(), {"question": jb.TopArms(2)}),
    "unknown variance": (NORMALS, jb.TrackAndStop(family=jb.UnknownVariance()), {}),
    "BestChallenger": (COUNTS, jb.BestChallenger(), {"tolerance": 0.1}),
    "UniformSampling": (WAITS, jb.UniformSampling(), {"feedback_every": 5}),
    "TopTwo": (NORMALS, jb.TopTwo(variant="t3c"), {}),
    "KLLUCB": (COINS, jb.KLLUCB(), {}),
    "Racing": (NORMALS, jb.Racing(), {}),
    "SuccessiveRejects": (COINS, jb.SuccessiveRejects(), {"budget": 300}),
    "SequentialHalving": (COINS, jb.SequentialHalving(), {"budget": 300}),
    "UCBE": (COINS, jb.UCBE(2.0), {"budget": 300}),
}
CASES = {
    **{name: partial(regret, *case) for name, case in REGRET.items()},
    **{name: partial(regret, *case, **more) for name, (*case, more) in OPTIONS.items()},
    **{name: partial(answers, *case, **more) for name, (*case, more) in IDENTIFICATION.items()},
    "gradient": partial(gradient, jb.Bernoulli, jb.KLUCB(), [0.3, 0.6]),
    "gradient, replayed": partial(gradient, jb.Gaussian, jb.Softmax(0.5), [0.0, -0.5]),
    "rare error": rare_error,
}


def numbers(name):
    return [float(f"{x:.7g}") for part in CASES[name]() for x in np.ravel(part).astype(float)]


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(numbers(name))}" for name in CASES]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
