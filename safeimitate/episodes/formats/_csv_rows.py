"""The rows of a CSV file, as Arrow columns."""

import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ._cells import decimal_mark
from ._csv_header import Header

_BLOCK, _SAMPLE = 2**22, 2**15  # characters
_NUMBERS = (pa.int64(), pa.float64())


class Rows(NamedTuple):
    """A column of numbers or trimmed text for each name in the header, and each row's line number."""

    columns: list[Any]
    lines: np.ndarray
    decimal: str | None


def as_text(file: io.TextIOWrapper, header: Header, decimal: str | None) -> Rows:
    """Any log, with every cell as text. Blank rows, comments and repeated headers are left out."""
    header.skip(file)
    table, kept = _parse(b"".join(_blocks(file, _BLOCK)), header, _all_text(header))
    columns, lines = list(map(_trimmed, table.columns)), header.line + 1 + np.flatnonzero(kept)
    blank = repeated = np.ones(len(lines), bool)
    for name, column in zip(header.names, columns, strict=True):
        if blank.any() or repeated.any():
            blank = blank & pc.equal(column, "").to_numpy(zero_copy_only=False)
            repeated = repeated & pc.equal(column, name).to_numpy(zero_copy_only=False)
    keep = ~(blank | repeated)
    if not keep.any():
        raise ValueError("It has column names but no rows.")
    if not keep.all():
        columns, lines = [column.filter(keep) for column in columns], lines[keep]
    usual = "." if header.delimiter == "," else None
    return Rows(columns, lines, decimal or decimal_mark(columns) or usual)


def as_numbers(file: io.TextIOWrapper, header: Header, decimal: str | None, labels: list[str]) -> Rows | None:
    """The usual log, whose numbers are plain all the way down, without a detour through text; else None.

    It is read block by block, so that the file is never in memory whole. The columns ``labels`` stay text.
    """
    text = {str(index) for index, name in enumerate(header.names) if not name or name in labels}
    try:
        header.skip(file)
        sample = next(_blocks(file, _SAMPLE), b"")
        mark = decimal or ("." if header.delimiter == "," and b'"' not in sample else _vote(sample, header))
        if mark is None:
            return None
        header.skip(file)
        columns, kept = _typed(_blocks(file, _BLOCK), header, text, mark)
    except (ValueError, pa.ArrowException):
        return None
    unread = [c for index, c in enumerate(columns) if c.type not in _NUMBERS and str(index) not in text]
    if unread and not decimal and decimal_mark(unread) not in (None, mark):
        return None
    return Rows(columns, header.line + 1 + np.flatnonzero(kept), mark)


def _typed(
    blocks: Iterator[bytes], header: Header, text: set[str], mark: str
) -> tuple[list[Any], np.ndarray]:
    """The columns, with numbers where Arrow finds them, and which lines they hold."""
    types: dict[str, Any] = dict.fromkeys(text, pa.string())
    tables, kept = [], []
    for block in blocks:
        table, held = _parse(block, header, types, mark)
        new, signed = [key for key in table.column_names if key not in types], mark == "," and b"+" in block
        if unsure := [key for key in new if not _is_plain(table[key], signed)]:
            types |= dict.fromkeys(unsure, pa.string())
            if len(text) + len(unsure) == table.num_columns:
                raise ValueError("A row of blanks or names makes text of every column.")
            table, held = _parse(block, header, types, mark)
        types |= {key: pa.float64() for key in new if table[key].type == pa.float64()}
        tables.append(table)
        kept.append(held)
    columns = pa.concat_tables(tables, promote_options="permissive").columns
    return [column if column.type in _NUMBERS else _trimmed(column) for column in columns], np.concatenate(
        kept
    )


def _is_plain(column: Any, signed: bool) -> bool:
    """Whether to take Arrow's reading. It has its own way with dates and words, and reads +1 as a float."""
    if signed and column.type == pa.float64():
        return not pc.all(pc.equal(column, pc.trunc(column))).as_py()
    return column.type in _NUMBERS


def _blocks(file: io.TextIOWrapper, size: int) -> Iterator[bytes]:
    """The rest of the file in whole rows, which quotes may carry over several lines."""
    while block := file.read(size):
        parts = [block, file.readline()]
        quoted = '"' in block or '"' in parts[1]
        within = quoted and (block.count('"') + parts[1].count('"')) % 2
        while within and (line := file.readline()):
            parts.append(line)
            within ^= line.count('"') % 2
        yield "".join(parts).encode()


def _vote(sample: bytes, header: Header) -> str | None:
    return decimal_mark(list(map(_trimmed, _parse(sample, header, _all_text(header))[0].columns)))


def _all_text(header: Header) -> dict[str, Any]:
    return {str(index): pa.large_string() for index in range(len(header.names))}


def _trimmed(column: Any) -> Any:
    return pc.utf8_trim_whitespace(column).combine_chunks()


def _parse(body: bytes, header: Header, types: dict[str, Any], mark: str = ".") -> tuple[Any, np.ndarray]:
    """A table whose columns are named by number, and which lines it holds: not comments or short blanks."""
    skipped, ragged = [], []

    def on_odd_row(row: Any) -> str:
        if row.text.strip(f" \t\x1a{header.delimiter}") and not row.text.lstrip().startswith("#"):
            ragged.append(row)
            return "error"
        skipped.append(row.number - 1)
        return "skip"

    keys = [str(index) for index in range(len(header.names))]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(body or b"\n"),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=keys, block_size=2 * _BLOCK),
            pyarrow.csv.ParseOptions(
                delimiter=header.delimiter,
                newlines_in_values=b'"' in body,
                ignore_empty_lines=False,
                invalid_row_handler=on_odd_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types, null_values=[], check_utf8=False, decimal_point=mark
            ),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        row = ragged[0]
        raise ValueError(
            f"Line {header.line + row.number} has {row.actual_columns} cells, but the column names on line "
            f"{header.line} have {len(keys)}: {row.text[:80]!r}. Repair or remove it."
        ) from error
    kept = np.ones(table.num_rows + len(skipped), bool)
    kept[skipped] = False
    return table, kept
