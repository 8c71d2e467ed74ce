"""Numbers as text, and rows of text as a table in plain text, Markdown, LaTeX or HTML.

A row maps each heading to its cell. The first `labels` columns stand to the left, and the others,
which hold numbers, to the right. Whatever a cell holds stays text.
"""

import html
import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from numbers import Integral
from typing import Any

POOL_ADVICE = "One run has no standard error: use more runs, or result.pool() on a batch"

# Outside these sizes a value and its error share a power of ten.
_TINY, _HUGE = 1e-4, 1e10


def figure(value: Any, digits: int = 4) -> str:
    """Significant digits, without an exponent below 10¹⁰. An integer is never rounded.

    >>> figure(123456.7), figure(10**18), figure(10**18 + 1)
    ('123457', '1e+18', '1000000000000000001')
    """
    if isinstance(value, Integral) and abs(whole := int(value)) >= _HUGE:
        short = f"{Decimal(whole).normalize():e}"
        return short if Decimal(short) == whole and len(short) < 10 else str(whole)
    value = float(value)
    if math.isnan(value):
        return "-"
    return f"{value:.0f}" if 10**digits - 0.5 <= abs(value) < _HUGE else f"{value:.{digits}g}"


def with_error(value: Any, stderr: Any) -> str:
    """A mean, rounded where the second digit of its standard error stands.

    >>> with_error(112.3456, 0.617), with_error(1.4603e-21, 1.2e-23)
    ('112.35 ± 0.62', '(1.460 ± 0.012)e-21')
    """
    value, stderr = float(value), float(stderr)
    if not 1e-6 * abs(value) < stderr < math.inf:
        return figure(value, 6) + " ± 0" * (0 <= stderr < math.inf)
    size = max(abs(value), stderr)
    if abs(value) < _HUGE <= stderr:  # as the floor for lock-ins can be
        return f"{figure(value)} ± {figure(stderr, 2)}"
    if size < _TINY or size >= _HUGE:
        power = _power(size)
        return f"({with_error(value / 10.0**power, stderr / 10.0**power)})e{power:+03d}"
    places = max(1 - _power(stderr), 0)
    return f"{value:z.{places}f} ± {stderr:.{places}f}"


def with_interval(rate: Any, low: Any, high: Any) -> str:
    if math.isnan(rate):
        return "-"
    if low == high:  # an exact one
        return figure(rate, 6)
    return f"{figure(rate, 3)} [{figure(low, 2)}, {figure(high, 2)}]"


def label_of(value: Any, digits: int = 4) -> str:
    """A place on an axis."""
    is_long = isinstance(value, int) and abs(value) >= _HUGE
    return figure(value, digits) if is_long or isinstance(value, float) else str(value)


def counted(number: int, noun: str) -> str:
    return f"{label_of(number)} {noun}{'s' * (number != 1)}"


def _power(size: float) -> int:
    return math.floor(math.log10(size))


Rows = Sequence[Mapping[str, str]]

# pdfLaTeX knows none of these outside formulas.
_FORMULAS = {
    letter: "\\" + case(unicodedata.name(letter).split()[-1])
    for case, letters in [(str.lower, "αβγδζηθικμνξπρστυφχψω"), (str.title, "ΓΔΘΞΠΣΦΨΩ")]
    for letter in letters
}
_FORMULAS |= {"µ": r"\mu", "λ": r"\lambda", "Λ": r"\Lambda", "ε": r"\varepsilon", "ϵ": r"\epsilon"}
_FORMULAS |= {"ϕ": r"\phi", "ϑ": r"\vartheta", "ς": r"\varsigma", "ℓ": r"\ell"}
_FORMULAS |= {"′": "'", "−": "-", "±": r"\pm", "√": r"\surd", "∞": r"\infty"}
_FORMULAS |= {"≤": r"\le", "≥": r"\ge", "≈": r"\approx", "≠": r"\ne", "∝": r"\propto"}
_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[*"},  # which `\\` would take as its own
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    **{sign: f"${formula}$" for sign, formula in _FORMULAS.items()},
}
_RAISED, _LOWERED = "[⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿ]+", "[₀-₉₊₋ₐₖₙₜᵢⱼ]+"


class Marked(str):
    """A cell that stands out: in bold, or with a star in plain text."""


def as_text(rows: Rows, labels: int = 1) -> str:
    lines = _cells(rows, lambda cell, _: cell, "{} *".format)
    for place, heading in enumerate(rows[0]):
        if any(isinstance(row[heading], Marked) for row in rows):  # stars stand past the digits
            for line, row in zip(lines, [{heading: ""}, *rows]):
                line[place] += "  " * (not isinstance(row[heading], Marked))
    return "\n".join("  ".join(line).rstrip() for line in _aligned(lines, labels))


def as_markdown(rows: Rows, labels: int = 1) -> str:
    def escaped(cell: str, place: int) -> str:
        return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", cell) if place < labels else cell

    heading, *body = _aligned(_cells(rows, escaped, "**{}**".format), labels)
    dashes = ["-" * max(len(cell) - 1, 2) for cell in heading]
    rule = [f":{dash}" if place < labels else f"{dash}:" for place, dash in enumerate(dashes)]
    return "\n".join(f"| {' | '.join(line)} |" for line in [heading, rule, *body])


def as_latex(rows: Rows, labels: int = 1) -> str:
    """A tabular with the rules of booktabs."""

    def escaped(cell: str, place: int) -> str:
        if place < labels:
            return _latex_label(cell)
        cell = re.sub(r"e([-+]\d+)", lambda found: rf"$\times 10^{{{int(found[1])}}}$", cell)
        return re.sub(r"(?<![\w{])-(?=\d)", "$-$", cell).replace("±", _LATEX["±"])

    lines = _aligned(_cells(rows, escaped, r"\textbf{{{}}}".format), labels)
    heading, *body = (" & ".join(line) + r" \\" for line in lines)
    opening = rf"\begin{{tabular}}{{{'l' * labels}{'r' * (len(rows[0]) - labels)}}}"
    parts = [opening, r"\toprule", heading, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(parts)


def as_html(
    rows: Rows, labels: int = 1, above: Sequence[str] = (), below: Sequence[str] = ()
) -> str:
    """With paragraphs above and below it."""

    def line(cells: list[str], tag: str) -> str:
        sides = ["left"] * labels + ["right"] * len(cells)
        tagged = (f'<{tag} style="text-align:{to}">{x}</{tag}>' for x, to in zip(cells, sides))
        return f"<tr>{''.join(tagged)}</tr>"

    heading, *body = _cells(rows, lambda cell, _: html.escape(cell), "<b>{}</b>".format)
    before, after = ("".join(f"<p>{html.escape(x)}</p>" for x in part) for part in (above, below))
    inside = f"<thead>{line(heading, 'th')}</thead>"
    inside += f"<tbody>{''.join(line(cells, 'td') for cells in body)}</tbody>"
    # These classes keep a notebook from reading dollar signs as formulas.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{before}<table>{inside}</table>{after}</div>'
    )


def _latex_label(text: str) -> str:
    def script(found: re.Match) -> str:
        plain = unicodedata.normalize("NFKC", found[0]).replace("−", "-")
        return f"${'^' if found[1] else '_'}{{{plain}}}$"

    text = re.sub("-(?=-)", "-{}", text.translate(str.maketrans(_LATEX)))
    return re.sub(f"({_RAISED})|{_LOWERED}", script, text)


def _cells(rows: Rows, escaped: Callable[[str, int], str], marked: Callable) -> list[list[str]]:
    """The headings, then the rows, each on one line."""

    def written(cell: str, place: int) -> str:
        text = escaped(" ".join(cell.split()), place)
        return marked(text) if isinstance(cell, Marked) else text

    body = [[written(cell, place) for place, cell in enumerate(row.values())] for row in rows]
    return [[written(heading, -1) for heading in rows[0]], *body]


def _aligned(lines: list[list[str]], labels: int) -> list[list[str]]:
    widths = [max(map(len, column)) for column in zip(*lines)]
    return [
        [
            cell.ljust(width) if place < labels else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(line, widths))
        ]
        for line in lines
    ]
