"""The monitor, as users call it."""

import copy
import dataclasses
import os
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from safeimitate._compile import require_compiler
from safeimitate.episodes import Episode, Journal, as_episodes, check_replaceable, load_episodes
from safeimitate.models import Layout, Simulator, Steps, encode_all
from safeimitate.monitor._settings import Settings, check_signals, signal_name
from safeimitate.monitor.calibration._calibrate import Calibrated, calibrate
from safeimitate.monitor.calibration._cross_fit import cross_fit
from safeimitate.monitor.calibration._guarantee import FAR, Guarantee, Updates
from safeimitate.monitor.calibration._sensitivity import Sensitivity
from safeimitate.monitor.data._columns import in_order, in_order_all
from safeimitate.monitor.data._provenance import check_fresh, fingerprint
from safeimitate.monitor.files import _loading, _saving
from safeimitate.monitor.fitting._action_set import ActionSet, action_set
from safeimitate.monitor.fitting._examples import Demonstration, nearest
from safeimitate.monitor.fitting._fit import Fitted, fit
from safeimitate.monitor.fitting._report import FitReport, UnfitCloneWarning
from safeimitate.monitor.scoring._batch import Batch
from safeimitate.monitor.updating._update import FAILED, update
from safeimitate.monitor.verdicts._run import Run
from safeimitate.monitor.verdicts._trace import Trace, trace
from safeimitate.signals import SIGNALS, OwnSignal, Signal
from safeimitate.spaces import Encoder
from safeimitate.storage import KIND


class SafetyMonitor:
    """Clones a policy from demonstrations, and raises an alarm when an episode stops looking like them.

    Args:
        observation_space: Inferred from the demonstrations if left out.
        action_space: Likewise. Inferred bounds raise no alarm.
        seed: Makes `fit` and `calibrate` reproducible.
        signals: Any of `SIGNALS`, and your own `Signal` objects. A built-in one is on where the data allow.
        detector: The state signal's anomaly detector. By default, the distance to the nearest of a
            bounded number of demonstrated states.
        encoder: Turns a batch of images into features: a function, a torch module, or a pretrained model's
            name or folder, such as "facebook/dinov2-small". By default, a small one is fitted.
        ignore: Sensors, by name or index, that neither the signals nor the clone may look at.
    """

    def __init__(
        self,
        observation_space: spaces.Space | None = None,
        action_space: spaces.Space | None = None,
        *,
        seed: int | None = None,
        signals: Sequence[str | Signal] = SIGNALS,
        detector: Any = None,
        encoder: Encoder | str | os.PathLike[str] | None = None,
        ignore: Sequence[str | int] = (),
    ) -> None:
        require_compiler()
        given = Settings(observation_space, action_space, seed, signals, detector, encoder, ignore)
        self._settings = given.checked()
        self._adopt(None, None)

    def _adopt(self, fitted: Fitted | None, calibrated: Calibrated | None) -> Self:
        # One assignment, so that an interrupt, or another thread, sees either the old state or the new.
        self._state: tuple[Fitted | None, Calibrated | None, dict] = fitted, calibrated, {}  # and a cache
        return self

    @property
    def _fitted(self) -> Fitted:
        if self._state[0] is None:
            raise ValueError("This monitor is not fitted. Call monitor.fit(demos) first.")
        return self._state[0]

    @property
    def _calibrated(self) -> Calibrated:
        _, calibrated = self._fitted, self._state[1]  # a monitor that is not even fitted says so
        if calibrated is None:
            raise ValueError(
                "This monitor is not calibrated. Call monitor.calibrate(si.rollout(env, policy, 300)), with "
                "the policy that it is to guard: your own, or the clone, monitor.policy."
            )
        return calibrated

    def fit(self, demos: Any, probes: Any = None) -> Self:
        """Fit the signals, leaving failed episodes out. Discards any calibration.

        The policy is cloned now if a signal needs the clone, and otherwise when it is first used.

        Args:
            demos: A list of `Episode`, a path, imitation's trajectories or a Minari dataset. One long
                recording is enough, and it need not have actions.
            probes: Episodes with exploration noise, from which the dynamics learn what actions do. Too
                few, or ones with no noise, draw a warning.
        """
        fitted = fit(self._settings, as_episodes(demos), () if probes is None else as_episodes(probes))
        _warn(fitted.warning, UserWarning)
        return self._adopt(fitted, None)

    def calibrate(
        self,
        episodes: Any,
        alpha: float = 0.05,
        *,
        confidence: float | None = None,
        stretch: int | None = None,
    ) -> Self:
        """Set the alarm level from nominal episodes of the policy that will be deployed.

        Args:
            episodes: Fault-free episodes that `fit` has not seen. Failed ones are not ranked.
            alpha: The false-alarm rate per episode.
            confidence: If given, the rate holds for this very calibration with this confidence.
            stretch: For a task that never ends: guarantee ``alpha`` per stretch of this many steps.
        """
        fitted, episodes = self._fitted, as_episodes(episodes)
        calibrated = calibrate(fitted, episodes, alpha, confidence, stretch)
        # A machine's logs have no policy that more demonstrations would mend.
        logs = stretch or all(own.actions is None or (own.source and own.seed is None) for own in episodes)
        if not logs:
            _warn(calibrated.guarantee.unfitness, UnfitCloneWarning)
        return self._adopt(fitted, calibrated)

    def update(self, episodes: Any) -> Self:
        """Let the alarm levels follow slow drift, from later episodes of the deployed policy.

        Give them in recording order, alarms and all, one at a time or many. Those that it has seen are
        passed over. Faulty ones, and all during a sudden change, are left out. `guarantee` says what
        holds, and how far the levels have moved.

        Args:
            episodes: As for `calibrate`, or a folder of recorded runs. Where a safety action intervened, the
                steps until then count.
        """
        fitted, before = self._fitted, self._calibrated
        named = isinstance(episodes, str | os.PathLike)
        episodes = load_episodes(episodes, allow_nan=True) if named else as_episodes(episodes)
        calibrated, left_out = update(fitted, before, episodes)
        if calibrated is before or (updates := calibrated.guarantee.updates) is None:
            return self
        reasons = "; ".join(
            f"{count} that {reason}" for reason, count in left_out.items() if reason != FAILED
        )
        unit = "stretches" if before.guarantee.stretch else "episodes"
        far = updates.farthest >= FAR > (before.guarantee.updates or Updates()).farthest
        notes = (
            reasons and f"This update left out some of the {unit}: {reasons}.",
            updates.suspension,
            updates.movement * far,
        )
        _warn(" ".join(filter(None, notes)), UserWarning)
        return self._adopt(fitted, calibrated)

    def cross_fit(self, episodes: Any, alpha: float = 0.05, *, folds: int = 5) -> Self:
        """Fit and calibrate on the same few episodes. The proven bound is weaker: see `Guarantee.bound`.

        The episodes must come from the policy that will be guarded. A step costs ``folds`` times as much.
        """
        fitted, calibrated = cross_fit(self._settings, as_episodes(episodes), alpha, folds)
        _warn(fitted.warning, UserWarning)
        return self._adopt(fitted, calibrated)

    def at_level(self, level: float, *, note: str = "") -> Self:
        """A copy that alarms when ``p_value <= level``, which is then its false-alarm rate.

        ``note`` is a sentence for `guarantee`, on how the level was chosen.
        """
        calibrated = self._calibrated
        guarantee = calibrated.guarantee
        steps = guarantee.ranked + 1
        if not isinstance(level, float | int | np.floating) or not 1 - 1e-9 <= level * steps <= steps:
            raise ValueError(
                f"level must be from {1 / steps:.4g} to 1 with {guarantee.ranked} ranked episodes, "
                f"got {level!r}."
            )
        attained = int(level * steps + 1e-9) / steps
        terms = {"alpha": float(level), "confidence": None, "level": attained, "note": note}
        calibrated = calibrated.changed(calibrated.scorer.at_level(attained), **terms)
        return copy.copy(self)._adopt(self._fitted, calibrated)

    def only(self, *names: str | Sequence[str]) -> Self:
        """A calibrated copy, not retrained, with just these signals on, as if the others had never been."""
        fitted, calibrated = self._fitted, self._calibrated
        active = calibrated.scorer.signals
        signals: tuple[Any, ...] = tuple(
            name for own in names for name in (own if isinstance(own, list | tuple | set) else [own])
        )
        for name, signal in {**fitted.scorer.given, **calibrated.scorer.given}.items():
            if name in signals and not signal.is_on:
                raise ValueError(
                    f"only cannot keep the signal {name!r}, which is off: it needs {signal.lacking}."
                )
        if not signals or not set(signals) <= active.keys():
            raise ValueError(
                f"only needs one or more of this monitor's signals, {list(active)}; got {signals}."
            )
        if calibrated.guarantee.folds:
            raise ValueError(
                "A cross-fitted monitor cannot drop signals. Pass signals= to a new SafetyMonitor."
            )
        if self._settings.detector is not None and "state" not in signals:
            raise ValueError(
                'This monitor\'s action_set rests on its detector, so only must include "state".'
            )
        twin = copy.copy(self)
        twin._settings = dataclasses.replace(
            self._settings,
            signals=tuple(signal for signal in self._settings.signals if signal_name(signal) in signals),
        )
        fitted = dataclasses.replace(fitted, scorer=fitted.scorer.only({*signals}))
        if calibrated.tracking is not None:
            kept = np.isin(list(active), signals)[calibrated.scorer.statistic.channels.signal]
            calibrated = calibrated._replace(tracking=calibrated.tracking.where(kept))
        return twin._adopt(fitted, calibrated.changed(calibrated.scorer.only({*signals})))

    @property
    def policy(self) -> Any:
        """The clone: ``policy(obs)`` gives an action, and ``policy.predict`` follows Stable-Baselines3."""
        fitted, cache = self._fitted, self._state[2]
        if "policy" not in cache:
            cache["policy"] = fitted.scorer.clone()
            _warn(_report(fitted).shortfall, UnfitCloneWarning)
        return cache["policy"]

    @property
    def guarantee(self) -> Guarantee:
        """What is guaranteed, and on what."""
        return self._calibrated.guarantee

    @property
    def sensitivity(self) -> Sensitivity:
        """What this calibration can see: by sensor, the least jump, drift and noise that it catches."""
        calibrated, cache = self._calibrated, self._state[2]
        if "sensitivity" not in cache:
            cache["sensitivity"] = Sensitivity(calibrated.scorer, calibrated.excerpts)
        return cache["sensitivity"]

    @property
    def fit_report(self) -> FitReport:
        """What `fit` found in the demonstrations."""
        return _report(self._fitted)

    @property
    def is_calibrated(self) -> bool:
        """Whether it has a threshold, and so can give verdicts."""
        return self._state[1] is not None

    @property
    def threshold(self) -> float:
        """The statistic above which the alarm comes."""
        return self._calibrated.scorer.threshold

    @property
    def nominal_peaks(self) -> np.ndarray:
        """The statistic's peak in each ranked episode."""
        return np.concatenate([fold.statistic.peaks for fold in self._calibrated.scorer.folds])

    @property
    def learned_from(self) -> np.ndarray:
        """A content hash and the reset seed of each episode that `fit` or `calibrate` has learned from."""
        return np.concatenate([self._fitted.trained, self._calibrated.learned])

    @property
    def nominal_steps(self) -> list[Steps]:
        """Excerpts of the ranked episodes, as numbers: a sample of how the guarded policy behaves."""
        return [steps for steps, _, _ in self._calibrated.excerpts.parts]

    def check_fresh(self, episodes: Sequence[Episode]) -> None:
        """Refuse episodes that the monitor has learned from, or that are given twice."""
        encoded = encode_all(
            in_order_all(episodes, self._fitted.columns), self.layout.sensors, self.layout.actions
        )
        check_fresh([*map(fingerprint, encoded)], self.learned_from)

    @property
    def layout(self) -> Layout:
        """How observations and actions become numbers."""
        (_, calibrated, cache), layout = self._state, self._fitted.scorer.layout
        if calibrated is not None and "layout" not in cache:
            later = calibrated.scorer.layout
            cache["layout"] = dataclasses.replace(layout, tasks=later.tasks, extras=later.extras)
        return cache.get("layout", layout)

    @property
    def observation_space(self) -> spaces.Space | None:
        """As given, or as `fit` inferred it."""
        return self._settings.observation_space if self._state[0] is None else self.layout.sensors.space

    @property
    def action_space(self) -> spaces.Space | None:
        """As given, or as `fit` inferred it; None if the demonstrations had no actions."""
        if self._state[0] is None:
            return self._settings.action_space
        return None if self.layout.actions.absent else self.layout.actions.space

    @property
    def sensor_names(self) -> list[str]:
        """The name of each index that a verdict's ``sensor`` can hold."""
        return list(self.layout.sensors.names)

    @property
    def example_observation(self) -> Any:
        """The first observation of a demonstration."""
        return copy.deepcopy(self._fitted.sample.observation(0))

    @property
    def signals(self) -> dict[str, Any]:
        """The signals that are on, by name: your own as they are now fitted, and None for a built-in one."""
        signals = (self._state[1] or self._fitted).scorer.signals
        return {name: own.signal if isinstance(own, OwnSignal) else None for name, own in signals.items()}

    def start(self, task: object = None, *, record: str | os.PathLike[str] | None = None) -> Run:
        """A live run, for a loop with no environment: call ``run.step(obs, proposed)`` before each action.

        With ``record``, its episodes are written to that folder as they happen, for `load_episodes`.
        """
        run = Run(self.start_batch(1), None if record is None else Journal(record))
        run.reset(task)
        return run

    def start_batch(self, slots: int) -> Batch:
        """Live runs side by side, for vector environments."""
        scorer, guarantee, *_ = self._calibrated
        batch = scorer.batch(slots)
        batch.covered = [*guarantee.tasks] if guarantee.other_tasks == 0 else ()
        return batch

    def simulator(self) -> Simulator:
        """The learned models, for a safety action that looks ahead from the states in `Batch.recent`."""
        dynamics = self._calibrated.scorer.built_in["transition"].weights.dynamics
        return Simulator(self.layout.units, dynamics, self._fitted.response)

    def in_order(self, episode: Episode) -> Episode:
        """``episode`` with its named columns in the demonstrations' order, as `score` reads it."""
        return in_order(episode, self._fitted.columns)

    def score(self, episode: Episode) -> Trace:
        """The verdicts that a live run gives on this episode, one per action."""
        if not isinstance(episode, Episode):
            raise ValueError(
                f"score takes one Episode, got a {type(episode).__name__}. Score a list in a loop."
            )
        return trace(self._calibrated.scorer, self.in_order(episode))

    def action_set(self, obs: Any, alpha: float = 0.1) -> ActionSet:
        """The actions that the expert might take here; empty if the state is novel.

        In a new episode of the expert, the expected share of steps whose action falls outside is at most
        ``alpha``. It needs `fit` alone.
        """
        fitted, thresholds = self._fitted, self._state[2]
        fitted.scorer.clone()  # which says so if there is none
        if not isinstance(alpha, float) or alpha not in thresholds:
            thresholds[alpha] = fitted.assessment()[0].threshold(alpha)
        return action_set(fitted.scorer, fitted.gate, thresholds[alpha], obs)

    def nearest_demonstration(self, obs: Any) -> Demonstration:
        """The demonstration that comes closest to ``obs``, among the sample that the monitor keeps."""
        fitted, layout = self._fitted, self.layout
        return nearest(fitted.examples, fitted.album, layout, layout.sensors.encode(obs, batched=False))

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write one file at exactly ``path``, atomically and with no pickle.

        It replaces a monitor, but episodes or other data only with ``force``.
        """
        check_replaceable(path, KIND, force)
        _saving.save(path, self._settings, self._fitted, self._state[1])

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        signals: Sequence[str | Signal] = (),
        detector: Any = None,
        encoder: Encoder | str | os.PathLike[str] | None = None,
    ) -> Self:
        """Read a saved monitor. Your own parts are not in the file: pass them again, and they are checked."""
        monitor = cls()
        given = check_signals(signals) if signals else ()
        own = {signal.name: signal for signal in given if not isinstance(signal, str)}
        monitor._settings, fitted, calibrated = _loading.load(path, own, detector, encoder)
        return monitor._adopt(fitted, calibrated)

    def __deepcopy__(self, memo: dict) -> Self:
        return copy.copy(self)  # what fit and calibrate leave is replaced, never changed

    def __repr__(self) -> str:
        stage = "not fitted" if self._state[0] is None else "not calibrated"
        return f"SafetyMonitor({f'alpha={self.guarantee.alpha:g}' if self.is_calibrated else stage})"


def _report(fitted: Fitted) -> FitReport:
    cloned = fitted.scorer.clone.value is not None
    return dataclasses.replace(fitted.report, errors=fitted.assessment()[1] if cloned else {})


def _warn(message: str, category: type[Warning]) -> None:
    if message:
        warnings.warn(message, category, stacklevel=3)
