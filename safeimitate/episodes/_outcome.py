"""The one rule for what an environment's infos, or a file's columns, say about an episode's outcome."""

import functools
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ._names import plain

_FLAG = re.compile(
    r"((next|infos?|complementary_info|episode|task|safety|human|is|has)_)*"
    r"((?P<failure>fail|failed|failures?)|(?P<success>success(es|ful)?|succeeded)|(?P<outcome>outcome|result)"
    r"|(?P<intervention>interventions?|intervened|take_?over)|(?P<halt>halted))"
)
_BLANK = ("", "-", "nan", "n/a", "null")
_TRUTH = dict.fromkeys(("true", "yes", "1"), 1.0) | dict.fromkeys(("false", "no", "none", "0"), 0.0)
_ENDS = dict.fromkeys(
    ("success", "succeeded", "successful", "pass", "passed", "ok", "nominal", "normal"), 1.0
)
_ENDS |= dict.fromkeys(("failure", "failed", "fail", "timeout", "crash", "collision"), 0.0)


@functools.lru_cache(2**12)
def flag_kind(name: object) -> str | None:
    """What a key or column of this name reports: failure, success, outcome, intervention or halt."""
    match = _FLAG.fullmatch(plain(str(name)))
    return next(kind for kind, word in match.groupdict().items() if word) if match else None


def flag_values(name: str, values: Any) -> np.ndarray:
    """One number per step: 1 where the flag is set, NaN where it is blank, and -1 where it is no flag."""
    kind = flag_kind(name)
    with suppress(TypeError, ValueError):
        numbers = np.asarray(values, float).reshape(len(values))
        if kind != "outcome":  # whose 1 could mean either
            return np.where((numbers < 0) | (numbers % 1 > 0), -1, np.minimum(numbers, 1))
    return np.array([_flag_value(kind, value) for value in values])


def _flag_value(kind: str | None, value: Any) -> float:
    if not isinstance(value, str | None):
        return -1 if kind == "outcome" or isinstance(value, bytes) else float(np.any(value))
    word = (value or "").strip().casefold()
    if word in _BLANK:
        return np.nan
    if kind == "outcome":
        return _ENDS.get(word, -1)
    if kind == "success":
        return _TRUTH.get(word, _ENDS.get(word, -1))
    return _TRUTH.get(word, float(not (_ENDS.get(word) or word.startswith("no "))))  # a failure may be named


def outcomes(flags: Mapping[str, np.ndarray], stops: np.ndarray) -> tuple[list[bool | None], list[bool]]:
    """For the episodes that end at ``stops``: whether each failed, and whether it was halted.

    A failure flag decides where there is one. Otherwise an episode failed unless it succeeded: at any step,
    as Meta-World and LeRobot count ``success``, or at the last, as Stable-Baselines3 counts ``is_success``
    and as an outcome in words is read.
    """
    starts = np.append(0, stops[:-1])
    found = dict.fromkeys(("failure", "success", "halt"), np.full(len(stops), -1.0))
    for name, values in flags.items():
        kind = "success" if flag_kind(name) == "outcome" else flag_kind(name)
        if plain(name).endswith("is_success") or flag_kind(name) == "outcome":
            last = np.maximum.reduceat(np.where(values >= 0, np.arange(len(values)), -1), starts)
            found["success"] = np.fmax(found["success"], np.where(last < 0, -1, values[last]))
        elif kind in found:
            values = np.abs(values) if kind == "failure" else values  # what is neither 0 nor blank is set
            found[kind] = np.fmax(found[kind], np.fmax.reduceat(values, starts))
    failure, success, halted = found["failure"], found["success"], found["halt"] > 0
    failed = np.where(failure >= 0, failure > 0, success == 0)
    # A halt is no success, and no failure either: the episode had no chance to succeed.
    known = np.where(halted, failure > 0, (failure >= 0) | (success >= 0))
    return np.where(known, failed, np.array(None)).tolist(), halted.tolist()
