"""Ranking: episodes, or stretches, set the channels' records, and their scores set the thresholds.

Each is scored against the records of the others. docs/guarantee.md has the proofs.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from safeimitate.conformal import alarm_level, allowed_exceedances, required_size
from safeimitate.models import Encoded
from safeimitate.monitor._peaks import peaks_of
from safeimitate.monitor._scorer import Scorer
from safeimitate.monitor._sensitivity import Unit
from safeimitate.statistic import Scales, Statistic, heights, records, widths


def _rank(
    statistic: Statistic, found: Sequence[tuple], least: np.ndarray, alpha: float, confidence: float | None
) -> tuple[Statistic, np.ndarray]:
    """The statistic that these results of `peaks_of` give, and each one's greatest heights.

    The PAC form's ranked episodes may set no record, so it keeps the widths that ``statistic`` has.
    """
    scales, broken = statistic.scales, np.array([own.any() for _, own in found])
    peaks, others = (
        np.array([np.where(own_broken.any(), -np.inf, own) for own, own_broken in found]),
        scales.width,
    )
    if confidence is None:
        # A channel may set an outlier aside only where the threshold can spare two episodes.
        overall, others = records(
            peaks, outliers=int(allowed_exceedances(len(peaks), alpha) > 2 * statistic.kinds)
        )
        scales, others = (
            scales._replace(width=widths(overall, scales.offset, least, len(peaks))),
            widths(others, scales.offset, least, len(peaks)),
        )
    highest = heights(peaks, scales.offset, others, statistic.channels.least_width)
    return dataclasses.replace(statistic, scales=scales).ranked(
        scores=statistic.scores(highest, broken)
    ), highest


def rank_episodes(
    scorer: Scorer, episodes: Sequence[Encoded], alpha: float, confidence: float | None
) -> tuple[Statistic, np.ndarray]:
    statistic = scorer.statistic.ranked(level=alarm_level(len(episodes), alpha, confidence))
    found = [peaks_of(scorer, episode, statistic.scales.edges) for episode in episodes]
    return _rank(statistic, found, statistic.channels.least_width, alpha, confidence)


def _records(statistic: Statistic) -> np.ndarray:
    """Each channel's highest, over the phases."""
    return (statistic.scales.offset + statistic.scales.width).max(axis=0)


def _in_one_phase(statistic: Statistic, record: np.ndarray) -> Statistic:
    offset = statistic.scales.offset.max(axis=0, keepdims=True)
    return dataclasses.replace(statistic, scales=Scales(np.zeros(0, np.int64), offset, record - offset))


def rank_stretches(
    scorer: Scorer,
    recordings: Sequence[Encoded],
    ranked: Sequence[Unit],
    starts: Sequence[Unit],
    fitted: Statistic,
    alpha: float,
    confidence: float | None,
) -> tuple[Statistic, np.ndarray]:
    """The first stretch after a reset is unlike the others, so the ``starts`` are ranked apart."""
    length, channels = ranked[0].end - ranked[0].first, scorer.statistic.channels
    cuts = {i: np.arange(length, len(recordings[i].episode), length) for i, _, _ in [*ranked, *starts]}
    parts = {i: peaks_of(scorer, recordings[i], edges) for i, edges in cuts.items()}

    def found(units: Sequence[Unit]) -> list[tuple]:
        return [tuple(part[[first // length]] for part in parts[i]) for i, first, _ in units]

    later = _in_one_phase(scorer.statistic, _records(scorer.statistic))
    later = later.ranked(level=alarm_level(len(ranked), alpha, confidence), stretch=length)
    later, highest = _rank(later, found(ranked), channels.least_width, alpha, confidence)
    if not starts:
        return later, highest

    # A start's records are at least those of the demonstrations, which also start, and those of later
    # stretches, unless starts had to stand in for them.
    least = _records(scorer.statistic if set(starts) & set(ranked) else later)
    known = dict(
        zip(zip(fitted.channels.position, fitted.channels.rate, strict=True), _records(fitted), strict=True)
    )
    demonstrated = [known.get(key, 0.0) for key in zip(channels.position, channels.rate, strict=True)]
    first = _in_one_phase(later, np.maximum(least, demonstrated))
    first, _ = _rank(first, found(starts), first.scales.width, alpha, confidence)
    m, n = len(starts), len(ranked)
    allowed = allowed_exceedances(m, alpha, confidence) or (m + 1) / (required_size(alpha, confidence) + 1)
    share = min(allowed / later.ranking.exceedances, (m + 1) / (n + 1))
    offset, width = (np.concatenate(pair) for pair in zip(first.scales[1:], later.scales[1:], strict=True))
    both = dataclasses.replace(later, scales=Scales(np.array([length]), offset, width))
    return both.ranked(starts=first.ranking.scores, start_share=share), highest
