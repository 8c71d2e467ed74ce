"""No output replaces a file that the command needs."""

from pathlib import Path

import pytest

SWEEP = """
horizon = 10
store = "kept"
policies = ["uniform"]
grid.file = ["first.csv", "mine.csv"]
problem.data = "file"
"""
CELLS = f"kept/cells-{'0' * 24}.nc"


@pytest.fixture
def refusal(command, tmp_path, monkeypatch):
    """Of a command that must leave every file as it was."""
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    for name in ("first.csv", "mine.csv"):
        Path(name).write_text("arm,reward\na,0\na,1\nb,1\n")
    Path("sweep.toml").write_text(SWEEP)
    Path("kept").mkdir()
    Path(CELLS).write_text("cells")
    Path("here").symlink_to(".")
    Path("hard.csv").hardlink_to("mine.csv")
    links = {"soft.csv": "mine.csv", "soft.png": "mine.csv", "toml.csv": "sweep.toml"}
    for name, target in (links | {"cells.csv": CELLS, "new.png": "new.csv"}).items():
        Path(name).symlink_to(target)

    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    def refused(line):
        before, message = files(), command.refusal(line)
        assert files() == before
        return message

    return refused


@pytest.mark.parametrize(
    "line", ["regret --data mine.csv", "identify --data ~/soft.csv", "sweep sweep.toml"]
)
def test_the_data_are_kept_however_their_path_is_written(refusal, line):
    names = ("mine.csv", "kept/../mine.csv", "~/mine.csv", "here/mine.csv", "soft.csv", "hard.csv")
    for output in (*(f"--csv {name}" for name in names), "--plot soft.png"):
        assert "would overwrite the data file" in refusal(f"{line} {output}")


@pytest.mark.parametrize(
    ("line", "lost"),
    [
        ("sweep sweep.toml --csv toml.csv", "the sweep file"),
        ("sweep sweep.toml --csv cells.csv", "the store"),
        ("sweep sweep.toml --csv new.csv --store new.csv/cells", "the store"),
        ("bounds --means 0.5,0.4 --csv new.csv --plot new.png", "the output of --csv"),
    ],
)
def test_other_files_are_kept(refusal, line, lost):
    assert f"would overwrite {lost}" in refusal(line)
