"""An alarm in one sentence: since when, which sensors or camera, and what kind of change."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from safeimitate.monitor.scoring._phrases import PLAINER, Phrase, phrase
from safeimitate.signals import OwnSignal
from safeimitate.statistic import CALM

if TYPE_CHECKING:
    from safeimitate.monitor.scoring._scorer import Scorer

_MOST_NAMED = 3
_NEARLY = 0.5  # of the alarm's height
_MOST_RISING = 0.6  # of a channel's span
_COMPARABLE = 0.6  # of the blamed sensor's height, or its gap to the nearest state, for another to be named


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    *first, last = [*names[:_MOST_NAMED], f"{more} more"] if more > 0 else names
    return f"{', '.join(first)} and {last}" if first else last


class Alarm(NamedTuple):
    """What a batch noted when an alarm came.

    Attributes:
        channel: The one that raised it, or -1 if the step was not finite.
        heights, levels, calm: Of each channel: see `statistic.Memory`.
        gaps: For a state alarm, each column's gap to the nearest demonstrated state.
    """

    scorer: "Scorer"
    cause: int
    sensor: int
    step: int
    channel: int
    stratum: int
    heights: np.ndarray
    levels: np.ndarray
    calm: np.ndarray
    gaps: np.ndarray

    @property
    def _cameras(self) -> dict[int, int]:
        """For each camera, and each of its features, the sensor that stands for the camera."""
        sensors = self.scorer.layout.sensors
        return {
            at: own.sensor
            for own in sensors.cameras
            for at in (own.sensor, *sensors.owners[own.features].tolist())
        }

    def _name(self, sensor: int) -> str:
        kind = "camera" if sensor in self._cameras else "sensor"
        return f"the {kind} {self.scorer.layout.sensors.names[self._cameras.get(sensor, sensor)]}"

    def _plainer(self) -> "Alarm":
        """With a channel that says more of the change, if the same sensor has one that is nearly as high."""
        scorer, channels = self.scorer, self.scorer.statistic.channels
        signal, reading, _ = self._reading()
        places = [scorer.positions.get((signal, name), ()) for name in PLAINER.get((signal, reading), ())]
        best, least = self.channel, max(_NEARLY * self.heights[self.channel], CALM)
        for c in (channels.sensor == self.sensor).nonzero()[0].tolist() if places else ():
            if self.heights[c] > least and any(int(channels.position[c]) in place for place in places):
                best, least = c, self.heights[c]
        return self._replace(channel=best)

    def _reading(self) -> tuple[str, str, int]:
        """The channel's signal, reading and member."""
        position = int(self.scorer.statistic.channels.position[self.channel])
        key, place = next(item for item in self.scorer.positions.items() if position in item[1])
        return *key, position - place.start

    def _phrase(self) -> Phrase:
        scorer, (signal, reading, _) = self.scorer, self._reading()
        if not isinstance(own := scorer.running[signal], OwnSignal):
            return phrase(signal, reading, self.sensor in self._cameras, self.sensor >= 0)
        what = f"the reading {reading!r} of " * (len(own.readings) > 1) + f"the signal {signal!r}"
        what = what.replace("{", "{{").replace("}", "}}")
        return Phrase(f"{what} is unusually {{high}}" + " for {sensor}" * (self.sensor >= 0))

    def _onset(self, lag: int) -> int:
        """When the channel was last calm, less the time that its average took to rise that far."""
        statistic, c = self.scorer.statistic, self.channel
        channels, (edges, offset, width) = statistic.channels, statistic.scales
        phase = edges.searchsorted(self.step, "right")
        calm = offset[phase, c] + CALM * width[min(self.stratum, len(width) - 1), phase, c]
        level, risen = abs(self.levels[c]), self.step - self.calm[c]
        span = 1 / channels.rate[c] + 1 / channels.smoothing[c] - 2
        rising = min(risen * calm / (level - calm), _MOST_RISING * span) if level > calm > 0 else 0.0
        return min(max(round(float(self.calm[c] + 1 - max(rising - 1, 0) - lag)), 0), self.step)

    def _states(self) -> str:
        owners, sizes = self.scorer.layout.owners, np.abs(self.gaps)
        widest = [j for j in np.argsort(-sizes, kind="stable") if sizes[j] >= _COMPARABLE * sizes.max()]
        named: dict[str, str] = {}
        for j in widest:
            plain = np.count_nonzero(owners == owners[j]) == 1 and owners[j] not in self._cameras
            side = f" (too {'high' if self.gaps[j] > 0 else 'low'})"
            named.setdefault(self._name(owners[j]), self._name(owners[j]) + side * int(plain))
        return f", most of all in {_listed([*named.values()])}"

    def _others(self) -> str:
        statistic, names = self.scorer.statistic, self.scorer.layout.sensors.names
        excess = self.heights - statistic.rule.critical[self.stratum, statistic.channels.kind]
        over = ((excess > 0) & (self.heights >= _COMPARABLE * self.heights[self.channel])).nonzero()[0]
        sensors = [self.sensor, *statistic.channels.sensor[over[(-excess[over]).argsort()]].tolist()]
        cameras = self._cameras
        _, *rest = dict.fromkeys(cameras.get(at, at) for at in sensors)
        others = [names[at] for at in rest if at >= 0]
        # One wrong reading spoils the forecasts of sound sensors too, so these are not called faulty.
        return f"; it also shows in {_listed(others)}" if others else ""

    def _not_finite(self) -> str:
        signal = self.scorer.names[self.cause]
        if self.sensor >= 0:
            return self._name(self.sensor)
        if signal == "action" and not isinstance(self.scorer.running.get(signal), OwnSignal):
            return "an action"
        read = self.scorer.running[signal].extras if signal in self.scorer.running else ()
        return f"the signal {signal!r}" + (f", or the policy's {' or '.join(read)}," if read else "")

    def explain(self) -> tuple[str, int]:
        """The sentence, and the step at which the change is estimated to have begun."""
        if self.channel < 0:
            return f"At step {self.step}, {self._not_finite()} is NaN, infinite or out of range.", self.step
        return self._plainer()._in_words()

    def _in_words(self) -> tuple[str, int]:
        (text, lag), member = self._phrase(), self._reading()[2]
        down = self.scorer.statistic.channels.signed[self.channel] and self.levels[self.channel] < 0
        up, high, more = ("down", "low", "less") if down else ("up", "high", "more")
        sensor = self._name(self.sensor) if self.sensor >= 0 else ""
        text = text.format(sensor=sensor, member=member, up=up, high=high, more=more)
        is_state = self.scorer.running[self.scorer.names[self.cause]] is self.scorer.built_in["state"]
        onset = self._onset(lag)
        since = f"Since {'about ' * (onset < self.step)}step {onset}"
        return f"{since}, {text}{self._states() if is_state else self._others()}.", onset


def explain(alarms: Iterable[Alarm | None], cause: int, sensor: int) -> tuple[str, int]:
    """With cross-fitting each fold has its own alarm. The earliest with the verdict's blame counts."""
    fitting = (own for own in alarms if own is not None and (own.cause, own.sensor) == (cause, sensor))
    return min(fitting, key=lambda own: own.step).explain()
