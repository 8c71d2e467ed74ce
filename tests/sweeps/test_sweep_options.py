"""A sweep takes its options from `Options`."""

import dataclasses
import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sweep_support import SIZE, assert_same_cells, small_sweep, two_arms

import jaxbandit as jb
from jaxbandit.core.options import Options, lists_options, option
from jaxbandit.sweeps import tasks


@pytest.fixture
def received(monkeypatch):
    """Gives `simulate` two new options, and lists the values that its calls receive."""
    added = {"stride": option(1.0, "A number."), "eager": option(False, "A flag.", only="simulate")}
    for name, field in added.items():
        field.name = name
    fields, found = dataclasses.fields, []

    def with_added(record):
        return (*fields(record), *added.values()) if record is Options else fields(record)

    def simulate(problem, policy, **options):
        found.append({name: options.pop(name) for name in added if name in options})
        return jb.simulate(problem, policy, **options)

    monkeypatch.setattr(dataclasses, "fields", with_added)
    monkeypatch.setattr(tasks, "simulate", simulate)
    monkeypatch.setattr(jb, "sweep", lists_options()(inspect.unwrap(jb.sweep)))  # as on import
    return found


def test_a_new_option_reaches_the_jobs_and_the_keys_only_away_from_its_default(request, tmp_path):
    before = small_sweep(store=tmp_path)
    received = request.getfixturevalue("received")
    for same in ({}, {"stride": 1, "eager": False}, {"stride": None, "eager": None}):
        assert small_sweep(store=tmp_path, **same).identical(before.assign_attrs(simulated_cells=0))
    for change in ({"stride": 2.0}, {"stride": np.float32(3), "eager": True}):
        with pytest.warns(UserWarning, match="stride, from"):
            data = small_sweep(store=tmp_path, **change)
        assert data.simulated_cells == 3 and data.stride == change["stride"]
        assert received.pop() == change and not received


def test_a_new_option_is_checked_as_its_field_says(received):
    with pytest.raises(TypeError, match="eager must be True or False"):
        small_sweep(eager="yes")
    with pytest.raises(ValueError, match="eager is for sweeps of regret"):
        jb.sweep(two_arms(1), jb.UniformSampling(), budget=10, eager=True)
    with pytest.raises(ValueError, match="stride cannot be an axis"):
        small_sweep(grid={"gap": [1], "stride": [1, 2]})


def test_every_option_is_listed_and_none_means_its_default():
    assert Options.fields().keys() <= inspect.signature(jb.sweep).parameters.keys()
    defaults = dict.fromkeys(Options.fields().keys() - SIZE.keys())
    assert_same_cells(small_sweep(**defaults), small_sweep())
    with pytest.raises(TypeError, match=r"sweep\(\) got an unexpected keyword argument 'run'"):
        small_sweep(run=5)


@pytest.mark.slow
def test_probabilities_are_kept_with_the_runs(tmp_path):
    data = small_sweep(policies=jb.EpsilonGreedy(0.2), probabilities=True, store=tmp_path)
    assert data.trace_probabilities.dims == ("policy", "gap", "run", "round", "arm")
    assert_allclose(data.trace_probabilities.sel(round=slice(3, None)).min("arm"), 0.1, 1e-5)
    assert_same_cells(jb.load_sweep(tmp_path), data)


@pytest.mark.parametrize("task", [x for x in tasks._TASKS if x.is_rare], ids=lambda x: x.name)
def test_a_sweep_of_rare_events_takes_the_options_that_its_function_does(task):
    listed = inspect.signature(getattr(jb.rare, task.name)).parameters
    options = Options.fields().keys() - {"max_rounds"}  # which a budget has no use for
    assert set(filter(task.takes, options)) == options & listed.keys()


def test_an_axis_may_be_called_variances_unless_those_are_kept():
    def swept(**options):
        arms = lambda variances: two_arms(variances)  # noqa: E731
        return small_sweep(arms, grid={"variances": [0.25, 0.5, 1.0]}, keep_runs=True, **options)

    assert swept().regret.dims == ("policy", "variances", "run", "time")
    with pytest.raises(ValueError, match="has its own 'variances'"):
        swept(variances=True)
