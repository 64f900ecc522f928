"""Cross-fitted calibration (CV+): every episode both trains and calibrates, at the price of a weaker bound.

Each fold's episodes are scored by a scorer fitted on the other folds. A new episode is scored by every one,
and its p-value counts the calibration episodes that reach its score under their own scorer.
"""

import dataclasses
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

from safeimitate.conformal import alarm_level
from safeimitate.episodes import Episode
from safeimitate.models import Encoded, encode_all
from safeimitate.monitor._settings import Settings
from safeimitate.monitor.calibration._calibrate import Calibrated, describe, usable
from safeimitate.monitor.calibration._sensitivity import keep_excerpts, refuse_if_blind
from safeimitate.monitor.data._columns import first_columns, in_order_all
from safeimitate.monitor.data._excerpts import Unit
from safeimitate.monitor.data._provenance import check_fresh, fingerprint
from safeimitate.monitor.fitting._fit import Fitted, fit
from safeimitate.monitor.scoring._batch import Batch
from safeimitate.monitor.scoring._peaks import peaks_of
from safeimitate.monitor.scoring._scorer import Scorer
from safeimitate.statistic import heights


@dataclasses.dataclass(frozen=True)
class CrossFitted(Scorer):
    """Several scorers that give one verdict. Its own models, which safety actions use, are the first's."""

    folds: tuple[Scorer, ...] = ()  # type: ignore[assignment]
    level: float = 0.0  # type: ignore[assignment]

    @classmethod
    def of(cls, folds: Sequence[Scorer], level: float) -> "CrossFitted":
        """Each kind of evidence gets an equal part of ``level``. Where that is too small, they are pooled."""
        size, kinds = len(folds[0].statistic.ranking.scores), folds[0].statistic.kinds
        exceedances = round(level * (size * len(folds) + 1))
        if exceedances < kinds:
            return cls.of([own.replace(statistic=own.statistic.pooled(range(kinds))) for own in folds], level)
        # At an alarm, some fold has at most its share of the allowed count. It names the cause.
        own = (1 + (exceedances // kinds - 1) // len(folds)) / (size + 1)
        statistics = [dataclasses.replace(fold.statistic.ranked(level=own), shared=False) for fold in folds]
        folds = tuple(
            fold.replace(statistic=statistic) for fold, statistic in zip(folds, statistics, strict=True)
        )
        first = (getattr(folds[0], field.name) for field in dataclasses.fields(Scorer))
        return cls(*first, folds=folds, level=level)  # type: ignore[misc]

    def at_level(self, level: float) -> "CrossFitted":
        return self.of(self.folds, level)

    def silenced(self, names: Set[str]) -> "CrossFitted":
        return self.of([fold.silenced(names) for fold in self.folds], self.level)

    def batch(self, slots: int) -> Batch:
        return _Batches(self, slots)

    def combine(self, outputs: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
        def stacked(name: str) -> np.ndarray:
            return np.array([output[name] for output in outputs])

        size = len(self.statistic.ranking.scores)
        counts = (np.rint(stacked("p_values") * (size + 1)) - 1).sum(axis=0).min(axis=1)
        p_value = np.minimum(self.statistic.kinds * (1 + counts) / (size * len(outputs) + 1), 1.0)
        combined = {name: stacked(name).mean(axis=0) for name in ("statistic", "evidence", "readings")}
        speaker = np.where(stacked("cause") >= 0, stacked("statistic"), -np.inf).argmax(axis=0)[None]
        for name in ("cause", "sensor"):
            own = np.take_along_axis(stacked(name), speaker, axis=0)[0]
            combined[name] = np.where(p_value <= self.level, own, -1)
        return {**combined, "p_value": p_value}

    def replay(self, encoded: Encoded, **options: Any) -> dict[str, np.ndarray]:
        return self.combine([fold.replay(encoded, **options) for fold in self.folds])


class _Batches(Batch):
    """A batch per fold behind one set of rows. The history that safety actions read is the first fold's."""

    _scorer: CrossFitted

    def __init__(self, scorer: CrossFitted, slots: int) -> None:
        super().__init__(scorer, slots)
        self._parts = [fold.batch(slots) for fold in scorer.folds]
        self._history = self._parts[0]._history

    @property
    def _speakers(self) -> list[Batch]:
        return self._parts

    def supply(self, *step: Any) -> None:  # type: ignore[override]
        for part in self._parts:
            part.supply(*step)

    def set_task(self, slot: int, task: object) -> None:
        for part in self._parts:
            part.set_task(slot, task)

    def step(self, count: int) -> tuple[float, float, int, int]:
        for part in self._parts:
            part.observations[:], part.proposed[:], part.previous[:] = (
                self.observations,
                self.proposed,
                self.previous,
            )
            part.step(count)
        self.previous[:] = self.proposed
        found = self._scorer.combine(
            [part.verdicts._asdict() | {"readings": part.readings} for part in self._parts]
        )
        out, blame = self.verdicts, self._memory.blame
        blame[:] = np.where(blame[:, :1] < 0, np.transpose([found["cause"], found["sensor"]]), blame)
        out.cause[:], out.sensor[:], self.readings[:] = *blame.T, found["readings"]
        out.p_value[:], out.statistic[:], out.evidence[:] = (
            found["p_value"],
            found["statistic"],
            found["evidence"],
        )
        return out.p_value.item(0), out.statistic.item(0), out.cause.item(0), out.sensor.item(0)

    def reset(self, slots: Any, step: int = 0) -> None:
        super().reset(slots, step)
        self._memory.blame[slots] = -1
        for part in self._parts:
            part.reset(slots, step)

    def repeat(self) -> None:
        for part in self._parts:
            part.repeat()

    def release(self, slot: int) -> None:
        super().release(slot)
        for part in self._parts:
            part.release(slot)


def cross_fit(
    settings: Settings, given: list[Episode], alpha: float, folds: int
) -> tuple[Fitted, Calibrated]:
    given = in_order_all(given, first_columns(given))
    kept = usable(given)
    if not isinstance(folds, int | np.integer) or not 2 <= folds <= len(kept):
        raise ValueError(f"folds must be a whole number from 2 to the {len(kept)} episodes, got {folds!r}.")
    # The bound is for folds of one size. Episodes left over train every scorer, and are not ranked.
    count = len(kept) // folds * folds
    level = alarm_level(count, alpha, what=f"episodes in {folds} equal folds", remedy="Record more")
    fitted = fit(settings, given, crossed=True)
    layout = fitted.scorer.layout
    if not fitted.scorer.signals:
        raise ValueError("These signals are learned by calibrate, and none can be cross-fitted.")
    if layout.sensors.encoders and not (settings.encoder and getattr(settings.encoder, "is_fitted", True)):
        raise ValueError(
            "Cross-fitting needs an image encoder that is already trained. Pass one as encoder=."
        )
    encoded, none = encode_all(given, layout.sensors, layout.actions), np.zeros((0, 2), np.int64)
    check_fresh([fingerprint(episode) for episode in encoded], none)  # a copy would leak across folds
    ranked, scorers, highest = np.random.default_rng([fitted.seed, 2]).permutation(kept)[:count], [], []
    for fold in np.split(ranked, folds):
        others = [given[index] for index in kept if index not in fold]
        scorer = fit(
            dataclasses.replace(settings, seed=fitted.seed), others, like=layout
        ).scorer.with_progress_as_fault()
        statistic = scorer.statistic
        peaks, broken = map(
            np.array, zip(*(peaks_of(scorer, encoded[i], statistic.scales.edges) for i in fold), strict=True)
        )
        own = heights(peaks, statistic.scales.offset, statistic.scales.width, statistic.channels.least_width)
        scorers.append(
            scorer.replace(
                statistic=statistic.ranked(scores=statistic.scores(own, np.array(broken.any(axis=1))))
            )
        )
        highest += list(own)
    crossed, units = CrossFitted.of(scorers, level), [Unit(i, 0, len(given[i])) for i in ranked.tolist()]
    excerpts = keep_excerpts(layout, encoded, units)
    refuse_if_blind(crossed, excerpts, encoded, units, highest)
    peaks = np.concatenate([fold.statistic.peaks for fold in crossed.folds])[ranked.argsort()]
    promise = {
        "alpha": float(alpha),
        "confidence": None,
        "level": level,
        "folds": int(folds),
        "kinds": crossed.kinds,
    }
    return fitted, Calibrated(crossed, describe(fitted, encoded, peaks, **promise), none, excerpts)
