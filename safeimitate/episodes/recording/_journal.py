"""Recording live episodes to a folder, a file each, in a way that survives a crash."""

import os
import re
import secrets
import threading
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...policies import from_torch, numeric
from .._outcome import flag_kind, flag_values
from .._task import as_task
from ..formats._journal import MAGIC, SUFFIX, VERSION, Field, facts, frame, take_apart

LARGEST_FILE = 2**30
"""The bytes after which an endless run goes on in a new file, so that each can be read, or deleted."""

_NAME = re.compile(rf"episode_(\d+)_\w+{re.escape(SUFFIX)}")
_APPEND = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)


class _Clock:
    """Nanoseconds that only rise, also past the names in a folder: a robot's clock may start in 1970."""

    def __init__(self) -> None:
        self._last, self._lock = 0, threading.Lock()

    def tick(self, after: int) -> int:
        with self._lock:
            self._last = max(time.time_ns(), self._last + 1, after + 1)
            return self._last


_CLOCK = _Clock()


class Journal:
    """Writes one slot's episodes as they happen. Any number of journals and processes may share a folder.

    Each step goes to the operating system at once, and nothing stays in memory or open. A failure to write
    must not stop the machine that is being guarded, so it gives a warning, and costs the rest of the episode.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if not isinstance(folder, str | os.PathLike):
            raise ValueError(f"To record, you must name a folder; got {folder!r}.")
        self.folder = Path(folder).expanduser().absolute()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            found = (_NAME.fullmatch(name) for name in os.listdir(self.folder))
            self._newest = max((int(match[1]) for match in found if match), default=0)
        except OSError as error:
            raise ValueError(f"Cannot record to {folder}: {error.strerror}. Give a folder.") from error
        if not os.access(self.folder, os.W_OK):
            raise ValueError(f"Cannot record to {folder}: it is read-only.")
        self._path: str | None = None
        self._about: dict[str, Any] = {}
        self._kinds: dict[tuple[Any, ...], int] = {}
        self._size, self._broken = 0, False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_path": None}  # a copy must not write into this one's file

    def begin(self, task: Any = None, seed: int | None = None) -> None:
        """The next step is an episode's first. This ends any that is under way."""
        self.end()
        self._about = {"task": as_task(task), "seed": None if seed is None else int(seed)}

    def set_task(self, task: Any) -> None:
        """Give the episode another task."""
        self._about = {**self._about, "task": as_task(task)}
        if self._path is not None:
            self._append(facts(**self._about))

    def step(
        self,
        observation: Any,
        proposed: Any,
        extras: Mapping[str, Any] | None = None,
        *,
        executed: Any = None,
        reward: Any = None,
        info: Mapping[str, Any] | None = None,
    ) -> None:
        """Write one step. ``executed`` is None if ``proposed`` ran. Of ``info``, only outcomes are kept."""
        if self._broken:
            return
        fields, structure = _observed(observation)
        for role, value in ("proposed", proposed), ("executed", executed), ("reward", reward):
            if value is not None:
                fields[role, None] = value
        if extras:
            fields |= {("extras", name): value for name, value in numeric(extras).items()}
        if info:
            fields |= _flags(info)
        if self._path is not None and self._size < LARGEST_FILE and self._append(self._frames(fields)):
            return
        if not self._broken:  # the first step; or the file is full, or has been moved away
            self._path = os.path.join(
                self.folder, f"episode_{_CLOCK.tick(self._newest):019d}_{secrets.token_hex(4)}{SUFFIX}"
            )
            self._kinds, self._size = {}, 0
            start = MAGIC + facts(version=VERSION, structure=structure, **self._about)
            self._append(start + self._frames(fields), os.O_CREAT | os.O_EXCL)

    def executed(self, action: Any) -> None:
        """Say that another action ran at the last step."""
        if self._path is not None:
            self._append(self._frames({("executed", None): action}))

    def end(self, observation: Any = None, **ending: bool | None) -> None:
        """End the episode, with its last observation and `Episode`'s flags, such as ``failed``, if known."""
        if self._path is not None:
            said = facts(
                ended=True, **{name: bool(flag) for name, flag in ending.items() if flag is not None}
            )
            self._append(said + (b"" if observation is None else self._frames(_observed(observation)[0])))
        self._path, self._broken = None, False

    def _frames(self, fields: dict[Field, Any]) -> bytes:
        layout, values = [], []
        for field, value in fields.items():
            array = value if type(value) is np.ndarray else np.asarray(from_torch(value))
            array = array if array.dtype.kind in "biuf" else array.astype(float)
            layout.append((field, array.dtype, array.shape))
            values.append(array.tobytes())
        declared, kind = b"", self._kinds.get(key := tuple(layout))
        if kind is None:
            declared = facts(layout=[(*field, dtype.str, shape) for field, dtype, shape in layout])
            kind = self._kinds[key] = len(self._kinds) + 1
        return declared + frame(kind, b"".join(values))

    def _append(self, data: bytes, creating: int = 0) -> bool:
        self._size += len(data)
        try:
            descriptor = os.open(self._path or "", _APPEND | creating, 0o666)
            try:
                while data:  # a nearly full disk takes a part, and refuses the rest
                    data = data[os.write(descriptor, data) :]
            finally:
                os.close(descriptor)
        except OSError as error:
            self._path = None
            if creating or not isinstance(error, FileNotFoundError):
                self._broken = True
                warnings.warn(
                    f"Cannot record to {self.folder}: {error.strerror}. The rest of this episode is lost.",
                    RuntimeWarning,
                    stacklevel=2,
                )
        return self._path is not None


def _observed(observation: Any) -> tuple[dict[Field, Any], Any]:
    if type(observation) is np.ndarray:
        return {("observation", 0): observation}, 0
    parts: list[Any] = []
    structure = take_apart(observation, parts)
    return {("observation", number): part for number, part in enumerate(parts)}, structure


def _flags(info: Mapping[str, Any]) -> dict[Field, Any]:
    """The outcomes in an info, as numbers. One in words counts as ``is_success`` does."""
    flags: dict[Field, Any] = {}
    for key, value in info.items():
        if (kind := flag_kind(key)) == "outcome":
            flags["infos", "is_success"] = flag_values(key, [value])[0]
        elif kind:
            plain = isinstance(value, bool | np.bool_)
            flags["infos", str(key)] = float(value) if plain else flag_values(key, [value])[0]
    return flags
