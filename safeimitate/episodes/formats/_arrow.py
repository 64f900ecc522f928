"""Parquet and Arrow files."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..._archive import check_size, first_bytes
from ..tables._log import Log
from ._frames import Span

_ROWS_AT_ONCE = 2**14  # read whole, a column of lists passes through buffers several times its size
_PICTURES_AT_ONCE = 16


def open_native(path: str | Path) -> Any:
    """A file for Arrow's readers, which would refuse a name that is not UTF-8."""
    import pyarrow as pa

    return pa.OSFile(os.fsencode(path))


def read_parquet(path: Path) -> Log:
    """The table in a Parquet file, without the columns that hold bytes, such as images."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = pq.ParquetFile(open_native(path), page_checksum_verification=True)
    metadata = file.metadata
    # Column chunks would give exact sizes, but pyarrow aborts the process when asked for a damaged one.
    size = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
    check_size(max(size, 8 * metadata.num_rows * metadata.num_columns), "The declared data")
    fields = [
        field for field in Log(file.schema_arrow.empty_table()).table.schema if field.type != pa.binary()
    ]
    batches = list(
        file.iter_batches(_ROWS_AT_ONCE, columns=[field.name for field in fields], use_threads=False)
    )
    table = pa.Table.from_batches(batches, None if batches else pa.schema(fields))
    if table.num_rows != metadata.num_rows:
        raise ValueError("It is damaged: it has lost rows. Restore it from a copy.")
    return Log(table)


def parquet_cells(column: str, span: Span, rows: np.ndarray) -> Iterator[bytes]:
    """The bytes in these rows of a column, a few at a time."""
    import pyarrow.parquet as pq

    with open_native(span.path) as source:
        file = pq.ParquetFile(source, buffer_size=2**20, pre_buffer=False)
        sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
        starts, first = np.cumsum([0, *sizes]), 0
        cells: Any = []
        for row in rows.tolist():
            group = int(np.searchsorted(starts, row, "right")) - 1
            if not len(cells) or not starts[group] <= first <= row:
                batches = file.iter_batches(_PICTURES_AT_ONCE, [group], [column], use_threads=False)
                first, cells = int(starts[group]), []
            while row >= first + len(cells):
                first, cells = first + len(cells), next(batches).column(0).field(0)
            if (data := cells[row - first].as_py()) is None:
                raise ValueError(f"Its row {row} holds no picture in {column!r}.")
            yield data


def read_arrow(path: Path) -> Log:
    """The table in an Arrow stream or file. It is mapped, since the columns in use are copied anyway."""
    import pyarrow as pa

    opener = pa.ipc.open_file if first_bytes(path).startswith(b"ARROW1") else pa.ipc.open_stream
    table = opener(pa.py_buffer(np.memmap(path, mode="r"))).read_all()
    table.validate(full=True)  # Arrow trusts the offsets in a file until asked to check them
    return Log(table)
