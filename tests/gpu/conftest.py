import pytest

from jaxbandit.engine import kernels, plan
from jaxbandit.fused import api as kernel_test


@pytest.fixture
def new_process(monkeypatch):
    """No kernel has been tested, and none has failed."""

    def forget():
        kernels._failures.clear()
        kernels._warn_once.cache_clear()
        plan._program.cache_clear()
        kernel_test._seconds_tested.clear()

    monkeypatch.delenv("JAXBANDIT_ENGINE", raising=False)
    forget()
    yield
    forget()
