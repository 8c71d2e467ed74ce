"""Reference values for linear arms, and their formulas in plain NumPy."""

import json
from pathlib import Path

import numpy as np
import pytest

import jaxbandit as jb

REFERENCE = json.loads((Path(__file__).parent / "reference/linear.json").read_text())
FEATURES, THETA = np.array([[1, 0], [0, 1], [0.7, 0.6], [-0.5, 0.4]]), np.array([1, 0.2])
PROBLEM = jb.Linear(FEATURES, THETA)


def cases(key):
    """Each new shape compiles, so only the first is quick."""
    marked = [
        pytest.param(case, id=case["name"], marks=[pytest.mark.slow] * (number > 0))
        for number, case in enumerate(REFERENCE[key])
    ]
    return pytest.mark.parametrize("case", marked)


def problem_of(case):
    return jb.Linear(case["features"], case["theta"], case["sigma"])


def variances(features, weights, targets):
    """yᵀV⁺y."""
    features = np.asarray(features, float)
    inverse = np.linalg.pinv(features.T * np.asarray(weights, float) @ features, 1e-12)
    return np.einsum("pi,ij,pj->p", targets, inverse, targets)
