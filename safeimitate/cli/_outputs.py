"""Keeping an output off the user's monitors and episodes."""

import json
import zipfile
from collections.abc import Iterable
from pathlib import Path

import click

from safeimitate._archive import HEADER, MAX_HEADER_BYTES, reading
from safeimitate.cli._options import FORCED


def saved_kind(path: Path) -> str | None:
    """``"monitor"`` or ``"episodes"`` for a file that safeimitate saved."""
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return None
    with reading(path), zipfile.ZipFile(path) as archive:
        if HEADER not in archive.namelist():
            return None
        with archive.open(HEADER) as header:
            return json.loads(header.read(MAX_HEADER_BYTES))["kind"]


def check_output(path: Path, inputs: Iterable[Path] = (), kind: str | None = None) -> None:
    """Refuse a ``path`` that is an input or, without ``--force``, holds data of another ``kind``."""
    from safeimitate import report
    from safeimitate.episodes import looks_like_episodes

    report.check_output(path, inputs)
    if not path.is_file() or click.get_current_context().meta.get(FORCED):
        return
    found = saved_kind(path) or ("episodes" if looks_like_episodes(path) else None)
    if found not in (None, kind):
        held = "a monitor" if found == "monitor" else "episodes or other data"
        raise ValueError(f"{path} holds {held}. Choose another name, or pass --force to replace it.")
