"""Stores written by the release keep their cells. Never make the fixtures again with later code."""

import json
import shutil

import pytest
import released_cases as cases

import jaxbandit as jb

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

KEYED = [("built-in", *case) for case in cases.KEYED.items()]
KEYED += [(cases.PYTHON, *case) for case in cases.USERS_KEYED.items()]
# Their released cells could be wrong, so they must be computed again.
CORRECTED = {("built-in", "policies"): {"Softmax"}, (cases.PYTHON, "policies"): {"Potential"}}


def fixture(*parts):
    path = cases.HERE.joinpath(*parts)
    if not path.exists() and cases.PYTHON in path.name:
        pytest.skip(f"the release wrote no keys under {cases.PYTHON}")
    return path


@pytest.mark.parametrize("writer, title, case", KEYED, ids=[f"{w} {t}" for w, t, _ in KEYED])
def test_keys_are_the_released_ones(writer, title, case):
    released = json.loads(fixture("keys", f"{writer}.json").read_text())[title]
    found = cases.keys(case)
    assert found.keys() == released.keys()
    changed = {label for label in found if found[label] != released[label]}
    assert changed == CORRECTED.get((writer, title), set())


@pytest.mark.parametrize(
    "writer, stored", [("built-in", cases.STORED), (cases.PYTHON, cases.USERS_STORED)]
)
def test_a_store_resumes_with_no_right_cell_computed_again(writer, stored, tmp_path):
    store = shutil.copytree(fixture("stores", writer), tmp_path / "store")
    for loaded, case in zip(jb.load_sweep(store, "all"), stored.values(), strict=True):
        resumed = cases.sweep(case, store)
        # None of this cell's four runs committed wrongly, so it was stored as 1.2 ± 0.
        outdated = (loaded.policy == "ExploreThenCommit") & (loaded.stderr == 0).all(
            loaded.stderr.dims[-1]
        )
        assert resumed.simulated_cells == outdated.sum() <= 1
        assert loaded.done.all() and resumed[list(loaded)].where(~outdated).equals(
            loaded.where(~outdated)
        )


@pytest.mark.parametrize("writer", ["python3.11", "python3.12", "python3.13"])
def test_a_store_of_any_python_loads(writer):
    regret, identification = jb.load_sweep(cases.HERE / "stores" / writer, "all")
    alternate = regret.sel(policy="Alternate", time=30)
    assert alternate.mean_regret == 15 * 0.5 and (alternate.observed_first == 15).all()
    assert identification.mean_stopping_time > 2
