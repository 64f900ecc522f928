"""CSV logs, as programs and spreadsheets write them. The parser is Arrow's."""

import csv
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
from ._cells import decimal_mark, to_labels, to_numbers
from ._text import open_text

_DELIMITERS = ",;\t|"
_IN_NUMBERS = f"0123456789.-+eE \n{_DELIMITERS}"
_HEADER_WITHIN, _LONGEST_LINE, _SAMPLE = 100, 2**20, 2**15  # lines, characters, bytes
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
            body = file.read().encode()
        self.names = [name for name in header.names if name]
        labels = assign_roles(self.names, options).episode_keys
        columns, self._lines, self._decimal = _columns(body, header, ["", *labels], options.decimal)
        if not len(self._lines):
            raise ValueError("It has column names but no rows.")
        # A column with no name is a spreadsheet's empty margin, or the row numbers that pandas writes.
        for index, (name, column) in enumerate(zip(header.names, columns, strict=True)):
            if index and not name and pc.any(pc.not_equal(column, "")).as_py():
                raise ValueError(f"Column {index + 1} has values but no name on line {header.line}. Name it.")
        self.table = dict(zip(header.names, columns, strict=True))

    def numbers(self, name: str) -> np.ndarray:
        if self.table[name].type != _TEXT:
            return super().numbers(name)
        return to_numbers(self.table[name], name, self._lines, self._decimal)

    def labels(self, name: str) -> np.ndarray:
        return to_labels(self.table[name], name, self._lines)


def find_header(file: TextIO, options: Options) -> Header:
    """The first of the widest rows that name actions. The file is left at the row after it."""
    rows = []
    for number in range(1, _HEADER_WITHIN + 1):
        line = file.readline(_LONGEST_LINE)
        if "\0" in line:
            raise ValueError("It is in no known format. If it is UTF-16 text, pass encoding='utf-16'.")
        for delimiter in _DELIMITERS if line[:1].isalpha() or line.lstrip(_IN_NUMBERS) else "":
            if delimiter in line and len(line) < csv.field_size_limit():
                cells = next(csv.reader([line.lstrip("# ")], delimiter=delimiter, skipinitialspace=True))
                if any(cell[:1].isalpha() for cell in cells):
                    rows.append(Header(number, delimiter, [" ".join(cell.split()) for cell in cells]))
    if not rows:
        raise ValueError(
            "It is in no known format. A CSV log needs a row of column names, separated by commas, "
            "semicolons or tabs."
        )
    header = max(rows, key=lambda row: (names_actions(row.names, options), sum(map(bool, row.names))))
    file.seek(0)
    for _ in range(header.line):
        file.readline(_LONGEST_LINE)
    return header


def _columns(
    body: bytes, header: Header, labels: list[str], decimal: str | None
) -> tuple[list[Any], np.ndarray, str | None]:
    """Each column as numbers or as trimmed text, each row's line number, and the decimal mark."""
    if header.delimiter == "," and decimal != ",":  # the usual log needs no detour through text
        with suppress(pa.ArrowInvalid):
            sample = _parse(body[: body.rfind(b"\n", 0, _SAMPLE) + 1], header, [])[0]
            kinds = zip(header.names, (column.type for column in sample), strict=True)
            types = [kind if kind in _NUMBERS and name not in labels else _TEXT for name, kind in kinds]
            if pa.float64() in types:
                columns, lines = _parse(body, header, types)
                if decimal or decimal_mark([column for column in columns if column.type == _TEXT]) != ",":
                    return columns, lines, "."
    columns, lines = _parse(body, header, [_TEXT] * len(header.names))
    blank = repeated = np.ones(len(lines), bool)
    for name, column in zip(header.names, columns, strict=True):
        if blank.any() or repeated.any():
            blank = blank & pc.equal(column, "").to_numpy(zero_copy_only=False)
            repeated = repeated & pc.equal(column, name).to_numpy(zero_copy_only=False)
    if not (kept := ~(blank | repeated)).all():
        columns, lines = [column.filter(kept) for column in columns], lines[kept]
    return columns, lines, decimal or decimal_mark(columns, points_by_default=header.delimiter == ",")


def _parse(body: bytes, header: Header, types: Sequence[Any]) -> tuple[list[Any], np.ndarray]:
    """The columns, of these types or of those that Arrow finds, and the lines that they hold."""
    skipped, ragged = [], []

    def on_odd_row(row: Any) -> str:
        if row.text.strip(f" \t\x1a{header.delimiter}") and not row.text.lstrip().startswith("#"):
            ragged.append(row)
        skipped.append(row.number - 1)
        return "skip"

    keys = [str(index) for index in range(len(header.names))]
    kinds = dict(zip(keys, types, strict=False))
    table = pyarrow.csv.read_csv(
        pa.py_buffer(body or b"\n"),
        pyarrow.csv.ReadOptions(use_threads=False, column_names=keys, block_size=8 * _LONGEST_LINE),
        pyarrow.csv.ParseOptions(
            delimiter=header.delimiter,
            newlines_in_values=b'"' in body,
            ignore_empty_lines=False,
            invalid_row_handler=on_odd_row,
        ),
        pyarrow.csv.ConvertOptions(column_types=kinds, null_values=[], check_utf8=False),
    )
    for row in ragged[:1] if types else ():
        raise ValueError(
            f"Line {header.line + row.number} has {row.actual_columns} cells, but the column names on line "
            f"{header.line} have {len(keys)}: {row.text[:80]!r}. Repair or remove it."
        )
    columns = [pc.utf8_trim_whitespace(c).combine_chunks() if c.type == _TEXT else c for c in table.columns]
    return columns, header.line + 1 + np.delete(np.arange(table.num_rows + len(skipped)), skipped)
