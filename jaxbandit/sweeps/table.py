"""Many problems or policies, kept as rows of numbers under the few forms that they take."""

import array
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit.core.lanes import separated
from jaxbandit.core.records import Record, numeric_fields
from jaxbandit.sweeps.calls import require_single
from jaxbandit.user_code.fingerprint import fingerprint
from jaxbandit.user_code.records import revisions, without_later_defaults


class Form(NamedTuple):
    """Records of one form share a compilation. With the same data too, they stack into a batch."""

    joined: Callable[[list, list], Any]  # makes a record from its numbers and its data
    row: np.dtype  # one field for each numeric field
    # The rest is what a key sees.
    template: Any  # a record of this form, without its numbers
    keyed_row: np.dtype
    keyed_bytes: np.ndarray | None  # a mask over a row, or None for all of it
    revisions: tuple[str, ...]


class _Data(NamedTuple):
    """What a record's `parameters()` fields hold."""

    shared: list
    digest: bytes


class Table:
    """An entry costs only its numbers, so that a long grid takes no more room than its result.

    Equal data are held once, however many entries have them.
    """

    def __init__(self, checked: Callable[[Any], Any], kind: Any, what: str) -> None:
        self._checked, self._kind, self._what = checked, kind, what
        self.forms: list[Form] = []
        self.examples: list[Any] = []
        self._form_numbers: dict[tuple, int] = {}
        self._form_of = array.array("i")
        self._data: list[_Data] = []
        self._data_numbers: dict[tuple, int] = {}
        self._data_of = array.array("i")
        self._starts = array.array("q", [0])
        self._numbers = bytearray()

    def add(self, record: Any) -> int:
        """Returns the number of the new entry."""
        if not isinstance(record, self._kind):
            self._checked(record)
        own, shared, joined = separated(record)
        own = [np.asarray(leaf) for leaf in own]
        keyed = without_later_defaults(record)
        for_keys = (keyed is record or jax.tree.structure(keyed), revisions(record))
        shapes = ((leaf.dtype, leaf.shape) for leaf in (*own, *jax.tree.leaves(shared)))
        layout = (jax.tree.structure(record), for_keys, *shapes)
        data = self._data_number(shared, keyed)
        if layout not in self._form_numbers:
            self._add_form(joined(own, self._data[data].shared), keyed, joined)
            self._form_numbers[layout] = len(self.forms) - 1
        self._form_of.append(self._form_numbers[layout])
        self._data_of.append(data)
        self._numbers += b"".join(leaf.tobytes() for leaf in own)
        self._starts.append(len(self._numbers))
        return len(self._form_of) - 1

    def form_of(self, entries: Any) -> np.ndarray:
        return np.frombuffer(self._form_of, np.intc)[entries]

    def data_of(self, entries: Any) -> np.ndarray:
        return np.frombuffer(self._data_of, np.intc)[entries]

    def identity(self, entry: int, form_digests: list[bytes]) -> bytes:
        return form_digests[self._form_of[entry]] + self.keyed_numbers(entry)

    def keyed_numbers(self, entry: int) -> bytearray:
        row, mask = self._row(entry), self.forms[self._form_of[entry]].keyed_bytes
        row = row if mask is None else bytearray(np.frombuffer(row, np.uint8)[mask])
        return row + self._data[self._data_of[entry]].digest

    def stacked(self, entries: np.ndarray) -> Any:
        """Entries of one form and one set of data, as a record with one batch axis."""
        joined, row, *_ = self.forms[self._form_of[entries[0]]]
        rows = np.ndarray(len(entries), row, b"".join(map(self._row, entries)))
        own = [rows[name].copy() for name in row.names or ()]
        return joined(own, self._data[self._data_of[entries[0]]].shared)

    def _row(self, entry: int) -> bytearray:
        return self._numbers[self._starts[entry] : self._starts[entry + 1]]

    def _data_number(self, shared: list, keyed: Any) -> int:
        arrays = jax.tree.leaves(separated(keyed)[1]) if shared else []
        digest = fingerprint(arrays).encode() if arrays else b""
        number = self._data_numbers.setdefault(
            (digest, jax.tree.structure(shared)), len(self._data)
        )
        if number == len(self._data):
            self._data.append(_Data(shared, digest))
        return number

    def _add_form(self, record: Any, keyed: Any, joined: Callable) -> None:
        example = self._checked(record)
        require_single(example, self._what)
        row, names = _row_type(record), {name for name, _, _ in numeric_fields(keyed)}
        is_keyed = [name in names for name, _, _ in numeric_fields(record)]
        sizes = [row[name].itemsize for name in row.names or ()]
        mask = None if all(is_keyed) else np.repeat(is_keyed, sizes)
        template = jax.tree.map(lambda _: 0, keyed)
        self.forms.append(Form(joined, row, template, _row_type(keyed), mask, revisions(record)))
        self.examples.append(example)


def _row_type(record: Record) -> np.dtype:
    # Stacked, one number for all the arms must not be read as one number for each.
    return np.dtype(
        [
            (f"leaf_{number}", np.asarray(leaf).dtype, np.shape(leaf) or (1,) * by_arm)
            for number, (_, leaf, by_arm) in enumerate(numeric_fields(record))
        ]
    )
