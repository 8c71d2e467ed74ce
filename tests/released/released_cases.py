"""What the fixtures hold. It runs under the release, which wrote them, and under today's code."""

import contextlib
import json
import tempfile
from pathlib import Path
from unittest import mock

import released_users as users

import jaxbandit as jb

HERE = Path(__file__).parent

COINS = jb.Bernoulli([0.7, 0.3])
NORMALS = jb.Gaussian([0.0, -1.0])
PROBLEMS = {
    "Bernoulli": COINS,
    "Gaussian": NORMALS,
    "Gaussian, sigmas": jb.Gaussian([0.0, -1.0], [1.0, 2.0]),
    "Poisson": jb.Poisson([2.0, 1.0]),
    "Exponential": jb.Exponential([2.0, 1.0]),
}
POLICIES = {
    "Uniform": jb.Uniform(),
    "Greedy": jb.Greedy(),
    "ExploreThenCommit": jb.ExploreThenCommit(3),
    "AdaptiveETC": jb.AdaptiveETC(),
    "SequentialETC": jb.SequentialETC(gap=0.4, sigma=0.5),
    "EpsilonGreedy": jb.EpsilonGreedy(0.2),
    "Softmax": jb.Softmax(0.5),
    "Thompson": jb.Thompson(),
    "Thompson, prior": jb.Thompson(alpha=[2.0, 1.0], beta=3.0),
    "Thompson, assuming": jb.Thompson(family=jb.Gaussian(sigma=0.5)),
    "UCB": jb.UCB(),
    "UCB, sigma": jb.UCB(sigma=2),
    "MOSS": jb.MOSS(),
    "KLUCB": jb.KLUCB(),
    "KLUCB, c": jb.KLUCB(c=3),
    "IMED": jb.IMED(),
    "KnownGap": jb.KnownGap(best_mean=0.7, gap=0.4),
    "Potential": jb.Potential(best_mean=0.7, epsilon=0.1),
    "IdentifyThenCommit": jb.IdentifyThenCommit(jb.TrackAndStop(exploration="sqrt")),
}
RULES = {
    "LikelihoodStopping": jb.LikelihoodStopping(),
    "ConfidenceStopping": jb.ConfidenceStopping(),
}
STRATEGIES = {
    "TrackAndStop": jb.TrackAndStop(exploration="sqrt"),
    "TrackAndStop, C": jb.TrackAndStop(tracking="C"),
    "TrackAndStop, gk16": jb.TrackAndStop(exploration="gk16"),
    "BestChallenger": jb.BestChallenger(exploration="sqrt"),
    "TopTwo": jb.TopTwo(beta=0.4),
    "KLLUCB": jb.KLLUCB(),
    "Racing": jb.Racing(),
    "UniformSampling": jb.UniformSampling(),
    **{f"Strategy, {n}": jb.Strategy(sampling=jb.UCB(), stopping=r) for n, r in RULES.items()},
}
USERS_POLICIES = {
    "Optimist": users.Optimist(0.5),
    "Bolder": users.Bolder(extra=2, family=jb.Gaussian(sigma=2)),
    "Wider": users.Wider(),
    "Borrower": users.Borrower(tilt=[0.0, 0.1]),
    "Floored": users.Floored(),
    "Alternate": users.Alternate(),
    "Potential": jb.Potential(best_mean=0.7, potential=users.scaled(2.0)),
}
USERS_STRATEGIES = {
    "threshold": jb.TrackAndStop(threshold=users.threshold),
    "functions": jb.Strategy(
        sampling=users.Optimist(), stopping=users.enough, recommendation=users.most_pulled
    ),
    "classes": users.Fewest(stopping=users.AfterSome()),
}
REGRET = {"horizon": 30, "runs": 4, "record": 3}
RISK = {"delta": 0.1, "runs": 4}


def only(records, *names):
    return {name: records[name] for name in names}


def coins(gap):
    return jb.Bernoulli([0.7, 0.7 - gap])


def problem_named(kind):
    return PROBLEMS[kind]


# (problem, policies, options) of sweeps whose cells are stored,
STORED = {
    "regret": (
        coins,
        only(POLICIES, "UCB", "KLUCB", "Thompson", "ExploreThenCommit", "EpsilonGreedy"),
        {"grid": {"gap": [0.2, 0.4]}, **REGRET},
    ),
    "identification": (
        NORMALS,
        only(STRATEGIES, "TrackAndStop", "Racing"),
        {**RISK, "delta": [0.1, 0.01], "keep_runs": True},
    ),
}
USERS_STORED = {
    "regret": (
        users.Box([0.5, 0.0]),
        only(USERS_POLICIES, "Optimist", "Alternate"),
        {**REGRET, "observe": users.first_pulls, "engine": "scan"},
    ),
    "identification": (NORMALS, only(USERS_STRATEGIES, "threshold"), {**RISK, "engine": "scan"}),
}
# and of those whose keys alone are kept.
KEYED = {
    "policies": (COINS, POLICIES, REGRET),
    "strategies": (COINS, STRATEGIES, RISK),
    "problems": (problem_named, jb.KLUCB(), {"grid": {"kind": list(PROBLEMS)}, **REGRET}),
    "defaults": (COINS, jb.UCB(), {"horizon": 1000}),
    "regret's options": (
        coins,
        jb.UCB(),
        {"grid": {"gap": [0.1, 0.2]}, "horizon": [20, 30], "feedback_every": [1, 5], "seed": 7}
        | {"first_run": 3, "common_noise": False, "trace": True, "engine": "scan"},
    ),
    "identification's options": (
        COINS,
        jb.TopTwo(),
        {"delta": [0.1, 0.01], "tolerance": [0, 0.1], "max_rounds": 500, "engine": "fused"},
    ),
}
# Those that release 5c44cf1 stored.
LATER_STORED = {
    "regret": (
        jb.Bernoulli({"old": 0.7, "new": 0.3}),
        only(POLICIES, "UCB", "Uniform") | {"Optimist": users.Optimist(0.5)},
        {**REGRET, "delay": [0, 2], "keep_runs": True},
    ),
    "identification": (NORMALS, only(STRATEGIES, "Racing"), {**RISK, "delta": [0.1, 0.01]}),
    "rare": (NORMALS, jb.UniformSampling(), {"budget": 100, "rare": True, "runs": 2000}),
}


def sweep(case, store):
    problem, policies, options = case
    return jb.sweep(problem, policies, **options, store=store, progress=False)


def keys(case):
    """Each policy's keys, from the description that a sweep stores before it computes anything."""
    names = getattr(jb.sweep, "__wrapped__", jb.sweep).__globals__
    stop = mock.patch.dict(names, compute_missing=mock.Mock(side_effect=EOFError))
    with tempfile.TemporaryDirectory() as store:
        with stop, contextlib.suppress(EOFError):
            sweep(case, store)
        description = json.loads(next(Path(store).glob("*.json")).read_text())
    labels, joined = description["axes"][0]["labels"], description["keys"]
    each = len(joined) // len(labels)
    return {label: joined[n * each : (n + 1) * each] for n, label in enumerate(labels)}
