"""Logs that are in memory: a data frame, or a bare array of observations."""

from typing import Any

import numpy as np

from ...policies import loaded_class
from .._episode import Episode
from .._options import Options
from ..tables._arrays import from_memory
from ..tables._log import Log
from ..tables._rows import from_rows


def in_memory(data: Any) -> bool:
    """Whether it is an array of numbers, or a table of pandas, Arrow or Polars."""
    if isinstance(data, np.ndarray):
        return data.ndim > 0 and data.dtype.kind in "biuf"
    return hasattr(data, "__arrow_c_stream__") or _is_frame(data)


def read_memory(data: Any, options: Options) -> list[Episode]:
    """Episodes from what `in_memory` accepts. The options know an array as ``"observations"``."""
    if isinstance(data, np.ndarray):
        return from_memory({"observations": data}, options)
    import pyarrow as pa

    return from_rows(Log(_from_frame(data) if _is_frame(data) else pa.table(data)), options)


def _is_frame(data: Any) -> bool:
    return isinstance(data, (loaded_class("pandas", "DataFrame"), loaded_class("pandas", "Series")))


def _from_frame(frame: Any) -> Any:
    """The index is a column too if it has a name, or holds times."""
    import pandas as pd
    import pyarrow as pa

    frame, index = pd.DataFrame(frame), frame.index
    columns = [(name, index.get_level_values(name)) for name in index.names if name not in (None, *frame)]
    if index.dtype.kind in "mM" and index.name is None and "timestamp" not in frame:
        columns.append(("timestamp", index))
    names, arrays = [], []
    for name, values in (*columns, *frame.items()):
        if values.dtype == object:  # Arrow takes lists of lists, but no matrices
            values = [
                cell.tolist() if np.ndim(cell) > 1 and hasattr(cell, "tolist") else cell for cell in values
            ]
        try:
            arrays.append(pa.array(values, from_pandas=True))
        except pa.ArrowException as error:
            raise ValueError(f"The column {name!r} must hold values of one type ({error}).") from error
        names.append(str(name))
    return pa.table(arrays, names)
