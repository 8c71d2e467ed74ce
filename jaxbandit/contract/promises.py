"""What the checks share: naming the promise that was broken, and testing that code is pure."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit.core.errors import TRACING_ERRORS
from jaxbandit.core.records import Record
from jaxbandit.policies.live import as_written
from jaxbandit.policies.states import plain_numbers

RUNS, PURITY, JIT_AND_VMAP = "runs", "purity", "same under jit and vmap"
_TRACING_ERRORS = (*TRACING_ERRORS, jax.errors.UnexpectedTracerError)

# Code compiled in two ways rounds in two ways, which flips a rare decision.
_LEAST_AGREEMENT = 0.75


class ContractError(AssertionError):
    """A check has failed. `promise` says which."""

    def __init__(self, promise: str, detail: str) -> None:
        super().__init__(promise, detail)
        self.promise = promise

    def __str__(self) -> str:
        return 'broken promise "{}": {}'.format(*self.args)


@contextlib.contextmanager
def reporting(promise: str, what: str) -> Iterator[None]:
    """Report an exception from the user's code as a broken promise, and keep its traceback."""
    try:
        with warnings.catch_warnings():
            # Invalid and capped runs are looked for, so their warnings add nothing.
            warnings.simplefilter("ignore", RuntimeWarning)
            yield
    except ContractError:
        raise
    except Exception as error:
        promise = JIT_AND_VMAP if isinstance(error, _TRACING_ERRORS) else promise
        raise ContractError(promise, f"{what}: {error}") from error


def expect(holds: Any, promise: str, detail: str) -> None:
    if not np.all(holds):
        raise ContractError(promise, detail)


def expect_subclass(candidate: Any, base: type) -> None:
    name = f"jaxbandit.{base.__name__}"
    if isinstance(candidate, type) and issubclass(candidate, base):
        raise TypeError(f"{candidate.__name__} is a class: check an instance of it")
    expect(isinstance(candidate, base), "subclass", f"{type(candidate).__name__} is not a {name}")


def require_one_instance(name: str, record: Record) -> None:
    if batch := record.batch_shape:
        advice = record._batch_advice()
        raise ValueError(f"{name} must be one instance, but has batch {batch}{advice}")


def expect_most(same: Any, promise: str, detail: str) -> None:
    differing = f"{np.size(same) - np.count_nonzero(same)} of {np.size(same)}"
    expect(np.mean(same) >= _LEAST_AGREEMENT, promise, f"{detail}, in {differing} trials")


def expect_pure(name: str, function: Callable, trials: list[tuple]) -> None:
    """`function` changes no argument, and gives one answer however often and however it is run."""
    answers = []
    with jax.disable_jit(), as_written(True), reporting(RUNS, f"{name} fails without jit"):
        for arguments in trials:
            lent = _copied(arguments)
            answers.append(_copied(function(*lent)))
            expect(agree(lent, arguments), PURITY, f"{name} changes its arguments")
            again = function(*_copied(arguments))
            expect(agree(answers[-1], again), PURITY, f"{name} gives two answers to one call")
    with reporting(JIT_AND_VMAP, f"{name} fails under jit and vmap"):
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *trials)
        together = jax.jit(jax.vmap(function))(*stacked)
    same = [agree(x, pick(together, i), rounding=1e-3) for i, x in enumerate(answers)]
    expect_most(same, JIT_AND_VMAP, f"{name} gives another answer under jit and vmap")


def pick(tree: Any, *index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _copied(tree: Any) -> Any:
    """New containers and NumPy arrays, so that a change in place shows."""
    return jax.tree.map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, tree)


def agree(first: Any, second: Any, rounding: float = 0.0) -> bool:
    def close(*leaves: Any) -> bool:
        x, y = (plain_numbers(leaf).astype(float) for leaf in leaves)
        return x.shape == y.shape and np.allclose(x, y, rounding, rounding**2, equal_nan=True)

    (xs, form), (ys, other_form) = jax.tree.flatten(first), jax.tree.flatten(second)
    return len({form, other_form}) == 1 and all(map(close, xs, ys))
