"""From the signals' readings to one running statistic.

Each *channel* is a moving average of one reading. It is measured against its own peaks in nominal
episodes: 0 at the usual peak, and 1 for each width of their upper tail beyond. The statistic is the
highest channel, so no signal can drown another, and the highest also names the cause.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safeimitate._compile import inlined, kernel


class Channels(NamedTuple):
    """One entry per channel. ``column`` is the observation column that it watches, or -1."""

    reading: np.ndarray
    rate: np.ndarray
    signed: np.ndarray  # whether falling is as suspect as rising
    signal: np.ndarray
    column: np.ndarray
    mean: np.ndarray
    usual: np.ndarray
    width: np.ndarray


@inlined
def accumulate(channels: Channels, readings: np.ndarray, levels: np.ndarray, heights: np.ndarray) -> None:
    """Move each channel's level towards its reading, and write its height."""
    for c in range(len(levels)):
        levels[c] += channels.rate[c] * (
            readings[np.uint64(channels.reading[c])] - channels.mean[c] - levels[c]
        )
        level = abs(levels[c]) if channels.signed[c] else levels[c]
        heights[c] = (level - channels.usual[c]) / channels.width[c]


@kernel
def _peaks(channels: Channels, readings: np.ndarray) -> np.ndarray:
    levels, heights = np.zeros(len(channels.rate)), np.zeros(len(channels.rate))
    peaks = np.full(len(levels), -np.inf)
    for t in range(len(readings)):
        accumulate(channels, readings[t], levels, heights)
        for c in range(len(peaks)):
            peaks[c] = max(peaks[c], heights[c])
    return peaks


def scaled(channels: Channels, least_width: np.ndarray, episodes: Sequence[np.ndarray]) -> Channels:
    """``channels`` measured against nominal episodes, each given as its (steps, readings) array."""
    mean = np.median([readings.mean(axis=0) for readings in episodes], axis=0)[channels.reading]
    raw = channels._replace(mean=mean, usual=np.zeros(len(mean)), width=np.ones(len(mean)))
    peaks = np.array([_peaks(raw, readings) for readings in episodes])
    usual = np.quantile(peaks, 0.7, axis=0)
    tail = np.maximum(peaks - usual, 0).mean(axis=0) / 0.3
    width = np.maximum(tail, least_width + (0.1 + 1 / len(peaks)) * np.abs(usual))
    return raw._replace(usual=usual, width=np.where(width > 0, width, 1.0))
