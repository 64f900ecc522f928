"""From demonstrations to a clone and uncalibrated signals."""

import copy
import dataclasses
from typing import Any

import numpy as np

from safeimitate.cloning import (
    OVERFLOW,
    ClonedPolicy,
    Steps,
    fit_units,
    static_columns,
    train_clone,
    train_dynamics,
)
from safeimitate.detectors import as_detector
from safeimitate.episodes import Episode, check_finite
from safeimitate.monitor._action_set import Reference, fit_gate, joint_score
from safeimitate.monitor._columns import Columns, align_all, first_columns, names_in
from safeimitate.monitor._encoded import encode_all
from safeimitate.monitor._examples import Examples, keep_examples
from safeimitate.monitor._fit_report import FitReport, clone_errors
from safeimitate.monitor._glitches import mended
from safeimitate.monitor._judge import Judge
from safeimitate.monitor._model import NO_ALARM, Model
from safeimitate.monitor._novelty import fit_novelty
from safeimitate.monitor._precedents import no_precedents
from safeimitate.monitor._protocol import DetectorSignal, Signal
from safeimitate.monitor._provenance import fingerprint
from safeimitate.monitor._readings import BUILT_IN, OFF, SUPPLIED, lay_out
from safeimitate.monitor._settings import Settings, signal_name
from safeimitate.monitor._signals import ACTION, SIGNALS, STATE
from safeimitate.spaces import (
    Actions,
    Sensors,
    fit_encoders,
    infer_action_space,
    infer_observation_space,
)

_FEWEST = 3
_FEWEST_TO_SPARE = 10  # with fewer demonstrations, the clone needs them all
_MOST_MEASURED = 100  # episodes; more would add time and no accuracy


@dataclasses.dataclass(frozen=True)
class Fitted:
    """What `fit` leaves. Every calibration starts from it."""

    judge: Judge
    policy: ClonedPolicy
    reference: Reference
    examples: Examples
    trained: np.ndarray  # the demonstrations' fingerprints
    probe: Episode  # a few steps, on which a user's own parts are checked after loading
    seed: int
    report: FitReport
    columns: Columns  # the names by which later episodes' columns are put in order
    repairs: str = ""  # a warning on the demonstrations; not saved


def _held_out_count(n: int) -> int:
    # Nine is the fewest with which action_set can promise its default α of 0.1.
    return min(max(n // 5, 9 if n >= 30 else 1), _MOST_MEASURED)


def _layout(
    settings: Settings, demos: list[Episode], columns: Columns, rng: np.random.Generator
) -> tuple[Sensors, Actions]:
    observations = [episode.observations for episode in demos]
    observation_space, action_space = settings.observation_space, settings.action_space
    if observation_space is None:
        observation_space = infer_observation_space(observations)
    if action_space is None:
        action_space = infer_action_space([episode.actions for episode in demos])
    encoders = fit_encoders(observation_space, observations, settings.encoder, rng)
    names = names_in(observation_space, columns)
    sensors = Sensors(observation_space, settings.observation_space is None, encoders, names)
    return sensors, Actions(action_space, settings.action_space is None)


def gate_judge(judge: Judge) -> Judge:
    """``judge`` with just the two signals behind `action_set` on, whichever the alarm uses."""
    detector = {i: signal for i, signal in judge.supplied.items() if isinstance(signal, DetectorSignal)}
    sources = np.full(len(judge.names), OFF)
    sources[[STATE, ACTION]] = SUPPLIED if detector else BUILT_IN, BUILT_IN
    channels, _ = lay_out(sources, judge.actions.size, judge.model.units.static)
    return dataclasses.replace(judge.replace(sources=sources, channels=channels), supplied=detector)


class _Fit:
    """One run of `fit`. Episodes are handled by index, in a seeded order."""

    def __init__(
        self, settings: Settings, episodes: list[Episode], layout: tuple[Sensors, Actions] | None
    ) -> None:
        self.named = first_columns(episodes)
        episodes = align_all(episodes, self.named)
        self.settings, self.episodes = settings, episodes
        self.seed = int(np.random.SeedSequence(settings.seed).generate_state(1)[0])
        self.rng = np.random.default_rng(self.seed)
        usable = [index for index, episode in enumerate(episodes) if not episode.failed]
        if len(usable) < _FEWEST:
            raise ValueError(
                f"fit needs at least {_FEWEST} demonstrations that did not fail, got {len(usable)} of "
                f"{len(episodes)}: one for each ensemble, and one to check them on. Record more, or cut a "
                "long recording into several episodes."
            )
        order = self.rng.permutation(usable).tolist()
        self.held_out, self.own = np.split(order, [_held_out_count(len(order))])
        self.spared = len(order) >= _FEWEST_TO_SPARE
        self.cloned = self.own if self.spared else np.array(order)
        self.sensors, self.actions = layout or _layout(settings, self.pick(self.cloned), self.named, self.rng)
        self.encoded = encode_all(episodes, self.sensors, self.actions)
        ignored = np.isin(self.sensors.owners, self.sensors.indices(settings.ignore))
        if ignored.all():
            raise ValueError("ignore names every sensor. Keep at least one.")
        self.columns = np.flatnonzero(~ignored)
        for index in usable:
            self._check_finite(index)
        self.trained = np.array([fingerprint(self.encoded[index]) for index in usable])
        self.repairs = self._mend(usable)
        self.units = fit_units(self.numbers(np.sort(self.cloned)), self.columns, self.actions)
        for index in self.held_out:
            if not self.encoded[index].is_sound(self.units):
                raise ValueError(
                    f"In episode {index}, an observation or action lies over {OVERFLOW:g} standard "
                    "deviations from the other demonstrations'. Repair that episode or leave it out."
                )

    def pick(self, indices: Any) -> list[Episode]:
        return [self.episodes[index] for index in indices]

    def numbers(self, indices: Any) -> list[Steps]:
        return [self.encoded[index].steps for index in indices]

    def states(self, indices: Any) -> list[np.ndarray]:
        return [self.units.states(steps.observations) for steps in self.numbers(indices)]

    def _check_finite(self, index: int) -> None:
        steps = self.encoded[index].steps
        if all((np.abs(part) < 1e150).all() for part in (steps.observations[:, self.columns], steps.actions)):
            return
        check_finite(self.episodes[: index + 1])
        raise ValueError(
            f"In episode {index}, an observation or action lies outside its space or beyond 1e150. "
            "Repair that episode or leave it out."
        )

    def _mend(self, usable: list[int]) -> str:
        """Take the wild readings out of the demonstrations, and say where they were."""
        episodes, glitches = mended([self.encoded[index] for index in usable], self.actions)
        for index, episode in zip(usable, episodes, strict=True):
            self.encoded[index] = episode
        sentences = []
        for glitch in glitches:
            if glitch.field == "actions":
                sentences.append(glitch.sentence(usable, f"action {glitch.column}"))
            elif glitch.column in self.columns:
                sentences.append(
                    glitch.sentence(usable, self.sensors.names[self.sensors.owners[glitch.column]])
                )
        return " ".join(sentences[:3])

    def _watching_states(self, judge: Judge, indices: Any) -> Judge:
        """``judge`` with its state signal fitted on these episodes."""
        novelty = fit_novelty(self.states(indices), self.units.static, self.rng)
        judge = judge.replace(novelty=novelty)
        if self.settings.detector is None:
            return judge
        detector = as_detector(self.settings.detector, seed=self.seed)
        signal = DetectorSignal(detector, self.sensors, self.units, novelty)
        signal.fit(self.pick(indices))
        return dataclasses.replace(judge, supplied={**judge.supplied, STATE: signal})

    def _signals(self) -> tuple[tuple[str, ...], np.ndarray, dict[int, Signal]]:
        names = tuple(dict.fromkeys([*SIGNALS, *map(signal_name, self.settings.signals)]))
        sources, supplied = np.full(len(names), OFF), {}
        for signal in self.settings.signals:
            index = names.index(signal_name(signal))
            sources[index] = BUILT_IN if isinstance(signal, str) else SUPPLIED
            if not isinstance(signal, str):
                signal.fit(self.pick(self.own))
                supplied[index] = copy.deepcopy(signal)
        if self.settings.detector is not None:
            sources[STATE] = SUPPLIED
        return names, sources, supplied

    def _reference(self, judge: Judge) -> Reference:
        def scores(scorer: Judge, indices: Any) -> list[np.ndarray]:
            # What the expert did is what ran, whatever a learner had proposed.
            scorer = gate_judge(scorer)
            return [scorer.replay(self.encoded[index].as_executed())["readings"] for index in indices]

        # The gate's scale comes from a split of the clone's own episodes, so the held-out ones stay fresh.
        unseen, seen = np.split(self.cloned, [min(max(len(self.cloned) // 4, 1), _MOST_MEASURED)])
        gate = fit_gate(np.concatenate(scores(self._watching_states(judge, seen), unseen))[:, STATE])
        held_out = scores(judge, self.held_out if self.spared else [])
        joint = [joint_score(gate, values[:, STATE], values[:, ACTION]) for values in held_out]
        return Reference(
            gate, np.concatenate([np.zeros(0), *joint]), np.array([len(x) for x in joint], np.int64)
        )

    def run(self) -> Fitted:
        units, rng = self.units, self.rng
        names, sources, supplied = self._signals()
        clone = train_clone(units, [self.numbers(self.cloned[half::2]) for half in range(2)], rng)
        dynamics = train_dynamics(units, self.numbers(self.own), self.numbers(self.held_out), rng)
        watched = ~static_columns(
            [units.controls(steps.actions) for steps in self.numbers(np.sort(self.cloned))]
        )
        channels, _ = lay_out(sources, self.actions.size, units.static)
        stand_in = fit_novelty(self.states(self.held_out[:1]), units.static, rng)
        model = Model(
            units,
            clone,
            dynamics,
            stand_in,
            no_precedents(len(self.columns)),
            watched,
            sources,
            channels,
            NO_ALARM,
        )
        judge = self._watching_states(Judge(self.sensors, self.actions, model, names, supplied), self.own)
        judge = judge.scaled_on([self.encoded[index] for index in self.held_out])

        policy = ClonedPolicy(self.sensors, self.actions, units, clone)
        used = np.sort([*self.own, *self.held_out])
        report = FitReport(
            demonstrations=len(used),
            failed=len(self.episodes) - len(used),
            held_out=len(self.held_out) * self.spared,
            steps=sum(map(len, self.pick(used))),
            static_sensors=tuple(
                dict.fromkeys(judge.sensor_name(column) for column in np.flatnonzero(units.static).tolist())
            ),
            ignored_sensors=tuple(self.sensors.names[i] for i in self.sensors.indices(self.settings.ignore)),
            errors=clone_errors(policy, self.numbers(self.held_out), watched),
        )
        first = self.episodes[used[0]]
        return Fitted(
            judge,
            policy,
            self._reference(judge),
            keep_examples(used, self.numbers(used), units),
            self.trained,
            copy.deepcopy(first.excerpt(0, 8)),
            self.seed,
            report,
            {"observations": self.sensors.names, **self.named} if self.sensors.plain else self.named,
            self.repairs,
        )


def fit(settings: Settings, episodes: list[Episode], layout: tuple[Sensors, Actions] | None = None) -> Fitted:
    """``layout`` is given where several fits must read observations and actions alike."""
    return _Fit(settings, episodes, layout).run()
