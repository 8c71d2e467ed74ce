"""The design that estimates every arm's mean best."""

from typing import Any, cast

import numpy as np
from jax import Array

from jaxbandit.families.linear import Linear
from jaxbandit.solvers.design import optimal_design
from jaxbandit.solvers.least_squares import spanning_set
from jaxbandit.solvers.linear import at_fixed_rank
from jaxbandit.theory.formula import Instance, evaluate


def g_optimal_design(features: Any) -> Array:
    """The shares w of pulls that minimise the largest xᵀV(w)⁻¹x among the arms: [*batch, K].

    `features` is [*batch, K, d]. That minimum is their rank (Kiefer and Wolfowitz, 1960). Where
    several designs attain it, this one spreads over them all.

    >>> np.round(np.array(jb.theory.g_optimal_design([[1, 0], [0, 1], [0.5, 0.5]]), float), 3)
    array([0.5, 0.5, 0. ])
    """
    family = Linear(features, sigma=1)  # type: ignore[arg-type]
    problem = family.replace(theta=np.zeros(family.features.shape[-1]))
    return evaluate("g_optimal_design", _design, problem)


def _design(instance: Instance) -> Array:
    features = cast(Linear, instance.problem).features
    basis = spanning_set(features)
    return at_fixed_rank(optimal_design(basis.coordinates, basis.coordinates)[0], features, basis)
