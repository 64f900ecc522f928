"""Fitted signals and their statistic: all that gives verdicts, and the replay of recorded episodes."""

import dataclasses
import functools
import itertools
import threading
from collections.abc import Iterator, Mapping, Set
from typing import Any, Self

import numpy as np

from safeimitate.models import Clone, Encoded, Layout, Lazy
from safeimitate.monitor.scoring._batch import CAUSES, Batch
from safeimitate.signals import SHARES, FittedSignal, OwnSignal
from safeimitate.statistic import Reading, Statistic, lay_out

_CHUNK_VALUES = 2**15  # readings in one chunk of a replay, which then stays in the processor's cache


@dataclasses.dataclass(frozen=True)
class Scorer:
    """Never changed, so any number of runs can share it.

    Attributes:
        given: The signals that were asked for, some of which may lack the data to be on.
        built_in: The built-in ones, with the state and transition signals even if they were not asked for,
            since action sets and safety actions use their models.
        silent: Those of ``given`` that run only for another to read, and raise no alarm. They come last.
        names_states: Whether a state alarm blames a sensor. Calibrations in older files do not.
    """

    layout: Layout
    clone: Lazy[Clone]
    given: Mapping[str, FittedSignal]
    built_in: Mapping[str, Any]
    statistic: Statistic = None  # type: ignore[assignment]
    silent: Set[str] = frozenset()
    names_states: bool = True

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_threads"}

    def replace(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)

    def with_signals(self, changed: Mapping[str, FittedSignal]) -> Self:
        """With these in place of their namesakes."""
        same = {name: own for name, own in changed.items() if self.built_in.get(name) is self.given[name]}
        return self.replace(given={**self.given, **changed}, built_in={**self.built_in, **same})

    def with_layout(self, **fields: Any) -> Self:
        """With other tasks or extras."""
        layout = dataclasses.replace(self.layout, **fields)
        given = {name: dataclasses.replace(own, layout=layout) for name, own in self.given.items()}
        return self.with_signals(given).replace(layout=layout)

    def narrowed(self) -> Self:
        """Asking for no extra that no signal reads."""
        read = {name for signal in self.running.values() for name in signal.extras}
        return self.with_layout(extras=self.layout.extras.only(read))

    @functools.cached_property
    def running(self) -> dict[str, FittedSignal]:
        return {name: signal for name, signal in self.given.items() if signal.is_on}

    @functools.cached_property
    def signals(self) -> dict[str, FittedSignal]:
        """Those that are on."""
        return {name: signal for name, signal in self.running.items() if name not in self.silent}

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """What a verdict's cause can be, beginning with the signals."""
        return tuple(dict.fromkeys([*self.running, *CAUSES]))

    @functools.cached_property
    def _readings(self) -> dict[tuple[str, str], Reading]:
        """Each signal's each reading, in the order of a step's row. Those written in Python come first."""
        signals = sorted(self.running.items(), key=lambda item: item[1].compiled)
        return {(name, key): own for name, signal in signals for key, own in signal.readings.items()}

    @functools.cached_property
    def positions(self) -> dict[tuple[str, str], range]:
        """Where each reading lies in a step's row."""
        found, end = {}, 0
        for key, reading in self._readings.items():
            found[key] = range(end, end := end + len(reading.sensors))
        return found

    @functools.cached_property
    def owners(self) -> np.ndarray:
        """The signal at each position."""
        return np.array([self.names.index(name) for (name, _), own in self.positions.items() for _ in own])

    @property
    def sensors(self) -> np.ndarray:
        """The sensor at each position, or -1."""
        return np.concatenate([reading.sensors for reading in self._readings.values()])

    @functools.cached_property
    def values(self) -> dict[str, int]:
        """The position of each signal's own value, which is its first reading."""
        return {name: int(np.argmax(self.owners == index)) for index, name in enumerate(self.running)}

    @functools.cached_property
    def scalars(self) -> dict[tuple[str, str], int]:
        """The positions of the readings that are one number, and so are kept in a trace."""
        return {
            key: self.positions[key].start for key, own in self._readings.items() if not np.ndim(own.sensor)
        }

    @property
    def channel_names(self) -> list[tuple[str, str, int, float]]:
        """Each channel's signal, reading, member and rate, which name it in any scorer."""
        at = [(*key, member) for key, own in self.positions.items() for member in range(len(own))]
        channels = self.statistic.channels
        return [(*at[i], rate) for i, rate in zip(channels.position, channels.rate.tolist(), strict=True)]

    def _declared(self) -> Iterator[tuple[int, int, str, Any]]:
        for index, (name, signal) in enumerate(self.signals.items()):
            for key, reading in signal.readings.items():
                if reading.spans:
                    yield self.positions[name, key].start, index, reading.kind or signal.kind, reading

    @property
    def kinds(self) -> list[str]:
        """The kinds of evidence among which α is shared; none if there is only one."""
        if not self.signals or self.statistic.kinds < 2:
            return []
        named, channels = {first: kind for first, _, kind, _ in self._declared()}, self.statistic.channels
        starts = sorted(named)
        firsts = channels.position[np.unique(channels.kind, return_index=True)[1]]
        return [named[starts[at - 1]] for at in np.searchsorted(starts, firsts, "right")]

    def with_progress_as_fault(self) -> Self:
        """Where shares of α are scarce, that kind of evidence has none of its own."""
        if not {"faults", "progress"} <= set(kinds := self.kinds):
            return self
        return self.replace(statistic=self.statistic.pooled([kinds.index("faults"), kinds.index("progress")]))

    def laid_out(self) -> Self:
        """With new channels for all that the signals declare, which are yet to be measured."""
        if not (declared := list(self._declared())):
            return self.replace(statistic=None)
        kinds = list(dict.fromkeys(kind for _, _, kind, _ in declared))
        channels = lay_out((first, index, kinds.index(kind), own) for first, index, kind, own in declared)
        weights = [SHARES.get(kind, SHARES["faults"]) for kind in kinds]
        scorer = self.replace(statistic=Statistic.unranked(channels, weights))
        return scorer.with_progress_as_fault() if "failures" in kinds else scorer  # which then reads it

    def positions_of(self, readings: Mapping[tuple[str, str], Any]) -> np.ndarray:
        """For each position in another row, which holds these readings, the one here or else -1."""
        found = ((self.positions.get(key, ()), len(own)) for key, own in readings.items())
        return np.array(
            [at for own, size in found for at in (own if len(own) == size else [-1] * size)], np.int64
        )

    def only(self, names: Set[str]) -> Self:
        """With every other signal off, or silent if one of these reads it."""
        kept = {name: signal for name, signal in self.given.items() if name in names}
        read = {name for signal in kept.values() for name, _ in signal.sources} - kept.keys()
        given = kept | {name: signal for name, signal in self.given.items() if name in read}
        twin = self.replace(given=given, silent=frozenset(read)).narrowed()
        if not twin.signals:
            return twin.laid_out()
        statistic = self.statistic.only([self.names.index(name) for name in twin.signals])
        return twin.replace(statistic=statistic.moved(twin.positions_of(self.positions)))

    def silenced(self, names: Set[str]) -> Self:
        """With the same thresholds, but no evidence from these signals, nor from readings `on_policy`."""
        unheard = [
            name in names or self._readings[name, key].on_policy
            for (name, key), own in self.positions.items()
            for _ in own
        ]
        quiet = np.array(unheard)[self.statistic.channels.position]
        scales = self.statistic.scales._replace(offset=np.where(quiet, 1e200, self.statistic.scales.offset))
        return self.replace(statistic=dataclasses.replace(self.statistic, scales=scales))

    def at_level(self, level: float) -> "Scorer":
        return self.replace(statistic=self.statistic.ranked(level=level))

    @property
    def folds(self) -> tuple["Scorer", ...]:
        """The scorers that give the verdict: more than one only with cross-fitting."""
        return (self,)

    @property
    def level(self) -> float:
        return self.statistic.ranking.level

    @functools.cached_property
    def threshold(self) -> float:
        return float(np.mean([fold.statistic.threshold for fold in self.folds]))

    def batch(self, slots: int) -> Batch:
        return Batch(self, slots)

    @functools.cached_property
    def _threads(self) -> threading.local:
        return threading.local()

    @property
    def replayed(self) -> Batch:
        """The batch as this thread's last replay left it."""
        return self._threads.batch

    def chunks(
        self, encoded: Encoded, first_step: int = 0, released: Set[int] = frozenset(), task: int = -1
    ) -> Iterator[tuple[slice, Batch]]:
        """Step through recorded steps. The first rows of the batch hold each part's readings and verdicts.

        The steps count from ``first_step``, and the alarm is dropped before each of those ``released``. Where
        there are only numbers and no episode, the user's own signals are not run, the extras are 0, and
        ``task`` is the place of the task's label.
        """
        episode, steps = encoded
        own = [signal for signal in self.running.values() if isinstance(signal, OwnSignal)]
        values = {self.values[signal.name]: signal.values(episode) for signal in own if episode is not None}
        if not hasattr(self._threads, "batch"):
            size = len(self.owners) + self.layout.extras.size
            self._threads.batch = Batch(self, 1, max(_CHUNK_VALUES // size, 32))
        batch, length = self._threads.batch, len(steps.actions)
        batch.reset(0, first_step)
        batch.tasks[:] = task if episode is None else self.layout.task_index(episode.task)
        extras = self.layout.extras.encode(episode) if episode is not None and batch.extras.size else None
        for first, end in itertools.pairwise(
            sorted({*range(0, length, len(batch.readings)), *released, length})
        ):
            n, part = end - first, slice(first, end)
            if first in released:
                batch.release(0)
            batch.observations[:n], batch.proposed[:n] = steps.observations[part], steps.proposed[part]
            batch.previous[0], batch.previous[1:n] = steps.actions[first - 1], steps.actions[first : end - 1]
            batch.extras[:n] = 0.0 if extras is None else extras[part]
            for at, numbers in values.items():
                batch.readings[:n, at : at + numbers.shape[1]] = numbers[part]
            batch.step(n)
            yield part, batch

    def replay(self, encoded: Encoded, **options: Any) -> dict[str, np.ndarray]:
        """The fields of `Verdicts` at every step, and under "readings" the `scalars`."""
        out, scalars = {}, [*self.scalars.values()]
        for part, batch in self.chunks(encoded, **options):
            n = part.stop - part.start
            for name, rows in (batch.verdicts._asdict() | {"readings": batch.readings[:n, scalars]}).items():
                if not part.start:
                    out[name] = np.empty((len(encoded.steps.actions), *rows.shape[1:]), rows.dtype)
                out[name][part] = rows[:n]
        return out

    def readings_in(self, encoded: Encoded) -> dict[tuple[str, str], np.ndarray]:
        """The `scalars` at every step."""
        return (
            dict(zip(self.scalars, self.replay(encoded)["readings"].T, strict=True)) if self.signals else {}
        )
