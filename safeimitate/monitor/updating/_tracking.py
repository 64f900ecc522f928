"""How the channels' alarm levels follow slow drift, and stand still at a sudden change.

All is in *reaches*: a channel's peak in an episode is 0 at its offset, and 1 at the alarm level that
`calibrate` gave it. Its present alarm level is its *growth*, which is never under 1. So the monitor alarms
only where the first calibration would, whatever it has been given.
"""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from safeimitate.storage import TINY, expect, require

REMEMBERED = 4096  # fingerprints
_WINDOW, _PLACE = 100, 2  # a level follows the second highest peak in the window, which no one episode sets
_FIRST_MARGIN, _LEAST_MARGIN, _MOST_MARGIN = 1.7, 1.1, 2.0
_STEP, _AIM = 0.06, 0.5  # of the margin's logarithm at an alarm; and of alpha, which leaves room for lag
_LONGEST_LAG = 50  # episodes between two updates, for which the margin makes up
# Drift moves the median of the latest peaks, and a fault that comes and goes does not. So that caps a level.
_LATEST, _ROOM, _LEAD = 20, 1.6, 1.7
_GROSS, _HUGE = 1.5, 1e30  # alarm levels
_RECENT, _CHANCE = 8, 1e-3  # so many alarms among the recent episodes as chance seldom gives are a change
_JUMP = 0.6  # alarm levels, by which a channel's usual peak rises at once if that change is sudden
_BEFORE, _USUAL = 10, 0.5  # the episodes that it rises from; and its reach, until there are any

GROSS, SUDDEN = "alarmed far above the level, as a fault does", "came with a sudden, lasting change"


class Tracking(NamedTuple):
    """The last axis of the first five is the channels: with cross-fitting, each fold's in turn.

    Attributes:
        offset, width: The scales that `calibrate` left.
        window: The reaches of the latest episodes that were taken in.
        waiting: Those of later ones, which may yet prove to be the start of a fault.
        recent: Those of the latest episodes, whatever became of them.
        errors: For each that waits, whether the monitor as it was deployed alarmed.
        alarms: Whether each recent one alarmed.
        margin: By which the alarm levels lead the window's peaks.
        holding: Whether a sudden change is going on.
    """

    offset: np.ndarray
    width: np.ndarray
    window: np.ndarray
    waiting: np.ndarray
    recent: np.ndarray
    errors: np.ndarray
    alarms: np.ndarray
    margin: float
    holding: bool

    @classmethod
    def of(cls, offset: np.ndarray, width: np.ndarray) -> "Tracking":
        no_rows, none = np.zeros((0, offset.shape[1]), np.float32), np.zeros(0, bool)
        return cls(offset, width, no_rows, no_rows, no_rows, none, none, _FIRST_MARGIN, False)

    def where(self, kept: np.ndarray) -> "Tracking":
        """With just these channels."""
        return self._replace(**{name: getattr(self, name)[..., kept].copy() for name in self._fields[:5]})

    def checked(self, offset: np.ndarray, width: np.ndarray) -> "Tracking":
        """As read from a file, beside the present scales."""
        what = "the record of updates"
        expect(what, float, offset.shape, self.offset)
        expect(what, float, width.shape, self.width, low=TINY)
        for rows, most in (self.window, _WINDOW), (self.waiting, _RECENT), (self.recent, _RECENT):
            expect(what, np.float32, (min(rows.size // offset.shape[1], most), offset.shape[1]), rows, low=0)
        expect(what, bool, (len(self.waiting),), self.errors)
        expect(what, bool, (len(self.recent),), self.alarms)
        require(_LEAST_MARGIN <= self.margin <= _MOST_MARGIN, what)
        return self


def _too_many(alpha: float) -> int:
    from scipy.special import bdtrc

    return next((k + 1 for k in range(2, _RECENT) if bdtrc(k, _RECENT, alpha) < _CHANCE), _RECENT)


class Tracker:
    """One update. ``folds`` holds the first channel of each fold, and only those ``movable`` grow.

    An alarm in a channel that watches for ``jumps`` is an event, not drift, and so sets no level.

    Attributes:
        taken, alarmed: How many episodes it has taken in, and how many of those had alarmed.
        left_out: How many it has not, by reason.
    """

    def __init__(
        self, tracking: Tracking, alpha: float, folds: np.ndarray, movable: Any = True, jumps: Any = False
    ) -> None:
        self._movable, self._jumps = movable, jumps
        self._first, self._alpha, self._too_many, self._folds = tracking, alpha, _too_many(alpha), folds
        self._window, self._recent, self._alarms = tracking.window, tracking.recent, tracking.alarms.tolist()
        self._waiting = list(zip(tracking.waiting, tracking.errors.tolist(), strict=True))
        self._margin, self._holding = tracking.margin, tracking.holding
        self._measure()
        self._deployed, self._lag = self._level, 0
        self.taken, self.alarmed, self.left_out = 0, 0, Counter[str]()

    def _measure(self) -> None:
        padded = np.pad(self._window, [(_PLACE, 0), (0, 0)])
        usual = np.median(self._window[-_LATEST:], axis=0) if len(self._window) else padded[0]
        self._level = np.array([np.partition(padded, -_PLACE, axis=0)[-_PLACE], usual], float)

    def _growth(self, level: np.ndarray) -> np.ndarray:
        high, usual = level
        return np.where(self._movable, np.clip(self._margin * high, 1.0, _ROOM + _LEAD * usual), 1.0)

    @property
    def growth(self) -> np.ndarray:
        return self._growth(self._level)

    def _score(self, reaches: np.ndarray, level: np.ndarray) -> float:
        """Over 1 for an alarm. With cross-fitting, most folds must agree."""
        highest = np.maximum.reduceat(reaches / self._growth(level), self._folds)
        return float(np.median(highest))

    def _admit(self, count: int) -> None:
        for reaches, error in self._waiting[:count]:
            self._window = np.concatenate([self._window[1 - _WINDOW :], reaches[None]])
            # Quantile tracking: Angelopoulos, Candès and Tibshirani (2023).
            margin = self._margin * np.exp(_STEP * (error - _AIM * self._alpha))
            self._margin = float(np.clip(margin, _LEAST_MARGIN, _MOST_MARGIN))
            self.taken, self.alarmed = self.taken + 1, self.alarmed + error
        del self._waiting[:count]
        self._measure()

    def _is_sudden(self, cut_short: bool) -> bool:
        """Whether too many recent episodes alarm, after a jump. Drift that outruns the levels makes none."""
        if sum(self._alarms) < self._too_many - 2 * self._holding:
            return False
        if cut_short and sum(self._alarms) >= _RECENT - 1 - 2 * self._holding:  # then no jump can show
            return True
        before = np.median(self._window[-_BEFORE:], axis=0) if len(self._window) > _PLACE else _USUAL
        jumps = (np.quantile(self._recent, 0.5, axis=0, method="lower") - before) / self.growth
        return bool(jumps.max() > _JUMP * (1 - self._holding / 4))

    def offer(self, reaches: np.ndarray, cut_short: bool = False) -> bool:
        """Judge the next episode, and say whether it was quiet and is kept.

        If it was ``cut_short`` at an alarm, its peaks do not tell a fault from noise, and so set no level.
        """
        if (lag := self._lag + 1) > _LONGEST_LAG:
            self._deployed, lag = self._level, 1
        self._lag, score = lag, self._score(reaches, self._level)
        self._alarms = [*self._alarms, score > 1][-_RECENT:]
        reaches = reaches.clip(0, _HUGE).astype(np.float32)
        self._recent = np.concatenate([self._recent[1 - _RECENT :], reaches[None]])
        self._holding = self._is_sudden(cut_short)
        if self._holding:
            self.left_out[SUDDEN] += 1 + len(self._waiting)
            self._waiting = []
        elif score > _GROSS:
            self.left_out[GROSS] += 1
        else:
            error = self._score(reaches, self._deployed) > 1
            ignored = score > 1 and (cut_short | (self._jumps & (reaches > self.growth)))
            self._waiting.append((np.where(ignored, np.float32(0), reaches), error))
            if score <= 1:  # so those before it began no lasting fault
                self._admit(len(self._waiting) - 1)
            elif len(self._waiting) > _RECENT:
                self._admit(_RECENT // 2 + 1)
        return score <= 1 and not self._holding

    def result(self) -> Tracking:
        waiting = np.array([reaches for reaches, _ in self._waiting], np.float32)
        return self._first._replace(
            window=self._window,
            waiting=waiting.reshape(-1, self._window.shape[1]),
            recent=self._recent,
            errors=np.array([error for _, error in self._waiting], bool),
            alarms=np.array(self._alarms, bool),
            margin=self._margin,
            holding=self._holding,
        )
