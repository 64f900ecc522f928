"""CSV logs, as programs and spreadsheets write them."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._options import Options
from ..tables._roles import assign_roles
from ._cells import to_numbers
from ._csv_header import find_header, open_text
from ._csv_rows import as_numbers, as_text

_SUMMARY = r"^((grand |sub)?totals?|sum|mean|average|avg|min|max|count)\b"
_MOST_DIGITS = 15  # in an episode's number; a longer one is a name


class CsvLog:
    """A `Log` in a text file."""

    def __init__(self, path: Path, options: Options) -> None:
        with open_text(path, options) as file:
            header = find_header(file, options)
            self.names = [name for name in header.names if name]
            labels = assign_roles(self.names, options).episode_keys
            rows = as_numbers(file, header, options.decimal, labels) or as_text(file, header, options.decimal)
        columns, self._lines, self._decimal = rows
        # A column with no name is a spreadsheet's empty margin, or the row numbers that pandas writes.
        for index, (name, column) in enumerate(zip(header.names, columns, strict=True)):
            if index and not name and pc.any(pc.not_equal(column, "")).as_py():
                raise ValueError(f"Column {index + 1} has values but no name on line {header.line}. Name it.")
        self._columns = dict(zip(header.names, columns, strict=True))

    def column(self, name: str) -> Any:
        return self._columns[name]

    def numbers(self, name: str) -> np.ndarray:
        column = self._columns[name]
        if pa.types.is_primitive(column.type):
            return column.to_numpy()
        return to_numbers(column, name, self._lines, self._decimal)

    def labels(self, name: str) -> np.ndarray:
        encoded = self._columns[name].dictionary_encode()
        labels, codes = encoded.dictionary, encoded.indices.to_numpy()
        short = pc.max(pc.utf8_length(labels)).as_py() <= _MOST_DIGITS
        if short and pc.all(pc.ascii_is_decimal(labels)).as_py():
            return labels.cast(pa.int64()).to_numpy()[codes]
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
        if short and numeric.all():
            whole = pc.replace_substring_regex(labels, r"^\+|[.,]0?$", "")
            if pc.all(pc.match_substring_regex(whole, r"^-?\d+$")).as_py():
                return whole.cast(pa.int64()).to_numpy()[codes]
        return np.array([" ".join(label.split()) for label in labels.to_pylist()])[codes]
