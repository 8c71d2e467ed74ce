"""Samplers that vectorise, and whose streams do not change with the version of JAX."""

from jaxbandit.random.samplers import bernoulli, beta, exponential, gamma, normal, poisson, uniform

__all__ = ["bernoulli", "beta", "exponential", "gamma", "normal", "poisson", "uniform"]
