"""The format of monitor files, the checks on what they hold, and migrations. docs/files.md describes it."""

import os
from typing import Any

from safeimitate._archive import read_archive, write_archive
from safeimitate.storage import _version1, _version2, _version3
from safeimitate.storage._arrays import TINY, Arrays, expect, expect_parts, flatten, rebuild, require, under
from safeimitate.storage._header import conforms, declared_size

KIND, VERSION = "monitor", 4
_MIGRATIONS = {1: _version1.migrate, 2: _version2.migrate, 3: _version3.migrate}


def write_monitor(path: str | os.PathLike[str], header: dict[str, Any], arrays: Arrays) -> None:
    write_archive(path, KIND, VERSION, header, arrays)


def read_monitor(path: str | os.PathLike[str]) -> tuple[dict[str, Any], Arrays]:
    """The header and the arrays, in the present version. They are yet to be checked."""
    return read_archive(path, KIND, VERSION, _MIGRATIONS)


__all__ = [
    "KIND",
    "TINY",
    "VERSION",
    "Arrays",
    "conforms",
    "declared_size",
    "expect",
    "expect_parts",
    "flatten",
    "read_monitor",
    "rebuild",
    "require",
    "under",
    "write_monitor",
]
