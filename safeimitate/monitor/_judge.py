"""A fitted model with the Python parts around it, and the buffers through which it meets the kernel."""

import copy
import dataclasses
import itertools
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

from safeimitate._pinned import pin
from safeimitate.episodes import Episode
from safeimitate.monitor._encoded import Encoded, encode_all
from safeimitate.monitor._evidence import scaled
from safeimitate.monitor._kernel import judge
from safeimitate.monitor._model import HISTORY, NO_ALARM, Model, Rows, new_memory, new_rows, new_scratch
from safeimitate.monitor._protocol import Signal, signal_values
from safeimitate.monitor._readings import OFF, lay_out
from safeimitate.spaces import Actions, Sensors

_CHUNK = 2048


def hand_backs(episode: Episode) -> set[int]:
    """The steps before which a safety action had dropped the alarm, by the verdicts that were recorded."""
    if not episode.infos or "safety" not in episode.infos[0]:
        return set()
    verdicts = (info.get("safety") for info in episode.infos)
    pairs = itertools.pairwise(own if isinstance(own, dict) else {} for own in verdicts)
    # Nothing else lets the p-value rise during an alarm.
    return {
        step
        for step, (last, now) in enumerate(pairs, 1)
        if last.get("alarm") and now.get("p_value", 0) > last.get("p_value", 1)
    }


@dataclasses.dataclass(frozen=True)
class Judge:
    """All that gives verdicts. ``names`` lists every signal, on or off; ``supplied`` goes by its index."""

    sensors: Sensors
    actions: Actions
    model: Model
    names: tuple[str, ...]
    supplied: Mapping[int, Signal]

    @property
    def active(self) -> dict[str, int]:
        """The signals that are on, with their indices."""
        return {name: index for index, name in enumerate(self.names) if self.model.sources[index] != OFF}

    def replace(self, **model_fields: Any) -> "Judge":
        return dataclasses.replace(self, model=self.model._replace(**model_fields))

    def sensor(self, column: int) -> int | None:
        """The sensor behind a column of the model."""
        return None if column < 0 else int(self.sensors.owners[self.model.units.columns[column]])

    def sensor_name(self, column: int) -> str:
        return self.sensors.names[self.sensors.owners[self.model.units.columns[column]]]

    def at_level(self, level: float) -> "Judge":
        return self.replace(alarm=self.model.alarm._replace(level=level))

    def only(self, signals: list[int]) -> "Judge":
        """With every other signal off."""
        model = self.model
        sources = np.where(np.isin(np.arange(len(self.names)), signals), model.sources, OFF)
        channels = model.channels.where(np.isin(model.channels.signal, signals))
        supplied = {index: signal for index, signal in self.supplied.items() if index in signals}
        return dataclasses.replace(self.replace(sources=sources, channels=channels), supplied=supplied)

    @property
    def threshold(self) -> float:
        """The statistic above which the alarm comes."""
        peaks, level, _ = self.model.alarm
        return float(np.append(-np.inf, peaks)[-round(level * (len(peaks) + 1))])

    def desk(self, slots: int) -> "Desk":
        return Desk(self, slots, slots)

    def encode(self, episodes: Sequence[Episode]) -> list[Encoded]:
        return encode_all(episodes, self.sensors, self.actions)

    def replay(
        self, encoded: Encoded, all_readings: bool = False, released: Set[int] = frozenset()
    ) -> dict[str, np.ndarray]:
        """The output fields of `Rows` for a recorded episode. Of the readings, by default, only the signals.

        The alarm is dropped before each of the steps ``released``.
        """
        episode, steps = encoded
        previous = np.roll(steps.actions, 1, axis=0)
        values = {index: signal_values(signal, episode) for index, signal in self.supplied.items()}
        desk = Desk(self, 1, min(len(episode), _CHUNK), live=False)
        rows = desk.rows
        fields = {name: getattr(rows, name) for name in Rows._fields[Rows._fields.index("readings") :]}
        if not all_readings:
            fields["readings"] = rows.readings[:, : len(self.names)]
        out = {name: np.empty((len(episode), *x.shape[1:]), x.dtype) for name, x in fields.items()}
        cuts = sorted({*range(0, len(episode), _CHUNK), *released, len(episode)})
        for first, end in itertools.pairwise(cuts):
            n, part = end - first, slice(first, end)
            if first in released:
                desk.release(0)
            rows.observations[:n], rows.proposed[:n] = steps.observations[part], steps.proposed[part]
            rows.previous[:n] = previous[part]
            for index, value in values.items():
                rows.readings[:n, index] = value[part]
            desk.judge(n)
            for name, x in fields.items():
                out[name][part] = x[:n]
        return out

    def scaled_on(self, episodes: Sequence[Encoded]) -> "Judge":
        """With every channel measured against those of these nominal episodes that are finite."""
        model = self.model
        remembers = bool(model.precedents.failures.size)
        channels, priors = lay_out(model.sources, self.actions.size, model.units.static, remembers)
        unscaled = self.replace(channels=channels, alarm=NO_ALARM)
        readings = [unscaled.replay(episode, all_readings=True)["readings"] for episode in episodes]
        finite = [values for values in readings if np.isfinite(values).all()]
        if not finite:
            raise ValueError(
                "A signal is NaN or infinite in every episode that should set its scale. "
                "Check the episodes for corrupt values, and what your own signals return."
            )
        return unscaled.replace(channels=scaled(channels, priors, finite))


class Desk:
    """The rows and memory of some slots. Not shared: every run has its own."""

    def __init__(self, owner: Judge, slots: int, count: int, live: bool = True) -> None:
        model = owner.model
        self.owner = owner
        self.memory, self.rows = new_memory(model, slots), new_rows(model, owner.sensors.size, count)
        self.signals = (
            [copy.deepcopy(dict(owner.supplied)) for _ in range(slots)] if live and owner.supplied else []
        )
        self._pin()

    def _pin(self) -> None:
        self.pinned = pin((self.owner.model, self.memory, self.rows, new_scratch(self.owner.model)))
        judge(self.pinned, 0)  # compile now, not in the control loop

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "pinned"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._pin()

    def supply(self, row: int, slot: int, observation: Any, action: Any, previous: np.ndarray) -> None:
        """Step the slot's Python signals, into ``row``. ``previous`` is the last executed action's row."""
        first = not self.memory.steps[slot]
        with np.errstate(invalid="ignore"):
            executed = None if first else self.owner.actions.decode(previous)
        for index, signal in self.signals[slot].items():
            if first:
                signal.reset()
            self.rows.readings[row, index] = signal.step(observation, action, executed)

    def judge(self, count: int) -> tuple[float, float, int, int]:
        """Judge the first ``count`` rows; the first one's p-value, statistic, cause and column."""
        return judge(self.pinned, count)

    def recent(self, slot: int) -> tuple[np.ndarray, np.ndarray]:
        """The slot's states up to the one just judged, and the controls between them, in standard units."""
        steps = self.memory.steps[slot]
        order = np.arange(max(steps - HISTORY, 0), steps) % HISTORY
        return self.memory.states[slot, order], self.memory.controls[slot, order[:-1]]

    def evidence(self, slot: int) -> dict[str, float]:
        """Each signal's evidence at the slot's step just judged."""
        heights = self.rows.evidence[np.argmax(self.rows.slot == slot)]
        return {name: float(heights[index]) for name, index in self.owner.active.items()}

    def last_executed(self, slot: int) -> Any:
        """The action that ran before the step just judged; None if there was none, or it was not finite."""
        units = self.owner.model.units
        rows = units.action_centre + units.action_scale * self.recent(slot)[1][-1:]
        return self.owner.actions.decode(rows[0]) if len(rows) and np.isfinite(rows).all() else None

    def reset(self, slots: Any) -> None:
        """Begin a new episode in ``slots``, an index or a mask."""
        self.memory.steps[slots] = 0

    def repeat(self) -> None:
        """The last step was judged but did not run, so the next one shows no transition."""
        self.memory.known[:] = 0

    def release(self, slot: int) -> None:
        """Drop the slot's alarm and its running maximum. The channels keep their levels."""
        self.memory.peak[slot], self.memory.cause[slot], self.memory.column[slot] = -np.inf, -1, -1
