"""Stores written by the release keep their cells. Never make the fixtures again with later code."""

import json
import shutil
from types import SimpleNamespace

import pytest
import released_cases as cases
import xarray

import jaxbandit as jb
from jaxbandit.sweeps.revisions import cell_revisions

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

STORES = cases.HERE / "stores"
# Their released cells could be wrong, so they must be computed again.
CORRECTED = {"policies": {"Softmax"}}


@pytest.mark.parametrize("title", cases.KEYED)
def test_keys_are_the_released_ones(title):
    released = json.loads((cases.HERE / "keys" / "built-in.json").read_text())[title]
    found = cases.keys(cases.KEYED[title])
    assert found.keys() == released.keys()
    changed = {label for label in found if found[label] != released[label]}
    assert changed == CORRECTED.get(title, set())


def test_a_store_resumes_with_no_right_cell_computed_again(tmp_path):
    store = shutil.copytree(STORES / "built-in", tmp_path / "store")
    loaded, resumed = jb.load_sweep(store, 0), cases.sweep(cases.STORED["regret"], store)
    # None of this cell's four runs committed wrongly, so it was stored as 1.2 ± 0.
    outdated = (loaded.policy == "ExploreThenCommit") & (loaded.stderr == 0).all("time")
    assert resumed.simulated_cells == outdated.sum() == 1
    assert loaded.done.all()
    assert resumed[list(loaded)].where(~outdated).equals(loaded.where(~outdated))


def test_cells_of_the_former_default_threshold_are_computed_again(tmp_path):
    store = shutil.copytree(STORES / "built-in", tmp_path / "store")
    loaded = jb.load_sweep(store, 1)
    with pytest.warns(UserWarning, match="4 of 4 cells.*has corrected the results"):
        resumed = cases.sweep(cases.STORED["identification"], store)
    assert loaded.done.all() and (resumed.stopping_time.mean() < loaded.stopping_time.mean())


UNKNOWN, MANY = jb.UnknownVariance(), jb.Bernoulli([0.5] + [0.1] * 32)


@pytest.mark.parametrize(
    ("problem", "policy", "size", "is_revised"),
    [
        (cases.NORMALS, jb.TopTwo(), "delta", True),
        (cases.NORMALS, jb.TopTwo(), "budget", False),
        (cases.NORMALS, jb.TopTwo(threshold="mixture"), "delta", False),
        (cases.NORMALS, jb.TopTwo(stopping=jb.ConfidenceStopping()), "delta", True),
        (cases.NORMALS, jb.KLLUCB(stopping=jb.ConfidenceStopping("mixture")), "delta", True),
        (cases.NORMALS, jb.IdentifyThenCommit(jb.UniformSampling()), "horizon", True),
        (cases.COINS, jb.TopTwo(family=jb.Gaussian(sigma=0.5)), "delta", True),
        (cases.COINS, jb.Floor(jb.Thompson(), 0.1, family=UNKNOWN), "horizon", True),
        (cases.NORMALS, jb.UniformSampling(family=UNKNOWN), "delta", False),
        (MANY, jb.TrackAndStop(exploration="gk16"), "delta", True),
        (MANY, jb.TopTwo(), "delta", False),
    ],
)
def test_which_cells_are_revised(problem, policy, size, is_revised):
    task = SimpleNamespace(size=size, is_rare=False)
    assert bool(cell_revisions(task, problem, policy)) == is_revised


def test_rare_cells_are_revised():
    assert cell_revisions(SimpleNamespace(size="horizon", is_rare=True), cases.COINS, jb.UCB())


def test_a_store_opens_with_all_that_its_sweeps_returned():
    returned = map(xarray.Dataset.from_dict, json.loads((STORES / "5c44cf1.json").read_text()))
    for loaded, then in zip(jb.load_sweep(STORES / "5c44cf1", "all"), returned, strict=True):
        xarray.testing.assert_equal(loaded[[*then.data_vars]], then)
        del then.attrs["simulated_cells"]
        assert then.attrs.items() <= loaded.attrs.items()


@pytest.mark.slow
def test_only_the_cells_of_users_code_are_computed_again_and_only_once(tmp_path):
    store = shutil.copytree(STORES / "5c44cf1", tmp_path / "store")
    then = jb.load_sweep(store, 0)
    with pytest.warns(UserWarning, match="2 of 6 cells.*now knows Optimist by its trace"):
        now = cases.sweep(cases.LATER_STORED["regret"], store)
    xarray.testing.assert_equal(now.regret, then.regret)
    assert cases.sweep(cases.LATER_STORED["regret"], store).simulated_cells == 0


@pytest.mark.parametrize(
    "case",
    [
        (cases.COINS, cases.USERS_POLICIES, cases.REGRET),
        (cases.COINS, cases.USERS_STRATEGIES, cases.RISK),
        cases.USERS_STORED["regret"],
    ],
)
def test_each_kind_of_users_code_has_a_lasting_key(case):
    assert cases.keys(case) == cases.keys(case)


@pytest.mark.parametrize("writer", ["python3.11", "python3.12", "python3.13"])
def test_a_store_of_any_python_loads(writer):
    regret, identification = jb.load_sweep(STORES / writer, "all")
    alternate = regret.sel(policy="Alternate", time=30)
    assert alternate.mean_regret == 15 * 0.5 and (alternate.observed_first == 15).all()
    assert identification.mean_stopping_time > 2
