"""A CSV file of past rewards, read into arms. Rows are numbered as a spreadsheet shows them."""

import bz2
import csv
import gzip
import itertools
import lzma
import re
import unicodedata
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbandit.cli.values import choice
from jaxbandit.core.arguments import flag, one_of, suggestion
from jaxbandit.environments.empirical import Empirical

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SEPARATORS = ",;\t|"
_MOST_ROWS_ABOVE_HEADER = 50
_TOTALS = {"total", "totals", "grand total", "sum"}
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y"), 1) | dict.fromkeys(("false", "f", "no", "n"), 0)
# What pandas, R and spreadsheets write below a column that is shorter than the others.
_PADDING = {"", "na", "nan", "#n/a"}
_NUMBER = re.compile(r"[-+−]?[\d.,]+(e[-+]?\d+)?")
# Headings that say what a column holds, and so are not arms' names.
_NOT_AN_ARM = re.compile(
    r"(arm|variant|variation|group|bucket|condition|version|reward|revenue|value|outcome|score"
    r"|converted|conversion|click|visitor|count|user|index|row|round|date|day|week|month|year"
    r"|time|timestamp|(user|.*[ _])?id)s?"
)
_LEAST_ROWS_OF_AN_INDEX = 10
_LEAST_COUNT_OF_A_TOTAL = 30
# Headings of numbers that need not count successes, though they are whole and below the count.
_AMOUNT = re.compile(r"^reward$|value|revenue|amount|spen[dt]|profit|income|price|score|[$€£]")
_NAME_COLUMNS = "give --arm and --reward if a row is a reward, or --columns if a column is an arm"


class _Header(NamedTuple):
    row: int
    separator: str
    cells: list[str]
    names: list[str]  # the cells that are not blank
    matches: int  # how many of the wanted columns it has


def read_data(
    path: Path,
    arm: str | None = None,
    reward: str | None = None,
    count: str | None = None,
    rows: str | None = None,
    columns: str | None = None,
    decimal_comma: bool = False,
) -> Empirical:
    """A row is one reward, or `count` of them, or their total. Or else a column is an arm."""
    is_comma, is_long = flag("decimal_comma", decimal_comma), any((arm, reward, count, rows))
    wanted = [str(name) for name in (arm or "arm", reward or "reward", count) if name]
    if columns is not None:
        if is_long:
            raise ValueError("columns names a column for each arm: leave out the other columns")
        wanted = [name.strip() for name in str(columns).split(",")]
        if len(wanted) < 2:
            raise ValueError(f"columns must name two arms or more, as in old,new, got {columns!r}")
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding="utf-8-sig") as file:
            top = list(itertools.islice(file, _MOST_ROWS_ABOVE_HEADER + 2))
            headers, is_wide = list(_headers(top, wanted)), columns is not None
            if not headers:
                raise ValueError("the file is empty")
            # The first row that has most of the names, and is no title of one cell.
            header = max(headers, key=lambda header: (header.matches, len(header.names) > 1))
            if not (is_long or is_wide or header.matches) and (wide := _wide_header(top, headers)):
                header, wanted, is_wide = wide, wide.names, True
            places = _places(header, wanted)
            table = _table(file, header, places[0])
    except UnicodeDecodeError:
        raise ValueError("the file is not UTF-8 text: save it as CSV in UTF-8") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ValueError(f"cannot read the file: {cause}") from None
    cells = [table[place].rename(name) for place, name in zip(places, wanted)]
    if is_wide:
        return _from_columns(cells, is_comma, are_named=columns is not None)
    frame = pd.DataFrame({"arm": _arm_names(cells[0]), "reward": _numbers(cells[1], is_comma)})
    for row, line in enumerate(top[: header.row - 1], 1):
        above = _split(line, header.separator)
        if len(above) == len(header.cells) and (frame["arm"] == above[places[0]].strip()).any():
            raise ValueError(f"row {row} has an arm, but the header is row {header.row}: move it")
    if count is not None:
        frame["count"] = _numbers(cells[2], is_comma)
        _refuse_first(cells[2], frame["count"] < 0, "is negative")
    kind = _kind_of_rows(frame, wanted, header) if rows is None else choice(rows)
    one_of("kind of rows", kind, ("rewards", "totals"))
    if kind == "totals":
        return _from_totals(frame, cells[1])
    if count is None:
        return Empirical.from_frame(frame, arm="arm", reward="reward")
    counts = frame.groupby(["arm", "reward"])["count"].sum().unstack(fill_value=0)
    return Empirical.from_counts(counts.columns.to_numpy(), counts)


def _split(line: str, separator: str) -> list[str]:
    text = line[: csv.field_size_limit()]
    return next(csv.reader([text], delimiter=separator, skipinitialspace=True))


def _headers(top: list[str], wanted: list[str]) -> Iterator[_Header]:
    """Each row that may be the header, under each separator."""
    for (row, line), separator in itertools.product(enumerate(top, 1), _SEPARATORS):
        cells = _split(line, separator)
        if names := [cell.strip() for cell in cells if cell.strip()]:
            matches = len({*map(_folded, wanted)} & {*map(_folded, names)})
            yield _Header(row, separator, cells, names, matches)


def _wide_header(top: list[str], headers: list[_Header]) -> _Header | None:
    """The first row of several names that has only rewards below it."""
    for header in (header for header in headers if len(header.names) > 1):
        below = (_split(line, header.separator) for line in top[header.row :])
        cells = next(filter(None, ({*map(_folded, row)} - _PADDING for row in below)), ())
        are_rewards = [cell in _TRUTHS or _NUMBER.fullmatch(cell) for cell in cells]
        if not any(are_rewards):
            continue
        if not all(are_rewards):
            return None
        for name in header.names:
            if _NUMBER.fullmatch(name) or _NOT_AN_ARM.fullmatch(_folded(name)):
                cause = f"has no column 'arm', and {name!r} may not be an arm's name"
                raise ValueError(f"row {header.row} {cause}: {_NAME_COLUMNS}")
        return header
    return None


def _places(header: _Header, wanted: list[str]) -> list[int]:
    places, row, cells = [], header.row, header.cells
    for name in wanted:
        found = [place for place, cell in enumerate(cells) if cell.strip() == name]
        found = found or [n for n, cell in enumerate(cells) if _folded(cell) == _folded(name)]
        if not found:
            choices = suggestion(name, header.names[:20])
            raise ValueError(f"row {row} has no column {name!r}{choices}; {_NAME_COLUMNS}")
        if len(found) > 1:
            raise ValueError(f"row {row} has {len(found)} columns called {name!r}: rename one")
        if found[0] in places:
            raise ValueError(f"the column {name!r} is given for two things")
        places += found
    return places


def _table(file: IO[str], header: _Header, first: int) -> pd.DataFrame:
    """As text, by row number, without the rows that are wholly blank."""
    # Not only the wanted columns, and the header as a row: then a row that is too long is an error.
    layout: dict[str, Any] = {"delimiter": header.separator, "skipinitialspace": True}
    as_text: dict[str, Any] = {"dtype": object, "na_filter": False, "skip_blank_lines": False}
    file.seek(0)
    for _ in range(header.row - 1):
        file.readline()
    start = file.tell()
    try:
        table = pd.read_csv(file, header=None, **layout, **as_text)
    except pd.errors.ParserError:
        file.seek(start)
        raise ValueError(_bad_row(csv.reader(file, **layout), header)) from None
    table = table.set_axis(table.index + header.row).iloc[1:]
    sparse = table[table[first].isin(_blanks(table[first]))]
    table = table.drop(sparse.index[sparse.isin(_blanks(sparse.stack())).all(axis=1)])
    if table.empty:
        raise ValueError(f"there are no rows below the header in row {header.row}")
    return table


def _bad_row(rows: Iterator[list[str]], header: _Header) -> str:
    """pandas refuses a row that is too long, or an open quote, which makes its row the last."""
    row, width = header.row, len(header.cells)
    try:
        for row, cells in enumerate(rows, header.row):
            if len(cells) > width:
                return (
                    f"row {row} has {len(cells)} cells, but the header has {width}: a decimal "
                    "comma, or a name with the separator in it, needs quotes around its cell"
                )
    except csv.Error:  # the open cell has passed the limit on size
        row += 1
    return f"row {row} opens a quote that is never closed"


def _blanks(cells: pd.Series) -> list[str]:
    return [text for text in cells.unique() if not text.strip()]


def _from_columns(columns: list[pd.Series], is_comma: bool, are_named: bool) -> Empirical:
    """A column may end early. It may have gaps only if each row is one reward of one arm."""
    filled = [~x.isin([text for text in x.unique() if _folded(text) in _PADDING]) for x in columns]
    if np.sum(filled, axis=0).max() > 1:
        filled = [is_filled[::-1].cummax()[::-1] for is_filled in filled]
    arms = {}
    for column, is_filled in zip(columns, filled):
        name = unicodedata.normalize("NFC", column.name)
        arms[name] = _numbers(column[is_filled].rename(f"reward of {name}"), is_comma).to_numpy()
    name, first = next(iter(arms.items()))
    is_rising = np.all(np.diff(first) > 0) and np.all(first % 1 == 0)
    if is_rising and len(first) >= _LEAST_ROWS_OF_AN_INDEX and not are_named:
        raise ValueError(f"the column {name!r} may number the rows: {_NAME_COLUMNS}")
    return Empirical(dict(sorted(arms.items())))


def _kind_of_rows(frame: pd.DataFrame, wanted: list[str], header: _Header) -> str:
    """Whether a row's number is one reward, or the total of `count` rewards."""
    has_one_row_each, reward = frame["arm"].is_unique, wanted[1]
    if "count" not in frame:
        if not has_one_row_each or len(header.names) == 2:
            return "rewards"
        raise ValueError(
            f"each arm has one row, so its {reward} may be a total: give --count, the column of "
            "how many trials it covers, or --rows rewards if it is one reward"
        )
    values, counts = frame["reward"], frame["count"]
    are_wins = ((values % 1 == 0) & values.between(0, counts)).all()
    are_sums = ((values > 0) & (counts >= _LEAST_COUNT_OF_A_TOTAL)).all()
    if (counts % 1 != 0).any():
        return "rewards"
    if has_one_row_each:  # as a histogram, every arm would be constant
        if are_wins and not _AMOUNT.search(_folded(reward)):
            return "totals"
    elif not (are_wins or are_sums) or _share_bins(frame):
        return "rewards"
    count = wanted[2]
    totals = "--rows totals if it counts their successes"
    raise ValueError(
        f"a row's {reward} may be one reward, or a total or an average over its {count}: give "
        f"--rows rewards if it is one reward that occurred {count} times, or "
        f"{totals if are_wins else 'else a row for each reward, since the spread is needed too'}"
    )


def _share_bins(frame: pd.DataFrame) -> bool:
    """The arms of a histogram list the same values, where totals agree only by chance."""
    rows = frame.groupby(["arm", "reward"]).size().unstack(fill_value=0)
    if rows.max(axis=None) > 1:  # a histogram for each day or segment
        return rows.max(axis=None) == rows.min(axis=None)
    return rows.all(axis=1).any() or (0 in rows.columns and rows[0].all())


def _from_totals(frame: pd.DataFrame, cells: pd.Series) -> Empirical:
    if "count" not in frame:
        raise ValueError("totals need --count, the column of how many trials each row covers")
    wins = frame["reward"]
    is_bad = (wins % 1 != 0) | ~wins.between(0, frame["count"])
    _refuse_first(cells, is_bad, "is not a number of successes: whole, and at most the count")
    sums = frame.groupby("arm").sum()
    counts = pd.DataFrame({0: sums["count"] - sums["reward"], 1: sums["reward"]})
    return Empirical.from_counts([0, 1], counts)


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _arm_names(cells: pd.Series) -> pd.Series:
    names = cells.map({x: unicodedata.normalize("NFC", x.strip()) for x in cells.unique()})
    _refuse_first(cells, names == "", "")
    last = names.iloc[-1]
    if last.casefold().rstrip(":") in _TOTALS and np.count_nonzero(names == last) == 1:
        raise ValueError(f"row {names.index[-1]} is a {last!r}, and not one reward: delete it")
    spellings: dict[str, str] = {}
    for row, name in names.drop_duplicates().items():
        visible = "".join(filter(str.isprintable, _folded(name))).rstrip(".")
        if (other := spellings.setdefault(visible, name)) != name:
            raise ValueError(
                f"{name!r} in row {row} is spelled almost as {other!r}: spell them alike if they "
                "are one arm, or rename one"
            )
    return names


def _numbers(cells: pd.Series, is_comma: bool) -> pd.Series:
    """TRUE is 1 and FALSE is 0, in a column that has no other numbers."""
    marks = str.maketrans({"−": "-"} | ({",": ".", ".": ","} if is_comma else {}))
    codes, texts = pd.factorize(cells)
    plain = [text.strip().translate(marks) for text in texts]
    values = np.asarray(pd.to_numeric(plain, errors="coerce"), float)
    if np.isin(values[~np.isnan(values)], (0, 1)).all():
        values = np.array([_TRUTHS.get(text.lower(), x) for text, x in zip(plain, values)], float)
    values = values[codes]
    is_bad = ~np.isfinite(values)
    fault = "is not a finite number"
    if is_bad.any() and re.fullmatch(r"[-+]?[\d.]*,[\d.,]+", plain[codes[is_bad.argmax()]]):
        fault = (
            "has a point, though the decimal mark was said to be a comma"
            if is_comma
            else "has a comma: for decimal commas give --decimal-comma (decimal_comma = true in a "
            "sweep file), and save numbers without marks for thousands"
        )
    _refuse_first(cells, is_bad, fault)
    return pd.Series(values, cells.index)


def _refuse_first(cells: pd.Series, is_bad: Any, fault: str) -> None:
    for row, text in cells[is_bad].items():
        missing = "is missing: fill it, or delete the row"
        cause = f"{text[:40]!r} {fault}" if text.strip() else missing
        others = np.count_nonzero(is_bad) - 1
        more = f" (other rows with a bad {cells.name}: {others})" if others else ""
        raise ValueError(f"in row {row}, the {cells.name} {cause}{more}")
