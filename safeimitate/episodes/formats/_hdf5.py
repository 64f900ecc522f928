"""HDF5 files."""

import functools
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._archive import check_size
from .._outcome import flag_kind
from .._video import Video
from ._frames import Span, Stills, picture
from ._optional import optional

_LARGE_FRAME = 2**17  # bytes; plain frames that are smaller are read at once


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

    def read(self, names: list[str], group: str = "") -> dict[str, Any]:
        """The named datasets of a group, all checked before any is allocated. Videos stay in the file."""
        opened = {name: self._dataset(f"{group}/{name}") for name in names}
        videos = {name: self._video(dataset) for name, dataset in opened.items()}
        arrays = {name: self._checked(opened[name]) for name in names if videos[name] is None}
        return videos | {name: self._values(dataset) for name, dataset in arrays.items()}

    def _dataset(self, name: str) -> Any:
        return self._h5py.Dataset(self._h5py.h5d.open(self._file.id, name.encode()), readonly=True)

    def last_row(self, name: str) -> np.ndarray:
        """The last row of a dataset, without the others."""
        return self.checked(name, whole=False)[-1]

    def checked(self, name: str, whole: bool = True) -> Any:
        """A dataset, unless it is too large or was never written. A tiny file can declare either."""
        return self._checked(self._dataset(name), whole)

    def _checked(self, dataset: Any, whole: bool = True) -> Any:
        self._bytes += math.prod(dataset.shape[not whole :]) * dataset.dtype.itemsize
        check_size(self._bytes, "The declared data")
        scattered = all(dataset.shape) and dataset.id.get_offset() is None  # the next test is slow
        if scattered and (dataset.external or not dataset.id.get_storage_size()):
            raise ValueError(f"{dataset.name} has shape {dataset.shape}, but its data are not in this file.")
        return dataset

    def _values(self, dataset: Any) -> np.ndarray:
        """Numbers or text."""
        array = dataset[...]
        return np.asarray(dataset.asstr()[...], str) if self._h5py.check_string_dtype(array.dtype) else array

    def _video(self, dataset: Any) -> Video | np.ndarray | None:
        """A camera's frames: those that ALOHA's recorders stored as JPEG or PNG, or large plain ones."""
        shape, is_bytes = dataset.shape, dataset.dtype == np.uint8
        plain = is_bytes and len(shape) == 4 and math.prod(shape[1:]) >= _LARGE_FRAME
        packed = len(shape) == (2 if is_bytes else 1 if dataset.dtype.kind in "OS" else None)
        if not ((plain or packed) and all(shape)):
            return None
        name, first = dataset.name, self._checked(dataset, whole=False)[0]
        if packed and not bytes(first[:4]).startswith((b"\xff\xd8\xff", b"\x89PNG")):
            return None
        check_size(8 * shape[0], "The declared data")
        coding, frame = ("raw", first) if plain else ("bgr", picture(bytes(first), "bgr"))
        stills = Stills(functools.partial(_stored, name), Span.of(self._file.filename), coding, frame.shape)
        if frame.dtype != np.uint8:  # depth, as 16-bit PNG
            check_size(frame.nbytes * shape[0], f"The video in {name}")
            return np.stack([*stills.frames(np.arange(shape[0]))])
        return Video(stills, np.arange(shape[0]))


def _stored(name: str, span: Span, numbers: np.ndarray) -> Iterator[bytes]:
    with optional("h5py").File(span.path, "r") as file:
        dataset = file[name]
        yield from (bytes(dataset[number]) for number in numbers.tolist())
