"""The exported checks pass what is sound, and name the promise that each fault breaks."""

import itertools
import pickle

import jax
import jax.numpy as jnp
import pytest
from regret_users import Boxcar, Exp3, Geometric, StayIfWon

import jaxbandit as jb
from jaxbandit.contract import ContractError

slow = pytest.mark.slow
CALLS = itertools.count()


def broken_promise(check, *arguments):
    with pytest.raises(ContractError) as caught:
        check(*arguments)
    assert f'"{caught.value.promise}"' in str(caught.value)
    return caught.value.promise


class Counter(jb.Policy):
    """Round robin, as a base for single faults."""

    def init(self, setting):
        return {"t": jnp.zeros((), int), "won": jnp.zeros(setting.arms)}

    def select(self, setting, state, key):
        return state["t"] % setting.arms, {**state, "t": state["t"] + 1}

    def update(self, setting, state, arm, reward):
        return {**state, "won": state["won"].at[arm].add(reward)}


class ForgetsItsState(Counter):
    def select(self, setting, state, key):
        return super().select(setting, state, key)[0]


class Grows(Counter):
    def update(self, setting, state, arm, reward):
        return {**state, "won": jnp.append(state["won"], reward)}


class ChangesDtype(Counter):
    def update(self, setting, state, arm, reward):
        return {**state, "t": state["t"] + reward}


class FloatArm(Counter):
    def select(self, setting, state, key):
        return state["won"][0], state


class NeverWraps(Counter):
    def select(self, setting, state, key):
        return state["t"], {**state, "t": state["t"] + 1}


class Branches(Counter):
    c: float = 1.0

    def select(self, setting, state, key):
        return (0 if self.c > 0 else 1), state


class Mutates(Counter):
    def select(self, setting, state, key):
        state["t"] = state["t"] + 1
        return state["t"] % setting.arms, state


class CountsItsCalls(Counter):
    def select(self, setting, state, key):
        return next(CALLS) % setting.arms, state


class KnowsItIsTraced(Counter):
    def select(self, setting, state, key):
        return int(isinstance(key, jax.core.Tracer)), state


class CreditsLastArm(Counter):
    def update(self, setting, state, arm, reward):
        return super().update(setting, state, (state["t"] - 1) % setting.arms, reward)


class NeedsDelta(Counter):
    def select(self, setting, state, key):
        return (state["t"] < -jnp.log(setting.delta)).astype(int), {**state, "t": state["t"] + 1}


class PeeksAtDelta(NeedsDelta):
    def select(self, setting, state, key):
        return super().select(setting.replace(delta=_or_half(setting.delta)), state, key)


def _or_half(delta):
    return 0.5 if delta is None else delta


class ClaimsShift(Counter):
    shift_invariant = True

    def select(self, setting, state, key):
        return jnp.argmax(state["won"]), state


class RecommendsNobody(Counter):
    def recommend(self, setting, state, key):
        return jnp.asarray(setting.arms)


class ReadsHorizonAsPython(Counter):
    def init(self, setting):
        return jnp.zeros(int(setting.horizon))


class NaNIndex(jb.IndexPolicy):
    def index(self, setting, stats, key):
        return stats.means * jnp.log(stats.means)


class NoIndex(jb.IndexPolicy):
    pass


@pytest.mark.parametrize(
    ("policy", "promise"),
    [
        (object(), "subclass"),
        (NoIndex(), "runs"),
        (ForgetsItsState(), "stable state"),
        (Grows(), "stable state"),
        (ChangesDtype(), "stable state"),
        (FloatArm(), "arms in range"),
        (Branches(), "same under jit and vmap"),
        (ReadsHorizonAsPython(), "same under jit and vmap"),
        (NeedsDelta(), "reads_delta"),
        (NeverWraps(), "arms in range"),
        (Mutates(), "purity"),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                (NaNIndex(), "arms in range"),
                (RecommendsNobody(), "arms in range"),
                (CountsItsCalls(), "purity"),
                (KnowsItIsTraced(), "same under jit and vmap"),
                (PeeksAtDelta(), "reads_delta"),
                (ClaimsShift(), "shift_invariant"),
                (CreditsLastArm(), "late feedback"),
            ]
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else type(x).__name__,
)
def test_a_faulty_policy_is_told_its_broken_promise(policy, promise):
    assert broken_promise(jb.check_policy, policy) == promise


@slow
def test_a_policy_whose_live_calls_differ_from_its_simulation_is_caught():
    class ReadsPrivateTotals(jb.IndexPolicy):
        def index(self, setting, stats, key):
            return stats.means * (1 if stats.residues is None else -1)

    assert broken_promise(jb.check_policy, ReadsPrivateTotals()) == (
        "live calls agree with simulation"
    )


@slow
@pytest.mark.parametrize("policy", [Exp3(), StayIfWon()], ids=repr)
def test_sound_policies_pass(policy):
    assert jb.check_policy(policy) is None


@slow
@pytest.mark.parametrize("means", [[1e7 + 0.3, 1e7], [2000.5, 2000]])
def test_rounding_far_from_zero_is_no_broken_promise(means):
    assert jb.check_policy(jb.UCB(), jb.Gaussian(means)) is None


class Biased(Boxcar):
    def sample(self, key):
        return super().sample(key) + 0.01


class SigmaAsVariance(jb.Gaussian):
    def variance(self, mean):
        return self.sigma


class TooNarrow(Boxcar):
    reward_range = (0.0, 1.0)


class SmallScale(Boxcar):
    scale = 0.1


class ClaimsExponential(Boxcar):
    exponential_family = True


class TextbookKL(jb.Bernoulli):
    def kl(self, p, q):
        return p * jnp.log(p / q) + (1 - p) * jnp.log((1 - p) / (1 - q))


class WithKL(Boxcar):
    formula: object = None

    def kl(self, p, q):
        return self.formula(p, q)


class ManyRewards(Boxcar):
    def sample(self, key):
        return self.means + jax.random.normal(key, (2,))


class OwnRandomness(Boxcar):
    def sample(self, key):
        return self.means + next(CALLS)


@pytest.mark.parametrize(
    ("problem", "promise"),
    [
        ([0.5, 0.4], "subclass"),
        (ManyRewards([0.5]), "runs"),
        (OwnRandomness([0.5]), "purity"),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                (Biased([0.5]), "mean"),
                (SigmaAsVariance([0.5], sigma=2), "variance"),
                (TooNarrow([0.5, 0.9]), "rewards in range"),
                (SmallScale([0.5]), "scale"),
                (ClaimsExponential([0.5]), "exponential_family"),
                (TextbookKL([0.5]), "kl"),
                (WithKL([0.5], formula=lambda p, q: q - p), "kl"),
                (WithKL([0.5], formula=lambda p, q: (q - p) ** 2 + 0.01), "kl"),
                (WithKL([0.5], formula=lambda p, q: jnp.sin(6 * (q - p)) ** 2), "kl"),
            ]
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else type(x).__name__,
)
def test_a_faulty_family_is_told_its_broken_promise(problem, promise):
    assert broken_promise(jb.check_family, problem) == promise


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "problem",
    [
        jb.Bernoulli([0, 1e-8, 1e-4, 0.3, 1]),
        jb.Gaussian([0, 1000, 3], sigma=[2, 0.01, 0]),
        jb.Poisson([0, 0.01, 3, 50]),
        jb.Exponential([1e-3, 2, 1e4]),
        Geometric([0.2, 5]),
    ],
    ids=lambda problem: type(problem).__name__,
)
def test_sound_families_pass_at_their_edges_too(problem):
    assert jb.check_family(problem) is None


def after_twenty(setting, stats, delta):
    return stats.t >= 20


class SoonerAtSmallerRisks(jb.StoppingRule):
    monotone = True

    def __call__(self, setting, stats, delta):
        return stats.t > 100 * delta


def strategy(**parts):
    return jb.Strategy(**{"sampling": Counter(), "stopping": after_twenty, **parts})


@pytest.mark.parametrize(
    ("candidate", "promise"),
    [
        (jb.UCB(), "subclass"),
        (strategy(sampling=NeedsDelta()), "reads_delta"),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                (strategy(stopping=lambda setting, stats, delta: stats.pulls > 9), "stopping rule"),
                (strategy(stopping=SoonerAtSmallerRisks()), "monotone"),
                (strategy(recommendation=lambda setting, stats, key: stats.t), "arms in range"),
            ]
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_faulty_strategy_is_told_its_broken_promise(candidate, promise):
    assert broken_promise(jb.check_strategy, candidate) == promise


@slow
def test_a_sound_strategy_passes_and_an_engine_that_played_on_would_not(monkeypatch):
    sound = strategy(sampling=jb.Uniform())
    jb.check_strategy(sound)

    def playing_on(*arguments, **options):
        out = jb.identify(*arguments, **options)
        return type(out)(**{**vars(out), "pulls": out.pulls + 1})

    monkeypatch.setattr("jaxbandit.contract.policy.identify", playing_on)
    assert broken_promise(jb.check_strategy, sound) == "a stopped run stays frozen"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jb.check_policy(jb.UCB), TypeError, "UCB is a class"),
        (lambda: jb.check_policy(jb.UCB(sigma=[1, 2])), ValueError, "batch"),
        (lambda: jb.check_policy(jb.UCB(), jb.Bernoulli([[0.1, 0.2]])), ValueError, "one instance"),
        (lambda: jb.check_policy(jb.UCB(), horizon=0), ValueError, "horizon"),
        (lambda: jb.check_family(jb.Bernoulli()), ValueError, "no means"),
        (lambda: jb.check_strategy(jb.Racing(), delta=2), ValueError, "delta"),
    ],
)
def test_bad_arguments_are_not_a_broken_promise(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_error_crosses_processes():
    copy = pickle.loads(pickle.dumps(ContractError("purity", "select changes its arguments")))
    assert str(copy) == 'broken promise "purity": select changes its arguments'
