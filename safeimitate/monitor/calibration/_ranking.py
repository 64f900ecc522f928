"""Ranking: episodes, or stretches, set the channels' records, and their scores set the thresholds.

Each is scored against the records of the others. docs/guarantee.md has the proofs.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from safeimitate.conformal import alarm_level, allowed_exceedances, required_size
from safeimitate.models import Encoded
from safeimitate.monitor.calibration._borrowed import sharpened
from safeimitate.monitor.data._excerpts import Span
from safeimitate.monitor.scoring._peaks import peaks_of
from safeimitate.monitor.scoring._scorer import Scorer
from safeimitate.statistic import Scales, Statistic, heights, records, widths

_MANY = 59  # ranked episodes of a task
_EVENT = 100  # steps, over which a channel's excursion may spread
_FEWEST_GROUPS = 6
_AT_ONCE, _MOST_BLOCKS = 2**16, 32  # peaks, and blocks of channels


def _rank(
    statistic: Statistic,
    found: Sequence[tuple],
    least: np.ndarray,
    alpha: float,
    confidence: float | None,
    floor: Any = 0.0,
    together: int = 1,
) -> tuple[Statistic, np.ndarray]:
    """The statistic that these results of `peaks_of` give, and each one's greatest heights.

    No width is under ``floor``. The PAC form's ranked episodes may set no record, so it keeps its widths.
    Groups of so many ``together`` may share one event, so within them none sets a record for another.
    """
    (edges, offset, width), channels, n = statistic.scales, statistic.channels, len(found)
    broken, floor = np.array([own.any() for _, own in found]), np.broadcast_to(floor, offset.shape)
    # A channel may set an outlier aside only where the threshold can spare two episodes.
    weights = statistic.ranking.weights
    outliers = int(allowed_exceedances(n, alpha) * weights[0] / weights.sum() > 2)
    highest, overall = np.empty((n, len(channels.rate))), np.empty_like(offset)
    # Channels do not affect each other, so a few at a time keep the working copies small.
    size = max(_AT_ONCE // (n * len(offset)), -(-len(channels.rate) // _MOST_BLOCKS))
    for first in range(0, len(channels.rate), size):
        at = np.s_[..., first : first + size]
        peaks, others = np.array([own[at] for own, _ in found]), width[at]
        peaks[broken] = -np.inf
        if confidence is None:
            record, others = records(np.maximum.reduceat(peaks, np.arange(0, n, together)), outliers)
            overall[at], others = (
                np.maximum(widths(own, offset[at], least[at], channels.relative[at], n), floor[at])
                for own in (record, others.repeat(together, axis=0)[:n])
            )
        highest[at] = heights(peaks, offset[at], others, channels.least_width[at])
    scales = Scales(edges, offset, overall[None] if confidence is None else width)
    return dataclasses.replace(statistic, scales=scales).ranked(
        scores=statistic.scores(highest, broken)
    ), highest


def rank_episodes(
    scorer: Scorer,
    episodes: Sequence[Encoded],
    tasks: Sequence[str],
    alpha: float,
    confidence: float | None,
    spared: bool,
) -> tuple[Statistic, np.ndarray]:
    """Each of ``tasks`` has records and thresholds of its own, and so do all other tasks together.

    If the scorer's widths are from ``spared`` calibration episodes, those set records too.
    """
    statistic = scorer.statistic.ranked(level=alarm_level(len(episodes), alpha, confidence))
    # The more episodes may exceed the threshold, the less a chance event in one channel raises it.
    steepness = statistic.channels.steepness ** (2 / max(alpha * (len(episodes) + 1), 2))
    statistic = dataclasses.replace(statistic, channels=statistic.channels._replace(steepness=steepness))
    found = [peaks_of(scorer, episode, statistic.scales.edges) for episode in episodes]
    least = statistic.channels.least_width
    if not tasks:
        if confidence and not spared and statistic.kinds == 1:
            broken = np.array([own.any() for _, own in found])
            statistic = sharpened(statistic, np.array([own for own, _ in found]), broken)
        return _rank(statistic, found, least, alpha, confidence, spared * statistic.scales.width[0])

    def stratum(task: str | None) -> int:
        return tasks.index(task) if task in tasks else len(tasks)

    strata, parts = np.array([stratum(episode.task) for episode, _ in episodes]), []
    scores = np.zeros((len(found), *statistic.ranking.scores.shape[1:]))
    highest, widest = np.zeros((len(found), len(least))), least
    for own in (np.flatnonzero(strata == each) for each in np.unique(strata)):
        floor = least
        if len(own) < min(_MANY, len(found)) and not confidence:
            # The records of a few episodes are low by chance, so the other tasks' count too.
            rest = _rank(
                statistic, [found[i] for i in np.setdiff1d(range(len(found)), own)], least, alpha, None
            )
            floor = rest[0].scales.width[0]
        part, highest[own] = _rank(statistic, [found[i] for i in own], least, alpha, confidence, floor)
        scores[own], widest = part.ranking.scores, np.maximum(widest, part.scales.width[0])
        parts.append(part)
    width = np.array([*(part.scales.width[0] for part in parts), widest])
    ranking = statistic.ranking._replace(scores=scores).with_strata(
        [part.ranking.scores for part in parts],
        [*map(stratum, (*scorer.layout.tasks, None))],
        alpha,
        confidence,
    )
    return Statistic(statistic.channels, statistic.scales._replace(width=width), ranking), highest


def _records(statistic: Statistic) -> np.ndarray:
    """Each channel's highest, over the phases."""
    return (statistic.scales.offset + statistic.scales.width[-1]).max(axis=0)


def _in_one_phase(statistic: Statistic, record: np.ndarray) -> Statistic:
    offset = statistic.scales.offset.max(axis=0, keepdims=True)
    return dataclasses.replace(
        statistic, scales=Scales(np.zeros(0, np.int64), offset, (record - offset)[None])
    )


def rank_stretches(
    scorer: Scorer,
    recordings: Sequence[Encoded],
    ranked: Sequence[Span],
    starts: Sequence[Span],
    fitted: Scorer,
    alpha: float,
    confidence: float | None,
    spared: bool,
) -> tuple[Statistic, np.ndarray]:
    """The first stretch after a reset is unlike the others, so the ``starts`` are ranked apart."""
    length, channels = ranked[0].end - ranked[0].first, scorer.statistic.channels
    cuts = {i: np.arange(length, len(recordings[i].episode), length) for i, _, _ in [*ranked, *starts]}
    parts = {i: peaks_of(scorer, recordings[i], edges) for i, edges in cuts.items()}

    def found(spans: Sequence[Span]) -> list[tuple]:
        return [tuple(part[[first // length]] for part in parts[i]) for i, first, _ in spans]

    later = _in_one_phase(scorer.statistic, _records(scorer.statistic))
    later = later.ranked(level=alarm_level(len(ranked), alpha, confidence), stretch=length)
    floor = spared * later.scales.width[0]
    together = max(min(_EVENT // length, len(ranked) // _FEWEST_GROUPS), 1)
    later, highest = _rank(later, found(ranked), channels.least_width, alpha, confidence, floor, together)
    if not starts:
        return later, highest

    # A start's records are at least those of the demonstrations, which also start, and those of later
    # stretches, unless starts had to stand in for them.
    least = _records(scorer.statistic if set(starts) & set(ranked) else later)
    known = dict(zip(fitted.channel_names, _records(fitted.statistic), strict=True)) if fitted.signals else {}
    demonstrated = [known.get(name, 0.0) for name in scorer.channel_names]
    first = _in_one_phase(later, np.maximum(least, demonstrated))
    first, _ = _rank(first, found(starts), first.scales.width[0], alpha, confidence)
    pairs = zip(first.scales[1:], later.scales[1:], strict=True)
    scales = Scales(np.array([length]), *(np.concatenate(pair, axis=-2) for pair in pairs))
    scores, usual = first.ranking.scores, later.ranking.scores
    if len(starts) < required_size(alpha, confidence):  # then their threshold is a guess, which errs upwards
        scores = np.maximum(scores, usual.max(axis=0, where=usual < np.inf, initial=-np.inf) / 2)
    ranking = later.ranking.with_strata([scores], [1], alpha, confidence)
    return Statistic(channels, scales, ranking), highest
