"""Numbers from the text in a CSV file's cells."""

import re
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..tables._log import BlankError, TextError

_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
_MISSING = pa.array(["", "na", "n/a", "null", "none", "#n/a", "#div/0!", "#num!", "#value!", "<na>"])
_SUMMARY = re.compile("|(grand |sub)?totals?|sum|mean|average|avg|min|max|count", re.IGNORECASE)
_VOTERS = 2000  # cells in each column
_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"}


def decimal_mark(columns: list[Any], points_by_default: bool = False) -> str | None:
    """The decimal mark of these columns, or None if no cell shows it: ``1,234`` could be read either way."""
    cells = pa.chunked_array([each[:: max(1, len(each) // _VOTERS)] for each in columns], pa.large_string())
    votes = {}
    for mark in ".,":
        decimal = pc.match_substring_regex(cells, rf"^[+\-−]?[\d.,' ]*[{mark}]\d+([eE][+-]?\d+)?$")
        grouped = pc.match_substring_regex(cells, _grouped(mark) + "$")
        votes[mark] = pc.sum(pc.and_not(decimal, grouped), min_count=0).as_py()
        if mark == "." and points_by_default and pc.any(decimal).as_py():
            votes[mark] += 0.5
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def to_labels(cells: Any, name: str, lines: np.ndarray) -> np.ndarray:
    """Episode numbers or names from a column of text."""
    with suppress(pa.ArrowInvalid):
        return cells.cast(pa.int64()).to_numpy()
    encoded = cells.dictionary_encode()
    labels = [" ".join(label.split()) for label in encoded.dictionary.to_pylist()]
    codes = encoded.indices.to_numpy()
    numbers = [re.fullmatch(r"([+-]?\d{1,15})([.,]0?)?", label) for label in labels]
    odd, numeric = np.array([bool(_SUMMARY.fullmatch(label)) for label in labels]), np.array(numbers, bool)
    if numeric[codes].mean() > 0.5:
        odd |= ~numeric & (np.bincount(codes) == 1)
    remedy = "which names no episode. Fill it in on every row, and remove totals and notes"
    _refuse(pa.array(odd[codes]), cells, name, lines, remedy)
    return np.array([int(match[1]) for match in numbers if match] if numeric.all() else labels)[codes]


def to_numbers(cells: Any, name: str, lines: np.ndarray, decimal: str | None) -> np.ndarray:
    """Integers or floats from a column of text, with NaN for blanks. Cells may be lists: ``[0.1, 0.2]``."""
    for kind in (pa.int64(), pa.float64()) if decimal == "." and not _any(cells[:100], r"^\+") else ():
        with suppress(pa.ArrowInvalid):
            cells[:100].cast(kind)  # a failed cast is slow
            return cells.cast(kind).to_numpy(zero_copy_only=False, writable=True)
    if cells[0].as_py()[:1] in "[(" and _any(cells, r"^\[|^\(.*,"):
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
        raise BlankError.of(name)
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
    problem = f"but other rows have {lengths[0]} values. Correct it"
    _refuse(pa.array(lengths != lengths[0]), cells.filter(filled), name, lines[filled], problem)
    values = to_numbers(parts.flatten(), name, np.repeat(lines[filled], lengths), ".")
    values = values.reshape(len(lengths), -1)
    if filled.all():
        return values
    array = np.full((len(cells), values.shape[1]), np.nan)
    array[filled] = values
    return array


def list_shape(cells: Any) -> list[int]:
    """The shape of a column's nested lists, by the brackets of its longest cell. The last axis is -1."""
    lengths = pc.utf8_length(cells)
    opened, depth = Counter[int](), 0
    for bracket in re.findall(r"[\[\]]", cells[pc.index(lengths, pc.max(lengths)).as_py()].as_py()):
        depth += 1 if bracket == "[" else -1
        opened[depth] += bracket == "["
    return [opened[level + 1] // opened[level] for level in range(1, max(opened, default=0))] + [-1]


def _any(cells: Any, pattern: str) -> bool:
    return pc.any(pc.match_substring_regex(cells, pattern)).as_py()


def _grouped(separators: str) -> str:
    """The pattern of a whole number with its thousands set apart."""
    return rf"^[+\-−]?[1-9]\d{{0,2}}([{separators}]\d{{3}})+"


def _refuse(wrong: Any, cells: Any, name: str, lines: np.ndarray, reason: str) -> None:
    row = pc.index(wrong, True).as_py()
    if row >= 0:
        raise ValueError(f"On line {lines[row]}, {name!r} is {cells[row].as_py()[:40]!r}, {reason}.")
