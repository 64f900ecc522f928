"""Seeds for episodes that no monitor has learned from, whichever seed the user picks."""

import itertools
import secrets
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from safeimitate.conformal import check_count
from safeimitate.episodes import reset_seeds
from safeimitate.monitor import SafetyMonitor


def drawn(seed: int | None) -> int:
    """The seed itself, or a new one that JSON's numbers hold exactly."""
    return secrets.randbits(53) if seed is None else check_count("seed", seed)


def generator(purpose: str, seed: int) -> np.random.Generator:
    """Draws that are unrelated to those of any other purpose with the same seed."""
    return np.random.default_rng([zlib.crc32(purpose.encode()), seed])


def fresh_streams(purpose: str, seed: int, counts: Sequence[int], monitors: Iterable[Any]) -> list[int]:
    """A seed for each of several calls of `rollout`, of these sizes, so that no reset seed is used again.

    People calibrate with ``seed=1`` and then test with ``seed=1``, so each purpose has its own streams.
    """
    own = [monitor for monitor in monitors if isinstance(monitor, SafetyMonitor) and monitor.is_calibrated]
    used = {reset for monitor in own for reset in monitor.learned_from[:, 1].tolist()}
    candidates, streams = itertools.count(int(generator(purpose, seed).integers(2**40, 2**62))), []
    for count in counts:
        streams.append(next(stream for stream in candidates if used.isdisjoint(reset_seeds(stream, count))))
        used.update(reset_seeds(streams[-1], count))
    return streams
