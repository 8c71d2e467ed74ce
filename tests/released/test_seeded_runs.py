"""A seed keeps its runs."""

import json

import pytest
from numpy.testing import assert_allclose
from seeded_cases import CASES, FILE, numbers


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # so few runs earn warnings
@pytest.mark.parametrize("name", CASES)
def test_a_seed_gives_the_stored_runs(name):
    # Tight enough that one pull of another arm shows, even among 40,000.
    assert_allclose(numbers(name), json.loads(FILE.read_text())[name], rtol=2e-5)
