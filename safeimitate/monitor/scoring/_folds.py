"""The scorers of a cross-fitted calibration, one per fold, behind the interface of one."""

import dataclasses
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

from safeimitate.models import Encoded
from safeimitate.monitor.scoring._batch import Batch
from safeimitate.monitor.scoring._explanation import Alarm
from safeimitate.monitor.scoring._scorer import Scorer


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
        highest = np.where(stacked("cause") >= 0, stacked("statistic"), -np.inf).argmax(axis=0)[None]
        for name in ("cause", "sensor"):
            own = np.take_along_axis(stacked(name), highest, axis=0)[0]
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

    def _alarms(self, slot: int) -> list[Alarm | None]:
        return [part.alarm(slot) for part in self._parts]

    def supply(self, *step: Any) -> None:  # type: ignore[override]
        for part in self._parts:
            part.supply(*step)

    def set_task(self, slot: int, task: object) -> None:
        for part in self._parts:
            part.set_task(slot, task)

    def step(self, count: int) -> tuple[float, float, int, int]:
        for part in self._parts:
            for name in "observations", "proposed", "previous":
                getattr(part, name)[:] = getattr(self, name)
            part.step(count)
        self.previous[:] = self.proposed
        found = self._scorer.combine(
            [part.verdicts._asdict() | {"readings": part.readings} for part in self._parts]
        )
        out, blame = self.verdicts, self._memory.blame
        blame[:] = np.where(blame[:, :1] < 0, np.transpose([found["cause"], found["sensor"]]), blame)
        out.cause[:], out.sensor[:], self.readings[:] = *blame.T, found["readings"]
        for name in "p_value", "statistic", "evidence":
            getattr(out, name)[:] = found[name]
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
