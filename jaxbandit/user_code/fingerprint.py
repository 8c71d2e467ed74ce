"""A digest of records and arrays, the same in every process.

Users' stores rest on it, so the parts of a value never change. What a user's class, function or
object does is no part of it: that is in its trace.
"""

import hashlib
from typing import Any

import jax
import numpy as np

from jaxbandit.core.records import Record
from jaxbandit.user_code.origin import library_name
from jaxbandit.user_code.records import record_parts

PLAIN = frozenset([type(None), bool, int, float, complex, str, bytes, type(...)])


def fingerprint(value: Any) -> str:
    return _hash(_digest(value)).hex()


def _digest(value: Any) -> bytes:
    if type(value) in PLAIN:
        return _hash(ascii(value).encode())
    return _hash(b"tuple", *map(_digest, _parts(value)))


def _parts(value: Any) -> tuple:
    kind = type(value)
    if kind is tuple:
        return value
    if kind is list:
        return ("list", *value)
    if kind is dict:
        return ("dict", *value.items())
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        with jax.ensure_compile_time_eval():
            return ("key", str(value.dtype), jax.random.key_data(value))
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.asarray(value)
        return ("array", str(array.dtype), array.shape, _hash(array.tobytes()))
    if name := library_name(value):
        return ("library", name)
    if isinstance(value, type):
        return ("class", value.__name__, value.__bases__)
    return record_parts(value) if isinstance(value, Record) else ("traced",)


def _hash(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()
