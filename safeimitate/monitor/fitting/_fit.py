"""From demonstrations to a clone and uncalibrated signals."""

import copy
import dataclasses
import functools
import itertools
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from safeimitate.episodes import Episode, check_finite, map_leaves
from safeimitate.models import (
    OVERFLOW,
    ClonedPolicy,
    Encoded,
    Layout,
    Lazy,
    Response,
    Steps,
    encode_all,
    mended,
    train_clone,
    train_response,
)
from safeimitate.monitor._settings import Settings, signal_name
from safeimitate.monitor.data._columns import Columns, first_columns, in_order_all, names_in
from safeimitate.monitor.data._excerpts import Excerpts
from safeimitate.monitor.data._provenance import fingerprint
from safeimitate.monitor.fitting._action_set import Reference, action_reference, fit_gate
from safeimitate.monitor.fitting._examples import Examples, keep_examples
from safeimitate.monitor.fitting._report import FitReport, clone_errors
from safeimitate.monitor.scoring._peaks import scaled
from safeimitate.monitor.scoring._scorer import Scorer
from safeimitate.signals import BUILT_IN, Data, DetectorState, FittedSignal, OwnSignal, State
from safeimitate.spaces import Actions, Album, Sensors, fit_views, infer_action_space, infer_observation_space

ALWAYS_FITTED = ("state", "transition")  # action sets and safety actions use their models
_FEWEST = 3
_FEWEST_TO_SPARE = 10  # with fewer demonstrations, the clone needs them all
_MOST_MEASURED = 100  # episodes; more would add time and no accuracy
_FOR_RECORDS = 30  # episodes, if the held-out ones are fewer
_PARTS, _SHORTEST_CUT = 10, 100  # one or two recordings are cut into parts, if one has this many steps
_MOST_PROBE_VALUES = 1_000_000
_NO_EXPLORATION = (
    "The probes do not show what actions do: they have too few steps, or no exploration noise. So Recover "
    "will not compensate for faulty actuators. Record some with si.rollout(env, policy, 20, noise=0.15)."
)


@dataclasses.dataclass(frozen=True)
class Fitted:
    """What `fit` leaves. Every calibration starts from it."""

    scorer: Scorer
    gate: np.ndarray  # for `action_set`: see `fit_gate`
    assessment: Lazy[tuple[Reference, dict[str, float]]]  # of the clone: for `action_set`, and its errors
    examples: Examples
    album: Album  # of the examples
    trained: np.ndarray  # the demonstrations' fingerprints
    sample: Episode  # a few steps, on which a user's own parts are checked after loading
    seed: int
    report: FitReport  # without the clone's errors
    columns: Columns  # the names by which later episodes' columns are put in order
    probes: Excerpts
    response: Response | None  # what actions do, if the probes tell
    warning: str = ""  # on the demonstrations and the probes; not saved


def _held_out_count(n: int) -> int:
    # Nine is the fewest with which action_set can guarantee its default α of 0.1.
    return min(max(n // 5, 9 if n >= 30 else 1), _MOST_MEASURED)


def _spaces(
    settings: Settings, demos: list[Episode], columns: Columns, rng: np.random.Generator, crossed: bool
) -> tuple[Sensors, Actions]:
    observations = [episode.observations for episode in demos]
    observation_space, action_space = settings.observation_space, settings.action_space
    if observation_space is None:
        observation_space = infer_observation_space(observations)
    if all(episode.actions is None for episode in demos):
        action_space = None
    elif action_space is None:
        action_space = infer_action_space([own.actions for own in demos if own.actions is not None])
    views = fit_views(observation_space, observations, settings.encoder, rng, learn=not crossed)
    names = names_in(observation_space, columns)
    sensors = Sensors(observation_space, settings.observation_space is None, views, names)
    return sensors, Actions.of(action_space, settings.action_space is None)


def stream(seed: int, name: str, stage: int) -> np.random.Generator:
    """A signal's own random numbers, so that what it learns does not depend on which others are on."""
    return np.random.default_rng([seed, zlib.crc32(name.encode()), stage])


def no_clone() -> ClonedPolicy:
    raise ValueError("This monitor was fitted on episodes with no actions, so it has no clone of a policy.")


def _clone(layout: Layout, halves: list[list], rng: np.random.Generator) -> ClonedPolicy:
    networks = train_clone(layout.units, halves, copy.deepcopy(rng))
    return ClonedPolicy(layout.sensors, layout.actions, layout.units, networks)


def _assess(scorer: Scorer, gate: np.ndarray, held_out: list[Encoded], fresh: bool) -> tuple[Reference, dict]:
    if scorer.layout.actions.absent:
        return Reference(np.zeros(0), np.zeros(0, np.int64)), {}
    errors = clone_errors(scorer.clone(), scorer.layout, [steps for _, steps in held_out])
    return action_reference(scorer, gate, held_out if fresh else []), errors


class _Fit:
    """One run of `fit`. Episodes are handled by index, in a seeded order."""

    def __init__(
        self,
        settings: Settings,
        episodes: list[Episode],
        probes: Sequence[Episode],
        like: Layout | None,
        crossed: bool,
    ) -> None:
        self.named = first_columns(episodes)
        episodes = in_order_all(episodes, self.named)
        self.settings, self.episodes = settings, episodes
        self.seed = int(np.random.SeedSequence(settings.seed).generate_state(1)[0])
        self.rng = np.random.default_rng(self.seed)
        usable = [index for index, episode in enumerate(episodes) if not episode.failed]
        self.usable, self.failed, self.cut = usable, len(episodes) - len(usable), len(usable) < _FEWEST
        if self.cut and max(map(len, self.pick(usable)), default=0) < _SHORTEST_CUT:
            raise ValueError(
                f"fit needs at least {_FEWEST} demonstrations that did not fail, got {len(usable)} of "
                f"{len(episodes)}: one for each ensemble, and one to check them on. Record more, or one of "
                f"{_SHORTEST_CUT} steps or longer."
                + " If the failed ones are sound, load them with failed=lambda episode: False."
                * (len(usable) < len(episodes))
            )
        parts = self._parts() if self.cut else []
        order = self.rng.permutation(range(len(episodes), len(episodes) + len(parts)) or usable).tolist()
        self.held_out, self.own = np.split(order, [_held_out_count(len(order))])
        self.spared = len(order) >= _FEWEST_TO_SPARE and not self.cut
        self.cloned = self.own if self.spared else np.array(order)
        # Parts would make a slow sensor look like one that varies only between episodes.
        whole = np.array(usable) if self.cut else self.cloned
        self.sensors, self.actions = (
            (like.sensors, like.actions)
            if like
            else _spaces(settings, self.pick(whole), self.named, self.rng, crossed)
        )
        self.encoded = encode_all(episodes, self.sensors, self.actions)
        self.columns = self.sensors.columns(settings.ignore)
        if not len(self.columns):
            raise ValueError("ignore names every sensor. Keep at least one.")
        for index in usable:
            self._check_finite(index)
        self.trained = np.array([fingerprint(self.encoded[index]) for index in usable])
        self.repairs = self._mend(usable)
        in_order = [steps for _, steps in self.numbers(np.sort(whole))]
        layout = Layout.fit(self.sensors, self.actions, self.columns, in_order)
        self.layout = (
            dataclasses.replace(layout, tasks=like.tasks) if like else layout.with_tasks(self.pick(usable))
        )
        self.encoded += [self.encoded[index].excerpt(first, end) for index, first, end in parts]
        self.episodes = [episode for episode, _ in self.encoded]
        self.probed, self.probes = bool(probes), self._probes(probes)
        for index in self.held_out:
            if not self.encoded[index].is_sound(self.layout.units):
                raise ValueError(
                    f"In episode {index}, an observation or action lies over {OVERFLOW:g} standard "
                    "deviations from the other demonstrations'. Repair that episode or leave it out."
                )

    def _parts(self) -> list[tuple[int, int, int]]:
        """The episode, first step and end of each part of the recordings."""
        total = sum(map(len, self.pick(self.usable)))
        return [
            (index, first, end)
            for index, steps in zip(self.usable, map(len, self.pick(self.usable)), strict=True)
            for first, end in itertools.pairwise(
                np.linspace(0, steps, -(-_PARTS * steps // total) + 1).astype(int).tolist()
            )
        ]

    def _probes(self, probes: Sequence[Episode]) -> list[Encoded]:
        """Failed ones too, since the dynamics are the same there."""
        try:
            if probes and self.actions.absent:
                raise ValueError("They show what actions do, but the demonstrations have no actions.")
            check_finite(probes)
            encoded = encode_all(in_order_all(probes, self.named), self.sensors, self.actions)
        except ValueError as error:
            raise ValueError(f"The probes cannot be used. {error}") from error
        self.trained = np.array([*self.trained, *map(fingerprint, encoded)])
        sound = [own for own in encoded if own.is_sound(self.layout.units)]
        return mended(sound, self.actions, self.sensors.sensed)[0] if sound else []

    def _kept_probes(self) -> Excerpts:
        """A bounded sample, which keeps the dynamics from forgetting them in calibration."""
        kept, room = [], _MOST_PROBE_VALUES // (self.sensors.size + 2 * self.actions.size)
        for _, (observations, actions, _) in self.probes:
            if steps := min(len(actions), room):
                kept.append((Steps(observations[:steps], actions[:steps], actions[:steps]), 0, -1))
                room -= steps
        return Excerpts.of(self.layout, kept)

    def pick(self, indices: Any) -> list[Episode]:
        return [self.episodes[index] for index in indices]

    def numbers(self, indices: Any) -> list[Encoded]:
        return [self.encoded[index] for index in indices]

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
        episodes, glitches = mended(
            [self.encoded[index] for index in usable], self.actions, self.sensors.sensed
        )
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

    def _built_in(self, name: str, data: Data) -> Any:
        signal = BUILT_IN[name].fit(self.layout, data, stream(self.seed, name, 0))
        if isinstance(signal, State) and self.settings.detector is not None:
            return DetectorState.of(signal, self.settings.detector, self.seed, data)
        return signal

    def _scorer(self, data: Data) -> Scorer:
        given = {
            signal_name(signal): signal
            for signal in self.settings.signals
            if not (self.actions.absent and isinstance(signal, str) and BUILT_IN[signal].needs_clone)
        }
        if not given:
            raise ValueError(
                f"The signals {self.settings.signals} need actions, and these episodes have none."
            )
        names = [name for name in BUILT_IN if name in ALWAYS_FITTED or isinstance(given.get(name), str)]
        built_in = {name: self._built_in(name, data) for name in names}
        signals: dict[str, FittedSignal] = {}
        for name in dict.fromkeys([*(name for name in BUILT_IN if name in given), *given]):
            if isinstance(own := given[name], str):
                signals[name] = built_in[name]
            else:
                own.fit(self.pick(self.own))
                signals[name] = OwnSignal.of(self.layout, own)
        halves = [[steps for _, steps in self.numbers(self.cloned[half::2])] for half in range(2)]
        clone = no_clone if self.actions.absent else functools.partial(_clone, self.layout, halves, self.rng)
        return Scorer(self.layout, Lazy(clone), signals, built_in)

    def _gate(self) -> np.ndarray:
        # Its scale comes from a split of the clone's own episodes, so the held-out ones stay fresh.
        unseen, seen = np.split(self.cloned, [min(max(len(self.cloned) // 4, 1), _MOST_MEASURED)])
        state = self._built_in("state", Data(self.numbers(seen), ()))
        return fit_gate(state.novelty(np.concatenate(self.layout.states(self.numbers(unseen)))))

    def run(self) -> Fitted:
        layout = self.layout
        data = Data(self.numbers(self.own), self.numbers(self.held_out), (), self.probes, endless=self.cut)
        scorer = scaled(
            self._scorer(data), data.held_out, data.train[: max(_FOR_RECORDS - len(data.held_out), 0)]
        )
        gate, used = self._gate(), np.array(self.usable)
        report = FitReport(
            demonstrations=len(used),
            failed=self.failed,
            held_out=len(self.held_out) * self.spared,
            steps=sum(map(len, self.pick(used))),
            static_sensors=tuple(
                self.sensors.names[i] for i in np.unique(layout.owners[layout.units.static])
            ),
            ignored_sensors=tuple(self.sensors.names[i] for i in self.sensors.indices(self.settings.ignore)),
            errors={},
        )
        numbers = [Encoded(None, steps) for _, steps in data.held_out]  # type: ignore[arg-type]
        examples = keep_examples(used, [steps for _, steps in self.numbers(used)], layout.units)
        shown = [episode.observations for episode in self.pick(examples.indices)]
        sample = self.episodes[used[0]].excerpt(0, 8)
        probes = [steps for _, steps in self.probes]
        response = train_response(layout, probes, data.steps[0], stream(self.seed, "response", 0))
        return Fitted(
            scorer,
            gate,
            Lazy(functools.partial(_assess, scorer, gate, numbers, self.spared)),
            examples,
            Album.keep(self.sensors, shown, examples.lengths.tolist()),
            self.trained,
            copy.deepcopy(sample.replace(observations=map_leaves(np.asarray, sample.observations))),
            self.seed,
            report,
            {"observations": self.sensors.names, **self.named} if self.sensors.plain else self.named,
            self._kept_probes(),
            response,
            " ".join(filter(None, [self.repairs, _NO_EXPLORATION * (self.probed and response is None)])),
        )


def fit(
    settings: Settings,
    episodes: list[Episode],
    probes: Sequence[Episode] = (),
    like: Layout | None = None,
    crossed: bool = False,
) -> Fitted:
    """``like`` is given where several fits must read observations, actions and tasks alike.

    If the episodes are to be ``crossed``, and so ranked, the sensors may learn nothing from them.
    """
    return _Fit(settings, episodes, probes, like, crossed).run()
