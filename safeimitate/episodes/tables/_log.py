"""A log's columns, held by Arrow and converted to numpy on demand."""

from contextlib import suppress
from typing import Any

import numpy as np

from ..._archive import InputError, check_size
from ._context import Tasks


class TextError(InputError):
    """A column holds no numbers at all, as opposed to numbers with a mistake among them."""


class BlankError(TextError):
    """A column is blank in every row."""

    @classmethod
    def of(cls, name: str) -> "BlankError":
        return cls(f"{name!r} is blank in every row. Fill it in, or name the columns to use.")


class Log:
    """Named columns. The fields of a nested column are named as in ``obs.arm``."""

    def __init__(self, table: Any) -> None:
        while (flat := table.flatten()).column_names != table.column_names:
            table = flat
        self.table, self.names = table, table.column_names

    def column(self, name: str) -> Any:
        """A column, still in Arrow's form."""
        column = self.table[name]
        return column.cast(column.type.storage_type) if hasattr(column.type, "storage_type") else column

    def depth(self, name: str) -> int:
        """How many levels of lists a column has."""
        kind, depth = self.column(name).type, 0
        while hasattr(kind, "value_field"):
            kind, depth = kind.value_type, depth + 1
        return depth

    def lengths(self, name: str) -> np.ndarray:
        """The length of each list in a column."""
        import pyarrow.compute as pc

        return pc.list_value_length(self.column(name)).fill_null(0).to_numpy()

    def end_to_end(self, name: str) -> Any:
        """The items of all the lists in a column."""
        import pyarrow.compute as pc

        return pc.list_flatten(self.column(name))

    def numbers(self, name: str) -> np.ndarray:
        """A column's numbers, with one row per step. They may be read-only."""
        return to_numpy(self.column(name), name)

    def nested(self, name: str) -> np.ndarray:
        """The same, with an axis for each level of its lists, also where text flattens them."""
        return self.numbers(name)

    def is_vector(self, name: str) -> bool:
        """Whether a column holds several numbers in each row."""
        with suppress(ValueError):
            return self.numbers(name).ndim > 1
        return False

    def tasks(self, name: str) -> Tasks | None:
        """A column as labels, if it holds text or whole numbers."""
        import pyarrow as pa

        with suppress(ValueError):
            numbers = self.numbers(name)
            return Tasks.of(numbers) if numbers.ndim == 1 else None
        if self.depth(name) or pa.types.is_null(self.column(name).type):
            return None
        encoded = self.column(name).cast(pa.large_string()).fill_null("").dictionary_encode()
        encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
        return Tasks.coded(encoded.indices.to_numpy(), encoded.dictionary.to_pylist())

    def labels(self, name: str) -> np.ndarray:
        """A column of episode numbers or names."""
        column = self.column(name)
        if column.null_count:
            raise ValueError(f"{name!r} is blank in {column.null_count} rows. Fill it in on every row.")
        try:
            return to_numpy(column, name)
        except TextError:
            return np.array(column.to_pylist(), dtype=str)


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
    if pa.types.is_null(kind):
        raise BlankError.of(name)
    if pa.types.is_decimal(kind) or (pa.types.is_boolean(kind) and values.null_count):
        values = values.cast(pa.float64())
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        raise TextError(f"{name!r} must hold numbers, got {kind}. Name the columns to use.")
    return values.to_numpy(zero_copy_only=False).reshape(shape)
