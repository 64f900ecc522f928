"""JSON lines: one object per step, or one per episode."""

from pathlib import Path

from .._options import Options
from ..tables._log import Log
from ._text import open_text

_LONGEST_LINE = 2**30  # bytes; Arrow cannot split a line between blocks


def read_json_lines(path: Path, options: Options) -> Log:
    """The objects as rows, with a column for each key."""
    import pyarrow as pa
    import pyarrow.json

    options.refuse("JSON lines", "decimal")
    with open_text(path, options) as file:
        data = file.read().encode()
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=min(len(data) + 1, _LONGEST_LINE))
    try:
        return Log(pyarrow.json.read_json(pa.py_buffer(data), reading))
    except pa.ArrowInvalid as error:
        raise ValueError(
            f"{error} (counting from 0). Write one whole object on each line, with one type for each key."
        ) from error
