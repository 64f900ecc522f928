"""Arrow and Parquet columns as numpy arrays."""

from pathlib import Path
from typing import Any

import numpy as np

from ..._archive import check_size, first_bytes
from ..tables._log import TextError

_ROWS_AT_ONCE = 2**14


class ArrowLog:
    """A `Log` in an Arrow table."""

    def __init__(self, table: Any) -> None:
        self.table = table.flatten()
        self.names: list[str] = self.table.column_names

    def column(self, name: str) -> Any:
        return self.table[name]

    def numbers(self, name: str) -> np.ndarray:
        return to_numpy(self.column(name), name)

    def labels(self, name: str) -> np.ndarray:
        column = self.column(name)
        if column.null_count:
            raise ValueError(f"{name!r} is blank in {column.null_count} rows. Fill it in on every row.")
        try:
            return to_numpy(column, name)
        except TextError:
            return np.array(column.to_pylist(), dtype=str)


class ParquetLog(ArrowLog):
    """A log in a Parquet file. All but plain columns are read on demand, as unused ones may hold images."""

    def __init__(self, path: Path) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        self._file = pq.ParquetFile(path, page_checksum_verification=True)
        fields = [part for field in self._file.schema_arrow for part in field.flatten()]
        self.names = [field.name for field in fields]
        self._others = {field.name: field.type for field in fields if not pa.types.is_primitive(field.type)}
        metadata = self._file.metadata
        # Column chunks would give exact sizes, but pyarrow aborts the process when asked for a damaged one.
        size = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
        check_size(max(size, 8 * metadata.num_rows * metadata.num_columns), "The declared data")
        self._rows = metadata.num_rows
        plain = [name for name in self.names if name not in self._others]
        self.table = self._file.read(plain, use_threads=False).flatten()

    def column(self, name: str) -> Any:
        column = self._read(name) if name in self._others else self.table[name]
        if len(column) != self._rows:
            raise ValueError(f"It is damaged: {name!r} has lost rows. Restore it from a copy.")
        return column

    def numbers(self, name: str) -> np.ndarray:
        import pyarrow as pa

        if name in self._others:  # images are refused by their type, before they are read
            to_numpy(pa.nulls(0, self._others[name]), name)
        return super().numbers(name)

    def _read(self, name: str) -> Any:
        import pyarrow as pa

        # Read at once, a column of lists passes through buffers several times its size.
        batches = self._file.iter_batches(_ROWS_AT_ONCE, columns=[name], use_threads=False)
        parts = [
            chunk for batch in batches for chunk in pa.Table.from_batches([batch]).flatten()[name].chunks
        ]
        return pa.chunked_array(parts, None if parts else self._others[name])


def open_arrow(path: Path) -> Any:
    """The table in an Arrow stream or file."""
    import pyarrow as pa

    opener = pa.ipc.open_file if first_bytes(path).startswith(b"ARROW1") else pa.ipc.open_stream
    table = opener(pa.py_buffer(path.read_bytes())).read_all()
    table.validate(full=True)  # Arrow trusts the offsets in a file until asked to check them
    return table


def end_to_end(column: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    """A column with a list of steps in each row, as one writable array of steps and each row's length."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if isinstance(column.type, pa.BaseExtensionType):
        column = pa.chunked_array([chunk.storage for chunk in column.chunks])
    steps = to_numpy(pc.list_flatten(column), name)
    return np.require(steps, requirements="W"), pc.list_value_length(column).fill_null(0).to_numpy()


def to_numpy(column: Any, name: str) -> np.ndarray:
    """An array, perhaps read-only, from numbers or from equally long (nested) lists. Nulls become NaN."""
    import pyarrow as pa
    import pyarrow.compute as pc

    values = column
    if isinstance(column, pa.ChunkedArray):
        values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    shape = [len(values)]
    while True:
        if isinstance(values, pa.ExtensionArray):
            values = values.storage
        if isinstance(values, pa.DictionaryArray):
            values = values.dictionary_decode()
        if not isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
            break
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        width = int(lengths.max(initial=0))
        if len(shape) == 1 and values.null_count and width:  # a missing action, as on a final row
            present = values.is_valid().to_numpy(zero_copy_only=False)
            known = to_numpy(values.drop_null(), name)
            check_size(len(values) * known[0].size * 8, f"The column {name!r}")
            array = np.full((len(values), *known.shape[1:]), np.nan, np.result_type(known, np.float32))
            array[present] = known
            return array
        if (lengths != width).any():
            raise ValueError(
                f"{name!r} must have the same shape at every step, but entry {np.argmax(lengths != width)} "
                f"has {lengths[lengths != width][0]} values where others have {width}."
            )
        shape.append(width)
        values = values.flatten()
    kind = values.type
    if pa.types.is_decimal(kind) or (pa.types.is_boolean(kind) and values.null_count):
        values = values.cast(pa.float64())
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        raise TextError(f"{name!r} must hold numbers, got {kind}. Name the columns to use.")
    return values.to_numpy(zero_copy_only=False).reshape(shape)
