"""Settings for tests and doctests. Most are environment variables, which subprocesses share."""

import gc
import os
from importlib.metadata import version
from pathlib import Path

import pytest

os.environ["MPLBACKEND"] = "Agg"

# The suite's time is compilation, and much of it is of small programs that each process repeats.
# JAX stores nothing that holds a Python callback, so a fused kernel is never taken for another, and
# it reports a stored program as compiled, so counts of compilations do not depend on the cache.
_caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(_caches / "jaxbandit-tests"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES", "-1")
# JAX does not write an entry atomically. A process that reads half of one warns, and compiles.
os.environ.setdefault("PYTHONWARNINGS", "ignore:Error reading persistent compilation cache")
# XLA's older emitters compile in half the time, but its newest refuses the flag. CI's other
# versions of JAX test the default emitters.
if version("jaxlib").startswith("0.10."):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")

# Tracing makes millions of objects that last, and each full collection would walk them all.
gc.set_threshold(50_000, 20, 100)


@pytest.fixture(autouse=True, scope="session")
def _names_in_examples(doctest_namespace):
    import jax
    import numpy as np

    import jaxbandit as jb

    doctest_namespace.update(jb=jb, jax=jax, jnp=jax.numpy, np=np)
