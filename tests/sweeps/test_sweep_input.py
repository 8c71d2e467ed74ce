"""Bad arguments are refused by name, before anything runs or is written."""

import jax
import numpy as np
import pytest
from sweep_support import GAPS, assert_same_cells, small_sweep, two_arms

import jaxbandit as jb

IDENTIFY = {"horizon": None, "record": None, "policies": jb.TrackAndStop()}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": None}, "needs horizon= for regret, or delta="),
        ({"delta": 0.1}, "horizon is for sweeps of regret"),
        ({"max_rounds": 10}, "max_rounds is for sweeps of identification"),
        ({"horizon": [10, 2.5]}, "horizon must be whole"),
        ({"horizon": [10, 1e1]}, "2 times"),
        ({"runs": 0}, "runs must be at least 1"),
        ({"runs": 10**9, "keep_runs": True}, "too large for memory"),
        ({"horizon": 10**9, "runs": 1000, "trace": True}, "too large for memory"),
        ({"engine": "fuse"}, "did you mean 'fused'"),
        ({"gaps": []}, "'gap' is empty"),
        ({"gaps": [0.1, 0.1]}, "label 0.1 2 times"),
        ({"gaps": [0.1, np.nan]}, "NaN"),
        ({"gaps": np.ma.array(GAPS, mask=[0, 1, 0])}, "'gap' has masked entries"),
        ({"gaps": iter([0.5, np.ma.masked])}, "'gap' has masked entries"),
        ({"horizon": np.ma.array([10, 20], mask=[0, 1])}, "'horizon' has masked entries"),
        ({"record": np.ma.array([10, 20], mask=[0, 1])}, "record has masked entries"),
        ({"seed": np.ma.array(1, mask=True)}, "masked"),
        ({**IDENTIFY, "delta": np.ma.array([0.1, 0.2], mask=[0, 1])}, "has masked entries"),
        ({"gaps": {0.1, 0.2}}, "must be a list"),
        ({"gaps": [object()]}, "numbers or text"),
        ({"gaps": range(10**11)}, "too large for memory"),
        ({"grid": GAPS}, "grid must be a dict"),
        ({"grid": {"gaps": GAPS}}, "takes 'gap', which is not an axis.*'gaps'"),
        ({"grid": {"gap": GAPS, "idle": [1, 2]}}, "no function takes the axis 'idle'"),
        ({"grid": {"gap": GAPS, "idle": 1}}, "no function takes the axis 'idle'"),
        ({"grid": {"gap": GAPS, "seed": [1, 2]}}, "seed cannot be an axis"),
        ({"grid": {"gap": GAPS, "time": [1]}}, "has its own 'time'"),
        ({"grid": {"gap": GAPS, "horizon": [10]}}, "both an argument and an axis"),
        (
            {"problem": lambda **_: 1 / 0, "grid": dict.fromkeys("abc", range(10**4))},
            "too large for memory",
        ),
        ({"policies": {}}, "'policy' is empty"),
        ({"policies": {"UCB": jb.UCB}}, r"UCB\(\)"),
        ({"policies": {"UCB": "ucb"}}, "policy"),
        ({"policies": jb.UCB(sigma=[1, 2])}, "make the batch an axis"),
        ({"problem": lambda gap: [0, -gap]}, "problem"),
        ({"problem": lambda gap: jb.Bernoulli([0.5, 0.5 + gap])}, "in the problem at gap=1.0"),
        ({"client": "cluster"}, "must be a dask.distributed.Client"),
        ({"store": ""}, "path of a folder"),
        ({**IDENTIFY, "delta": [0.1, 1.5]}, "strictly between 0 and 1"),
        ({**IDENTIFY, "delta": 0.1, "tolerance": -1}, "tolerance"),
    ],
)
def test_bad_arguments(options, message, tmp_path, calls):
    with pytest.raises((ValueError, TypeError), match=message):
        small_sweep(**{"store": tmp_path, **options})
    assert not calls and not list(tmp_path.iterdir())


def test_a_policy_that_does_not_suit_is_refused_before_the_others_run(calls):
    policies = {"UCB": jb.UCB(), "for two": jb.SequentialETC(gap=1)}
    with pytest.raises(ValueError, match=r"(?s)for two arms.*in policy 'for two'"):
        small_sweep(lambda gap: jb.Gaussian([0, -gap, -1]), policies)
    assert not calls


def test_an_error_midway_carries_the_finished_cells():
    class Faulty(jb.UCB):
        def recommend(self, setting, state, key):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError) as failure:
        small_sweep(policies={"UCB": jb.UCB(), "faulty": Faulty()})
    assert_same_cells(failure.value.partial.sel(policy=["UCB"]), small_sweep())


def test_a_sweep_refuses_to_be_traced():
    with pytest.raises(TypeError, match="cannot run under jit"):
        jax.jit(lambda seed: small_sweep(seed=seed))(0)


@pytest.mark.parametrize("gaps", [tuple(GAPS), np.array(GAPS), [0.25, 0.5, 1], iter(GAPS)])
def test_an_axis_may_be_any_sequence(gaps):
    assert_same_cells(small_sweep(gaps=gaps), small_sweep())


def test_a_function_of_all_the_axes_receives_those_of_one_value():
    def problem(**axes):
        return jb.Gaussian([0.0, -axes["gap"]], sigma=axes.get("sigma", 1))

    data = small_sweep(problem, grid={"gap": GAPS, "sigma": 3})
    assert data.sigma == 3 and (data.true_sigma == 3).all()


def test_an_axis_called_seed_does_not_hide_the_seed_of_the_rewards():
    data = small_sweep(lambda seed: two_arms(GAPS[seed]), grid={"seed": range(3)}, seed=7)
    assert data.attrs["seed"] == 7


def test_axes_and_labels_are_optional():
    data = small_sweep(two_arms(0.5), jb.UCB(), grid=None)
    assert data.mean_regret.dims == ("policy", "time") and data.policy.item() == "UCB"
    assert_same_cells(data, small_sweep().sel(gap=0.5, drop=True))


def test_paths_that_hold_no_store(tmp_path):
    (tmp_path / "file").write_text("notes")
    with pytest.raises(NotADirectoryError, match="must be a folder"):
        small_sweep(store=tmp_path / "file")
    with pytest.raises(FileNotFoundError, match="no sweep in"):
        jb.load_sweep(tmp_path / "missing")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
