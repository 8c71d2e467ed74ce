import math

import pytest

from jaxbandit.sweeps import tasks


@pytest.fixture
def calls(monkeypatch):
    """The batch size of each call that sweeps make to `simulate` or `identify`."""
    made = []

    def counting(call):
        def counted(problem, *arguments, **options):
            made.append(math.prod(problem.batch_shape))
            return call(problem, *arguments, **options)

        return counted

    for name in ("simulate", "identify"):
        monkeypatch.setattr(tasks, name, counting(getattr(tasks, name)))
    return made
