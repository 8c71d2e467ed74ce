"""The examples that `help()` shows."""

import doctest

import pytest

import jaxbandit as jb

CLASSES = [
    value
    for value in (getattr(jb, name) for name in jb.__all__)
    if isinstance(value, type) and issubclass(value, jb.Policy | jb.Family)
    if value.__module__.split(".")[1] in ("families", "policies")
    if not value.__module__.endswith((".base", ".policy"))
]


@pytest.mark.parametrize("kind", CLASSES, ids=lambda kind: kind.__name__)
def test_it_has_an_example_that_runs(kind):
    example = doctest.DocTestParser().get_doctest(kind.__doc__, {}, kind.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed
