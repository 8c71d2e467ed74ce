"""Questions and budgets, in a sweep and its store."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sweep_support import assert_same_cells, two_arms

import jaxbandit as jb

ROUND_ROBIN = jb.UniformSampling()


def sweep(gaps=(0.5, 1), runs=32, **options):
    return jb.sweep(two_arms, ROUND_ROBIN, grid={"gap": gaps}, runs=runs, progress=False, **options)


def test_budgets_and_questions_are_axes(tmp_path):
    questions = {"best": jb.BestArm(), "above": jb.AboveThreshold(-0.25)}
    data = sweep(budget=[4, 20], question=questions, store=tmp_path, keep_runs=True)
    assert data.error_rate.dims == ("policy", "gap", "question", "budget")
    assert "mean_stopping_time" not in data
    for label, question in questions.items():
        alone = jb.identify(two_arms(1), ROUND_ROBIN, budget=[4, 20], question=question, runs=32)
        assert_allclose(data.error_rate.sel(gap=1, question=label).squeeze(), alone.error_rate)
    assert_same_cells(jb.load_sweep(tmp_path), data)
    assert sweep(budget=[4, 20], store=tmp_path).simulated_cells == 0
    moved = sweep(budget=20, question=lambda gap: jb.AboveThreshold(-gap / 2), store=tmp_path)
    assert moved.simulated_cells == 1


def test_stopping_times_have_their_quantiles():
    data = sweep(delta=[0.1, 1e-9], keep_runs=True)
    assert_allclose(data.median_stopping_time, data.stopping_time.median("run"))
    assert_allclose(data.q95_stopping_time, data.stopping_time.quantile(0.95, "run"), 1e-6)


def test_a_tie_that_a_question_must_part_is_told_before_its_runs(monkeypatch):
    monkeypatch.setattr("jaxbandit.sweeps.tasks.identify", lambda *_, **__: 1 / 0)
    with pytest.warns(RuntimeWarning, match="must part tie"), pytest.raises(ZeroDivisionError):
        sweep(delta=0.1, question=jb.AboveThreshold(-0.5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delta": 0.1, "budget": 10}, "budget is for sweeps of fixed budgets"),
        ({"budget": 10, "max_rounds": 5}, "max_rounds is for sweeps of identification"),
        ({"horizon": 10, "question": jb.TopArms(1)}, "question is for sweeps of identification"),
        ({"delta": 0.1, "above": 5}, "above is for sweeps of the regret's tail"),
        ({"horizon": 10, "above": [1, np.inf]}, "above must be a finite number"),
        ({"horizon": 10, "rare": True, "keep_runs": True}, "keep_runs has no meaning"),
        ({"horizon": 10, "delay": [0, -1]}, "delay must be at least 0"),
        ({"budget": [10, 2.5]}, "budget must be whole"),
        ({"budget": 10, "question": "top"}, "question must be one such as"),
        ({"budget": 10, "question": jb.AboveThreshold([0, 1])}, "holds one question"),
    ],
)
def test_bad_arguments(options, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        sweep(store=tmp_path, **options)
    assert not list(tmp_path.iterdir())
