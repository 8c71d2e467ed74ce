"""Data, arms that change, names and delays, in a sweep and its store."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sweep_support import SIZE, assert_same_cells, small_sweep, two_arms

import jaxbandit as jb
from jaxbandit.environments.changing import checked_any_problem
from jaxbandit.sweeps.cells import Table

UNIFORM = {"uniform": jb.Uniform()}


class Fading(jb.Environment):
    rate: float = 1.0

    def at(self, t):
        return jb.Gaussian(jnp.stack([1 - self.rate * t, 0.0]), 0.0)


class Favouring(jb.IndexPolicy):
    params: Any = jb.parameters()

    def index(self, setting, stats, key):
        return self.params["bias"]


def test_equal_data_are_held_once():
    table = Table(checked_any_problem)
    entries = [table.add(jb.Empirical([[0, high], [1]])) for high in (3, 4, 3)]
    first, other, again = (table.stacked(np.array([entry] * 5)) for entry in entries)
    assert len(table.forms) == 1 and first.means.shape == (5, 2)
    assert first.values is again.values and other.values.tolist() == [0, 4, 1]


def test_a_store_notices_changed_data_but_not_changed_names(tmp_path):
    def sweep(data):
        return small_sweep(jb.Empirical(data), UNIFORM, grid=None, store=tmp_path)

    first = sweep({"NA": [0, 4], "007": [1, 1]})
    alone = jb.simulate(jb.Empirical([[0, 4], [1, 1]]), jb.Uniform(), **SIZE)
    assert_allclose(first.mean_regret[0], alone.mean_regret)
    assert first.arm.values.tolist() == [0, 1] and first.arm_name.values.tolist() == ["NA", "007"]
    assert_same_cells(jb.load_sweep(tmp_path), first)

    renamed = sweep({"a": [0, 4], "b": [1, 1]})
    assert renamed.simulated_cells == 0 and renamed.arm_name.values.tolist() == ["a", "b"]
    with pytest.warns(UserWarning, match="the numbers of the problem"):
        assert sweep({"a": [1, 3], "b": [1, 1]}).simulated_cells == 1  # of the same means


def test_names_that_differ_lie_along_their_axis():
    def problem(kind, gap):
        return jb.Gaussian({"best": 0, kind: -gap}) if kind else two_arms(gap)

    data = small_sweep(problem, grid={"gap": [0.25, 0.5, 1], "kind": ["x", ""]})
    assert data.arm_name.dims == ("kind", "arm")
    assert data.arm_name.values.tolist() == [["best", "x"], ["", ""]]


@pytest.mark.parametrize("common_noise", [True, False])
def test_each_cell_has_its_own_segments(common_noise):
    """Round robin loses 1 in every other round, and so does the first arm after the switch."""

    def problem(switch):
        return jb.Piecewise(jb.Gaussian([[1, 0], [0, 1]], 0), [0, switch])

    options = {"grid": {"switch": [10, 30]}, "common_noise": common_noise, "keep_runs": True}
    data = small_sweep(problem, jb.UniformSampling(), **options).sel(time=60).squeeze()
    assert_array_equal(data.mean_regret, [30, 30])
    assert_array_equal(data.mean_fixed_arm_regret, [20, 0])
    assert "true_means" not in data and data.regret.shape == (2, 16)


def test_a_users_environment_batches_and_parameters_enter_the_keys(calls, tmp_path):
    def favouring(arm_first):
        return Favouring({"bias": np.eye(2)[arm_first]})

    grid = {"rate": [0.0, 1.0], "arm_first": [0, 1]}
    data = small_sweep(lambda rate: Fading(rate), favouring, grid=grid, store=tmp_path)
    # After one pull of each. At rate 1, the first arm is 1, 2, ... behind from round 2 on.
    assert_array_equal(data.mean_regret.sel(time=60, arm_first=0).squeeze()[0], 1)
    assert_array_equal(data.mean_regret.sel(time=60, arm_first=1).squeeze()[0], 59)
    assert data.mean_regret.sel(time=60, arm_first=0, rate=1) >= sum(range(59))
    assert calls == [2, 2] and data.true_rate.sel(rate=1).min() == 1


def test_delays_make_an_axis_on_which_no_delay_is_the_plain_cell(tmp_path):
    plain = small_sweep(store=tmp_path)
    data = small_sweep(delay=[0, 5], store=tmp_path)
    assert data.simulated_cells == 3
    assert_same_cells(data.sel(delay=0, drop=True), plain)
    alone = jb.simulate(two_arms(0.5), jb.UCB(), delay=5, **SIZE)
    assert_allclose(data.mean_regret.sel(delay=5, gap=0.5).squeeze(), alone.mean_regret, 1e-6)
    assert small_sweep(grid={"gap": [0.5], "delay": [0, 5]}, store=tmp_path).simulated_cells == 0


def test_an_axis_called_delay_that_a_function_takes_delays_nothing():
    data = small_sweep(lambda delay: two_arms(delay), grid={"delay": [0.25, 0.5, 1.0]})
    assert_array_equal(data.mean_regret, small_sweep().mean_regret)


def test_an_axis_called_delay_that_no_function_names_gets_a_warning():
    with pytest.warns(UserWarning, match=r"no reward is delayed: pass delay=\[\.\.\.\]"):
        small_sweep(lambda **axes: two_arms(1 + axes["delay"]), grid={"delay": [0, 1, 2]})


def test_a_drawn_delay_follows_the_grid_and_variances_are_kept():
    late = {"max_delay": 8, "variances": True}
    data = small_sweep(gaps=[0.5, 1], delay=lambda gap: jb.Poisson([4 * gap]), **late)
    alone = jb.simulate(two_arms(1), jb.UCB(), delay=jb.Poisson([4]), **late, **SIZE)
    assert_allclose(data.mean_regret.sel(gap=1).squeeze(), alone.mean_regret, 1e-6)
    assert_allclose(data.mean_variances.sel(gap=1).squeeze(), alone.variances.mean(0), 1e-5)


def test_a_policy_that_takes_no_delay_is_refused_before_its_other_cells_run(calls):
    with pytest.raises(ValueError, match=r"(?s)each reward at once.*in policy 'Exp3'"):
        small_sweep(jb.Bernoulli([0.5, 0.4]), jb.Exp3(), grid=None, delay=[0, 5])
    assert not calls
