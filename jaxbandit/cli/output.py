"""Where a command's results go: the terminal, a CSV file and a picture."""

import csv
import io
import json
import os
import uuid
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxbandit.cli.text import plain
from jaxbandit.cli.values import noted
from jaxbandit.core.system import write_whole
from jaxbandit.sweeps.store import require_mounted

_PICTURE_ENDINGS = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg", ".tif", ".tiff", ".webp")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Output:
    """Made before any work, so that a file that cannot or must not be written costs no time."""

    def __init__(
        self,
        as_json: bool,
        plot: Path | None,
        csv: Path | None,
        curves: bool = False,
        data: Path | None = None,
    ) -> None:
        if curves and csv is None:
            raise ValueError("--curves needs --csv FILE")
        self.as_json = as_json
        self.plot = plot and _writable("--plot", plot, _PICTURE_ENDINGS)
        self.csv = csv and _writable("--csv", csv, (".csv",))
        if self.csv:
            _refuse_same("--plot", self.plot, "the output of --csv", self.csv)
        if data is not None:
            self.protect("the data file", data.expanduser())

    def protect(self, title: str, path: Path) -> None:
        """Refuse to write over this file, which the command needs."""
        _refuse_same("--csv", self.csv, title, path)
        _refuse_same("--plot", self.plot, title, path)

    def deliver(
        self,
        text: str,
        document: Mapping[str, Any],
        rows: Iterable[Mapping[str, Any]],
        draw: Callable[[Any], Any],
    ) -> None:
        """The terminal comes first, so that a full disk does not take the numbers with it."""
        try:
            print(
                json.dumps(plain(document), allow_nan=False) if self.as_json else text, flush=True
            )
        finally:  # and a closed pipe does not take the files
            if self.csv:
                with noted(f"in --csv {self.csv}"):
                    write_whole(self.csv, _csv(rows))
            if self.plot:
                with noted(f"in --plot {self.plot}"):
                    write_whole(self.plot, _picture(draw, self.plot.suffix))


def _refuse_same(option: str, output: Path | None, title: str, path: Path) -> None:
    if output is None:
        return
    is_same = output.exists() and path.exists() and output.samefile(path)
    # By name too, for a file or a folder that is yet to be made.
    if is_same or Path(os.path.realpath(path)).is_relative_to(os.path.realpath(output)):
        raise ValueError(f"{option} {output} would overwrite {title} {path}: choose another name")


def _writable(option: str, path: Path, endings: tuple[str, ...]) -> Path:
    path = path.expanduser()
    if path.suffix.lower() not in endings:
        raise ValueError(f"{option} {path}: the name must end in {', '.join(endings)}")
    try:
        require_mounted(path)
        if not path.parent.is_dir():
            raise ValueError(f"{option} {path}: there is no folder {path.parent}")
        # Neither leaves a trace, nor touches what is there.
        if path.is_file() or not path.exists():
            # Not tempfile, which on Windows takes a refusal for a name in use, and tries again.
            probe = path.resolve().with_name(f".{uuid.uuid4().hex}.tmp")
            probe.touch(exist_ok=False)
            probe.unlink()
        if path.exists():
            path.open("ab").close()
        return path
    except OSError as error:
        raise ValueError(f"{option} {path} cannot be written: {error.strerror}") from None


def _csv(rows: Iterable[Mapping[str, Any]]) -> bytes:
    file = io.StringIO(newline="")
    writer, flat = csv.writer(file), [plain(_flat(row)) for row in rows]
    header = list(dict.fromkeys(key for row in flat for key in row))  # arms' names may differ
    writer.writerow(map(_inert, header))
    writer.writerows([_inert(row.get(key)) for key in header] for row in flat)
    return file.getvalue().encode()


def _flat(row: Mapping[str, Any]) -> dict[str, Any]:
    """Nested numbers get columns of their own, and arrays are left to JSON."""
    cells = {}
    for key, value in row.items():
        nested = value if isinstance(value, Mapping) else {"": value}
        for name, item in nested.items():
            if np.ndim(item) == 0:
                cells[f"{key}_{name}" if name else key] = item
    return cells


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text such as =A1 as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def _picture(draw: Callable[[Any], Any], ending: str) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5), dpi=150, layout="constrained")
    draw(figure.subplots())
    file = io.BytesIO()
    figure.savefig(file, format=ending.removeprefix(".").lower())
    return file.getvalue()
