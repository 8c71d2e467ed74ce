"""Samplers that vectorise, and whose streams do not change with the version of JAX."""

from jaxbandit.random.samplers import (
    bernoulli,
    beta,
    binomial,
    exponential,
    gamma,
    multinomial,
    normal,
    poisson,
    uniform,
)

__all__ = [
    "bernoulli",
    "beta",
    "binomial",
    "exponential",
    "gamma",
    "multinomial",
    "normal",
    "poisson",
    "uniform",
]
