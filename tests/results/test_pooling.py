"""Pooled summaries, against direct calculations on the runs."""

import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxbandit as jb

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

MEANS = np.random.default_rng(0).uniform(0, 1, (4, 6, 2))
RUNS = 5


def played(sigma=1.0, means=MEANS, runs=RUNS, **options):
    return jb.simulate(
        jb.Gaussian(means), jb.UCB(sigma), horizon=20, runs=runs, record=2, **options
    )


@pytest.fixture(scope="module")
def out():
    return played()


@pytest.fixture(scope="module")
def single_runs():
    return played(means=np.random.default_rng(1).uniform(0, 1, (120, 2)), runs=1)


def test_one_run_on_each_instance_is_a_plain_sample(single_runs):
    pooled, regret = single_runs.pool(), np.asarray(single_runs.regret)[:, 0]
    assert (pooled.batch_shape, pooled.runs) == ((), 120)
    assert_allclose(pooled.mean_regret, regret.mean(0), rtol=1e-5)
    assert_allclose(pooled.stderr, stats.sem(regret), rtol=1e-5)
    wrong = np.asarray(single_runs.recommended)[:, 0] != single_runs.problem.means.argmax(-1)
    wilson = stats.binomtest(int(wrong.sum()), 120).proportion_ci(method="wilson")
    assert_allclose(pooled.error_interval(), wilson, rtol=1e-5)


def test_a_summary_without_errors_points_to_pool(single_runs):
    for text in (str(single_runs), single_runs._repr_html_(), str(jb.table(single_runs))):
        assert "pool()" in text and "nan" not in text
    assert "pooled from 120 instances" in str(single_runs.pool())


@pytest.mark.parametrize("axis", [None, 0, -1, (1, 0)])
def test_the_error_counts_instances(out, axis):
    pooled, over = out.pool(axis), (0, 1) if axis is None else tuple(np.ravel(axis) % 2)
    regret, other = np.asarray(out.regret, float), played(0.3)

    def direct(values):
        by_instance = values.mean(2)
        count = by_instance.size // by_instance.mean(over).size
        return by_instance.mean(over), by_instance.std(over, ddof=1) / np.sqrt(count)

    assert_allclose([pooled.mean_regret, pooled.stderr], direct(regret), rtol=1e-5)
    paired = direct(regret - np.asarray(other.regret))
    assert_allclose(pooled.difference(other.pool(axis)), paired, rtol=1e-4, atol=1e-6)
    assert_allclose(pooled.quantiles(0.8), np.quantile(regret, 0.8, (*over, 2)), rtol=1e-5)
    lost = np.ptp(MEANS, axis=-1, keepdims=True) * (out.recommended != MEANS.argmax(-1)[..., None])
    assert_allclose(pooled.simple_regret, direct(np.asarray(lost))[0], rtol=1e-5)


def test_pooling_in_two_steps_is_pooling_all(out):
    assert_array_equal(out.pool(1).pool().regret, out.pool().regret)
    assert_allclose(out.pool(0).pool().stderr, out.pool().stderr, rtol=1e-5)
    assert_array_equal(out.pool().pool().stderr, out.pool().stderr)


def test_runs_that_all_agree_within_an_instance_count_once(out):
    wrong = np.arange(24).reshape(4, 6, 1) < 5
    recommended = np.broadcast_to(MEANS.argmax(-1)[..., None] ^ wrong, (4, 6, RUNS))
    alike = jb.RegretResult(**vars(out) | {"recommended": recommended}).pool()
    wilson = stats.binomtest(5, 24).proportion_ci(method="wilson")
    assert_allclose(alike.error_interval(), wilson, rtol=1e-5)


def test_pooling_works_under_jit_and_a_new_seed_compiles_nothing(out):
    @jax.jit
    @chex.assert_max_traces(1)
    def summaries(result):
        pooled = result.pool(0)
        return pooled.stderr, *pooled.error_interval()

    for result in (out, played(0.3, seed=5, first_run=7)):
        expected = result.pool(0).stderr, *result.pool(0).error_interval()
        for found, value in zip(summaries(result), expected):
            assert_allclose(found, value, rtol=1e-4)


def test_instances_that_share_their_noise_have_no_pooled_error():
    with pytest.warns(RuntimeWarning, match="share their noise"):
        alike = {sigma: played(sigma, common_noise=True).pool() for sigma in (0.3, 1.0)}
    for pooled in alike.values():
        assert np.isfinite(pooled.mean_regret).all()
        assert np.isnan([*pooled.stderr, *pooled.error_interval()]).all()
    assert not jb.table(alike).to_pandas().marked.any()
    sigmas = played(np.linspace(1, 2, 4)[:, None], MEANS[0])
    assert sigmas.pool(1).batch_shape == (4,)
    with pytest.warns(RuntimeWarning, match="axis="):
        sigmas.pool()


def test_bad_axes_and_unlike_pools_are_refused(out):
    with pytest.raises(ValueError, match=r"axis 2 is not among .* \(4, 6\)"):
        out.pool(2)
    with pytest.raises(ValueError, match="twice"):
        out.pool((0, -2))
    with pytest.raises(TypeError, match="whole number"):
        out.pool("batch_0")
    with pytest.raises(ValueError, match=r"pool\(\) both"):
        out.pool().difference(out)


@pytest.mark.slow
def test_stopping_times_pool_for_each_risk():
    problems = jb.Gaussian(np.stack([np.linspace(1, 3, 6), np.zeros(6)], -1))
    out = jb.identify(problems, jb.UniformSampling(), delta=[0.1, 0.01], runs=RUNS)
    by_instance = np.mean(np.asarray(out.stopping_time), 1)
    assert_allclose(out.pool().mean_stopping_time, by_instance.mean(0), rtol=1e-5)
    assert_allclose(out.pool().stderr, stats.sem(by_instance), rtol=1e-5)
    wilson = stats.binomtest(0, 6).proportion_ci(method="wilson")
    assert_allclose(np.array(out.pool().error_interval())[:, 1], wilson, atol=1e-6)
    frame = out.pool().to_pandas().set_index(["pooled_instance", "run", "delta"])
    assert frame.loc[(4, 2, 0.01), "stopping_time"] == out.stopping_time[4, 2, 1]


@pytest.mark.slow
def test_changing_arms_and_committed_runs_pool():
    changing = jb.Piecewise(jb.Gaussian(MEANS[:, :2]), starts=[0, 10])
    out = jb.simulate(changing, jb.UCB(), horizon=20, runs=RUNS, record=2)
    fixed = np.mean(np.asarray(out.against_best_fixed_arm().regret), 1)
    assert_allclose(out.pool().against_best_fixed_arm().stderr, stats.sem(fixed), rtol=1e-4)
    assert_allclose(out.pool().error_rate, np.mean(out.error_rate), rtol=1e-5)
    out = jb.simulate(jb.Gaussian(MEANS), jb.ExploreThenCommit(2), horizon=20, runs=RUNS, record=2)
    assert_array_equal(out.pool(1).means, np.reshape(out.means, (4, -1, 2)))


def test_a_frame_has_a_row_for_each_run(out):
    frame = out.to_pandas()
    assert len(frame) == 4 * 6 * RUNS
    row = frame.set_index(["batch_0", "batch_1", "run"]).loc[(2, 3, 4)]
    assert (row["time"], row["regret"]) == (20, out.regret[2, 3, 4, -1])
    assert (row["pulls_1"], row["means_0"]) == (out.pulls[2, 3, 4, 1], out.means[2, 3, 4, 0])
    assert row["true_means_1"] == pytest.approx(MEANS[2, 3, 1])
    pooled = out.pool(0).to_pandas().set_index(["pooled_instance", "batch_0", "run"])
    assert pooled.loc[(2, 3, 4)].to_dict() == row.to_dict()


@pytest.mark.slow
def test_exports_carry_the_names_the_seed_and_the_policy(tmp_path):
    import xarray

    problem = jb.Gaussian({"<old>": 0.0, "né $1": 0.5})
    options = {"seed": 7, "first_run": 10, "variances": True, "trace": True, "probabilities": True}
    out = jb.simulate(problem, jb.UCB(2), horizon=20, runs=RUNS, **options)
    out.to_xarray().to_netcdf(tmp_path / "out.nc", engine="h5netcdf")
    data = xarray.load_dataset(tmp_path / "out.nc")
    assert (data.attrs["seed"], data.attrs["policy"]) == (7, repr(jb.UCB(2)))
    assert (list(data.arm), list(data.arm_name)) == ([0, 1], ["<old>", "né $1"])
    assert_allclose(data.trace_probabilities.sum("arm"), np.ones((RUNS, 20)), rtol=1e-6)
    frame = out.to_pandas()
    assert frame["run"].tolist() == list(range(10, 10 + RUNS))
    rewards = np.ma.masked_where(np.asarray(out.trace.arms) == 0, np.asarray(out.trace.rewards))
    assert_allclose(frame["variances_né $1"], rewards.var(-1), rtol=1e-4)
    assert "&lt;old&gt;" in out._repr_html_() and "<old>" not in out._repr_html_()
