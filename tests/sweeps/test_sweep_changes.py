"""A sweep that cannot reuse the cells of its labels says why."""

import shutil
import warnings
from pathlib import Path

import pytest
from sweep_support import GAPS, small_sweep

import jaxbandit as jb
from jaxbandit.sweeps import api
from jaxbandit.sweeps.revisions import RECORD_REVISIONS

POLICY = """
import jaxbandit as jb
WIDTH, OTHER = 1.0, 1.0
class Mine(jb.IndexPolicy):
    c: float = 1.0
    def index(self, setting, stats, key):
        return stats.means + self.c * WIDTH * OTHER / stats.pulls
"""


@pytest.fixture
def said(monkeypatch):
    """What a sweep warns of before it computes anything."""

    def run(sweep=small_sweep, **options):
        with monkeypatch.context() as patch, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            patch.setattr(api, "compute_missing", lambda *_: 0)
            sweep(**options)
        return " ".join(str(warning.message) for warning in caught)

    return run


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    store = tmp_path_factory.mktemp("finished")
    small_sweep(store=store)
    return store


@pytest.mark.parametrize(
    ("change", "count", "reason"),
    [
        ({"runs": 15}, 3, "runs, from 16 to 15"),
        ({"seed": 2, "gaps": [4.0, *GAPS[:0:-1]]}, 2, "seed, from 0 to 2"),
        ({"engine": "scan"}, 3, "engine, from auto to scan"),
        ({"record": 2}, 3, "record"),
        ({"policies": {"UCB": jb.UCB(sigma=3)}}, 3, "policy 'UCB', from UCB() to UCB(sigma=3)"),
        ({"problem": lambda gap: jb.Gaussian([0, -min(gap, 0.5)] if gap < 1 else [1, 0])}, 1, ""),
    ],
)
def test_it_names_the_argument(change, count, reason, finished, tmp_path, said):
    store = shutil.copytree(finished, tmp_path / "store")
    for _ in range(2):  # the first has left a description, but no cells
        message = said(store=store, **change)
        assert message.startswith(f"{count} of 3 cells are computed again")
        assert message.endswith(f"What changed: {reason or 'the numbers of the problem'}")


@pytest.mark.parametrize(
    "change", [{}, {"gaps": [4.0, *GAPS]}, {"policies": {"new": jb.MOSS()}}, {"keep_runs": True}]
)
def test_new_cells_are_no_change(change, finished, tmp_path, said):
    assert not said(store=shutil.copytree(finished, tmp_path / "store"), **change)


def test_it_names_a_correction(finished, tmp_path, said, monkeypatch):
    monkeypatch.setitem(RECORD_REVISIONS, jb.UCB, lambda policy: 1)
    message = said(store=shutil.copytree(finished, tmp_path / "store"))
    assert message.endswith("has corrected the results of policy 'UCB'")


def test_it_names_the_code(tmp_path, said):
    def mine(source):
        exec(source, notebook := {"__name__": "__main__"})
        return {"store": tmp_path, "policies": notebook["Mine"]()}

    small_sweep(**mine(POLICY))
    for source in (POLICY + "WIDTH = 2", POLICY.replace("+", "-")):
        assert "What changed: the code of Mine, a value that it reads" in said(**mine(source))


def test_it_compares_with_files_that_note_no_sources(tmp_path, said):
    def sweep(runs):
        policies = {"ETC, Δ/2": lambda n: jb.ExploreThenCommit(n)}
        options = {"grid": {"gap": [0.5], "n": [2]}, "horizon": 20, "record": 2, "store": store}
        jb.sweep(lambda gap: jb.Gaussian([0.0, -gap], 0.0), policies, runs=runs, **options)

    store = shutil.copytree(Path(__file__).with_name("store_v1"), tmp_path / "store")
    assert "What changed: runs, from 4 to 5" in said(sweep, runs=5)
