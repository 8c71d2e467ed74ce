import csv
import math
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxbandit as jb

pytestmark = pytest.mark.slow

ARMS = "--family gaussian --means '-0.5, 0'"


def read_csv(name):
    with open(name, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_regret_gives_the_librarys_numbers(command):
    sizes = {"horizon": 200, "runs": 32, "seed": 7, "first_run": 3, "feedback_every": 5}
    flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in sizes.items())
    line = f"regret {ARMS} --sigma 2 --policy ucb --policy ucb:sigma=1 {flags} --record 4"
    found = command.json(f"{line} --plot curves.svg --csv curves.csv --curves")
    first, second = (
        jb.simulate(jb.Gaussian([-0.5, 0], sigma=[2]), policy, record=4, **sizes)
        for policy in (jb.UCB(), jb.UCB(sigma=1))
    )
    assert found["lai_robbins"] == 16
    assert found["times"] == [50, 100, 150, 200]
    for reported, result in zip(found["results"], (first, second), strict=True):
        assert_allclose(reported["curve"]["mean_regret"], result.mean_regret)
        assert_allclose(reported["stderr"], result.stderr[-1])
    difference = found["results"][1]["difference_from_first"]
    assert_allclose(difference["stderr"], second.difference(first).stderr[-1])
    assert_allclose([float(row["stderr"]) for row in read_csv("curves.csv")[4:]], second.stderr)
    assert "Lai–Robbins" in Path("curves.svg").read_text(encoding="utf-8")

    status, table, _ = command(f"{line} --csv table.csv")
    row = next(row.split() for row in table.splitlines() if row.startswith("ucb:sigma=1"))
    assert status == 0 and float(row[1]) == pytest.approx(float(second.mean_regret[-1]), abs=0.051)
    assert f"16 log T = {16 * math.log(200):.4g}" in table
    assert [row["policy"] for row in read_csv("table.csv")] == ["ucb", "ucb:sigma=1"]


def test_identify_gives_the_librarys_numbers_and_owns_up_to_capped_runs(command):
    line = f"identify {ARMS} --strategy uniform --delta 0.1,1e-9 --runs 32"
    found = command.json(f"{line} --plot times.png")
    result = jb.identify(jb.Gaussian([-0.5, 0]), jb.UniformSampling(), delta=[0.1, 1e-9], runs=32)
    assert_allclose(
        [row["mean_stopping_time"] for row in found["results"]], result.mean_stopping_time
    )
    upper = [row["q95_stopping_time"] for row in found["results"]]
    assert_allclose(upper, np.quantile(result.stopping_time, 0.95, axis=0), rtol=1e-6)
    assert found["results"][0]["lower_bound"] == pytest.approx(32 * 0.8 * math.log(9), rel=1e-5)
    assert Path("times.png").read_bytes().startswith(b"\x89PNG")

    status, table, warning = command(f"{line} --max-rounds 4 --csv capped.csv")
    assert status == 0 and "nan" not in table
    assert warning.startswith("jaxbandit: warning: uniform: 64 of 64 runs reached max_rounds=4")
    assert warning.count("\n") == 1
    row = read_csv("capped.csv")[0]
    assert (row["mean_stopping_time"], row["capped_runs"]) == ("", "32")
    assert (row["stop_rate"], row["error_rate"]) == ("0.0", "0.0") and "stop rate" in table
    assert found["results"][0]["stop_rate"] == 1
    assert command.json(f"{line} --max-rounds 4")["results"][0]["mean_stopping_time"] is None


def test_bounds_prints_those_that_apply(command):
    line = "bounds --family gaussian --means -0.2,0 --horizon 1e4"
    found = command.json(line)
    expected = {
        "characteristic_time": 200,
        "lai_robbins": 10,
        "commitment_ratio": 2,
        "tuned_etc_regret": 72.97,
        "known_gap_bound": 80.2,
        "only_gap_lower_bound": 1.25 * math.log(200),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert found["potential_bound_log"] is None
    assert "positive epsilon" in found["not_applicable"]["potential_bound_log"]

    status, table, _ = command(f"{line} --plot shares.pdf --csv bounds.csv")
    assert status == 0 and "72.97" in table and "log potential" not in table
    assert Path("shares.pdf").read_bytes().startswith(b"%PDF")
    assert np.isclose(float(read_csv("bounds.csv")[0]["value"]), 200)
    assert command.json("bounds --family gaussian --means 0,0")["characteristic_time"] is None
    assert "at most 1/2" in command.refusal(f"{line} --delta 0.7")


def test_regret_on_named_arms_that_switch(command):
    """Without noise, explore-then-commit pulls each arm once, and then keeps to the first."""
    arms = "--family gaussian --sigma 0 --means '=A1=1,new=0; 0,2' --starts 0,4"
    line = f"regret {arms} --policy etc:pulls_per_arm=1 --horizon 10 --runs 2 --record 2"
    found = command.json(f"{line} --csv rows.csv --plot curves.svg")
    (row,) = found["results"]
    assert (found["lai_robbins"], found["arm_names"]) == (None, ["=A1", "new"])
    assert (row["mean_regret"], row["mean_fixed_arm_regret"]) == (1 + 6 * 2, 6 * 2 - 3)
    assert read_csv("rows.csv")[0]["mean_pulls_of_=A1"] == "9.0"
    assert "Robbins" not in Path("curves.svg").read_text(encoding="utf-8")
    table = command(line)[1]
    assert "=A1 0, new 2 from round 4" in table and "Robbins" not in table


def test_a_question_within_budgets_on_delayed_data(command):
    Path("past.csv").write_text("Arm;Reward\nNA;0\nNA;2\n007;0\n007;1\n007;1\n")
    line = "identify --data past.csv --question beats-control:control=NA --budget 8,40 --runs 32"
    found = command.json(f"{line} --delay 2 --variances --plot errors.png")
    problem = jb.Empirical([[0, 1, 1], [0, 2]])
    asked = {"budget": [8, 40], "question": jb.BeatsControl(1), "runs": 32, "delay": 2}
    result = jb.identify(problem, jb.UniformSampling(), **asked, variances=True)
    assert found["arm_names"] == ["007", "NA"] and found["characteristic_time"] is None
    assert_allclose([row["error_rate"] for row in found["results"]], result.error_rate)
    assert_allclose(found["results"][1]["mean_variances"], result.variances[:, 1].mean(0), 1e-5)


def test_stopping_on_data_has_no_theory_beside_it(command):
    Path("past.csv").write_text("arm,reward\na,0\na,1\nb,2\nb,3\nb,4\n")
    line = "identify --data past.csv --strategy uniform --family unknown-variance --runs 32"
    (row,) = command.json(line)["results"]
    assert (row["lower_bound"], row["error_rate"], row["capped_runs"]) == (None, 0, 0)
    status, table, _ = command(f"{line} --plot boxes.png")
    assert status == 0 and "b 3 (3 rows)" in table and "T*" not in table and "bound" not in table


def test_bounds_for_a_question_and_a_budget(command):
    """Against a level of 0, T* is the sum of 2/µ²."""
    line = "bounds --family gaussian --means up=1,down=-0.5 --question above-threshold:level=0"
    found = command.json(f"{line} --budget 50")
    (delta,) = found["least_risk"]
    assert found["characteristic_time"] == pytest.approx(10, rel=1e-3)
    assert (1 - 2 * delta) * math.log((1 - delta) / delta) == pytest.approx(5, rel=1e-3)
    assert "\ndown " in command(line)[1]


def test_an_unreliable_estimate_is_marked_in_every_output(command):
    line = f"identify {ARMS} --strategy uniform --budget 2000 --rare"
    (good,) = command.json(f"{line} --runs 4000")["results"]
    exact = math.erfc(0.5 * math.sqrt(1000) / 2) / 2
    assert good["reliable"] and abs(good["error_probability"] - exact) < 4 * good["stderr"]

    status, table, warning = command(f"{line} --runs 8 --csv rare.csv --plot rare.png")
    (row,) = read_csv("rare.csv")
    assert status == 0 and "unreliable" in table and "±" not in table and warning
    assert (row["error_probability"], row["reliable"]) == ("", "False") and row["doubt"]
