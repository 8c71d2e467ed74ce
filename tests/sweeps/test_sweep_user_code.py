"""A change in a user's code, or in anything that it reads, gets fresh cells."""

import os
import sys
import textwrap
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sweep_support import assert_same_cells, small_sweep, start_python

import jaxbandit as jb
from jaxbandit.sweeps.cells import Cells, code_of
from jaxbandit.sweeps.jobs import Jobs
from jaxbandit.sweeps.request import Request

PRELUDE = """
import dataclasses, enum, functools, os, types
import jax, jax.numpy as jnp, numpy as np
import jaxbandit as jb
"""
POLICY = """
class Mine(jb.IndexPolicy):
    def index(self, setting, stats, key):
        return stats.means + jnp.sqrt({} * jnp.log(stats.t) / stats.pulls)
"""

# What comes before the policy, and the factor in its index. `@@` stands for the number to change.
PLACES = {
    "method": ("", "@@"),
    "global": ("C = @@", "C"),
    "helper": ("def c(): return @@", "c()"),
    "global of a helper's helper": ("C = @@\ndef d(): return C\ndef c(): return d()", "c()"),
    "recursive helper": ("def c(n): return c(n - 1) if n else @@", "c(2)"),
    "default": ("def c(x=@@): return x", "c()"),
    "keyword default": ("def c(*, x=@@): return x", "c()"),
    "closure": ("c = (lambda x: lambda: x)(@@)", "c()"),
    "comprehension": ("C = @@", "sum([C for _ in 'a'])"),
    "dict": ("C = {'c': [@@]}", "C['c'][0]"),
    "set": ("C = {'a', 'b', '@@'}", "int(min(C))"),
    "long array": ("C = np.ones(5000); C[2500] = @@", "C[2500]"),
    "JAX array": ("C = jax.device_put(np.array([@@]))", "C[0]"),
    "namespace": ("C = types.SimpleNamespace(c=@@)", "C.c"),
    "dataclass": ("@dataclasses.dataclass\nclass K: c: int\nC = K(@@)", "C.c"),
    "slots": ("class K: __slots__ = ['c']\nC = K(); C.c = @@", "C.c"),
    "enum": ("class K(enum.Enum): c = @@", "K.c.value"),
    "class attribute": ("class K: c = @@", "K.c"),
    "inherited method": (
        "class J:\n @classmethod\n def c(_): return @@\nclass K(J): pass",
        "K.c()",
    ),
    "property": ("class K:\n @property\n def c(_): return @@", "K().c"),
    "function attribute": ("def c(): pass\nc.x = @@", "c.x"),
    "partial": ("c = functools.partial(max, @@)", "c(0)"),
    "jit": ("C = @@\n@jax.jit\ndef c(): return C", "c()"),
    "vmap": ("c = jax.vmap(lambda x: @@ * x)", "c(jnp.ones(2))"),
    "custom_jvp": ("@jax.custom_jvp\ndef c(x): return @@ * x\nc.defjvps(None)", "c(1.0)"),
    "cache": ("@functools.cache\ndef c(): return @@", "c()"),
    "library function": ("c = [jnp.exp, jnp.cosh, jnp.sinh][@@]", "c(1.0)"),
    "module": ("M = types.ModuleType('m'); exec('C = @@\\ndef c(): return C', vars(M))", "M.c()"),
    "getattr": ("M = types.ModuleType('m'); M.c = @@", "getattr(M, 'c')"),
    "globals()": ("C = @@", "globals()['C']"),
    "one entry of a long table": ("C = np.ones(5000); C[2500] = @@", "jnp.asarray(C)[stats.t]"),
    "a key": ("C = jax.random.key(@@)", "jax.random.uniform(C)"),
    "a derivative": (
        "c = jax.custom_vjp(lambda x: x); c.defvjp(lambda x: (x, ()), lambda _, d: (@@ * d,))",
        "c(stats.means)",
    ),
    "beside a print": ("", "(jax.debug.print('{}', stats.t) or @@)"),
    "a promise": (
        "class Base(jb.IndexPolicy): monotone_index = @@ == 1\n"
        "jb = types.SimpleNamespace(IndexPolicy=Base)",
        "1",
    ),
    "built-in policy": ("inner = jb.UCB(sigma=@@)", "inner.sigma"),
}


def source_of(place, number):
    before, factor = PLACES[place]
    return (PRELUDE + before + POLICY.format(factor)).replace("@@", str(number))


def run_cell(source):
    """As a notebook does: there is no file from which to read the source."""
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace


def digest_of(source):
    return code_of(jb.Bernoulli([0.5, 0.4]), run_cell(source)["Mine"](), {}).digest


@pytest.mark.parametrize("place", PLACES)
def test_a_change_anywhere_is_seen_and_a_repeat_is_not(place):
    first, again, changed = (digest_of(source_of(place, number)) for number in (1, 1, 2))
    assert first == again != changed


FAMILY = """
C = @@
class Arms(jb.Bernoulli):
    def posterior(self, stats):
        return lambda key: stats.means + C * jax.random.normal(key, stats.means.shape)
class Changing(jb.Environment):
    def at(self, t):
        return Arms(jnp.array([0.5, 0.4]))
"""


@pytest.mark.parametrize(
    "call",
    [
        "Arms([0.5, 0.4]), jb.Thompson()",
        "jb.Bernoulli([0.5, 0.4]), jb.Thompson(family=Arms())",
        "jb.Piecewise(Arms([[0.5, 0.4], [0.4, 0.5]]), [0, 5]), jb.Thompson()",
        "Changing(), jb.Thompson()",
    ],
)
def test_a_familys_method_that_only_a_policy_can_call_is_followed(call):
    def digest(number):
        notebook = run_cell(PRELUDE + FAMILY.replace("@@", str(number)))
        code = code_of(*eval(call, notebook), {})
        return code.is_whole and code.digest

    assert digest(1) == digest(1) != digest(2)


def test_comments_and_unrelated_names_are_not_changes():
    source = source_of("helper", 1)
    assert digest_of(source) == digest_of(f"# a note\n\nunrelated = 5\n{source}")


def test_a_module_imported_inside_a_function_is_followed(monkeypatch):
    module = types.ModuleType("my_constants")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    source = PRELUDE + "def c():\n from my_constants import C\n return C" + POLICY.format("c()")
    module.C = 1
    before = digest_of(source)
    module.C = 2
    assert digest_of(source) != before


@pytest.mark.slow
def test_a_global_changed_in_place_changes_the_numbers(tmp_path):
    """JAX's caches, the jitted helper's included, still hold the old value."""
    notebook = run_cell(source_of("jit", 0))

    def sweep():
        return small_sweep(policies=notebook["Mine"](), store=tmp_path)

    greedy = sweep()
    notebook["C"] = 10**6
    uniform = sweep()
    assert uniform.simulated_cells == 3
    assert (uniform.mean_pulls == 30).all() and (greedy.mean_pulls != 30).any()
    notebook["C"] = 0
    again = sweep()
    assert again.simulated_cells == 0
    assert_same_cells(again, greedy)


@pytest.mark.slow
def test_digests_are_the_same_in_another_process():
    program = (
        "from test_sweep_user_code import *\n"
        "print(*(digest_of(source_of(place, 1)) for place in PLACES))"
    )
    output, _ = start_python(program, PYTHONHASHSEED="1").communicate(timeout=240)
    assert output.split() == [digest_of(source_of(place, 1)) for place in PLACES]


@pytest.mark.exhaustive
def test_code_given_to_python_c_resumes_in_another_process(tmp_path):
    """Processes order their sets differently, and this one has used the class before."""
    notebook = run_cell(source_of("set", 1))
    small_sweep(policies=notebook["Mine"](), store=tmp_path)
    report = """
    from sweep_support import small_sweep
    print(small_sweep(policies=Mine(), store=__import__("sys").argv[1]).simulated_cells)
    """
    program = "".join(source_of("set", number) + textwrap.dedent(report) for number in (1, 2))
    output, _ = start_python(program, tmp_path, PYTHONHASHSEED="1").communicate(timeout=240)
    assert output.split() == ["0", "3"]


class FromTheEnvironment(jb.IndexPolicy):
    def index(self, setting, stats, key):
        return stats.means + float(os.environ["BONUS"]) / jnp.sqrt(stats.pulls)


def test_a_store_follows_the_environment(tmp_path, monkeypatch):
    def sweep(bonus, **options):
        monkeypatch.setenv("BONUS", bonus)
        return small_sweep(policies=FromTheEnvironment(), store=tmp_path, **options)

    greedy = sweep("0")
    with pytest.warns(UserWarning, match="the code of FromTheEnvironment, a value that it reads"):
        uniform = sweep("1e6")
    assert (uniform.mean_pulls == 30).all() and (greedy.mean_pulls != 30).any()
    assert sweep("0").simulated_cells == 0
    assert sweep("0", gaps=[2.0, 0.5]).simulated_cells == 1


def test_a_change_during_a_sweep_is_not_stored_under_the_earlier_key(tmp_path, monkeypatch):
    monkeypatch.setenv("BONUS", "0")
    monkeypatch.setattr(Jobs, "raise_early", lambda *_: monkeypatch.setenv("BONUS", "1e6"))
    with pytest.raises(RuntimeError, match="FromTheEnvironment no longer computes what it did"):
        small_sweep(policies=FromTheEnvironment(), store=tmp_path)
    assert not jb.load_sweep(tmp_path).done.any()


def test_code_that_calls_back_is_followed_and_never_reused(tmp_path, monkeypatch):
    class CallsBack(jb.IndexPolicy):
        def index(self, setting, stats, key):
            def bonus():
                return np.float32(os.environ["BONUS"])

            return stats.means + jax.pure_callback(bonus, jnp.ones(())) / stats.pulls

    for bonus in ("0", "1e6"):
        monkeypatch.setenv("BONUS", bonus)
        with pytest.warns() as caught:
            data = small_sweep(policies=CallsBack(), store=tmp_path)
        assert "CallsBack calls back into Python" in str(caught[0].message)
        assert data.simulated_cells == 3 and (data.mean_pulls == 30).all() == (bonus == "1e6")


def test_functions_in_fields_get_cells_of_their_own():
    def keys(*factors):
        def potential(c):
            return jb.Potential(best_mean=0.0, potential=lambda x: c * x**2)

        request = Request(jb.Gaussian([0, -1]), potential, {"c": factors}, {"horizon": [10, 20]})
        return Cells(request).keys().tolist()

    assert len(set(keys(1, 2))) == 4 and keys(1, 2)[2:] == keys(2, 3)[:2]
