"""A store resumes, never gives stale cells, and survives what can happen to files."""

import errno
import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray
from hypothesis import example, given, settings, strategies as st
from numpy.testing import assert_array_equal
from sweep_support import GAPS, HORIZONS, assert_same_cells, cell_files, small_sweep, start_python

import jaxbandit as jb
from jaxbandit.core.platforms import enable_x64
from jaxbandit.random import streams
from jaxbandit.sweeps.store import Store

pytestmark = pytest.mark.filterwarnings("ignore:.*cells are computed again:UserWarning")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    store = tmp_path_factory.mktemp("finished")
    return store, small_sweep(horizon=HORIZONS, store=store)


@pytest.fixture
def store(finished, tmp_path):
    """Twelve cells in four files."""
    return shutil.copytree(finished[0], tmp_path / "store")


@pytest.fixture
def whole(finished):
    return finished[1]


def resume(store, **options):
    return small_sweep(**{"horizon": HORIZONS, "store": store, **options})


def test_resuming_simulates_and_writes_nothing(store, whole, calls):
    before = sorted(store.iterdir())
    again = resume(store)
    assert not calls and again.simulated_cells == 0 and sorted(store.iterdir()) == before
    xarray.testing.assert_identical(again.assign_attrs(simulated_cells=12), whole)
    xarray.testing.assert_identical(jb.load_sweep(store).assign_attrs(simulated_cells=12), whole)


def test_a_longer_grid_computes_only_the_new_cells(store, whole):
    longer = {"gaps": [2.0, 1.0, 0.25, 0.75, 0.5, 3.0], "horizon": [*HORIZONS, 60]}
    data = resume(store, policies={"renamed": jb.UCB()}, **longer)
    assert data.simulated_cells == 30 - 12
    assert_same_cells(data, small_sweep(policies={"renamed": jb.UCB()}, **longer))


@pytest.mark.parametrize(
    "change",
    [
        {"problem": lambda gap: jb.Gaussian([0.0, -gap], 2.0)},
        {"problem": lambda gap: jb.Gaussian([-gap, 0.0])},
        {"seed": 1},
        {"runs": 15},
        {"first_run": 1},
        {"horizon": 61},
        {"record": [20, 41]},
        {"common_noise": False},
        {"keep_runs": True},
        pytest.param({"policies": {"UCB": jb.UCB(sigma=3)}}, marks=pytest.mark.slow),
        pytest.param({"feedback_every": 5}, marks=pytest.mark.slow),
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_change_gets_fresh_cells_and_leaves_the_old_readable(change, tmp_path):
    old, new = small_sweep(store=tmp_path), small_sweep(store=tmp_path, **change)
    assert new.simulated_cells == 3 and not new.equals(old)
    assert_same_cells(new, small_sweep(**change))
    for found, expected in zip(jb.load_sweep(tmp_path, "all"), (old, new), strict=True):
        assert_same_cells(found, expected)
    assert small_sweep(store=tmp_path).simulated_cells == 0
    assert_same_cells(jb.load_sweep(tmp_path), old)
    assert_same_cells(jb.load_sweep(tmp_path, 0), new)


def test_a_new_stream_version_gets_fresh_cells(store, whole, monkeypatch):
    monkeypatch.setattr(streams, "STREAM_VERSION", streams.STREAM_VERSION + 1)
    assert resume(store).simulated_cells == 12
    assert jb.load_sweep(store, 0).stream_version == whole.stream_version


@pytest.mark.slow
def test_another_precision_gets_fresh_cells(store):
    with enable_x64(True):
        data = resume(store)
    assert (data.simulated_cells, data.precision) == (12, "float64")
    assert data.mean_regret.dtype == jb.load_sweep(store).mean_regret.dtype == np.float64


def test_files_are_plain_netcdf(store, whole):
    for path in cell_files(store):
        file = xarray.load_dataset(path)
        assert file.format_version == 1 and file.mean_regret.dims == ("cell", "time")
        labels = json.loads(file.notes)["labels"]
        expected = whole.sel(policy="UCB", gap=labels["gap"], horizon=labels["horizon"][0])
        assert_array_equal(file.mean_regret, expected.mean_regret.sel(time=file.time))


@pytest.mark.exhaustive
@settings(derandomize=True, max_examples=12, deadline=None, database=None)
@given(st.lists(st.text(), min_size=3, max_size=3, unique=True))
@example(["../../up", "a/b\\c:*?", ""])
@example(["Δ = ½ 🎰", "nul\0", "\ud800" + "x" * 5000])
@example(["1", "1.0", "nan"])
def test_any_text_is_a_label(labels):
    gap_of, axis = dict(zip(labels, GAPS)), f"axis {labels[0]}"
    with tempfile.TemporaryDirectory() as folder:
        data = small_sweep(
            lambda **axes: jb.Gaussian([0.0, -gap_of[axes[axis]]]),
            dict.fromkeys(labels, jb.UCB()),
            grid={axis: labels},
            store=Path(folder) / "résultats [1] *",
        )
        assert_same_cells(jb.load_sweep(Path(folder) / "résultats [1] *"), data)
    assert data.policy.values.tolist() == data[axis].values.tolist() == labels
    assert_array_equal(data.true_means[0, :, 1], np.negative(GAPS))


def flip_a_number(content, path):
    with h5py.File(path) as file:
        place = file["mean_regret"].id.get_offset()
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content, _: b"",
        lambda content, _: content[: len(content) // 2],
        lambda content, _: content[:-1],
        lambda content, _: content[:3000] + bytes(len(content) - 3000),
        flip_a_number,
    ],
)
def test_a_damaged_file_costs_only_its_own_cells(damage, store, whole):
    path = cell_files(store)[1]
    path.write_bytes(damage(path.read_bytes(), path))
    with pytest.warns(RuntimeWarning, match="is damaged"):
        partial = jb.load_sweep(store)
    assert partial.done.sum() == 9
    assert_array_equal(partial.mean_regret, whole.mean_regret.where(partial.done))
    with pytest.warns(RuntimeWarning, match="is damaged"):
        mended = resume(store)
    assert mended.simulated_cells == 3
    assert_same_cells(mended, whole)
    assert_same_cells(jb.load_sweep(store), whole)


def test_a_truncated_description_loses_no_cell(store, whole):
    (path,) = store.glob("*.json")
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match="run that sweep again"):
        jb.load_sweep(store)
    assert resume(store).simulated_cells == 0
    assert_same_cells(jb.load_sweep(store), whole)


def test_a_store_with_no_cells_yet_loads(store, whole):
    for path in cell_files(store):
        path.unlink()
    data = jb.load_sweep(store)
    assert not data.done.any() and data.mean_regret.isnull().all()
    assert data.mean_regret.sizes == whole.mean_regret.sizes


def test_a_later_format_is_refused_and_left_alone(store):
    path = cell_files(store)[0]
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 2
    for use in (resume, jb.load_sweep):
        with pytest.raises(ValueError, match=r"format version 2.*upgrade"):
            use(store)
    assert path.exists()


def fill_disk(monkeypatch, failing):
    """Writes with these numbers fail. The first is of the sweep's description."""
    writes, fsync = iter(range(100)), os.fsync

    def failing_fsync(descriptor):
        if next(writes) in failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", failing_fsync)


@pytest.mark.parametrize(("failing", "lost"), [(range(3, 100), 6), (range(2, 4), 0)])
def test_a_full_disk_loses_no_cell(failing, lost, tmp_path, whole, monkeypatch):
    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="No space left"):
        fill_disk(patch, failing)
        assert_same_cells(resume(tmp_path), whole)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".nc"}
    assert resume(tmp_path).simulated_cells == lost


def test_a_disk_that_is_full_already_stops_only_a_sweep_with_work_to_do(store, calls, monkeypatch):
    fill_disk(monkeypatch, range(100))
    with pytest.raises(OSError, match=r"No space left.*\nin the store"):
        resume(store, seed=1)
    assert resume(store, gaps=GAPS[:1]).done.all() and not calls


def test_ctrl_c_keeps_the_finished_cells(tmp_path, whole, monkeypatch):
    save = Store.save

    def interrupted(self, *arguments):
        if len(cell_files(tmp_path)) == 2:
            raise KeyboardInterrupt
        save(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as interrupt:
        patch.setattr(Store, "save", interrupted)
        resume(tmp_path)
    xarray.testing.assert_equal(interrupt.value.partial, jb.load_sweep(tmp_path))
    assert resume(tmp_path).simulated_cells == 6


WRITER = """
import os, signal, sys
from sweep_support import HORIZONS, small_sweep

small_sweep(seed=9)  # compiles, so that the two processes then write side by side
print("ready", flush=True)
sys.stdin.readline()
small_sweep(horizon=range(20, 40), store=sys.argv[1])

writes, fsync = iter(range(9)), os.fsync
def die_while_writing(descriptor):
    if next(writes) == 3:
        os.ftruncate(descriptor, 1000)
        os.kill(os.getpid(), signal.SIGKILL)
    fsync(descriptor)
os.fsync = die_while_writing
small_sweep(horizon=HORIZONS, store=sys.argv[2])
"""


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_two_processes_share_a_store_and_one_is_then_killed_while_writing(tmp_path, whole):
    shared, own = tmp_path / "shared", tmp_path / "own"
    writer = start_python(WRITER, shared, own)
    assert writer.stdout.readline() == "ready\n"
    print(file=writer.stdin, flush=True)
    mine = small_sweep(horizon=range(20, 40), store=shared)
    writer.communicate(timeout=240)
    assert_same_cells(mine, small_sweep(horizon=range(20, 40)))
    assert_same_cells(jb.load_sweep(shared), mine)

    assert writer.returncode == -signal.SIGKILL
    assert jb.load_sweep(own).done.sum() == 6
    data = resume(own)
    assert data.simulated_cells == 6
    assert_same_cells(data, whole)


def test_a_longer_grid_keeps_the_width_that_is_compiled(store, calls):
    resume(store, gaps=[*GAPS, 2.0])
    assert set(calls) == {3}
    small_sweep(gaps=[2.0])  # another sweep owes nothing to that one
    assert calls[-1] == 1
