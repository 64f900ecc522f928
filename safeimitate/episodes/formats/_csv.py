"""CSV logs, as programs and spreadsheets write them. The parser is Arrow's."""

import csv
import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .._options import Options
from ..tables._log import Log
from ..tables._roles import assign_roles, names_actions
from ._arrow import open_native
from ._cells import decimal_mark, list_shape, to_labels, to_numbers
from ._text import open_text

_DELIMITERS = ",;\t|"
_IN_NUMBERS = f"0123456789.-+eE \n{_DELIMITERS}"
_HEADER_WITHIN, _LONGEST_LINE, _SAMPLE = 100, 2**21, 200  # lines, characters, rows
_DECIMAL = re.compile(r"[+-]?\d*[.,]\d+([eE][+-]?\d+)?")
_NUMBERS, _TEXT = (pa.int64(), pa.float64()), pa.large_string()


class Header(NamedTuple):
    """The row of names. Lines count from 1, and a column may have no name."""

    line: int
    delimiter: str
    names: list[str]


class CsvLog(Log):
    """A log in a text file. Blank rows, comments and repeated headers are left out."""

    def __init__(self, path: Path, options: Options) -> None:
        with open_text(path, options) as file:
            header = find_header(file, options)
            self.names = [name for name in header.names if name]
            labels = ["", *assign_roles(self.names, options).episode_keys]
            file.seek(0)
            start = "".join(itertools.islice(file, header.line + _SAMPLE))
            if len(start.splitlines()) == header.line:
                raise ValueError("It has column names but no rows.")
            columns, self._lines, self._decimal = _columns(path, start, header, labels, options)
        if not len(self._lines):
            raise ValueError("It has only blank rows.")
        # A column with no name is a spreadsheet's empty margin, or the row numbers that pandas writes.
        for index, (name, column) in enumerate(zip(header.names, columns, strict=True)):
            if index and not name and pc.any(pc.not_equal(column, "")).as_py():
                raise ValueError(f"Column {index + 1} has values but no name on line {header.line}. Name it.")
        self.table = dict(zip(header.names, columns, strict=True))

    def numbers(self, name: str) -> np.ndarray:
        if self.table[name].type != _TEXT:
            return super().numbers(name)
        return to_numbers(self.table[name], name, self._lines, self._decimal)

    def nested(self, name: str) -> np.ndarray:
        numbers = self.numbers(name)
        return numbers if numbers.ndim == 1 else numbers.reshape(len(numbers), *list_shape(self.table[name]))

    def labels(self, name: str) -> np.ndarray:
        return to_labels(self.table[name], name, self._lines)


def find_header(file: TextIO, options: Options) -> Header:
    """The first of the widest rows that name actions, or else the first with the most words."""
    rows = []
    for number in range(1, _HEADER_WITHIN + 1):
        line = file.readline(_LONGEST_LINE)
        if "\0" in line:
            raise ValueError("It is in no known format. If it is UTF-16 text, pass encoding='utf-16'.")
        for delimiter in _DELIMITERS if line[:1].isalpha() or line.lstrip(_IN_NUMBERS) else "":
            if delimiter in line and len(line) < csv.field_size_limit():
                cells = next(csv.reader([line.lstrip("# ")], delimiter=delimiter, skipinitialspace=True))
                if any(map(_is_word, cells)):
                    rows.append(Header(number, delimiter, [" ".join(cell.split()) for cell in cells]))
    acting = [row for row in rows if names_actions(row.names, options)]
    if acting:
        return max(acting, key=lambda row: sum(map(bool, row.names)))
    # A row with a decimal number holds data, even beside text.
    rows = [row for row in rows if not any(map(_DECIMAL.fullmatch, row.names))]
    if not rows:
        raise ValueError(
            "It is in no known format. A CSV log needs a row of column names, separated by commas, "
            "semicolons or tabs."
        )
    return max(rows, key=lambda row: (sum(map(_is_word, row.names)), sum(map(bool, row.names)), -row.line))


def _is_word(cell: str) -> bool:
    return cell[:1].isalpha() and cell.strip().casefold() not in ("nan", "inf", "true", "false", "null", "na")


def _columns(
    path: Path, start: str, header: Header, labels: list[str], options: Options
) -> tuple[list[Any], np.ndarray, str | None]:
    """Each column as numbers or as trimmed text, each row's line number, and the decimal mark."""
    body, commas = start.split("\n", header.line)[-1], header.delimiter == ","
    all_text = [_TEXT] * len(header.names)

    def parse(whole: bool, types: list[Any], mark: str = ".") -> tuple[list[Any], np.ndarray]:
        source = open_native(path) if whole else pa.BufferReader(start.encode())
        quoted = '"' in body or types is all_text
        return _parse(source, options.encoding if whole else "utf8", header, types, mark, quoted)

    with suppress(pa.ArrowInvalid):  # the usual log, whose numbers are plain, needs no detour through text
        obvious = "." if commas and '"' not in body else None
        mark = options.decimal or obvious or decimal_mark(parse(False, all_text)[0], commas)
        if mark and f"{header.delimiter}+" not in body:  # Arrow takes +1 for a float
            kinds = zip(header.names, (column.type for column in parse(False, [], mark)[0]), strict=True)
            types = [kind if kind in _NUMBERS and name not in labels else _TEXT for name, kind in kinds]
            if pa.float64() in types:
                return *parse(True, types, mark), mark
    columns, lines = parse(True, all_text)
    blank = repeated = np.ones(len(lines), bool)
    for name, column in zip(header.names, columns, strict=True):
        if blank.any() or repeated.any():
            blank = blank & pc.equal(column, "").to_numpy(zero_copy_only=False)
            repeated = repeated & pc.equal(column, name).to_numpy(zero_copy_only=False)
    if not (kept := ~(blank | repeated)).all():
        columns, lines = [column.filter(kept) for column in columns], lines[kept]
    return columns, lines, options.decimal or decimal_mark(columns, points_by_default=commas)


def _parse(
    source: Any, encoding: str, header: Header, types: Sequence[Any], mark: str, quoted: bool
) -> tuple[list[Any], np.ndarray]:
    """The columns, of these types or of those that Arrow finds, and the lines that they hold."""
    skipped, ragged = [], []

    def on_odd_row(row: Any) -> str:
        if row.text.strip(f" \t\x1a{header.delimiter}") and not row.text.lstrip().startswith("#"):
            ragged.append(row)
        skipped.append(row.number - header.line - 1)
        return "skip"

    keys = [str(index) for index in range(len(header.names))]
    kinds = dict(zip(keys, types, strict=False))
    table = pyarrow.csv.read_csv(
        source,
        pyarrow.csv.ReadOptions(
            use_threads=False,
            column_names=keys,
            skip_rows=header.line,
            encoding=encoding,
            block_size=_LONGEST_LINE,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=header.delimiter,
            newlines_in_values=quoted,
            ignore_empty_lines=False,
            invalid_row_handler=on_odd_row,
        ),
        pyarrow.csv.ConvertOptions(column_types=kinds, null_values=[], check_utf8=False, decimal_point=mark),
    )
    for row in ragged[:1] if types else ():
        raise ValueError(
            f"Line {row.number} has {row.actual_columns} cells, but the column names on line "
            f"{header.line} have {len(keys)}: {row.text[:80]!r}. Repair or remove it."
        )
    columns = [pc.utf8_trim_whitespace(c).combine_chunks() if c.type == _TEXT else c for c in table.columns]
    return columns, header.line + 1 + np.delete(np.arange(table.num_rows + len(skipped)), skipped)
