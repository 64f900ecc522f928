"""Per-episode conformal calibration.

Some episodes *shape* the statistic: the dynamics train on them, and the channels are scaled on them. The
others are *ranked*: their peaks set the threshold. No episode does both; `_lifting` handles the case in
which none can be spared.
"""

import bisect
import copy
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from safeimitate.cloning import adapt_dynamics
from safeimitate.conformal import alarm_level, allowed_exceedances, required_size
from safeimitate.episodes import Episode
from safeimitate.monitor._columns import align_all
from safeimitate.monitor._encoded import Encoded
from safeimitate.monitor._fitting import Fitted, gate_judge
from safeimitate.monitor._guarantee import Guarantee
from safeimitate.monitor._judge import Judge
from safeimitate.monitor._lifting import hardened, lifted
from safeimitate.monitor._model import Alarm
from safeimitate.monitor._precedents import keep_precedents, worth_keeping
from safeimitate.monitor._provenance import check_fresh, fingerprint
from safeimitate.monitor._readings import BUILT_IN
from safeimitate.monitor._signals import STATE, TRANSITION

_FEWEST_RANKED = 19
_FEWEST_TO_SCALE = 8
_FEWEST_TO_ADAPT = 24
_MOST_SHAPING = 400


class Calibrated(NamedTuple):
    """What `calibrate` leaves."""

    judge: Judge
    guarantee: Guarantee
    shaped: np.ndarray  # the fingerprints of the episodes that shaped the statistic
    signal_peaks: np.ndarray  # (ranked episodes, signals): each signal's highest evidence


def ranked_count(n: int, alpha: float, confidence: float | None) -> int:
    """How many of ``n`` episodes to rank: about half, and so many that the level is nearest to ``alpha``."""
    needed = required_size(alpha, confidence)
    # A second exceedance steadies the threshold, but matters less than dynamics that know the policy.
    target = min(n, max(needed, _FEWEST_RANKED))
    if n > max(target, 2 * needed) + _FEWEST_TO_ADAPT:
        target = max(target, 2 * needed + 1, (n + needed) // 2, n - _MOST_SHAPING)
    exceedances = allowed_exceedances(target, alpha, confidence)
    count = bisect.bisect_left(
        range(target), exceedances, key=lambda m: allowed_exceedances(m, alpha, confidence)
    )
    return count if n - count >= _FEWEST_TO_SCALE else n


def _learned(
    judge: Judge,
    own: list[Encoded],
    checked: list[Encoded],
    failures: list[Encoded],
    rng: np.random.Generator,
) -> Judge:
    """``judge`` once it has learned from some of the deployed policy's episodes, and from its failures."""
    model = judge.model
    if model.sources[TRANSITION] == BUILT_IN:
        parts = [steps for _, steps in own], [steps for _, steps in checked]
        judge = judge.replace(dynamics=adapt_dynamics(model.units, model.dynamics, *parts, rng))
    failures = [failure for failure in failures if failure.is_sound(model.units)]
    if failures and model.sources[STATE] == BUILT_IN:
        good, bad = (
            [model.units.states(steps.observations) for _, steps in part] for part in (own, failures)
        )
        judge = judge.replace(precedents=keep_precedents(good, bad, rng))
    supplied = copy.deepcopy(dict(judge.supplied))
    for signal in supplied.values():
        if hasattr(signal, "adapt"):
            signal.adapt([episode for episode, _ in own])
    return dataclasses.replace(judge, supplied=supplied)


def _shaped(
    judge: Judge, episodes: list[Encoded], failures: list[Encoded], rng: np.random.Generator
) -> Judge:
    """With enough episodes, half teach and the others set the scales. Otherwise all set the scales."""
    sound = [episode for episode in episodes if episode.is_sound(judge.model.units)]
    if len(episodes) < _FEWEST_TO_ADAPT or len(sound) < 2:
        return judge.scaled_on(episodes)
    return _learned(judge, sound[::2], sound[1::2], failures, rng).scaled_on(sound[1::2])


def usable(episodes: Sequence[Episode]) -> list[int]:
    """Which episodes did not fail. Those in which a safety action intervened are refused."""
    for index, episode in enumerate(episodes):
        if episode.intervened:
            raise ValueError(
                f"A safety action intervened in calibration episode {index}, so it does not show the "
                "policy's own behaviour. Record without a safety action (on_alarm=None)."
            )
    return [index for index, episode in enumerate(episodes) if not episode.failed]


def peaks_of(signal_peaks: np.ndarray, signals: list[int]) -> np.ndarray:
    """The ranked episodes' peaks, ascending, with just these signals on."""
    # A non-finite step alarms whichever signals are on.
    broken = (signal_peaks == np.inf).any(axis=1)
    return np.sort(np.where(broken, np.inf, signal_peaks[:, signals].max(axis=1)))


def _novel_share(fitted: Fitted, episodes: Sequence[Encoded]) -> float:
    scorer, sample = gate_judge(fitted.judge), episodes[:: -(-len(episodes) // 30)]
    edge = fitted.reference.gate[0]
    return float(
        np.mean([np.mean(scorer.replay(episode)["readings"][:, STATE] > edge) for episode in sample])
    )


def describe(fitted: Fitted, given: list[Encoded], peaks: np.ndarray, **promise: Any) -> Guarantee:
    """The guarantee for the ``peaks``, in recording order, of some of the episodes ``given``."""
    from safeimitate.monitor._drift import find_drift

    judge, kept = fitted.judge, [own for own in given if not own.episode.failed]
    used = [episode for episode, _ in kept]
    with np.errstate(invalid="ignore", over="ignore"):
        means = np.array([steps.observations.mean(axis=0) for _, steps in kept])
    sensors = [(judge.sensor_name(j), means[:, column]) for j, column in enumerate(judge.model.units.columns)]
    drift_p_value, drifting = find_drift([("the statistic", peaks), *sensors])
    lengths = [len(episode) for episode in used]
    return Guarantee(
        episodes=len(used),
        ranked=len(peaks),
        failed=len(given) - len(used),
        unknown=sum(episode.failed is None for episode in used),
        lengths=[min(lengths), int(np.median(lengths)), max(lengths)],
        sources=list(dict.fromkeys(episode.source for episode in used if episode.source))[:10],
        non_finite=int(np.isinf(peaks).sum()),
        drift_p_value=drift_p_value,
        drifting=drifting,
        novel_share=_novel_share(fitted, kept),
        **promise,
    )


def calibrate(
    fitted: Fitted, recorded: list[Episode], alpha: float, confidence: float | None, stretch: int | None
) -> Calibrated:
    if stretch is not None and not (isinstance(stretch, int | np.integer) and 0 < stretch < 2**62):
        raise ValueError(f"stretch must be a whole number of steps, at least 1, or None; got {stretch!r}.")
    judge, kept = fitted.judge, usable(recorded)
    given = judge.encode(align_all(recorded, fitted.columns))
    prints = [fingerprint(episode) for episode in given]
    check_fresh(prints, fitted.trained)
    failures = [index for index, episode in enumerate(recorded) if episode.failed]
    remembered = failures[:_MOST_SHAPING] if worth_keeping(len(failures), len(given)) else []

    # A unit is what the promise is about: (episode, first step, end).
    units = [
        (index, first, first + (stretch or len(recorded[index])))
        for index in kept
        for first in (range(0, len(recorded[index]) - stretch + 1, stretch) if stretch else [0])
    ]
    what = f"stretches of {stretch} steps" if stretch else "calibration episodes"
    alarm_level(len(units), alpha, confidence, what=what + " that did not fail" * bool(failures))
    rng = np.random.default_rng([fitted.seed, 1])
    # Neighbouring stretches are alike, so the early ones shape and the late ones are ranked.
    order = list(range(len(units))) if stretch else rng.permutation(len(units)).tolist()
    # An episode that starts where a demonstration did is a little too familiar to rank.
    familiar = set(fitted.trained[:, 1].tolist())
    order.sort(key=lambda unit: recorded[units[unit][0]].seed not in familiar)
    shaping, ranked = np.split(order, [len(units) - ranked_count(len(units), alpha, confidence)])

    def cut(some: list[tuple[int, int, int]]) -> list[Encoded]:
        return [given[i].excerpt(first, end) if stretch else given[i] for i, first, end in some]

    pieces, chosen = [units[unit] for unit in shaping], [units[unit] for unit in np.sort(ranked)]
    if pieces:
        ranker = judge = _shaped(judge, cut(pieces), [given[i] for i in remembered], rng)
    elif confidence is None:
        ranker, judge = lifted(judge, cut(chosen))
    else:
        ranker = judge = hardened(judge)
    evidence = {index: ranker.replay(given[index])["evidence"] for index in {i for i, _, _ in chosen}}
    signal_peaks = np.array([evidence[index][first:end].max(axis=0) for index, first, end in chosen])
    peaks = signal_peaks.max(axis=1)
    level = alarm_level(len(peaks), alpha, confidence)
    promise = {"alpha": float(alpha), "confidence": confidence and float(confidence), "level": level}
    learned = [prints[index] for index in remembered] + [prints[index] for index, _, _ in pieces]
    return Calibrated(
        judge.replace(alarm=Alarm(np.sort(peaks), level, int(stretch or 0))),
        describe(fitted, given, peaks, **promise, stretch=stretch and int(stretch)),
        np.array(learned, np.int64).reshape(-1, 2),
        signal_peaks,
    )
