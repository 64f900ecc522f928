"""Comparing, choosing and listing the names of columns, arrays and files."""

import fnmatch
import functools
import re
from collections.abc import Sequence
from typing import Any


@functools.lru_cache(2**14)
def plain(name: str) -> str:
    """A name without its capitals and punctuation: ``"Episode ID"`` gives ``"episode_id"``."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).casefold()).strip("_")


def comparable(given: Sequence[str], wanted: Sequence[str]) -> tuple[list[str], list[str]]:
    """Two lists of names, without capitals and surrounding space unless they agree as they are."""
    if set(given) == set(wanted):
        return list(given), list(wanted)
    return [name.strip().casefold() for name in given], [name.strip().casefold() for name in wanted]


def natural(name: object) -> list[Any]:
    """A sort key that puts ``demo_2`` before ``demo_10``."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(name)))]


def listed(names: Sequence[str]) -> str:
    """Names for a message, cut short if there are many."""
    shown = ", ".join(repr(name[:40]) for name in names[:20]) or "nothing"
    return shown if len(names) <= 20 else f"{shown} and {len(names) - 20} more"


def matching(names: Sequence[str], pattern: str) -> list[str]:
    """The name spelled exactly so, or else those that match in any case."""
    if pattern in names:
        return [pattern]
    wanted = pattern.strip().casefold()
    return [n for n in names if n.casefold() == wanted or fnmatch.fnmatchcase(n.casefold(), wanted)]


def select(names: Sequence[str], patterns: Sequence[str], option: str) -> list[str]:
    """The names that match the user's names or patterns, in the user's order."""
    for pattern in patterns:
        if not matching(names, pattern):
            raise ValueError(f"{option} names {pattern!r}, but the file has only {listed(names)}.")
    return list(dict.fromkeys(name for pattern in patterns for name in matching(names, pattern)))
