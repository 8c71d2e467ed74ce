"""Sweeps on a real Dask cluster, whose workers listen on loopback only."""

import importlib
import os
import signal
from unittest import mock

import numpy as np
import pytest
from distributed import Client, LocalCluster
from jax.extend.backend import register_backend_factory
from sweep_support import assert_same_cells, small_sweep

import jaxbandit as jb
from jaxbandit.sweeps.store import Store

pytestmark = pytest.mark.slow

PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
LOOPBACK = {
    "host": "127.0.0.1",
    "protocol": "tcp://",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    "threads_per_worker": 1,
}
MODULE = """
import jax.numpy as jnp
import jaxbandit as jb

C = 0.0

class Mine(jb.IndexPolicy):
    scale: float = 1.0

    def index(self, setting, stats, key):
        return stats.means + self.scale * C / jnp.sqrt(stats.pulls)
"""


@pytest.fixture(scope="module")
def client():
    with LocalCluster(n_workers=2, **LOOPBACK) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def module(tmp_path, monkeypatch, request):
    """A user's file that the workers cannot import."""
    name = request.node.originalname
    (tmp_path / f"{name}.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    return importlib.import_module(name)


def test_workers_that_are_threads_leave_a_users_class_and_environment_alone(module):
    before = os.getenv(PREALLOCATE)
    method, module.C = module.Mine.index, 1e6
    with LocalCluster(n_workers=1, processes=False, **LOOPBACK) as cluster, Client(cluster) as own:
        data = small_sweep(policies=module.Mine(), gaps=[0.5], client=own)
    assert (data.mean_pulls == 30).all() and module.Mine.index is method
    assert os.getenv(PREALLOCATE) == before


def test_a_workers_error_reaches_the_caller(client):
    with pytest.raises(ValueError, match=r"(?s)two arms.*in policy 'mine'"):
        jb.sweep(jb.Gaussian([0.0]), {"mine": jb.UniformSampling()}, delta=0.1, client=client)
    with pytest.raises(ValueError, match=r"(?s)for two arms.*in policy 'mine'"):  # found only there
        jb.sweep(jb.Gaussian([0, 1, 2]), {"mine": jb.SequentialETC(1)}, horizon=9, client=client)


@pytest.mark.exhaustive
def test_a_worker_killed_midway_loses_nothing(client, module, tmp_path, monkeypatch, calls):
    """The policy is a user's, and one worker has already compiled it with another global."""
    policy, module.C = module.Mine(), 1e6
    assert (small_sweep(policies=policy, gaps=[0.5], client=client).mean_pulls == 30).all()
    module.C = 1.0
    options = {"policies": policy, "horizon": range(20, 32), "gaps": [0.5, 1.0], "keep_runs": True}
    workers, save, saved = client.run(os.getpid), Store.save, []
    assert all(address.startswith("tcp://127.0.0.1:") for address in workers)

    def save_then_kill(self, *arguments):
        save(self, *arguments)
        saved.append(1)
        if len(saved) == 2:
            os.kill(min(workers.values()), signal.SIGKILL)

    monkeypatch.setattr(Store, "save", save_then_kill)
    data = small_sweep(store=tmp_path, client=client, **options)
    assert len(saved) == 24 and not calls
    assert min(workers.values()) not in client.run(os.getpid, on_error="ignore").values()
    assert_same_cells(data, small_sweep(**options))
    assert_same_cells(jb.load_sweep(tmp_path), data)


def test_data_travel_once_however_many_jobs_there_are():
    problem = jb.Empirical(np.random.default_rng(0).random((2, 10**5)))
    options = {"policies": jb.Uniform(), "grid": None, "horizon": [20, 30, 40]}
    with (
        LocalCluster(n_workers=1, processes=False, **LOOPBACK) as cluster,
        Client(cluster) as own,
        mock.patch.object(own, "submit", wraps=own.submit) as submit,
    ):
        data = small_sweep(problem, client=own, **options)
    sizes = sorted(len(call.args[1]) for call in submit.call_args_list)
    assert len(sizes) == 4 and sizes[-2] < 10**4 < problem.values.nbytes <= sizes[-1]
    assert_same_cells(data, small_sweep(problem, **options))


def note_the_setting_when_jax_starts():
    """A plugin's options are read then, as those of JAX's CUDA plugin are."""

    def start():
        os.environ["AT_THE_START"] = os.environ.get(PREALLOCATE, "unset")

    register_backend_factory("witness", start, priority=-1)


@pytest.mark.parametrize("own", [None, pytest.param("true", marks=pytest.mark.exhaustive)])
def test_a_worker_starts_jax_without_preallocation_unless_told_otherwise(own, monkeypatch):
    monkeypatch.delenv(PREALLOCATE, raising=False)
    settings = {"JAX_PLATFORMS": ""} | ({PREALLOCATE: own} if own else {})
    data = jb.Empirical(np.random.default_rng(0).random((2, 5000)))  # sent ahead of the jobs
    with (
        mock.patch.dict(os.environ),
        LocalCluster(n_workers=1, env=settings, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        client.run(note_the_setting_when_jax_starts)
        jb.sweep(data, jb.Uniform(), horizon=10, runs=2, client=client)
        assert [*client.run(os.getenv, "AT_THE_START").values()] == [own or "false"]
