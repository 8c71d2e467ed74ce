"""The simulator and its gradients against the exact values, for every policy that has them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact_support import BreaksTies, Cooling

import jaxbandit as jb

MEANS, HORIZON, RUNS = [[0.65, 0.4], [0.1, 0.25]], 40, 2**16
TAKEN = [
    *(jb.Uniform(), jb.Greedy(), jb.UCB(), jb.MOSS(), jb.KLUCB(), jb.IMED(), jb.UCBV()),
    *(jb.Thompson(), jb.EpsilonGreedy(), jb.Softmax(), jb.Potential(0.65, 0.1)),
    *(jb.Floor(jb.Greedy(), 0.1), jb.UniformSampling(), jb.UCBE(), jb.Strategy(sampling=jb.UCB())),
    *(jb.BayesUCB(), jb.InformationDirected()),
]
VARIANTS = [
    *(jb.KLUCB("plus", c=3), jb.KLUCB("star"), jb.KLUCB(family=jb.Gaussian(sigma=[0.5, 0.2]))),
    *(jb.Thompson([0.5, 4], 2), jb.Potential(0.65, 0.1, "log"), Cooling(), BreaksTies()),
]
WITH_A_MEMORY = [
    *(jb.ExploreThenCommit(5), jb.AdaptiveETC(), jb.SequentialETC(0.2), jb.KnownGap(0.6, 0.2)),
    *(jb.Exp3(), jb.TsallisINF(), jb.Restarted(jb.UCB()), jb.IdentifyThenCommit()),
    *(jb.SlidingWindow(jb.UCB(), 10), jb.Discounted(jb.UCB(), 0.9), jb.Floor(jb.Uniform(), 0.1)),
    *(jb.TrackAndStop(), jb.BestChallenger(), jb.SequentialHalving(), jb.SuccessiveRejects()),
    *(jb.KLLUCB(), jb.Racing()),
]
BY_TRIALS = [jb.TopTwo()]
WITH_A_HISTOGRAM = [jb.MultinomialThompson(), jb.IMED(family=jb.Bounded(0, 1, bins=3))]
REASONS = dict.fromkeys(WITH_A_MEMORY, "keeps a memory")
REASONS |= dict.fromkeys(BY_TRIALS, "known only by trials")
REASONS |= dict.fromkeys(WITH_A_HISTOGRAM, "reads a histogram")
REASONS |= dict.fromkeys([jb.LinUCB(), jb.LinearThompson()], "needs the arms' features")


def every_policy(*in_ci):
    def marked(policy):
        is_in_ci = policy in TAKEN and type(policy) in in_ci
        mark = pytest.mark.slow if is_in_ci else pytest.mark.exhaustive
        return pytest.param(policy, id=repr(policy), marks=mark)

    return pytest.mark.parametrize("policy", [*map(marked, TAKEN + VARIANTS)])


def test_every_exported_policy_is_taken_or_refused():
    bases = {jb.Policy, jb.StatsPolicy, jb.IndexPolicy, jb.RandomisedPolicy}
    kinds = [x for name in jb.__all__ if isinstance(x := getattr(jb, name), type)]
    exported = {kind for kind in kinds if issubclass(kind, jb.Policy)} - bases
    assert exported == {*map(type, [*TAKEN, *REASONS])}


@pytest.mark.parametrize("policy", REASONS, ids=repr)
def test_the_others_are_refused_with_the_reason(policy):
    with pytest.raises(ValueError, match=f"{type(policy).__name__} .*{REASONS[policy]}"):
        if policy.reads_delta:
            jb.exact.identify(jb.Bernoulli(MEANS), policy, delta=0.1, max_rounds=HORIZON)
        else:
            jb.exact.regret(jb.Bernoulli(MEANS), policy, horizon=HORIZON)


def assert_near(samples, exact):
    stderr = np.std(samples, -1, float) / np.sqrt(np.shape(samples)[-1])
    np.testing.assert_array_less(abs(np.mean(samples, -1, float) - exact), 4 * stderr + 1e-5)


@every_policy(*{*map(type, TAKEN)} - {jb.InformationDirected})  # which takes most of a minute
def test_simulated_regret(policy):
    problem = jb.Bernoulli(MEANS)
    out = jb.simulate(problem, policy, horizon=HORIZON, runs=RUNS, record=1)
    assert_near(out.regret[..., 0], jb.exact.regret(problem, policy, horizon=HORIZON))


@every_policy(jb.Thompson)
def test_simulated_gradients(policy):
    def gradient(regret, *seed):
        def total(means, *seed):
            options = {"seed": seed[0], "runs": RUNS // 16} if seed else {}
            return regret(jb.Bernoulli(means), policy, horizon=HORIZON, **options).sum()

        return jax.grad(total)(jnp.array(MEANS), *seed)

    estimate = jax.jit(lambda seed: gradient(jb.expected_regret, seed))
    assert_near(np.stack([*map(estimate, range(32))], -1), gradient(jb.exact.regret))


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "make", [jb.EpsilonGreedy, jb.Softmax, Cooling, lambda x: jb.Floor(jb.Softmax(), x)]
)
def test_simulated_gradients_in_a_policys_numbers(make):
    def gradient(regret, **options):
        problem = jb.Bernoulli(MEANS[0])
        return jax.grad(lambda x: regret(problem, make(x), horizon=HORIZON, **options))(0.2)

    options = {"runs": RUNS // 16, "policy_method": "score"}
    estimate = jax.jit(lambda seed: gradient(jb.expected_regret, seed=seed, **options))
    assert_near(np.stack([*map(estimate, range(32))]), gradient(jb.exact.regret))


SEARCHES = [
    (jb.Strategy(sampling=jb.Thompson(), threshold="heuristic"), {"tolerance": 0.2}),
    (jb.UniformSampling(stopping=jb.ConfidenceStopping("heuristic")), {}),
    (jb.UniformSampling(threshold="heuristic"), {"question": jb.AboveThreshold(0.3)}),
    (jb.UniformSampling(threshold="heuristic"), {"question": jb.BeatsControl(1)}),
    (jb.Greedy(), {"budget": 9}),
    (jb.UCBE(), {"budget": 20, "question": jb.BestArm()}),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # of capped runs
@pytest.mark.parametrize(
    ("strategy", "asked"),
    [
        pytest.param(*x, marks=pytest.mark.slow if place in (0, 2) else pytest.mark.exhaustive)
        for place, x in enumerate(SEARCHES)
    ],
)
def test_simulated_searches(strategy, asked):
    asked = asked if "budget" in asked else asked | {"delta": 0.4, "max_rounds": HORIZON}
    problem = jb.Bernoulli(MEANS)
    out = jb.identify(problem, strategy, runs=RUNS, **asked)
    exact = jb.exact.identify(problem, strategy, **asked)
    gaps = np.max(MEANS, -1, keepdims=True) - MEANS
    assert_near(out.stopped, exact.stop_rate)
    assert_near(out.stopped & ~out.correct, exact.error_rate)
    assert_near(out.stopping_time, exact.mean_rounds)
    assert_near(out.pulls.swapaxes(-1, -2), exact.mean_pulls)
    assert_near(np.take_along_axis(gaps, np.asarray(out.recommended), -1), exact.simple_regret)
