# The public names. Each is imported when it is first used, so the command's help needs no JAX.

from . import (
    contract as contract,
    exact as exact,
    plots as plots,
    random as random,
    rare as rare,
    theory as theory,
)
from .contract.family import check_family as check_family
from .contract.policy import check_policy as check_policy, check_strategy as check_strategy
from .core.records import parameters as parameters, per_arm as per_arm, static as static
from .engine.round import Observation as Observation
from .environments.changing import Environment as Environment, Piecewise as Piecewise
from .environments.empirical import Empirical as Empirical
from .families.base import Family as Family
from .families.bounded import Bounded as Bounded
from .families.builtin import (
    Bernoulli as Bernoulli,
    Exponential as Exponential,
    Gaussian as Gaussian,
    Poisson as Poisson,
    UnknownVariance as UnknownVariance,
)
from .families.linear import Linear as Linear
from .gradients.expectations import (
    expected_regret as expected_regret,
    expected_stopping_time as expected_stopping_time,
)
from .gradients.hardest import hardest_instance as hardest_instance
from .gradients.optimisation import tune as tune
from .gradients.standard_errors import estimate_gradient as estimate_gradient
from .identification.fixed_budget import (
    UCBE as UCBE,
    SequentialHalving as SequentialHalving,
    SuccessiveRejects as SuccessiveRejects,
)
from .identification.fixed_confidence import (
    KLLUCB as KLLUCB,
    IdentifyThenCommit as IdentifyThenCommit,
    Racing as Racing,
    TopTwo as TopTwo,
    UniformSampling as UniformSampling,
)
from .identification.linear import LinearStopping as LinearStopping
from .identification.stopping import (
    ConfidenceStopping as ConfidenceStopping,
    Evidence as Evidence,
    LikelihoodStopping as LikelihoodStopping,
    StoppingRule as StoppingRule,
    likelihood_ratio as likelihood_ratio,
)
from .identification.strategy import Strategy as Strategy
from .identification.track_and_stop import (
    BestChallenger as BestChallenger,
    TrackAndStop as TrackAndStop,
    weights_step as weights_step,
)
from .policies.bayesian import BayesUCB as BayesUCB, InformationDirected as InformationDirected
from .policies.bounded_regret import KnownGap as KnownGap, Potential as Potential
from .policies.commit import (
    AdaptiveETC as AdaptiveETC,
    ExploreThenCommit as ExploreThenCommit,
    SequentialETC as SequentialETC,
    Uniform as Uniform,
)
from .policies.index import (
    IMED as IMED,
    KLUCB as KLUCB,
    MOSS as MOSS,
    UCB as UCB,
    UCBV as UCBV,
    Greedy as Greedy,
)
from .policies.linear import LinearThompson as LinearThompson, LinUCB as LinUCB
from .policies.policy import (
    IndexPolicy as IndexPolicy,
    Policy as Policy,
    RandomisedPolicy as RandomisedPolicy,
    StatsPolicy as StatsPolicy,
)
from .policies.randomised import (
    EpsilonGreedy as EpsilonGreedy,
    Exp3 as Exp3,
    Softmax as Softmax,
    TsallisINF as TsallisINF,
)
from .policies.restarted import Restarted as Restarted
from .policies.setting import Setting as Setting
from .policies.stats import PolicyState as PolicyState, Stats as Stats
from .policies.thompson import MultinomialThompson as MultinomialThompson, Thompson as Thompson
from .policies.wrappers import (
    Discounted as Discounted,
    Floor as Floor,
    SlidingWindow as SlidingWindow,
)
from .random.choice import argmax as argmax
from .random.streams import STREAM_VERSION as STREAM_VERSION
from .results.estimate import Estimate as Estimate
from .results.simulated import (
    IdentificationResult as IdentificationResult,
    RegretResult as RegretResult,
)
from .results.tables import table as table
from .simulation.api import identify as identify, simulate as simulate
from .simulation.check import check as check
from .solvers.allocation import (
    characteristic_time as characteristic_time,
    optimal_allocation as optimal_allocation,
    optimal_weights as optimal_weights,
)
from .solvers.confidence import kl as kl, kl_lower as kl_lower, kl_upper as kl_upper
from .solvers.kinf import kinf as kinf
from .solvers.pairs import Pairs as Pairs
from .solvers.questions import (
    AboveThreshold as AboveThreshold,
    BeatsControl as BeatsControl,
    BestArm as BestArm,
    Question as Question,
    TopArms as TopArms,
)
from .sweeps.api import load_sweep as load_sweep, sweep as sweep
from .theory.asymptotic import lai_robbins as lai_robbins
from .version import __version__ as __version__
