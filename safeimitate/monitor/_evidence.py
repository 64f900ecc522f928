"""From the signals' readings to one running statistic.

Each *channel* is a moving average of one reading. It is measured against its own peaks in nominal
episodes: 0 at the usual peak, and 1 for each width of their upper tail beyond. The statistic is the
highest channel, so no signal can drown another, and the highest also names the cause.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safeimitate._compile import inlined, kernel

_FOLDS = 8


class Channels(NamedTuple):
    """One entry per channel. ``column`` is the observation column that it watches, or -1."""

    reading: np.ndarray
    signal: np.ndarray
    column: np.ndarray
    signed: np.ndarray  # whether falling is as suspect as rising
    smoothing: np.ndarray  # the rate of a first, short average, which keeps sensor noise out of the second
    rate: np.ndarray
    mean: np.ndarray
    usual: np.ndarray
    width: np.ndarray

    def where(self, kept: np.ndarray) -> "Channels":
        return Channels(*(field[kept] for field in self))


class Priors(NamedTuple):
    """Per channel: its least width, a factor on its height, and its family: one watch on all sensors."""

    least_width: np.ndarray
    weight: np.ndarray
    family: np.ndarray


@inlined
def accumulate(channels: Channels, readings: np.ndarray, levels: np.ndarray, heights: np.ndarray) -> None:
    """Move both of each channel's averages, (2, channels), towards its reading, and write its height."""
    n = len(heights)
    for c in range(n):
        heights[c] = readings[np.uint64(channels.reading[c])] - channels.mean[c]
    for c in range(n):
        levels[0, c] += channels.smoothing[c] * (heights[c] - levels[0, c])
    for c in range(n):
        levels[1, c] += channels.rate[c] * (levels[0, c] - levels[1, c])
    for c in range(n):
        level = abs(levels[1, c]) if channels.signed[c] else levels[1, c]
        heights[c] = (level - channels.usual[c]) / channels.width[c]


@kernel
def channel_peaks(channels: Channels, readings: np.ndarray) -> np.ndarray:
    """Each channel's greatest height over an episode's (steps, readings)."""
    levels, heights = np.zeros((2, len(channels.rate))), np.zeros(len(channels.rate))
    peaks = np.full(len(heights), -np.inf)
    for t in range(len(readings)):
        accumulate(channels, readings[t], levels, heights)
        for c in range(len(peaks)):
            peaks[c] = max(peaks[c], heights[c])
    return peaks


def _tail(peaks: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Where the top ``share`` of the peaks begins, and their mean excess beyond it."""
    usual = np.quantile(peaks, 1 - share, axis=0)
    return usual, np.maximum(peaks - usual, 0).mean(axis=0) / share


def _measure(peaks: np.ndarray, least_width: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    usual, width = _tail(peaks, 0.3)
    # A few peaks can agree by chance, so the fewer there are, the wider the least width.
    width = np.maximum(width, least_width + (0.1 + 1 / len(peaks)) * np.abs(usual))
    return usual, np.where(width > 0, width, 1.0)


def scaled(channels: Channels, priors: Priors, episodes: Sequence[np.ndarray]) -> Channels:
    """``channels`` measured against nominal episodes, each given as its (steps, readings) array."""
    mean = np.median([readings.mean(axis=0) for readings in episodes], axis=0)[channels.reading]
    raw = channels._replace(mean=mean, usual=np.zeros(len(mean)), width=np.ones(len(mean)))
    peaks = np.array([channel_peaks(raw, readings) for readings in episodes])
    usual, width = _measure(peaks, priors.least_width)
    if len(peaks) >= _FOLDS:
        # A family with many sensors, or heavy tails, reaches higher on unseen episodes. Measuring it again,
        # on heights from the other folds' scales, keeps it from raising the threshold for the rest.
        heights = np.empty_like(peaks)
        for fold in range(_FOLDS):
            own = np.arange(len(peaks)) % _FOLDS == fold
            other_usual, other_width = _measure(peaks[~own], priors.least_width)
            heights[own] = (peaks[own] - other_usual) / other_width
        for family in np.unique(priors.family):
            members = priors.family == family
            shift, stretch = _tail(heights[:, members].max(axis=1), 0.2)
            usual[members] += max(shift, 0.0) * width[members]
            width[members] *= max(stretch, 0.7)
    return raw._replace(usual=usual, width=width / priors.weight)
