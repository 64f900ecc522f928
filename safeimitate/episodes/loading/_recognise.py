"""Telling logs from other files, to read a folder or to avoid writing over data."""

import os
import re
from pathlib import Path

from ..._archive import ZIP, is_pickle, saved_kind
from .._options import Options
from ..formats._journal import MAGIC, SUFFIX
from ..formats._text import EncodingError, open_text
from ..tables._roles import names_actions

HDF5, PARQUET, NPY = b"\x89HDF\r\n\x1a\n", b"PAR1", b"\x93NUMPY"
BINARY_LOGS = (ZIP, HDF5, PARQUET, MAGIC, b"ARROW1", b"\xff\xff\xff\xff")
JSON_LINES = (".jsonl", ".ndjson")
_TEXTS = (".csv", ".tsv", ".txt", ".log", ".dat", *JSON_LINES)
_LOGS = (".csv", ".tsv", ".npz", ".h5", ".hdf5", ".parquet", ".arrow", ".feather", ".zarr.zip", SUFFIX)
_NOTES = (".md", ".rst", ".py", ".ipynb", ".json", ".yaml", ".yml", ".html")
_NOT_LOGS = (*_NOTES, ".zip", ".xlsx", ".pt", ".pth")


def head(path: Path) -> bytes:
    """The start of a file of any size, since it may never be read."""
    with open(path, "rb") as file:
        return file.read(512)


def is_log(path: Path, options: Options) -> bool:
    """A file named like a log must load, even if damaged; notes, models and videos are passed over."""
    name = path.name.lower()
    if path.is_dir() or name.endswith(_LOGS):
        return True
    if name.endswith(_NOT_LOGS) or name.startswith(("readme", "licen")):
        return False
    return head(path).startswith(BINARY_LOGS) or _names_actions(path, options)


def could_be_log(path: Path) -> bool:
    """Whether a file that names no actions may be a log of sensors alone."""
    name = path.name.lower()
    return name.endswith((*_TEXTS, ".npy")) and not name.startswith(("readme", "licen"))


def check_replaceable(path: str | os.PathLike[str], kind: str | None = None, force: bool = False) -> None:
    """Refuse to write over a monitor or data, unless it is a saved file of that ``kind``."""
    found = saved_kind(path) or ("other" if os.path.isfile(path) and _holds_data(Path(path)) else None)
    if found not in (None, kind) and not force:
        held = "a monitor" if found == "monitor" else "episodes or other data"
        raise ValueError(f"{path} holds {held}. Choose another name, or pass force=True to replace it.")


def _holds_data(path: Path) -> bool:
    start = head(path)
    if is_pickle(start) or start.startswith((NPY, *BINARY_LOGS)):
        return True
    # A certificate is indented JSON under any name, and its sentences can pass for column names.
    return path.suffix.lower() in _TEXTS and start.split()[:1] != [b"{"] and _names_actions(path, Options())


def _names_actions(path: Path, options: Options) -> bool:
    """Whether a text file begins like a log. One in another encoding may, so it is not passed over."""
    from ..formats._csv import find_header  # which imports pyarrow

    try:
        with open_text(path, options) as file:
            if path.suffix.lower() in JSON_LINES:
                return names_actions(re.findall(r'"([^"]+)"\s*:', file.readline()), options)
            return names_actions(find_header(file, options).names, options)
    except ValueError as error:
        return isinstance(error, EncodingError) and path.suffix.lower() in _TEXTS
