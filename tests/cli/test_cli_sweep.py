import csv
import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.cli.experiment import from_file, from_flags
from jaxbandit.cli.values import Cell

GAPS = """\
horizon = 1e2
runs = 8
record = 2
store = "kept"

[grid]
gap = [0.25, 0.5]

[problem]
family = "gaussian"
means = [0, "-gap"]
sigma = 0

[policies]
"=A1, $Δ$" = { name = "etc", pulls_per_arm = "20*gap" }
"""


def read(tmp_path, content, encoding="utf-8"):
    (tmp_path / "sweep.toml").write_bytes(content.encode(encoding))
    return from_file(tmp_path / "sweep.toml").arguments


@pytest.mark.parametrize(
    ("typed", "value"),
    [("-gap", -0.1), ("0.5 - gap/2", 0.45), ("0.3 − 3*gap", 0), ("1e-2/gap/gap+1", 2), (4, 4)],
)
def test_an_expression_follows_the_grid(typed, value):
    assert Cell({"gap": 0.1}).number("x", typed) == value


def test_an_expression_agrees_with_python_on_random_sums_of_products():
    rng, cell = np.random.default_rng(0), {"a": 1.5, "e2": -0.25}
    for _ in range(200):
        operands = rng.choice(["a", "e2", "3", ".5", "2e-1", "7."], 5)
        typed = "".join(map("".join, zip(["-", *rng.choice(list("+-*/"), 4)], operands)))
        found = Cell(cell).number("x", typed)
        assert found == pytest.approx(eval(typed, dict(cell)))


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_one_axis_feeds_the_problem_and_a_policy(tmp_path, newline, encoding):
    found = read(tmp_path, GAPS.replace("\n", newline), encoding)
    assert found["grid"] == {"gap": [0.25, 0.5]} and found["store"] == tmp_path / "kept"
    assert found["problem"](gap=0.5).means.tolist() == [0, -0.5]
    assert found["policies"]["=A1, $Δ$"](gap=0.5).pulls_per_arm == 10


def test_flags_and_a_file_give_the_same_arguments(tmp_path):
    content = """
        horizon = 100
        delay = "poisson:3"
        max_delay = 9
        policies = ["ucb:sigma=2"]
        problem = { family = "gaussian", means = { a = 0, b = 1 }, sigma = [1, 2] }
    """
    flags = {"horizon": "1e2", "delay": "poisson:3", "max_delay": "9", "policy": ["ucb:sigma=2"]}
    flags |= {"family": "Gaussian", "means": "a=0,b=1", "sigma": "1 2"}
    typed, written = from_flags(flags).arguments, read(tmp_path, content)
    assert repr(sorted(typed.items())) == repr(sorted(written.items()))


def test_numbers_may_be_in_quotes(tmp_path):
    found = read(tmp_path, GAPS.replace("1e2", '["1e2", 200]\nseed = 1e3').replace("8", '"8"'))
    assert (found["horizon"], found["runs"], repr(found["seed"])) == ([100, 200], 8, "1000")


def test_ranges_repeated_arms_and_axes_of_words(tmp_path):
    found = read(
        tmp_path,
        """
        delta = { start = 0.1, stop = 1e-3, count = 3, scale = "log" }
        grid.lambda = { start = 0.1, stop = 0.4, count = 4 }
        grid.arms = [2, 4]
        grid.rule = ["mixture", "heuristic"]
        problem = { family = "poisson", means = [1, { value = "lambda", count = "arms - 1" }] }
        strategies = ["top-two:threshold=rule", "racing"]
        """,
    )
    assert found["delta"] == [0.1, 0.01, 0.001] and found["grid"]["lambda"] == [0.1, 0.2, 0.3, 0.4]
    assert found["problem"](arms=4, **{"lambda": 0.5}).means.tolist() == [1, 0.5, 0.5, 0.5]
    top_two, racing = found["policies"].values()
    assert top_two(rule="heuristic").threshold == "heuristic"
    assert isinstance(racing, jb.Racing)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("horizon", "horizn", "did you mean 'horizon'"),
        ("[grid]", "[gird]", "did you mean 'grid'"),
        ("means", "mean", "did you mean 'means'"),
        ('"etc"', '"ect"', "did you mean 'etc'"),
        ("pulls_per_arm", "pulls", "did you mean 'pulls_per_arm'"),
        ('"-gap"', '"-gpa"', "did you mean 'gap'"),
        ('"-gap"', "\"open('made', 'w')\"", "joined by"),
        ('"-gap"', '"2 gap"', "joined by"),
        ('"-gap"', "true", "must be a number"),
        ('"gaussian"', "gaussian", "line 10"),
        ("runs = 8", "runs =\u00a08", r"'runs =\xa08'"),
        ("runs = 8", 'runs = "many"', "runs must be a whole number"),
        ('"kept"', r'"results\new"', "store must name a folder"),
        ("horizon = 1e2", "", "either horizon"),
        ("horizon = 1e2", "horizon = 5\ndelta = 0.1", "either horizon"),
        ("sigma = 0", "seed = 3", "move it above"),
        ("runs = 8", "sigma = 2", "under [problem]"),
        ("[0.25, 0.5]", "[0.25]\nspare = [1, 2]", "nothing uses the axis spare"),
        ("[0.25, 0.5]", "[0.25]\ncurve = [1, 2]", "its own 'curve'"),
        ("[policies]", '[policies]\nucb-0.5 = "ucb:sigma=0.5"', "needs quotes"),
        ("[0.25, 0.5]", "[0.25]\nhorizon = [1, 2]", "twice"),
        ("[0.25, 0.5]", '[0.25, "0.5"]', "only numbers or only text"),
        ("[0.25, 0.5]", "{ start = 0, stop = 1, count = 1e9 }", "limit"),
        ("[0.25, 0.5]", '{ start = 0, stop = 1, count = 2, scale = "log" }', "positive"),
        ("runs = 8", "seed = [1, 2]", "seed must be a whole number"),
        ("[0.25, 0.5]", "[]", "the axis gap is empty"),
        ('"kept"', "3", "store"),
        ("sigma = 0", "delay = 3", "move it above"),
        ("[policies]", "[policies]\nbudget = 300", "move it above"),
        ("[0.25, 0.5]", "[0.25]\nmax_delay = 5", "move it above"),
        ("sigma = 0", "data = 'past.csv'", "either as means"),
        ("sigma = 0", "period = 5", "period needs starts"),
        ("sigma = 0", "starts = [0, 5]", "a row for each start"),
        ('[0, "-gap"]', '[[0, "-gap"], [0, 1]]', "needs starts"),
        ("runs = 8", 'delay = "poisson:lag"', "unknown axis 'lag'"),
        ("runs = 8", 'question = "top-arm"', "did you mean 'top-arms'"),
        ("runs = 8", "budget = 50", "either horizon"),
        pytest.param("[grid]", "#" * 2**20, "limit", id="too long"),
    ],
)
def test_a_bad_file_is_refused_in_one_line(command, old, new, cause):
    Path("bad.toml").write_text(GAPS.replace(old, new), encoding="utf-8")
    message = command.refusal("sweep bad.toml")
    assert cause in message and "bad.toml" in message
    assert [path.name for path in Path().iterdir()] == ["bad.toml"]


def test_a_file_that_cannot_be_read(command):
    Path("wide.toml").write_text(GAPS, encoding="utf-16")
    assert "save it as UTF-8" in command.refusal("sweep wide.toml")
    assert "absent.toml" in command.refusal("sweep absent.toml")


@pytest.mark.slow
def test_a_sweep_runs_exports_and_resumes(command):
    Path("gaps.toml").write_text(GAPS, encoding="utf-8")
    found = command.json("sweep gaps.toml --csv cells.csv --plot gaps.svg")
    # On constant arms, regret is the gap times the pulls per arm.
    assert [(cell["gap"], cell["mean_regret"]) for cell in found["results"]] == [
        (0.25, 1.25),
        (0.5, 5),
    ]
    assert found["simulated_cells"] == 2 and found["results"][1]["curve"]["mean_regret"] == [5, 5]
    assert "gap Δ" in Path("gaps.svg").read_text(encoding="utf-8")
    rows = list(csv.DictReader(Path("cells.csv").read_text(encoding="utf-8").splitlines()))
    assert [(row["policy"], row["mean_regret"]) for row in rows][1] == ("'=A1, $Δ$", "5.0")

    status, table, _ = command("sweep gaps.toml --csv curves.csv --curves")
    assert status == 0 and "=A1, $Δ$" in table and "0 of 2 cells simulated" in table
    assert len(Path("curves.csv").read_text(encoding="utf-8").splitlines()) == 1 + 2 * 2
    assert command.json("sweep gaps.toml --seed 1")["simulated_cells"] == 2

    Path("gaps.toml").write_text(GAPS.replace("1e2", "[8, 100]"), encoding="utf-8")
    cells = command.json("sweep gaps.toml --csv curves.csv --curves")["results"]
    rows = list(csv.DictReader(Path("curves.csv").read_text(encoding="utf-8").splitlines()))
    assert [row["time"] for row in rows] == ["4", "8", "50", "100"] * 2
    assert [(cell["horizon"], cell["mean_regret"]) for cell in cells[2:]] == [(8, 2), (100, 5)]


@pytest.mark.slow
def test_a_sweep_of_identification_and_its_plot(command):
    content = """
        delta = [0.1, 0.01]
        runs = 16
        grid.gap = [0.5, 1]
        problem = { family = "gaussian", means = ["-gap", 0] }
        strategies = ["uniform"]
    """
    Path("risks.toml").write_text(content)
    cells = command.json("sweep risks.toml --plot risks.svg")["results"]
    times = np.reshape([cell["mean_stopping_time"] for cell in cells], (2, 2))
    assert np.all(times[0] > 2 * times[1]) and np.all(times[:, 1] > times[:, 0])
    assert [cell["stop_rate"] for cell in cells] == [1] * 4
    assert "δ = 0.01" in Path("risks.svg").read_text(encoding="utf-8")

    Path("risks.toml").write_text(content.replace("[0.5, 1]", "{ start=1, stop=2, count=50 }"))
    assert "50 curves" in command.refusal("sweep risks.toml --plot x.png --plot-axis delta")


def test_the_heading_gives_each_setting_once(command):
    Path("sweep.toml").write_text(f"feedback_every = 2\n{GAPS}", encoding="utf-8")
    status, out, _ = command("sweep sweep.toml")
    assert status == 0 and out.splitlines()[0].count("feedback") == 1


def test_names_may_be_in_any_case(tmp_path):
    policy = '[policies]\nplus = { name = "KL-UCB", level = "Plus" }'
    arguments = read(tmp_path, f'engine = "SCAN"\n{GAPS.partition("[policies]")[0]}{policy}')
    assert arguments["engine"] == "scan" and arguments["policies"]["plus"].level == "plus"


@pytest.mark.parametrize("name", ["old.csv", "old.png"])
def test_a_full_disk_leaves_an_existing_file_as_it_was(command, name, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("sweep.toml").write_text(GAPS.replace('store = "kept"', ""), encoding="utf-8")
    Path("target").write_text("kept")
    Path("target").chmod(0o600)
    Path(name).symlink_to("target")
    line = f"sweep sweep.toml --{'csv' if name.endswith('csv') else 'plot'} {name}"
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        status, out, err = command(line)
    assert status == 1 and "mean regret" in out and "No space left" in err
    assert Path(name).read_text() == "kept" and len(list(Path().iterdir())) == 3

    assert command(line)[0] == 0 and Path(name).is_symlink()
    assert Path(name).stat().st_size > 100 and Path(name).stat().st_mode & 0o777 == 0o600


def test_segments_names_and_delays_follow_the_grid(tmp_path):
    found = read(
        tmp_path,
        """
        horizon = 100
        delay = [0, "2*lag", "poisson:lag, 1"]
        max_delay = "50"
        grid = { lag = [3, 4], switch = [10, 20] }
        policies = ["discounted:policy=thompson,discount=1 - 1/switch"]
        [problem]
        means = [{ old = 0.5, new = "1/lag" }, { new = 0.75, old = 0 }]
        starts = [0, "switch"]
        period = "2*switch"
        interpolate = true
        """,
    )
    problem = found["problem"](lag=4, switch=10)
    assert problem.names == ("old", "new") and (problem.period, problem.interpolate) == (20, True)
    assert problem.segments.means.tolist() == [[0.5, 0.25], [0, 0.75]]
    none, fixed, drawn = (found["delay"](delay=label, lag=3) for label in found["grid"]["delay"])
    assert (none, fixed, repr(drawn), found["max_delay"]) == (0, 6, repr(jb.Poisson([3, 1])), 50)
    (policy,) = found["policies"].values()
    assert repr(policy(switch=10)) == repr(jb.Discounted(jb.Thompson(), discount=0.9))


def test_data_and_questions_in_a_file(tmp_path):
    (tmp_path / "past.csv").write_text("variant,revenue\nold,1\nnew,2\nnew,4\n")
    found = read(
        tmp_path,
        """
        budget = { start = 10, stop = 100, count = 3, scale = "log" }
        question = ["beats-control:control=old", "above-threshold:level=bar"]
        grid.bar = [2]
        strategies = ["kl-ucb", "thompson:family=unknown-variance"]
        [problem]
        data = "past.csv"
        arm = "variant"
        reward = "revenue"
        family = "bounded:low=0,high=2*bar"
        """,
    )
    assert found["budget"] == [10, 32, 100] and found["problem"].means.tolist() == [3, 1]
    questions = [found["question"](question=label, bar=2) for label in found["grid"]["question"]]
    assert repr(questions) == repr([jb.BeatsControl(1), jb.AboveThreshold(2)])
    bounded, own = found["policies"].values()
    assert repr(bounded(bar=2).family) == repr(jb.Bounded(0, 4))
    assert isinstance(own.family, jb.UnknownVariance)


@pytest.mark.parametrize("word", ["budget", "delay", "question", "rare", "above"])
def test_a_later_setting_may_name_an_axis_or_a_policy(tmp_path, word):
    found = read(tmp_path, GAPS.replace("gap", word).replace('"=A1, $Δ$"', word))
    assert found["grid"] == {word: [0.25, 0.5]} and list(found["policies"]) == [word]
    assert word not in found


def test_the_table_of_released_cells_has_dashes_for_their_quantiles(command, monkeypatch):
    # The fixture has such cells only on Gaussian arms, whose default threshold is now another.
    monkeypatch.setattr("jaxbandit.sweeps.cells.cell_revisions", lambda *_: ())
    shutil.copytree(Path(__file__).parents[1] / "released" / "stores" / "built-in", "kept")
    content = """
        delta = [0.1, 0.01]
        runs = 4
        store = "kept"
        problem = { family = "gaussian", means = [0, -1] }
        strategies = ["racing"]
    """
    Path("old.toml").write_text(content)
    status, table, _ = command("sweep old.toml")
    header, row = table.splitlines()[2:4]
    assert status == 0 and "0 of 2 cells simulated" in table
    assert "median  95%" in header and row.split()[5:7] == ["-", "-"]
