"""What a calibration can see, found by writing standard faults into excerpts of its own episodes."""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from safeimitate.models import Encoded, Layout, Steps
from safeimitate.monitor.data._excerpts import Excerpts, Span
from safeimitate.monitor.scoring._scorer import Scorer

WITHIN = 25  # steps from a fault's onset to an alarm that counts
_LEAD = 12  # steps before the onset, in which the averages settle
EXCERPTS, _SHARE = 10, 0.8  # a fault is caught if it is in this share of the excerpts
_SIZES = 2.0 ** np.linspace(-14, 7, 127)  # in standard deviations of the demonstrations
_MOST_SHOWN = 40
SENSING = ("state", "transition")


def keep_excerpts(layout: Layout, given: Sequence[Encoded], spans: Sequence[Span]) -> Excerpts:
    """From early, middle and late in the episodes."""
    kept = []
    for place, at in enumerate(np.linspace(0, len(spans) - 1, min(len(spans), EXCERPTS)).astype(int)):
        index, first, end = spans[at]
        steps = given[index].steps
        first += max(end - first - _LEAD - WITHIN - 1, 0) * (3 * place % EXCERPTS) // (EXCERPTS - 1)
        own = Steps(*(part[first : min(first + _LEAD + WITHIN + 1, len(steps.actions))] for part in steps))
        if Encoded(given[index].episode, own).is_sound(layout.units):
            kept.append((own, first, layout.task_index(given[index].episode.task)))
    return Excerpts.of(layout, kept)


def _onset(steps: Steps) -> int:
    return min(_LEAD, len(steps.actions) // 3)


class SensorSensitivity(NamedTuple):
    """The least faults of one sensor that are caught, in its own units; infinite if none is.

    Attributes:
        jump: A sudden, lasting offset.
        drift: An offset that grows by this much each step.
        noise: The standard deviation of added white noise.
        stuck: Whether a frozen reading is caught, where the sensor moves.
            A discrete sensor has only this, and NaN for the others.
    """

    jump: float
    drift: float
    noise: float
    stuck: bool


_FAULTS: dict[str, Callable[[int, int], np.ndarray]] = {
    "jump": lambda trial, steps: np.full(steps, (-1.0) ** trial),
    "drift": lambda trial, steps: (-1.0) ** trial * np.arange(1, steps + 1),
    "noise": lambda trial, steps: np.random.default_rng(trial).normal(size=steps),
}


class Sensitivity(Mapping[str, SensorSensitivity]):
    """By sensor name, the least faults that the state and transition signals catch. Prints as a table.

    Each sensor is measured when it is first asked for. The other signals take no part: the recorded actions
    do not react to a fault, and that mismatch would give it away, as a live policy's actions do not.
    """

    def __init__(self, scorer: Scorer, excerpts: Excerpts) -> None:
        self.signals = {name for name in SENSING if scorer.signals.get(name) is scorer.built_in[name]}
        self._scorer, self._excerpts = scorer.silenced(scorer.signals.keys() - self.signals), excerpts
        self._sensors = {scorer.layout.sensors.names[owner]: owner for owner in scorer.layout.owners.tolist()}
        self._found: dict[str, SensorSensitivity] = {}

    def _alarms(self, steps: Steps, first: int, task: int) -> bool:
        out = self._scorer.replay(Encoded(None, steps), first_step=first, task=task)  # type: ignore[arg-type]
        return bool(out["cause"][-1] >= 0)

    @functools.cached_property
    def _trials(self) -> list[tuple[Steps, int, int]]:
        """The excerpts that raise no alarm as they are, each with its first step and its task."""
        return [trial for trial in self._excerpts.parts if not self._alarms(*trial)]

    def catches(self, columns: np.ndarray, fault: str, size: float = 0.0, share: float = _SHARE) -> bool:
        """Whether this fault, in these columns of the observations, alarms in ``share`` of the trials."""
        trials = self._trials
        if fault == "stuck":  # freezing a sensor that is at rest changes nothing
            motions = [
                np.ptp(steps.observations[_onset(steps) :, columns], axis=0).max() for steps, *_ in trials
            ]
            trials = [
                trial for trial, motion in zip(trials, motions, strict=True) if motion >= 0.1 * max(motions)
            ]
        spare = int((1 - share) * len(trials) + 1e-9)
        for trial, (steps, *place) in enumerate(trials):
            seen, onset = steps.observations.copy(), _onset(steps)
            if fault == "stuck":
                seen[onset:, columns] = seen[max(onset - 1, 0), columns]
            else:
                seen[onset:, columns] += size * _FAULTS[fault](trial, len(seen) - onset)[:, None]
            if (spare := spare - (not self._alarms(steps._replace(observations=seen), *place))) < 0:
                return False
        return True

    def _least(self, columns: np.ndarray, fault: str, unit: float) -> float:
        if len(columns) > 1:
            return np.nan
        at = bisect.bisect_left(_SIZES, True, key=lambda size: self.catches(columns, fault, size * unit))
        return float(_SIZES[at] * unit) if at < len(_SIZES) else np.inf

    def __getitem__(self, name: str | int) -> SensorSensitivity:
        name = name if isinstance(name, str) else self._scorer.layout.sensors.names[name]
        if name not in self._found:
            if name not in self:
                raise KeyError(name)
            own, units = self._scorer.layout.owners == self._sensors[name], self._scorer.layout.units
            least = {fault: self._least(units.columns[own], fault, units.scale[own][0]) for fault in _FAULTS}
            self._found[name] = SensorSensitivity(**least, stuck=self.catches(units.columns[own], "stuck"))
        return self._found[name]

    def __contains__(self, name: object) -> bool:
        return name in self._sensors and bool(self._trials)

    def __iter__(self) -> Iterator[str]:
        return iter(self._sensors if self._trials else ())

    def __len__(self) -> int:
        return len(self._sensors) if self._trials else 0

    @property
    def shown(self) -> dict[str, SensorSensitivity]:
        """The first sensors, as many as a table should hold."""
        return {name: self[name] for name in itertools.islice(self, _MOST_SHOWN)}

    @property
    def caption(self) -> str:
        if not self:
            return "The sensitivity is unknown: there are no quiet episodes to try. Calibrate again."
        return (
            f"The least sensor faults that are caught within {WITHIN} steps, in {_SHARE:.0%} of "
            f"{len(self._trials)} trials, in each sensor's own units"
            + ", after the first stretch" * bool(self._scorer.statistic.ranking.stretch)
            + (f" (the first {_MOST_SHOWN} sensors of {len(self)})." if len(self) > _MOST_SHOWN else ".")
        )

    @property
    def table(self) -> list[list[str]]:
        """`shown` as text, with a heading."""
        words = {"inf": "missed", "nan": "-"}
        return [["sensor", "jump", "drift per step", "noise", "stuck"]] * bool(self) + [
            [
                name,
                *(words.get(text := f"{size:.2g}", text) for size in own[:3]),
                "caught" if own.stuck else "missed",
            ]
            for name, own in self.shown.items()
        ]

    def __repr__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.table, strict=True)]
        return "\n".join(
            [self.caption, *("  ".join(map(str.ljust, row, widths)).rstrip() for row in self.table)]
        )
