"""An episode's task: what counts as a label, and where an environment or a file states it."""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ._names import plain

# From the most to the least telling: a sentence is the same in another dataset, and a number need not be.
_NAMES = (
    "task",
    "task_description",
    "instruction",
    "language_instruction",
    "natural_language_instruction",
    "task_instruction",
    "mission",
    "prompt",
    "task_name",
    "task_label",
    "task_id",
    "task_index",
)
_PREFIX = re.compile(r"^((infos?|obs|observations?|episode|meta|metadata|annotation|human)_)+")


def as_task(task: Any) -> str | None:
    """The label as text, or None where there is none."""
    label = _label(task)
    if label is None and task is not None:
        raise ValueError(
            "task must be one label for the whole episode: text, such as an instruction, or a whole number. "
            f"Got {task!r:.60}."
        )
    return label or None


@functools.lru_cache(2**12)
def task_rank(name: object) -> int | None:
    """0 for the name that most surely holds the task, more for others, and None if it holds none."""
    word = _PREFIX.sub("", plain(str(name)))
    return _NAMES.index(word) if word in _NAMES else None


def find_task(observation: Any, info: Any = None) -> str | None:
    """The task, from what ``reset`` gave: a key of ``info`` such as ``"task"``, or text in the observation.

    >>> find_task({"image": [0.0], "mission": "open the door"}), find_task([0.0], {"task_id": 3})
    ('open the door', '3')
    """
    if not info and type(observation) is np.ndarray and observation.dtype.kind == "f":
        return None
    named = [pair for pair in info.items() if task_rank(pair[0]) is not None] if info else []
    for found in (named, _texts(observation)):
        for _, value in sorted(found, key=_precedence):
            if label := _label(value):
                return label
    return None


def _precedence(pair: tuple[Any, Any]) -> tuple[int, str]:
    rank = task_rank(pair[0])
    return len(_NAMES) if rank is None else rank, str(pair[0])


def _texts(value: Any, key: Any = None) -> Iterator[tuple[Any, str]]:
    """The text in one observation, or the first step's in columns of them."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, Mapping | tuple):
        for name, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _texts(part, name)
    elif isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype.kind in "OU"):
        for first in value[:1] if isinstance(value, list) else value.ravel()[:1]:
            yield from _texts(first, key)


def _label(value: Any) -> str | None:
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        return "".join(value)  # plain text, also from a subclass such as an enum
    whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
    return str(int(value)) if whole and not isinstance(value, bool) else None
