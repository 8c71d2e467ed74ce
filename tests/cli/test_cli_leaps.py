"""The command at long horizons."""

import csv
from pathlib import Path

import pytest

from jaxbandit.cli.values import spaced, whole

LONG = 10**18 + 1
ARMS = "--family gaussian --means 0,-0.3 --runs 16"
REGRET = f"regret {ARMS} --policy etc:pulls_per_arm=400"
FILE = """
horizon = [1e3, 1.000000000000000001e18]
runs = 16
record = 3
[problem]
family = "gaussian"
means = [0, -0.3]
[policies]
ETC = "etc:pulls_per_arm=400"
"""


def rows(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("1e18", 10**18),
        ("10^18", 10**18),
        ("10**18+1", LONG),
        ("2**63-1", 2**63 - 1),
        ("1_000_000_000_000_000_001", LONG),
        ("1.000000000000000001e18", LONG),
        (1.23456789012e18, 123456789012 * 10**7),
    ],
)
def test_a_count_is_read_exactly(text, count):
    assert whole("horizon", text) == count


def test_a_range_of_counts_keeps_its_ends():
    found = spaced("horizon", {"start": 1, "stop": LONG, "count": 3, "scale": "log"}, True)
    assert found == [1, 10**9, LONG]


def test_regret_leaps_and_says_so(command):
    line = f"{REGRET} --horizon {LONG} --record start=1e6,stop={LONG},count=3,scale=log"
    status, text, _ = command(f"{line} --csv out.csv --curves")
    assert status == 0 and f"{LONG} rounds" in text and "Leapt: etc" in text
    assert [int(row["time"]) for row in rows("out.csv")] == [10**6, 10**12, LONG]
    found = command.json(line)
    (cell,) = found["results"]
    assert found["horizon"] == found["times"][-1] == LONG
    assert cell["leapt"] is True and cell["mean_regret"] == 400 * 0.3


def test_leap_and_no_leap(command):
    assert "Leapt" in command(f"{REGRET} --horizon 1000 --record 3 --leap")[1]
    assert "Leapt" not in command(f"{REGRET} --horizon 1e8 --record 3 --no-leap")[1]
    assert "days" in command.refusal(f"regret {ARMS} --policy ucb --horizon 1e18 --no-leap")
    assert "cannot leap" in command.refusal(f"{REGRET} --policy exp3 --leap")


def test_the_rounds_of_feedback(command):
    line = f"regret {ARMS} --policy ucb --horizon 60 --record 3 --no-leap --feedback-at"
    listed, ranged = (command.json(f"{line} {x}") for x in ("20,4e1", "start=20,stop=40,count=2"))
    assert listed == ranged and listed["feedback_at"] == [20, 40]
    assert "feedback at 2 rounds" in command(f"{line} 20,40")[1]
    assert "must rise" in command.refusal(f"{line} 1,000")
    assert "did you mean 'count'" in command.refusal(f"{line} start=1,stop=9,cont=2")


def test_a_sweep_file_with_plain_and_leaping_cells(command):
    Path("long.toml").write_text(FILE)
    status, text, _ = command("sweep long.toml --csv out.csv")
    assert status == 0 and "1 cell leapt" in text
    found = [(int(row["horizon"]), row["leapt"]) for row in rows("out.csv")]
    assert found == [(1000, "False"), (LONG, "True")]
    assert "2 cells leapt" in command("sweep long.toml --leap")[1]
