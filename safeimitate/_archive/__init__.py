"""Files: safe writing, careful reading, and the container of saved episodes and monitors."""

from safeimitate._archive._container import HEADER, find_attachments, read_archive, saved_kind, write_archive
from safeimitate._archive._npy import declared_shape, read_array, read_arrays
from safeimitate._archive._reading import ZIP, InputError, check_size, first_bytes, is_pickle, reading
from safeimitate._archive._writing import atomic_write, writable

__all__ = [
    "HEADER",
    "ZIP",
    "InputError",
    "atomic_write",
    "check_size",
    "declared_shape",
    "find_attachments",
    "first_bytes",
    "is_pickle",
    "read_archive",
    "read_array",
    "read_arrays",
    "reading",
    "saved_kind",
    "writable",
    "write_archive",
]
