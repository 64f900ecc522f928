"""A monitor from any score per step, by the conformal rank of each episode's peak."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from safeimitate.conformal import alarm_level, allowed_exceedances, p_values
from safeimitate.episodes import Episode, as_episodes
from safeimitate.monitor import Trace, usable


def peak_threshold(peaks: ArrayLike, alpha: float) -> float:
    """What a further nominal peak exceeds with a chance of at most ``alpha``; infinite if they are too few.

    >>> peak_threshold(range(19), 0.1), peak_threshold(range(8), 0.1)
    (17.0, inf)
    """
    ordered = np.sort(peaks)
    allowed = allowed_exceedances(len(ordered), alpha)
    return float(ordered[-allowed]) if allowed else np.inf


class _Ranks(NamedTuple):
    peaks: np.ndarray  # ascending
    level: float  # the p-value at or below which to alarm
    alpha: float
    confidence: float | None


class RankedScore:
    """Alarms once a score exceeds the peaks of nearly all nominal episodes.

    Args:
        statistic: Gives one number per step of an episode, from that step and earlier ones. Higher is
            stranger, and NaN counts as infinity. It must not have learned from the calibration episodes.
        name: The ``cause`` of its alarms.

    >>> nominal = [Episode(np.full((3, 1), float(height))) for height in range(19)]
    >>> monitor = RankedScore(lambda episode: episode.observations[:, 0]).calibrate(nominal, alpha=0.1)
    >>> monitor.threshold, monitor.score(Episode([[17.0], [17.5], [0.0]])).alarm
    (17.0, array([False,  True,  True]))
    """

    def __init__(self, statistic: Callable[[Episode], ArrayLike], name: str = "score") -> None:
        if not callable(statistic):
            raise ValueError(f"statistic must be a function of an episode, got a {type(statistic).__name__}.")
        self._statistic, self.name = statistic, name
        self._ranks: _Ranks | None = None

    def statistic(self, episode: Episode) -> np.ndarray:
        """The plain score of each step."""
        values = np.fmin(np.asarray(self._statistic(episode), float), np.inf)
        if values.shape != (len(episode),):
            raise ValueError(
                f"{self.name!r} must give one number for each of {len(episode)} steps, got {values.shape}."
            )
        return values

    def calibrate(self, episodes: Any, alpha: float = 0.05, *, confidence: float | None = None) -> Self:
        """Set the threshold from fault-free episodes of the guarded policy, as `SafetyMonitor` does."""
        ranked = nominal(as_episodes(episodes))
        level = alarm_level(len(ranked), alpha, confidence, what="calibration episodes that did not fail")
        peaks = np.sort([self.statistic(episode).max() for episode in ranked])
        self._ranks = _Ranks(peaks, level, alpha, confidence)
        return self

    @property
    def is_calibrated(self) -> bool:
        """Whether it has a threshold, and so can give verdicts."""
        return self._ranks is not None

    @property
    def _calibrated(self) -> _Ranks:
        if self._ranks is None:
            raise ValueError(f"{self.name!r} is not calibrated. Call its calibrate(episodes) first.")
        return self._ranks

    @property
    def guaranteed(self) -> tuple[float, float | None]:
        """The ``alpha`` and the ``confidence`` of its calibration."""
        return self._calibrated.alpha, self._calibrated.confidence

    @property
    def nominal_peaks(self) -> np.ndarray:
        """The peak in each ranked episode, in ascending order."""
        return self._calibrated.peaks.copy()

    @property
    def threshold(self) -> float:
        """The statistic above which the alarm comes."""
        return peak_threshold(self._calibrated.peaks, self._calibrated.level)

    def at_level(self, level: float) -> Self:
        """A copy that alarms when ``p_value <= level``, which is then its false-alarm rate."""
        peaks, twin = self._calibrated.peaks, copy.copy(self)
        twin._ranks = _Ranks(peaks, alarm_level(len(peaks), level, what="ranked episodes"), level, None)
        return twin

    def score(self, episode: Episode) -> Trace:
        """The verdict at each step of ``episode``."""
        (peaks, level, *_), statistic = self._calibrated, self.statistic(episode)
        p_value = p_values(peaks, np.maximum.accumulate(statistic))
        alarm, own = p_value <= level, {self.name: statistic}
        cause = self.name if alarm[-1] else None
        return Trace(alarm, p_value, statistic, own, own, self.threshold, cause, None, None)

    def __deepcopy__(self, memo: dict) -> Self:
        return copy.copy(self)  # what fit and calibrate leave is replaced, never changed

    def __repr__(self) -> str:
        state = "not calibrated" if self._ranks is None else f"alpha={self._ranks.alpha:g}"
        return f"{type(self).__name__}({self.name!r}, {state})"


def nominal(episodes: Sequence[Episode]) -> list[Episode]:
    """Those that did not fail."""
    return [episodes[index] for index in usable(episodes)]
