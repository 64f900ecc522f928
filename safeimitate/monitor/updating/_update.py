"""`SafetyMonitor.update`: from later episodes to new scales. `_tracking` decides how far those move."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from safeimitate.episodes import Episode, naming
from safeimitate.models import Encoded, Steps, encode
from safeimitate.monitor.calibration._calibrate import Calibrated
from safeimitate.monitor.calibration._guarantee import Updates
from safeimitate.monitor.calibration._sensitivity import EXCERPTS, keep_excerpts
from safeimitate.monitor.data._columns import in_order_all
from safeimitate.monitor.data._excerpts import Excerpts, Span
from safeimitate.monitor.data._provenance import fingerprint
from safeimitate.monitor.fitting._fit import Fitted
from safeimitate.monitor.scoring._folds import CrossFitted
from safeimitate.monitor.scoring._peaks import peaks_of
from safeimitate.monitor.scoring._scorer import Scorer
from safeimitate.monitor.updating._tracking import REMEMBERED, Tracker, Tracking
from safeimitate.statistic import Scales, Statistic, steepen

FAILED, BROKEN, SHORT = "failed", "held a value that is not finite", "ended within their first stretch"
_LEAST_REACH = 0.25  # heights; a threshold at or under 0 gives no unit
_MOST_MOVED, _LEAST_MOVE = 8, 1.005


def _alarm_heights(statistic: Statistic) -> np.ndarray:
    """(strata, channels): the height above which each channel alarms, before it is steepened."""
    channels = statistic.channels
    critical = np.ascontiguousarray(statistic.rule.critical[:, channels.kind].clip(-1e6, 1e6))
    knots = [np.full_like(critical, 1e7) * side for side in (-1, 1)]
    for _ in range(70):
        middle = (knots[0] + knots[1]) / 2
        above = steepen(channels, middle) > critical
        knots = [np.where(above, knots[0], middle), np.where(above, middle, knots[1])]
    return knots[0]


class _Fold:
    """One scorer's channels, with the scales that `calibrate` left."""

    def __init__(self, scorer: Scorer, first: Scales) -> None:
        self.scorer, self.first = scorer, first
        self._critical = _alarm_heights(scorer.statistic)
        self._unit = np.maximum(self._critical, _LEAST_REACH)

    def _reaches(self, peaks: np.ndarray, stratum: int, phases: slice) -> np.ndarray:
        _, offset, width = self.first
        heights = ((peaks - offset[phases]) / width[min(stratum, len(width) - 1), phases]).max(axis=0)
        return 1 + (heights - self._critical[stratum]) / self._unit[stratum]

    def reaches(self, encoded: Encoded) -> list[np.ndarray | None]:
        """Of the episode, or of each of its stretches. None for one that is not finite."""
        ranking, edges = self.scorer.statistic.ranking, self.first.edges
        stratum = ranking.strata[
            min(self.scorer.layout.task_index(encoded.episode.task), len(ranking.strata) - 1)
        ]
        if not (length := ranking.stretch):
            peaks, broken = peaks_of(self.scorer, encoded, edges)
            return [None if broken.any() else self._reaches(peaks, stratum, slice(None))]
        peaks, broken = peaks_of(self.scorer, encoded, np.arange(length, len(encoded.steps.actions), length))
        places = (0, slice(1)), (stratum, slice(-1, None))
        return [
            None if broken[at] else self._reaches(peaks[[at]], *places[at > 0]) for at in range(len(peaks))
        ]

    def scales(self, growth: np.ndarray) -> Scales:
        """Under which each channel alarms at this reach."""
        edges, offset, width = self.first
        rise = (growth - 1) * (self._unit - self._critical)[-1] * width[-1]
        return Scales(edges, offset + rise, width * growth)

    def grown(self, growth: np.ndarray) -> Scorer:
        statistic = dataclasses.replace(self.scorer.statistic, scales=self.scales(growth))
        return self.scorer.replace(statistic=statistic)

    def moves(self, growth: np.ndarray) -> dict[str, float]:
        """By sensor, or else signal, the greatest factor by which one of its alarm levels has risen."""
        then, now = (
            (scales.offset + self._unit[-1] * scales.width[-1]).mean(axis=0)
            for scales in (self.first, self.scales(growth))
        )
        channels, moves = self.scorer.statistic.channels, dict[str, float]()
        for c in np.argsort(now / then):
            sensor, signal = channels.sensor[c], self.scorer.names[channels.signal[c]]
            name = self.scorer.layout.sensors.names[sensor] if sensor >= 0 else f"the {signal} signal"
            moves[name] = float(now[c] / then[c])
        return moves


def scales_of(scorer: Scorer) -> list[np.ndarray]:
    """The offsets and the widths, with the folds' channels end to end."""
    folds = [fold.statistic.scales[1:] for fold in scorer.folds]
    return [np.concatenate(parts, axis=-1) for parts in zip(*folds, strict=True)]


def _own_part(encoded: Encoded) -> Encoded:
    """Up to the first verdict after which a safety action or a person acted. The rest is not the policy's."""
    episode, steps = encoded
    changed = (steps.proposed != steps.actions).any(axis=1)
    for flags in episode.flags("intervention").values():
        changed |= flags > 0
    end = int(changed.argmax()) + 1 if changed.any() else len(changed)
    return Encoded(episode, Steps(steps.observations[: end + 1], steps.actions[:end], steps.proposed[:end]))


class _Offer(NamedTuple):
    """An episode or a stretch. ``reaches`` is the reason to leave it out, if there is one."""

    fingerprint: tuple[int, int]
    reaches: np.ndarray | str
    cut_short: bool = False
    place: Span = Span(0, 0, 0)


def _offers(folds: Sequence[_Fold], whole: Encoded, known: set[tuple[int, int]]) -> Iterator[_Offer]:
    episode, length = whole.episode, folds[0].scorer.statistic.ranking.stretch
    own, mark = _own_part(whole) if episode.intervened else whole, fingerprint(whole)
    steps = len(own.steps.actions)
    if mark in known:
        yield _Offer(mark, "")
    elif episode.failed or (steps < length and not episode.intervened):
        yield _Offer(mark, FAILED if episode.failed else SHORT)
    else:
        for at, found in enumerate(zip(*(fold.reaches(own) for fold in folds), strict=True)):
            first, end = at * length, min((at + 1) * length or steps, steps)
            cut_short = episode.intervened and end == steps
            if end - first < length and not cut_short:
                break  # a recording that is still growing will bring this stretch again
            reaches = BROKEN if any(each is None for each in found) else np.concatenate(found)  # type: ignore[arg-type]
            mark = fingerprint(whole.excerpt(first, end)) if length else mark
            yield _Offer(mark, reaches, cut_short, Span(0, first, end))


def _fresh(
    offers: list[tuple[_Offer, int]], known: set[tuple[int, int]], full: bool
) -> list[tuple[_Offer, int]]:
    """Each once. If the memory of fingerprints is ``full``, what comes before all that it holds is older."""
    first = next((at for at, (offer, _) in enumerate(offers) if offer.fingerprint in known), 0) * full
    fresh: dict[tuple[int, int], tuple[_Offer, int]] = {}
    for offer, index in offers[first:]:
        if offer.fingerprint not in known:
            fresh.setdefault(offer.fingerprint, (offer, index))
    return list(fresh.values())


def _excerpts(calibrated: Calibrated, quiet: Sequence[tuple[Encoded, Span]], turn: int) -> Excerpts:
    """The latest, so that the sensitivity is that of today's machine. They take turns at early and late."""
    layout, parts = calibrated.scorer.layout, calibrated.excerpts.parts
    for at, (encoded, span) in enumerate(quiet[-EXCERPTS:], turn):
        choices = keep_excerpts(layout, [encoded], [span] * EXCERPTS).parts
        parts += choices[at % EXCERPTS :][:1]
    return Excerpts.of(layout, parts[-EXCERPTS:])


def _moved(folds: Sequence[_Fold], growths: Sequence[np.ndarray]) -> tuple[dict[str, float], float]:
    """What has moved most, and how far the median sensor or signal has."""
    each = [fold.moves(growth) for fold, growth in zip(folds, growths, strict=True)]
    moves = {name: float(np.mean([own.get(name, 1.0) for own in each])) for name in each[0]}
    first = sorted(moves, key=moves.__getitem__, reverse=True)[:_MOST_MOVED]
    most = {name: moves[name] for name in first if moves[name] >= _LEAST_MOVE}
    return most, float(np.median([*moves.values()]))


def update(
    fitted: Fitted, calibrated: Calibrated, episodes: list[Episode]
) -> tuple[Calibrated, Counter[str]]:
    """The new calibration, and how many episodes were left out this time, by reason."""
    scorer, guarantee, layout = calibrated.scorer, calibrated.guarantee, calibrated.scorer.layout
    tracking = calibrated.tracking or Tracking.of(*scales_of(scorer))
    starts = np.cumsum([0, *(len(fold.statistic.channels.rate) for fold in scorer.folds)])
    folds = [
        _Fold(fold, Scales(fold.statistic.scales.edges, tracking.offset[:, a:b], tracking.width[..., a:b]))
        for fold, a, b in zip(scorer.folds, starts, starts[1:], strict=False)
    ]
    seen = {*map(tuple, calibrated.seen.tolist())}
    known = seen | {*map(tuple, np.concatenate([fitted.trained, calibrated.learned]).tolist())}
    given, offers = [], []
    for index, episode in enumerate(in_order_all(episodes, fitted.columns)):
        with naming(index):
            given.append(encode(episode, layout.sensors, layout.actions))
            offers += [(offer, index) for offer in _offers(folds, given[-1], known)]
    fresh = _fresh(offers, known, len(calibrated.seen) >= REMEMBERED)
    if not fresh:
        return calibrated, Counter()

    # A bounded reading, such as the risk, would be blind above a higher level.
    channels = [fold.statistic.channels for fold in scorer.folds]
    movable = np.concatenate([own.relative for own in channels])
    jumps = np.concatenate([own.signed & (own.rate == 1) for own in channels])
    tracker, quiet = Tracker(tracking, guarantee.alpha, starts[:-1], movable, jumps), []
    for offer, index in fresh:
        if isinstance(offer.reaches, str):
            tracker.left_out[offer.reaches] += 1
        elif tracker.offer(offer.reaches, offer.cut_short) and not given[index].episode.intervened:
            quiet.append((given[index], offer.place))
    tracking, growths = tracker.result(), np.split(tracker.growth, starts[1:-1])
    grown = [fold.grown(growth) for fold, growth in zip(folds, growths, strict=True)]

    before = guarantee.updates or Updates()
    updates = Updates(
        before.taken + tracker.taken,
        before.alarmed + tracker.alarmed,
        len(tracking.waiting),
        dict(Counter(before.left_out) + tracker.left_out),
        tracking.holding,
        *_moved(folds, growths),
    )
    marks = np.array([offer.fingerprint for offer, _ in fresh], np.int64)
    changed = calibrated._replace(
        excerpts=_excerpts(calibrated, quiet, before.taken),
        seen=np.concatenate([calibrated.seen, marks])[-REMEMBERED:],
        tracking=tracking,
    )
    scorer = CrossFitted.of(grown, scorer.level) if guarantee.folds else grown[0]
    return changed.changed(scorer, updates=updates), tracker.left_out
