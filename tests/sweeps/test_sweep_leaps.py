"""Sweeps whose cells leap, or count past 32 bits."""

import jax.numpy as jnp
import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from sweep_support import assert_same_cells, cell_files, two_arms

import jaxbandit as jb

LONG = 10**18 + 1
SIZE = {"runs": 16, "record": 3, "progress": False}
COMMITS = jb.ExploreThenCommit(400)


def swept(horizon, policy=COMMITS, gaps=(0.3,), **options):
    return jb.sweep(two_arms, policy, grid={"gap": gaps}, horizon=horizon, **SIZE | options)


def test_plain_and_leaping_cells_are_those_of_single_calls(tmp_path):
    data = swept([1e3, LONG - 1, LONG], keep_runs=True, store=tmp_path / "store")
    assert data.horizon.values.tolist() == [1000, LONG - 1, LONG]
    assert data.leapt.values.ravel().tolist() == [False, True, True]
    for horizon in (1000, LONG):
        alone = jb.simulate(two_arms(0.3), COMMITS, horizon=horizon, **SIZE)
        cell = data.sel(horizon=horizon, time=np.asarray(alone.times)).squeeze()
        for name in ("regret", "mean_regret", "stderr", "means"):
            assert_array_equal(cell[name], getattr(alone, name))
        assert cell.pulls.values.tolist() == alone.pulls.tolist()
    assert_allclose(cell.mean_regret, 400 * 0.3, 1e-14)  # with the gap's own digits
    assert_same_cells(jb.load_sweep(tmp_path / "store"), data)
    data.to_netcdf(tmp_path / "data.nc")
    with xarray.open_dataset(tmp_path / "data.nc") as saved:
        assert saved.time[-1].item() == saved.pulls[0, 0, -1, 0].values.sum() == LONG


def test_a_problem_is_the_same_in_its_plain_and_leaping_cells():
    data = swept([1000, LONG], record=None)
    assert (data.true_means.diff("horizon") == 0).all()


def test_only_a_cell_that_leaps_has_a_new_key(tmp_path):
    plain = swept(10**8, leap=False, store=tmp_path)
    (file,) = cell_files(tmp_path)
    with xarray.open_dataset(file) as stored:  # as the release before leaps wrote it
        assert stored.key.item() == b"3b7d3911c53bdd614a468862e46ab5d7"
    with pytest.warns(UserWarning, match="changed: policy 'ExploreThenCommit' now leaps .leap=F"):
        leaping = swept(10**8, store=tmp_path)
    assert "leapt" not in plain and leaping.leapt.all()
    assert jb.load_sweep(tmp_path, 0).equals(plain)
    for leap, expected in ((True, leaping), (False, plain)):
        again = swept(10**8, leap=leap, store=tmp_path)
        assert again.simulated_cells == 0 and again.equals(expected)

    swept(1000, store=tmp_path / "short")
    assert swept(1000, leap=False, store=tmp_path / "short").simulated_cells == 0
    assert swept([1000, LONG], store=tmp_path / "short").simulated_cells == 1


def test_a_leaping_cell_is_known_by_all_its_digits(tmp_path):
    jb.sweep(two_arms(0.3), COMMITS, horizon=LONG, store=tmp_path, **SIZE)
    with pytest.warns(UserWarning, match="the numbers of the problem"):
        data = jb.sweep(two_arms(0.3 + 1e-10), COMMITS, horizon=LONG, store=tmp_path, **SIZE)
    assert_allclose(data.mean_regret, 400 * (0.3 + 1e-10), 1e-14)


@pytest.mark.parametrize(
    ("options", "cause", "place"),
    [
        ({"policy": jb.UCB(), "gaps": [0.5, 0]}, "days or more: its best arms tie", "gap=0"),
        ({"policy": [COMMITS, jb.Softmax(1)]}, "days or more: it cannot leap", "'Softmax'"),
        ({"policy": [COMMITS, jb.Softmax(1)], "leap": True}, "cannot leap", "'Softmax'"),
        ({"policy": jb.UCB(), "leap": False}, "leap=False plays every", f"horizon={LONG}"),
    ],
)
def test_a_cell_that_would_take_days_is_refused_before_any_runs(calls, options, cause, place):
    with pytest.raises(ValueError, match=cause) as refusal:
        swept([1000, LONG], **options)
    assert not calls and place in refusal.value.__notes__[0]


def test_a_rare_cell_that_cannot_leap_is_a_plain_one(monkeypatch):
    def precision(event, *_):
        raise EOFError(event.problem.means.dtype)

    monkeypatch.setattr("jaxbandit.rare.api.estimated", precision)
    given = {"policy": jb.Potential(best_mean=0, epsilon=0.1), "rare": True, "record": None}
    with pytest.raises(EOFError, match="float32"):
        swept(10**8, **given)
    with pytest.raises(ValueError, match=r"days or more.*tilts Potential's own draws"):
        swept([1000, LONG], **given)


@pytest.mark.slow
def test_a_rare_cell_leaps():
    given = {"horizon": LONG, "runs": 400}
    data = jb.sweep(two_arms(0.3), COMMITS, rare=True, **given)
    assert data.leapt and data.value == jb.rare.mean_regret(two_arms(0.3), COMMITS, **given).value


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"horizon": 2**63}, "past the counters' limit"),
        ({"horizon": 100, "leap": 1}, "leap must be True or False"),
        ({"horizon": 100, "feedback_at": 10}, "must be a list of rounds"),
    ],
)
def test_bad_input(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        swept(**options)


def test_the_rounds_of_feedback_reach_the_cells_and_their_keys(tmp_path):
    def late(rounds):
        return swept(60, jb.UCB(), feedback_at=rounds, leap=False, store=tmp_path)

    data = late([10, 30])
    alone = jb.simulate(
        two_arms(0.3), jb.UCB(), horizon=60, feedback_at=[10, 30], leap=False, **SIZE
    )
    assert_array_equal(data.mean_regret.squeeze(), alone.mean_regret)
    assert late(np.array([30.0, 10.0])).simulated_cells == 0
    with pytest.warns(UserWarning, match=r"feedback_at, from \[10, 30\] to \[10, 31\]"):
        late([10, 31])


@pytest.mark.slow
def test_a_cap_past_32_bits_gives_the_runs_of_a_single_call():
    given = {"delta": [0.1, 0.01], "max_rounds": 2**63 - 1, "runs": 16}
    data = jb.sweep(two_arms(0.3), jb.UniformSampling(), keep_runs=True, **given)
    alone = jb.identify(two_arms(0.3), jb.UniformSampling(), **given)
    assert data.max_rounds == 2**63 - 1 and ("leapt" in data) == alone.leapt
    assert_array_equal(data.stopping_time[0].T, alone.stopping_time)
    assert_array_equal(data.mean_stopping_time[0], alone.mean_stopping_time)


@pytest.mark.slow
@pytest.mark.parametrize("leap", [False, True])
def test_a_list_of_risks_on_data_with_rounds_of_feedback(leap):
    call = jb.Empirical([[0, 1, 1], [0, 0, 1]]), jb.UniformSampling(family=jb.Bernoulli())
    given = {"feedback_at": np.arange(5, 2000, 5), "runs": 16, "leap": leap}
    data = jb.sweep(*call, delta=[0.1, 0.01], keep_runs=True, **given)
    alone = jb.identify(*call, delta=0.01, **given)
    assert_array_equal(data.stopping_time.sel(delta=0.01)[0], alone.stopping_time)


@pytest.mark.slow
def test_a_users_index_is_known_by_its_trace_in_64_bits(tmp_path):
    def policy(width):
        class Late(jb.IndexPolicy):
            monotone_index = True

            def index(self, setting, stats, key):
                return stats.means + (width * jnp.log(stats.t % 2**62) / stats.pulls) ** 0.5

        return {"mine": Late()}

    assert swept(LONG, policy(2.0), store=tmp_path).leapt.all()
    assert swept(LONG, policy(2.0), store=tmp_path).simulated_cells == 0
    with pytest.warns(UserWarning, match="the code of Late"):
        swept(LONG, policy(2.0 + 1e-10), store=tmp_path)
