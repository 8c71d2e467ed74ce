"""Warnings and errors, which point at the user's own line however deep they arise."""

import contextlib
import contextvars
import inspect
import re
import traceback
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import Any

import jax

_LIBRARIES = {"jaxbandit", "jax", "jaxlib", "numpy", "contextlib", "dataclasses", "functools"}

_silent = contextvars.ContextVar("silent", default=False)


class ResultWarning(RuntimeWarning):
    """A finished result may mislead. `kind` names the cause, so that a sweep can give it once."""

    def __init__(self, message: str, kind: str = "") -> None:
        super().__init__(message)
        self.kind = kind


def warn(warning: Warning) -> None:
    if _silent.get():
        return
    frame, level = inspect.currentframe(), 1
    while frame is not None and not is_users(frame):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """For input that has had its warnings. Unlike a filter, this affects no other thread."""
    token = _silent.set(True)
    try:
        yield
    finally:
        _silent.reset(token)


@contextlib.contextmanager
def expecting_nans() -> Iterator[None]:
    """For code whose NaNs have a meaning, so that JAX's debugging flags stop only at the user's."""
    with jax.debug_nans(False), jax.debug_infs(False):
        yield


def is_users(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES


def described(value: Any) -> str:
    if hasattr(value, "dtype"):
        return f"{value.dtype}{list(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"


def name_of(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


class TracedValueError(TypeError):
    """A user's function needed a Python value, and had a traced one."""


TRACING_ERRORS = (
    TracedValueError,
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)
# JAX has no class of error for a traced shape or slice, nor has Python for a tracer in a set.
_TRACING_TEXT = re.compile(r"static_argnums|[Ss]lice.*static.*Trace|unhashable type: '\w*Tracer")
_NEEDS_PYTHON_VALUE = (
    "uses a traced value where only a Python value will do: in a shape, a slice, a range, an `if`, "
    "a set or a NumPy call. setting.horizon, the stats, arms and numeric fields are all traced. "
    "Branch with jnp.where, and take a size from setting.arms or from a field declared with "
    "jaxbandit.static()"
)


@contextlib.contextmanager
def explained(*records: Any) -> Iterator[None]:
    """`records` are as the user gave them, so that their fields show which ones have axes."""
    try:
        yield
    except (TypeError, ValueError, IndexError) as error:
        frames = [place for place in traceback.walk_tb(error.__traceback__) if is_users(place[0])]
        if not frames:
            raise
        frame, line = frames[-1]
        place = f"{frame.f_code.co_qualname.rpartition('<locals>.')[2]} (line {line})"
        read = {name for frame, _ in frames for name in frame.f_code.co_names}
        advice = "".join(record._batch_advice(read) for record in records)
        if isinstance(error, TRACING_ERRORS) or _TRACING_TEXT.search(str(error)):
            clearer = TracedValueError(f"{place} {_NEEDS_PYTHON_VALUE}{advice}")
            raise clearer.with_traceback(error.__traceback__) from None
        if not advice:
            raise
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{place} failed: {error}{advice}") from error
