"""Compiled code follows a user's changes, and nothing else."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

import jaxbandit as jb
from jaxbandit.user_code.compiled import jit
from jaxbandit.user_code.digests import Inspection, code_version

PRELUDE = """
import collections, dataclasses, functools, os, types
import jax, jax.numpy as jnp, numpy as np
import jaxbandit as jb
"""
# Code in which `read` gives 1, and an edit after which it gives 2.
EDITS = {
    "global": ("C = 1", "C", "C = 2"),
    "global defined later": ("", "globals().get('C', 1)", "C = 2"),
    "shadowed builtin": ("", "abs(1)", "abs = lambda x: 2"),
    "dict": ("C = {'c': 1}", "C['c']", "C['c'] = 2"),
    "list in a dict": ("C = {'c': [1]}", "C['c'][-1]", "C['c'].append(2)"),
    "set": ("C = {1}", "max(C)", "C.add(2)"),
    "array": ("C = np.ones(5000)", "C[2500]", "C[2500] = 2"),
    "whole array": ("C = np.ones(9)", "jnp.max(C)", "C[4] = 2"),
    "array of integers": ("C = np.ones(9, int)", "jnp.max(C)", "C[4] = 2"),
    "array of no axes": ("C = np.ones(())", "jnp.ones(()) * C", "C[()] = 2"),
    "array in a helper": ("C = np.ones(9)\nc = jax.jit(lambda: jnp.max(C))", "c()", "C[4] = 2"),
    "JAX array": ("C = jnp.ones(())", "C", "C += 1"),
    "deque": ("C = collections.deque([1])", "C[0]", "C.appendleft(2)"),
    "defaultdict": ("C = collections.defaultdict(int, c=1)", "C['c']", "C['c'] = 2"),
    "namespace": ("C = types.SimpleNamespace(c=1)", "C.c", "C.c = 2"),
    "dataclass": ("@dataclasses.dataclass\nclass K: c: int\nC = K(1)", "C.c", "C.c = 2"),
    "slots": ("class K: __slots__ = ['c']\nC = K(); C.c = 1", "C.c", "C.c = 2"),
    "class attribute": ("class K: c = 1", "K.c", "K.c = 2"),
    "classmethod": ("C = 1\nclass K:\n @classmethod\n def c(_): return C", "K.c()", "C = 2"),
    "staticmethod": ("C = 1\nclass K:\n @staticmethod\n def c(): return C", "K.c()", "C = 2"),
    "helper in a dict": ("C = 1\nF = {'f': lambda: C}", "F['f']()", "C = 2"),
    "jitted helper": ("C = 1\n@jax.jit\ndef c(): return C", "c()", "C = 2"),
    "default": ("C = [1]\ndef c(x=C): return x[0]", "c()", "C[0] = 2"),
    "partial": ("C = [1]\nc = functools.partial(max, C)", "c()", "C[0] = 2"),
    "reloaded code": ("def c(): return 1", "c()", "c.__code__ = (lambda: 2).__code__"),
    "closure": ("c = (lambda x: lambda: x)(1)", "c()", "c.__closure__[0].cell_contents = 2"),
    "module": ("M = types.ModuleType('m'); M.c = 1", "M.c", "M.c = 2"),
    "new in a module": ("M = types.ModuleType('m')", "getattr(M, 'c', 1)", "M.c = 2"),
    "eval": ("C = 1", "eval('C')", "C = 2"),
    "array in a branch": (
        "C = np.ones(9)",
        "jax.lax.cond(jnp.ones(()) > 0, lambda: jnp.sum(C) - 8, lambda: 0.0)",
        "C[4] = 2",
    ),
    "named branch": ("C = 1\ndef c(): return C", "jax.lax.cond(jnp.ones(()) > 0, c, c)", "C = 2"),
    "named loop": ("C = 1\ndef c(i, x): return C", "jax.lax.fori_loop(0, 2, c, 0)", "C = 2"),
    "rule": (
        "C = 1.0\nc = jax.custom_jvp(lambda x: x); c.defjvp(lambda x, d: (x[0], C * d[0]))",
        "jax.grad(c)(1.0)",
        "C = 2.0",
    ),
    "closure of a callback": (
        "C = 1\ndef c(x): return jax.pure_callback(lambda: np.float32(x), jnp.ones(()))",
        "c(C)",
        "C = 2",
    ),
    "beside a generator": ("C = [1, (x for x in '')]", "C[0]", "C[0] = 2"),
}


def notebook(source):
    namespace = {"__name__": "__main__"}
    exec(PRELUDE + source, namespace)
    return namespace


def traced_reader():
    traces = []

    def read(policy):
        if not isinstance(code_version.value, Inspection):
            traces.append(None)
        return jnp.asarray(policy.read(), float)

    return jit(read), traces


@pytest.mark.parametrize("place", EDITS)
def test_an_edit_compiles_again_once(place):
    before, value, edit = EDITS[place]
    cells = notebook(f"{before}\nclass Mine(jb.Policy):\n def read(self): return {value}")
    read, traces = traced_reader()
    found = [read(cells["Mine"]()) for _ in range(2)]
    exec(edit, cells)
    found += [read(cells["Mine"]()) for _ in range(2)]
    assert found == [1, 1, 2, 2] and len(traces) == 2


@pytest.mark.parametrize(
    "counting",
    [
        "global N; N += 1",
        "LOG.append(jnp.ones(()) + 1)",
        "SETTINGS['calls'] += 1",
        "type(self).calls += 1",
        "RANDOM.random()",
        "jax.debug.callback(lambda: LOG.append(1))",
    ],
)
def test_code_that_counts_its_own_calls_is_still_the_same_code(counting):
    method = f"\n calls = 0\n def read(self):\n  {counting}\n  return SETTINGS['c']\n"
    cells = notebook(
        "N, LOG, SETTINGS, RANDOM = 0, [], {'calls': 0, 'c': 1}, np.random.default_rng()\n"
        f"class One(jb.Policy):{method}class Other(jb.Policy):{method}"
    )
    read, traces = traced_reader()
    policies = [cells["One"](), cells["Other"]()] * 3
    assert [read(policy.replace()) for policy in policies] == [1] * 6 and len(traces) == 2
    cells["SETTINGS"]["c"] = 2
    assert [read(policy.replace()) for policy in policies] == [2] * 6 and len(traces) == 4


def test_the_last_digit_of_a_number_counts():
    cells = notebook("class Mine(jb.Policy):\n def read(self): return jnp.ones(()) * C")
    read, _ = traced_reader()
    for cells["C"] in (1.0, 1.0 + 2**-23):
        assert read(cells["Mine"]()) == cells["C"]


def test_a_tracer_in_a_global_is_not_taken_for_the_last_one():
    cells = notebook("class Mine(jb.Policy):\n def read(self): return C**2")
    read, _ = traced_reader()

    def through_global(c):
        cells["C"] = c
        return read(cells["Mine"]())

    assert [jax.grad(through_global)(c) for c in (1.0, 2.0)] == [2, 4]


SCALED = """
SETTINGS = {"variance": 1.0}
class Scaled(jb.Family):
    def sample(self, key):
        return self.means
    def kl(self, p, q):
        return (p - q) ** 2 / (2 * SETTINGS["variance"])
    def variance(self, mean):
        return SETTINGS["variance"] + 0 * mean
"""
# Each as a function of the variance, for the means (0, −1).
FORMULAS = {
    "kl": (lambda problem: jb.kl(problem, 1.0)[0], lambda v: 1 / (2 * v)),
    "kl_upper": (lambda problem: jb.kl_upper(problem, 2.0)[0], lambda v: 2 * v**0.5),
    "kl_lower": (lambda problem: jb.kl_lower(problem, 2.0)[0], lambda v: -2 * v**0.5),
    "lai_robbins": (lambda problem: jb.lai_robbins(problem), lambda v: 2 * v),
    "characteristic_time": (lambda problem: jb.characteristic_time(problem), lambda v: 8 * v),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_solvers_and_theory_see_an_edit(name):
    cells, (compute, exact) = notebook(SCALED), FORMULAS[name]
    for variance in (1.0, 4.0):
        cells["SETTINGS"]["variance"] = variance
        assert compute(cells["Scaled"]([0.0, -1.0])) == pytest.approx(exact(variance), rel=1e-3)


FAVOURITE = """
SETTINGS = {"arm": 0, "rounds": 4}
class Favourite(jb.Strategy):
    def choose(self, setting, stats, memory, key):
        return jnp.where(stats.t < 2, stats.t, SETTINGS["arm"]), memory
def enough(setting, stats, delta):
    return stats.t >= SETTINGS["rounds"]
strategy = Favourite(stopping=enough)
"""


def test_simulate_and_identify_see_an_edit():
    cells, problem = notebook(FAVOURITE), jb.Bernoulli([0.5, 0.25])
    for arm, rounds in ((0, 4), (1, 6)):
        cells["SETTINGS"].update(arm=arm, rounds=rounds)
        size = {"runs": 2, "engine": "scan"}
        regret = jb.simulate(problem, cells["strategy"], horizon=10, record=1, **size).regret
        np.testing.assert_array_equal(regret, 0.25 * (1 + 8 * arm))
        times = jb.identify(problem, cells["strategy"], delta=0.9, **size).stopping_time
        np.testing.assert_array_equal(times, rounds)


def test_live_use_sees_an_edit_in_a_new_object_and_traces_each_object_once():
    cells, setting, key = notebook(FAVOURITE), jb.Setting(2, "bernoulli"), jax.random.key(0)
    state = cells["strategy"].from_totals(setting, [2, 2], [2, 2])
    for arm, rounds in ((0, 4), (1, 6)):
        cells["SETTINGS"].update(arm=arm, rounds=rounds)
        strategy = cells["strategy"].replace()
        for _ in range(2):
            assert strategy.select(setting, state, key)[0] == arm
            assert strategy.should_stop(setting, state, 0.1) == (rounds == 4)
            cells["SETTINGS"].clear()  # so that another trace would fail


@pytest.fixture
def compilations():
    events = []

    def note(event, *_, **__):
        events.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(note)
    yield events
    events = []


def test_a_simulation_follows_the_environment_and_compiles_for_nothing_else(
    monkeypatch, compilations
):
    class Mine(jb.IndexPolicy):
        def index(self, setting, stats, key):
            return stats.means + float(os.environ["BONUS"]) / jnp.sqrt(stats.pulls)

    def regret(bonus):
        monkeypatch.setenv("BONUS", bonus)
        return float(jb.simulate(jb.Bernoulli([0.6, 0.4]), Mine(), horizon=500).mean_regret[-1])

    small, large = regret("1"), regret("100")
    # The indices are equal where 0.2 = 100 (1/√n − 1/√(500 − n)), at n = 242.1.
    assert small < 10 and large == pytest.approx(0.2 * 242.1, abs=0.2)
    compilations.clear()
    assert (regret("1"), regret("100.0")) == (small, large) and not compilations


PARTS = """
import pathlib
def read(): return float(pathlib.Path(FILE).read_text())
class Sure(jb.Family):
    def sample(self, key): return self.means + (read() - 1) * (self.means > 0)
class Swapping(jb.Environment):
    def at(self, t): return jb.Bernoulli(jnp.where(t < read(), 1, 0) * jnp.array([0.0, 1.0]))
class Above(jb.Question):
    def answer(self, means): return means > read() - 1.5
    def pairs(self, answer): return jb.Pairs(jnp.arange(2), level=read() - 1.5, ahead=answer)
def threshold(setting, stats, delta): return 10 * read() - 0.25
def observe(seen): return read() * seen.t
"""
EXACT = {"runs": 1, "engine": "scan"}
STEADY = jb.Gaussian([0.0, 1.0], sigma=0.0)
# What a call gives when the file holds 1, and when it holds 2.
CALLS = {
    "family": (
        lambda x: jb.simulate(x["Sure"]([0.0, 1.0]), jb.Uniform(), horizon=2, **EXACT).means[0, 1],
        [1, 2],
    ),
    "environment": (
        lambda x: jb.simulate(x["Swapping"](), jb.Uniform(), horizon=2, **EXACT).means.sum(),
        [0, 1],
    ),
    "question": (
        lambda x: jb.characteristic_time(jb.Gaussian([0.0, 1.5]), question=x["Above"]()),
        [2 / 0.5**2 + 2 / 2**2, 2 / 0.5**2 + 2 / 1**2],
    ),
    "threshold": (  # the statistic is t/8, at even t
        lambda x: jb.identify(
            STEADY,
            jb.UniformSampling(threshold=x["threshold"], family=jb.Gaussian(sigma=1)),
            delta=0.1,
            **EXACT,
        ).stopping_time[0],
        [79, 159],
    ),
    "observe": (
        lambda x: jb.simulate(
            STEADY, jb.Uniform(), horizon=2, observe=x["observe"], **EXACT
        ).observed[0, -1],
        [2, 4],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("part", CALLS)
def test_each_kind_of_code_follows_a_file(part, tmp_path):
    cells, (call, expected) = notebook(PARTS), CALLS[part]
    cells["FILE"] = tmp_path / "number"
    for number, value in enumerate(expected, 1):
        cells["FILE"].write_text(str(number))
        assert call(cells) == pytest.approx(value, rel=1e-3)


@pytest.mark.exhaustive
def test_a_policys_score_follows_its_rule_and_compiles_for_nothing_else(compilations):
    """With log weights (0, x), the regret's slope at 0 is 18/4, times that of the rule."""
    cells = notebook(
        "same = jax.custom_jvp(lambda x: x); same.defjvp(lambda x, d: (x[0], SIGN * d[0]))\n"
        "class Fixed(jb.RandomisedPolicy):\n x: float\n"
        " def log_weights(self, setting, stats): return jnp.stack([0, same(self.x)])"
    )

    def regret(x):
        size = {"horizon": 20, "runs": 1024, "engine": "scan", "policy_method": "score"}
        return jb.expected_regret(jb.Gaussian([0.0, -1.0]), cells["Fixed"](x), **size)

    for cells["SIGN"] in (1.0, -1.0, -1.0):
        compilations.clear()
        assert jax.grad(regret)(0.0) == pytest.approx(4.5 * cells["SIGN"], abs=0.6)
    assert not compilations


@pytest.mark.exhaustive
def test_a_rare_event_sees_an_edit():
    """After m and n pulls, the worse arm leads with probability Φ(−1/√(1/m + 1/n))."""
    cells = notebook(
        "class Early(jb.Strategy):\n"
        " def choose(self, setting, stats, memory, key):\n"
        "  return jnp.where(stats.t < 2 * N, stats.t % 2, 0), memory"
    )
    for cells["N"], first in ((50, 50), (10, 90)):
        found = jb.rare.error_probability(
            jb.Gaussian([0.0, -1.0]), cells["Early"](), budget=100, runs=4000, engine="scan"
        )
        exact = norm.cdf(-((1 / first + 1 / cells["N"]) ** -0.5))
        assert abs(found.value - exact) < 4 * found.stderr


@pytest.mark.slow
def test_a_gradient_sees_an_edit():
    """With weights (1, w), the worse arm has 1 + 18 w/(1 + w) pulls, which is minus the slope."""
    cells = notebook(
        "W = {}\nclass Fixed(jb.RandomisedPolicy):\n"
        " def weights(self, setting, stats): return jnp.array([1, W['w']])"
    )

    def regret(mean):
        problem = jb.Gaussian(jnp.stack([0, mean]))
        return jb.expected_regret(problem, cells["Fixed"](), horizon=20, runs=256, engine="scan")

    for cells["W"]["w"], slope in ((1.0, -10), (0.0, -1)):
        assert jax.grad(regret)(-1.0) == pytest.approx(slope, abs=1)
