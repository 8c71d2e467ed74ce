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
For arms with features: `Linear`, with `LinUCB`, `LinearThompson` and `TrackAndStop`.
For grids, tables and pictures: `sweep`, `table`, `plots`.
For bounds, small probabilities, and values with no sampling noise: `theory`, `rare`, `exact`.
For derivatives and training: `expected_regret`, `tune`, `hardest_instance`.
On a new machine: `check`.
"""

import lazy_loader as _lazy_loader

from jaxbandit.core import system as _system  # noqa: F401  (it watches for forks from now on)

__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
