"""Bounds and exact values to hold simulations against.

A function takes a problem, and numbers that broadcast against its batch. Outside its conditions
it raises `ValueError`, or gives NaN where its input is traced.
"""

from jaxbandit.theory.asymptotic import (
    bayes_optimal_regret,
    commitment_ratio,
    lai_robbins,
    lai_robbins_pulls,
    sample_complexity,
)
from jaxbandit.theory.bounded import (
    general_potential_bound,
    known_gap_bound,
    mean_and_gap_instances,
    mean_and_gap_lower_bound,
    only_gap_instances,
    only_gap_lower_bound,
    only_mean_instances,
    only_mean_left_side,
    potential_bound,
    two_gaussians,
)
from jaxbandit.theory.commit import (
    ETCBound,
    TwoGaussianConstants,
    adaptive_etc_bound,
    adaptive_etc_minimax_bound,
    etc_bound,
    etc_regret,
    measured_etc_bound,
    tuned_etc_length,
    two_gaussian_constants,
)
from jaxbandit.theory.design import g_optimal_design

__all__ = [
    "ETCBound",
    "TwoGaussianConstants",
    "adaptive_etc_bound",
    "adaptive_etc_minimax_bound",
    "bayes_optimal_regret",
    "commitment_ratio",
    "etc_bound",
    "etc_regret",
    "g_optimal_design",
    "general_potential_bound",
    "known_gap_bound",
    "lai_robbins",
    "lai_robbins_pulls",
    "mean_and_gap_instances",
    "mean_and_gap_lower_bound",
    "measured_etc_bound",
    "only_gap_instances",
    "only_gap_lower_bound",
    "only_mean_instances",
    "only_mean_left_side",
    "potential_bound",
    "sample_complexity",
    "tuned_etc_length",
    "two_gaussian_constants",
    "two_gaussians",
]
