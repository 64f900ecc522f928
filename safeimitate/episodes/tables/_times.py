"""Which of a log's columns tell the time: those that are named so, and behave so."""

import warnings
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from .._names import listed
from ._log import BlankError, Log, TextError
from ._roles import could_be_temperature

_DAY = 86_400 * 10**9  # nanoseconds
_NO_DATE = "1970-01-01"
_YEAR_LAST = r"^(?P<first>\d\d?)[./-](\d\d?)[./-](?:20)?(\d\d)\b"


class Moves(NamedTuple):
    """Counts of the rows after which a column rises, falls and stays."""

    up: int
    down: int
    still: int

    @property
    def changes(self) -> int:
        return self.up + self.down


def read_times(log: Log, name: str) -> np.ndarray:
    """A column of numbers, or of dates and times of day as ``datetime64``."""
    import pyarrow as pa

    column = log.column(name)
    if pa.types.is_timestamp(column.type):
        return column.to_numpy()
    if pa.types.is_duration(column.type):
        return column.cast(pa.int64()).to_numpy()
    if not (len(column) and ":" in str(column[0])):
        try:
            return log.numbers(name)
        except BlankError:
            raise
        except TextError:
            pass
    with suppress(pa.ArrowException):
        return _parsed(column.cast(pa.string()).fill_null(""), name)
    raise TextError(f"{name!r} must hold numbers or times, got {column.type}.")


def shown(value: Any) -> str:
    """A step number or a time, for a message."""
    if not isinstance(value, np.datetime64) or np.isnat(value):
        return str(value)
    text = np.datetime_as_string(value, "ns").rstrip("0").removesuffix(".")
    return text.replace("T", " ").removeprefix(f"{_NO_DATE} ")


def find_clock(
    log: Log, names: list[str], sensors: list[str], guessing: bool, fields: dict[str, Any]
) -> tuple[tuple[str, np.ndarray] | None, list[str]]:
    """Judge the columns whose ``names`` suggest time.

    Args:
        log: The log.
        names: The columns to judge.
        sensors: The columns that would be observations, unless they tell the time.
        guessing: Whether the user has left the choice of observations to us.
        fields: The episode and step of each row, where known.

    Returns:
        The name and values of the clock to check the rows by, if one is needed, and the true sensors.
    """
    stepped = "step" in fields
    times, problems = {}, []
    for name in names:
        if name in sensors or not stepped:
            try:
                times[name] = log.numbers(name) if stepped else read_times(log, name)
            except BlankError:
                pass
            except ValueError as error:
                problems += [] if could_be_temperature(name) else [error]
    counts = {name: moves(values, fields) for name, values in times.items() if values.ndim == 1}
    # One way is enough: a log that runs backwards, or slips now and then, is refused later.
    steady = [name for name, (up, down, _) in counts.items() if min(up, down) < max(up, down) / 10]
    numeric = [name for name in counts if times[name].dtype.kind != "M"]
    doubtful = [
        name for name in names if could_be_temperature(name) and (name in numeric or name not in times)
    ]
    clocks = [name for name in steady if name not in doubtful]
    if not clocks and not stepped:  # the rows may be shuffled, which only this column would show
        clocks = [name for name in counts if name not in doubtful and counts[name].changes]
    if not clocks and guessing:
        for name in (name for name in steady if name in sensors):
            raise ValueError(
                f"{name!r} moves one way, so it could be the time or a sensor. If it is the time, name it "
                "with step_column. If it is a sensor, pass '*' or the sensors' names as observation_columns."
            )
    moving = [name for name in numeric if name not in clocks and counts[name].changes]
    left_out = [name for name in names if name not in (*doubtful, *moving)]
    if still := [
        n for n in numeric if n in left_out and n in sensors and n not in clocks and counts[n].still
    ]:
        warnings.warn(
            f"Columns named like time that never advance are left out of the observations: {listed(still)}. "
            "Name the sensors with observation_columns to keep them, or to silence this.",
            stacklevel=2,
        )
    if problems and not clocks and not stepped:
        warnings.warn(f"The order of the rows is not checked. {problems[0]}", stacklevel=2)
    finest = max(clocks, key=lambda name: counts[name].changes, default=None)
    clock = None if stepped or finest is None else (finest, times[finest])
    return clock, [name for name in sensors if name not in left_out]


def moves(values: np.ndarray, fields: dict[str, Any]) -> Moves:
    """How often the values rise, fall and stay from one row of an episode to the next."""
    inside = np.ones(max(len(values) - 1, 0), bool)
    if "episode" in fields:
        order = np.lexsort([fields[role].ravel() for role in ("step", "episode") if role in fields])
        values, episodes = values[order], fields["episode"].ravel()[order]
        inside = episodes[1:] == episodes[:-1]
    elif "step" in fields:
        inside = fields["step"].ravel()[1:] != fields["step"].ravel()[:1]
    before, after = values[:-1][inside], values[1:][inside]
    return Moves(int((after > before).sum()), int((after < before).sum()), int((after == before).sum()))


def _parsed(cells: Any, name: str) -> np.ndarray:
    import pandas as pd
    import pyarrow.compute as pc

    # ISO spelling keeps pandas on its fast path, and day and month in one order for the whole column.
    # Where no day exceeds 12, either reading puts the rows in the same order.
    day_first = pc.any(pc.match_substring_regex(cells, r"^(\d\d?\.|(1[3-9]|[23]\d)[/-])")).as_py()
    text = pc.replace_substring_regex(cells, _YEAR_LAST, r"20\3-\2-\1" if day_first else r"20\3-\1-\2")
    text = pc.replace_substring_regex(text, r"(:\d\d),(\d)", r"\1.\2")
    dated = pc.replace_substring_regex(text, r"^(\d\d?:)", rf"{_NO_DATE} \1")
    times = pd.to_datetime(dated.to_numpy(zero_copy_only=False), format="mixed", utc=True, errors="coerce")
    wrong = times.isna() & pc.not_equal(cells, "").to_numpy(zero_copy_only=False)
    if wrong.any():
        raise TextError(
            f"{name!r} holds {cells[int(wrong.argmax())].as_py()[:40]!r}, which is text but no time. "
            "Write numbers without quotes, and times as 2026-01-31 10:45:03.950 or 10:45:03."
        )
    values = times.tz_localize(None).as_unit("ns").to_numpy(copy=True)
    if not dated.equals(text):  # a time of day starts anew at midnight
        known = ~np.isnat(values)
        values[known] = np.unwrap(values[known].view(np.int64), discont=_DAY * 23 // 24, period=_DAY)
    return values
