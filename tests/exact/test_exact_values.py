"""Exact results against reference values, closed forms, and a plain listing of the states."""

import functools

import exact_support as plain
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact_support import REFERENCE, BreaksTies, Cooling, Fewest, Rival, listed_regret
from scipy import stats

import jaxbandit as jb
from jaxbandit.core.platforms import enable_x64
from jaxbandit.exact import forward

close = functools.partial(np.testing.assert_allclose, rtol=1e-9)
slow, exhaustive = pytest.mark.slow, pytest.mark.exhaustive


def cases(kind, quick=(), in_ci=None):
    def marks(place):
        return () if place in quick else slow if in_ci is None or place in in_ci else exhaustive

    listed = [pytest.param(x, marks=marks(place)) for place, x in enumerate(REFERENCE[kind])]
    return pytest.mark.parametrize("case", listed, ids=lambda x: x.get("policy", "rule"))


def policy_of(case):
    kind = Cooling if case["policy"] == "Cooling" else getattr(jb, case["policy"])
    return kind(**case["params"])


def regret_of(case):
    policy = policy_of(case)
    return lambda means: jb.exact.regret(jb.Bernoulli(means), policy, horizon=case["horizon"])


@cases("regret", quick={0, 4}, in_ci={1, 3, 8, 9, 10})
def test_regret(case):
    found = regret_of(case)(case["means"])
    assert found.dtype == np.float64 and found.shape == ()
    close(found, case["regret"])


@cases("regret", in_ci={3})  # which has a mean of 0
def test_the_gradient_and_the_hessian(case):
    def gradient(means):
        return (jax.grad(regret_of(case))(means),) * 2

    with enable_x64(True):
        hessian, found = jax.jacfwd(gradient, has_aux=True)(jnp.array(case["means"]))
    close(found, case["gradient"], rtol=1e-8)
    close(hessian, case["hessian"], rtol=1e-8)


def outcomes(stats):
    (m0, m1), pooled = stats.means, stats.sums.sum() / stats.t
    variances = {
        "pooled_z": pooled * (1 - pooled) * (1 / stats.pulls).sum(),
        "wald_z": (stats.variances / stats.pulls).sum(),
    }
    tests = {name: (v > 0) & ((m1 - m0) ** 2 > 1.96**2 * v) for name, v in variances.items()}
    others = {"pulls_0": stats.pulls[0], "successes": stats.sums.sum()}
    return tests | others | {"mean_0": m0, "mean_1": m1}


@cases("expectation", in_ci={0, 1})
def test_expectations(case):
    problem, horizon = jb.Bernoulli(case["means"]), case["horizon"]
    found = jb.exact.expectation(problem, policy_of(case), outcomes, horizon=horizon)
    assert len(found) == 6
    for name, value in found.items():
        close(value, case[name], err_msg=name)


@cases("identify", quick={2, 4}, in_ci={3, 5})
def test_stopping(case):
    def leads(setting, stats, delta):
        return abs(stats.sums[0] - stats.sums[1]) >= case["lead"]

    rule = {"stopping": leads} if "lead" in case else {"threshold": case["threshold"]}
    sizes = {name: case[name] for name in ("delta", "max_rounds")}
    out = jb.exact.identify(jb.Bernoulli(case["means"]), jb.UniformSampling(**rule), **sizes)
    for name in ("stop_rate", "error_rate", "mean_rounds"):
        close(getattr(out, name), case[name], err_msg=name)
    close((1 - out.stopped_by[:-1]).sum(), case["mean_rounds"])
    assert np.isnan(out.mean_stopping_time)


def ucb(pulls, wins):
    return wins / pulls + np.sqrt(np.log(pulls.sum()) / (2 * pulls))


def floored(pulls, wins):
    return 0.1 + 0.8 * plain.thompson(np.array([0.5, 30]), 0.7)(pulls, wins)


LISTED = {
    "ties by its key": (BreaksTies(), plain.largest(lambda n, s: 2 * s - n, False), 3, 6, ()),
    "ties that rounding would break": (jb.IMED(), plain.largest(plain.imed), 2, 17, slow),
    "an index that mixes arms": (
        Rival(),
        plain.largest(lambda n, s: s - 2 * np.roll(s, 1) - n),
        *(2, 33, slow),
    ),
    "a prior and a floor": (jb.Floor(jb.Thompson([0.5, 30], 0.7), 0.1), floored, 2, 4, slow),
    "no key": (Fewest(), lambda n, s: np.eye(2)[np.argmin(n + s)], 2, 48, exhaustive),
    "one arm": (jb.Thompson(), lambda n, s: [1], 1, 20, exhaustive),
    "four arms": (jb.UCB(), plain.largest(ucb), 4, 11, slow),
    "six arms": (jb.UCB(), plain.largest(ucb), 6, 9, exhaustive),
    "Thompson on four arms": (jb.Thompson(), plain.thompson(1, 1), 4, 4, exhaustive),
    "a prior on three": (jb.Thompson(0.5, 0.5), plain.thompson(0.5, 0.5), 3, 3, exhaustive),
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=x[-1]) for name, x in LISTED.items()])
def test_a_listing_of_the_states_agrees(name):
    policy, probabilities, arms, horizon, _ = LISTED[name]
    means = [0.3, 0.9, 0.55, 0.0, 1.0, 0.2][:arms]
    found = jb.exact.regret(jb.Bernoulli(means), policy, horizon=horizon)
    close(found, listed_regret(means, horizon, probabilities), rtol=1e-8)


@pytest.mark.parametrize("budget", [2, pytest.param(2400, marks=exhaustive)])
def test_round_robins_error_is_a_sum_over_two_binomials(budget):
    out = jb.exact.identify(jb.Bernoulli([0.7, 0.4]), jb.UniformSampling(), budget=budget)
    wins, better, worse = np.arange(budget), *(stats.binom(budget // 2, x) for x in (0.7, 0.4))
    error = better.pmf(wins) @ (worse.sf(wins) + worse.pmf(wins) / 2)
    close([out.error_rate, out.simple_regret], [error, 0.3 * error])
    close([out.stop_rate, out.mean_stopping_time], [1, budget])


@pytest.mark.parametrize(
    ("means", "tolerance", "error"),
    [([0.6, 0.5], 0.1, 0), (jnp.array([0.6, 0.5]), 0.1, 0), ([0.5 + 1e-9, 0.5], 0, 0.5)],
)
def test_an_answer_is_judged_as_in_a_simulation(means, tolerance, error):
    problem, strategy = jb.Bernoulli(means), jb.UniformSampling()
    out = jb.exact.identify(problem, strategy, budget=2, tolerance=tolerance)
    close(out.error_rate, error, rtol=1e-8)


def test_random_instances_keep_their_symmetry_and_regret_only_grows():
    means = np.random.default_rng(0).uniform(size=(150, 2))
    problem = jb.Bernoulli([means, means[:, ::-1]])
    curves = jb.exact.regret(problem, jb.UCB(), horizon=50, record=[0, 2, 16, 17])
    assert curves.shape == (2, 150, 5) and (np.diff(curves) > 0).all()
    close(curves[0], curves[1])
    close(curves[0, :, :2], np.outer(np.ptp(means, axis=1), [0, 1]))
    close(curves[0, 149, 3], listed_regret(means[149], 17, plain.largest(ucb)))


@exhaustive
@pytest.mark.parametrize("chunk", [2**9, forward._CHUNK_ELSEWHERE])
def test_the_size_of_chunks_and_launches_changes_nothing(chunk, monkeypatch):
    monkeypatch.setattr(forward, "_CHUNK_ON_CPU", chunk)
    case = REFERENCE["regret"][4]
    close(regret_of(case)(case["means"]), case["regret"])
