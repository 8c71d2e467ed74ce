"""The public names, which the package takes over when one of them is first used."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxbandit import random
from jaxbandit.core.records import parameters, per_arm, static
from jaxbandit.engine.round import Observation
from jaxbandit.environments import Empirical, Environment, Piecewise
from jaxbandit.families import (
    Bernoulli,
    Bounded,
    Exponential,
    Family,
    Gaussian,
    Poisson,
    UnknownVariance,
)
from jaxbandit.identification import (
    UCBE,
    AboveThreshold,
    BeatsControl,
    BestArm,
    Pairs,
    Question,
    SequentialHalving,
    SuccessiveRejects,
    TopArms,
)
from jaxbandit.identification.confidence_bounds import KLLUCB, Racing
from jaxbandit.identification.evidence import Evidence, likelihood_ratio, weights_step
from jaxbandit.identification.round_robin import UniformSampling
from jaxbandit.identification.stopping import ConfidenceStopping, LikelihoodStopping, StoppingRule
from jaxbandit.identification.strategy import Strategy
from jaxbandit.identification.then_commit import IdentifyThenCommit
from jaxbandit.identification.top_two import TopTwo
from jaxbandit.identification.tracking import BestChallenger, TrackAndStop
from jaxbandit.policies import (
    UCBV,
    Discounted,
    Exp3,
    Floor,
    MultinomialThompson,
    SlidingWindow,
    TsallisINF,
)
from jaxbandit.policies.base import IndexPolicy, RandomisedPolicy, StatsPolicy
from jaxbandit.policies.bounded import KnownGap, Potential
from jaxbandit.policies.commit import AdaptiveETC, ExploreThenCommit, SequentialETC, Uniform
from jaxbandit.policies.index import IMED, KLUCB, MOSS, UCB, Greedy
from jaxbandit.policies.policy import Policy
from jaxbandit.policies.randomised import EpsilonGreedy, Softmax
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import PolicyState, Stats
from jaxbandit.policies.thompson import Thompson
from jaxbandit.random.choice import argmax
from jaxbandit.random.streams import STREAM_VERSION
from jaxbandit.results.estimate import Estimate
from jaxbandit.results.identification import IdentificationResult
from jaxbandit.results.regret import RegretResult
from jaxbandit.simulation.identify import identify
from jaxbandit.simulation.simulate import simulate
from jaxbandit.solvers.allocation import characteristic_time, optimal_allocation, optimal_weights
from jaxbandit.solvers.confidence import kl, kl_lower, kl_upper
from jaxbandit.version import __version__

if TYPE_CHECKING:
    from jaxbandit import plots, rare, theory
    from jaxbandit.contract import check_family, check_policy, check_strategy
    from jaxbandit.gradients import estimate_gradient, expected_regret, expected_stopping_time
    from jaxbandit.gradients.optimisation import hardest_instance, tune
    from jaxbandit.results.tables import table
    from jaxbandit.simulation.check import check
    from jaxbandit.sweeps.api import load_sweep, sweep
    from jaxbandit.theory import lai_robbins

# These load on first use: matplotlib, xarray, SciPy and optax take seconds to import.
_LAZY_MODULES = {
    "rare": ("rare",),
    "results.tables": ("table",),
    "contract": ("check_family", "check_policy", "check_strategy"),
    "gradients": ("estimate_gradient", "expected_regret", "expected_stopping_time"),
    "gradients.optimisation": ("hardest_instance", "tune"),
    "plots": ("plots",),
    "simulation.check": ("check",),
    "sweeps.api": ("load_sweep", "sweep"),
    "theory": ("lai_robbins", "theory"),
}

__all__ = [
    "IMED",
    "KLLUCB",
    "KLUCB",
    "MOSS",
    "STREAM_VERSION",
    "UCB",
    "UCBE",
    "UCBV",
    "AboveThreshold",
    "AdaptiveETC",
    "BeatsControl",
    "Bernoulli",
    "BestArm",
    "BestChallenger",
    "Bounded",
    "ConfidenceStopping",
    "Discounted",
    "Empirical",
    "Environment",
    "EpsilonGreedy",
    "Estimate",
    "Evidence",
    "Exp3",
    "ExploreThenCommit",
    "Exponential",
    "Family",
    "Floor",
    "Gaussian",
    "Greedy",
    "IdentificationResult",
    "IdentifyThenCommit",
    "IndexPolicy",
    "KnownGap",
    "LikelihoodStopping",
    "MultinomialThompson",
    "Observation",
    "Pairs",
    "Piecewise",
    "Poisson",
    "Policy",
    "PolicyState",
    "Potential",
    "Question",
    "Racing",
    "RandomisedPolicy",
    "RegretResult",
    "SequentialETC",
    "SequentialHalving",
    "Setting",
    "SlidingWindow",
    "Softmax",
    "Stats",
    "StatsPolicy",
    "StoppingRule",
    "Strategy",
    "SuccessiveRejects",
    "Thompson",
    "TopArms",
    "TopTwo",
    "TrackAndStop",
    "TsallisINF",
    "Uniform",
    "UniformSampling",
    "UnknownVariance",
    "__version__",
    "argmax",
    "characteristic_time",
    "check",
    "check_family",
    "check_policy",
    "check_strategy",
    "estimate_gradient",
    "expected_regret",
    "expected_stopping_time",
    "hardest_instance",
    "identify",
    "kl",
    "kl_lower",
    "kl_upper",
    "lai_robbins",
    "likelihood_ratio",
    "load_sweep",
    "optimal_allocation",
    "optimal_weights",
    "parameters",
    "per_arm",
    "plots",
    "random",
    "rare",
    "simulate",
    "static",
    "sweep",
    "table",
    "theory",
    "tune",
    "weights_step",
]


def __getattr__(name: str) -> Any:
    for home, names in _LAZY_MODULES.items():
        if name in names:
            module = importlib.import_module(f"jaxbandit.{home}")
            return module if name == home else getattr(module, name)
    raise AttributeError(f"module 'jaxbandit' has no attribute {name!r}")
