"""The cameras of a LeRobot dataset: videos beside its tables, or pictures within them."""

import functools
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..._archive import reading
from .._video import Video
from ._arrow import parquet_cells, read_parquet
from ._frames import Movie, Span, Stills, picture
from ._optional import optional


class Cameras:
    """Finds each episode's frames. A camera that cannot be read is left out, unless it is needed.

    Attributes:
        names: The features that are read.
    """

    def __init__(self, folder: Path, info: dict[str, Any], files: list[Path]) -> None:
        self._folder, self._info, self._files = folder, info, files
        self.names: list[str] = []
        self._needed: set[str] = set()
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._lost: dict[str, Exception] = {}

    def add(self, name: str, needed: bool) -> None:
        """A dataset that was fetched without its videos has no camera, and that needs no warning."""
        if needed:
            self._needed.add(name)
        with self._sparing(name):
            if self._is_movie(name):
                folder = str(self._info.get("video_path") or "videos").partition("/")[0]
                if not (needed or "{" in folder or (self._folder / folder).exists()):
                    return
                optional("av")
            else:
                with reading(self._files[0]):
                    cell = next(parquet_cells(f"{name}.bytes", Span.of(self._files[0]), np.zeros(1, int)))
                    if (first := picture(cell, "rgb")).dtype != np.uint8:
                        raise ValueError(f"Its pictures hold {first.dtype}, and only bytes are read.")
                self._shapes[name] = first.shape
            self.names.append(name)

    @contextmanager
    def _sparing(self, name: str) -> Iterator[None]:
        try:
            yield
        except (ImportError, ValueError) as error:
            if name in self._needed:
                raise
            self._lost[name] = error
            self.names = [own for own in self.names if own != name]

    def _is_movie(self, name: str) -> bool:
        return self._info["features"][name]["dtype"] == "video"

    @functools.cached_property
    def _listed(self) -> dict[int, dict[str, Any]]:
        """In v3, where a file holds many episodes: by episode, its files and its times within them."""
        rows = []
        for file in sorted((self._folder / "meta" / "episodes").rglob("[!.]*.parquet")):
            with reading(file):
                table = read_parquet(file).table
                wanted = [name for name in table.column_names if name.startswith("videos/")]
                rows += table.select(["episode_index", *wanted]).to_pylist()
        return {row["episode_index"]: row for row in rows}

    def _movie(self, name: str, episode: int, frames: np.ndarray) -> Video:
        with reading(self._folder / "meta"):
            rate, chunk = float(self._info["fps"]), episode // self._info.get("chunks_size", 1000)
            fields = {"video_key": name, "episode_index": episode, "episode_chunk": chunk}
            if self._listed:
                own = self._listed[episode]
                fields |= {key: own[f"videos/{name}/{key}"] for key in ("chunk_index", "file_index")}
                frames = frames + round(own[f"videos/{name}/from_timestamp"] * rate)
            relative = os.path.normpath(self._info["video_path"].format(**fields))
            if os.path.isabs(relative) or relative.startswith(os.pardir):
                raise ValueError(f"It places a video outside the dataset, at {relative}.")
        with reading(self._folder / relative):
            span = Span.of(self._folder / relative)
        if name not in self._shapes:
            self._shapes[name] = Movie.of(span, rate).shape
        return Video(Movie(span, rate, self._shapes[name]), frames)

    def videos(self, file: Path, rows: np.ndarray, counters: dict[str, np.ndarray]) -> dict[str, Video]:
        """Those of the episode in these ``rows`` of a table, whose ``counters`` are its index columns."""
        found = {}
        for name in self.names:
            with self._sparing(name):
                if not self._is_movie(name):
                    fetch = functools.partial(parquet_cells, f"{name}.bytes")
                    found[name] = Video(Stills(fetch, Span.of(file), "rgb", self._shapes[name]), rows)
                elif {"episode_index", "frame_index"} <= counters.keys():
                    episode = int(counters["episode_index"][rows[0]])
                    found[name] = self._movie(name, episode, counters["frame_index"][rows])
                else:
                    raise ValueError("Videos need the columns episode_index and frame_index.")
        return found

    def warn(self) -> None:
        """Say which cameras were left out, and why."""
        for name, error in self._lost.items():
            warnings.warn(
                f"The camera {name!r} is left out. {error} To read only the sensors without this warning, "
                "name them with observation_columns.",
                stacklevel=2,
            )
