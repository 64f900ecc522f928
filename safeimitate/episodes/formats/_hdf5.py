"""HDF5 files."""

import importlib
import io
import math
import re
from typing import Any

import numpy as np

from ..._archive import check_size
from .._outcome import flag_kind


def optional(module: str) -> Any:
    """Import a package of the extra ``formats``, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"This format needs {module}: install the extra 'formats'.") from error


class Hdf5:
    """An open file, which counts the bytes read from it against the limit.

    Attributes:
        names: The paths of its datasets. Links to other files are not followed.
    """

    def __init__(self, file: Any) -> None:
        self._file, self._bytes, self._h5py = file, 0, optional("h5py")
        self.names: list[str] = []

        def visit(name: bytes, info: Any) -> None:  # unlike visititems, this opens nothing
            if info.type == self._h5py.h5o.TYPE_DATASET:
                self.names.append(name.decode())

        self._h5py.h5o.visit(file.id, visit, info=True)

    def groups(self, pattern: str) -> dict[str, list[str]]:
        """For each group whose path matches ``pattern``, the paths of the datasets within it."""
        groups: dict[str, list[str]] = {}
        for match in filter(None, map(re.compile(f"({pattern})/(.+)").fullmatch, self.names)):
            groups.setdefault(match[1], []).append(match[2])
        return groups

    def flags(self, group: str) -> dict[str, np.ndarray]:
        """A group's attributes that report an outcome."""
        attributes = self._file[group].attrs
        return {name: np.asarray(attributes[name]) for name in attributes if flag_kind(name)}

    def read(self, names: list[str], group: str = "") -> dict[str, np.ndarray]:
        """The named datasets of a group, all checked before any is allocated."""
        opened = {name: self.checked(f"{group}/{name}") for name in names}
        return {name: self._values(dataset) for name, dataset in opened.items()}

    def last_row(self, name: str) -> np.ndarray:
        """The last row of a dataset, without the others."""
        return self.checked(name, whole=False)[-1]

    def checked(self, name: str, whole: bool = True) -> Any:
        """A dataset, unless it is too large or was never written. A tiny file can declare either."""
        dataset = self._h5py.Dataset(self._h5py.h5d.open(self._file.id, name.encode()), readonly=True)
        self._bytes += math.prod(dataset.shape[not whole :]) * dataset.dtype.itemsize
        check_size(self._bytes, "The declared data")
        scattered = all(dataset.shape) and dataset.id.get_offset() is None  # the next test is slow
        if scattered and (dataset.external or not dataset.id.get_storage_size()):
            raise ValueError(f"{name} has shape {dataset.shape}, but its data are not in this file.")
        return dataset

    def _values(self, dataset: Any) -> np.ndarray:
        """Numbers or text. Frames that ALOHA's recorders stored as JPEG or PNG are decoded."""
        array = dataset[...]
        packed = array.ndim == (2 if array.dtype == np.uint8 else 1 if array.dtype.kind in "OS" else None)
        if packed and len(array) and bytes(array[0][:4]).startswith((b"\xff\xd8\xff", b"\x89PNG")):
            check_size(_decoded(array[0]).nbytes * len(array), f"The video in {dataset.name}")
            return np.stack(list(map(_decoded, array)))
        return np.asarray(dataset.asstr()[...], str) if self._h5py.check_string_dtype(array.dtype) else array


def _decoded(data: Any) -> np.ndarray:
    from PIL import Image

    frame = np.asarray(Image.open(io.BytesIO(bytes(data))))
    return frame[..., ::-1] if frame.shape[2:] == (3,) else frame  # OpenCV wrote the first channel as blue
