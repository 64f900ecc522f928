"""Measuring a scorer's channels on nominal episodes."""

from collections.abc import Sequence

import numpy as np

from safeimitate.models import Encoded
from safeimitate.monitor.scoring._scorer import Scorer
from safeimitate.statistic import (
    Scales,
    Statistic,
    measured,
    offsets,
    phase_edges,
    raise_peaks,
    records,
    widths,
)


def peaks_of(
    scorer: Scorer, encoded: Encoded, edges: np.ndarray, first_step: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's peak between the ``edges``, (parts, channels), and which parts are not finite."""
    channels = scorer.statistic.channels
    memory, peaks = np.zeros((3, len(channels.rate))), np.full((len(edges) + 1, len(channels.rate)), -np.inf)
    broken = np.zeros(len(peaks), bool)
    for part, batch in scorer.chunks(encoded, first_step):
        bins = np.searchsorted(edges, np.arange(part.start, part.stop), "right")
        sound = batch.verdicts.statistic[: len(bins)] < np.inf
        broken[bins[~sound]] = True
        raise_peaks(channels, batch.readings[: len(bins)][sound], bins[sound], memory, peaks)
    return peaks, broken


def _summary(scorer: Scorer, encoded: Encoded, first_step: int) -> np.ndarray | str:
    """Each reading's mean, least and greatest value; or the name of a signal that is not finite."""
    parts = []
    for part, batch in scorer.chunks(encoded, first_step):
        readings = batch.readings[: part.stop - part.start]
        if batch.verdicts.statistic[: len(readings)].max() == np.inf:
            return scorer.names[batch.verdicts.evidence[: len(readings)].max(axis=0).argmax()]
        parts.append([readings.sum(axis=0), readings.min(axis=0), readings.max(axis=0)])
    sums, lows, highs = np.transpose(parts, (1, 0, 2))
    return np.array([sums.sum(axis=0) / len(encoded.steps.actions), lows.min(axis=0), highs.max(axis=0)])


def scaled(
    scorer: Scorer, held_out: Sequence[Encoded], others: Sequence[Encoded], stretch: int = 0
) -> Scorer:
    """With new channels and scales, from episodes that will not be ranked, or from such later stretches.

    The signals have learned from the ``others``, which thus count only for the records.
    """
    scorer = scorer.laid_out()
    if not scorer.signals:
        return scorer
    found = [_summary(scorer, own, stretch) for own in held_out]
    summaries = [own for own in found if not isinstance(own, str)]
    if not summaries:
        raise ValueError(
            f"A reading of the signal {found[0]!r} is NaN or infinite in every episode that should set its "
            "scale. Check the episodes for corrupt values, and what your own signals return."
        )
    channels = measured(scorer.statistic.channels, *np.transpose(summaries, (1, 0, 2)))
    weights = scorer.statistic.ranking.weights.tolist()
    scorer = scorer.replace(statistic=Statistic.unranked(channels, weights))
    edges = np.zeros(0, np.int64) if stretch else phase_edges([len(own.episode) for own in held_out])
    peaks = np.empty((len(held_out) + len(others), len(edges) + 1, len(channels.rate)))
    for row, own in zip(peaks, [*held_out, *others], strict=True):
        row[:] = peaks_of(scorer, own, edges, stretch)[0]
    offset = offsets(peaks[: len(held_out)]) * ~channels.absolute
    phases = peaks.swapaxes(0, 1)  # one at a time, which keeps the working copies small
    record = np.array([records(phase, outliers=int(len(peaks) > 2))[0] for phase in phases])
    width = widths(record, offset, channels.least_width, channels.relative, len(held_out))
    return scorer.replace(statistic=Statistic.unranked(channels, weights, Scales(edges, offset, width[None])))
