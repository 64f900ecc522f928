"""The monitors of the fault benchmark other than the default one: baselines, and subsets of the signals."""

import weakref
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtr

import safeimitate as si
from experiments._cells import Cell, calibrated
from experiments.baselines import BASELINES
from safeimitate.monitor._signals import BINS

RIVALS = ("delta_star", "bayesian_surprise", "variance")
PER_STEP = "per-step threshold"
_SPAN = 12  # as for the built-in incongruence signal

_OPINIONS: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


class Rival:
    """Another measure of disagreement between the clone's two ensembles, in place of Δmax."""

    def __init__(self, name: str, policy: Any) -> None:
        self.name, self.policy, self._level = name, policy, 0.0

    def fit(self, episodes: Sequence[si.Episode]) -> None:
        pass

    def reset(self) -> None:
        self._level = 0.0

    def _measure(self, opinions: np.ndarray) -> np.ndarray:
        """From (steps, dimensions, 2 ensembles, values) to one number per step."""
        continuous = not self.policy.actions.categorical
        if self.name == "variance":
            return (opinions[..., :1] if continuous else opinions).var(axis=2).sum(axis=(1, 2))
        if continuous:
            edges = np.linspace(self.policy.units.action_low, self.policy.units.action_high, BINS + 1, axis=1)
            spreads = np.maximum(opinions[..., 1:], np.diff(edges)[:, None, :1])
            below = ndtr((edges[:, None, 1:-1] - opinions[..., :1]) / spreads)
            opinions = np.diff(below, prepend=0.0, append=1.0)
        opinions = opinions.clip(1e-12, None)
        return getattr(si, self.name)(opinions[:, :, 0], opinions[:, :, 1]).max(axis=1)

    def step(self, observation: Any, action: Any, previous_action: Any) -> float:
        self._level += (
            self._measure(np.array([self.policy.distributions(observation)]))[0] - self._level
        ) / _SPAN
        return self._level

    def score(self, episode: si.Episode) -> np.ndarray:
        if episode not in _OPINIONS:
            _OPINIONS[episode] = np.array(
                [self.policy.distributions(x) for x in episode.observations[: len(episode)]]
            )
        return lfilter([1 / _SPAN], [1, 1 / _SPAN - 1], self._measure(_OPINIONS[episode]))


class _Traces:
    """Scores each episode once, however many views ask for it."""

    def __init__(self, monitor: si.SafetyMonitor) -> None:
        self.monitor = monitor
        self._traces: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()

    def __getitem__(self, episode: si.Episode) -> si.Trace:
        if episode not in self._traces:
            self._traces[episode] = self.monitor.score(episode)
        return self._traces[episode]


class _View:
    """The alarms of ``monitor.only(*signals)``, read off the shared traces."""

    def __init__(self, traces: _Traces, signals: Sequence[str]) -> None:
        self.traces, self.signals = traces, signals
        self.threshold = traces.monitor.only(*signals).judge.threshold

    def statistic(self, trace: si.Trace) -> np.ndarray:
        return np.max([trace.evidence[name] for name in self.signals], axis=0)

    def score(self, episode: si.Episode) -> SimpleNamespace:
        statistic = self.statistic(self.traces[episode])
        return SimpleNamespace(statistic=statistic, alarm=np.maximum.accumulate(statistic) > self.threshold)


def other_monitors(cell: Cell, quick: bool) -> dict[str, Any]:
    """All share one fit and one calibration, and so the same training, shaping and ranked episodes."""
    spaces = cell.env.observation_space, cell.env.action_space
    baselines = [kind(*spaces, 0, effort=0.01 if quick else 1.0) for kind in BASELINES.values()]
    rivals = [Rival(name, cell.monitor.policy) for name in RIVALS]
    traces = _Traces(calibrated(cell.env, cell.demos, cell.rollouts, [*si.SIGNALS, *baselines, *rivals]))
    subsets: dict[str, Sequence[str]] = {name: [name] for name in BASELINES}
    subsets |= {f"without {name}": [other for other in si.SIGNALS if other != name] for name in si.SIGNALS}
    subsets |= {f"{name} for Δmax": [*subsets["without incongruence"], name] for name in RIVALS}
    subsets |= {f"only {name}": [name] for name in (*si.SIGNALS, *RIVALS)}
    views = {name: _View(traces, signals) for name, signals in subsets.items()}
    views[PER_STEP] = plain = _View(traces, ["isolation_forest"])
    steps = [plain.statistic(traces[episode]) for episode in cell.rollouts[:100] if not episode.failed]
    plain.threshold = float(np.quantile(np.concatenate(steps), 0.95))
    return views
