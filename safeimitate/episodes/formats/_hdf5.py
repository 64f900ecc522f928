"""The arrays in an HDF5 file.

Datasets are opened through h5py's low-level interface: its ``Dataset`` costs three times as much, which is
most of the time where each episode has arrays of its own.
"""

import importlib
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from ..._archive import check_size


def optional(module: str) -> Any:
    """Import a package of the extra ``formats``, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"This format needs {module}: install the extra 'formats'.") from error


class Hdf5:
    """An open file, which counts the bytes read from it against the limit.

    Attributes:
        names: The paths of its arrays. Links to other files are not followed.
    """

    def __init__(self, path: Path) -> None:
        self._h5py = optional("h5py")
        self._file = self._h5py.File(path, "r")
        self._id, self._bytes = self._file.id, 0
        self.names: list[str] = []

    def __enter__(self) -> "Hdf5":
        def visit(name: bytes, info: Any) -> None:
            if info.type == self._h5py.h5o.TYPE_DATASET:
                self.names.append(name.decode())

        try:
            self._h5py.h5o.visit(self._id, visit, info=True)
        except BaseException:
            self._file.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def read(self, names: list[str], group: str = "") -> dict[str, np.ndarray]:
        """The named arrays of a group, all checked before any is allocated."""
        opened = {name: self.checked(f"{group}/{name}") for name in names}
        return {name: self._values(*parts) for name, parts in opened.items()}

    def last_row(self, name: str) -> np.ndarray:
        """The last row of an array, without the others."""
        dataset, *_ = self.checked(name, rows=1)
        return self._h5py.Dataset(dataset)[-1]

    def attribute(self, group: str, name: str) -> Any:
        """An attribute of a group, or None."""
        present = self._h5py.h5a.exists(self._id, name.encode(), obj_name=group.encode())
        return self._file[group].attrs[name] if present else None

    def checked(self, name: str, rows: int | None = None) -> tuple[Any, tuple[int, ...], np.dtype]:
        """A dataset with its shape and type, unless it is too large or was never written.

        A tiny file can declare either. ``rows`` is how many will be read, if not all.
        """
        dataset = self._h5py.h5d.open(self._id, name.encode())
        shape, dtype = dataset.shape, dataset.dtype
        self._bytes += math.prod(shape if rows is None else (rows, *shape[1:])) * dtype.itemsize
        check_size(self._bytes, "The declared data")
        if all(shape) and (dataset.get_create_plist().get_external_count() or not dataset.get_storage_size()):
            raise ValueError(f"{name} has shape {shape}, but its data are not in this file.")
        return dataset, shape, dtype

    def _values(self, dataset: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if dtype.kind not in "biuf":
            wrapped = self._h5py.Dataset(dataset)
            is_text = dtype.kind == "O" and self._h5py.check_string_dtype(dtype)
            return np.asarray(wrapped.asstr("utf-8", "replace")[()], str) if is_text else wrapped[...]
        array = np.zeros(shape, dtype)  # rows that were never written may be left as they are
        dataset.read(self._h5py.h5s.ALL, self._h5py.h5s.ALL, array)
        return array


def grouped(names: list[str], pattern: str) -> dict[str, list[str]]:
    """For each group whose path matches ``pattern``, the paths of the arrays within it."""
    groups: dict[str, list[str]] = {}
    for match in filter(None, map(re.compile(f"({pattern})/(.+)").fullmatch, names)):
        groups.setdefault(match[1], []).append(match[2])
    return groups
