"""A block as the bytes of a netCDF file.

HDF5 only ever writes to memory, where it cannot meet a full disk or be cut short. A netCDF-4
file is an HDF5 file whose dimensions are scales. Written so through h5py it takes a fifth of the
time that h5netcdf does, which counts in a short sweep.
"""

import io
import json
from typing import IO, Any, NamedTuple
from urllib.parse import quote, unquote

import h5netcdf
import h5py
import numpy as np

from jaxbandit.sweeps.block import KEY, Block, Variable

FORMAT_VERSION = 1
# Of what the averages mean. Files of the first version do not give it.
SUMMARY_VERSION = 2
# How netCDF-4 marks a dimension that has no coordinates.
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."


class NewerFormat(ValueError):
    """The store was written by a later release."""


class Header(NamedTuple):
    keys: np.ndarray
    has_runs: bool
    is_current: bool  # in the version of its summaries


def require_known_format(version: Any, name: str) -> None:
    if int(version) > FORMAT_VERSION:
        raise NewerFormat(
            f"{name} has format version {int(version)}, but this jaxbandit reads up to version "
            f"{FORMAT_VERSION}: upgrade jaxbandit, or use another store"
        )


def encode(block: Block, notes: dict[str, Any]) -> bytes:
    """`notes` tell a person who opens the file what its cells are."""
    # Not as strings: HDF5 keeps those in a heap, and can hang on one that is damaged.
    characters = block.keys.view("S1").reshape(-1, KEY.itemsize)
    variables = {"key": Variable(("key_character",), characters), **block.variables}
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", track_order=True) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["summary_version"] = SUMMARY_VERSION
        file.attrs["provenance"] = json.dumps(block.provenance)
        file.attrs["notes"] = json.dumps(notes)
        scales = {}
        if block.times is not None:
            scales["time"] = file.create_dataset("time", data=block.times)
            scales["time"].make_scale("time")
        for name, (dims, values) in variables.items():
            is_bool = values.dtype == bool
            stored = values.astype(np.int8) if is_bool else values
            variable = file.create_dataset(_escaped(name), data=stored)
            if is_bool:
                variable.attrs["dtype"] = "bool"  # as xarray writes it
            for axis, (dim, size) in enumerate(zip(("cell", *dims), values.shape)):
                if dim not in scales:
                    scales[dim] = file.create_dataset(_escaped(dim), (size,), ">f4")
                    scales[dim].make_scale(f"{_BARE_DIMENSION}{size:10}")
                variable.dims[axis].attach_scale(scales[dim])
    return buffer.getvalue()


def read_header(stream: IO[bytes]) -> Header:
    with h5py.File(stream, "r") as file:
        require_known_format(np.asarray(file.attrs["format_version"]).item(), stream.name)
        is_current = file.attrs.get("summary_version", 1) >= SUMMARY_VERSION
        return Header(file["key"][...].view(KEY).ravel(), "run" in file, bool(is_current))


def read_notes(content: bytes) -> dict[str, Any]:
    with h5py.File(io.BytesIO(content), "r") as file:
        return json.loads(file.attrs["notes"])


def decode(stream: IO[bytes], keys: np.ndarray, keep_runs: bool) -> Block:
    with h5netcdf.File(stream, "r") as file:
        variables = {}
        for name, variable in file.variables.items():
            if name not in ("key", "time") and (keep_runs or "run" not in variable.dimensions):
                values = variable[...]
                variables[unquote(name)] = Variable(
                    tuple(map(unquote, variable.dimensions[1:])),
                    values.astype(variable.attrs.get("dtype", values.dtype), copy=False),
                )
        times = file.variables["time"][...] if "time" in file.variables else None
        return Block(keys, variables, times, json.loads(file.attrs["provenance"]))


def _escaped(name: str) -> str:
    """Observed values are named by the user's keys, in which HDF5 would read a slash as a path."""
    return quote(name, safe="")
