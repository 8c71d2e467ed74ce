"""The command under what Windows and Colab do to files and streams."""

import errno
import io
import os
import sys
import tempfile
import types

import pytest

from jaxbandit.cli import main
from jaxbandit.sweeps import request

REGRET = "regret --means 0.9,0.8 --policy uniform"


def test_a_folder_that_cannot_be_written_is_tried_once(command, monkeypatch):
    tries = []

    def refuse(path, *_, **__):
        tries.append(path)
        assert len(tries) == 1
        raise PermissionError(errno.EACCES, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refuse)
        patch.setattr(tempfile, "_os", types.SimpleNamespace(**vars(os) | {"name": "nt"}))
        refusal = command.refusal(f"{REGRET} --csv out.csv")
    assert "out.csv cannot be written: Permission denied" in refusal


@pytest.mark.parametrize(("encoding", "sign"), [("cp1252", "±"), ("ascii", r"\xb1")])
def test_what_a_stream_cannot_encode_is_escaped(encoding, sign, monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", stream)
    assert main(["regret", "--help"]) == main(["identify", "--help"]) == 0
    assert main(REGRET.replace("0.9,0.8", "δ=0.9,b=0.8").split()) == 0
    stream.seek(0)
    printed = stream.read()
    assert "--horizon" in printed and r"\u03b4 0.9" in printed and f"500 {sign} 0" in printed


@pytest.mark.parametrize("option", ["--csv drive/MyDrive/out.csv", "--plot drive/out.png"])
def test_a_file_on_a_drive_that_is_not_mounted_is_refused(command, monkeypatch, tmp_path, option):
    monkeypatch.setattr(request, "_MOUNT_POINTS", [tmp_path / "drive"])
    (tmp_path / "drive").mkdir()
    assert "drive.mount(" in command.refusal(f"{REGRET} {option}")
