"""Keeping an output off the user's monitors and episodes."""

from collections.abc import Iterable
from pathlib import Path

import click

from safeimitate._archive import saved_kind
from safeimitate.cli._options import FORCED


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
