"""JSON lines: one object per step, or one per episode."""

import json
from contextlib import suppress
from pathlib import Path

from .._options import Options
from ..tables._log import Log
from ._text import open_text

_BLOCK = 2**22  # bytes; Arrow cannot split a line between blocks


def read_json_lines(path: Path, options: Options) -> Log:
    """The objects as rows, with a column for each key."""
    import pyarrow as pa
    import pyarrow.json

    options.refuse("JSON lines", "decimal")
    with open_text(path, options) as file:
        data = file.read().encode()
    with suppress(pa.ArrowInvalid):
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=_BLOCK)
        return Log(pyarrow.json.read_json(pa.py_buffer(data), reading))
    # Python's parser is slower, but takes the NaN that Python writes, and shows which line is at fault.
    rows = []
    for number, line in enumerate(data.splitlines(), 1):
        try:
            rows += [json.loads(line)] if line.strip() else []
        except ValueError as error:
            raise ValueError(f"Line {number} is not JSON. Write one whole object on each line.") from error
    try:
        return Log(pa.Table.from_struct_array(pa.array(rows)))
    except (pa.ArrowException, TypeError) as error:
        raise ValueError(f"Every line must be an object, with one type for each key ({error}).") from error
