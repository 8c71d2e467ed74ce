"""Events too rare for plain simulation, measured by importance sampling from other instances."""

from jaxbandit.rare.api import RareEstimate, error_probability, mean_regret, regret_tail

__all__ = ["RareEstimate", "error_probability", "mean_regret", "regret_tail"]
