"""The monitors and baselines of an evaluation, under each of its calibrations."""

import copy
import functools
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from types import SimpleNamespace
from typing import Any

import numpy as np

from safeimitate.assurance.evaluation._rows import Key, check_monitors
from safeimitate.assurance.runs._checks import listed
from safeimitate.assurance.runs._conditions import Conditions
from safeimitate.baselines import BaselineSet, RankedScore
from safeimitate.conformal import alarm_level, check_count, check_level
from safeimitate.episodes import Episode, as_episodes
from safeimitate.monitor import BlindCalibrationError, SafetyMonitor

_ALPHA, _EPISODES = 0.05, 300

Record = Callable[[], list[Episode]]


class _Once:
    """Computes a function of an episode once, for all the calibrations and baselines that share it."""

    def __init__(self, function: Callable[[Episode], Any]) -> None:
        self._function = function
        self._known: weakref.WeakKeyDictionary[Episode, Any] = weakref.WeakKeyDictionary()

    def __call__(self, episode: Episode) -> Any:
        if (known := self._known.get(episode)) is None:
            known = self._known[episode] = self._function(episode)
        return known

    def __reduce__(self) -> tuple[type, tuple]:
        return _Once, (self._function,)


def _pick(scores: _Once, name: str, episode: Episode) -> np.ndarray:
    return scores(episode)[name]


class _Refused:
    """Stands for a calibration that a monitor refused as blind."""

    def score(self, episode: Episode) -> SimpleNamespace:
        zeros = np.zeros(len(episode))
        return SimpleNamespace(alarm=zeros, statistic=zeros, p_value=zeros + 1)


class Contenders:
    """Checks the arguments of `evaluate` that bear these names, before any episode is run."""

    def __init__(
        self,
        monitors: Any,
        baselines: str | Iterable[str] | BaselineSet,
        demos: Any,
        calibrations: int | None,
        size: int | None,
        alpha: float | None,
        conditions: Conditions,
    ) -> None:
        if not isinstance(baselines, BaselineSet):
            names = listed(() if baselines is None else baselines)
            baselines = BaselineSet(names, *conditions.spaces() if BaselineSet(names).names else ())
        self._baselines, self._repeated = copy.copy(baselines), calibrations is not None
        alone = baselines.names and (monitors is None or (isinstance(monitors, Mapping) and not monitors))
        self.given = {} if alone else check_monitors(monitors, calibrated=not self._repeated)
        if twice := self.given.keys() & set(baselines.names):
            raise ValueError(f"A monitor and a baseline are both called {twice.pop()!r}. Rename the monitor.")
        if demos is not None and not baselines.names:
            raise ValueError("demos are for the baselines to learn from. Name some, or leave demos out.")
        if size is not None and not (self._repeated or baselines.names):
            raise ValueError("calibration_episodes needs calibrations, or baselines to calibrate.")
        self._demos = None if demos is None else as_episodes(demos)
        self._alpha = None if alpha is None else check_level("alpha", alpha)

        self._settings = {name: own for name, monitor in self.given.items() if (own := _settings(monitor))}
        first = next(iter(self._settings.values()), {"alpha": _ALPHA})
        self._usual = {key: value for key, value in first.items() if key != "stretch"}
        had = (own.guarantee.episodes + own.guarantee.failed for own in self._guaranteed().values())
        self.size = next(had, _EPISODES) if size is None else size
        check_count("calibration_episodes", self.size, 1)
        if calibrations is not None:
            check_count("calibrations", calibrations, 1)
            if crossed := [name for name, own in self._guaranteed().items() if own.guarantee.folds]:
                raise ValueError(
                    f"The monitor {crossed[0]!r} is cross-fitted, so its calibration cannot be repeated "
                    "without fitting it again. Leave calibrations out, or use fit() for it."
                )
        if baselines.names:
            what, remedy = "calibration episodes for the baselines", "Raise calibration_episodes"
            alarm_level(self.size, **self._arguments(None), what=what, remedy=remedy)

    def _guaranteed(self) -> dict[str, SafetyMonitor]:
        return {name: own for name in self._settings if isinstance(own := self.given[name], SafetyMonitor)}

    def _arguments(self, name: str | None) -> dict[str, Any]:
        """The arguments of ``calibrate``."""
        own = self._usual if name is None else self._settings.get(name, self._usual)
        return own if self._alpha is None else own | {"alpha": self._alpha}

    def calibrated(self, records: Sequence[Record], bar: Callable[..., Iterable]) -> dict[Key, Any]:
        """The first of ``records`` gives the baselines' training episodes, and each other a calibration's."""
        training, *calibrations = records
        fixed = {
            name: self._as_given(name, monitor)
            for name, monitor in self.given.items()
            if not (self._repeated and hasattr(monitor, "calibrate"))
        }
        waiting = {name: _sharing(monitor) for name, monitor in self.given.items() if name not in fixed}
        if self._baselines.names:
            scores = _Once(self._baselines.fit(self._demos, training()).score)
            for name in self._baselines.names:
                waiting[name] = RankedScore(functools.partial(_pick, scores, name), name)
        found: dict[str, list] = {name: [] for name in (*self.given, *waiting)}
        for record in bar(calibrations, "Calibrate") if waiting else calibrations:
            episodes = record() if waiting else []
            for name, own in found.items():
                own.append(fixed[name] if name in fixed else self._calibrate(name, waiting[name], episodes))
        return {
            (name, number if self._repeated else None): monitor
            for name, own in found.items()
            for number, monitor in enumerate(own)
        }

    def _as_given(self, name: str, monitor: Any) -> Any:
        check_monitors({name: monitor})
        if self._alpha is None:
            return monitor
        if not hasattr(monitor, "at_level"):
            raise ValueError(f"The monitor {name!r} has no at_level(), so alpha cannot set its level.")
        return monitor.at_level(self._alpha)

    def _calibrate(self, name: str, monitor: Any, episodes: list[Episode]) -> Any:
        twin, options = copy.deepcopy(monitor), dict(self._arguments(name))
        try:
            twin.calibrate(episodes, options.pop("alpha"), **options)
        except BlindCalibrationError as error:
            warnings.warn(f"One calibration of {name!r} counts as raising no alarm. {error}", stacklevel=4)
            return _Refused()
        except ValueError as error:
            raise ValueError(
                f"Cannot calibrate {name!r} with calibration_episodes={self.size}. {error}"
            ) from error
        return twin


def _settings(monitor: Any) -> dict[str, Any]:
    """The arguments with which a monitor was calibrated, if they are known."""
    if not isinstance(monitor, SafetyMonitor | RankedScore) or not monitor.is_calibrated:
        return {}
    if isinstance(monitor, RankedScore):
        given = dict(zip(("alpha", "confidence"), monitor.guaranteed, strict=True))
    else:
        given = {name: getattr(monitor.guarantee, name) for name in ("alpha", "confidence", "stretch")}
    return {name: value for name, value in given.items() if value is not None}


def _sharing(monitor: Any) -> Any:
    """A plain score does not change with its calibration."""
    return RankedScore(_Once(monitor.statistic), monitor.name) if type(monitor) is RankedScore else monitor


def least_levels(monitors: Mapping[Key, Any], with_p_values: Set[str]) -> dict[str, float]:
    """For each monitor that gives p-values, the lowest level that all its calibrations can reach."""
    least: dict[str, float] = {}
    for (name, _), monitor in monitors.items():
        if isinstance(monitor, SafetyMonitor | RankedScore):
            ranked = (
                monitor.guarantee.ranked if isinstance(monitor, SafetyMonitor) else len(monitor.nominal_peaks)
            )
            least[name] = max(least.get(name, 0.0), 1 / (ranked + 1))
        elif name in with_p_values:
            least.setdefault(name, 0.0)
    return least
