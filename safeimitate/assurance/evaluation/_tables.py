"""Tables of measures as plain text, Markdown and LaTeX. Names are users' text, and stay text in each."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import pandas as pd

_P_VALUES = ("p_value", "p_holm")
_HEADS = {"auroc": "AUROC", "alpha": "α", "p_value": "p", "p_holm": "p (Holm)", "false_alarm": "False alarms"}
_ROWS_ON_A_PAGE = 40

_LATEX = {c: f"\\{c}" for c in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    "µ": r"\ensuremath{\mu}",
    "≤": r"\ensuremath{\le}",
    "≥": r"\ensuremath{\ge}",
    "−": r"\ensuremath{-}",
    # After a row's end, [ and * would be read as its options. Others would join in ligatures.
    **{c: f"{{{c}}}" for c in "[]*"},
    **{c: f"{c}{{}}" for c in "-,"},
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
for _letter in _GREEK:
    _name = unicodedata.name(_letter).split()[-1].replace("LAMDA", "LAMBDA")
    _LATEX[_letter] = rf"\ensuremath{{\{_name.capitalize() if _letter.isupper() else _name.lower()}}}"


class Figure(NamedTuple):
    """A cell that holds a number, and perhaps its interval."""

    value: str
    low: str = ""
    high: str = ""

    def __str__(self) -> str:
        return f"{self.value} [{self.low}, {self.high}]" if self.low else self.value


Columns = dict[str, list[Any]]  # of text, or of `Figure`


def _number(name: str, value: float) -> str:
    if name in _P_VALUES:
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    return f"{value:g}" if name == "delay" else f"{value:z.3f}" if name == "false_alarm" else f"{value:z.2f}"


def _figures(name: str, *columns: Any) -> list[Figure]:
    return [
        Figure("-") if math.isnan(numbers[0]) else Figure(*(_number(name, own) for own in numbers))
        for numbers in zip(*columns, strict=True)
    ]


def _columns(table: "pd.DataFrame", measures: Sequence[str] | None) -> Columns:
    estimated = [name for name in table if f"{name}_low" in table and f"{name}_high" in table]
    parts = {f"{name}_{part}" for name in estimated for part in ("low", "high", "n", "worst")} | {"episodes"}
    columns: Columns = {}
    for name in (name for name in table if name not in parts):
        own = table[name]
        if name in estimated:
            if own.notna().any() and (measures is None or name in (*measures, "difference")):
                columns[name] = _figures(name, own, table[f"{name}_low"], table[f"{name}_high"])
                if f"{name}_worst" in table:
                    columns[f"{name}_worst"] = _figures(name, table[f"{name}_worst"])
        elif name in _P_VALUES:
            columns[name] = _figures(name, own)
        elif name != "fault" or (own != "overall").any():
            columns[str(name)] = [f"{value:g}" if isinstance(value, float) else str(value) for value in own]
    return columns


def blocks(table: "pd.DataFrame", measures: Sequence[str] | None = None) -> Iterator[Columns]:
    """A table's cells, without empty columns. Safety actions have other measures, and so stand apart."""
    guarded = table["failure_rate"].notna() if "failure_rate" in table else None
    if guarded is not None and "monitor" in table:
        guarded = guarded.groupby(table["monitor"]).transform("any")
    for part in [table] if guarded is None else [table[~guarded], table[guarded]]:
        columns = _columns(part, measures)
        if len(part) and (measures is None or any(isinstance(own[0], Figure) for own in columns.values())):
            yield columns


def _line(text: str) -> str:
    """With no line break or control character."""
    return "".join(c if c.isprintable() else " " for c in text)


def head(name: str) -> str:
    return "Worst" if name.endswith("_worst") else _HEADS.get(name, name.replace("_", " ").capitalize())


def _is_numbers(cells: list[Any]) -> bool:
    return isinstance(cells[0], Figure)


def _aligned(columns: Columns, title: Callable[[str], str], text: Callable[[str], str]) -> list[tuple]:
    """The heads and the rows, padded to each column's width."""
    padded = []
    for name, cells in columns.items():
        shown = [text(title(name)), *(str(own) if _is_numbers(cells) else text(own) for own in cells)]
        width = max(3, *map(len, shown))
        padded.append([own.rjust(width) if _is_numbers(cells) else own.ljust(width) for own in shown])
    return list(zip(*padded, strict=True))


def plain(columns: Columns) -> str:
    rows = _aligned(columns, lambda name: "worst" if name.endswith("_worst") else name, _line)
    return "\n".join("  ".join(row).rstrip() for row in rows)


def markdown_text(text: str) -> str:
    # An underscore within a word is no emphasis.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _line(text))


def markdown(columns: Columns) -> str:
    heads, *rows = _aligned(columns, head, markdown_text)
    ends = (":" if _is_numbers(cells) else "-" for cells in columns.values())
    rule = ["-" * (len(own) - 1) + end for own, end in zip(heads, ends, strict=True)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, rule, *rows))


def latex_text(text: str) -> str:
    return "".join(_LATEX.get(c, c) for c in unicodedata.normalize("NFC", _line(text)))


def _latex_cell(cell: Any) -> str:
    if not isinstance(cell, Figure):
        return latex_text(cell)
    value, low, high = (own.replace("inf", r"\infty").replace("<", "{<}") for own in cell)
    return "--" if value == "-" else f"${value}$" + rf" {{\scriptsize $[{low}, {high}]$}}" * bool(low)


def latex(columns: Columns, caption: str) -> str:
    """Floats that each fit a page, and that shrink if they are wider than the text."""
    sides = "".join("r" if _is_numbers(cells) else "l" for cells in columns.values())
    heads = " & ".join(latex_text(head(name)) for name in columns) + r" \\"
    rows = [" & ".join(map(_latex_cell, row)) + r" \\" for row in zip(*columns.values(), strict=True)]
    floats = (
        (
            r"\begin{table}[htbp]",
            r"\centering",
            rf"\caption{{{latex_text('Continued.' if first else caption)}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{sides}}}",
            r"\toprule",
            heads,
            r"\midrule",
            *rows[first : first + _ROWS_ON_A_PAGE],
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        )
        for first in range(0, len(rows), _ROWS_ON_A_PAGE)
    )
    return "\n\n".join(map("\n".join, floats))
