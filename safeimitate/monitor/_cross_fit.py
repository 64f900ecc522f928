"""Cross-fitted calibration (CV+): every episode both trains and calibrates, at the price of a weaker bound.

Each fold's episodes are scored by a judge fitted on the other folds. A new episode is scored by every
judge, and its p-value counts the calibration episodes that reach its score under their own judge.
"""

import dataclasses
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

from safeimitate.conformal import alarm_level
from safeimitate.episodes import Episode
from safeimitate.monitor._calibration import Calibrated, describe, usable
from safeimitate.monitor._columns import align_all, first_columns
from safeimitate.monitor._encoded import Encoded
from safeimitate.monitor._fitting import Fitted, fit
from safeimitate.monitor._judge import Desk, Judge
from safeimitate.monitor._model import Alarm
from safeimitate.monitor._provenance import check_fresh, fingerprint
from safeimitate.monitor._settings import Settings

Outputs = Mapping[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Panel(Judge):
    """Several judges that give one verdict. Its own ``model`` is the first's, with all their peaks."""

    folds: tuple[Judge, ...] = ()

    @classmethod
    def of(cls, folds: Sequence[Judge], level: float) -> "Panel":
        peaks = np.sort(np.concatenate([fold.model.alarm.peaks for fold in folds]))
        allowed = round(level * (len(peaks) + 1)) - 1
        # When the panel alarms, some fold has at most its share of the allowed count. It names the cause.
        sizes = [len(fold.model.alarm.peaks) for fold in folds]
        levels = [(1 + allowed * size // len(peaks)) / (size + 1) for size in sizes]
        folds = [fold.at_level(own) for fold, own in zip(folds, levels, strict=True)]
        return cls(**vars(folds[0].replace(alarm=Alarm(peaks, level, 0))), folds=tuple(folds))

    def at_level(self, level: float) -> "Panel":
        return Panel.of(self.folds, level)

    @property
    def threshold(self) -> float:
        return float(np.mean([fold.threshold for fold in self.folds]))

    def desk(self, slots: int) -> Desk:
        return _PanelDesk(self, slots)

    def combine(self, outputs: Sequence[Outputs]) -> dict[str, np.ndarray]:
        def stacked(name: str) -> np.ndarray:
            return np.array([output[name] for output in outputs])

        sizes = np.array([len(fold.model.alarm.peaks) for fold in self.folds])
        p_value = (1 + (np.rint(stacked("p_value") * (sizes[:, None] + 1)) - 1).sum(axis=0)) / (
            sizes.sum() + 1
        )
        combined = {name: stacked(name).mean(axis=0) for name in ("statistic", "evidence", "readings")}
        alarmed = stacked("cause") >= 0
        speaker = np.where(alarmed, stacked("statistic"), -np.inf).argmax(axis=0)[None]
        for name in ("cause", "column"):
            own = np.take_along_axis(stacked(name), speaker, axis=0)[0]
            combined[name] = np.where(p_value <= self.model.alarm.level, own, -1)
        return {**combined, "p_value": p_value}

    def replay(
        self, encoded: Encoded, all_readings: bool = False, released: Set[int] = frozenset()
    ) -> dict[str, np.ndarray]:
        return self.combine([fold.replay(encoded, all_readings, released) for fold in self.folds])


class _PanelDesk(Desk):
    """A desk per fold behind one set of rows. The history that safety actions read is the first fold's."""

    owner: Panel

    def __init__(self, owner: Panel, slots: int) -> None:
        super().__init__(owner, slots, slots)
        self.desks = [fold.desk(slots) for fold in owner.folds]
        self.memory, self.signals = self.desks[0].memory, self.desks[0].signals
        self.latched = np.full((2, slots), -1)

    def supply(self, row: int, slot: int, observation: Any, action: Any, previous: np.ndarray) -> None:
        for desk in self.desks:
            desk.supply(row, slot, observation, action, previous)

    def judge(self, count: int) -> tuple[float, float, int, int]:
        rows = self.rows
        for desk in self.desks:
            for name in ("slot", "observations", "proposed", "previous"):
                getattr(desk.rows, name)[:count] = getattr(rows, name)[:count]
            desk.judge(count)
        for name, values in self.owner.combine([desk.rows._asdict() for desk in self.desks]).items():
            getattr(rows, name)[:count] = values[:count]
        rows.previous[:count] = rows.proposed[:count]
        for row, slot in enumerate(rows.slot[:count]):
            if self.latched[0, slot] < 0:
                self.latched[:, slot] = rows.cause[row], rows.column[row]
            rows.cause[row], rows.column[row] = self.latched[:, slot]
        return float(rows.p_value[0]), float(rows.statistic[0]), int(rows.cause[0]), int(rows.column[0])

    def reset(self, slots: Any) -> None:
        self.latched[:, slots] = -1
        for desk in self.desks:
            desk.reset(slots)

    def repeat(self) -> None:
        for desk in self.desks:
            desk.repeat()

    def release(self, slot: int) -> None:
        self.latched[:, slot] = -1
        for desk in self.desks:
            desk.release(slot)


def cross_fit(
    settings: Settings, given: list[Episode], alpha: float, folds: int
) -> tuple[Fitted, Calibrated]:
    given = align_all(given, first_columns(given))
    kept = usable(given)
    episodes = [given[index] for index in kept]
    if not isinstance(folds, int | np.integer) or not 2 <= folds <= len(episodes):
        raise ValueError(
            f"folds must be a whole number from 2 to the {len(episodes)} episodes, got {folds!r}."
        )
    # The bound is for folds of one size. Episodes left over train every judge, and are not ranked.
    ranked = len(episodes) // folds * folds
    level = alarm_level(ranked, alpha, what=f"episodes in {folds} equal folds", remedy="Record more")
    fitted = fit(settings, given)
    sensors, actions = fitted.judge.sensors, fitted.judge.actions
    if sensors.encoders and not (settings.encoder and getattr(settings.encoder, "is_fitted", True)):
        raise ValueError(
            "Cross-fitting needs an image encoder that is already trained. Pass one as encoder=."
        )
    encoded, none = fitted.judge.encode(given), np.zeros((0, 2), np.int64)
    check_fresh([fingerprint(episode) for episode in encoded], none)  # a copy would leak across folds
    judges, peaks = [], np.full(len(episodes), np.nan)
    for fold in np.split(np.random.default_rng([fitted.seed, 2]).permutation(len(episodes))[:ranked], folds):
        others = [episode for index, episode in enumerate(episodes) if index not in fold]
        judge = fit(dataclasses.replace(settings, seed=fitted.seed), others, (sensors, actions)).judge
        peaks[fold] = [judge.replay(encoded[kept[index]])["statistic"].max() for index in fold]
        judges.append(judge.replace(alarm=Alarm(np.sort(peaks[fold]), 0.0, 0)))
    promise = {"alpha": float(alpha), "confidence": None, "level": level, "folds": int(folds)}
    guarantee = describe(fitted, encoded, peaks[~np.isnan(peaks)], **promise)
    return fitted, Calibrated(Panel.of(judges, level), guarantee, none, np.zeros((0, 0)))
