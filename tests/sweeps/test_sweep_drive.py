"""A store on Colab's Google Drive, for which a folder stands in."""

import os

import pytest
from sweep_support import assert_same_cells, cell_files, small_sweep

import jaxbandit as jb
from jaxbandit.sweeps.store import Store


@pytest.fixture
def mounts(tmp_path, monkeypatch):
    mounted = set()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLAB_RELEASE_TAG", "release-colab")
    monkeypatch.setattr("jaxbandit.sweeps.request._MOUNT_POINTS", [tmp_path / "drive"])
    monkeypatch.setattr(os.path, "ismount", mounted.__contains__)
    return mounted


def test_a_drive_that_is_not_mounted_is_refused_and_left_empty(mounts, tmp_path):
    for call in (small_sweep, jb.load_sweep):
        with pytest.raises(FileNotFoundError, match=r"not mounted.*drive\.mount\("):
            call(store="drive/MyDrive/gaps")
    assert not list(tmp_path.iterdir())
    (tmp_path / "drive/MyDrive").mkdir(parents=True)  # as a notebook's own makedirs would
    with pytest.raises(FileNotFoundError, match="not mounted"):
        small_sweep(store="drive/MyDrive/gaps")


@pytest.mark.parametrize("store", ["drive/MyDrive/new/gaps", "drives/new/gaps"])
def test_nested_folders_are_made_on_a_mounted_drive_and_beside_it(mounts, tmp_path, store):
    if store.startswith("drive/"):
        mounts.add(tmp_path / "drive")
    data = small_sweep(store=store)
    assert_same_cells(jb.load_sweep(store), data)


def test_elsewhere_than_on_colab_a_folder_that_exists_will_do(mounts, tmp_path, monkeypatch):
    monkeypatch.delenv("COLAB_RELEASE_TAG")
    with pytest.raises(FileNotFoundError, match="not mounted"):
        small_sweep(store="drive/MyDrive/gaps")
    (tmp_path / "drive/MyDrive").mkdir(parents=True)
    data = small_sweep(store="drive/MyDrive/gaps")
    assert_same_cells(jb.load_sweep("drive/MyDrive/gaps"), data)


def test_a_drive_that_goes_midway_is_not_replaced_by_the_disk(mounts, tmp_path, monkeypatch):
    def unmount_and_save(*arguments, save=Store.save):
        mounts.clear()
        save(*arguments)

    mounts.add(tmp_path / "drive")
    monkeypatch.setattr(Store, "save", unmount_and_save)
    with pytest.warns(RuntimeWarning, match="not mounted"):
        data = small_sweep(store="drive/MyDrive/gaps")
    assert data.done.all() and not cell_files(tmp_path / "drive/MyDrive/gaps")
