"""Fast, differentiable simulation of stochastic multi-armed bandits in JAX.

A problem is a family of arms, such as `Bernoulli(means)`, or `Empirical` data, or a `Piecewise`
that changes. `simulate` plays a policy on it for a horizon, and `identify` runs a strategy until it
can answer, each over many runs at once.

>>> import jaxbandit as jb
>>> out = jb.simulate(jb.Bernoulli([0.75, 0.25]), jb.Uniform(), horizon=100, runs=1000)
>>> float(out.mean_regret[-1])
25.0

For regret: `KLUCB`, `UCB`, `Thompson` and more; subclass `IndexPolicy` for your own.
For identification: `TrackAndStop`, `TopTwo`, `SequentialHalving`, and questions such as `TopArms`.
For grids, tables and pictures: `sweep`, `table`, `plots`.
For bounds and small chances: `theory`, `rare`.
For derivatives and training: `expected_regret`, `tune`, `hardest_instance`.
On a new machine: `check`.
"""

import importlib as _importlib
import typing as _typing

from jaxbandit.core import system as _system  # noqa: F401  (it watches for forks from now on)
from jaxbandit.version import __version__ as __version__

if _typing.TYPE_CHECKING:
    from jaxbandit.exports import *  # noqa: F403


def __getattr__(name: str) -> _typing.Any:
    """JAX is imported with the first name that is used, so the command's help is spared it."""
    if name == "random":  # half-imported modules ask for it, and the rest would need them whole
        return _importlib.import_module("jaxbandit.random")
    if name.startswith("_") and name != "__all__":  # tools probe every module for such names
        raise AttributeError(f"module 'jaxbandit' has no attribute {name!r}")
    exports = _importlib.import_module("jaxbandit.exports")
    for loaded in vars(exports).keys() & {*exports.__all__, "__all__"}:
        globals().setdefault(loaded, getattr(exports, loaded))
    return globals()[name] if name in globals() else getattr(exports, name)


def __dir__() -> list[str]:
    return sorted(__getattr__("__all__"))
