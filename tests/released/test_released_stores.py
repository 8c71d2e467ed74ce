"""Stores written by the release keep their cells. Never make the fixtures again with later code."""

import json
import shutil

import pytest
import released_cases as cases
import xarray

import jaxbandit as jb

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


def test_a_store_resumes_with_no_cell_computed_again(tmp_path):
    store = shutil.copytree(STORES / "built-in", tmp_path / "store")
    for loaded, case in zip(jb.load_sweep(store, "all"), cases.STORED.values(), strict=True):
        resumed = cases.sweep(case, store)
        # None of this cell's four runs committed wrongly, so it was stored as 1.2 ± 0.
        outdated = (loaded.policy == "ExploreThenCommit") & (loaded.stderr == 0).all(
            loaded.stderr.dims[-1]
        )
        assert resumed.simulated_cells == outdated.sum() <= 1
        assert loaded.done.all() and resumed[list(loaded)].where(~outdated).equals(
            loaded.where(~outdated)
        )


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
