"""Results with known numbers, made without simulating."""

import numpy as np
import xarray

import jaxbandit as jb
from jaxbandit.families.base import broadcast_fields

RUNS = 40
TIMES = np.array([10, 100, 1000], np.int32)
PROBLEM = jb.Gaussian([0.0, -0.5, -0.5], sigma=2.0)


def _shared(problem, risk_axis, seed):
    problem = broadcast_fields(problem, problem.batch_shape, problem.arms)
    shape = (*problem.batch_shape, RUNS, *risk_axis)
    random = np.random.default_rng(seed)
    fields = {
        "problem": problem,
        "pulls": random.integers(1, 400, (*shape, problem.arms)),
        "means": random.uniform(0.1, 0.9, (*shape, problem.arms)).astype(np.float32),
        "recommended": np.zeros(shape, int),
        "valid": np.ones(shape, bool),
        "observed": None,
        "engine": "scan",
        "engine_reason": "",
        "devices": 1,
    }
    return fields, shape, random


def regret_result(problem=PROBLEM, seed=0):
    fields, shape, random = _shared(problem, (), seed)
    regret = random.uniform(1, 9, (*shape, len(TIMES))).cumsum(-1).astype(np.float32)
    return jb.RegretResult(
        times=TIMES, regret=regret, trace=None, _means=fields.pop("means"), **fields
    )


def stopping_result(problem=PROBLEM, delta=(0.01, 0.1, 1e-30), seed=0):
    fields, shape, _ = _shared(problem, np.shape(delta), seed)
    return jb.IdentificationResult(
        delta=np.array(delta, np.float32),
        stopping_time=fields["pulls"].sum(-1),
        stopped=np.ones(shape, bool),
        correct=np.ones(shape, bool),
        **fields,
    )


def rare_estimate(quantity, axis, levels, value=(1e-3, 1e-9, 1e-60), reliable=(True, True, True)):
    """The Dataset of an estimate of `jb.rare`, with errors of 5%."""
    value = np.array(value)
    variables = {quantity: value, "stderr": value / 20, "reliable": np.array(reliable)}
    return xarray.Dataset({name: (axis, x) for name, x in variables.items()}, {axis: levels})


def two_arms(gaps):
    gaps = np.asarray(gaps, float)
    return jb.Gaussian(np.stack([-gaps, 0 * gaps], axis=-1))
