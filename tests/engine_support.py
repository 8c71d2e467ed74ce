import contextlib
import subprocess
import sys
from unittest import mock

import jax
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.engine import execute

MEANS = np.array([0.7, 0.5, 0.3], np.float32)
both_engines = pytest.mark.parametrize(
    "engine", ["fused", pytest.param("scan", marks=pytest.mark.slow)]
)


def ucb(means=MEANS, policy=None, **options):
    """Tests that keep these sizes share their compilations."""
    options = {"horizon": 200, "runs": 64, "record": 4} | options
    return jb.simulate(jb.Bernoulli(means), policy or jb.UCB(), **options)


def uniform_search(means=MEANS, **options):
    options = {"delta": [0.1, 0.01], "runs": 200} | options
    return jb.identify(jb.Bernoulli(means), jb.UniformSampling(), **options)


def assert_same_runs(found, expected):
    np.testing.assert_array_equal(found.pulls, expected.pulls)
    np.testing.assert_array_equal(found.recommended, expected.recommended)


_listeners = []


@jax.monitoring.register_event_duration_secs_listener
def _listen(event, seconds, **details):
    if event.endswith("backend_compile_duration"):
        for names in _listeners:
            names.append(details.get("fun_name"))


@contextlib.contextmanager
def compilations():
    """Collects the names of the functions that XLA compiles."""
    _listeners.append([])
    try:
        yield _listeners[-1]
    finally:
        _listeners.pop()


@contextlib.contextmanager
def programs():
    """Collects the program of each concrete job, which knows its stepper and its sizes."""
    found, run = [], execute._from_python

    def noted(program, *arguments):
        found.append(program)
        return run(program, *arguments)

    with mock.patch.object(execute, "_from_python", noted):
        yield found


def run_python(source, **options):
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout
