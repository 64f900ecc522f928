"""Observations as rows of numbers, with a name for every sensor."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from safeimitate.spaces._cameras import Camera, View
from safeimitate.spaces._encoders import Encoder, as_encoder
from safeimitate.spaces._images import ImageEncoder
from safeimitate.spaces._numbers import CATEGORICAL, choices, numbers

Path = tuple[Any, ...]

MOST_COLUMNS = 10_000


def _is_text(space: spaces.Space) -> bool:
    """Gymnasium's ``Text``, and others' spaces of strings, such as MiniGrid's ``MissionSpace``."""
    return np.dtype(getattr(space, "dtype", None)).kind == "U"


def _without_text(space: spaces.Space) -> spaces.Space:
    """As episodes hold it: text is gone from a Dict, and an empty part keeps its place in a Tuple."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _without_text(part)) for key, part in space.items() if not _is_text(part)])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_without_text, space.spaces))
    return spaces.Tuple([]) if _is_text(space) else space


def leaves(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, spaces.Space]]:
    """The arrays that make up an observation, each with the keys that lead to it. Text is no sensor."""
    if isinstance(space, spaces.Dict):
        for key, part in space.spaces.items():
            yield from leaves(part, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space.spaces):
            yield from leaves(part, (*path, index))
    elif isinstance(space, (spaces.Box, *CATEGORICAL)):
        yield path, space
    elif not _is_text(space):
        raise ValueError(
            "Observations must be Box, Discrete, MultiDiscrete, MultiBinary or Text, "
            f"or a Dict or Tuple of these, got {space!r}."
        )


def check_observation_space(space: spaces.Space) -> None:
    """Refuse a space that has no numbers to read."""
    if not list(leaves(space)):
        raise ValueError(f"The observation space is empty of numbers: {space!r}.")


def layout(space: spaces.Space) -> dict[Path, tuple[int, ...]]:
    """The shape of each part. A single number has the same shape however it is boxed."""
    return {path: () if leaf.shape == (1,) else leaf.shape or () for path, leaf in leaves(space)}


def label(path: Path) -> str:
    return "/".join(map(str, path))


def _reach(observations: Any, path: Path) -> Any:
    for key in path:
        container = Mapping if isinstance(key, str) else (Mapping, Sequence)
        try:
            if not isinstance(observations, container):
                raise KeyError(key)
            observations = observations[key]
        except LookupError:
            raise ValueError(f"The observation lacks the part {label(path)!r} that its space has.") from None
    return observations


def part(observations: Any, path: Path, space: spaces.Space, batched: bool = True) -> np.ndarray:
    """The array at ``path``, checked against ``space``. A video stays in its file."""
    what = f"observation {label(path)}".rstrip()
    return numbers(_reach(observations, path), space.shape or (), what, batched, lazy=batched)


def _keyed_vectors(space: spaces.Space) -> list[tuple[Any, int, int]]:
    """Each part's key, first column and end, if the space is a Dict of nothing but vectors."""
    found, first = [], 0
    for key, leaf in space.spaces.items() if isinstance(space, spaces.Dict) else ():
        if not isinstance(leaf, spaces.Box) or len(leaf.shape) != 1:
            return []
        found.append((key, first, first := first + leaf.shape[0]))
    return found


class Sensors:
    """The columns of an observation. A discrete sensor takes one column per value, an image one per feature.

    ``names[i]`` names sensor i, and ``owners[c]`` is the sensor behind column c. After the sensors' columns
    come those that only the camera signal reads, from ``sensed`` on.
    """

    def __init__(
        self,
        space: spaces.Space,
        inferred: bool = False,
        encoders: Mapping[str, Encoder | View] | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        """``names`` are for every sensor, or for those that are no image."""
        self.space = space = _without_text(space)
        self.inferred = inferred
        self._leaves = list(leaves(space))
        parts = {label(path): leaf for path, leaf in self._leaves}
        self.views = {
            name: own if isinstance(own, View) else View(parts[name], as_encoder(own))
            for name, own in (encoders or {}).items()
        }
        self.encoders = {name: view.encoder for name, view in self.views.items()}
        self.names: list[str] = []
        widths: list[int] = []
        unencoded, starts = list[int](), {}
        for path, leaf in self._leaves:
            name, view = label(path), self.views.get(label(path))
            size = view.widths[0] if view else math.prod(leaf.shape or ())
            self._limit(sum(widths) + size)
            starts[name] = len(widths), sum(widths)
            if view and view.components:
                own, sizes = [name or "obs"], [size]
            else:
                keys = (
                    view.encoder.feature_names if view and type(view.encoder) is ImageEncoder else range(size)
                )
                single = name and size == 1 and not (view and view.camera)
                own = [name] if single else [f"{name or 'obs'}[{key}]" for key in keys]
                sizes = choices(leaf)[0].tolist() if self._one_hot(leaf) else [1] * size
            unencoded += range(len(widths), len(widths) + (0 if view else len(own)))
            self.names, widths = self.names + own, widths + sizes
        self.sensed = self._limit(sum(widths))
        self.owners = np.repeat(np.arange(len(widths)), widths)
        self.cameras = [self._camera(name, *starts[name]) for name in parts if self._is_camera(name)]
        self.size, self._firsts = len(self.owners), [first for _, first in starts.values()]
        for places in range(len(self.names)), unencoded:
            if names and len(names) == len(places):
                for place, name in zip(places, names, strict=True):
                    self.names[place] = str(name)
        self.plain = isinstance(space, spaces.Box) and not self.encoders
        self._vector = space.shape if self.plain and len(space.shape or ()) == 1 else None
        self._keyed = [] if self.encoders else _keyed_vectors(space)

    @staticmethod
    def _limit(columns: int) -> int:
        if not 0 < columns <= MOST_COLUMNS:
            raise ValueError(
                f"An observation must come to between 1 and {MOST_COLUMNS} numbers, got {columns}. "
                "Leave parts out, or give images two or three axes so that they go through the encoder."
            )
        return columns

    @staticmethod
    def _one_hot(space: spaces.Space) -> bool:
        return isinstance(space, spaces.Discrete | spaces.MultiDiscrete)

    def _is_camera(self, name: str) -> bool:
        return name in self.views and self.views[name].camera

    def _camera(self, name: str, sensor: int, first: int) -> Camera:
        """Add a camera's own columns. If each of its features is a sensor, it becomes one more."""
        view = self.views[name]
        if not view.components:
            sensor, self.names = len(self.names), [*self.names, name or "obs"]
        camera = view.placed(name, sensor, first, len(self.owners))
        self.owners = np.append(self.owners, np.full(view.widths[1], sensor))
        return camera

    def _columns(self, space: spaces.Space, values: np.ndarray) -> np.ndarray:
        values = values.reshape(len(values), math.prod(values.shape[1:]))
        if not self._one_hot(space):
            return values
        blocks = []
        for column, count, first in zip(values.T, *choices(space), strict=True):
            block = (column[:, None] == first + np.arange(count)).astype(float)
            # A reading that the space rules out is a broken sensor; one beyond inferred bounds is only novel.
            block[~np.isfinite(column) if self.inferred else ~block.any(axis=1)] = np.nan
            blocks.append(block)
        return np.concatenate(blocks, axis=1)

    def encode(self, observations: Any, batched: bool = True) -> np.ndarray:
        """(rows, size) float64 from a batch of observations, or from one."""
        blocks, later = [], []
        for path, leaf in self._leaves:
            values = part(observations, path, leaf, batched)
            if view := self.views.get(label(path)):
                columns = view.columns(values)
                blocks.append(columns[:, : view.widths[0]])
                later.append(columns[:, view.widths[0] :])
            else:
                blocks.append(self._columns(leaf, values))
        return np.ascontiguousarray(np.concatenate(blocks + later, axis=1, dtype=float))

    def column(self, observations: Any, column: int) -> np.ndarray:
        """One sensor's column of `encode`, with no other part encoded."""
        for (path, leaf), first in reversed([*zip(self._leaves, self._firsts, strict=True)]):
            if first <= column:
                view, values = self.views.get(label(path)), part(observations, path, leaf)
                block = view.columns(values) if view else self._columns(leaf, values)
                return block[:, column - first] * 1.0
        raise IndexError(column)

    def write(self, observation: Any, row: np.ndarray) -> None:
        """`encode` one observation into ``row``; a plain vector skips the general checks."""
        if (
            type(observation) is np.ndarray
            and observation.shape == self._vector
            and observation.dtype.kind == "f"
        ):
            row[...] = observation
        elif not self._write_keyed(observation, row):
            row[...] = self.encode(observation, batched=False)[0]

    def _write_keyed(self, observations: Any, rows: np.ndarray) -> bool:
        """The short way for a dict of float vectors, or of batches of them; whether it applied."""
        if not self._keyed or not isinstance(observations, dict):
            return False
        for key, first, end in self._keyed:
            values, shape = observations.get(key), (*rows.shape[:-1], end - first)
            if type(values) is not np.ndarray or values.shape != shape or values.dtype.kind != "f":
                return False
        for key, first, end in self._keyed:
            rows[..., first:end] = observations[key]
        return True

    def rows(self, observations: Any) -> np.ndarray:
        """As `encode`, but a batch of plain vectors is not copied, and keeps its precision."""
        plain = type(observations) is np.ndarray and observations.dtype.kind == "f"
        return observations if plain and observations.shape[1:] == self._vector else self.encode(observations)

    def write_batch(self, observations: Any, rows: np.ndarray) -> None:
        """`write` one observation per row."""
        if self._keyed and self._write_keyed(observations, rows):
            return
        encoded = self.rows(observations)
        if len(encoded) != len(rows):
            raise ValueError(f"Expected {len(rows)} observations, one per environment, got {len(encoded)}.")
        rows[...] = encoded

    def parts(self, observations: Any) -> list[np.ndarray]:
        """The arrays that make up a batch of observations."""
        return [np.asarray(part(observations, path, leaf)) for path, leaf in self._leaves]

    def assemble(self, parts: Sequence[Any]) -> Any:
        """The inverse of `parts`."""
        remaining = iter(parts)

        def build(space: spaces.Space) -> Any:
            if isinstance(space, spaces.Dict):
                return {key: build(inner) for key, inner in space.spaces.items()}
            return tuple(map(build, space.spaces)) if isinstance(space, spaces.Tuple) else next(remaining)

        return build(self.space)

    def is_batch(self, observations: Any) -> bool:
        """Whether ``observations`` has a leading batch axis."""
        path, leaf = self._leaves[0]
        return np.ndim(_reach(observations, path)) > len(leaf.shape or ())

    def indices(self, chosen: Sequence[str | int]) -> list[int]:
        """The sensors that ``chosen`` names: by index, by name, or all under one key."""
        found: list[int] = []
        for wanted in chosen:
            matches = [
                index
                for index, name in enumerate(self.names)
                if wanted in (index, name) or name.startswith((f"{wanted}[", f"{wanted}/"))
            ]
            if not matches:
                raise ValueError(f"There is no sensor {wanted!r}. The sensors are {', '.join(self.names)}.")
            found += matches
        for camera in (camera for camera in self.cameras if camera.sensor in found):
            found += sorted({*self.owners[camera.features].tolist()} - {*found})
        return found

    def columns(self, ignore: Sequence[str | int] = ()) -> np.ndarray:
        """The columns of all sensors but these, without those that only the camera signal reads."""
        return np.flatnonzero(~np.isin(self.owners[: self.sensed], self.indices(ignore)))

    def frames(self, observations: Any, batched: bool = True) -> list[Any]:
        """The images of each of the `cameras`, with time first."""
        return [part(observations, *own, batched) for own in self._leaves if self._is_camera(label(own[0]))]
