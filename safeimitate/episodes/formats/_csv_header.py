"""Finding the row of column names in a CSV file."""

import csv
import io
import itertools
from pathlib import Path
from typing import NamedTuple

from .._options import Options
from ..tables._roles import names_actions

_DELIMITERS = ",;\t|"
_IN_NUMBERS = f"0123456789.-+eE \n{_DELIMITERS}"
_HEADER_WITHIN = 100  # lines
_LONGEST_LINE = 2**20  # characters


class Header(NamedTuple):
    """The row of names. Lines count from 1, and a column may have no name."""

    line: int
    delimiter: str
    names: list[str]

    def skip(self, file: io.TextIOWrapper) -> None:
        """Go to the first row of values."""
        file.seek(0)
        for _ in range(self.line):
            file.readline(_LONGEST_LINE)


def has_header(path: Path, options: Options) -> bool:
    """Whether a file begins like a log, with a row that names the actions."""
    try:
        with open_text(path, options) as file:
            header = find_header(file, options)
    except ValueError:
        return False
    return names_actions(header.names, options)


def open_text(path: Path, options: Options) -> io.TextIOWrapper:
    """The file, to be read as text."""
    try:  # numbers read the same in every 8-bit encoding, so a wrong one shows only in names
        return open(path, encoding=options.encoding, errors="backslashreplace")
    except LookupError as error:
        raise ValueError(f"encoding={options.encoding!r} is unknown. Try 'utf-8' or 'cp1252'.") from error


def find_header(file: io.TextIOWrapper, options: Options) -> Header:
    """The first of the widest rows that name actions."""
    rows = []
    for number, line in enumerate(
        itertools.islice(iter(lambda: file.readline(_LONGEST_LINE), ""), _HEADER_WITHIN), 1
    ):
        if "\0" in line:
            raise ValueError("It is in no known format. If it is UTF-16 text, pass encoding='utf-16'.")
        if not line[0].isalpha() and not line.lstrip(_IN_NUMBERS):
            continue
        for delimiter in _DELIMITERS:
            if delimiter in line:
                try:
                    cells = next(csv.reader([line.lstrip("# ")], delimiter=delimiter, skipinitialspace=True))
                except csv.Error:
                    continue
                cells = [" ".join(cell.split()) for cell in cells]
                if any(cell[:1].isalpha() for cell in cells):
                    rows.append(Header(number, delimiter, cells))
    if not rows:
        raise ValueError(
            "It is in no known format. A CSV log needs a row of column names, separated by commas, "
            "semicolons or tabs."
        )
    return max(rows, key=lambda row: (names_actions(row.names, options), sum(map(bool, row.names))))
