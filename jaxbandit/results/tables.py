"""`table`: policies compared, as text, pandas, Markdown or LaTeX."""

import math
from typing import Any

import pandas

from jaxbandit.results import datasets, text as markup, text as numbers
from jaxbandit.results.comparison import Entry, compared, entries
from jaxbandit.results.text import POOL_ADVICE

_HEADINGS = {
    "mean_regret": "mean regret",
    "mean_stopping_time": "mean stopping time",
    "error_rate": "error rate [95%]",
    "error_probability": "error probability",
    "regret_tail": "chance of more regret",
}


def table(results: datasets.Results) -> "Table":
    """Final regrets, stopping times or errors, with a row for each policy and place on an axis.

    `results` is a dict of results by label, a sweep, an estimate of `jaxbandit.rare`, or one
    result. Those within two standard errors of the best are marked, if they leave any out.

    >>> import jaxbandit as jb
    >>> arms, policies = jb.Bernoulli([0.6, 0.5]), {"UCB": jb.UCB(), "MOSS": jb.MOSS()}
    >>> print(jb.table(jb.sweep(arms, policies, horizon=1000)).to_latex())  # doctest: +SKIP
    """
    sources = datasets.sources(results)
    quantity, *others = dict.fromkeys(datasets.headline(source.data) for source in sources)
    if others:
        raise TypeError(
            f"a table compares one quantity, but got {quantity} and {others[0]}: make one for each"
        )
    everyone = compared([entry for source in sources for entry in entries(source)])
    axes = dict.fromkeys(axis for entry in everyone for axis in entry.place)
    dims = {dim for source in sources for dim in source.data.dims}
    shown = [x for x in axes if x in dims or len({entry.place.get(x) for entry in everyone}) > 1]
    return Table(quantity, shown, everyone)


class Table:
    """What `table` returns. It prints as text, and shows as a table in a notebook."""

    def __init__(self, quantity: str, axes: list[str], everyone: list[Entry]) -> None:
        self._quantity, self._axes, self._entries = quantity, axes, everyone
        self._labels = 1 + len(axes)

    def to_pandas(self) -> pandas.DataFrame:
        """The numbers unrounded, indexed by the policy and the axes."""
        index = pandas.MultiIndex.from_tuples(
            [(entry.label, *map(entry.place.get, self._axes)) for entry in self._entries],
            names=["policy", *self._axes],
        )
        rows = [
            {
                self._quantity: entry.value,
                "stderr": entry.stderr,
                **entry.errors,
                **({"stop_rate": entry.stop_rate} if self._at_a_risk else {}),
                "above_best": entry.excess.value,
                "above_best_stderr": entry.excess.stderr,
                "near_best": entry.near_best,
                "reliable": entry.reliable,
                "marked": entry.marked,
            }
            for entry in self._entries
        ]
        return pandas.DataFrame(rows, index if self._axes else index.get_level_values(0))

    def to_markdown(self) -> str:
        """With the marked values in bold."""
        return markup.as_markdown(self._rows(), self._labels)

    def to_latex(self) -> str:
        """A tabular for the package booktabs, with the marked values in bold."""
        return markup.as_latex(self._rows(), self._labels)

    def __repr__(self) -> str:
        rows = self._rows(greek=False)  # Windows redirects output as cp1252, which has no δ
        return "\n".join([markup.as_text(rows, self._labels), *self._notes("*")])

    def _repr_html_(self) -> str:
        return markup.as_html(self._rows(), self._labels, below=self._notes("Bold:"))

    def _rows(self, greek: bool = True) -> list[dict[str, str]]:
        columns = {"policy": [entry.label for entry in self._entries]}
        for axis in self._axes:
            title = datasets.axis_title(axis)
            is_usable = title not in self._axes and (greek or title.isascii())
            columns[title if is_usable else axis] = _distinct_labels(
                [entry.place.get(axis, "") for entry in self._entries]
            )
        columns[_HEADINGS[self._quantity]] = list(map(self._headline, self._entries))
        if self._challengers:
            columns["above the best"] = [
                numbers.with_error(*entry.excess) if math.isfinite(entry.excess.value) else ""
                for entry in self._entries
            ]
        if self._at_a_risk:
            columns[_HEADINGS["error_rate"]] = list(map(_error_rate, self._entries))
            if any(entry.stop_rate < 1 for entry in self._entries):
                columns["stop rate"] = [numbers.figure(x.stop_rate) for x in self._entries]
        return [dict(zip(columns, row)) for row in zip(*columns.values())]

    def _headline(self, entry: Entry) -> str:
        if not entry.reliable:  # so neither is its standard error
            return f"{numbers.figure(entry.value, 1)} (unreliable)"
        is_rate = self._quantity == "error_rate"
        text = _error_rate(entry) if is_rate else numbers.with_error(entry.value, entry.stderr)
        return markup.Marked(text) if entry.marked else text

    @property
    def _at_a_risk(self) -> bool:
        return self._quantity == "mean_stopping_time"

    @property
    def _challengers(self) -> list[Entry]:
        return [entry for entry in self._entries if math.isfinite(entry.excess.value)]

    def _notes(self, mark: str) -> list[str]:
        notes, paired = [], [entry.paired for entry in self._challengers]
        if paired and any(entry.marked for entry in self._entries):
            how = "paired" if all(paired) else "partly paired" if any(paired) else "unpaired"
            notes.append(f"{mark} within 2 standard errors of the best, by {how} differences")
        if any(math.isnan(entry.value) for entry in self._entries):
            notes.append("A dash stands for runs that are capped or not valid, or not yet computed")
        if any(e.runs is not None and e.runs.size == 1 for e in self._entries):
            notes.append(POOL_ADVICE)
        return notes


def _error_rate(entry: Entry) -> str:
    known = len(entry.errors) == 3 and math.isfinite(entry.errors["error_rate"])
    return numbers.with_interval(*entry.errors.values()) if known else "-"


def _distinct_labels(values: list[Any]) -> list[str]:
    """To the fewest digits that tell the values apart."""
    for digits in range(4, 18):
        labels = [numbers.label_of(value, digits) for value in values]
        if len(set(labels)) == len(set(values)):
            break
    return labels
