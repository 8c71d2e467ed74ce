"""Regret, expectations and error rates on Bernoulli arms, with no sampling noise."""

from jaxbandit.exact.api import expectation, identify, regret
from jaxbandit.exact.results import ExactResult

__all__ = ["ExactResult", "expectation", "identify", "regret"]
