"""Each option is defined once, and every call that takes it shows it."""

import inspect

import pytest
from engine_support import run_python, ucb, uniform_search

import jaxbandit as jb
from jaxbandit.core.options import Options, lists_options


@pytest.mark.parametrize("call", ["simulate", "identify"])
def test_a_call_shows_each_of_its_options(call):
    function = getattr(jb, call)
    shown = inspect.signature(function).parameters
    for name, field in Options.fields(call).items():
        assert shown[name].default == field.default and f"\n    {name}: " in function.__doc__
    assert "_places" not in shown


@pytest.mark.parametrize(
    ("call", "name", "message"),
    [
        (ucb, "run", r"simulate\(\) got an unexpected keyword argument 'run'"),
        (ucb, "max_rounds", "simulate.* 'max_rounds'"),
        (uniform_search, "trace", "identify.* 'trace'"),
    ],
)
def test_another_keyword_is_refused(call, name, message):
    with pytest.raises(TypeError, match=message):
        call(**{name: 1})


def test_a_function_may_leave_options_out():
    @lists_options("simulate", without=["trace"])
    def mine(**options):
        return options

    assert mine(runs=3) == {"runs": 3} and "trace" not in inspect.signature(mine).parameters
    with pytest.raises(TypeError, match="'trace'"):
        mine(trace=True)


@pytest.mark.parametrize(
    "name", [n for n, x in Options.fields("simulate").items() if x.type is bool]
)
def test_a_flag_must_be_true_or_false(name):
    with pytest.raises(TypeError, match=f"{name} must be True or False"):
        ucb(**{name: "no"})


def test_the_options_need_no_jax():
    assert (
        run_python("import sys, jaxbandit.core.options; print('jax' in sys.modules)") == "False\n"
    )


def test_a_check_of_no_case_does_not_pass():
    with pytest.raises(ValueError, match=r"no case has 'Exp3'.*KL-UCB"):
        jb.check(only="Exp3")
