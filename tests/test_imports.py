"""What a new process imports, and that the order of its imports does not matter."""

import pkgutil

import pytest
from engine_support import run_python

import jaxbandit as jb

# Forgets jaxbandit, but not the libraries that take most of the time.
AFRESH = """
import importlib, sys
def afresh():
    for name in [name for name in sys.modules if name.partition(".")[0] == "jaxbandit"]:
        del sys.modules[name]
"""


def imported_by(source):
    listing = "\nimport sys\nprint(*{name.partition('.')[0] for name in sys.modules})"
    return set(run_python(source + listing).splitlines()[-1].split())


def test_the_help_and_the_version_import_nothing_heavy():
    found = imported_by(
        """
import jaxbandit
from jaxbandit.cli import main
assert jaxbandit.__version__ and not hasattr(jaxbandit, "__wrapped__")
commands = "regret", "identify", "bounds", "sweep", "check"
for line in ("", "--help", "--version", *(f"{name} --help" for name in commands)):
    assert main(line.split()) == 0
assert main(["regret", "--no-such-option"]) == 2
"""
    )
    assert "typer" in found and not found & {"jax", "numpy", "rich"}


@pytest.mark.slow
def test_a_command_imports_no_library_that_it_does_not_use():
    found = imported_by(
        """
from jaxbandit.cli import main
assert main("regret --means 0.1,0.05 --policy ucb --horizon 100 --runs 16".split()) == 0
"""
    )
    unused = {"h5py", "matplotlib", "optax", "pandas", "rich", "scipy", "xarray"}
    assert "jax" in found and not found & unused


def test_a_name_may_be_first_used_under_a_trace():
    source = """
import jax, jaxbandit as jb
divergence = jax.jit(lambda p: jb.kl_upper(jb.Bernoulli(p), 0.0))
print(divergence(jax.numpy.full(1, 0.5))[0])
print(jb.kl_upper(jb.Bernoulli([0.25]), 0.0)[0])
"""
    assert run_python(source).split() == ["0.5", "0.25"]


def test_a_star_import_and_dir_give_the_public_names():
    names = {}
    exec("from jaxbandit import *", names)
    assert sorted(names.keys() - {"__builtins__"}) == dir(jb) == sorted(jb.__all__)
    assert {"UCB", "random", "sweep", "__version__"} <= names.keys()
    with pytest.raises(AttributeError, match=r"jaxbandit.* attribute .?UBC"):
        _ = jb.UBC


@pytest.mark.parametrize(
    "depth",
    [pytest.param(1, marks=pytest.mark.slow), pytest.param(9, marks=pytest.mark.exhaustive)],
)
def test_any_module_may_be_the_first(depth):
    every_module = (module.name for module in pkgutil.walk_packages(jb.__path__, "jaxbandit."))
    modules = [name for name in every_module if name.count(".") <= depth]
    source = f"""
for module in {modules}:
    afresh()
    importlib.import_module(module)
    print(sys.modules["jaxbandit"].UCB.__name__)
"""
    assert run_python(AFRESH + source).split() == ["UCB"] * len(modules)
