"""CSV logs, as programs and spreadsheets write them."""

import csv
import io
import itertools
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ._cells import decimal_mark, plain_type, to_numbers
from ._options import Options, assign_roles, names_actions

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 100  # lines
_LONGEST_LINE = 2**20  # characters
_BLOCK, _SAMPLE = 2**20, 2**15  # bytes
_SUMMARY = r"^((grand |sub)?totals?|sum|mean|average|avg|min|max|count)\b"


class CsvLog:
    """A log in a text file."""

    def __init__(self, path: Path, options: Options) -> None:
        with _open(path, options) as file:
            line, delimiter, header = _find_header(file, options)
            file.seek(0)
            for _ in range(line):
                file.readline(_LONGEST_LINE)
            body = bytearray()
            while block := file.read(_BLOCK):
                body += block.encode()
        self.names = [name for name in header if name]
        text = ["", *assign_roles(self.names, options).episode_keys]
        columns = None
        self._decimal = options.decimal or ("." if delimiter == "," and b'"' not in body else None)
        # The usual log has plain numbers all the way down, and is parsed without a detour through text.
        if self._decimal == ".":
            sample = body[: body.find(b"\n", _SAMPLE) + 1 or None]
            with suppress(ValueError):
                first, _ = _parse(sample, delimiter, header, line, [pa.string()] * len(header))
                types = [
                    pa.string() if n in text else plain_type(c) for n, c in zip(header, first, strict=True)
                ]
                columns, self._lines = _parse(body, delimiter, header, line, types)
        if columns is None:
            columns, self._lines = _parse(body, delimiter, header, line, [pa.large_string()] * len(header))
            self._decimal = self._decimal or decimal_mark(columns, delimiter)
        # A column with no name is a spreadsheet's empty margin, or the row numbers that pandas writes.
        for index, (name, column) in enumerate(zip(header, columns, strict=True)):
            if index and not name and pc.any(pc.not_equal(column, "")).as_py():
                raise ValueError(f"Column {index + 1} has values but no name on line {line}. Name it.")
        self._columns = dict(zip(header, columns, strict=True))

    def column(self, name: str) -> Any:
        """A column, still in Arrow's form."""
        return self._columns[name]

    def numbers(self, name: str) -> np.ndarray:
        """A column's numbers, with one row per step."""
        column = self._columns[name]
        if pa.types.is_primitive(column.type):
            return np.array(column)
        return to_numbers(column, name, self._lines, self._decimal)

    def labels(self, name: str) -> np.ndarray:
        """A column of episode numbers or names."""
        encoded = self._columns[name].dictionary_encode()
        labels, codes = encoded.dictionary, encoded.indices.to_numpy()
        numeric = pc.match_substring_regex(labels, r"^[+-]?\d+([.,]0*)?$").to_numpy(zero_copy_only=False)
        odd = pc.match_substring_regex(labels, f"^$|{_SUMMARY}$", ignore_case=True).to_numpy(
            zero_copy_only=False
        )
        if numeric[codes].mean() > 0.5:
            odd = odd | (~numeric & (np.bincount(codes) == 1))
        if odd.any():
            row = int(np.argmax(odd[codes]))
            raise ValueError(
                f"On line {self._lines[row]}, {name!r} is {labels[codes[row]].as_py()!r}, which names no "
                "episode. Fill it in on every row, and remove totals and notes."
            )
        if numeric.all() and pc.max(pc.utf8_length(labels)).as_py() < 16:
            whole = pc.replace_substring_regex(labels, r"^\+|[.,]0?$", "")
            if pc.all(pc.match_substring_regex(whole, r"^-?\d+$")).as_py():
                return whole.cast(pa.int64()).to_numpy()[codes]
        return np.array([" ".join(label.split()) for label in labels.to_pylist()])[codes]


def has_header(path: Path, options: Options) -> bool:
    """Whether a file begins like a log, with a row that names the actions."""
    try:
        with _open(path, options) as file:
            _, _, header = _find_header(file, options)
    except ValueError:
        return False
    return names_actions(header, options)


def _open(path: Path, options: Options) -> io.TextIOWrapper:
    try:  # numbers read the same in every 8-bit encoding, so a wrong one shows only in names
        return open(path, encoding=options.encoding, errors="backslashreplace")
    except LookupError as error:
        raise ValueError(f"encoding={options.encoding!r} is unknown. Try 'utf-8' or 'cp1252'.") from error


def _find_header(file: io.TextIOWrapper, options: Options) -> tuple[int, str, list[str]]:
    """The header's line number, delimiter and names: the first of the widest rows that name actions."""
    rows = []
    for number, line in enumerate(
        itertools.islice(iter(lambda: file.readline(_LONGEST_LINE), ""), _HEADER_WITHIN), 1
    ):
        if "\0" in line:
            raise ValueError("It is in no known format. If it is UTF-16 text, pass encoding='utf-16'.")
        for delimiter in _DELIMITERS:
            if delimiter in line:
                try:
                    cells = next(csv.reader([line.lstrip("# ")], delimiter=delimiter, skipinitialspace=True))
                except csv.Error:
                    continue
                cells = [" ".join(cell.split()) for cell in cells]
                if any(cell[:1].isalpha() for cell in cells):
                    rows.append((number, delimiter, cells))
    if not rows:
        raise ValueError(
            "It is in no known format. A CSV log needs a row of column names, separated by commas, "
            "semicolons or tabs."
        )
    return max(rows, key=lambda row: (names_actions(row[2], options), sum(map(bool, row[2]))))


def _parse(
    body: bytearray, delimiter: str, header: list[str], header_line: int, types: list[Any]
) -> tuple[list[Any], np.ndarray]:
    """The trimmed cells of each column, and each row's line number, without blank rows and comments."""
    skipped, ragged = [], []

    def on_odd_row(row: Any) -> str:
        if row.text.strip(f" \t\x1a{delimiter}") and not row.text.lstrip().startswith("#"):
            ragged.append(row)
            return "error"
        skipped.append(row.number - 1)
        return "skip"

    keys = [str(index) for index in range(len(header))]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(body or b"\n"),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=keys, block_size=2 * _BLOCK),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=b'"' in body,
                ignore_empty_lines=False,
                invalid_row_handler=on_odd_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict(zip(keys, types, strict=True)), null_values=[], check_utf8=False
            ),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        raise ValueError(
            f"Line {header_line + ragged[0].number} has {ragged[0].actual_columns} cells, but the column "
            f"names on line {header_line} have {len(header)}: {ragged[0].text[:80]!r}. Repair or remove it."
        ) from error
    lines = header_line + 1 + np.delete(np.arange(table.num_rows + len(skipped)), skipped)
    columns = [
        column if pa.types.is_primitive(column.type) else pc.utf8_trim_whitespace(column).combine_chunks()
        for column in table.columns
    ]
    blank = repeated = np.full(len(lines), not any(map(pa.types.is_primitive, types)))
    for name, column in zip(header, columns, strict=True):
        if blank.any() or repeated.any():
            blank = blank & pc.equal(column, "").to_numpy(zero_copy_only=False)
            repeated = repeated & pc.equal(column, name).to_numpy(zero_copy_only=False)
    keep = ~(blank | repeated)
    if not keep.any():
        raise ValueError("It has column names but no rows.")
    return (columns, lines) if keep.all() else ([column.filter(keep) for column in columns], lines[keep])
