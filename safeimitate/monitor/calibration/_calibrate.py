"""Per-episode conformal calibration: the signals learn from some episodes, and the others are ranked."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from safeimitate.conformal import allowed_exceedances
from safeimitate.episodes import Episode
from safeimitate.models import Encoded, Extras, encode_all, mended
from safeimitate.monitor.calibration._blindness import refuse_if_blind
from safeimitate.monitor.calibration._borrowed import borrowed
from safeimitate.monitor.calibration._drift import centre_by_task, find_drift
from safeimitate.monitor.calibration._guarantee import Guarantee
from safeimitate.monitor.calibration._ranking import rank_episodes, rank_stretches
from safeimitate.monitor.calibration._sensitivity import keep_excerpts
from safeimitate.monitor.calibration._split import FEWEST_SPARED, FEWEST_TO_ADAPT, MOST_SPARED, joined, split
from safeimitate.monitor.data._columns import in_order_all
from safeimitate.monitor.data._excerpts import Excerpts
from safeimitate.monitor.data._provenance import check_fresh, fingerprint
from safeimitate.monitor.fitting._fit import Fitted, stream
from safeimitate.monitor.scoring._peaks import scaled
from safeimitate.monitor.scoring._scorer import Scorer
from safeimitate.monitor.updating._tracking import REMEMBERED, Tracking
from safeimitate.signals import SHARES, Data


class Calibrated(NamedTuple):
    """What `calibrate` leaves."""

    scorer: Scorer
    guarantee: Guarantee
    learned: np.ndarray  # the fingerprints of the episodes that the signals learned from
    excerpts: Excerpts
    seen: np.ndarray = np.zeros((0, 2), np.int64)  # those of the latest that it, or `update`, was given
    tracking: Tracking | None = None  # from the first `update` on

    def changed(self, scorer: Scorer, **terms: Any) -> "Calibrated":
        guarantee = dataclasses.replace(self.guarantee, kinds=scorer.kinds, **terms)
        return self._replace(scorer=scorer, guarantee=guarantee)


def usable(episodes: Sequence[Episode]) -> list[int]:
    """Which episodes did not fail. Those in which a safety action intervened are refused."""
    for index, episode in enumerate(episodes):
        if episode.intervened:
            raise ValueError(
                f"A safety action intervened in calibration episode {index}, so it does not show the "
                "policy's own behaviour. Record without a safety action (on_alarm=None)."
            )
    return [index for index, episode in enumerate(episodes) if not episode.failed]


def _adapted(
    fitted: Fitted, scorer: Scorer, spared: list[Encoded], failures: list[Encoded], odds: float, stretch: int
) -> Scorer:
    """The scorer once its signals have learned from the ``spared`` episodes, as far as those are enough."""
    layout = scorer.layout
    spared, failures = ([own.contiguous() for own in part] for part in (spared, failures))
    sound, failures = ([own for own in part if own.is_sound(layout.units)] for part in (spared, failures))
    if len(spared) < FEWEST_SPARED or len(sound) < 2:
        return scaled(scorer, spared, [], stretch)
    count = sum(len(episode) // stretch if stretch else 1 for episode, _ in spared)
    bridged, few = mended(sound, layout.actions, layout.sensors.sensed)[0], count < FEWEST_TO_ADAPT
    train = [episode for index, episode in enumerate(bridged) if index % 4]
    probes = [Encoded(None, steps) for steps, _, _ in fitted.probes.parts]  # type: ignore[arg-type]
    data = Data(train, bridged[::4], failures, probes, bool(stretch), odds)
    for late in False, True:
        learners = {
            name: signal.adapt(data, stream(fitted.seed, name, 1))
            for name, signal in scorer.given.items()
            if signal.reads_signals == late and (signal.needs_rollouts or not few)
        }
        scorer = scorer.with_signals(learners)
        if not late:
            data = data._replace(readings=scorer.laid_out().readings_in, signals=scorer.signals)
    return scaled(scorer, spared, [], stretch) if few else scaled(scorer, data.held_out, train, stretch)


def describe(fitted: Fitted, given: list[Encoded], peaks: np.ndarray, **terms: Any) -> Guarantee:
    """The guarantee for the ``peaks``, in recording order, of some of the episodes ``given``."""
    layout, kept = fitted.scorer.layout, [own for own in given if not own.episode.failed]
    used = [episode for episode, _ in kept]
    with np.errstate(invalid="ignore", over="ignore"):
        means = np.array([steps.observations.mean(0, float)[layout.units.columns] for _, steps in kept])
        seen = (steps.observations for _, steps in kept[:: -(-len(kept) // 30)])
        sample = [layout.units.states(rows[:: -(-len(rows) // 1000)]) for rows in seen]
        novel = [
            np.mean(fitted.scorer.built_in["state"].novelty(states) > fitted.gate[0]) for states in sample
        ]
    mixed = len({episode.task for episode in used}) > 1
    series = zip(layout.column_names, (centre_by_task(means, used) if mixed else means).T, strict=True)
    drift_p_value, drifting = find_drift([*series] if mixed else [("the statistic", peaks), *series])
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
        novel_share=float(np.mean(novel)),
        **terms,
    )


def calibrate(
    fitted: Fitted, recorded: list[Episode], alpha: float, confidence: float | None, stretch: int | None
) -> Calibrated:
    if stretch is not None and not (isinstance(stretch, int | np.integer) and 0 < stretch < 2**62):
        raise ValueError(f"stretch must be a whole number of steps, at least 1, or None; got {stretch!r}.")
    layout, length = fitted.scorer.layout, int(stretch or 0)
    usable(recorded)
    given = encode_all(in_order_all(recorded, fitted.columns), layout.sensors, layout.actions, compact=True)
    prints = [fingerprint(episode) for episode in given]
    check_fresh(prints, fitted.trained)
    rng = np.random.default_rng([fitted.seed, 1])
    failures = [index for index, episode in enumerate(recorded) if episode.failed]
    odds = len(failures) / max(len(recorded) - len(failures), 1)
    failures = sorted(rng.spawn(1)[0].permutation(failures)[:MOST_SPARED].tolist())
    scorer = fitted.scorer.only(
        {name for name, own in fitted.scorer.given.items() if not (length and own.episodic)}
    )
    eager = any(signal.wants(recorded) for signal in scorer.given.values())
    familiar = set(fitted.trained[:, 1].tolist())
    spared, ranked, starts, tasks = split(recorded, alpha, confidence, length, eager, familiar, rng)

    extras = Extras.of(recorded) if eager else Extras()
    scorer = scorer.with_layout(extras=extras, tasks=layout.with_tasks(recorded).tasks)
    tasks = [task for task in tasks if task in scorer.layout.tasks]
    runs = joined(spared) if length else spared
    teaching = [given[i].excerpt(first, end) if length else given[i] for i, first, end in runs]
    if rescaled := len(spared) >= (FEWEST_SPARED if confidence else 1):
        scorer = _adapted(fitted, scorer, teaching, [given[i] for i in failures], odds, length).narrowed()
    else:
        scorer = borrowed(scorer, teaching, length).narrowed()
    off = {
        name: signal.lacking
        for name, signal in scorer.given.items()
        if not signal.is_on and (signal.wants(recorded) or (signal.kind == "failures" and failures))
    }
    if not scorer.signals:
        needs = (f"{name!r} needs {own.lacking}" for name, own in fitted.scorer.given.items())
        raise ValueError(f"No signal would be on: {'; '.join(needs)}.")

    counts = Counter(recorded[index].task for index, _, _ in ranked)
    largest = max((counts[task] for task in tasks), default=len(ranked))
    if allowed_exceedances(largest, alpha, confidence) < SHARES["faults"] + SHARES["progress"]:
        scorer = scorer.with_progress_as_fault()  # one place would be more than its share
    terms = alpha, confidence, rescaled
    if length:
        statistic, heights = rank_stretches(scorer, given, ranked, starts, fitted.scorer, *terms)
    else:
        statistic, heights = rank_episodes(scorer, [given[i] for i, _, _ in ranked], tasks, *terms)
    scorer = scorer.replace(statistic=statistic)

    excerpts = keep_excerpts(scorer.layout, given, ranked)
    refuse_if_blind(scorer, excerpts, given, ranked, heights)
    taught = any(signal.reads_signals for signal in scorer.signals.values())
    learned = [prints[index] for index in failures * taught] + [prints[index] for index, _, _ in spared]
    guarantee = describe(
        fitted,
        given,
        statistic.peaks,
        alpha=float(alpha),
        confidence=confidence and float(confidence),
        level=scorer.level,
        kinds=scorer.kinds,
        stretch=length or None,
        starts=len(starts) if length else None,
        tasks={task: counts[task] for task in tasks},
        other_tasks=len(ranked) - sum(counts[task] for task in tasks) if len(counts) > 1 else None,
        off=off,
    )
    seen = np.array(prints[-REMEMBERED:], np.int64)
    return Calibrated(scorer, guarantee, np.array(learned, np.int64).reshape(-1, 2), excerpts, seen)
