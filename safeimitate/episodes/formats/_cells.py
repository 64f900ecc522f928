"""Numbers from the text in a CSV file's cells."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..tables._log import BlankError, TextError

_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
_MISSING = pa.array(["", "na", "n/a", "null", "none", "#n/a", "#div/0!", "#num!", "#value!", "<na>"])
_VOTERS = 2000  # cells in each column
_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"}


def decimal_mark(columns: list[Any]) -> str | None:
    """The decimal mark of these columns, or None if no cell shows it: ``1,234`` could be read either way."""
    cells = pa.concat_arrays([column[:: max(1, len(column) // _VOTERS)] for column in columns])
    votes = {}
    for mark in ".,":
        decimal = pc.match_substring_regex(cells, rf"^[+\-−]?[\d.,' ]*[{mark}]\d+([eE][+-]?\d+)?$")
        grouped = pc.match_substring_regex(cells, _grouped(mark) + "$")
        votes[mark] = pc.sum(pc.and_not(decimal, grouped)).as_py()
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def _plain_type(cells: Any) -> Any:
    """The type that holds these cells as they are written: integer, float, or else text."""
    for kind in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            return cells.cast(kind).type
    return pa.string()


def to_numbers(cells: Any, name: str, lines: np.ndarray, decimal: str | None) -> np.ndarray:
    """Integers or floats from a column of text, with NaN for blanks. Cells may be lists: ``[0.1, 0.2]``."""
    if decimal == "." and (kind := _plain_type(cells[:100])) != pa.string():
        with suppress(pa.ArrowInvalid):
            return cells.cast(kind).to_numpy(zero_copy_only=False, writable=True)
    if (
        cells[0].as_py().startswith(("[", "("))
        and pc.any(pc.match_substring_regex(cells, r"^\[|^\(.*,")).as_py()
    ):
        return _lists(cells, name, lines)
    text = pc.replace_substring(pc.utf8_lower(cells), "−", "-")
    if decimal is None:
        unclear = pc.match_substring_regex(text, r"^[+-]?\d[\d.,]*[.,]\d+$")
        _refuse(unclear, cells, name, lines, "which can be read in two ways. Pass decimal='.' or decimal=','")
    mark = decimal or "."
    separator = r",' \x{a0}\x{202f}" if mark == "." else r".' \x{a0}\x{202f}"
    grouped = pc.match_substring_regex(text, rf"{_grouped(separator)}([{mark}]\d*)?$")
    text = pc.if_else(grouped, pc.replace_substring_regex(text, f"[{separator}]", ""), text)
    if mark == ",":  # swapped, so that a stray point is refused below
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    for word, value in _WORDS.items():
        text = pc.if_else(pc.equal(text, word), value, text)
    valid, missing = pc.match_substring_regex(text, _NUMBER), pc.is_in(text, _MISSING)
    wrong = pc.invert(pc.or_(valid, missing))
    if pc.all(missing).as_py():
        raise BlankError(f"{name!r} is blank in every row. Fill it in, or name the columns to use.")
    if not pc.any(valid).as_py():
        raise TextError(
            f"{name!r} must hold numbers, but line {lines[0]} has {cells[0].as_py()[:40]!r}. Convert it, or "
            "name the columns to use."
        )
    _refuse(wrong, cells, name, lines, f"which is not a number with the decimal mark {mark!r}. Correct it")
    text = pc.if_else(missing, "nan", pc.utf8_ltrim(text, "+"))
    whole = pc.all(pc.match_substring_regex(text, r"^-?\d{1,18}$")).as_py()
    return text.cast(pa.int64() if whole else pa.float64()).to_numpy(zero_copy_only=False, writable=True)


def _lists(cells: Any, name: str, lines: np.ndarray) -> np.ndarray:
    """Cells that hold a whole vector, as pandas writes lists and arrays."""
    bare = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, r"np\.\w+|[\[\](),]", " "))
    filled = pc.not_equal(bare, "").to_numpy(zero_copy_only=False)
    if not filled.any():
        raise TextError(f"{name!r} must hold numbers, but its lists are empty.")
    parts = pc.utf8_split_whitespace(bare.filter(filled))
    lengths = pc.list_value_length(parts).to_numpy()
    uneven = pa.array(lengths != lengths[0])
    _refuse(
        uneven,
        cells.filter(filled),
        name,
        lines[filled],
        f"but other rows have {lengths[0]} values. Correct it",
    )
    values = to_numbers(parts.flatten(), name, np.repeat(lines[filled], lengths), ".").reshape(
        len(lengths), -1
    )
    if filled.all():
        return values
    array = np.full((len(cells), values.shape[1]), np.nan)
    array[filled] = values
    return array


def _grouped(separators: str) -> str:
    """The pattern of a whole number with its thousands set apart."""
    return rf"^[+\-−]?[1-9]\d{{0,2}}([{separators}]\d{{3}})+"


def _refuse(wrong: Any, cells: Any, name: str, lines: np.ndarray, reason: str) -> None:
    row = pc.index(wrong, True).as_py()
    if row >= 0:
        raise ValueError(f"On line {lines[row]}, {name!r} is {cells[row].as_py()[:40]!r}, {reason}.")
