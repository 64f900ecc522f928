"""The file of one live episode, which grows by a frame at each step, and is whole after each.

A frame is a kind, a length, the payload, and a CRC-32 of those. Kind 0 holds JSON: facts about the episode,
or a layout, which lists the fields of the frames of the next kind. Those hold the fields' bare bytes. A frame
with an observation is a new step, and any other adds to the step before it.
"""

import json
import math
import struct
import warnings
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._episode import ColumnInfos, Episode
from .._options import COLUMNS, CONTEXT, Options
from .._outcome import flag_kind

MAGIC, SUFFIX, VERSION = b"\x89SISTEPS", ".steps", 1
_HEAD, _CHECK = struct.Struct("<II"), struct.Struct("<I")
_FACTS = ("task", "seed", "terminated", "truncated", "failed", "halted")

Field = tuple[str, Any]
"""A role, such as ``"extras"``, and a name within it. The parts of an observation are numbered."""


def frame(kind: int, payload: bytes) -> bytes:
    """One frame."""
    body = _HEAD.pack(kind, len(payload)) + payload
    return body + _CHECK.pack(zlib.crc32(body))


def facts(**values: Any) -> bytes:
    """A frame of JSON."""
    return frame(0, json.dumps(values).encode())


def take_apart(observation: Any, parts: list[Any]) -> Any:
    """Add the observation's numbers to ``parts``, and return its structure, as JSON can hold it."""
    if isinstance(observation, Mapping):
        keys = [key for key, part in observation.items() if not isinstance(part, str)]
        # Numbered in an order that stays the same if a later step lists its keys in another.
        inner = {key: take_apart(observation[key], parts) for key in sorted(keys, key=str)}
        return {"dict": [[key if type(key) is int else str(key), inner[key]] for key in keys]}
    if isinstance(observation, tuple | str):
        return [take_apart(part, parts) for part in (() if isinstance(observation, str) else observation)]
    parts.append(observation)
    return len(parts) - 1


def _put_together(structure: Any, parts: dict[int, np.ndarray]) -> Any:
    if isinstance(structure, dict):
        return {key: _put_together(part, parts) for key, part in structure["dict"]}
    if isinstance(structure, list):
        return tuple(_put_together(part, parts) for part in structure)
    return parts[structure]


def read_journal(path: Path, options: Options) -> list[Episode]:
    """The episode as far as it was written; none if that is not even one step."""
    options.refuse("a recorded run", *COLUMNS, *CONTEXT)
    known, columns, rows = _columns(path)
    steps = rows - known.get("final", False)
    if steps < 1:
        return []
    seen = {name: _column(pieces, rows) for name, pieces in columns.pop("observation").items()}
    fields = {
        role: {name: _column(own, steps) for name, own in named.items()} for role, named in columns.items()
    }
    actions = proposed = fields.get("proposed", {}).get(None)
    if proposed is None:
        seen = {name: part[:steps] for name, part in seen.items()}
    elif "executed" in columns:
        pieces = [*columns["proposed"][None], *columns["executed"][None]]
        actions = _column(pieces, steps)
    infos = fields.get("infos", {})
    if "ended" not in known:  # a flag that is not set may yet have been
        latest = {
            name: values[-1:] if flag_kind(name) == "success" else values for name, values in infos.items()
        }
        infos = {name: values for name, values in infos.items() if np.abs(np.nan_to_num(latest[name])).any()}
    episode = Episode(
        _put_together(known["structure"], seen),
        actions,
        fields.get("reward", {}).get(None),
        proposed_actions=proposed if actions is not proposed or known.get("halted") else None,
        infos=ColumnInfos(infos, steps) if infos else None,
        extras=fields.get("extras"),
        **{name: known[name] for name in _FACTS if name in known},
    )
    return options.screened([episode])


def _frames(path: Path) -> Iterator[tuple[int, memoryview]]:
    data, at = memoryview(path.read_bytes()), len(MAGIC)
    while at + _HEAD.size <= len(data):
        kind, length = _HEAD.unpack_from(data, at)
        end = at + _HEAD.size + length
        if end + _CHECK.size > len(data):
            return  # the writer was stopped here, or is still at it
        if zlib.crc32(data[at:end]) != _CHECK.unpack_from(data, end)[0]:
            if np.frombuffer(data[end + _CHECK.size :], np.uint8).any():  # a power cut leaves zeros
                warnings.warn(f"{path} is damaged at byte {at:,}. Later steps are left out.", stacklevel=2)
            return
        yield kind, data[at + _HEAD.size : end]
        at = end + _CHECK.size


def _columns(path: Path) -> tuple[dict[str, Any], dict[str, dict[Any, list[Any]]], int]:
    """The facts; by role and name, pairs of row numbers and their values; and the number of observations."""
    known: dict[str, Any] = {}
    kinds: list[tuple[list[Any], bool, list[int], bytearray]] = []
    rows = 0
    for kind, payload in _frames(path):
        if kind:
            _, observes, numbers, values = kinds[kind - 1]
            rows += observes
            numbers.append(rows - 1)
            values += payload
            # An observation with nothing else after the end is the one that the last action led to.
            known["final"] = observes and "ended" in known
        elif "layout" in (said := json.loads(bytes(payload))):
            kinds.append((said["layout"], said["layout"][0][0] == "observation", [], bytearray()))
        elif said.get("version", VERSION) > VERSION:
            raise ValueError(f"It has the newer format version {said['version']}. Upgrade safeimitate.")
        else:
            known |= said
    columns: dict[str, dict[Any, list[Any]]] = {}
    for layout, _, numbers, values in kinds:
        table, start = np.frombuffer(values, np.uint8).reshape(len(numbers), -1 if numbers else 0), 0
        for role, name, dtype, shape in layout if numbers else ():
            if np.dtype(dtype).kind not in "biuf":
                raise ValueError(f"It is damaged: it has values of type {dtype}.")
            end = start + np.dtype(dtype).itemsize * math.prod(shape)
            piece = np.ascontiguousarray(table[:, start:end]).view(dtype).reshape(len(numbers), *shape)
            columns.setdefault(role, {}).setdefault(name, []).append((numbers, piece))
            start = end
    return known, columns, rows


def _column(pieces: list[tuple[list[int], np.ndarray]], rows: int) -> np.ndarray:
    """One array from the pieces, of which a later one decides, with NaN where there is none."""
    written = np.zeros(rows, bool)
    for numbers, _ in pieces:
        written[numbers] = True
    shape, dtypes = pieces[0][1].shape[1:], [piece.dtype for _, piece in pieces]
    column = np.empty((rows, *shape), np.result_type(*dtypes, *[] if written.all() else [np.float32]))
    if not written.all():
        column[~written] = np.nan
    for numbers, piece in pieces:
        if math.prod(piece.shape[1:]) == math.prod(shape):
            column[numbers] = piece.reshape(-1, *shape)
        else:  # such as a last chunk that is shorter: no reason to lose the whole folder
            column = column.astype(np.result_type(column, np.float32), copy=False)
            column[numbers] = np.nan
    return column
