"""Keeping an output off the inputs, before any long work begins."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def check_output(path: str | os.PathLike[str], inputs: Iterable[Any] = ()) -> None:
    """Refuse a ``path`` that cannot be written, or that would harm one of the ``inputs`` that are paths."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise ValueError(f"Cannot write {path}: it is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise ValueError(f"Cannot write {path}: there is no folder {target.parent}. Create it first.")
    for given in inputs:
        if not isinstance(given, str | os.PathLike):
            continue
        source = Path(os.path.realpath(Path(given).expanduser()))
        if source == target or (source.exists() and target.exists() and source.samefile(target)):
            raise ValueError(f"Writing {path} would overwrite the input {given}. Choose another name.")
        # Any other file there could replace a log, or be read as one next time. Pages are never read.
        within = source in target.parents or source in Path(os.path.abspath(path)).parents
        if within and target.suffix != ".html":
            raise ValueError(f"{path} lies among the episodes in {given}. Write it outside that folder.")
