"""Where the frames of a `Video` lie, and how they are decoded."""

import dataclasses
import io
import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import IO, Any, Self

import numpy as np

from ..._archive import reading
from ._optional import optional

_WORTH_SEEKING = 250  # frames ahead; a seek goes back to a key frame, and codecs set those this far apart


class _Window(io.RawIOBase):
    """A part of a file, as a file."""

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file, self._start, self._end = file, start, start + size
        file.seek(start)

    def readable(self) -> bool:
        return True

    seekable = readable

    def read(self, size: int = -1) -> bytes:
        left = max(self._end - self._file.tell(), 0)
        return self._file.read(left if size < 0 else min(size, left))

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = (self._start, self._file.tell(), self._end)[whence]
        return self._file.seek(max(origin + offset, self._start)) - self._start


@dataclasses.dataclass(frozen=True)
class Span:
    """Bytes of a file, as it was when the episodes were loaded."""

    path: str
    start: int
    size: int
    stamp: tuple[int, int]

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> Self:
        """The whole file."""
        status = os.stat(path)
        return cls(os.path.abspath(path), 0, status.st_size, (status.st_size, status.st_mtime_ns))

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """For reading the file: errors name it, and another file in its place is refused."""
        with reading(self.path):
            if Span.of(self.path).stamp != self.stamp:
                raise ValueError("It has changed since its frames were listed. Load the episodes again.")
            yield

    @contextmanager
    def open(self) -> Iterator[Any]:
        with self.unchanged(), open(self.path, "rb") as file:
            yield _Window(file, self.start, self.size)


def _fitting(frame: np.ndarray, shape: tuple[int, ...], number: int) -> np.ndarray:
    if frame.shape != shape:
        raise ValueError(f"Its frame {number} has the shape {frame.shape}, but the first has {shape}.")
    return frame


@contextmanager
def _stream(span: Span) -> Iterator[tuple[Any, Any]]:
    av = optional("av")
    # With the container named, a file cannot pose as a playlist that leads to other files or to the network.
    with span.open() as file, av.open(file, format="mp4") as container:
        if not container.streams.video:
            raise ValueError("It holds no video.")
        yield container, container.streams.video[0]


@dataclasses.dataclass(frozen=True)
class Movie:
    """An MP4 file, whose frame n is shown at n / ``rate`` seconds."""

    span: Span
    rate: float
    shape: tuple[int, ...]

    @classmethod
    def of(cls, span: Span, rate: float) -> Self:
        """With the shape that the file declares."""
        with _stream(span) as (_, stream):
            return cls(span, rate, (stream.codec_context.height, stream.codec_context.width, 3))

    def _from(self, number: int, container: Any, stream: Any, margin: int = 0) -> Iterator[tuple[int, Any]]:
        """The numbered frames, from one that is no later than this."""
        origin, ticks = stream.start_time or 0, float(1 / (stream.time_base * self.rate))
        container.seek(origin + int(max(number - margin, 0) * ticks), stream=stream)
        numbered = ((round((frame.pts - origin) / ticks), frame) for frame in container.decode(stream))
        first = [*itertools.islice(numbered, 1)]
        # A key frame may be stored before frames that are shown earlier, and a seek to it then skips those.
        if margin < number and not (first and first[0][0] <= number):
            return self._from(number, container, stream, 2 * margin + 8)
        return itertools.chain(first, numbered)

    def frames(self, numbers: np.ndarray) -> Iterator[np.ndarray]:
        with _stream(self.span) as (container, stream):
            colours = optional("av").video.reformatter.VideoReformatter()  # it is slow to set up
            at, frame = -1, None
            for number in numbers.tolist():
                if frame is None or not at <= number <= at + _WORTH_SEEKING:
                    at, decoded = -1, self._from(number, container, stream)
                while at < number:
                    at, frame = next(decoded, (number, None))
                if frame is None:
                    raise ValueError(f"It ends before its frame {number}. Restore it from a copy.")
                if at > number + 1:
                    raise ValueError(f"It lacks the frame {number}, at {self.rate:g} frames a second.")
                yield _fitting(colours.reformat(frame, format="rgb24").to_ndarray(), self.shape, number)


def picture(data: bytes, coding: str) -> np.ndarray:
    """A JPEG or PNG file's pixels. The ``coding`` is "rgb", or "bgr" if OpenCV took red for blue."""
    from PIL import Image

    frame = np.array(Image.open(io.BytesIO(data), formats=("JPEG", "PNG")))
    return frame[..., ::-1] if coding == "bgr" and frame.shape[2:] == (3,) else frame


@dataclasses.dataclass(frozen=True, eq=False)
class Stills:
    """Frames that are stored one by one. ``fetch`` gives their bytes: pictures' files, or "raw" pixels."""

    fetch: Callable[[Span, np.ndarray], Any]
    span: Span
    coding: str
    shape: tuple[int, ...]

    def frames(self, numbers: np.ndarray) -> Iterator[np.ndarray]:
        with self.span.unchanged(), closing(self.fetch(self.span, numbers)) as stored:
            for number, data in zip(numbers.tolist(), stored, strict=True):
                if self.coding == "raw":
                    yield np.frombuffer(data, np.uint8).reshape(self.shape).copy()
                else:
                    yield _fitting(picture(data, self.coding), self.shape, number)
